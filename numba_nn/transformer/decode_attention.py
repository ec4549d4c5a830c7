"""Decode attention: out = softmax(scale q K^T) V for one new token per sequence, with K and V from the KV cache.

On a GPU the same kernel does the work of `cache_append` for the new token.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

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
from numba_fem.runtime.lang.vec import part, reciprocal, total, unit, vec
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer, words_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import (
    SoftmaxState,
    head_layout,
    make_attention_tile,
    make_initial_state,
    make_scaled_exp,
)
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
    shared_bytes = merge_words(layout, threads) * _FLOAT32.itemsize
    kernel = _gpu_kernel(layout, cache.keys.values.dtype, threads)
    return [device.bind(kernel, out.rows * new.heads, new, cache, scale, out, shared_bytes=shared_bytes)]


def merge_words(layout: FragmentLayout, threads: int) -> int:
    """Returns the shared memory that a block needs."""
    return _FIRST_SUM + threads // LANES * layout.capacity


class Exchange(NamedTuple):
    """How a head's attention meets the work before and after it: as a kernel of its own, or as a stage of one."""

    receive: Callable[..., tuple[Vec, Vec, Vec]]  # q, k, v from (qkv, sequence, their heads, 1 or 3, size, place)
    synchronise: Callable[[], None]
    send: Callable[..., None]  # (target, column, o, m, l), by whole warps, so also past the head's end


class HeadPart(NamedTuple):
    """A block's work. The parts of a head take its tiles of keys in turn."""

    sequence: int
    head: int
    number: int
    parts: int


