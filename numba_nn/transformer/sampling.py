"""Samples each sequence's next token from its logits, on the device: p = softmax(logits / temperature).

This is the Gumbel-max trick as an exponential race: token = argmax_i p_i / E_i, with independent E_i ~ Exp(1). It needs
no sort and depends on no order of summation, so the CPU and a GPU sample alike. Top-k finds its threshold by bisection,
and top-p (nucleus sampling) works by rejection.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Real, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.reductions import added, larger
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.elementary import quick_exponential
from numba_nn.ops.matrix import Matrix
from numba_nn.transformer import logit_scan
from numba_nn.transformer.logit_scan import LogitScan

# The rows of the state, which has a column per sequence. COUNT is the number of tokens sampled so far.
FIELDS = TOKEN, POSITION, COUNT, SEED = range(4)
SETTINGS = INVERSE_TEMPERATURE, TOP_K, TOP_P = range(3)  # the first is 0 for greedy decoding
RING_ROWS = 8  # of the ring buffer from which the host reads the tokens
NOT_FINITE = -1  # stands for the token if a logit is not finite

_single: Any = np.float32
_long: Any = np.uint64
_ZERO = _single(0)
_HALF = _single(0.5)
_ONE = _single(1)
_MINUS_INF = _single(-math.inf)
_NEGLIGIBLE = _single(40)  # exp(-40) is less than any probability that the race resolves
_LOWEST = _single(-1e38)
_GOLDEN = _long(0x9E3779B97F4A7C15)
_MIXERS = _long(0xBF58476D1CE4E5B9), _long(0x94D049BB133111EB)
_exp = quick_exponential(np.dtype(np.float32))


class Settings(NamedTuple):
    """How tokens are drawn."""

    inverse_temperature: float = 0.0  # 0 is greedy decoding
    top_k: int = 0  # 0 keeps all tokens
    top_p: float = 1.0


GREEDY = Settings()


class Sampler:
    """Its `launches` set each sequence's token, advance its position and count, and write the token to the ring."""

    def __init__(self, device: Device, logits: Matrix) -> None:
        self._device = device
        self._logits = logits
        self.state = device.zeros(len(FIELDS) * logits.rows, np.int64)
        self._settings = device.zeros(len(SETTINGS), np.float32)
        self._ring = HostBuffer(RING_ROWS * logits.rows, np.int64, device=device)

    def start(self, texts: Sequence[Sequence[int]], settings: Settings, seeds: Sequence[int], count: int) -> None:
        """Goes on from the last token of each text, after the `count` tokens that were sampled before."""
        state = np.empty((len(FIELDS), len(texts)), np.int64)
        state[TOKEN] = [text[-1] for text in texts]
        state[POSITION] = [len(text) - 1 for text in texts]
        state[COUNT] = count
        state[SEED] = seeds
        self._device.overwrite(self.state, state)
        self._device.overwrite(self._settings, np.array(Settings(*settings), np.float32))

    @cached_property
    def launches(self) -> list[Launch]:
        device = self._device
        kernel = device.pick(_cpu_kernel, _gpu_kernel)()
        args = self._logits, self._settings, self.state, self._ring.device_array
        return [device.bind(kernel, self._logits.rows, *args, shared_bytes=logit_scan.SHARED_BYTES)]

    def tokens(self, count: int) -> list[int]:
        """Returns each sequence's token that had `count` sampled before it. That step must have finished."""
        return self._ring.array.reshape(RING_ROWS, -1)[count % RING_ROWS].tolist()


@jitable
def _random_bits(key: int, index: int) -> int:
    """Returns number `index` of the SplitMix64 stream that starts from `key`."""
    bits = _long(key) + _long(index + 1) * _GOLDEN
    bits = (bits ^ bits >> _long(30)) * _MIXERS[0]
    bits = (bits ^ bits >> _long(27)) * _MIXERS[1]
    return bits ^ bits >> _long(31)


@jitable
def _update_argmax(state: tuple[Real, int, Real], logit: Real, token: int, _: Any) -> tuple[Real, int, Real]:
    """Updates the argmax. `check` becomes NaN if a logit is not finite, and otherwise stays zero."""
    best, winner, check = state
    return logit if logit > best else best, int32(token if logit > best else winner), check + logit * _ZERO


@jitable
def _count_above(count: Real, logit: Real, token: int, threshold: Real) -> Real:
    """Counts the logits that reach the top-k threshold."""
    return added(count, _ONE if logit >= threshold else _ZERO)


@jitable
def _add_mass(total: Real, logit: Real, token: int, args: tuple[Real, ...]) -> Real:
    """Sums exp((logit - max) / temperature) over the tokens that are neither cut off nor rejected."""
    threshold, rejected, maximum, beta = args
    weight = _exp((logit - maximum) * beta)
    return added(total, weight if logit >= threshold and logit > rejected else _ZERO)


