"""The stages of the GEMM's pipeline in shared memory. A stage has a few chunks of each row of x, then of W.

The layout is swizzled: chunk c of a row lies at c ^ key, where the rows that a warp reads at once have keys that put
them in different banks.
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
from numba_nn.ops.matrix import Matrix, items_per_chunk
from numba_nn.ops.tiles import GemmTile
from numba_nn.ops.warps import WarpOperand, WarpTile

_BANK_CHUNKS = 8  # that the banks hold side by side


@cache
def _make_swizzle(operand: WarpOperand, depth: int) -> Callable[[int, int], int]:
    period = min(operand.rows, _BANK_CHUNKS)
    rows_per_key = max(_BANK_CHUNKS // depth, 1)

    @jitable
    def place(row: int, chunk: int) -> int:
        return int32(row * depth + (chunk ^ divide(row & period - 1, rows_per_key)[0]))

    return place


@cache
def make_stage_reader(
    warp: WarpTile, operand: WarpOperand, rows: int, depth: int
) -> tuple[Callable[..., int], Callable[..., Vec]]:
    """Builds two functions: a lane's place in a stage, and the read of one step of its warp's `rows` from there."""
    swizzle = _make_swizzle(operand, depth)
    lane_place = operand.place
    load = warp.load
    step = operand.rows * depth
    count = rows // operand.rows

    @jitable
    def place(lane: int, first_row: int, first_chunk: int) -> int:
        row, chunk = lane_place(lane)
        return swizzle(first_row + row, first_chunk + chunk)

    @jitable
    def read(shared: Array, start: int, place: int, chunk: int) -> Vec:
        return load(shared, uint32(start + (place ^ chunk)), step, count)

    return place, read


@jitable
def _copy_synchronously(shared: Array, place: int, array: Array, source: int, wanted: bool) -> None:
    store_chunks(shared, place, load_chunks(array, source, 1, 1) if wanted else unit(uint32(0), WORDS, -1))


@jitable
def _same_row(row: int) -> int:
    return int32(row)


@cache
def make_stage_copy(
    tile: GemmTile, dtype: np.dtype[Any], asynchronous: bool, x_is_aligned: bool
) -> Callable[..., None]:
    """Builds the function that starts the copies for one stage, with zeros for what lies outside x or W."""
    depth = tile.depth
    rows = tile.rows
    items = items_per_chunk(dtype)
    warp = tile.warp

    def make_copy(operand: WarpOperand, count: int, row_of: Callable[[int], int], aligned: bool) -> Callable[..., None]:
        """Builds the copy of one operand. A thread copies the same unit, a chunk or an entry, of several rows."""
        copy_aligned = copy_chunk if asynchronous else _copy_synchronously
        copy = copy_aligned if aligned else copy_item
        units = 1 if aligned else items  # per chunk
        unit_items = items // units
        swizzle = _make_swizzle(operand, depth)
        at_once = tile.threads // (depth * units)
        assert count >= at_once

        @jitable
        def line(index: int, start: int, args: tuple[Any, ...]) -> int:
            shared, first_line, offset, values, stride, copy_unit, rows_left = args
            chunk, within = divide(offset, units)
            row_offset = row_of(index * at_once)
            place = (start + swizzle(first_line + index * at_once, chunk)) * units + within
            copy(shared, uint32(place), tail(values, row_offset * stride), copy_unit, row_offset < rows_left)
            return start

        every_line = unrolled_fold(line, count // at_once)

        @jitable
        def lines(shared: Array, start: int, first_chunk: int, matrix: Matrix, first_row: int, thread: int) -> None:
            first_line, offset = divide(thread, depth * units)
            row = first_row + row_of(first_line)
            copy_unit = uint32(first_chunk * units + offset)
            is_inside = int32(copy_unit) < divide(matrix.stride, unit_items)[0]
            rows_left = int32(min(matrix.rows - row, count)) if is_inside else int32(0)
            values = tail(matrix.values, row * matrix.stride)
            every_line(0, int32(start), (shared, first_line, offset, values, matrix.stride, copy_unit, rows_left))

        return lines

    copy_x = make_copy(warp.x, rows, _same_row, x_is_aligned)
    copy_weights = make_copy(warp.weights, tile.columns, warp.column_of, True)

    @jitable
    def fetch(shared: Array, start: int, chunk: int, x: Matrix, weight: Matrix, origin: Any, thread: int) -> None:
        if int32(chunk) < divide(weight.stride, items)[0]:
            copy_x(shared, start, chunk, x, origin[0], thread)
            copy_weights(shared, start + rows * depth, chunk, weight, origin[1], thread)
        if asynchronous:
            close_copies()

    return fetch