@cache
def _gpu_kernel(layout: FragmentLayout, dtype: np.dtype[Any], threads: int) -> Blocks:
    read = fragment_reader(layout, _FLOAT32)

    @jitable
    def receive(qkv: Matrix, sequence: int, heads: Vec, _: int, size: int, place: int) -> tuple[Vec, Vec, Vec]:
        await_earlier()
        query = read(head_in(qkv, sequence, heads[0], size), 0, place)
        key = read(head_in(qkv, sequence, heads[1], size), 0, place)
        return query, key, read(head_in(qkv, sequence, heads[2], size), 0, place)

    @jitable
    def synchronise() -> None:
        cuda.syncthreads()

    @jitable
    def send(head: Matrix, column: int, value: Real, maximum: Real, denominator: Real) -> None:
        if column < head.columns:
            store_real(head.values, column, value)

    attend = make_head_attention(layout, dtype, threads, Exchange(receive=receive, synchronise=synchronise, send=send))

    @cuda.jit
    def attend_with_cache(new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> None:
        sequence, head = divide(cuda.blockIdx.x, new.heads)
        let_next_start()
        target = head_in(out, sequence, head, new.head_size)
        whole = HeadPart(sequence=sequence, head=head, number=0, parts=1)
        attend(new, cache, scale, whole, cuda.shared.array(0, _FLOAT32), target)

    return Blocks(attend_with_cache, (threads,))


def make_head_attention(
    layout: FragmentLayout, dtype: np.dtype[Any], threads: int, exchange: Exchange
) -> Callable[[NewTokens, KVCache, Real, HeadPart, Array, Any], None]:
    """Builds attend(new, cache, scale, work, shared, target), for a block's first `threads`.

    Its groups split the cached keys, and the last group also takes the new one. The position and the cached keys are
    from earlier steps, so they are read before the new token has come.
    """
    lanes = layout.threads
    last_group = threads // layout.threads - 1
    keys_at_once = threads // layout.threads * _TILE
    keys_per_warp = LANES // lanes * _TILE
    read = fragment_reader(layout, _FLOAT32)
    read_cached = words_reader(layout, dtype, _TILE)
    write = fragment_writer(layout, dtype)
    attend_tile = make_attention_tile(layout, dtype, 1, _TILE)
    encode = make_head_encoder(layout)
    initial_state = make_initial_state(_FLOAT32, 1, layout.items)
    group_sum = warp_reduce(plus, lanes)
    merge = _make_merge(layout, threads, exchange)
    receive = exchange.receive
    zero = np.float32(0)
    one = np.float32(1)
    tile_words = _TILE * layout.items * dtype.itemsize // 4

    @jitable
    def read_tile(k: Matrix, v: Matrix, first: int, place: int, left: int) -> tuple[Vec, Vec]:
        if left > 0:
            return read_cached(k, first, place), read_cached(v, first, place)
        return unit(uint32(0), tile_words, -1), unit(uint32(0), tile_words, -1)

    @jitable
    def attend(new: NewTokens, cache: KVCache, scale: Real, work: HeadPart, shared: Array, target: Any) -> None:
        sequence, head = work.sequence, work.head
        stride = int32(work.parts * keys_at_once)
        thread = int32(cuda.threadIdx.x & 1023)
        size = new.head_size
        kv_head, rank = divide(head, divide(new.heads, new.kv_heads)[0])
        group, place = divide(thread, lanes)
        first_row = sequence * cache.capacity
        keys = head_in(cache.keys, first_row, kv_head, size).values
        values = head_in(cache.values, first_row, kv_head, size).values
        pitch = cache.keys.stride
        position = int32(load(new.positions, sequence, 1)[0])
        first = int32(work.number * keys_at_once + group * _TILE)
        k = Matrix(values=keys, rows=position, columns=size, stride=pitch, aligned=1)
        v = Matrix(values=values, rows=position, columns=size, stride=pitch, aligned=1)
        left = int32(position - (first & -keys_per_warp))  # from the warp's first key on
        cached = read_tile(k, v, first, place, left)
        following = read_tile(k, v, int32(first + stride), place, int32(left - stride))
        rotation = read(cache.rotations, position, place)
        query_gamma = read(new.query_norm.weight, 0, place)
        key_gamma = read(new.key_norm.weight, 0, place)
        ahead = int32(2 * stride + thread)
        while ahead < position and work.parts == 1:
            for column in range(0, size, _ITEMS_PER_LINE):
                prefetch(keys, ahead * pitch + column)
                prefetch(values, ahead * pitch + column)
            ahead = int32(ahead + threads)

        heads = vec(int32(head), int32(new.heads + kv_head), int32(new.heads + new.kv_heads + kv_head))
        takes_new_key = thread >= threads - LANES and work.number == 0
        query, key, value = receive(new.qkv, sequence, heads, 3 if takes_new_key else 1, size, place)
        query = encode(query, new.query_norm, query_gamma, cache.rotations, rotation)
        state = initial_state()
        if takes_new_key:
            key = encode(key, new.key_norm, key_gamma, cache.rotations, rotation)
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
                cached = following
                following = read_tile(k, v, int32(first + stride), place, int32(left - stride))
        merge(state, scale, shared, target)

    return attend


def _make_merge(layout: FragmentLayout, threads: int, exchange: Exchange) -> Callable[..., None]:
    """Builds merge(state, scale, shared, target), which combines the softmax states of a block's groups."""
    run, runs, lanes = layout
    capacity = layout.capacity
    warps = threads // LANES
    _, synchronise, send = exchange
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
    def merge(state: SoftmaxState, scale: Real, shared: Array, target: Any) -> None:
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
        synchronise()
        for index in range(-(-capacity // threads)):
            column = int32(thread + index * threads)
            if column & -LANES < capacity:
                warp_maxima = load(shared, 0, warps)
                block_max = largest(warp_maxima)
                weights = scaled_exp_of_warps(warp_maxima - block_max, scale)
                block_denominator = total(weights * load(tail(shared, LANES), 0, warps))
                numerator = total(weights * sums_of_warps(0, tail(shared, _FIRST_SUM + (column & capacity - 1))))
                send(target, column, numerator * reciprocal(block_denominator), block_max, block_denominator)

    return merge
