"""The Galerkin product P'A P for block matrices, in float64.

Every sum has a fixed order, so the result repeats bit for bit.
A P is as large as A, so it passes in slabs of rows. P' is read from P. Of a symmetric product, only the blocks up to
the diagonal are computed. Sums are formed a strip at a time: three rows of a block, or all of a smaller one.
"""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import BlockLayout, Transposition, product_layout
from numba_fem.linalg.submatrices import loading, side_for, strips_in
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import find, first_at_least
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.fetching import prefetch, prefetch_range
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Kernel
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import unit

_MOST_SLABS = 32
_THREADS = 64
_SHARES = 4  # the threads of a GPU that sum one strip of P'A P
_STRANDS = 64  # a slab touches a short range of coarse rows, which the threads must share


class GalerkinLayouts(NamedTuple):
    prolongator: BlockLayout  # P
    restriction: Transposition  # P'
    ap: BlockLayout  # A P
    coarse: BlockLayout


class _Slab(NamedTuple):
    rows: tuple[int, int]
    first_block: int
    reach: int  # how far right of the diagonal the product is computed
    values: Array


def galerkin_layouts(
    device: Device, matrix: Pattern, prolongator: BlockLayout, restriction: Transposition, right: Pattern | None = None
) -> GalerkinLayouts:
    """If the matrix has columns for ghosts, `right` is P with their rows after those of `prolongator`."""
    ap = product_layout(device, matrix, right or prolongator.pattern)
    coarse = product_layout(device, restriction.pattern, ap.pattern)
    return GalerkinLayouts(prolongator=prolongator, restriction=restriction, ap=ap, coarse=coarse)


