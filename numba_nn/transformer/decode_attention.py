"""Decode attention: out = softmax(scale q K^T) V for one new token per sequence, with K and V from the KV cache.

On a GPU the same kernel does the work of `cache_append` for the new token.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import store_real
from numba_fem.runtime.lang.reductions import largest
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import part, reciprocal, total, vec
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer, words_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import SoftmaxState, head_layout, make_attention_tile, make_scaled_exp
from numba_nn.ops.reductions import maximum, plus, warp_reduce
from numba_nn.ops.warps import LANES
from numba_nn.transformer import decode_attention_cpu
from numba_nn.transformer.cache_append import NewTokens, head_in, make_head_encoder
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)
_THREADS = 512
_TILE = 4  # keys that a thread has in flight
_FIRST_SUM = 2 * LANES  # index in shared memory, after the warps' maxima and denominators
_ITEMS_PER_LINE = 32  # the fewest in a line of the GPU's cache


def launches(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    """Binds decode attention. `new.qkv` and `out` are float32, with a row per sequence."""
    return device.pick(decode_attention_cpu.launches, _launches_on_gpu)(device, new, cache, scale, out)


def _launches_on_gpu(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    layout = head_layout(new.head_size)
    threads = max(_THREADS // layout.runs, 2 * LANES)
    shared_bytes = (_FIRST_SUM + threads // LANES * layout.capacity) * _FLOAT32.itemsize
    kernel = _gpu_kernel(layout, cache.keys.values.dtype, threads)
    return [device.bind(kernel, out.rows * new.heads, new, cache, scale, out, shared_bytes=shared_bytes)]


@cache
def _gpu_kernel(layout: FragmentLayout, dtype: np.dtype[Any], threads: int) -> Blocks:
    lanes = layout.threads
    last_group = threads // layout.threads - 1
    stride = threads // layout.threads * _TILE
    read = fragment_reader(layout, _FLOAT32)
    read_cached = words_reader(layout, dtype, _TILE)
    write = fragment_writer(layout, dtype)
    attend_tile = make_attention_tile(layout, dtype, 1, _TILE)
    encode = make_head_encoder(layout)
    group_sum = warp_reduce(plus, lanes)
    merge = _make_merge(layout, threads)
    zero = np.float32(0)
    one = np.float32(1)

    @cuda.jit
    def attend_with_cache(new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> None:
        """Computes one head per block. Its groups split the cached keys, and the last group also takes the new one.

        The position and the cached keys were written before this step's graph, so they are read without waiting.
        """
        shared = cuda.shared.array(0, _FLOAT32)
        thread = int32(cuda.threadIdx.x & 1023)
        size = new.head_size
        sequence, head = divide(cuda.blockIdx.x, new.heads)
        kv_head, rank = divide(head, divide(new.heads, new.kv_heads)[0])
        group, place = divide(thread, lanes)
        first_row = sequence * cache.capacity
        keys = head_in(cache.keys, first_row, kv_head, size).values
        values = head_in(cache.values, first_row, kv_head, size).values
        pitch = cache.keys.stride
        let_next_start()
        position = int32(load(new.positions, sequence, 1)[0])
        first = int32(group * _TILE)
        k = Matrix(values=keys, rows=max(position, 1), columns=size if position else 0, stride=pitch, aligned=1)
        v = Matrix(values=values, rows=k.rows, columns=k.columns, stride=pitch, aligned=1)
        cached = read_cached(k, first, place), read_cached(v, first, place)
        for ahead in range(stride + thread, position, threads):
            for column in range(0, size, _ITEMS_PER_LINE):
                prefetch(keys, ahead * pitch + column)
                prefetch(values, ahead * pitch + column)
        left = int32(position - divide(thread & -LANES, lanes)[0] * _TILE)  # from the warp's first key on
        await_earlier()

        query = read(head_in(new.qkv, sequence, head, size), 0, place)
        key = read(head_in(new.qkv, sequence, new.heads + kv_head, size), 0, place)
        value = read(head_in(new.qkv, sequence, new.heads + new.kv_heads + kv_head, size), 0, place)
        query = encode(query, new.query_norm, cache.rotations, position, place)
        key = encode(key, new.key_norm, cache.rotations, position, place)
        if group == last_group and rank == 0:
            write(head_in(cache.keys, first_row + position, kv_head, size), 0, place, key)
            write(head_in(cache.values, first_row + position, kv_head, size), 0, place, value)
        new_weight = one if group == last_group else zero
        state = vec(group_sum(total(query * key))), vec(new_weight), value * new_weight
        while left > 0:
            visible = vec(int32(position - first))
            state = attend_tile(state, query, to_reals(cached[0], keys), to_reals(cached[1], keys), visible, scale)
            first = int32(first + stride)
            left = int32(left - stride)
            if left > 0:
                cached = read_cached(k, first, place), read_cached(v, first, place)
        merge(state, scale, shared, tail(out.values, sequence * out.stride + head * size), size)

    return Blocks(attend_with_cache, (threads,))


def _make_merge(layout: FragmentLayout, threads: int) -> Callable[[SoftmaxState, Real, Array, Array, int], None]:
    """Builds merge(state, scale, shared, result, size), which combines the softmax states of a block's groups."""
    run, runs, lanes = layout
    capacity = layout.capacity
    warps = threads // LANES
    reduce_max = warp_reduce(maximum, LANES // lanes, lanes)
    reduce_sum = warp_reduce(plus, LANES // lanes, lanes)
    reduce_sums = each(reduce_sum, layout.items)
    scaled_exp = make_scaled_exp(_FLOAT32, 1)
    scaled_exp_of_warps = make_scaled_exp(_FLOAT32, warps)

    @jitable
    def sum_of_warp(warp: int, sums: Array) -> Vec:
        return load(sums, uint32(warp * capacity), 1)

    sums_of_warps = unrolled_map(sum_of_warp, warps)

    @jitable
    def merge(state: SoftmaxState, scale: Real, shared: Array, result: Array, size: int) -> None:
        maxima, denominators, sums = state
        thread = int32(cuda.threadIdx.x & 1023)
        warp, lane = divide(thread, LANES)
        warp_max = reduce_max(maxima[0])
        correction = scaled_exp(maxima - warp_max, scale)[0]
        sums = reduce_sums(sums * correction)
        denominator = reduce_sum(denominators[0] * correction)
        if lane == 0:
            store(shared, uint32(warp), vec(warp_max))
            store(shared, uint32(LANES + warp), vec(denominator))
        if lane < lanes:
            for index in range(runs):
                store(tail(shared, _FIRST_SUM + warp * capacity), uint32(lane + index * lanes), part(sums, index, run))
        cuda.syncthreads()
        for index in range(-(-capacity // threads)):
            column = int32(thread + index * threads)
            if column < size:
                warp_maxima = load(shared, 0, warps)
                weights = scaled_exp_of_warps(warp_maxima - largest(warp_maxima), scale)
                factor = reciprocal(total(weights * load(tail(shared, LANES), 0, warps)))
                numerator = total(weights * sums_of_warps(0, tail(shared, _FIRST_SUM + column)))
                store_real(result, column, numerator * factor)

    return merge
