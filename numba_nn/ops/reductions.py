"""Warp and block reductions, for the GPU threads that share a row."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.reductions import added, larger
from numba_fem.runtime.lang.unrolling import each
from numba_fem.runtime.lang.vec import part, vec
from numba_nn.ops.warps import LANES

Combine = Callable[[Real, Real], Real]

ALL_LANES = 0xFFFFFFFF
_FEW_WARPS = 4  # up to this many, reading each warp's result is faster than another round of shuffles


@jitable
def plus(a: Real, b: Real) -> Real:
    return added(a, b)


@jitable
def maximum(a: Real, b: Real) -> Real:
    return larger(a, b)


@cache
def warp_reduce(combine: Combine, lanes: int, step: int = 1) -> Callable[[Real], Real]:
    """Builds a butterfly all-reduce over `lanes` lanes, `step` apart. The whole warp must call it."""
    rounds = lanes.bit_length() - 1

    @jitable
    def reduce(value: Real) -> Real:
        for bit in range(rounds):
            value = combine(value, cuda.shfl_xor_sync(ALL_LANES, value, step << bit))
        return value

    return reduce


@cache
def group_reduce(
    combine: Combine, threads: int, shares_block: bool = False
) -> Callable[[Real, Real, Array, int], Real]:
    """Builds reduce(value, identity, shared, slot), an all-reduce over a group of `threads` threads.

    A group larger than a warp is a whole block, unless it `shares_block` with others. It uses that `slot` of 32 reals
    in shared memory, which is free again after a barrier.
    """
    in_warp = warp_reduce(combine, min(threads, LANES))
    warps = threads // LANES

    @jitable
    def reduce(value: Real, identity: Real, shared: Array, slot: int) -> Real:
        value = in_warp(value)
        if warps <= 1:
            return value
        lane = int32(cuda.threadIdx.x & 31)
        first = slot * LANES
        if lane == 0:
            store(shared, uint32(first + (cuda.threadIdx.x >> 5)), vec(value))
        cuda.syncthreads()
        if shares_block:
            first += cuda.threadIdx.x >> 5 & -warps
        if warps > _FEW_WARPS:
            return in_warp(load(shared, uint32(first + lane), 1)[0] if lane < warps else identity)
        value = load(shared, uint32(first), 1)[0]
        for warp in range(1, warps):
            value = combine(value, load(shared, uint32(first + warp), 1)[0])
        return value

    return reduce


@cache
def warp_reduce_scatter(count: int, lanes: int = LANES) -> Callable[[Vec, int], Real]:
    """Builds a reduce-scatter of (sums, lane), which gives a lane the warp's total of entry lane * count / 32.

    In each round a lane gives half of its sums away, so this takes `count` shuffles and not five times as many. The
    order of a sum does not depend on `count`.
    """
    half = count // 2
    partner = lanes // 2
    if lanes == 1:
        return jitable(lambda sums, lane: sums[0])

    @jitable
    def from_partner(value: Real) -> Real:
        return cuda.shfl_xor_sync(ALL_LANES, value, partner)

    next_round = warp_reduce_scatter(max(half, 1), partner)
    if count == 1:
        return jitable(lambda sums, lane: next_round(sums + from_partner(sums[0]), lane))
    exchanged = each(from_partner, half)

    @jitable
    def reduce_scatter(sums: Vec, lane: int) -> Any:
        kept = int32(lane & partner != 0)
        return next_round(part(sums, kept, half) + exchanged(part(sums, int32(1 - kept), half)), lane)

    return reduce_scatter
