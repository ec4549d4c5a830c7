"""A stage of a tile in shared memory: a few chunks of each of its rows of x, then of the weights.

Chunk c of a row lies at c ^ key, where rows that a warp reads at once have keys that put them in different banks.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import WORDS, load_chunks, store_chunks
from numba_fem.runtime.lang.fetching import close_copies, copy_chunk, copy_item
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import unit
from numba_nn.ops.matrix import Matrix, items_a_chunk
from numba_nn.ops.tiles import Tile
from numba_nn.ops.warps import Operand, Warp

_BANK_CHUNKS = 8  # that the banks hold side by side


@cache
def _placing(operand: Operand, depth: int) -> Callable[[int, int], int]:
    period = min(operand.rows, _BANK_CHUNKS)
    rows_a_key = max(_BANK_CHUNKS // depth, 1)

    @jitable
    def place(row: int, chunk: int) -> int:
        return int32(row * depth + (chunk ^ divide(row & period - 1, rows_a_key)[0]))

    return place


@cache
def reading(warp: Warp, operand: Operand, rows: int, depth: int) -> tuple[Callable[..., int], Callable[..., Vec]]:
    """Functions that give a lane's place in a stage, and that read a step of its warp's `rows` from there."""
    place_of = _placing(operand, depth)
    lane_place = operand.place
    load = warp.load
    step = operand.rows * depth
    count = rows // operand.rows

    @jitable
    def place(lane: int, first_row: int, first_chunk: int) -> int:
        row, chunk = lane_place(lane)
        return place_of(first_row + row, first_chunk + chunk)

    @jitable
    def read(shared: Array, start: int, place: int, chunk: int) -> Vec:
        return load(shared, uint32(start + (place ^ chunk)), step, count)

    return place, read


@jitable
def _copy_at_once(shared: Array, place: int, array: Array, source: int, wanted: bool) -> None:
    store_chunks(shared, place, load_chunks(array, source, 1, 1) if wanted else unit(uint32(0), WORDS, -1))


@jitable
def _as_it_is(row: int) -> int:
    return int32(row)


@cache
def fetching(tile: Tile, dtype: np.dtype[Any], asynchronous: bool, x_is_aligned: bool) -> Callable[..., None]:
    """A function that starts a group of copies for one stage, with zeros for what lies outside x or the weights."""
    depth = tile.depth
    rows = tile.rows
    items = items_a_chunk(dtype)
    warp = tile.warp

    def lines_of(operand: Operand, count: int, row_of: Callable[[int], int], aligned: bool) -> Callable[..., None]:
        """A thread copies the same piece, a chunk or an item, of several lines."""
        copy = copy_item if not aligned else copy_chunk if asynchronous else _copy_at_once
        pieces, piece_items = (1, items) if aligned else (items, 1)  # of a chunk, and of a piece
        place_of = _placing(operand, depth)
        at_once = tile.threads // (depth * pieces)
        assert count >= at_once

        @jitable
        def line(index: int, start: int, args: tuple[Any, ...]) -> int:
            shared, first_line, offset, values, stride, piece, rows_left = args
            chunk, within = divide(offset, pieces)
            further = row_of(index * at_once)
            place = (start + place_of(first_line + index * at_once, chunk)) * pieces + within
            copy(shared, uint32(place), tail(values, further * stride), piece, further < rows_left)
            return start

        every_line = unrolled_fold(line, count // at_once)

        @jitable
        def lines(shared: Array, start: int, first_chunk: int, matrix: Matrix, first_row: int, thread: int) -> None:
            first_line, offset = divide(thread, depth * pieces)
            row = first_row + row_of(first_line)
            piece = uint32(first_chunk * pieces + offset)
            is_inside = int32(piece) < divide(matrix.stride, piece_items)[0]
            rows_left = int32(min(matrix.rows - row, count)) if is_inside else int32(0)
            values = tail(matrix.values, row * matrix.stride)
            every_line(0, int32(start), (shared, first_line, offset, values, matrix.stride, piece, rows_left))

        return lines

    x_lines = lines_of(warp.x, rows, _as_it_is, x_is_aligned)
    weight_lines = lines_of(warp.weights, tile.columns, warp.column_of, True)

    @jitable
    def fetch(shared: Array, start: int, chunk: int, x: Matrix, weight: Matrix, corner: Any, thread: int) -> None:
        if int32(chunk) < divide(weight.stride, items)[0]:
            x_lines(shared, start, chunk, x, corner[0], thread)
            weight_lines(shared, start + rows * depth, chunk, weight, corner[1], thread)
        if asynchronous:
            close_copies()

    return fetch
