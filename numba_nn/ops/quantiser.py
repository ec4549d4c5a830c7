"""Rounds weights to the records that quantised.py describes. It runs on the host, with a group in each SIMD lane."""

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
from numba_fem.runtime.lang.vec import vec

GROUP = 32  # weights that share a step and a minimum

_LANES = lane_count(np.float32)
_BAND = 1 << 21  # weights that are widened to float32 at a time
_INWARDS, _NEAREST, _OUTWARDS = 0, 0x8000, 0xFFFF  # for `to_bfloat`


def encoded(array: NDArray[Any], bits: int, row_multiple: int = 1) -> NDArray[np.uint32]:
    """Returns the records of each row, padded with zeros to a multiple of `row_multiple` words."""
    rows, columns = array.shape
    groups = -(-columns // GROUP)
    used = groups * (1 + bits)
    stride = used + -used % row_multiple
    words = np.zeros((rows, stride), np.uint32)
    height = max(_BAND // columns, 1)
    for first in range(0, rows, height):
        band = np.require(array[first : first + height], np.float32, "CA").reshape(-1)
        count = band.size // columns
        CPU.run(_kernel(bits), -(-count // _LANES), band, count, columns, words[first:].reshape(-1), stride)
    return words


@jitable
def _weight(group: Array, index: int) -> Real:
    return load_registers(group, index * _LANES, 1, _LANES)[0]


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
    codes = floor((weights - low) / step + 0.5)
    return where(codes > 0, where(codes < largest_code, codes, largest_code), 0)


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
