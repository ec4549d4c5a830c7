"""Attention on a GPU, a tile of keys at a time, with a running maximum.

A thread's state for its queries is (peaks, totals, sums): the largest score so far, the sum of the weights
exp(scale (score - peak)), and its share of the sum of the weights times the values.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.reals import computed_in, quick_exp2
from numba_fem.runtime.lang.reductions import larger, largest, leading
from numba_fem.runtime.lang.small_matrices import add_dots, transposed
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, tiled, unit, vec
from numba_nn.ops.elementary import exponentials
from numba_nn.ops.fragments import Spread, power_of_two_from
from numba_nn.ops.reductions import across_lanes, maximum, plus
from numba_nn.ops.warps import LANES

State = tuple[Vec, Vec, Vec]

_RUN = 8


@cache
def weighing(real: np.dtype[Any], width: int) -> Callable[[Vec, Real], Vec]:
    """A function of (differences, scale) that gives exp(scale differences)."""
    is_single = real == np.float32
    power = each(_power_of_two if is_single else exponentials(real)[0], width)
    base = real.type(1 / math.log(2) if is_single else 1)

    @jitable
    def weigh(differences: Vec, scale: Real) -> Vec:
        return power(differences * (scale * base))

    return weigh


@jitable
def _power_of_two(exponent: Real) -> Real:
    return quick_exp2(exponent)


@cache
def starting(real: np.dtype[Any], height: int, width: int) -> Callable[[], State]:
    """The peak starts finite, so that a score of -inf has weight 0 even if it comes first."""
    zero = real.type(0)
    lowest = np.finfo(real).min
    count = height * width

    @jitable
    def start() -> State:
        return filled(unit(zero, height, -1), lowest), unit(zero, height, -1), unit(zero, count, -1)

    return start


@cache
def hiding(height: int, tile: int) -> Callable[[Vec, Vec], Vec]:
    """A function of (scores, how many of each query's are seen) that makes the others -inf."""

    @jitable
    def hide_row(row: int, args: tuple[Vec, Vec]) -> Vec:
        return leading(part(args[0], row, tile), args[1][row], -math.inf)

    hide_rows = unrolled_map(hide_row, height)
    return jitable(lambda scores, counts: hide_rows(0, (scores, counts)))


@cache
def advancing(real: np.dtype[Any], height: int, tile: int, width: int, lanes: int) -> Callable[..., tuple[State, Vec]]:
    """A function of (state, scores, scale) that gives the state, but for this tile's values, and the tile's weights.

    So many neighbouring `lanes` have different keys of the same queries. They agree on the peaks.
    """
    weigh_all = weighing(real, height * tile)
    weigh_rows = weighing(real, height)
    among_lanes = across_lanes(maximum, lanes)

    @jitable
    def peak_of(row: int, args: tuple[Vec, Vec]) -> Vec:
        return vec(among_lanes(larger(args[0][row], largest(part(args[1], row, tile)))))

    peaks_of = unrolled_map(peak_of, height)

    @jitable
    def advance(state: State, scores: Vec, scale: Real) -> tuple[State, Vec]:
        before, totals, sums = state
        peaks = peaks_of(0, (before, scores))
        weights = weigh_all(scores - transposed(tiled(peaks, tile), height), scale)
        kept = weigh_rows(before - peaks, scale)
        totals = add_dots(totals * kept, weights, filled(part(weights, 0, tile), 1))
        return (peaks, totals, sums * transposed(tiled(kept, width), height)), weights

    return advance


def spread_of_head(size: int) -> Spread:
    """Without tensor cores, a few lanes share the entries of a head."""
    runs = power_of_two_from(-(-size // _RUN))
    return Spread(_RUN, max(runs // LANES, 1), min(runs, LANES))


@cache
def absorbing(spread: Spread, dtype: np.dtype[Any], height: int, tile: int) -> Callable[..., State]:
    """A function that takes pieces of `tile` keys and values into the state of lanes that share a head."""
    real = computed_in(dtype)
    items = spread.items
    hide = hiding(height, tile)
    advance = advancing(real, height, tile, spread.items, 1)
    summed = each(across_lanes(plus, spread.threads), height * tile)
    zero = real.type(0)
    count = height * tile

    @jitable
    def absorb(state: State, queries: Vec, keys: Vec, values: Vec, seen: Vec, scale: Real) -> State:
        scores = hide(summed(add_dots(unit(zero, count, -1), queries, keys)), seen)
        (peaks, totals, sums), weights = advance(state, scores, scale)
        return peaks, totals, add_dots(sums, weights, transposed(values, items))

    return absorb
