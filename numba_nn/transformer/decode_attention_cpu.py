"""Decode attention on the CPU: a head of a sequence per task, over a cache that already holds the new token."""

from functools import cache

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Real, divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.softmax import make_row_exp
from numba_nn.transformer import cache_append
from numba_nn.transformer.cache_append import NewTokens, head_in
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)


def launches(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    count = out.rows * new.heads
    scores = device.empty(count * cache.capacity, _FLOAT32)
    attend = device.bind(_kernel(new.head_size), count, new, cache, scale, out, scores)
    return [cache_append.launch(device, new, cache), attend]


@cache
def _kernel(size: int) -> ForEach:
    exponentiate = make_row_exp(_FLOAT32)
    zero = np.float32(0)

    def attend_to_cache(item: int, new: NewTokens, cache: KVCache, scale: Real, out: Matrix, workspace: Array) -> None:
        sequence, head = divide(item, new.heads)
        kv_head = head * new.kv_heads // new.heads
        first = sequence * cache.capacity
        count = load(new.positions, sequence, 1)[0] + 1
        query = head_in(new.qkv, sequence, head, size).values
        scores = tail(workspace, item * cache.capacity)
        for position in range(count):
            key = head_in(cache.keys, first + position, kv_head, size).values
            score = zero
            for index in range(size):
                score = added(score, load_real(query, index) * load_real(key, index))
            store_real(scores, position, score)
        factor = np.float32(1 / exponentiate(scores, count, scale, scores, 1))

        sums = scratch(size, workspace)
        for index in range(size):
            store_real(sums, index, zero)
        for position in range(count):
            value = head_in(cache.values, first + position, kv_head, size).values
            store(sums, 0, load(sums, 0, size) + load(value, 0, size) * load_real(scores, position))
        store(tail(out.values, sequence * out.stride), head, load(sums, 0, size) * factor)

    return CpuForEach(attend_to_cache)
