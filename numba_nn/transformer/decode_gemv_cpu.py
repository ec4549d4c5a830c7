"""The CPU's form of a step's dense layer. Its threads share the rows of weights, which they read once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.lanes import lane_count, lanes_total, load_run
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, tiled
from numba_nn.ops import layer_norm_kernels
from numba_nn.ops.activations import activation_of
from numba_nn.ops.layer_norm_kernels import Norm
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.quantised import GROUP, bits_of, lanes_reader
from numba_nn.transformer.weights import Dense

_SINGLE = np.dtype(np.float32)
_HEIGHT = 4  # rows of weights at once
_LINE = 64  # bytes


def launch(
    device: Device, x: Matrix, norm: Norm | None, dense: Dense, out: Matrix, activation: str, adds: bool
) -> Launch:
    inputs = x if norm is None else x._replace(values=device.empty(x.rows * x.stride, _SINGLE))
    kernel = _kernel(bits_of(dense.weight), min(x.rows, 2), activation, adds)
    multiply = device.bind(kernel, -(-dense.weight.rows // _HEIGHT), inputs, dense.weight, dense.bias, out)
    if norm is None:
        return multiply
    normalise = layer_norm_kernels.launch(device, x, norm, inputs)

    def both(late: tuple[Array, ...] = ()) -> None:
        normalise(late)
        multiply(late)

    return both


def _reading(bits: int) -> Callable[[int, tuple[Any, int, int, int]], Vec]:
    """A function of (row, (weights, group, column in it, columns left)) that gives a register's worth of weights."""
    lanes = lane_count(_SINGLE)

    def of_reals(row: int, args: tuple[Any, int, int, int]) -> Vec:
        matrix, group, column, left = args
        return load_run(
            matrix.values, min(row, matrix.rows - 1) * matrix.stride + group * GROUP + column, left, 1, lanes
        )

    if not bits:
        return jitable(of_reals)
    read = lanes_reader(bits)

    def of_codes(row: int, args: tuple[Any, int, int, int]) -> Vec:
        return read(args[0], min(row, args[0].rows - 1), args[1], args[2])

    return jitable(of_codes)


@cache
def _kernel(bits: int, together: int, activation: str, adds: bool) -> ForEach:
    lanes = lane_count(_SINGLE)
    function = activation_of(activation, _SINGLE).value
    count = together * _HEIGHT
    read_weights = unrolled_map(_reading(bits), _HEIGHT)
    read_inputs = unrolled_map(_reading(0), together)
    item_bytes = 1 if bits else _SINGLE.itemsize
    line = _LINE // item_bytes
    group_items = GROUP * (bits or 8) // 8

    @jitable
    def add_register(register: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        x, row, weight, first, group, left = args
        column = register * lanes
        return add_dots(
            sums,
            read_inputs(row, (x, group, column, left - column)),
            read_weights(first, (weight, group, column, left - column)),
        )

    add_group = unrolled_fold(add_register, GROUP // lanes)

    def step_products(band: int, x: Matrix, weight: Any, bias: Matrix, out: Matrix) -> None:
        """The rows are too short for the CPU to see what comes next, so the next band's are asked for."""
        first = band * _HEIGHT
        whole = x.columns // GROUP
        left = x.columns % GROUP
        ahead = (first + _HEIGHT) * (weight.values.size // weight.rows)
        for row in range(0, x.rows, together):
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

    return ForEach(step_products)
