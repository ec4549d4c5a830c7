"""FlashAttention in halves on tensor cores. A tile's scores stay in registers, as the left operand of P V."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.dtypes import is_half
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
from numba_nn.ops.attention_mask import AttentionMask, biased, make_bias_reader
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.heads import AttentionOperands, head_of, query_tile, visible_keys
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import make_causal_mask, make_initial_state, make_softmax_update, normalised
from numba_nn.ops.reductions import plus, warp_reduce
from numba_nn.ops.warps import LANES, TENSOR

_TILE = 64  # queries per block, 16 per warp; and keys per stage
_THREADS = 128
_BANDS = _TILE // 16  # of 16 keys
_SCORES = _TILE // 2  # per lane
_WORDS_PER_ROW = _TILE // 8  # of a lane's probabilities
_ITEMS = 8  # per chunk
_LARGEST_HEAD = 128
_FLOAT32 = np.dtype(np.float32)
_WORD = np.dtype(np.uint32)
_TILES_KEPT = 5  # two stages of keys and values, and the queries


def suits(device: Device, operands: AttentionOperands) -> bool:
    return (
        is_half(operands.q.values.dtype)
        and device.capability >= TENSOR_CORES
        and operands.head_size <= _LARGEST_HEAD
        and all(matrix.aligned for matrix in (operands.q, operands.k, operands.v))
    )


def launch(device: Device, operands: AttentionOperands, mask: AttentionMask | None) -> Launch:
    chunks = max(next_power_of_two(operands.head_size // _ITEMS), 2)
    blocks = operands.sequences * operands.heads * -(-operands.queries // _TILE)
    shared_chunks = _TILES_KEPT * _TILE * (chunks + 1)
    kernel = _kernel(chunks, mask and mask.values.dtype)
    return device.bind(kernel, blocks, operands, mask or (), shared_bytes=shared_chunks * CHUNK_BYTES)


def _make_tile_copy(chunks: int) -> Callable[..., None]:
    """Builds the asynchronous copy of a tile of Q, K or V to shared memory."""
    at_once = _THREADS // chunks

    @jitable
    def fetch_line(index: int, place: int, args: tuple[Any, ...]) -> int:
        shared, values, stride, rows_left = args
        offset = index * at_once
        target = uint32(place + offset * (chunks + 1))
        copy_chunk(shared, target, tail(values, offset * stride), 0, offset < rows_left)
        return place

    fetch_lines = unrolled_fold(fetch_line, _TILE // at_once)

    @jitable
    def fetch(shared: Array, start: int, matrix: Matrix, first: int, rows: int) -> None:
        """Starts to copy a tile of rows from `first` on, with zeros for what lies outside."""
        line, chunk = divide(cuda.threadIdx.x & 1023, chunks)
        rows_left = int32(rows - first - line) if chunk * _ITEMS < matrix.columns else int32(0)
        values = tail(matrix.values, (first + line) * matrix.stride + chunk * _ITEMS)
        fetch_lines(0, int32(start + line * (chunks + 1) + chunk), (shared, values, matrix.stride, rows_left))

    return fetch


@jitable
def _entries_before(key: int, lane: int) -> int:
    """Returns how many of a lane's scores in a tile belong to keys before `key`."""
    offset = max(key - 2 * (lane & 3), 0)
    return int32(2 * (offset >> 3) + min(offset & 7, 2))


@cache
def _kernel(chunks: int, mask_dtype: np.dtype[Any] | None) -> Blocks:
    pitch = chunks + 1  # odd, so that the rows of an ldmatrix lie in different banks
    tile_chunks = _TILE * pitch
    steps = chunks // 2
    band = 16 * pitch
    width = 2 * chunks
    scores_per_row = _TILE // 4
    fetch = _make_tile_copy(chunks)
    initial_state = make_initial_state(_FLOAT32, 2, width)
    zero = np.float32(0)
    one = np.float32(1)
    has_mask = mask_dtype is not None
    read_biases = make_bias_reader(mask_dtype, _FLOAT32, 2, 8, scores_per_row, 2, 8)
    causal_mask = make_causal_mask(2, scores_per_row)
    update = make_softmax_update(_FLOAT32, 2, scores_per_row, width, 4)
    row_sum = warp_reduce(plus, 4)
    as_left = TENSOR.x.place
    as_right = TENSOR.weights.place

    @jitable
    def score_step(step: int, scores: Vec, args: tuple[Any, ...]) -> Vec:
        """S += Q K^T, over 16 entries of the head."""
        shared, place, queries, like = args
        q = part(queries, step, WORDS)
        k = load_squares(shared, uint32(place + 2 * step), band, _BANDS)
        return add_warp_dots(scores, q, k, like)

    @jitable
    def value_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        """O += P V, over 16 keys."""
        shared, place, weights, like = args
        p = part(weights, step, WORDS)
        v = load_turned_squares(shared, uint32(place + step * band), 2, steps)
        return add_warp_dots(sums, p, v, like)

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
    def attend_on_tensor_cores(operands: AttentionOperands, mask: Any) -> None:
        """Keys and values are double-buffered: while one stage is multiplied, the next is being copied."""
        shared = cuda.shared.array(0, _WORD)
        warp, lane = divide(cuda.threadIdx.x & 1023, LANES)
        sequence, index, first = query_tile(operands, cuda.blockIdx.x, _TILE)
        query = int32(first + 16 * warp + (lane >> 2))
        column = 2 * (lane & 3)
        await_earlier()
        head = head_of(operands, sequence, index)
        q, k, v, out, _ = head
        end = visible_keys(head, first + _TILE - 1)
        fetch(shared, 4 * tile_chunks, q, first, q.rows)
        fetch(shared, 0, k, 0, end)
        fetch(shared, tile_chunks, v, 0, end)
        close_copies()
        await_copies(0)
        cuda.syncthreads()

        left = as_left(lane)[0] * pitch + as_left(lane)[1]
        right = as_right(lane)[0] * pitch + as_right(lane)[1]
        q_fragment = load_squares(shared, uint32(4 * tile_chunks + warp * band + left), 2, steps)
        state = initial_state()
        done = int32(0)
        stage = int32(0)
        while done < end:
            other = int32(2 * tile_chunks - stage)
            if done + _TILE < end:
                fetch(shared, other, k, done + _TILE, end)
                fetch(shared, other + tile_chunks, v, done + _TILE, end)
            close_copies()
            scores = score(0, unit(zero, _SCORES, -1), (shared, stage + right, q_fragment, q.values))
            if has_mask:
                scores = biased(scores, operands.scale, read_biases(mask, sequence, index, head, query, done + column))
            if done + _TILE > visible_keys(head, first):
                upper = visible_keys(head, query) - done
                lower = visible_keys(head, query + 8) - done
                scores = causal_mask(scores, vec(_entries_before(upper, lane), _entries_before(lower, lane)))
            (maxima, denominators, sums), weights = update(state, scores, one if has_mask else operands.scale)
            probabilities = transposed(to_words(weights, q.values), _WORDS_PER_ROW)
            state = (
                maxima,
                denominators,
                add_values(0, sums, (shared, stage + tile_chunks + left, probabilities, q.values)),
            )
            done = int32(done + _TILE)
            stage = other
            await_copies(0)
            cuda.syncthreads()

        for half in range(2):
            reals = normalised(part(state[2], half, width), row_sum(state[1][half]))
            row = query + 8 * half
            if row < out.rows:
                store_row(0, reals, (tail(out.values, row * out.stride + column), int32(out.columns - column)))

    return Blocks(attend_on_tensor_cores, (_THREADS, 2))
