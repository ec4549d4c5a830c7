"""The patterns of products of block matrices, and transposes. Patterns come apart from values, so they can be kept."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import add_multiple, copying, joined, take
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import counts_to_offsets, find, keep_lowest, places_by_value
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import load, scratch, tail
from numba_fem.runtime.lang.jit import Array, int64, is_on_gpu, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach

NO_COLUMN = 2**32 - 1  # an entry of a right factor's pattern that `product_layout` skips

_BATCH = 128  # columns of a row that are found in one sweep
_REMAINDERS = 128
_REPEATS = 2  # the usual least number of terms that fall in one block of a product
_LONG_ROW = 36
_FEW_ROWS = 1 << 17


class BlockLayout(NamedTuple):
    """A pattern with what a kernel needs to work block by block."""

    pattern: Pattern
    rows: Array  # uint32: the row of each block


class Transposition(NamedTuple):
    pattern: Pattern
    sources: Array  # uint32: the block of the original that each block comes from


def product_layout(device: Device, left: Pattern, right: Pattern) -> BlockLayout:
    """The symbolic product of two patterns, whose rows need not be sorted or distinct."""
    return device.pick(cpu=_layout, gpu=_layout_in_pieces)(device, left, right)


def _layout_in_pieces(device: Device, left: Pattern, right: Pattern) -> BlockLayout:
    """A few long rows would leave a GPU idle. So each is multiplied in pieces, whose columns are then united."""
    rows = left.starts.size - 1
    if not (0 < rows < _FEW_ROWS and left.columns.size >= _LONG_ROW * rows):
        return _layout(device, left, right)
    count = math.isqrt(left.columns.size // rows)
    pieces = Pattern(device.empty(rows * count + 1, np.int64), left.columns)
    unions = Pattern(device.empty(rows + 1, np.int64), device.empty(rows * count, np.uint32))
    device.run(_split_row, pieces.starts.size, count, left.starts, pieces.starts, unions)
    return _layout(device, unions, _layout(device, pieces, right).pattern)


@ForEach
def _split_row(piece: int, count: int, starts: Array, piece_starts: Array, unions: Pattern) -> None:
    row, place = wide_divide(piece, count)
    piece_starts[piece] = starts[row]
    if place:
        piece_starts[piece] += (starts[row + 1] - starts[row]) * place // count
    else:
        unions.starts[row] = piece
    if piece < unions.columns.size:
        unions.columns[piece] = piece


def _layout(device: Device, left: Pattern, right: Pattern) -> BlockLayout:
    rows = left.starts.size - 1
    nothing = device.empty(0, np.uint32)
    starts = device.zeros(rows + 1, np.int64)
    terms_per_row = left.columns.size * right.columns.size // max(rows * (right.starts.size - 1), 1)
    room = min(terms_per_row // _REPEATS + 1, _BATCH)
    noted = device.empty(rows * room, np.uint32)
    device.run(_list_columns, rows, left, right, room, noted, BlockLayout(Pattern(starts, nothing), nothing))
    blocks = counts_to_offsets(device, starts)
    layout = BlockLayout(Pattern(starts, device.empty(blocks, np.uint32)), device.empty(blocks, np.uint32))
    if blocks:
        device.run(_list_columns, rows, left, right, room, noted, layout)
    return layout


@jitable
def _lowest_columns(row: int, above: int, left: Pattern, right: Pattern, found: Array) -> int:
    """Most terms repeat a column. A GPU searches for it, and a CPU keeps the latest column of each remainder."""
    latest = scratch(_REMAINDERS, found)
    for remainder in range(0 if is_on_gpu() else _REMAINDERS):
        latest[remainder] = NO_COLUMN
    count = 0
    previous = -1
    for block in range(left.starts[row], left.starts[row + 1]):
        middle = int64(load(left.columns, block, 1)[0])
        if middle != previous:
            for other in range(load(right.starts, middle, 1)[0], load(right.starts, middle + 1, 1)[0]):
                column = load(right.columns, other, 1)[0]
                if not above < column < NO_COLUMN:
                    continue
                if is_on_gpu():
                    is_known = find(found, 0, count, column) >= 0
                else:
                    is_known = latest[column % _REMAINDERS] == column
                    latest[column % _REMAINDERS] = column
                if not is_known:
                    count = keep_lowest(found, count, _BATCH, column)
        previous = middle
    return count


@ForEach
def _list_columns(row: int, left: Pattern, right: Pattern, room: int, noted: Array, layout: BlockLayout) -> None:
    """Lists the columns of a row of the product. If the layout has no place for them yet, it counts them.

    The count leaves the first `room` of them in `noted`, so only a longer row is searched twice.
    """
    (starts, columns), rows = layout
    place = starts[row]
    if columns.size and starts[row + 1] - place <= room:
        for index in range(starts[row + 1] - place):
            columns[place + index] = noted[row * room + index]
            rows[place + index] = row
        return

    found = scratch(_BATCH, columns)
    count = _BATCH
    above = -1
    while count == _BATCH:
        count = _lowest_columns(row, above, left, right, found)
        for index in range(count):
            above = int64(found[index])
            if columns.size:
                columns[place + index] = above
                rows[place + index] = row
            elif place + index < room:
                noted[row * room + place + index] = above
        place += count
    if not columns.size:
        starts[row] = place


def summed_rows(matrix: BlockMatrix, chosen: Pattern) -> BlockMatrix:
    """Row i of the result is the sum of the rows of `matrix` that row i of `chosen` lists, in any order."""
    return _summed_into(product_layout(matrix.device, chosen, matrix.pattern).pattern, [(matrix, chosen)])


def replaced_rows(matrix: BlockMatrix, is_kept: NDArray[np.bool_], added: BlockMatrix) -> BlockMatrix:
    """`added` plus the rows of `matrix` that are kept. It may have more rows and columns than `matrix`."""
    device = matrix.device
    rows = added.rows
    starts = joined(device, matrix.pattern.starts, added.pattern.starts[1:])
    device.run(_shift, rows, matrix.pattern.columns.size, starts[matrix.rows + 1 :])
    stacked = Pattern(starts, joined(device, matrix.pattern.columns, added.pattern.columns))
    is_taken = np.column_stack([np.pad(is_kept, (0, rows - matrix.rows)), np.ones(rows, np.bool_)])
    sources = np.arange(rows, dtype=np.uint32)[:, None] + np.array([0, matrix.rows], np.uint32)
    both = Pattern(device.upload(np.append(0, np.cumsum(is_taken)[1::2])), device.upload(sources[is_taken]))
    pattern = product_layout(device, both, stacked).pattern
    del stacked
    terms = [(added, choosing(device, is_taken[:, 1])), (matrix, choosing(device, is_taken[:, 0]))]
    return _summed_into(pattern, terms)


def choosing(device: Device, is_chosen: NDArray[np.bool_]) -> Pattern:
    """The pattern of a diagonal matrix of ones and zeros."""
    starts = np.append(0, np.cumsum(is_chosen))
    return Pattern(starts=device.upload(starts), columns=device.upload(np.flatnonzero(is_chosen).astype(np.uint32)))


def _summed_into(pattern: Pattern, terms: list[tuple[BlockMatrix, Pattern]]) -> BlockMatrix:
    first, _ = terms[0]
    device = first.device
    entries = first.height * first.width
    values = device.zeros(pattern.columns.size * entries, first.values.dtype)
    for matrix, chosen in terms:
        device.run(_sum_rows, pattern.starts.size - 1, chosen, matrix.pattern, matrix.values, entries, pattern, values)
    return replace(first, pattern=pattern, values=values)


@ForEach
def _shift(item: int, step: int, values: Array) -> None:
    values[item] += step


@ForEach
def _sum_rows(row: int, chosen: Pattern, old: Pattern, values: Array, entries: int, new: Pattern, out: Array) -> None:
    for link in range(chosen.starts[row], chosen.starts[row + 1]):
        source = int64(chosen.columns[link])
        for block in range(old.starts[source], old.starts[source + 1]):
            target = find(new.columns, new.starts[row], new.starts[row + 1], old.columns[block])
            for entry in range(entries):
                out[np.uint64(target * entries + entry)] += values[np.uint64(block * entries + entry)]


def transposition(device: Device, layout: BlockLayout, columns: int) -> Transposition:
    if layout.rows.size >= 2**32:
        raise InputError(f"a matrix of {layout.rows.size:,} blocks is too large to transpose: the limit is 2^32")
    starts, sources = places_by_value(device, layout.pattern.columns, columns)
    return Transposition(Pattern(starts, take(device, layout.rows, sources)), sources)


def transpose(matrix: BlockMatrix, plan: Transposition) -> BlockMatrix:
    device = matrix.device
    values = device.empty(matrix.values.size, matrix.values.dtype)
    shape = matrix.height, matrix.width
    device.run(_row_of_transpose, plan.sources.size * matrix.width, plan.sources, matrix.values, shape, values)
    return BlockMatrix(
        device=device,
        pattern=plan.pattern,
        values=values,
        height=matrix.width,
        width=matrix.height,
        columns=matrix.rows,
    )


def mirroring(matrix: BlockMatrix) -> Transposition:
    """The plan for a square matrix. It keeps a symmetric pattern."""
    device = matrix.device
    rows = np.arange(matrix.rows, dtype=np.uint32).repeat(np.diff(device.download(matrix.pattern.starts)))
    return transposition(device, BlockLayout(matrix.pattern, device.upload(rows)), matrix.rows)


def symmetrise(matrix: BlockMatrix) -> None:
    """Replaces a matrix that has a symmetric pattern by its symmetric part."""
    device = matrix.device
    mirrored = transpose(matrix, mirroring(matrix))
    add_multiple(device, mirrored.values, 1, matrix.values)
    copying(device, mirrored.values, matrix.values, 0.5)()


@ForEach
def _row_of_transpose(item: int, sources: Array, values: Array, shape: tuple[int, int], out: Array) -> None:
    """A row of one of its blocks. `shape` is that of the original's."""
    height, width = shape
    block, column = wide_divide(item, width)
    source = tail(values, sources[block] * height * width + column)
    for row in range(height):
        out[np.uint64(item * height + row)] = load(source, row * width, 1)[0]
