"""Draws a token from p = softmax(logits / temperature), within the top k tokens and the nucleus.

This is the Gumbel-max trick as an exponential race: token = argmax_i p_i / E_i, with independent E_i ~ Exp(1). It needs
no sort and depends on no order of summation, so the CPU and a GPU sample alike. Each group of tokens first runs a heat
of its own, and the final is among the winners. Top-k finds its threshold by bisection, and top-p (nucleus sampling)
works by rejection.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.reductions import added, larger
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.elementary import quick_exponential
from numba_nn.transformer.logit_scan import MASS, MAXIMUM, SPEED, WINNER, LogitRow, LogitScan, over_summaries

NOT_FINITE = -1  # stands for the token if a logit is not finite

_single: Any = np.float32
_long: Any = np.uint64
_ZERO = _single(0)
_HALF = _single(0.5)
_ONE = _single(1)
_INF = _single(math.inf)
_NEGLIGIBLE = _single(40)  # exp(-40) is less than any probability that the race resolves
_LOWEST = np.finfo(np.float32).min
_GOLDEN = _long(0x9E3779B97F4A7C15)
_MIXERS = _long(0xBF58476D1CE4E5B9), _long(0x94D049BB133111EB)
_exp = quick_exponential(np.dtype(np.float32))


class Draw(NamedTuple):
    """The settings of one draw."""

    beta: Real  # 1 / temperature, or 0 for the likeliest token
    top_k: Real
    top_p: Real
    key: int  # of its random numbers


class _Entrants(NamedTuple):
    """The tokens that are still in the race, and their weights exp((logit - maximum) beta)."""

    threshold: Real  # of top-k, which a logit must reach
    rejected: Real  # by top-p, which a logit must exceed
    maximum: Real
    beta: Real


@jitable
def random_bits(key: int, index: int) -> int:
    """Returns number `index` of the SplitMix64 stream that starts from `key`."""
    bits = _long(key) + _long(index + 1) * _GOLDEN
    bits = (bits ^ bits >> _long(30)) * _MIXERS[0]
    bits = (bits ^ bits >> _long(27)) * _MIXERS[1]
    return bits ^ bits >> _long(31)


@jitable
def update_argmax(state: tuple[Real, int], logit: Real, token: int, _: Any) -> tuple[Real, int]:
    """A logit that is not finite counts as infinite."""
    best, winner = state
    logit = logit if abs(logit) < _INF else _INF
    return logit if logit > best else best, int32(token if logit > best else winner)


@jitable
def _weight(logit: Real, entrants: _Entrants) -> Real:
    return _exp((logit - entrants.maximum) * entrants.beta)


@jitable
def _is_in(logit: Real, entrants: _Entrants) -> bool:
    return logit >= entrants.threshold and logit > entrants.rejected


@jitable
def all_tokens(maximum: Real, beta: Real) -> _Entrants:
    return _Entrants(threshold=_LOWEST, rejected=-_INF, maximum=maximum, beta=beta)


@jitable
def add_mass(total: Real, logit: Real, token: int, entrants: _Entrants) -> Real:
    weight = _weight(logit, entrants)
    return added(total, weight if _is_in(logit, entrants) else _ZERO)


@jitable
def _update_race(state: tuple[Real, int], logit: Real, token: int, args: tuple[_Entrants, int]) -> tuple[Real, int]:
    """Updates the largest p_i / E_i and its token."""
    entrants, key = args
    if _is_in(logit, entrants):
        uniform = (_single(int32(random_bits(key, token) >> _long(33))) + _HALF) * _single(2.0**-31)
        weight = _weight(logit, entrants)
        if weight > state[0] * uniform:  # E is at least the uniform number, so few tokens need its logarithm
            speed = weight / -math.log1p(-uniform)
            if speed > state[0]:
                return speed, int32(token)
    return state


def make_heat(scan: LogitScan) -> Callable[[LogitRow, int, Draw], Vec]:
    """Builds heat(row, group, draw), which gives a group's summary. Its mass and speed are relative to its maximum."""
    argmax = scan.over_group(update_argmax)
    mass = scan.over_group(add_mass)
    race = scan.over_group(_update_race)
    team_sum = scan.team_sum
    team_max = scan.team_max

    @jitable
    def heat(row: LogitRow, group: int, draw: Draw) -> Vec:
        score, token = argmax((-_INF, int32(0)), row.logits, row.tokens, group, 0)
        best = maximum = team_max(score)
        total = _ZERO
        if draw.beta > _ZERO and draw.top_k == _ZERO:
            entrants = all_tokens(maximum, draw.beta)
            if draw.top_p < _ONE:
                total = team_sum(mass(_ZERO, row.logits, row.tokens, group, entrants))
            score, token = race((-_ONE, int32(0)), row.logits, row.tokens, group, (entrants, draw.key))
            best = team_max(score)
        winner = -team_max(-_single(token) if score == best else -_INF)  # the lowest id among ties
        return vec(maximum, total, best, winner)

    return heat


