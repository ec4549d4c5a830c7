"""Attention for one new token of each sequence, whose key and value it adds to the cache."""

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
from numba_fem.runtime.lang.kernel import Blocks, ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added, largest
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import part, reciprocal, total, vec
from numba_nn.ops.fragments import Spread, piece_reader, piece_writer, words_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import State, absorbing, spread_of_head, weighing
from numba_nn.ops.reductions import across_lanes, maximum, plus
from numba_nn.ops.softmax import exponentiating
from numba_nn.ops.warps import LANES
from numba_nn.transformer.kv_cache import Cache, start_in

_SINGLE = np.dtype(np.float32)
_THREADS, _TILE = 512, 4  # and the keys that a thread has under way
_FIRST_SUM = 2 * LANES  # in shared memory, after the warps' peaks and totals
_ITEMS_A_LINE = 32  # of the cache, at the least


def launch(device: Device, qkv: Matrix, positions: Array, cache: Cache, scale: float, out: Matrix) -> Launch:
    """`qkv` and `out` are float32."""
    return device.pick(_launch_on_cpu, _launch_on_gpu)(device, (qkv, positions, cache, np.float32(scale), out))


def _launch_on_cpu(device: Device, args: tuple[Matrix, Array, Cache, Real, Matrix]) -> Launch:
    count = args[0].rows * args[2].heads
    _, _, context, size = args[2]
    return device.bind(_cpu_kernel(size), count, *args, device.empty(count * context, _SINGLE))


@cache
def _cpu_kernel(size: int) -> ForEach:
    exponentiate = exponentiating(_SINGLE)
    zero = np.float32(0)

    def attend_to_cache(
        item: int, qkv: Matrix, positions: Array, cache: Cache, scale: Real, out: Matrix, room: Array
    ) -> None:
        sequence, head = divide(item, cache.heads)
        width = cache.heads * size
        new = tail(qkv.values, sequence * qkv.stride + head * size)
        scores = tail(room, item * cache.context)
        sums = scratch(size, room)
        keys = tail(cache.values, start_in(cache, sequence, head))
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

    return ForEach(attend_to_cache)


def _launch_on_gpu(device: Device, args: tuple[Matrix, Array, Cache, Real, Matrix]) -> Launch:
    qkv, _, cache, _, _ = args
    spread = spread_of_head(cache.size)
    threads = max(_THREADS // spread.runs, 2 * LANES)
    room = (_FIRST_SUM + threads // LANES * spread.reach) * _SINGLE.itemsize
    return device.bind(
        _gpu_kernel(spread, cache.values.dtype, threads), qkv.rows * cache.heads, *args, shared_bytes=room
    )


@cache
def _gpu_kernel(spread: Spread, dtype: np.dtype[Any], threads: int) -> Blocks:
    lanes = spread.threads
    last_team = threads // spread.threads - 1
    stride = threads // spread.threads * _TILE
    read = piece_reader(spread, _SINGLE)
    read_cached = words_reader(spread, dtype, _TILE)
    write = piece_writer(spread, dtype)
    absorb = absorbing(spread, dtype, 1, _TILE)
    in_team = across_lanes(plus, lanes)
    merge = _merging(spread, threads)
    zero = np.float32(0)
    one = np.float32(1)

    @cuda.jit
    def attend_with_cache(qkv: Matrix, positions: Array, cache: Cache, scale: Real, out: Matrix) -> None:
        """A block takes a head. Its teams share the earlier keys out, and the last team starts with the new one.

        The position and the earlier keys were written before this step's graph, so they are read without waiting.
        """
        shared = cuda.shared.array(0, _SINGLE)
        thread = int32(cuda.threadIdx.x & 1023)
        size = cache.size
        sequence, head = divide(cuda.blockIdx.x, cache.heads)
        team, place = divide(thread, lanes)
        keys = tail(cache.values, start_in(cache, sequence, head))
        values = tail(cache.values, start_in(cache, sequence, head + cache.heads))
        let_next_start()
        position = int32(load(positions, sequence, 1)[0])
        first = int32(team * _TILE)
        k = Matrix(keys, max(position, 1), size, size, 1)
        v = Matrix(values, max(position, 1), size, size, 1)
        cached = read_cached(k, first, place), read_cached(v, first, place)
        for ahead in range(stride * size + thread * _ITEMS_A_LINE, position * size, threads * _ITEMS_A_LINE):
            prefetch(keys, ahead)
            prefetch(values, ahead)
        left = int32(position - divide(thread & -LANES, lanes)[0] * _TILE)  # from the warp's first key on
        await_earlier()

        new = Matrix(tail(qkv.values, sequence * qkv.stride + head * size), 3, size, cache.heads * size, 1)
        query = read(new, 0, place)
        key = read(new, 1, place)
        value = read(new, 2, place)
        if team == last_team:
            write(Matrix(keys, cache.context, size, size, 1), position, place, key)
            write(Matrix(values, cache.context, size, size, 1), position, place, value)
        share = one if team == last_team else zero
        state = vec(in_team(total(query * key))), vec(share), value * share
        while left > 0:
            seen = vec(int32(position - first))
            state = absorb(state, query, to_reals(cached[0], keys), to_reals(cached[1], keys), seen, scale)
            first = int32(first + stride)
            left = int32(left - stride)
            if left > 0:
                cached = read_cached(k, first, place), read_cached(v, first, place)
        merge(state, scale, shared, tail(out.values, sequence * out.stride + head * size), size)

    return Blocks(attend_with_cache, (threads,))


def _merging(spread: Spread, threads: int) -> Callable[[State, Real, Array, Array, int], None]:
    """A function of (state, scale, shared memory, result, size) that joins the states of a block's teams."""
    run, runs, lanes = spread
    reach = spread.reach
    warps = threads // LANES
    highest, summed = (across_lanes(combine, LANES // lanes, lanes) for combine in (maximum, plus))
    all_summed = each(summed, spread.items)
    weigh = weighing(_SINGLE, 1)
    weigh_warps = weighing(_SINGLE, warps)

    @jitable
    def sum_of_warp(warp: int, sums: Array) -> Vec:
        return load(sums, uint32(warp * reach), 1)

    sums_of_warps = unrolled_map(sum_of_warp, warps)

    @jitable
    def merge(state: State, scale: Real, shared: Array, result: Array, size: int) -> None:
        peaks, totals, sums = state
        thread = int32(cuda.threadIdx.x & 1023)
        warp, lane = divide(thread, LANES)
        peak = highest(peaks[0])
        kept = weigh(peaks - peak, scale)[0]
        sums = all_summed(sums * kept)
        whole = summed(totals[0] * kept)
        if lane == 0:
            store(shared, uint32(warp), vec(peak))
            store(shared, uint32(LANES + warp), vec(whole))
        if lane < lanes:
            for index in range(runs):
                store(tail(shared, _FIRST_SUM + warp * reach), uint32(lane + index * lanes), part(sums, index, run))
        cuda.syncthreads()
        for index in range(-(-reach // threads)):
            column = int32(thread + index * threads)
            if column < size:
                of_warps = load(shared, 0, warps)
                weights = weigh_warps(of_warps - largest(of_warps), scale)
                factor = reciprocal(total(weights * load(tail(shared, LANES), 0, warps)))
                store_real(
                    result, column, total(weights * sums_of_warps(0, tail(shared, _FIRST_SUM + column))) * factor
                )

    return merge
