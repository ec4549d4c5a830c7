"""activation(x W^T + b) on a GPU, a block for each tile of the result. Both operands must be aligned."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.chunks import (
    ASYNC_COPIES,
    CHUNK_BYTES,
    await_copies,
    close_copies,
    copy_chunk,
    load_chunks,
    store_chunks,
    to_reals,
    to_words,
)
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.kernel import Blocks
from numba_fem.runtime.reals import computed_in
from numba_fem.runtime.tensor_cores import TENSOR_CORES
from numba_fem.runtime.unrolling import repeated
from numba_fem.runtime.vec import filled, unit
from numba_nn.ops.matrix import Matrix, chunk_reader, items_a_chunk
from numba_nn.ops.warps import LANES, TENSOR, WEIGHT_STEP, Warp, finishing, plain

_WORD = np.dtype(np.uint32)


class Tile(NamedTuple):
    warp: Warp
    height: int  # rows of a lane
    down: int  # warps
    across: int  # warps
    slices: int  # warps that share the sum over the inputs: 1, or `height`, and then each finishes one row
    depth: int  # chunks of each row in a stage
    pitch: int  # chunks from row to row in shared memory, such that a warp's reads meet in no bank
    stages: int
    resident: int = 2  # blocks that a multiprocessor must have registers for

    @property
    def rows(self) -> int:
        return self.down * self.warp.down * self.height

    @property
    def columns(self) -> int:
        return self.across * self.warp.columns

    @property
    def threads(self) -> int:
        return LANES * self.down * self.across * self.slices

    def blocks(self, out: Matrix) -> int:
        return -(-out.rows // self.rows) * -(-out.columns // self.columns)


# A large tile reads the least. A small one keeps all multiprocessors busy on a small result.
_TENSOR_TILES = Tile(TENSOR, 8, 2, 4, 1, 4, 4, 3), Tile(TENSOR, 4, 1, 1, 4, 16, 20, 2)
_SMALL = Tile(plain(4), 4, 2, 1, 4, 8, 9, 4)
_PLAIN_TILES = {  # by the size of a real
    2: (Tile(plain(8), 2, 8, 1, 1, 4, 5, 2),) * 2,
    4: (Tile(plain(8), 8, 4, 2, 1, 4, 5, 2), _SMALL),
    8: (Tile(plain(4), 4, 4, 2, 1, 8, 9, 2), _SMALL),
}


def launch(device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str, tf32: bool) -> Launch:
    dtype = weight.values.dtype
    on_tensor_cores = device.capability >= TENSOR_CORES and (dtype == np.float16 or (tf32 and dtype == np.float32))
    large, small = _TENSOR_TILES if on_tensor_cores else _PLAIN_TILES[dtype.itemsize]
    tile = large if 2 * large.blocks(out) >= device.multiprocessors and out.columns > small.columns else small
    kernel = _kernel(tile, dtype, activation, device.capability >= ASYNC_COPIES)
    shared_bytes = tile.stages * (tile.rows + tile.columns) * tile.pitch * CHUNK_BYTES
    return device.bind(kernel, tile.blocks(out), x, weight, bias, out, shared_bytes=shared_bytes)


@jitable
def _copy_at_once(shared: Array, place: int, array: Array, source: int, wanted: bool) -> None:
    words = load_chunks(array, source, 1, 1)
    store_chunks(shared, place, words if wanted else filled(words, 0))


@jitable
def _as_it_is(row: int) -> int:
    return int32(row)


@cache
def _fetching(tile: Tile, dtype: np.dtype[Any], asynchronous: bool) -> Callable[..., None]:
    """A function that brings one stage of x and of the weights to shared memory, with zeros past their last columns."""
    depth, pitch, rows, at_once = tile.depth, tile.pitch, tile.rows, tile.threads // tile.depth
    items, copy = items_a_chunk(dtype), copy_chunk if asynchronous else _copy_at_once

    def lines_of(count: int, row_of: Callable[[int], int]) -> Callable[..., Any]:
        @jitable
        def line(index: int, place: int, args: tuple[Any, ...]) -> int:
            shared, matrix, first_row, first_line, chunk, wanted = args
            row = min(first_row + row_of(first_line + index * at_once), matrix.rows - 1)
            copy(shared, place, matrix.values, row * (matrix.stride // items) + chunk, wanted)
            return uint32(place + at_once * pitch)

        return repeated(line, count // at_once)

    x_lines, weight_lines = lines_of(rows, _as_it_is), lines_of(tile.columns, tile.warp.column_of)

    @jitable
    def fetch(shared: Array, start: int, step: int, x: Matrix, weight: Matrix, corner: Any, thread: int) -> None:
        line, offset = thread // depth, thread % depth
        wanted = int32(step * depth + offset) < int32(x.stride // items)
        chunk, place = uint32(step * depth + offset if wanted else 0), uint32(start + line * pitch + offset)
        place = x_lines(0, place, (shared, x, corner[0], line, chunk, wanted))
        weight_lines(0, place, (shared, weight, corner[1], line, chunk, wanted))

    return fetch


@cache
def _kernel(tile: Tile, dtype: np.dtype[Any], activation: str, asynchronous: bool) -> Blocks:
    warp, height, down, across, slices, depth, pitch, stages, resident = tile
    rows, columns, threads, items = tile.rows, tile.columns, tile.threads, items_a_chunk(dtype)
    lanes_down, width, deep, place_of, _, multiply = warp
    warp_rows, warp_columns, weight_rows = lanes_down * height, warp.columns, warp.columns // WEIGHT_STEP
    row_step, weight_step, stage_size = lanes_down * pitch, WEIGHT_STEP * pitch, (rows + columns) * pitch
    zero, sum_count, pending = computed_in(dtype).type(0), height * width, stages - 2
    row_chunks = width // items_a_chunk(computed_in(dtype))
    fetch, read_bias = _fetching(tile, dtype, asynchronous), chunk_reader(dtype, width // items, 0, 1)

    @jitable
    def add_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, x_place, weight_place, like = args
        x = load_chunks(shared, uint32(x_place + step * slices * deep), row_step, height)
        weights = load_chunks(shared, uint32(weight_place + step * slices * deep), weight_step, weight_rows)
        return multiply(sums, x, weights, like)

    add_stage = repeated(add_step, depth // (slices * deep))
    finish_rows = finishing(warp, activation, dtype, height // slices)
    own_sums = _summing_slices(height, row_chunks, threads // slices) if slices > 1 else _all_sums

    @cuda.jit
    def tile_product(x: Matrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
        """Stages go round a ring in shared memory: while one is multiplied, the next ones are on their way."""
        shared, thread, block = cuda.shared.array(0, _WORD), uint32(cuda.threadIdx.x), uint32(cuda.blockIdx.x)
        band, first = divide(block, (out.columns + columns - 1) // columns)
        corner = band * rows, first * columns
        warp_index = int32(thread >> 5)
        slice_index, warp_row, warp_column = (
            warp_index // (down * across),
            warp_index // across % down,
            warp_index % across,
        )
        lane_row, lane_column, weight_row, lane_chunk = place_of(int32(thread & 31))
        x_place = int32((warp_row * warp_rows + lane_row) * pitch + slice_index * deep + lane_chunk)
        weight_place = int32((rows + warp_column * warp_columns + weight_row) * pitch + slice_index * deep + lane_chunk)

        for ahead in range(stages - 1):
            fetch(shared, ahead * stage_size, ahead, x, weight, corner, int32(thread))
            if asynchronous:
                close_copies()
        sums, steps = unit(zero, sum_count, -1), int32((x.stride // items + depth - 1) // depth)
        step, start, free = int32(0), int32(0), int32((stages - 1) * stage_size)
        while step < steps:
            if asynchronous:
                await_copies(pending)
            cuda.syncthreads()
            fetch(shared, free, step + stages - 1, x, weight, corner, int32(thread))
            if asynchronous:
                close_copies()
            sums = add_stage(0, sums, (shared, start + x_place, start + weight_place, weight.values))
            step, free = int32(step + 1), start
            start = int32(start + stage_size if start < (stages - 1) * stage_size else 0)
        if asynchronous:
            await_copies(0)

        if slices > 1:
            cuda.syncthreads()
            store_chunks(shared, uint32(thread * height * row_chunks), to_words(sums, zero))
            cuda.syncthreads()
        row = corner[0] + warp_row * warp_rows + lane_row + slice_index * lanes_down
        column = corner[1] + warp_column * warp_columns + lane_column
        biases = to_reals(read_bias(bias, 0, column // items), bias.values)
        finish_rows(0, own_sums(sums, shared, int32(thread)), (out, row, column, biases))

    return Blocks(tile_product, (threads, resident))


@jitable
def _all_sums(sums: Vec, shared: Array, thread: int) -> Vec:
    return sums


def _summing_slices(height: int, row_chunks: int, slice_threads: int) -> Callable[[Vec, Array, int], Vec]:
    @jitable
    def one_row(sums: Vec, shared: Array, thread: int) -> Vec:
        """Slice s adds up row s of the lanes that have this lane's place in the slices."""
        place = (thread % slice_threads * height + thread // slice_threads) * row_chunks
        total = to_reals(load_chunks(shared, uint32(place), 1, row_chunks), sums[0])
        for other in range(1, height):
            words = load_chunks(shared, uint32(place + other * slice_threads * height * row_chunks), 1, row_chunks)
            total = total + to_reals(words, sums[0])
        return total

    return one_row
