"""A model's linear layer on the CPU: out = [residual +] f(norm(x) W^T + b), for any number of rows of x.

One kernel prepares the rows of x, and another multiplies tiles of them by panels of W, widened in registers.
Every entry is summed group by group, in one order, so its bits depend neither on the other rows nor on the threads.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load_spaced, pointer_to, scratch, tail
from numba_fem.runtime.lang.codes import first_bit, masked_codes, reals_at
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, jitable, wide_divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lanes_total, load_registers, load_run, store_registers, store_run
from numba_fem.runtime.lang.reductions import added
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import filled, part, tiled, total
from numba_nn.ops.activations import activation_of
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, layer_norm_weights
from numba_nn.ops.matrix import Matrix, absent
from numba_nn.ops.panels import LANES, LINE_WORDS, PANEL, REGISTERS, PanelMatrix
from numba_nn.ops.quantiser import GROUP

_FLOAT32 = np.dtype(np.float32)
_HEIGHT = 5  # rows of x in a tile, which is half a panel wide. Its sums and operands fill 16 registers.
_FEW_ROWS = 2  # up to this many take less time one by one than in a tile
_BLOCK = 12 * _HEIGHT  # rows of x that stay in the cache while the panels pass
_ROWS_PER_TASK = 8  # of the preparation
_AHEAD = 1024  # words by which the prefetches lead


def scratch_size(rows: int, columns: int) -> int:
    """The float32 entries that `launches` needs for an x of this shape."""
    return (rows + -rows % _HEIGHT) * _prepared_stride(columns)


def _prepared_stride(columns: int) -> int:
    """A prepared row has whole groups, and then the sum of each."""
    groups = -(-columns // GROUP)
    return groups * GROUP + groups + -groups % LINE_WORDS


def launches(
    device: Device,
    x: Matrix,
    weight: PanelMatrix,
    bias: Matrix,
    out: Matrix,
    scratch: Array,
    *,
    norm: LayerNormWeights | None = None,
    activation: str = "identity",
    gated: bool = False,
    residual: Matrix | None = None,
) -> list[Launch]:
    """Binds the layer. If it is `gated`, out_j = f(y_2j) y_2j+1. `residual` may be `out`."""
    assert scratch.size >= scratch_size(x.rows, x.columns)
    prepared = x._replace(values=scratch, stride=_prepared_stride(x.columns))
    norm = layer_norm_weights(absent(x), absent(x), 0) if norm is None else norm
    residual = absent(out) if residual is None else residual
    prepare = device.bind(_preparation(weight.bits), -(-x.rows // _ROWS_PER_TASK), x, norm, prepared)
    tasks = -(-x.rows // _BLOCK) * -(-weight.rows // PANEL)
    multiply = device.bind(_kernel(weight.bits, activation, gated), tasks, prepared, weight, bias, residual, out)
    return [prepare, multiply]


@jitable
def _shift_of(index: int, bits: int) -> int:
    """A code is masked where it lies, which saves a shift. Only the last of a word must move, off the sign bit."""
    return 32 - bits if index == 32 // bits - 1 else 0


@jitable
def _place_value(index: int, bits: int) -> int:
    """What a code is multiplied by, where it is masked."""
    return 1 << first_bit(index, bits) - _shift_of(index, bits)


@jitable
def _normalise(row: Array, norm: LayerNormWeights) -> None:
    """In place. The sums are float64, in which no square overflows."""
    columns = norm.weight.columns
    mean = variance = 0.0
    for column in range(columns * norm.centred):
        mean = added(mean, np.float64(row[column]))
    mean /= columns
    for column in range(columns):
        variance = added(variance, (row[column] - mean) * (row[column] - mean))
    factor = 1 / math.sqrt(variance / columns + norm.eps)
    for column in range(columns):
        row[column] = np.float32((row[column] - mean) * factor) * pointer_to(norm.weight.values)[column]
    for column in range(norm.bias.columns):
        row[column] += pointer_to(norm.bias.values)[column]


@cache
def _preparation(bits: int) -> ForEach:
    is_quantised = bits <= 8
    registers = GROUP // LANES
    factors = np.array([1 / _place_value(index % (32 // bits), bits) for index in range(GROUP)], np.float32)

    def prepare_rows(task: int, x: Matrix, norm: LayerNormWeights, prepared: Matrix) -> None:
        """For quantised weights, it also sums each group, and divides each entry by the place value of its code."""
        groups = -(-x.columns // GROUP)
        for index in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, x.rows)):
            given = pointer_to(tail(x.values, index * x.stride))
            row = pointer_to(tail(prepared.values, index * prepared.stride))
            for column in range(x.columns):
                row[column] = given[column]
            for column in range(x.columns, groups * GROUP):
                row[column] = 0
            if norm.weight.columns:
                _normalise(row, norm)
            for group in range(groups * is_quantised):
                entries = load_registers(row, group * GROUP, registers, LANES)
                row[groups * GROUP + group] = lanes_total(total(entries))
                store_registers(row, group * GROUP, entries * load_registers(factors, 0, registers, LANES))

    return CpuForEach(prepare_rows)


@cache
def _make_tile(bits: int, height: int, width: int) -> Callable[[Array, int, Array, int, Array, Array], None]:
    """Builds multiply(x, its stride, panel, groups, bias, y), for `height` rows of x by `width` registers of W."""
    is_quantised = bits <= 8
    per_word = 32 // bits
    record_words = is_quantised + bits
    lines = width * LANES // LINE_WORDS

    @jitable
    def read_words(panel: Array, word: int) -> Vec:
        for line in range(lines):
            prefetch(panel, word * PANEL + _AHEAD + line * LINE_WORDS)
        return load_registers(panel, word * PANEL, width, LANES)

    @jitable
    def add_column(index: int, sums: Vec, args: tuple[Array, int, Vec]) -> Vec:
        x, stride, words = args
        if is_quantised:
            weights = masked_codes(words, _shift_of(index, bits), (2**bits - 1) * _place_value(index, bits))
        else:
            weights = reals_at(words, index, bits)
        return sums + product(load_spaced(x, index, height, stride), weights, 1)

    add_word = unrolled_fold(add_column, per_word)

    @jitable
    def store_row(row: int, sums: Vec, y: Array) -> Vec:
        store_registers(y, row * PANEL, part(sums, row, width))
        return sums

    store_rows = unrolled_fold(store_row, height)

    @jitable
    def multiply(x: Array, stride: int, panel: Array, groups: int, bias: Array, y: Array) -> None:
        sums = tiled(load_registers(bias, 0, width, LANES), height)
        for group in range(groups):
            record = tail(panel, group * record_words * PANEL)
            dots = filled(sums, 0)
            for word in range(bits):
                words = read_words(record, is_quantised + word)
                dots = add_word(0, dots, (tail(x, group * GROUP + word * per_word), stride, words))
            if is_quantised:  # step * sum(code * x) + minimum * sum(x)
                scales = read_words(record, 0)
                sums_of_x = load_spaced(x, groups * GROUP + group, height, stride)
                sums = sums + dots * tiled(reals_at(scales, 0, 16), height)
                sums = sums + product(sums_of_x, reals_at(scales, 1, 16), 1)
            else:
                sums = sums + dots
        store_rows(0, sums, y)

    return multiply


@jitable
def _write_row(results: Array, count: int, row: int, first: int, residual: Matrix, out: Matrix) -> None:
    """Stores `count` results from column `first` on, as far as the columns reach."""
    for offset in range(0, count, LANES):
        column = first + offset
        left = out.columns - column
        result = load_registers(results, offset, 1, LANES)
        if residual.columns:
            result = result + load_run(residual.values, row * residual.stride + column, left, 1, LANES)
        if left >= LANES:  # a store with a mask is slow on some CPUs
            store_registers(out.values, row * out.stride + column, result)
        else:
            store_run(out.values, row * out.stride + column, left, result[0])


@cache
def _kernel(bits: int, activation: str, gated: bool) -> ForEach:
    multiply_row = _make_tile(bits, 1, REGISTERS)
    multiply_tile = _make_tile(bits, _HEIGHT, REGISTERS // 2)
    function = activation_of(activation, _FLOAT32).value
    block_size = _BLOCK * PANEL
    width = PANEL // 2 if gated else PANEL  # of out

    def multiply_panel(task: int, x: Matrix, weight: PanelMatrix, bias: Matrix, residual: Matrix, out: Matrix) -> None:
        """Multiplies a block of rows by one panel. The last tile may compute spare rows, which are dropped."""
        block, index = wide_divide(task, -(-weight.rows // PANEL))
        panel = tail(weight.values, index * weight.stride * PANEL)
        inputs = tail(x.values, block * _BLOCK * x.stride)
        rows = min(x.rows - block * _BLOCK, _BLOCK)
        groups = -(-x.columns // GROUP)
        biases = scratch(PANEL, out.values)
        for column in range(0, PANEL, LANES):
            first = index * PANEL + column
            store_registers(biases, column, load_run(bias.values, first, bias.columns - first, 1, LANES))

        y = scratch(block_size, out.values)
        row = 0
        while rows - row > _FEW_ROWS:
            for half in range(0, PANEL, PANEL // 2):
                band = tail(inputs, row * x.stride)
                tile = tail(y, row * PANEL + half)
                multiply_tile(band, x.stride, tail(panel, half), groups, tail(biases, half), tile)
            row += _HEIGHT
        while row < rows:
            multiply_row(tail(inputs, row * x.stride), x.stride, panel, groups, biases, tail(y, row * PANEL))
            row += 1

        results = scratch(block_size, out.values)
        for entry in range(rows * width):
            results[entry] = function(y[2 * entry]) * y[2 * entry + 1] if gated else function(y[entry])
        for row in range(rows):
            _write_row(tail(results, row * width), width, block * _BLOCK + row, index * width, residual, out)

    return CpuForEach(multiply_panel)
