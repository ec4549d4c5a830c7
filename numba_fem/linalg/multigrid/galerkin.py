"""The Galerkin product P'A P for block matrices, in float64.

Every sum has a fixed order, so the result repeats bit for bit.
A P is as large as A, so it passes in slabs of rows. P' is read from P.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import BlockLayout, Transposition, product_layout, transposition
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import find, first_at_least
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, int64, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import unit

_MOST_SLABS = 32
_STRANDS = 64  # a slab touches a short range of coarse rows, which the threads must share


class GalerkinLayouts(NamedTuple):
    prolongator: BlockLayout  # P
    restriction: Transposition  # P'
    ap: BlockLayout  # A P
    coarse: BlockLayout


class _Slab(NamedTuple):
    rows: tuple[int, int]
    first_block: int
    values: Array


def galerkin_layouts(
    device: Device, matrix: Pattern, prolongator: BlockLayout, columns: int, right: Pattern | None = None
) -> GalerkinLayouts:
    """If the matrix has columns for ghosts, `right` is P with their rows after those of `prolongator`."""
    restriction = transposition(device, prolongator, columns)
    ap = product_layout(device, matrix, right or prolongator.pattern)
    coarse = product_layout(device, restriction.pattern, ap.pattern)
    return GalerkinLayouts(prolongator=prolongator, restriction=restriction, ap=ap, coarse=coarse)


def galerkin(
    matrix: BlockMatrix, prolongator: BlockMatrix, layouts: GalerkinLayouts, slab_blocks: int | None = None
) -> BlockMatrix:
    """By default, a slab of A P has as many blocks as fill a CPU's cache, or keep a GPU busy."""
    device = matrix.device
    width = prolongator.height
    modes = prolongator.width
    _, restriction, ap, coarse = layouts
    fill_slab, add_slab = device.pick(cpu=_by_rows, gpu=_by_blocks)(width, modes)
    values = device.zeros(coarse.rows.size * modes**2, np.float64)

    slab_blocks = slab_blocks or device.pick(cpu=1 << 16, gpu=1 << 21)
    slab_count = min(ap.rows.size // slab_blocks + 1, _MOST_SLABS)
    step = -(-matrix.rows // slab_count) or 1
    stop = 0
    for low in range(0, matrix.rows, step):
        high = min(low + step, matrix.rows)
        first = stop
        stop = int(device.download(ap.pattern.starts[high : high + 1])[0])
        slab = _Slab(
            rows=(low, high), first_block=first, values=device.empty((stop - first) * width * modes, np.float64)
        )

        by_rows = high - low, -(-prolongator.columns // _STRANDS) * _STRANDS
        by_blocks = stop - first, coarse.rows.size
        filled, added = device.pick(cpu=by_rows, gpu=by_blocks)
        device.run(fill_slab, filled, matrix.pattern, matrix.values, prolongator.pattern, prolongator.values, ap, slab)
        device.run(add_slab, added, restriction, prolongator.values, ap.pattern, slab, coarse, values)
        del slab  # before the next one is allocated
    return BlockMatrix(
        device=device, pattern=coarse.pattern, values=values, height=modes, width=modes, columns=prolongator.columns
    )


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
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, ap: BlockLayout, slab: _Slab
    ) -> None:
        row = slab.rows[0] + item
        start, stop = _row(ap.pattern, row)
        for block in range(start, stop):
            store(slab.values, block - slab.first_block, unit(0.0, entries, 0))
        for left in range(*_row(a, row)):
            factor = load(a_values, left, square)
            for right in range(*_row(p, int64(a.columns[left]))):
                block = find(ap.pattern.columns, start, stop, load(p.columns, right, 1)[0]) - slab.first_block
                term = product(factor, load(p_values, right, entries), width)
                store(slab.values, block, load(slab.values, block, entries) + term)

    def add_to_row(
        item: int,
        restriction: Transposition,
        p_values: Array,
        ap: Pattern,
        slab: _Slab,
        coarse: BlockLayout,
        out: Array,
    ) -> None:
        rows = coarse.pattern.starts.size - 1
        row = item % _STRANDS * -(-rows // _STRANDS) + item // _STRANDS
        if row >= rows:
            return
        start, stop = _row(coarse.pattern, row)
        for left in range(*_row_within(restriction.pattern, row, slab.rows)):
            factor = transposed(load(p_values, restriction.sources[left], entries), modes)
            for right in range(*_row(ap, int64(restriction.pattern.columns[left]))):
                block = find(coarse.pattern.columns, start, stop, load(ap.columns, right, 1)[0])
                term = product(factor, load(slab.values, right - slab.first_block, entries), width)
                store(out, block, load(out, block, coarse_entries) + term)

    return CpuForEach(row_of_slab), CpuForEach(add_to_row)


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
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, ap: BlockLayout, slab: _Slab
    ) -> None:
        block = slab.first_block + item
        column = ap.pattern.columns[block]
        sums = unit(0.0, entries, 0)
        for left in range(*_row(a, int64(ap.rows[block]))):
            right = _block_at(p, load(a.columns, left, 1)[0], column)
            if right >= 0:
                sums = sums + product(load(a_values, left, square), load(p_values, right, entries), width)
        store(slab.values, item, sums)

    def add_to_block(
        block: int,
        restriction: Transposition,
        p_values: Array,
        ap: Pattern,
        slab: _Slab,
        coarse: BlockLayout,
        out: Array,
    ) -> None:
        column = coarse.pattern.columns[block]
        start, stop = _row_within(restriction.pattern, int64(coarse.rows[block]), slab.rows)
        if start == stop:
            return
        sums = load(out, block, coarse_entries)
        for left in range(start, stop):
            right = _block_at(ap, load(restriction.pattern.columns, left, 1)[0], column)
            if right >= 0:
                factor = transposed(load(p_values, load(restriction.sources, left, 1)[0], entries), modes)
                sums = sums + product(factor, load(slab.values, right - slab.first_block, entries), width)
        store(out, block, sums)

    return ForEach(block_of_slab), ForEach(add_to_block)
