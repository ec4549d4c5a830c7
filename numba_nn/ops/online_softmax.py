"""The online softmax of FlashAttention, which takes the keys a tile at a time.

For each query a thread keeps the state (m, l, o): the running maximum of the scores, the denominator, and its share of
the numerator. A tile with scores s and values V updates it, and the result is o / l:

    m' = max(m, max(s))
    p = exp(scale (s - m'))
    l' = l exp(scale (m - m')) + sum(p)
    o' = o exp(scale (m - m')) + p V
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.functions import where
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.reals import computed_in, quick_exp2
from numba_fem.runtime.lang.reductions import larger, largest, leading
from numba_fem.runtime.lang.small_matrices import add_dots, transposed
from numba_fem.runtime.lang.unrolling import each, unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, tiled, unit, vec
from numba_nn.ops.attention_mask import biased
from numba_nn.ops.elementary import exponentials
from numba_nn.ops.fragments import FragmentLayout, next_power_of_two
from numba_nn.ops.reductions import maximum, plus, warp_reduce
from numba_nn.ops.warps import LANES

SoftmaxState = tuple[Vec, Vec, Vec]

_RUN = 8


@cache
def make_scaled_exp(real: np.dtype[Any], width: int) -> Callable[[Vec, Real], Vec]:
    """Builds the function (differences, scale) -> exp(scale differences)."""
    is_single = real == np.float32
    power = each(_power_of_two if is_single else exponentials(real)[0], width)
    base = real.type(1 / math.log(2) if is_single else 1)

    @jitable
    def scaled_exp(differences: Vec, scale: Real) -> Vec:
        return power(differences * (scale * base))

    return scaled_exp


@jitable
def _power_of_two(exponent: Real) -> Real:
    return quick_exp2(exponent)


@cache
def make_initial_state(real: np.dtype[Any], height: int, width: int) -> Callable[[], SoftmaxState]:
    """Builds the initial state. m starts finite, so that a score of -inf has weight 0 even if it comes first."""
    zero = real.type(0)
    lowest = np.finfo(real).min
    count = height * width

    @jitable
    def initial_state() -> SoftmaxState:
        return filled(unit(zero, height, -1), lowest), unit(zero, height, -1), unit(zero, count, -1)

    return initial_state


@cache
def make_causal_mask(height: int, tile: int) -> Callable[[Vec, Vec], Vec]:
    """Builds mask(scores, counts), which keeps the first `counts` scores of each query and makes the others -inf."""

    @jitable
    def mask_row(row: int, args: tuple[Vec, Vec]) -> Vec:
        scores, counts = args
        return leading(part(scores, row, tile), counts[row], -math.inf)

    mask_rows = unrolled_map(mask_row, height)
    return jitable(lambda scores, counts: mask_rows(0, (scores, counts)))


@cache
def make_softmax_update(
    real: np.dtype[Any], height: int, tile: int, width: int, lanes: int
) -> Callable[..., tuple[SoftmaxState, Vec]]:
    """Builds update(state, scores, scale), which returns the new state, still without p V, and p.

    `lanes` neighbouring lanes hold different keys of the same queries, and agree on m.
    """
    exp_of_tile = make_scaled_exp(real, height * tile)
    exp_of_rows = make_scaled_exp(real, height)
    reduce_max = warp_reduce(maximum, lanes)

    @jitable
    def row_maximum(row: int, args: tuple[Vec, Vec]) -> Vec:
        old_maxima, scores = args
        return vec(reduce_max(larger(old_maxima[row], largest(part(scores, row, tile)))))

    row_maxima = unrolled_map(row_maximum, height)

    @jitable
    def update(state: SoftmaxState, scores: Vec, scale: Real) -> tuple[SoftmaxState, Vec]:
        old_maxima, denominators, sums = state
        maxima = row_maxima(0, (old_maxima, scores))
        weights = exp_of_tile(scores - transposed(tiled(maxima, tile), height), scale)
        correction = exp_of_rows(old_maxima - maxima, scale)
        denominators = add_dots(denominators * correction, weights, filled(part(weights, 0, tile), 1))
        return (maxima, denominators, sums * transposed(tiled(correction, width), height)), weights

    return update


def head_layout(size: int) -> FragmentLayout:
    """Returns how a few lanes share the entries of a head, where there are no tensor cores."""
    runs = next_power_of_two(-(-size // _RUN))
    return FragmentLayout(run=_RUN, runs=max(runs // LANES, 1), threads=min(runs, LANES))


@jitable
def normalised(sums: Vec, denominator: Real) -> Vec:
    """Returns o / l, or o, which is zero, for a query that has seen no key."""
    return sums * (1 / filled(sums, where(denominator == 0, 1, denominator)))


@cache
def make_attention_tile(
    layout: FragmentLayout, dtype: np.dtype[Any], height: int, tile: int, has_biases: bool = False
) -> Callable[..., SoftmaxState]:
    """Builds the whole update for `tile` keys and values, by lanes that share a head: scores, mask, softmax and p V.

    With biases, a value of no weight adds nothing even if it is not finite.
    """
    real = computed_in(dtype)
    items = layout.items
    mask = make_causal_mask(height, tile)
    update = make_softmax_update(real, height, tile, layout.items, 1)
    reduce_sum = each(warp_reduce(plus, layout.threads), height * tile)
    zero = real.type(0)
    one = real.type(1)
    count = height * tile

    @jitable
    def add_seen_value(key: int, sums: Vec, args: tuple[Vec, Vec]) -> Vec:
        weights, values = args
        weight = transposed(tiled(part(transposed(weights, tile), key, height), items), height)
        return where(weight == 0, sums, sums + weight * tiled(part(values, key, items), height))

    add_seen_values = unrolled_fold(add_seen_value, tile)

    @jitable
    def attend_tile(
        state: SoftmaxState, queries: Vec, keys: Vec, values: Vec, visible: Vec, scale: Real, biases: Vec = None
    ) -> SoftmaxState:
        scores = reduce_sum(add_dots(unit(zero, count, -1), queries, keys))
        if has_biases:
            scores = biased(scores, scale, biases)
        (maxima, denominators, sums), weights = update(state, mask(scores, visible), one if has_biases else scale)
        if has_biases:
            return maxima, denominators, add_seen_values(0, sums, (weights, values))
        return maxima, denominators, add_dots(sums, weights, transposed(values, items))

    return attend_tile
