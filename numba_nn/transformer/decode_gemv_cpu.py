"""The decode GEMV on the CPU. Threads split the rows of the weights, so that each row is read once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lane_count, lanes_total, load_run
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, tiled
from numba_nn.ops import layer_norm_kernels
from numba_nn.ops.activations import activation_of
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.quantised import GROUP, bits_of, lanes_reader
from numba_nn.transformer.weights import LinearWeights

_FLOAT32 = np.dtype(np.float32)
_HEIGHT = 4  # rows of weights at once
_LINE = 64  # bytes


def launch(
    device: Device,
    x: Matrix,
    norm: LayerNormWeights | None,
    layer: LinearWeights,
    out: Matrix,
    activation: str,
    adds: bool,
) -> Launch:
    inputs = x if norm is None else x._replace(values=device.empty(x.rows * x.stride, _FLOAT32))
    kernel = _kernel(bits_of(layer.weight), min(x.rows, 2), activation, adds)
    multiply = device.bind(kernel, -(-layer.weight.rows // _HEIGHT), inputs, layer.weight, layer.bias, out)
    if norm is None:
        return multiply
    normalise = layer_norm_kernels.launch(device, x, norm, inputs)

    def normalise_and_multiply(late: tuple[Array, ...] = ()) -> None:
        normalise(late)
        multiply(late)

    return normalise_and_multiply


def _make_reader(bits: int) -> Callable[[int, tuple[Any, int, int, int]], Vec]:
    """Builds read(row, (weights, group, column in the group, columns left)), which loads one SIMD register."""
    lanes = lane_count(_FLOAT32)

    def read_reals(row: int, args: tuple[Any, int, int, int]) -> Vec:
        matrix, group, column, left = args
        start = min(row, matrix.rows - 1) * matrix.stride + group * GROUP + column
        return load_run(matrix.values, start, left, 1, lanes)

    if not bits:
        return jitable(read_reals)
    read = lanes_reader(bits)

    def read_codes(row: int, args: tuple[Any, int, int, int]) -> Vec:
        matrix, group, column, _ = args
        return read(matrix, min(row, matrix.rows - 1), group, column)

    return jitable(read_codes)


@cache
def _kernel(bits: int, batch_rows: int, activation: str, adds: bool) -> ForEach:
    lanes = lane_count(_FLOAT32)
    function = activation_of(activation, _FLOAT32).value
    count = batch_rows * _HEIGHT
    read_weights = unrolled_map(_make_reader(bits), _HEIGHT)
    read_inputs = unrolled_map(_make_reader(0), batch_rows)
    item_bytes = 1 if bits else _FLOAT32.itemsize
    line = _LINE // item_bytes
    group_items = GROUP * (bits or 8) // 8

    @jitable
    def add_register(register: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        x, row, weight, first, group, left = args
        column = register * lanes
        inputs = read_inputs(row, (x, group, column, left - column))
        weights = read_weights(first, (weight, group, column, left - column))
        return add_dots(sums, inputs, weights)

    add_group = unrolled_fold(add_register, GROUP // lanes)

    def decode_gemv_rows(band: int, x: Matrix, weight: Any, bias: Matrix, out: Matrix) -> None:
        """Computes a few output columns. Rows are too short for the hardware prefetcher, so it prefetches the next."""
        first = band * _HEIGHT
        whole = x.columns // GROUP
        left = x.columns % GROUP
        ahead = (first + _HEIGHT) * (weight.values.size // weight.rows)
        for row in range(0, x.rows, batch_rows):
            sums = filled(tiled(load_run(x.values, 0, 0, 1, lanes), count), 0)
            for group in range(whole):
                for index in range(_HEIGHT * group_items // line):
                    prefetch(weight.values, ahead + group * _HEIGHT * group_items + index * line)
                sums = add_group(0, sums, (x, row, weight, first, group, GROUP))
            if left:
                sums = add_group(0, sums, (x, row, weight, first, whole, left))
            for index in range(count):
                sequence = row + index // _HEIGHT
                column = first + index % _HEIGHT
                if sequence < x.rows and column < out.columns:
                    result = lanes_total(sums[index])
                    at = sequence * out.stride + column
                    result = function(result + load_real(bias.values, column) if bias.columns else result)
                    store_real(out.values, at, result + load_real(out.values, at) if adds else result)

    return CpuForEach(decode_gemv_rows)
