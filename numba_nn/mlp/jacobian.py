"""The launches that give a network's derivative by its input: W_n S_(n-1) ... S_1 W_1, with slopes S on diagonals.

The product starts at the narrower end, so it costs a pass through the network for each input or for each output,
whichever are fewer. A float16 network's is formed in float32.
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
from numba_nn.ops.linear import layer_launch
from numba_nn.ops.matrix import Matrix, absent, copying, prepared, stored_in, uploaded

Steps = tuple[int, int, int]  # between the entries of the product for samples, for outputs and for inputs


class Jacobian:
    def __init__(self, device: Device, network: Network, scratch: Scratch, tf32: bool) -> None:
        self._shift, network = centring.split(device, network, computed_in(network.weights[0].dtype))
        self._device = device
        self._network = network
        self._scratch = scratch
        self._tf32 = tf32
        self._dtype = network.weights[0].dtype
        widths = network.widths
        self._real = computed_in(self._dtype)
        self._is_reversed = widths[-1] <= widths[0]
        self._passes = min(widths[0], widths[-1])
        turned = network.weights[-2::-1] if self._is_reversed else network.weights[:1]
        transposes = [uploaded(device, np.ascontiguousarray(weight.T, self._real)) for weight in turned]
        self._layers = uploaded_layers(device, network, self._real)
        weights = [weight for weight, _ in self._layers]
        self._factors = weights[-1:] + transposes if self._is_reversed else transposes + weights[1:]

    def program(self, rows: int, x_type: np.dtype[Any], on_boundary: bool) -> Program:
        device = self._device
        widths = self._network.widths
        launches: list[Launch] = []
        for band in self._scratch.bands(rows, max(self._passes * max(widths), sum(widths))):
            given = band_of(0, band, widths[0], x_type, on_boundary)
            x = prepared(device, launches, given, self._real, True, lambda like: self._room(1, *like[1:3]))
            if self._shift:
                x = centring.shifted(device, launches, x, self._shift, self._room(1, x.rows, x.columns))
            *hidden, last = self._slopes(launches, x)
            product, steps = self._product(launches, hidden[::-1] if self._is_reversed else hidden, len(band))
            means = absent(last)
            if self._network.activations[-1] in SOFTMAXES:
                means = self._scratch.matrix("means", len(band), widths[0], self._real)
                launches.append(device.bind(_MEAN, len(band) * widths[0], product, steps, last, means))
            final = band_of(1, band, widths[-1] * widths[0], self._dtype, on_boundary)
            is_direct = stored_in(device, self._dtype) == self._dtype
            out = final if is_direct else self._scratch.matrix(2, *final[1:3], self._real)
            is_scaled = int(self._network.activations[-1] != "log_softmax")
            launches.append(device.bind(_FINISH, out.rows * out.columns, product, steps, last, means, is_scaled, out))
            launches += [] if is_direct else [copying(device, out, final)]
        return device.program(launches, self._scratch.turns)

    def _room(self, index: int, rows: int, columns: int) -> Matrix:
        return self._scratch.matrix(index, rows, columns, self._real, max(self._network.widths))

    def _slopes(self, launches: list[Launch], x: Matrix) -> list[Matrix]:
        """Each layer's. Softmax and its logarithm have the probabilities in their place."""
        device = self._device
        slopes = []
        for index, ((weight, bias), name) in enumerate(zip(self._layers, self._network.activations, strict=True)):
            sums = self._scratch.matrix(("slopes", index), x.rows, weight.rows, self._real)
            launches.append(layer_launch(device, x, weight, bias, sums, "identity", self._tf32))
            x = self._room(index % 2, x.rows, weight.rows)
            if name in SOFTMAXES:
                launches.append(softmax.launch(device, "softmax", sums))
            else:
                launches.append(device.bind(_values_and_slopes(self._real, name), x.rows * x.stride, sums, x))
            slopes.append(sums)
        return slopes

    def _product(self, launches: list[Launch], slopes: list[Matrix], rows: int) -> tuple[Matrix, Steps]:
        """All of the product but the last layer's slopes, with a row for each pass of each sample."""
        device = self._device
        product, *factors = self._factors
        for slope, factor in zip(slopes, factors, strict=True):
            scaled = self._room(0, rows * self._passes, slope.columns)
            launches.append(device.bind(_SCALE, scaled.rows * scaled.stride, product, slope, scaled))
            product = self._room(1, scaled.rows, factor.rows)
            launches.append(layer_launch(device, scaled, factor, absent(factor), product, "identity", self._tf32))
        sample_step = self._passes * product.stride if slopes else 0
        return product, (sample_step, product.stride, 1) if self._is_reversed else (sample_step, 1, product.stride)


@cache
def _values_and_slopes(dtype: np.dtype[Any], name: str) -> ForEach:
    value, slope = activation_of(name, dtype)
    zero = dtype.type(0)

    def value_and_slope(index: int, sums: Matrix, values: Matrix) -> None:
        """The slope replaces the sum."""
        z = load_real(sums.values, index)
        is_padding = wide_divide(index, sums.stride)[1] >= sums.columns
        store_real(values.values, index, zero if is_padding else value(z))
        store_real(sums.values, index, zero if is_padding else slope(z))

    return ForEach(value_and_slope, threaded=False)


def scale_entry(index: int, product: Matrix, slopes: Matrix, scaled: Matrix) -> None:
    """The first factor is the same for all samples, so its rows repeat."""
    row, column = wide_divide(index, scaled.stride)
    sample = wide_divide(row, scaled.rows // slopes.rows)[0]
    entry = load_real(product.values, wide_divide(row, product.rows)[1] * product.stride + column)
    store_real(scaled.values, index, entry * load_real(slopes.values, sample * slopes.stride + column))


def mean_entry(index: int, product: Matrix, steps: Steps, chances: Matrix, means: Matrix) -> None:
    """Output i of softmax changes by p_i (dz_i - sum_j p_j dz_j), and its logarithm by the bracket. This is the sum."""
    sample, column = wide_divide(index, means.columns)
    start = sample * steps[0] + column * steps[2]
    first = sample * chances.stride
    total = load_real(chances.values, first) * load_real(product.values, start)
    for output in range(1, chances.columns):
        total += load_real(chances.values, first + output) * load_real(product.values, start + output * steps[1])
    store_real(means.values, sample * means.stride + column, total)


def finish_entry(
    index: int, product: Matrix, steps: Steps, slopes: Matrix, means: Matrix, is_scaled: int, out: Matrix
) -> None:
    row, column = wide_divide(index, out.columns // slopes.columns)
    sample, output = wide_divide(row, slopes.columns)
    entry = load_real(product.values, sample * steps[0] + output * steps[1] + column * steps[2])
    if means.columns:
        entry -= load_real(means.values, sample * means.stride + column)
    if is_scaled:
        entry *= load_real(slopes.values, sample * slopes.stride + output)
    store_real(out.values, index, entry)


_SCALE = ForEach(scale_entry, threaded=False)
_MEAN = ForEach(mean_entry, threaded=False)
_FINISH = ForEach(finish_entry, threaded=False)
