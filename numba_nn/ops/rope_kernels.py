"""The kernels of rotary position embedding. An angle loses its whole turns in float64, and so keeps its digits."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, scratch, tail
from numba_fem.runtime.lang.functions import floor
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable, wide_divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, polynomial, store_real
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import part, vec
from numba_nn.ops.broadcasting import BatchBroadcast, start_of_sequence
from numba_nn.ops.elementary import exponentials
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.rows import rows_per_task

_HEADS_PER_THREAD = 8  # their loads overlap, and those of one token share an angle
_PAIRS_AT_ONCE = 64  # on the CPU
_TAYLOR_TERMS = {4: 7, 8: 12}  # by the bytes per entry, for angles up to pi / 2

_exp = exponentials(np.dtype(np.float64))[0]


class Positions(NamedTuple):
    values: Array  # one for each token, or that of the first token, or none
    batch: BatchBroadcast
    tokens: int  # per sequence
    offset: int  # the first token's position, if there are no values
    per_token: int  # 1 if there is a value for each token


class Frequencies(NamedTuple):
    values: Array  # if there are none, frequency i is exp(-decay i)
    pairs: int
    decay: Real


def launch(
    device: Device, x: Matrix, size: int, positions: Positions, frequencies: Frequencies, interleaved: bool, out: Matrix
) -> Launch:
    """Binds the rotation of heads of `size` entries. The matrices have no padding."""
    heads = x.columns // size
    share = rows_per_task(x.rows, x.columns)
    items = device.pick(-(-x.rows // share), -(-x.rows * heads // _HEADS_PER_THREAD) * (size // 2))
    kernel = device.pick(_cpu_kernel, _gpu_kernel)(computed_in(x.values.dtype), interleaved)
    return device.bind(kernel, items, device.pick(share, heads), x, size, positions, frequencies, out)


@jitable
def _position(positions: Positions, row: int) -> float:
    sequence, token = wide_divide(row, positions.tokens)
    if positions.per_token:
        return np.float64(load(positions.values, start_of_sequence(positions.batch, sequence) + token, 1)[0])
    first = np.float64(load(positions.values, 0, 1)[0]) if positions.values.size else np.float64(positions.offset)
    return first + token


@jitable
def _frequency(frequencies: Frequencies, pair: int) -> float:
    if frequencies.values.size:
        return np.float64(load_real(frequencies.values, pair))
    return _exp(-frequencies.decay * pair) if pair else 1.0


@cache
def _make_cos_and_sin(dtype: np.dtype[Any]) -> Callable[[float], tuple[Real, Real]]:
    """Builds the function that gives the cosine and the sine of a float64 angle, in this precision."""
    real = dtype.type
    terms = range(_TAYLOR_TERMS[dtype.itemsize])
    cosines = tuple(real((-1) ** n / math.factorial(2 * n)) for n in terms)
    sines = tuple(real((-1) ** n / math.factorial(2 * n + 1)) for n in terms)

    @jitable
    def cos_and_sin(angle: float) -> tuple[Real, Real]:
        half_turns = floor(angle * (1 / math.pi) + 0.5)
        rest = real(angle - half_turns * math.pi)
        sign = real(1) if half_turns == 2 * floor(0.5 * half_turns) else real(-1)
        return sign * polynomial(cosines, rest * rest), sign * rest * polynomial(sines, rest * rest)

    return cos_and_sin


@jitable
def turned_pair(entries: Vec, cos: Real, sin: Real) -> Vec:
    a = entries[0]
    b = entries[1]
    return vec(a * cos - b * sin, a * sin + b * cos)


@cache
def _cpu_kernel(real: np.dtype[Any], interleaved: bool) -> ForEach:
    cos_and_sin = _make_cos_and_sin(real)
    step = 2 if interleaved else 1

    @jitable
    def turn_pairs(values: Array, count: int, gap: int, cos: Array, sin: Array, result: Array) -> None:
        for pair in range(count):
            at = step * pair
            turned = turned_pair(vec(load_real(values, at), load_real(values, at + gap)), cos[pair], sin[pair])
            store_real(result, at, turned[0])
            store_real(result, at + gap, turned[1])

    def rotate_rows(
        item: int, share: int, x: Matrix, size: int, positions: Positions, frequencies: Frequencies, out: Matrix
    ) -> None:
        rates = scratch(_PAIRS_AT_ONCE, frequencies.decay)
        cos = scratch(_PAIRS_AT_ONCE, x.values)
        sin = scratch(_PAIRS_AT_ONCE, x.values)
        gap = 1 if interleaved else frequencies.pairs  # between the entries of a pair
        rows = range(item * share, min((item + 1) * share, x.rows))
        for first in range(0, frequencies.pairs, _PAIRS_AT_ONCE):
            count = min(frequencies.pairs - first, _PAIRS_AT_ONCE)
            for pair in range(count):
                rates[pair] = _frequency(frequencies, first + pair)
            for row in rows:
                position = _position(positions, row)
                for pair in range(count):
                    cos[pair], sin[pair] = cos_and_sin(position * rates[pair])
                for start in range(row * x.columns + step * first, (row + 1) * x.columns, size):
                    turn_pairs(tail(x.values, start), count, gap, cos, sin, tail(out.values, start))
        for start in range(rows.start * x.columns, rows.stop * x.columns, size):
            for at in range(start + 2 * frequencies.pairs, start + size):
                store_real(out.values, at, load_real(x.values, at))

    return CpuForEach(rotate_rows)


@cache
def _gpu_kernel(real: np.dtype[Any], interleaved: bool) -> ForEach:
    cos_and_sin = _make_cos_and_sin(real)
    zero = real.type(0)

    @jitable
    def load_pair(index: int, args: tuple[Array, int, int, int]) -> Vec:
        values, size, gap, left = args
        if index * size >= left:
            return vec(zero, zero)
        return vec(load_real(values, index * size), load_real(values, index * size + gap))

    @jitable
    def store_pair(index: int, state: tuple[Any, ...], args: tuple[Any, ...]) -> tuple[Any, ...]:
        row, head, cos, sin = state
        entries, (values, size, gap, left), heads, positions, frequency, turns = args
        if index * size < left:
            if index == 0 or head == 0:
                cos, sin = cos_and_sin(_position(positions, row) * frequency)
            pair = turned_pair(part(entries, index, 2), cos, sin) if turns else part(entries, index, 2)
            store_real(values, index * size, pair[0])
            store_real(values, index * size + gap, pair[1])
        return (row, head + 1, cos, sin) if head + 1 < heads else (row + 1, 0, cos, sin)

    load_pairs = unrolled_map(load_pair, _HEADS_PER_THREAD)
    store_pairs = unrolled_fold(store_pair, _HEADS_PER_THREAD)

    def rotate_pair(
        item: int, heads: int, x: Matrix, size: int, positions: Positions, frequencies: Frequencies, out: Matrix
    ) -> None:
        """Turns one pair of each of a few consecutive heads. A pair that has no frequency is copied."""
        band, pair = wide_divide(item, size >> 1)
        turns = pair < frequencies.pairs
        is_split = turns and not interleaved
        first = band * _HEADS_PER_THREAD * size + (pair if is_split else 2 * pair)
        gap = frequencies.pairs if is_split else 1
        left = x.rows * x.columns - first
        entries = load_pairs(0, (tail(x.values, first), size, gap, left))
        row, head = wide_divide(band * _HEADS_PER_THREAD, heads)
        frequency = _frequency(frequencies, pair if turns else 0)
        target = tail(out.values, first), size, gap, left
        store_pairs(0, (row, head, zero, zero), (entries, target, heads, positions, frequency, turns))

    return ForEach(rotate_pair)
