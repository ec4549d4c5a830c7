"""One head's attention for one new token, by a GPU's block. Groups of lanes split the cached keys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.reductions import largest
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import joined, part, reciprocal, total, unit, vec
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer, words_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import (
    SoftmaxState,
    make_attention_tile,
    make_initial_state,
    make_scaled_exp,
)
from numba_nn.ops.reductions import maximum, plus, warp_reduce
from numba_nn.ops.warps import LANES
from numba_nn.transformer.cache_append import NewTokens, head_in, make_head_encoder
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)
_TILE = 4  # keys that a thread has in flight
_FIRST_SUM = 2 * LANES  # index in shared memory, after the warps' maxima and denominators
_ITEMS_PER_LINE = 32  # the fewest in a line of the GPU's cache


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
    position: int  # of the new token


class HeadAttention(NamedTuple):
    """Its three phases. The cached keys are from earlier steps, so they are fetched before the new token has come."""

    fetch: Callable[[NewTokens, KVCache, HeadPart], Vec]
    scan: Callable[[NewTokens, KVCache, Real, HeadPart, Vec], SoftmaxState]  # of (new, cache, scale, work, fetched)
    merge: Callable[[SoftmaxState, Real, Array, Any], None]  # of (state, scale, shared, target)
    fetched_words: int


def merge_words(layout: FragmentLayout, threads: int) -> int:
    """Returns the shared memory that a block needs."""
    return _FIRST_SUM + threads // LANES * layout.capacity


def make_head_attention(
    layout: FragmentLayout, dtype: np.dtype[Any], threads: int, exchange: Exchange
) -> HeadAttention:
    """For a block's first `threads`. Each group has two tiles of keys under way, and the last takes the new key."""
    lanes = layout.threads
    last_group = threads // lanes - 1
    keys_at_once = threads // lanes * _TILE
    keys_per_warp = LANES // lanes * _TILE
    half_tile = _TILE * layout.items * dtype.itemsize // 4  # words of its keys, or of its values
    tile_words = 2 * half_tile
    read = fragment_reader(layout, _FLOAT32)
    read_cached = words_reader(layout, dtype, _TILE)
    write = fragment_writer(layout, dtype)
    attend_tile = make_attention_tile(layout, dtype, 1, _TILE)
    encode = make_head_encoder(layout)
    initial_state = make_initial_state(_FLOAT32, 1, layout.items)
    group_sum = warp_reduce(plus, lanes)
    receive = exchange.receive
    zero = np.float32(0)
    one = np.float32(1)

    @jitable
    def cached_of(matrix: Matrix, new: NewTokens, cache: KVCache, work: HeadPart) -> Matrix:
        kv_head = divide(work.head, divide(new.heads, new.kv_heads)[0])[0]
        values = head_in(matrix, work.sequence * cache.capacity, kv_head, new.head_size).values
        return Matrix(values=values, rows=work.position, columns=new.head_size, stride=matrix.stride, aligned=1)

    @jitable
    def first_key(work: HeadPart) -> int:
        return int32(work.number * keys_at_once + divide(cuda.threadIdx.x, lanes)[0] * _TILE)

    @jitable
    def read_tile(new: NewTokens, cache: KVCache, work: HeadPart, first: int) -> Vec:
        if first & -keys_per_warp >= work.position:
            return unit(uint32(0), tile_words, -1)
        place = divide(cuda.threadIdx.x, lanes)[1]
        keys = read_cached(cached_of(cache.keys, new, cache, work), first, place)
        return joined(keys, read_cached(cached_of(cache.values, new, cache, work), first, place))

    @jitable
    def fetch(new: NewTokens, cache: KVCache, work: HeadPart) -> Vec:
        first = first_key(work)
        second = int32(first + work.parts * keys_at_once)
        fetched = joined(read_tile(new, cache, work, first), read_tile(new, cache, work, second))
        ahead = int32(2 * keys_at_once + cuda.threadIdx.x)
        while ahead < work.position and work.parts == 1:
            for column in range(0, new.head_size, _ITEMS_PER_LINE):
                prefetch(cached_of(cache.keys, new, cache, work).values, ahead * cache.keys.stride + column)
                prefetch(cached_of(cache.values, new, cache, work).values, ahead * cache.keys.stride + column)
            ahead = int32(ahead + threads)
        return fetched

    @jitable
    def begin(new: NewTokens, cache: KVCache, work: HeadPart) -> tuple[Vec, SoftmaxState]:
        """Returns the query, and the softmax of the new key, which it appends to the cache with its value."""
        size = new.head_size
        kv_head, rank = divide(work.head, divide(new.heads, new.kv_heads)[0])
        group, place = divide(cuda.threadIdx.x, lanes)
        rotation = read(cache.rotations, work.position, place)
        query_gamma = read(new.query_norm.weight, 0, place)
        key_gamma = read(new.key_norm.weight, 0, place)
        heads = vec(int32(work.head), int32(new.heads + kv_head), int32(new.heads + new.kv_heads + kv_head))
        takes_new_key = cuda.threadIdx.x >= threads - LANES and work.number == 0

        query, key, value = receive(new.qkv, work.sequence, heads, 3 if takes_new_key else 1, size, place)
        query = encode(query, new.query_norm, query_gamma, cache.rotations, rotation)
        if not takes_new_key:
            return query, initial_state()
        key = encode(key, new.key_norm, key_gamma, cache.rotations, rotation)
        if group == last_group and rank == 0:
            row = work.sequence * cache.capacity + work.position
            write(head_in(cache.keys, row, kv_head, size), 0, place, key)
            write(head_in(cache.values, row, kv_head, size), 0, place, value)
        weight = one if group == last_group else zero
        return query, (vec(group_sum(total(query * key))), vec(weight), value * weight)

    @jitable
    def scan(new: NewTokens, cache: KVCache, scale: Real, work: HeadPart, fetched: Vec) -> SoftmaxState:
        query, state = begin(new, cache, work)
        tile, following = part(fetched, 0, tile_words), part(fetched, 1, tile_words)
        first = first_key(work)
        stride = int32(work.parts * keys_at_once)
        while first & -keys_per_warp < work.position:
            keys = to_reals(part(tile, 0, half_tile), cache.keys.values)
            values = to_reals(part(tile, 1, half_tile), cache.keys.values)
            state = attend_tile(state, query, keys, values, vec(int32(work.position - first)), scale)
            first = int32(first + stride)
            if first & -keys_per_warp < work.position:
                tile, following = following, read_tile(new, cache, work, int32(first + stride))
        return state

    merge = _make_merge(layout, threads, exchange)
    return HeadAttention(fetch=fetch, scan=scan, merge=merge, fetched_words=2 * tile_words)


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
