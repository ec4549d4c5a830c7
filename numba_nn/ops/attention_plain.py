"""Attention on a GPU without tensor cores, for any precision, size of head and alignment."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Vec, divide, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, vec
from numba_nn.ops.fragments import Spread, piece_reader, piece_writer
from numba_nn.ops.heads import Heads, keys_seen, start_of, tile_of
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import absorbing, spread_of_head, starting

_THREADS = 128
_TILE_BYTES = 128  # of a lane's queries, and of its keys: more would not fit in its registers


def launch(device: Device, work: Heads) -> Launch:
    spread = spread_of_head(work.size)
    dtype = work.q.values.dtype
    height = max(_TILE_BYTES // (spread.items * computed_in(dtype).itemsize), 1)
    bands = -(-work.queries // (_THREADS // spread.threads * height))
    return device.bind(_kernel(spread, dtype, height), work.sequences * work.heads * bands, work)


@cache
def _kernel(spread: Spread, dtype: np.dtype[Any], height: int) -> Blocks:
    lanes = spread.threads
    items = spread.items
    real = computed_in(dtype)
    rows = _THREADS // lanes * height
    one = real.type(1)
    read = piece_reader(spread, dtype, height)
    write = piece_writer(spread, dtype)
    start = starting(real, height, items)
    absorb = absorbing(spread, dtype, height, height)

    @jitable
    def seen_by(query: int, args: tuple[Heads, int]) -> Vec:
        return vec(int32(keys_seen(args[0], query) - args[1]))

    seen_by_each = unrolled_map(seen_by, height)

    @cuda.jit
    def attend(work: Heads) -> None:
        """A few lanes take a square of queries by keys at a time. The block shares the keys through its cache."""
        q, k, v, out, _, size, queries, keys, _, scale = work
        sequence, head, first = tile_of(work, cuda.blockIdx.x, rows)
        team, place = divide(cuda.threadIdx.x & 1023, lanes)
        query = int32(first + team * height)
        done = int32(0)
        end = keys_seen(work, first + rows - 1)
        await_earlier()
        q = Matrix(tail(q.values, start_of(q, work, sequence, head, queries)), queries, size, q.stride, q.aligned)
        k = Matrix(tail(k.values, start_of(k, work, sequence, head, keys)), keys, size, k.stride, k.aligned)
        v = Matrix(tail(v.values, start_of(v, work, sequence, head, keys)), keys, size, v.stride, v.aligned)
        own = read(q, query, place)
        state = start()
        while done < end:
            seen = seen_by_each(query, (work, done))
            state = absorb(state, own, read(k, done, place), read(v, done, place), seen, scale)
            done = int32(done + height)
        for row in range(min(height, queries - query)):
            result = tail(out.values, start_of(out, work, sequence, head, queries) + (query + row) * out.stride)
            write(
                Matrix(result, 1, size, size, out.aligned), 0, place, part(state[2], row, items) * (one / state[1][row])
            )

    return Blocks(attend, (_THREADS,))
