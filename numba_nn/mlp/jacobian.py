"""The Jacobian of an MLP by its input. For a chain, J = D_n W_n ... D_1 W_1, with D_i = diag(activation_i'(z_i)).

The product starts at the narrower end: reverse mode costs a pass per output, and forward mode a pass per input. For a
float16 network it is computed in float32.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.lang.jit import wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_nn.mlp import centring, entrywise, norms, softmax
from numba_nn.mlp.chain_rule import ChainRule, Linearisation
from numba_nn.mlp.forward import uploaded_layers
from numba_nn.mlp.network import Network
from numba_nn.mlp.scratch import Scratch, band_of
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.activations import activation_of
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, absent, copy_launch, prepared, stored_in

Strides = tuple[int, int, int]  # the product's strides along samples, outputs and inputs


class JacobianPlanner:
    """Builds the program of the Jacobian for each batch size."""

    def __init__(self, device: Device, network: Network, scratch: Scratch, tf32: bool) -> None:
        self._shift, network = centring.split(device, network, computed_in(network.weights[0].dtype))
        self._device = device
        self._network = network
        self._scratch = scratch
        self._tf32 = tf32
        self._dtype = network.weights[0].dtype
        self._real = computed_in(self._dtype)
        self._layers = uploaded_layers(device, network, self._real)
        weights = [weight for weight, _ in self._layers]
        self._chain_rule = ChainRule(device, network, weights, self._scratch_matrix, tf32)

    def program(self, rows: int, x_type: np.dtype[Any], on_boundary: bool) -> Program:
        device = self._device
        widths = self._network.widths
        launches: list[Launch] = []
        for band in self._scratch.bands(rows, max(self._chain_rule.passes * max(widths), sum(widths))):
            given = band_of(0, band, widths[0], x_type, on_boundary)
            x = prepared(
                device, launches, given, self._real, True, lambda like: self._scratch_matrix(0, like.rows, like.columns)
            )
            if self._shift:
                shifted = self._scratch_matrix(0, x.rows, x.columns)
                launches.append(entrywise.launch(device, x, shifted, bias=self._shift))
                x = shifted

            linearisations = self._linearised(launches, x)
            last = linearisations[-1].slopes
            product = self._chain_rule.product(launches, linearisations)
            sample_stride = self._chain_rule.passes * product.stride if product.rows > self._chain_rule.passes else 0
            within = (product.stride, 1) if self._chain_rule.is_reverse else (1, product.stride)
            strides = sample_stride, *within

            means = absent(last)
            if self._network.activations[-1] in SOFTMAXES:
                means = self._scratch.matrix("means", len(band), widths[0], self._real)
                launches.append(device.bind(_MEAN, len(band) * widths[0], product, strides, last, means))

            final = band_of(1, band, widths[-1] * widths[0], self._dtype, on_boundary)
            is_direct = stored_in(device, self._dtype) == self._dtype
            out = final if is_direct else self._scratch.matrix("result", final.rows, final.columns, self._real)
            is_scaled = int(self._network.activations[-1] != "log_softmax")
            launches.append(device.bind(_FINISH, out.rows * out.columns, product, strides, last, means, is_scaled, out))
            if not is_direct:
                launches.append(copy_launch(device, out, final))
        return device.program(launches, self._scratch.stream_lock)

    def _scratch_matrix(self, index: int, rows: int, columns: int) -> Matrix:
        return self._scratch.matrix(index, rows, columns, self._real, max(self._network.widths))

    def _linearised(self, launches: list[Launch], x: Matrix) -> list[Linearisation]:
        """Appends the forward pass, and returns what it keeps of each step."""
        device = self._device
        h = [x]
        linearisations = []
        for index, (step, (weight, bias)) in enumerate(zip(self._network.steps, self._layers, strict=True)):
            source = h[step.source]
            z = self._scratch.matrix(("slopes", index), x.rows, bias.columns, self._real)
            statistics = None
            if step.norm:
                normalised = self._scratch.matrix(("normalised", index), x.rows, z.columns, self._real)
                statistics = normalised, self._scratch.matrix(("sigmas", index), x.rows, 1, self._real)
                launches.append(norms.standardise_launch(device, step, source, *statistics))
                source = normalised

            if step.is_dense:
                launches.append(linear_launch(device, source, weight, bias, z, "identity", self._tf32))
            else:
                skip = None if step.skip is None else h[step.skip]
                launches.append(entrywise.launch(device, source, z, factors=weight, bias=bias, addend=skip))

            h.append(self._scratch_matrix(self._network.slots[index + 1], x.rows, z.columns))
            if step.activation in SOFTMAXES:
                launches.append(softmax.launch(device, "softmax", z))
            else:
                launches.append(
                    device.bind(_activation_kernel(self._real, step.activation), z.rows * z.stride, z, h[-1])
                )
            linearisations.append(Linearisation(slopes=z, statistics=statistics))
        return linearisations


@cache
def _activation_kernel(dtype: np.dtype[Any], name: str) -> ForEach:
    value, derivative = activation_of(name, dtype)
    zero = dtype.type(0)

    def value_and_derivative(index: int, sums: Matrix, values: Matrix) -> None:
        """Writes f(z) to `values`, and replaces z by f'(z)."""
        z = load_real(sums.values, index)
        is_padding = wide_divide(index, sums.stride)[1] >= sums.columns
        store_real(values.values, index, zero if is_padding else value(z))
        store_real(sums.values, index, zero if is_padding else derivative(z))

    return ForEach(value_and_derivative, threaded=False)


def mean_entry(index: int, product: Matrix, strides: Strides, probabilities: Matrix, means: Matrix) -> None:
    """Computes sum_j p_j dz_j.

    Softmax changes by dp_i = p_i (dz_i - sum_j p_j dz_j), and its logarithm by the bracket alone.
    """
    sample, column = wide_divide(index, means.columns)
    start = sample * strides[0] + column * strides[2]
    first = sample * probabilities.stride
    total = load_real(probabilities.values, first) * load_real(product.values, start)
    for output in range(1, probabilities.columns):
        total += load_real(probabilities.values, first + output) * load_real(
            product.values, start + output * strides[1]
        )
    store_real(means.values, sample * means.stride + column, total)


def finish_entry(
    index: int, product: Matrix, strides: Strides, derivatives: Matrix, means: Matrix, is_scaled: int, out: Matrix
) -> None:
    """Applies the last activation's derivative, and stores J as (sample, output, input)."""
    row, column = wide_divide(index, out.columns // derivatives.columns)
    sample, output = wide_divide(row, derivatives.columns)
    entry = load_real(product.values, sample * strides[0] + output * strides[1] + column * strides[2])
    if means.columns:
        entry -= load_real(means.values, sample * means.stride + column)
    if is_scaled:
        entry *= load_real(derivatives.values, sample * derivatives.stride + output)
    store_real(out.values, index, entry)


_MEAN = ForEach(mean_entry, threaded=False)
_FINISH = ForEach(finish_entry, threaded=False)