@jitable
def _update_race(state: tuple[Real, int], logit: Real, token: int, args: tuple[Any, int]) -> tuple[Real, int]:
    """Updates the largest p_i / E_i and its token, among those that are neither cut off nor rejected."""
    (threshold, rejected, maximum, beta), key = args
    if logit >= threshold and logit > rejected:
        uniform = (_single(int32(_random_bits(key, token) >> _long(33))) + _HALF) * _single(2.0**-31)
        weight = _exp((logit - maximum) * beta)
        if weight > state[0] * uniform:  # E is at least the uniform number, so few tokens need its logarithm
            speed = weight / -math.log1p(-uniform)
            if speed > state[0]:
                return speed, int32(token)
    return state


def _make_sampler(scan: LogitScan) -> Callable[..., tuple[int, int]]:
    """Builds the sampler for one row of logits, from the scan and the reductions of either machine."""
    argmax = scan.over_row(_update_argmax)
    count = scan.over_row(_count_above)
    mass = scan.over_row(_add_mass)
    race = scan.over_row(_update_race)
    reduce_sum = scan.reduce_sum
    reduce_max = scan.reduce_max

    @jitable
    def best_token(score: Real, token: int, shared: Array) -> int:
        """Returns the token with the highest score over all threads, and the lowest id among ties."""
        is_best = score == reduce_max(score, shared)
        return int32(-reduce_max(-_single(token) if is_best else _MINUS_INF, shared))

    @jitable
    def top_k_threshold(top_k: Real, logits: Matrix, row: int, maximum: Real, beta: Real, shared: Array) -> Real:
        """Finds the k-th largest logit by bisection. Tokens that tie with it are kept."""
        low = larger(maximum - _NEGLIGIBLE / beta, _LOWEST)
        high = maximum + abs(maximum) * _single(1e-3) + _ONE
        while True:
            middle = _HALF * low + _HALF * high
            if middle <= low or middle >= high:
                return low
            kept = reduce_sum(count(_ZERO, logits, row, middle), shared)
            low = middle if kept >= top_k else low
            high = middle if kept <= top_k else high

    @jitable
    def sample(logits: Matrix, row: int, settings: Array, key: int, shared: Array) -> int:
        best, token, check = argmax((_MINUS_INF, int32(0), _ZERO), logits, row, 0)
        beta = load_real(settings, INVERSE_TEMPERATURE)  # 1 / temperature
        top_k = load_real(settings, TOP_K)
        top_p = load_real(settings, TOP_P)
        if reduce_sum(check, shared) != _ZERO:
            return int32(NOT_FINITE)
        if beta == _ZERO:
            return best_token(best, token, shared)
        maximum = reduce_max(best, shared)
        rejected = _MINUS_INF
        threshold = top_k_threshold(top_k, logits, row, maximum, beta, shared) if top_k > _ZERO else _MINUS_INF
        nucleus_mass = _ZERO
        if top_p < _ONE:
            nucleus_mass = top_p * reduce_sum(mass(_ZERO, logits, row, (threshold, rejected, maximum, beta)), shared)
        while True:  # a winner outside the nucleus is rejected, with all tokens that are no likelier
            speed, token = race((-_ONE, int32(0)), logits, row, ((threshold, rejected, maximum, beta), key))
            token = best_token(speed, token, shared)
            rejected = load_real(logits.values, row * logits.stride + token)
            if top_p >= _ONE or rejected == maximum:
                return token
            if reduce_sum(mass(_ZERO, logits, row, (threshold, rejected, maximum, beta)), shared) < nucleus_mass:
                return token

    @jitable
    def sample_next(logits: Matrix, row: int, settings: Array, state: Array, shared: Array) -> tuple[int, int]:
        """Returns the sequence's next token, and the number that were sampled before it."""
        so_far = load(state, COUNT * logits.rows + row, 1)[0]
        key = _random_bits(_random_bits(load(state, SEED * logits.rows + row, 1)[0], 0), so_far)
        return sample(logits, row, settings, key, shared), so_far

    return sample_next


@jitable
def _record(token: int, count: int, row: int, rows: int, state: Array, ring: Array) -> None:
    store(ring, (count & RING_ROWS - 1) * rows + row, vec(token))
    store(state, TOKEN * rows + row, vec(max(token, 0)))
    store(state, POSITION * rows + row, vec(load(state, POSITION * rows + row, 1)[0] + 1))
    store(state, COUNT * rows + row, vec(count + 1))


@cache
def _cpu_kernel() -> Any:
    sample = _make_sampler(logit_scan.ON_CPU)

    def sample_on_cpu(row: int, logits: Matrix, settings: Array, state: Array, ring: Array) -> None:
        token, count = sample(logits, row, settings, state, settings)
        _record(token, count, row, logits.rows, state, ring)

    return CpuForEach(sample_on_cpu)


@cache
def _gpu_kernel() -> Any:
    sample = _make_sampler(logit_scan.ON_GPU)

    @cuda.jit
    def sample_token(logits: Matrix, settings: Array, state: Array, ring: Array) -> None:
        """Samples one sequence per block. All of its threads take the same branches."""
        await_earlier()
        token, count = sample(logits, cuda.blockIdx.x, settings, state, cuda.shared.array(0, _single))
        if cuda.threadIdx.x == 0:
            _record(token, count, cuda.blockIdx.x, logits.rows, state, ring)

    return Blocks(sample_token, (logit_scan.THREADS,))