@jitable
def _largest_group(state: tuple[Real, int], summary: Vec, _: Any) -> tuple[Real, int]:
    return (summary[MAXIMUM], int32(summary[WINNER])) if summary[MAXIMUM] > state[0] else state


@jitable
def _fastest_group(state: tuple[Real, int], summary: Vec, entrants: _Entrants) -> tuple[Real, int]:
    speed = summary[SPEED] * _weight(summary[MAXIMUM], entrants)
    return (speed, int32(summary[WINNER])) if speed > state[0] else state


@jitable
def _add_group_mass(total: Real, summary: Vec, entrants: _Entrants) -> Real:
    return total + summary[MASS] * _weight(summary[MAXIMUM], entrants)


@jitable
def _count_above(count: Real, logit: Real, token: int, threshold: Real) -> Real:
    return added(count, _ONE if logit >= threshold else _ZERO)


def make_final(scan: LogitScan) -> Callable[[LogitRow, Draw, Array], int]:
    """Builds final(row, draw, shared), which gives the token once every group has its summary."""
    largest_group = over_summaries(scan, _largest_group)
    fastest_group = over_summaries(scan, _fastest_group)
    mass_of_groups = over_summaries(scan, _add_group_mass)
    count_at_least = scan.count_at_least
    count = scan.over_large(_count_above)
    add_masses = scan.over_large(add_mass)
    race = scan.over_large(_update_race)
    reduce_sum = scan.reduce_sum
    reduce_max = scan.reduce_max

    @jitable
    def token_with(best: Real, score: Real, token: int, shared: Array) -> int:
        """Returns the token whose thread has the best score, and the lowest id among ties."""
        return int32(-reduce_max(-_single(token) if score == best else -_INF, shared))

    @jitable
    def top_k_threshold(row: LogitRow, draw: Draw, maximum: Real, own_maximum: Real, shared: Array) -> Real:
        """Finds the k-th largest logit by bisection. Tokens that tie with it are kept."""
        low = larger(maximum - _NEGLIGIBLE / draw.beta, _LOWEST)
        high = maximum + abs(maximum) * _single(1e-3) + _ONE
        while True:
            middle = _HALF * low + _HALF * high
            if middle <= low or middle >= high:
                return low
            kept = _single(count_at_least(row, own_maximum, middle))
            if kept <= draw.top_k:
                kept = reduce_sum(count(_ZERO, row, middle, middle), shared)
            low = middle if kept >= draw.top_k else low
            high = middle if kept <= draw.top_k else high

    @jitable
    def mass(row: LogitRow, entrants: _Entrants, shared: Array) -> Real:
        return reduce_sum(add_masses(_ZERO, row, larger(entrants.threshold, entrants.rejected), entrants), shared)

    @jitable
    def final(row: LogitRow, draw: Draw, shared: Array) -> int:
        score, token = largest_group((-_INF, int32(0)), row, 0)
        maximum = reduce_max(score, shared)
        if maximum == _INF:
            return int32(NOT_FINITE)
        if draw.beta == _ZERO:
            return token_with(maximum, score, token, shared)

        has_heats = draw.top_k == _ZERO
        threshold = _LOWEST if has_heats else top_k_threshold(row, draw, maximum, score, shared)
        entrants = _Entrants(threshold=threshold, rejected=-_INF, maximum=maximum, beta=draw.beta)
        total = _ZERO
        if draw.top_p < _ONE and has_heats:
            total = reduce_sum(mass_of_groups(_ZERO, row, entrants), shared)
        elif draw.top_p < _ONE:
            total = mass(row, entrants, shared)
        while True:  # a winner outside the nucleus is rejected, with all tokens that are no likelier
            if has_heats and entrants.rejected == -_INF:
                score, token = fastest_group((-_ONE, int32(0)), row, entrants)
            else:
                score, token = race((-_ONE, int32(0)), row, larger(threshold, entrants.rejected), (entrants, draw.key))
            token = token_with(reduce_max(score, shared), score, token, shared)
            if draw.top_p >= _ONE:
                return token
            logit = load_real(row.logits, token)
            entrants = _Entrants(threshold=threshold, rejected=logit, maximum=maximum, beta=draw.beta)
            if logit == maximum or mass(row, entrants, shared) < draw.top_p * total:
                return token

    return final
