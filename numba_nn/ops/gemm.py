"""The tiled GEMM on a GPU: out = activation(x W^T + b), with a block per tile of out. W must be aligned."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.chunks import load_chunks, to_reals, to_words
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.fetching import ASYNC_COPIES, await_copies
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import filled, tiled, total, unit
from numba_nn.ops.matrix import Matrix, chunk_reader, items_per_chunk, shared_writer
from numba_nn.ops.stages import make_stage_copy, make_stage_reader
from numba_nn.ops.tiles import GemmTile
from numba_nn.ops.warps import LANES, WarpTile, make_epilogue

_WORD = np.dtype(np.uint32)
_FEW_ENTRIES = 1 << 18  # for a larger result, a launch that aligns x takes less time than reading it item by item


def takes_unaligned_x(device: Device, dtype: np.dtype[Any], entries: int) -> bool:
    return device.capability >= ASYNC_COPIES and not is_half(dtype) and entries <= _FEW_ENTRIES


def launch(
    device: Device, tile: GemmTile, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str
) -> Launch:
    asynchronous = device.capability >= ASYNC_COPIES
    kernel = _kernel(tile, weight.values.dtype, out.values.dtype, activation, asynchronous, bool(x.aligned))
    return device.bind(kernel, tile.blocks(out), x, weight, bias, out, shared_bytes=tile.shared_bytes)


@cache
def _kernel(
    tile: GemmTile,
    dtype: np.dtype[Any],
    out_type: np.dtype[Any],
    activation: str,
    asynchronous: bool,
    x_is_aligned: bool,
) -> Blocks:
    warp, height, down, across, slices, depth, stages, resident = tile
    rows = tile.rows
    columns = tile.columns
    stage_chunks = tile.stage_chunks
    items = items_per_chunk(dtype)
    lanes_down = warp.down
    deep = warp.deep
    origin_of = warp.origin
    multiply = warp.multiply
    warp_rows = lanes_down * height
    warp_columns = warp.columns
    own_rows = max(height // slices, 1)
    zero = computed_in(dtype).type(0)
    sum_count = height * warp.width
    pending = stages - 2
    fetch = make_stage_copy(tile, dtype, asynchronous, x_is_aligned)
    read_bias = chunk_reader(dtype, warp.width // items, 0, 1)
    x_place, read_x = make_stage_reader(warp, warp.x, warp_rows, depth)
    weight_place, read_weights = make_stage_reader(warp, warp.weights, warp_columns, depth)

    @jitable
    def add_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, start, places, like = args
        x = read_x(shared, start, places[0], step * slices * deep)
        return multiply(sums, x, read_weights(shared, start, places[1], step * slices * deep), like)

    add_stage = unrolled_fold(add_step, depth // (slices * deep))
    epilogue = make_epilogue(warp, activation, out_type, own_rows)
    reduce_slices = _make_slice_reduction(tile, computed_in(dtype)) if slices > 1 else _single_slice
    repair = _make_infinity_repair(warp, own_rows, dtype) if warp.loses_infinities else _no_repair

    @cuda.jit
    def gemm(x: Matrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
        """The stages form a ring in shared memory: while one is multiplied, the next ones are being copied."""
        shared = cuda.shared.array(0, _WORD)
        thread = int32(cuda.threadIdx.x & 1023)
        band, first = divide(cuda.blockIdx.x, uint32(out.columns + columns - 1) // uint32(columns))
        origin = band * rows, first * columns
        row_chunks = divide(weight.stride, items)[0]
        await_earlier()

        # Prologue: fill all stages of the pipeline but one.
        for ahead in range(stages - 1):
            fetch(shared, ahead * stage_chunks, ahead * depth, x, weight, origin, thread)

        warp_index, lane = divide(thread, LANES)
        slice_index, warp_index = divide(warp_index, down * across) if slices > 1 else (int32(0), warp_index)
        warp_row, warp_column = divide(warp_index, across)
        places = (
            x_place(lane, warp_row * warp_rows, slice_index * deep),
            weight_place(lane, rows + warp_column * warp_columns, slice_index * deep),
        )
        lane_row, lane_column = origin_of(lane)
        row = origin[0] + warp_row * warp_rows + lane_row + slice_index * own_rows * lanes_down
        column = int32(origin[1] + warp_column * warp_columns + lane_column)
        biases = read_bias(bias, 0, divide(column, items)[0])

        # Main loop over K.
        sums = unit(zero, sum_count, -1)
        done = int32(0)
        start = int32(0)
        free = int32((stages - 1) * stage_chunks)
        while done < row_chunks:
            if asynchronous:
                await_copies(pending)
            cuda.syncthreads()
            fetch(shared, free, done + (stages - 1) * depth, x, weight, origin, thread)
            sums = add_stage(0, sums, (shared, start, places, weight.values))
            done = int32(done + depth)
            free = start
            start = int32(start + stage_chunks if start < (stages - 1) * stage_chunks else 0)

        # Epilogue: reduce over the K slices, add the bias, activate and store.
        result = reduce_slices(sums, shared, thread)
        if slices <= height or slice_index < height:
            result = repair(result, x, weight, row, column)
            epilogue(result + tiled(to_reals(biases, bias.values), own_rows), out, row, column)

    return Blocks(gemm, (tile.threads, resident))


@jitable
def _single_slice(sums: Vec, shared: Array, thread: int) -> Vec:
    return sums


@jitable
def _no_repair(sums: Vec, x: Matrix, weight: Matrix, row: int, column: int) -> Vec:
    return sums


def _make_infinity_repair(warp: WarpTile, height: int, dtype: np.dtype[Any]) -> Callable[..., Vec]:
    """Builds the repair for split TF32 products, which can turn an infinity into NaN."""
    read_x = chunk_reader(dtype, height, warp.down, 0)
    read_weights = chunk_reader(dtype, warp.width, 1, 0)
    items = items_per_chunk(dtype)

    @jitable
    def repair(sums: Vec, x: Matrix, weight: Matrix, row: int, column: int) -> Vec:
        """A lane that has a NaN recomputes its sums by itself, slowly, in case they should be infinite."""
        if math.isnan(total(sums)):
            sums = filled(sums, 0)
            chunk = int32(0)
            while chunk * items < x.columns:
                inputs = read_x(x, row, chunk)
                weights = read_weights(weight, column, chunk)
                sums = add_dots(sums, to_reals(inputs, x.values), to_reals(weights, x.values))
                chunk = int32(chunk + 1)
        return sums

    return repair


def _make_slice_reduction(tile: GemmTile, real: np.dtype[Any]) -> Callable[[Vec, Array, int], Vec]:
    """Builds the reduction of a sliced-K tile. Each slice sums its share of the rows over all slices."""
    threads = tile.threads
    slices = tile.slices
    chunks = tile.height * tile.warp.width // items_per_chunk(real)
    reducing_slices = min(slices, tile.height)
    slice_threads = threads // slices
    share = chunks // reducing_slices
    assert chunks * threads <= tile.stages * tile.stage_chunks
    store_sums = shared_writer(chunks, 1, threads)

    @jitable
    def reduce_slices(sums: Vec, shared: Array, thread: int) -> Vec:
        cuda.syncthreads()  # other threads may still be reading the last stage
        store_sums(0, to_words(sums, sums[0]), (shared, thread))
        cuda.syncthreads()
        slice_index, place = divide(thread, slice_threads)
        place += (slice_index & reducing_slices - 1) * share * threads
        result = to_reals(load_chunks(shared, uint32(place), threads, share), sums[0])
        for other in range(1, slices):
            words = load_chunks(shared, uint32(place + other * slice_threads), threads, share)
            result = result + to_reals(words, sums[0])
        return result

    return reduce_slices
