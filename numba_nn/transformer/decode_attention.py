"""Decode attention: out = softmax(scale q K^T) V for one new token per sequence, with K and V from the KV cache.

The same kernel appends the new token's key and value to the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, scratch, store, tail
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added, largest
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import part, reciprocal, total, vec
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer, words_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import SoftmaxState, head_layout, make_attention_tile, make_scaled_exp
from numba_nn.ops.reductions import maximum, plus, warp_reduce
from numba_nn.ops.softmax import make_row_exp
from numba_nn.ops.warps import LANES
from numba_nn.transformer.kv_cache import KVCache, cache_offset

_FLOAT32 = np.dtype(np.float32)
_THREADS = 512
_TILE = 4  # keys that a thread has in flight
_FIRST_SUM = 2 * LANES  # index in shared memory, after the warps' maxima and denominators
_ITEMS_PER_LINE = 32  # the fewest in a line of the GPU's cache


def launch(device: Device, qkv: Matrix, positions: Array, cache: KVCache, scale: float, out: Matrix) -> Launch:
    """Binds decode attention. `qkv` and `out` are float32, with a row per sequence."""
    launch_on = device.pick(_launch_on_cpu, _launch_on_gpu)
    return launch_on(device, qkv, positions, cache, np.float32(scale), out)


def _launch_on_cpu(device: Device, qkv: Matrix, positions: Array, cache: KVCache, scale: Real, out: Matrix) -> Launch:
    count = qkv.rows * cache.heads
    scores = device.empty(count * cache.context, _FLOAT32)
    return device.bind(_cpu_kernel(cache.head_size), count, qkv, positions, cache, scale, out, scores)


@cache
def _cpu_kernel(size: int) -> ForEach:
    exponentiate = make_row_exp(_FLOAT32)
    zero = np.float32(0)

    def attend_to_cache(
        item: int, qkv: Matrix, positions: Array, cache: KVCache, scale: Real, out: Matrix, workspace: Array
    ) -> None:
        sequence, head = divide(item, cache.heads)
        width = cache.heads * size
        new = tail(qkv.values, sequence * qkv.stride + head * size)
        scores = tail(workspace, item * cache.context)
        sums = scratch(size, workspace)
        keys = tail(cache.values, cache_offset(cache, sequence, head))
        values = tail(keys, width * cache.context)
        position = load(positions, sequence, 1)[0]
        for index in range(size):
            store_real(keys, position * size + index, load_real(new, width + index))
            store_real(values, position * size + index, load_real(new, 2 * width + index))
            store_real(sums, index, zero)
        for key in range(position + 1):
            score = zero
            for index in range(size):
                score = added(score, load_real(new, index) * load_real(keys, key * size + index))
            store_real(scores, key, score)
        factor = np.float32(1 / exponentiate(scores, position + 1, scale, scores, 1))
        for key in range(position + 1):
            store(sums, 0, load(sums, 0, size) + load(values, key, size) * load_real(scores, key))
        store(tail(out.values, sequence * out.stride), head, load(sums, 0, size) * factor)

    return CpuForEach(attend_to_cache)


def _launch_on_gpu(device: Device, qkv: Matrix, positions: Array, cache: KVCache, scale: Real, out: Matrix) -> Launch:
    layout = head_layout(cache.head_size)
    threads = max(_THREADS // layout.runs, 2 * LANES)
    shared_bytes = (_FIRST_SUM + threads // LANES * layout.capacity) * _FLOAT32.itemsize
    kernel = _gpu_kernel(layout, cache.values.dtype, threads)
    return device.bind(kernel, qkv.rows * cache.heads, qkv, positions, cache, scale, out, shared_bytes=shared_bytes)


@cache
def _gpu_kernel(layout: FragmentLayout, dtype: np.dtype[Any], threads: int) -> Blocks:
    lanes = layout.threads
    last_group = threads // layout.threads - 1
    stride = threads // layout.threads * _TILE
    read = fragment_reader(layout, _FLOAT32)
    read_cached = words_reader(layout, dtype, _TILE)
    write = fragment_writer(layout, dtype)
    attend_tile = make_attention_tile(layout, dtype, 1, _TILE)
    group_sum = warp_reduce(plus, lanes)
    merge = _make_merge(layout, threads)
    zero = np.float32(0)
    one = np.float32(1)

    @cuda.jit
    def attend_with_cache(qkv: Matrix, positions: Array, cache: KVCache, scale: Real, out: Matrix) -> None:
        """Computes one head per block. Its groups split the cached keys, and the last group also takes the new one.

        The position and the cached keys were written before this step's graph, so they are read without waiting.
        """
        shared = cuda.shared.array(0, _FLOAT32)
        thread = int32(cuda.threadIdx.x & 1023)
        size = cache.head_size
        sequence, head = divide(cuda.blockIdx.x, cache.heads)
        group, place = divide(thread, lanes)
        keys = tail(cache.values, cache_offset(cache, sequence, head))
        values = tail(cache.values, cache_offset(cache, sequence, head + cache.heads))
        let_next_start()
        position = int32(load(positions, sequence, 1)[0])
        first = int32(group * _TILE)
        k = Matrix(values=keys, rows=max(position, 1), columns=size, stride=size, aligned=1)
        v = Matrix(values=values, rows=max(position, 1), columns=size, stride=size, aligned=1)
        cached = read_cached(k, first, place), read_cached(v, first, place)
        for ahead in range(stride * size + thread * _ITEMS_PER_LINE, position * size, threads * _ITEMS_PER_LINE):
            prefetch(keys, ahead)
            prefetch(values, ahead)
        left = int32(position - divide(thread & -LANES, lanes)[0] * _TILE)  # from the warp's first key on
        await_earlier()

        new_values = tail(qkv.values, sequence * qkv.stride + head * size)
        new = Matrix(values=new_values, rows=3, columns=size, stride=cache.heads * size, aligned=1)
        query = read(new, 0, place)
        key = read(new, 1, place)
        value = read(new, 2, place)
        if group == last_group:
            key_cache = Matrix(values=keys, rows=cache.context, columns=size, stride=size, aligned=1)
            value_cache = Matrix(values=values, rows=cache.context, columns=size, stride=size, aligned=1)
            write(key_cache, position, place, key)
            write(value_cache, position, place, value)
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
