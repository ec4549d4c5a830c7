"""Attention in float16 on tensor cores. The scores of a tile stay in registers, as the next product's left factor."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS, to_words
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.fetching import await_copies, close_copies, copy_chunk
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import store_real
from numba_fem.runtime.lang.small_matrices import transposed
from numba_fem.runtime.lang.tensor_cores import TENSOR_CORES, add_warp_dots, load_squares, load_turned_squares
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import part, unit, vec
from numba_nn.ops.fragments import power_of_two_from
from numba_nn.ops.heads import Heads, keys_seen, start_of, tile_of
from numba_nn.ops.online_softmax import advancing, hiding, starting
from numba_nn.ops.reductions import across_lanes, plus
from numba_nn.ops.warps import LANES, TENSOR

_TILE, _THREADS = 64, 128  # queries of a block, 16 for each warp, and keys of a stage
_BANDS, _SCORES, _WORDS_A_ROW = _TILE // 16, _TILE // 2, _TILE // 8  # of 16 keys; of a lane; of its weights
_ITEMS = 8  # of a chunk
_LARGEST_HEAD = 128
_SINGLE = np.dtype(np.float32)
_WORD = np.dtype(np.uint32)
_TILES_KEPT = 5  # two stages of keys and values, and the queries


def suits(device: Device, work: Heads) -> bool:
    is_half = work.q.values.dtype == np.float16 and device.capability >= TENSOR_CORES
    return is_half and work.size <= _LARGEST_HEAD and all(matrix.aligned for matrix in work[:3])


def launch(device: Device, work: Heads) -> Launch:
    chunks = max(power_of_two_from(work.size // _ITEMS), 2)
    blocks = work.sequences * work.heads * -(-work.queries // _TILE)
    room = _TILES_KEPT * _TILE * (chunks + 1)
    return device.bind(_kernel(chunks), blocks, work, shared_bytes=room * CHUNK_BYTES)


def _fetching(chunks: int) -> Callable[..., None]:
    at_once = _THREADS // chunks

    @jitable
    def fetch_line(index: int, place: int, args: tuple[Any, ...]) -> int:
        shared, values, stride, rows_left = args
        further = index * at_once
        copy_chunk(
            shared, uint32(place + further * (chunks + 1)), tail(values, further * stride), 0, further < rows_left
        )
        return place

    fetch_lines = unrolled_fold(fetch_line, _TILE // at_once)

    @jitable
    def fetch(shared: Array, start: int, values: Array, stride: int, first: int, rows: int, size: int) -> None:
        """Starts to copy a tile of rows from `first` on, with zeros for what lies outside."""
        line, chunk = divide(cuda.threadIdx.x & 1023, chunks)
        rows_left = int32(rows - first - line) if chunk * _ITEMS < size else int32(0)
        values = tail(values, (first + line) * stride + chunk * _ITEMS)
        fetch_lines(0, int32(start + line * (chunks + 1) + chunk), (shared, values, stride, rows_left))

    return fetch


@jitable
def _entries_before(key: int, lane: int) -> int:
    """How many of a lane's scores in a tile are for keys before this one."""
    further = max(key - 2 * (lane & 3), 0)
    return int32(2 * (further >> 3) + min(further & 7, 2))


@cache
def _kernel(chunks: int) -> Blocks:
    pitch = chunks + 1  # odd, so that the rows of a square lie in different banks
    tile_chunks = _TILE * pitch
    steps = chunks // 2
    band = 16 * pitch
    width = 2 * chunks
    scores_a_row = _TILE // 4
    fetch = _fetching(chunks)
    start = starting(_SINGLE, 2, width)
    zero = np.float32(0)
    one = np.float32(1)
    hide = hiding(2, scores_a_row)
    advance = advancing(_SINGLE, 2, scores_a_row, width, 4)
    in_row = across_lanes(plus, 4)
    as_left = TENSOR.x.place
    as_right = TENSOR.weights.place

    @jitable
    def score_step(step: int, scores: Vec, args: tuple[Any, ...]) -> Vec:
        shared, place, queries, like = args
        return add_warp_dots(
            scores, part(queries, step, WORDS), load_squares(shared, uint32(place + 2 * step), band, _BANDS), like
        )

    @jitable
    def value_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, place, weights, like = args
        return add_warp_dots(
            sums, part(weights, step, WORDS), load_turned_squares(shared, uint32(place + step * band), 2, steps), like
        )

    @jitable
    def store_entry(index: int, reals: Vec, args: tuple[Array, int]) -> Vec:
        column = index // 2 * _ITEMS + index % 2
        if column < args[1]:
            store_real(args[0], column, reals[index])
        return reals

    score = unrolled_fold(score_step, steps)
    add_values = unrolled_fold(value_step, _BANDS)
    store_row = unrolled_fold(store_entry, width)

    @cuda.jit
    def attend_on_tensor_cores(work: Heads) -> None:
        """While a stage of keys and values is multiplied, the next is on its way."""
        q, k, v, out, _, size, queries, keys, _, scale = work
        shared = cuda.shared.array(0, _WORD)
        warp, lane = divide(cuda.threadIdx.x & 1023, LANES)
        sequence, head, first = tile_of(work, cuda.blockIdx.x, _TILE)
        of_queries = tail(q.values, start_of(q, work, sequence, head, queries))
        of_keys = tail(k.values, start_of(k, work, sequence, head, keys))
        of_values = tail(v.values, start_of(v, work, sequence, head, keys))
        end = keys_seen(work, first + _TILE - 1)
        query = int32(first + 16 * warp + (lane >> 2))
        await_earlier()
        fetch(shared, 4 * tile_chunks, of_queries, q.stride, first, queries, size)
        fetch(shared, 0, of_keys, k.stride, 0, end, size)
        fetch(shared, tile_chunks, of_values, v.stride, 0, end, size)
        close_copies()
        await_copies(0)
        cuda.syncthreads()

        left = as_left(lane)[0] * pitch + as_left(lane)[1]
        right = as_right(lane)[0] * pitch + as_right(lane)[1]
        own = load_squares(shared, uint32(4 * tile_chunks + warp * band + left), 2, steps)
        state = start()
        done = int32(0)
        stage = int32(0)
        while done < end:
            other = int32(2 * tile_chunks - stage)
            if done + _TILE < end:
                fetch(shared, other, of_keys, k.stride, done + _TILE, end, size)
                fetch(shared, other + tile_chunks, of_values, v.stride, done + _TILE, end, size)
            close_copies()
            scores = score(0, unit(zero, _SCORES, -1), (shared, stage + right, own, q.values))
            if done + _TILE > keys_seen(work, first):
                upper = keys_seen(work, query) - done
                lower = keys_seen(work, query + 8) - done
                scores = hide(scores, vec(_entries_before(upper, lane), _entries_before(lower, lane)))
            (peaks, totals, sums), weights = advance(state, scores, scale)
            factors = transposed(to_words(weights, q.values), _WORDS_A_ROW)
            state = peaks, totals, add_values(0, sums, (shared, stage + tile_chunks + left, factors, q.values))
            done = int32(done + _TILE)
            stage = other
            await_copies(0)
            cuda.syncthreads()

        column = 2 * (lane & 3)
        for half in range(2):
            reals = part(state[2], half, width) * (one / in_row(state[1][half]))
            row = query + 8 * half
            if row < queries:
                result = tail(out.values, start_of(out, work, sequence, head, queries) + row * out.stride + column)
                store_row(0, reals, (result, int32(size - column)))

    return Blocks(attend_on_tensor_cores, (_THREADS, 2))
