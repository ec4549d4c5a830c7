"""Attention for one new token of each sequence, whose key and value it adds to the cache."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.access import load, scratch, store, tail
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.early_start import await_earlier, let_next_start
from numba_fem.runtime.fetching import prefetch
from numba_fem.runtime.jit import Array, Real, divide, int32, uint32
from numba_fem.runtime.kernel import Blocks, ForEach
from numba_fem.runtime.reals import load_real, store_real
from numba_fem.runtime.reductions import added
from numba_fem.runtime.unrolling import each
from numba_fem.runtime.vec import part, total, vec
from numba_nn.gpt2.cache import Cache, start_in
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import absorbing, spread_of_head, weighing
from numba_nn.ops.pieces import Spread, piece_reader, piece_writer
from numba_nn.ops.softmax import exponentiating
from numba_nn.ops.teams import across_lanes, across_team, maximum, plus
from numba_nn.ops.warps import LANES

_SINGLE = np.dtype(np.float32)
_THREADS, _TILE = 512, 4  # and the keys that a thread has under way
_FIRST_SUM = 2 * LANES  # in shared memory, after two slots


def launch(device: Device, qkv: Matrix, positions: Array, cache: Cache, scale: float, out: Matrix) -> Launch:
    """`qkv` and `out` are float32."""
    return device.pick(_launch_on_cpu, _launch_on_gpu)(device, (qkv, positions, cache, np.float32(scale), out))


def _launch_on_cpu(device: Device, args: tuple[Matrix, Array, Cache, Real, Matrix]) -> Launch:
    count, (_, _, context, size) = args[0].rows * args[2].heads, args[2]
    return device.bind(_cpu_kernel(size), count, *args, device.empty(count * context, _SINGLE))


@cache
def _cpu_kernel(size: int) -> ForEach:
    exponentiate, zero = exponentiating(_SINGLE), np.float32(0)

    def attend_to_cache(
        item: int, qkv: Matrix, positions: Array, cache: Cache, scale: Real, out: Matrix, room: Array
    ) -> None:
        (sequence, head), width = divide(item, cache.heads), cache.heads * size
        new, scores, sums = (
            tail(qkv.values, sequence * qkv.stride + head * size),
            tail(room, item * cache.context),
            scratch(size, room),
        )
        keys = tail(cache.values, start_in(cache, sequence, head))
        values, position = tail(keys, width * cache.context), load(positions, sequence, 1)[0]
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
    (run, runs, lanes), reach, warps = spread, spread.reach, threads // LANES
    read, write, absorb = (
        piece_reader(spread, _SINGLE, 1),
        piece_writer(spread, dtype),
        absorbing(spread, dtype, 1, _TILE),
    )
    in_team, among_teams = across_lanes(plus, lanes), each(across_lanes(plus, LANES // lanes, lanes), spread.items)
    block_peak, block_total, weigh = across_team(maximum, threads), across_team(plus, threads), weighing(_SINGLE, 1)
    zero, one, team_size, stride = np.float32(0), np.float32(1), np.float32(lanes), threads // lanes * _TILE

    @cuda.jit
    def attend_with_cache(qkv: Matrix, positions: Array, cache: Cache, scale: Real, out: Matrix) -> None:
        """A block takes a head. Its teams share the earlier keys out, and the first team starts with the new one."""
        shared, thread, size = cuda.shared.array(0, _SINGLE), int32(cuda.threadIdx.x & 1023), cache.size
        (sequence, head), (team, place) = divide(cuda.blockIdx.x, cache.heads), divide(thread, lanes)
        keys = tail(cache.values, start_in(cache, sequence, head))
        values = tail(cache.values, start_in(cache, sequence, head + cache.heads))
        let_next_start()
        for further in range(_TILE):
            ahead = min(team * _TILE + further, cache.context - 1) * size + min(place * run, size - run)
            prefetch(keys, ahead)
            prefetch(values, ahead)
        await_earlier()

        position = int32(load(positions, sequence, 1)[0])
        new = Matrix(tail(qkv.values, sequence * qkv.stride + head * size), 3, size, cache.heads * size, 1)
        query, key, value = read(new, 0, place), read(new, 1, place), read(new, 2, place)
        if team == 0:
            write(Matrix(keys, cache.context, size, size, 1), position, place, key)
            write(Matrix(values, cache.context, size, size, 1), position, place, value)
        share, done = one if team == 0 else zero, int32(0)
        state = vec(in_team(total(query * key))), vec(share), value * share
        while done < position:
            first, k, v = (
                int32(done + team * _TILE),
                Matrix(keys, position, size, size, 1),
                Matrix(values, position, size, size, 1),
            )
            state = absorb(state, query, k, v, first, place, vec(int32(position - first)), scale)
            done = int32(done + stride)

        peaks, totals, sums = state
        kept = weigh(peaks - block_peak(peaks[0], peaks[0], shared, 0), scale)[0]
        sums = among_teams(sums * kept)
        if thread & 31 < lanes:
            for index in range(runs):
                store(
                    tail(shared, _FIRST_SUM + (thread >> 5) * reach),
                    uint32(place + index * lanes),
                    part(sums, index, run),
                )
        factor = team_size / block_total(totals[0] * kept, zero, shared, 1)  # whose barrier also serves the sums
        for index in range(-(-reach // threads)):
            column, result = int32(thread + index * threads), zero
            if column < size:
                for warp in range(warps):
                    result += load(shared, uint32(_FIRST_SUM + warp * reach + column), 1)[0]
                store_real(out.values, sequence * out.stride + head * size + column, result * factor)

    return Blocks(attend_with_cache, (threads,))
