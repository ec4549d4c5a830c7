"""Rounds weights to the records that quantised.py describes. It runs on the host, with a group in each SIMD lane.

With 8 bits, a group's grid just covers it. With 4, it pays to cut off the extremes a little, so a few grids are tried.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.lang.access import pointer_to, scratch
from numba_fem.runtime.lang.codes import packed_words, to_bfloat
from numba_fem.runtime.lang.functions import floor, maximum, minimum, where
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lane_count, load_registers, store_registers
from numba_fem.runtime.lang.vec import filled, vec

GROUP = 32  # weights that share a step and a minimum

_LANES = lane_count(np.float32)
_BAND = 1 << 21  # weights that are widened to float32 at a time
_INWARDS, _NEAREST, _OUTWARDS = 0, 0x8000, 0xFFFF  # for `to_bfloat`
# Where the trials start: the steps by which a group reaches past the first code and past the last.
_OVERHANGS = (0.0, 0.0), (0.5, 0.0), (0.0, 0.5), (0.5, 0.5), (-0.3, -0.3)


def encoded(array: NDArray[Any], bits: int, padding: int = 0) -> NDArray[np.uint32]:
    """Returns the records of each row, followed by `padding` words of zeros."""
    rows, columns = array.shape
    groups = -(-columns // GROUP)
    stride = groups * (1 + bits) + padding
    words = np.zeros((rows, stride), np.uint32)
    height = max(_BAND // columns, 1)
    for first in range(0, rows, height):
        band = np.require(array[first : first + height], np.float32, ["C", "ALIGNED"]).reshape(-1)
        count = band.size // columns
        CPU.run(_kernel(bits), -(-count // _LANES), band, count, columns, words[first:].reshape(-1), stride)
    return words


@jitable
def _weight(group: Array, index: int) -> Real:
    return load_registers(group, index * _LANES, 1, _LANES)[0]


@jitable
def _zero(group: Array) -> Real:
    return filled(vec(_weight(group, 0)), 0)[0]


@jitable
def _covering_grid(group: Array, largest_code: int) -> tuple[Real, Real]:
    """The step and the minimum whose grid just covers the group."""
    low = high = _weight(group, 0)
    for index in range(1, GROUP):
        low = minimum(low, _weight(group, index))
        high = maximum(high, _weight(group, index))
    low = where(low < 0, to_bfloat(low, _OUTWARDS), to_bfloat(low, _INWARDS))
    return to_bfloat((high - low) / largest_code, _OUTWARDS), low


@jitable
def _nearest_codes(weights: Vec, step: Real, low: Real, largest_code: int) -> Vec:
    codes = floor((weights - low) * (1 / step) + 0.5)
    codes = where(codes > 0, codes, 0)
    return where(codes < largest_code, codes, largest_code)


@jitable
def _squared_error(group: Array, step: Real, low: Real, largest_code: int) -> Real:
    total = _zero(group)
    for index in range(GROUP):
        weight = _weight(group, index)
        error = weight - low - step * _nearest_codes(weight, step, low, largest_code)
        total += error * error
    return total


@jitable
def _refitted(group: Array, step: Real, low: Real, largest_code: int) -> tuple[Real, Real]:
    """The least-squares line w = minimum + step * code through the codes that this grid gives."""
    sum_c = sum_cc = sum_w = sum_cw = _zero(group)
    for index in range(GROUP):
        weight = _weight(group, index)
        code = _nearest_codes(weight, step, low, largest_code)
        sum_c += code
        sum_cc += code * code
        sum_w += weight
        sum_cw += code * weight
    slope = to_bfloat((GROUP * sum_cw - sum_c * sum_w) / (GROUP * sum_cc - sum_c * sum_c), _NEAREST)
    return slope, to_bfloat((sum_w - slope * sum_c) / GROUP, _NEAREST)


@jitable
def _best_grid(group: Array, step: Real, low: Real, largest_code: int) -> tuple[Real, Real]:
    """Of the covering grid and the trials, that with the least squared error. A trial that gives NaN loses."""
    best_step, best_low = step, low
    least_error = _squared_error(group, step, low, largest_code)
    for below, above in _OVERHANGS:
        trial_step = step * (largest_code / (below + largest_code + above))
        trial_step, trial_low = _refitted(group, trial_step, low + below * trial_step, largest_code)
        error = _squared_error(group, trial_step, trial_low, largest_code)
        is_better = error < least_error
        best_step = where(is_better, trial_step, best_step)
        best_low = where(is_better, trial_low, best_low)
        least_error = where(is_better, error, least_error)
    return best_step, best_low


@cache
def _kernel(bits: int) -> ForEach:
    largest_code = 2**bits - 1
    per_word = 32 // bits
    record_words = 1 + bits
    group_size = GROUP * _LANES
    record_size = record_words * _LANES

    def encode_rows(item: int, weights: Array, rows: int, columns: int, words: Array, stride: int) -> None:
        """The last row and the last column are repeated to fill the lanes and the last group."""
        group = scratch(group_size, weights)
        record = scratch(record_size, words)
        for first in range(0, columns, GROUP):
            for lane in range(_LANES):
                start = min(item * _LANES + lane, rows - 1) * columns
                for index in range(GROUP):
                    group[index * _LANES + lane] = pointer_to(weights)[start + min(first + index, columns - 1)]

            step, low = _covering_grid(group, largest_code)
            if bits == 4:
                step, low = _best_grid(group, step, low, largest_code)
            store_registers(record, 0, packed_words(vec(step, low), 16))
            for word in range(bits):
                run = load_registers(group, word * per_word * _LANES, per_word, _LANES)
                codes = _nearest_codes(run, step, low, largest_code)
                store_registers(record, (1 + word) * _LANES, packed_words(codes, bits))

            for lane in range(min(_LANES, rows - item * _LANES)):
                start = (item * _LANES + lane) * stride + first // GROUP * record_words
                for word in range(record_words):
                    pointer_to(words)[start + word] = record[word * _LANES + lane]

    return CpuForEach(encode_rows)
