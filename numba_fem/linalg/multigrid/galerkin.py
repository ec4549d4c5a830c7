"""P'A P for block matrices, in float64. Every sum has a fixed order, so the result repeats bit for bit.

A P is as large as A, so it passes in slabs of rows. P' is read from P.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Layout, Transposition, product_layout, transposition
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.ordering import find, first_at_least
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import unit

_MOST_SLABS = 32
_STRANDS = 64  # a slab touches a short range of coarse rows, which the threads must share


class Layouts(NamedTuple):
    up: Layout  # P
    down: Transposition
    half: Layout  # A P
    coarse: Layout


class _Slab(NamedTuple):
    rows: tuple[int, int]
    first_block: int
    values: Array


def galerkin_layouts(
    device: Device, matrix: Pattern, up: Layout, columns: int, right: Pattern | None = None
) -> Layouts:
    """If the matrix has columns for ghosts, `right` is P with their rows after those of `up`."""
    down = transposition(device, up, columns)
    half = product_layout(device, matrix, right or up.pattern)
    return Layouts(up, down, half, product_layout(device, down.pattern, half.pattern))


def slab_blocks(device: Device) -> int:
    """What a CPU's cache holds, and what keeps a GPU busy."""
    return device.pick(cpu=1 << 16, gpu=1 << 21)


def galerkin(matrix: BlockMatrix, up: BlockMatrix, layouts: Layouts) -> BlockMatrix:
    device = matrix.device
    width = up.height
    modes = up.width
    _, down, half, coarse = layouts
    fill_slab, add_slab = device.pick(cpu=_by_rows, gpu=_by_blocks)(width, modes)
    values = device.zeros(coarse.rows.size * modes**2, np.float64)
    step = -(-matrix.rows // min(half.rows.size // slab_blocks(device) + 1, _MOST_SLABS)) or 1
    stop = 0
    factors = matrix.pattern, matrix.values, up.pattern, up.values
    for low in range(0, matrix.rows, step):
        high = min(low + step, matrix.rows)
        first = stop
        stop = int(device.download(half.pattern.starts[high : high + 1])[0])
        slab = _Slab((low, high), first, device.empty((stop - first) * width * modes, np.float64))
        by_rows = high - low, -(-up.columns // _STRANDS) * _STRANDS
        filled, added = device.pick(cpu=by_rows, gpu=(stop - first, coarse.rows.size))
        device.run(fill_slab, filled, *factors, half, slab)
        device.run(add_slab, added, down, up.values, half.pattern, slab, coarse, values)
        del slab  # before the next one is allocated
    return BlockMatrix(device, coarse.pattern, values, modes, modes, up.columns)


@jitable
def _row(pattern: Pattern, row: int) -> tuple[int, int]:
    return load(pattern.starts, row, 1)[0], load(pattern.starts, row + 1, 1)[0]


@jitable
def _row_within(pattern: Pattern, row: int, columns: tuple[int, int]) -> tuple[int, int]:
    start, stop = _row(pattern, row)
    start = first_at_least(pattern.columns, start, stop, columns[0])
    return start, first_at_least(pattern.columns, start, stop, columns[1])


@cache
def _by_rows(width: int, modes: int) -> tuple[ForEach, ForEach]:
    square = width * width
    entries = width * modes
    coarse_entries = modes * modes

    def row_of_slab(
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, half: Layout, slab: _Slab
    ) -> None:
        row = slab.rows[0] + item
        start, stop = _row(half.pattern, row)
        for block in range(start, stop):
            store(slab.values, block - slab.first_block, unit(0.0, entries, 0))
        for left in range(*_row(a, row)):
            factor = load(a_values, left, square)
            for right in range(*_row(p, int64(a.columns[left]))):
                block = find(half.pattern.columns, start, stop, load(p.columns, right, 1)[0]) - slab.first_block
                term = product(factor, load(p_values, right, entries), width)
                store(slab.values, block, load(slab.values, block, entries) + term)

    def add_to_row(
        item: int, down: Transposition, p_values: Array, half: Pattern, slab: _Slab, coarse: Layout, out: Array
    ) -> None:
        rows = coarse.pattern.starts.size - 1
        row = item % _STRANDS * -(-rows // _STRANDS) + item // _STRANDS
        if row >= rows:
            return
        start, stop = _row(coarse.pattern, row)
        for left in range(*_row_within(down.pattern, row, slab.rows)):
            factor = transposed(load(p_values, down.sources[left], entries), modes)
            for right in range(*_row(half, int64(down.pattern.columns[left]))):
                block = find(coarse.pattern.columns, start, stop, load(half.columns, right, 1)[0])
                term = product(factor, load(slab.values, right - slab.first_block, entries), width)
                store(out, block, load(out, block, coarse_entries) + term)

    return ForEach(row_of_slab), ForEach(add_to_row)


@jitable
def _block_at(pattern: Pattern, row: Any, column: int) -> int:
    start, stop = _row(pattern, int64(row))
    return find(pattern.columns, start, stop, column)


@cache
def _by_blocks(width: int, modes: int) -> tuple[ForEach, ForEach]:
    square = width * width
    entries = width * modes
    coarse_entries = modes * modes

    def block_of_slab(
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, half: Layout, slab: _Slab
    ) -> None:
        block = slab.first_block + item
        column = half.pattern.columns[block]
        sums = unit(0.0, entries, 0)
        for left in range(*_row(a, int64(half.rows[block]))):
            right = _block_at(p, load(a.columns, left, 1)[0], column)
            if right >= 0:
                sums = sums + product(load(a_values, left, square), load(p_values, right, entries), width)
        store(slab.values, item, sums)

    def add_to_block(
        block: int, down: Transposition, p_values: Array, half: Pattern, slab: _Slab, coarse: Layout, out: Array
    ) -> None:
        column = coarse.pattern.columns[block]
        start, stop = _row_within(down.pattern, int64(coarse.rows[block]), slab.rows)
        if start == stop:
            return
        sums = load(out, block, coarse_entries)
        for left in range(start, stop):
            right = _block_at(half, load(down.pattern.columns, left, 1)[0], column)
            if right >= 0:
                factor = transposed(load(p_values, load(down.sources, left, 1)[0], entries), modes)
                sums = sums + product(factor, load(slab.values, right - slab.first_block, entries), width)
        store(out, block, sums)

    return ForEach(block_of_slab), ForEach(add_to_block)