def galerkin(
    matrix: BlockMatrix,
    prolongator: BlockMatrix,
    layouts: GalerkinLayouts,
    slab_blocks: int | None = None,
    is_symmetric: bool = False,
) -> BlockMatrix:
    """By default, a slab of A P has as many blocks as fill a CPU's cache, or keep a GPU busy."""
    device = matrix.device
    width = prolongator.height
    modes = prolongator.width
    _, restriction, ap, coarse = layouts
    fill_slab, add_slab = device.pick(cpu=_by_rows, gpu=_by_strips)(width, modes)
    values = device.zeros(coarse.rows.size * modes**2, np.float64)

    slab_blocks = slab_blocks or device.pick(cpu=1 << 16, gpu=1 << 21)
    slab_count = min(ap.rows.size // slab_blocks + 1, _MOST_SLABS)
    step = -(-matrix.rows // slab_count) or 1
    lows = range(0, matrix.rows, step)
    firsts = [int(device.download(ap.pattern.starts[low : low + 1])[0]) if low else 0 for low in lows]
    for low, (first, stop) in zip(lows, pairwise([*firsts, ap.rows.size]), strict=True):
        high = min(low + step, matrix.rows)
        slab = _Slab(
            rows=(low, high),
            first_block=first,
            reach=0 if is_symmetric else prolongator.columns,
            values=device.empty((stop - first) * width * modes, np.float64),
        )

        by_rows = high - low, -(-prolongator.columns // _STRANDS) * _STRANDS
        by_strips = (stop - first) * strips_in(width), -(-coarse.rows.size * strips_in(modes) * _SHARES // _THREADS)
        filled, added = device.pick(cpu=by_rows, gpu=by_strips)
        device.run(fill_slab, filled, matrix.pattern, matrix.values, prolongator.pattern, prolongator.values, ap, slab)
        device.run(add_slab, added, restriction, prolongator.values, ap.pattern, slab, coarse, values)
        del slab  # before the next one is allocated
    if is_symmetric:
        device.run(_mirror_row_of_block, coarse.rows.size * modes, coarse, modes, values)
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


@jitable
def _last_needed(p: Pattern, row: int, slab: _Slab) -> int:
    """The last column in this row of A P that reaches a computed block of P'A P."""
    start, stop = _row(p, row)
    return int64(load(p.columns, stop - 1, 1)[0]) + slab.reach if start < stop else -1


@cache
def _block_products(width: int, modes: int) -> tuple[Any, Any]:
    """Two formulas for strip i of a product of blocks: of A's and P's, and of the transpose of P's and A P's.

    A block of A is `width` square, and one of P or A P is `width` by `modes`.
    """
    height = side_for(width)
    breadth = side_for(modes)
    strips = strips_in(width)
    entries = height * modes
    load_square = loading(height, height)
    load_oblong = loading(height, breadth)

    @jitable
    def add_ap(sums: Vec, a: Array, left: int, p: Array, right: int, i: int) -> Vec:
        for k in range(strips):
            factor = load_square(a, (left * width + i * height) * width + k * height, width)
            sums = sums + product(factor, load(p, right * strips + k, entries), height)
        return sums

    @jitable
    def add_pap(sums: Vec, p: Array, left: int, ap: Array, right: int, i: int) -> Vec:
        for k in range(strips):
            factor = transposed(load_oblong(p, (left * strips + k) * entries + i * breadth, modes), breadth)
            sums = sums + product(factor, load(ap, right * strips + k, entries), height)
        return sums

    return add_ap, add_pap


@cache
def _by_rows(width: int, modes: int) -> tuple[Kernel, Kernel]:
    add_ap, add_pap = _block_products(width, modes)
    strips = strips_in(width)
    entries = side_for(width) * modes
    coarse_strips = strips_in(modes)
    coarse_entries = side_for(modes) * modes

    def row_of_slab(
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, ap: BlockLayout, slab: _Slab
    ) -> None:
        row = slab.rows[0] + item
        start, stop = _row(ap.pattern, row)
        for entry in range((start - slab.first_block) * width * modes, (stop - slab.first_block) * width * modes):
            slab.values[np.uint64(entry)] = 0
        for left in range(*_row(a, row)):  # a mesher's numbering scatters these rows of P
            first, after = _row(p, int64(a.columns[left]))
            prefetch(p.columns, first)
            prefetch_range(p_values, first * width * modes, after * width * modes)
        last = _last_needed(p, row, slab)
        for left in range(*_row(a, row)):
            for right in range(*_row(p, int64(a.columns[left]))):
                column = load(p.columns, right, 1)[0]
                if column > last:
                    break
                block = find(ap.pattern.columns, start, stop, column) - slab.first_block
                for i in range(strips):
                    sums = load(slab.values, block * strips + i, entries)
                    store(slab.values, block * strips + i, add_ap(sums, a_values, left, p_values, right, i))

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
            source = int64(restriction.sources[left])
            for right in range(*_row(ap, int64(restriction.pattern.columns[left]))):
                column = load(ap.columns, right, 1)[0]
                if column > row + slab.reach:
                    break
                block = find(coarse.pattern.columns, start, stop, column)
                for i in range(coarse_strips):
                    sums = load(out, block * coarse_strips + i, coarse_entries)
                    sums = add_pap(sums, p_values, source, slab.values, right - slab.first_block, i)
                    store(out, block * coarse_strips + i, sums)

    return CpuForEach(row_of_slab), CpuForEach(add_to_row)


@jitable
def _row_named(right: Pattern, left: Pattern, block: int) -> tuple[int, int]:
    """The row of `right` that a block of `left` multiplies."""
    return _row(right, int64(load(left.columns, block, 1)[0]))


@cache
def _by_strips(width: int, modes: int) -> tuple[Kernel, Kernel]:
    add_ap, add_pap = _block_products(width, modes)
    strips = strips_in(width)
    entries = side_for(width) * modes
    coarse_strips = strips_in(modes)
    coarse_entries = side_for(modes) * modes

    def strip_of_slab(
        item: int, a: Pattern, a_values: Array, p: Pattern, p_values: Array, ap: BlockLayout, slab: _Slab
    ) -> None:
        in_slab, i = wide_divide(item, strips)
        block = slab.first_block + in_slab
        row = int64(ap.rows[block])
        column = ap.pattern.columns[block]
        if column > _last_needed(p, row, slab):
            return
        sums = unit(0.0, entries, 0)
        start, stop = _row(a, row)
        ahead = _row_named(p, a, start)  # asking a turn ahead hides two waits for memory
        for left in range(start, stop):
            searched = ahead
            ahead = _row_named(p, a, min(left + 1, stop - 1))
            right = find(p.columns, searched[0], searched[1], column)
            if right >= 0:
                sums = add_ap(sums, a_values, left, p_values, right, i)
        store(slab.values, item, sums)

    @cuda.jit
    def add_to_strips(
        restriction: Transposition, p_values: Array, ap: Pattern, slab: _Slab, coarse: BlockLayout, out: Array
    ) -> None:
        """A coarse row sums hundreds of fine ones. So a few threads share each strip, and add their sums in turn."""
        item, share = wide_divide(cuda.grid(1), _SHARES)
        block, i = wide_divide(item, coarse_strips)
        start = stop = column = 0
        if block < coarse.rows.size:
            row = int64(coarse.rows[block])
            column = int64(coarse.pattern.columns[block])
            if column <= row + slab.reach:
                start, stop = _row_within(restriction.pattern, row, slab.rows)

        sums = unit(0.0, coarse_entries, -1)
        has_terms = False
        for left in range(start + share, stop, _SHARES):
            searched = _row_named(ap, restriction.pattern, left)
            source = int64(load(restriction.sources, left, 1)[0])
            right = find(ap.columns, searched[0], searched[1], column)
            if right >= 0:
                sums = add_pap(sums, p_values, source, slab.values, right - slab.first_block, i)
                has_terms = True
        for turn in range(_SHARES):
            if turn == share and has_terms:
                store(out, item, load(out, item, coarse_entries) + sums)
            cuda.syncthreads()

    return ForEach(strip_of_slab), Blocks(add_to_strips, (_THREADS,))


@ForEach
def _mirror_row_of_block(item: int, layout: BlockLayout, size: int, values: Array) -> None:
    block, i = wide_divide(item, size)
    row = int64(layout.rows[block])
    column = int64(layout.pattern.columns[block])
    if column > row:
        mirror = find(layout.pattern.columns, *_row(layout.pattern, column), row)
        for j in range(size):
            values[np.uint64(item * size + j)] = load(values, (mirror * size + j) * size + i, 1)[0]
