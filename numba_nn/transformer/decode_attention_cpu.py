"""Decode attention on the CPU: a head of a sequence per task, over a cache that already holds the new token."""

from functools import cache

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lanes_total, load_registers, store_registers
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.vec import filled, total
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.panels import LINE_WORDS
from numba_nn.ops.softmax import make_row_exp
from numba_nn.transformer import cache_append
from numba_nn.transformer.cache_append import NewTokens
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)
_LANES = 8  # which divides any padded head
_AHEAD = 16  # positions by which the prefetches lead


def launches(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    count = out.rows * new.heads
    scores = device.empty(count * cache.capacity, _FLOAT32)
    attend = device.bind(_kernel(new.head_size), count, new, cache, scale, out, scores)
    return [cache_append.launch(device, new, cache), attend]


@cache
def _kernel(size: int) -> ForEach:
    exponentiate = make_row_exp(_FLOAT32)
    registers = size // _LANES

    @jitable
    def read(matrix: Matrix, row: int, head: int) -> Vec:
        """One head's rows lie too far apart for the hardware's prefetcher."""
        start = row * matrix.stride + head * size
        for line in range(0, size, LINE_WORDS):
            prefetch(matrix.values, start + _AHEAD * matrix.stride + line)
        return load_registers(matrix.values, start, registers, _LANES)

    def attend_to_cache(item: int, new: NewTokens, cache: KVCache, scale: Real, out: Matrix, workspace: Array) -> None:
        sequence, head = divide(item, new.heads)
        kv_head = head * new.kv_heads // new.heads
        first = sequence * cache.capacity
        count = load(new.positions, sequence, 1)[0] + 1
        query = read(new.qkv, sequence, head)
        scores = tail(workspace, item * cache.capacity)
        for position in range(count):
            store_real(scores, position, lanes_total(total(query * read(cache.keys, first + position, kv_head))))
        factor = np.float32(1 / exponentiate(scores, count, scale, scores, 1))

        sums = filled(query, 0)
        for position in range(count):
            sums = sums + read(cache.values, first + position, kv_head) * load_real(scores, position)
        store_registers(out.values, sequence * out.stride + head * size, sums * factor)

    return CpuForEach(attend_to_cache)
