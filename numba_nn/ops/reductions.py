"""Sums and maxima over the threads of a GPU that share a row: a few lanes of a warp, or a whole block."""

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

_EVERY_LANE = 0xFFFFFFFF
_FEW_WARPS = 4  # a thread reads this many results sooner than a warp combines them


@jitable
def plus(a: Real, b: Real) -> Real:
    return added(a, b)


@jitable
def maximum(a: Real, b: Real) -> Real:
    return larger(a, b)


@cache
def across_lanes(combine: Combine, lanes: int, step: int = 1) -> Callable[[Real], Real]:
    """A function that combines the values of so many lanes, `step` apart. The whole warp must call it."""
    rounds = lanes.bit_length() - 1

    @jitable
    def combined(value: Real) -> Real:
        for bit in range(rounds):
            value = combine(value, cuda.shfl_xor_sync(_EVERY_LANE, value, step << bit))
        return value

    return combined


@cache
def across_team(combine: Combine, threads: int, shares_block: bool = False) -> Callable[[Real, Real, Array, int], Real]:
    """A function of (value, one that changes nothing, shared memory, slot) that gives all threads their result.

    A team of more than a warp is a block, unless it `shares_block` with others. They use that `slot` of 32 reals, which
    is free again after a barrier.
    """
    in_warp = across_lanes(combine, min(threads, LANES))
    warps = threads // LANES

    @jitable
    def combined(value: Real, neutral: Real, shared: Array, slot: int) -> Real:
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
            return in_warp(load(shared, uint32(first + lane), 1)[0] if lane < warps else neutral)
        value = load(shared, uint32(first), 1)[0]
        for warp in range(1, warps):
            value = combine(value, load(shared, uint32(first + warp), 1)[0])
        return value

    return combined


@cache
def dealt_totals(count: int, lanes: int = LANES) -> Callable[[Vec, int], Real]:
    """A function of (sums, lane) that gives a lane the warp's total of entry lane * count / 32.

    At each round a lane gives half of its sums away, so this takes `count` shuffles and not five times as many.
    """
    half = count // 2
    partner = lanes // 2
    if count == 1:
        among_rest = across_lanes(plus, lanes)
        return jitable(lambda sums, lane: among_rest(sums[0]))

    @jitable
    def partners(value: Real) -> Real:
        return cuda.shfl_xor_sync(_EVERY_LANE, value, partner)

    exchanged = each(partners, half)
    dealt_further = dealt_totals(half, partner)

    @jitable
    def dealt(sums: Vec, lane: int) -> Any:
        kept = int32(lane & partner != 0)
        return dealt_further(part(sums, kept, half) + exchanged(part(sums, int32(1 - kept), half)), lane)

    return dealt
