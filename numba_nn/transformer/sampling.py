"""Drawing each sequence's next token from its logits, on the device.

The draw is a race: token i arrives after a time E_i / p_i, with E_i exponential, and the first is taken. That gives
each its probability p_i, needs no sorting, and depends on no order of summing, so the CPU and a GPU draw alike.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Real, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks, ForEach
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.reductions import added, larger
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.elementary import quick_exponential
from numba_nn.ops.matrix import Matrix
from numba_nn.transformer import logit_scan
from numba_nn.transformer.logit_scan import Sweeps

# The state has a row of each, with an entry for each sequence. COUNT is of the tokens drawn so far.
FIELDS = TOKEN, POSITION, COUNT, SEED = range(4)
SETTINGS = COLDNESS, TOP_K, TOP_P = range(3)  # 1 / temperature, or 0 to take the likeliest
KEPT = 8  # rows of `drawn`, which is a ring
NOT_FINITE = -1  # drawn from logits that are not

_single: Any = np.float32
_long: Any = np.uint64
_ZERO = _single(0)
_HALF = _single(0.5)
_ONE = _single(1)
_NONE = _single(-math.inf)
_NEGLIGIBLE, _LOWEST = _single(40), _single(-1e38)  # exp(-40) is less than any chance that the race can give
_GOLDEN = _long(0x9E3779B97F4A7C15)
_MIXERS = _long(0xBF58476D1CE4E5B9), _long(0x94D049BB133111EB)
_exp = quick_exponential(np.dtype(np.float32))


def launch(device: Device, logits: Matrix, settings: Array, state: Array, drawn: Array) -> Launch:
    """It sets each sequence's token, moves its position and count on, and writes the token to row COUNT of `drawn`."""
    kernel = device.pick(_cpu_kernel, _gpu_kernel)()
    return device.bind(kernel, logits.rows, logits, settings, state, drawn, shared_bytes=logit_scan.SHARED_BYTES)


@jitable
def _random_bits(key: int, index: int) -> int:
    """Number `index` of SplitMix64's stream from `key`."""
    bits = _long(key) + _long(index + 1) * _GOLDEN
    bits = (bits ^ bits >> _long(30)) * _MIXERS[0]
    bits = (bits ^ bits >> _long(27)) * _MIXERS[1]
    return bits ^ bits >> _long(31)


@jitable
def _likelier(state: tuple[Real, int, Real], logit: Real, token: int, _: Any) -> tuple[Real, int, Real]:
    best, winner, check = state
    return logit if logit > best else best, int32(token if logit > best else winner), check + logit * _ZERO


@jitable
def _counted(count: Real, logit: Real, token: int, floor: Real) -> Real:
    return added(count, _ONE if logit >= floor else _ZERO)


@jitable
def _weighed(whole: Real, logit: Real, token: int, args: tuple[Real, ...]) -> Real:
    floor, beaten, peak, coldness = args
    weight = _exp((logit - peak) * coldness)
    return added(whole, weight if logit >= floor and logit > beaten else _ZERO)


@jitable
def _raced(state: tuple[Real, int], logit: Real, token: int, args: tuple[Any, int]) -> tuple[Real, int]:
    (floor, beaten, peak, coldness), key = args
    if logit >= floor and logit > beaten:
        uniform = (_single(int32(_random_bits(key, token) >> _long(33))) + _HALF) * _single(2.0**-31)
        weight = _exp((logit - peak) * coldness)
        if weight > state[0] * uniform:  # E is at least the uniform number, so few tokens need its logarithm
            speed = weight / -math.log1p(-uniform)
            if speed > state[0]:
                return speed, int32(token)
    return state


