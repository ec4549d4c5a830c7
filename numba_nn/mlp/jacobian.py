"""The Jacobian of an MLP by its input: J = D_n W_n ... D_1 W_1, with D_i = diag(activation_i'(z_i)).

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
from numba_nn.mlp import centring, softmax
from numba_nn.mlp.forward import uploaded_layers
from numba_nn.mlp.network import Network
from numba_nn.mlp.scratch import Scratch, band_of
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.activations import activation_of
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, absent, copy_launch, prepared, stored_in, uploaded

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
        widths = network.widths
        self._real = computed_in(self._dtype)
        self._reverse_mode = widths[-1] <= widths[0]
        self._passes = min(widths[0], widths[-1])
        to_transpose = network.weights[-2::-1] if self._reverse_mode else network.weights[:1]
        transposes = [uploaded(device, np.ascontiguousarray(weight.T, self._real)) for weight in to_transpose]
        self._layers = uploaded_layers(device, network, self._real)
        weights = [weight for weight, _ in self._layers]
        self._factors = weights[-1:] + transposes if self._reverse_mode else transposes + weights[1:]

    def program(self, rows: int, x_type: np.dtype[Any], on_boundary: bool) -> Program:
        device = self._device
        widths = self._network.widths
        launches: list[Launch] = []
        for band in self._scratch.bands(rows, max(self._passes * max(widths), sum(widths))):
            given = band_of(0, band, widths[0], x_type, on_boundary)
            x = prepared(
                device, launches, given, self._real, True, lambda like: self._scratch_matrix(1, like.rows, like.columns)
            )
            if self._shift:
                x = centring.shifted(device, launches, x, self._shift, self._scratch_matrix(1, x.rows, x.columns))

            *hidden, last = self._derivatives(launches, x)
            product, strides = self._product(launches, hidden[::-1] if self._reverse_mode else hidden, len(band))
            means = absent(last)
            if self._network.activations[-1] in SOFTMAXES:
                means = self._scratch.matrix("means", len(band), widths[0], self._real)
                launches.append(device.bind(_MEAN, len(band) * widths[0], product, strides, last, means))

            final = band_of(1, band, widths[-1] * widths[0], self._dtype, on_boundary)
            is_direct = stored_in(device, self._dtype) == self._dtype
            out = final if is_direct else self._scratch.matrix(2, final.rows, final.columns, self._real)
            is_scaled = int(self._network.activations[-1] != "log_softmax")
            launches.append(device.bind(_FINISH, out.rows * out.columns, product, strides, last, means, is_scaled, out))
            if not is_direct:
                launches.append(copy_launch(device, out, final))
        return device.program(launches, self._scratch.stream_lock)

    def _scratch_matrix(self, index: int, rows: int, columns: int) -> Matrix:
        return self._scratch.matrix(index, rows, columns, self._real, max(self._network.widths))

    def _derivatives(self, launches: list[Launch], x: Matrix) -> list[Matrix]:
        """Appends the forward pass, and returns each layer's D. For softmax and its logarithm, it returns p instead."""
        device = self._device
        derivatives = []
        for index, ((weight, bias), name) in enumerate(zip(self._layers, self._network.activations, strict=True)):
            sums = self._scratch.matrix(("derivatives", index), x.rows, weight.rows, self._real)
            launches.append(linear_launch(device, x, weight, bias, sums, "identity", self._tf32))
            x = self._scratch_matrix(index % 2, x.rows, weight.rows)
            if name in SOFTMAXES:
                launches.append(softmax.launch(device, "softmax", sums))
            else:
                launches.append(device.bind(_activation_kernel(self._real, name), x.rows * x.stride, sums, x))
            derivatives.append(sums)
        return derivatives

    def _product(self, launches: list[Launch], derivatives: list[Matrix], rows: int) -> tuple[Matrix, Strides]:
        """Appends the launches for J without its factor D_n. The result has a row per pass and sample."""
        device = self._device
        product, *factors = self._factors
        for derivative, factor in zip(derivatives, factors, strict=True):
            scaled = self._scratch_matrix(0, rows * self._passes, derivative.columns)
            launches.append(device.bind(_SCALE, scaled.rows * scaled.stride, product, derivative, scaled))
            product = self._scratch_matrix(1, scaled.rows, factor.rows)
            launches.append(linear_launch(device, scaled, factor, absent(factor), product, "identity", self._tf32))
        sample_stride = self._passes * product.stride if derivatives else 0
        if self._reverse_mode:
            return product, (sample_stride, product.stride, 1)
        return product, (sample_stride, 1, product.stride)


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


def scale_entry(index: int, product: Matrix, derivatives: Matrix, scaled: Matrix) -> None:
    """Multiplies by a D. The first factor is the same for all samples, so its rows repeat."""
    row, column = wide_divide(index, scaled.stride)
    sample = wide_divide(row, scaled.rows // derivatives.rows)[0]
    entry = load_real(product.values, wide_divide(row, product.rows)[1] * product.stride + column)
    store_real(scaled.values, index, entry * load_real(derivatives.values, sample * derivatives.stride + column))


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


_SCALE = ForEach(scale_entry, threaded=False)
_MEAN = ForEach(mean_entry, threaded=False)
_FINISH = ForEach(finish_entry, threaded=False)