def _drawing(team: Sweeps) -> Callable[..., tuple[int, int]]:
    likeliest, count, weigh, race = map(team.over_row, (_likelier, _counted, _weighed, _raced))
    summed = team.summed
    highest = team.highest

    @jitable
    def first_of(score: Real, token: int, shared: Array) -> int:
        is_best = score == highest(score, shared)
        return int32(-highest(-_single(token) if is_best else _NONE, shared))

    @jitable
    def floor_for(top_k: Real, logits: Matrix, row: int, peak: Real, coldness: Real, shared: Array) -> Real:
        """By bisection. Tokens that tie with the last are kept."""
        low = larger(peak - _NEGLIGIBLE / coldness, _LOWEST)
        high = peak + abs(peak) * _single(1e-3) + _ONE
        while True:
            middle = _HALF * low + _HALF * high
            if middle <= low or middle >= high:
                return low
            kept = summed(count(_ZERO, logits, row, middle), shared)
            low = middle if kept >= top_k else low
            high = middle if kept <= top_k else high

    @jitable
    def draw(logits: Matrix, row: int, settings: Array, key: int, shared: Array) -> int:
        best, token, check = likeliest((_NONE, int32(0), _ZERO), logits, row, 0)
        coldness = load_real(settings, COLDNESS)
        top_k = load_real(settings, TOP_K)
        top_p = load_real(settings, TOP_P)
        if summed(check, shared) != _ZERO:
            return int32(NOT_FINITE)
        if coldness == _ZERO:
            return first_of(best, token, shared)
        peak = highest(best, shared)
        beaten = _NONE
        floor = floor_for(top_k, logits, row, peak, coldness, shared) if top_k > _ZERO else _NONE
        wanted = (
            top_p * summed(weigh(_ZERO, logits, row, (floor, beaten, peak, coldness)), shared)
            if top_p < _ONE
            else _ZERO
        )
        while True:  # a winner outside the nucleus leaves the race, with all that are no likelier
            speed, token = race((-_ONE, int32(0)), logits, row, ((floor, beaten, peak, coldness), key))
            token = first_of(speed, token, shared)
            beaten = load_real(logits.values, row * logits.stride + token)
            if (
                top_p >= _ONE
                or beaten == peak
                or summed(weigh(_ZERO, logits, row, (floor, beaten, peak, coldness)), shared) < wanted
            ):
                return token

    @jitable
    def draw_for(logits: Matrix, row: int, settings: Array, state: Array, shared: Array) -> tuple[int, int]:
        so_far = load(state, COUNT * logits.rows + row, 1)[0]
        key = _random_bits(_random_bits(load(state, SEED * logits.rows + row, 1)[0], 0), so_far)
        return draw(logits, row, settings, key, shared), so_far

    return draw_for


@jitable
def _record(token: int, count: int, row: int, rows: int, state: Array, drawn: Array) -> None:
    store(drawn, (count & KEPT - 1) * rows + row, vec(token))
    store(state, TOKEN * rows + row, vec(max(token, 0)))
    store(state, POSITION * rows + row, vec(load(state, POSITION * rows + row, 1)[0] + 1))
    store(state, COUNT * rows + row, vec(count + 1))


@cache
def _cpu_kernel() -> Any:
    draw = _drawing(logit_scan.ALONE)

    def draw_tokens(row: int, logits: Matrix, settings: Array, state: Array, drawn: Array) -> None:
        token, count = draw(logits, row, settings, state, settings)
        _record(token, count, row, logits.rows, state, drawn)

    return ForEach(draw_tokens)


@cache
def _gpu_kernel() -> Any:
    draw = _drawing(logit_scan.AS_A_BLOCK)

    @cuda.jit
    def draw_token(logits: Matrix, settings: Array, state: Array, drawn: Array) -> None:
        """A block takes a sequence. All of its threads take the same branches."""
        await_earlier()
        token, count = draw(logits, cuda.blockIdx.x, settings, state, cuda.shared.array(0, _single))
        if cuda.threadIdx.x == 0:
            _record(token, count, cuda.blockIdx.x, logits.rows, state, drawn)

    return Blocks(draw_token, (logit_scan.THREADS,))
