"""Weights in 8 or 4 bits. Each group of 32 in a row has its own step and least value, which take one more bit a weight.

A weight is least + step * code. With 4 bits, byte i of a group has code i in its low half and code 16 + i in its high
half, so that 16 bytes in a row give 16 weights in a row.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.codes import bfloat_pair, codes_in, load_codes, load_eight_bytes
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.lanes import lane_count
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.vec import joined, part, vec
from numba_nn.ops.matrix import Matrix

GROUP, RUN = 32, 8  # a GPU's thread takes a run at a time
_BAND = 1 << 17  # weights that are worked on at once, so that they stay in the cache


class Quantised(NamedTuple):
    values: Array  # the codes, as bytes
    scales: Array  # of each group: step and least as two bfloat16 in a uint32
    rows: int
    columns: int
    groups: int  # of a row. The codes past its last column are for kernels to ignore.


Weights = Matrix | Quantised


def bits_of(weights: Weights) -> int:
    """0 if they are reals."""
    return 8 * weights.values.size // (GROUP * weights.scales.size) if isinstance(weights, Quantised) else 0


def quantised(device: Device, array: NDArray[np.float32], bits: int) -> Quantised:
    rows, columns = array.shape
    groups = -(-array.shape[1] // GROUP)
    padding = groups * GROUP - columns
    grouped = (np.pad(array, [(0, 0), (0, padding)], "edge") if padding else array).reshape(-1, GROUP)
    codes = np.empty((len(grouped), GROUP * bits // 8), np.uint8)
    scales = np.empty(len(grouped), np.uint32)
    for start in range(0, len(grouped), _BAND // GROUP):
        band = slice(start, start + _BAND // GROUP)
        found, scales[band] = _coded(grouped[band].T.copy(), 2**bits - 1)
        codes[band] = (found if bits == 8 else found[:16] | found[16:] << 4).T
    return Quantised(device.upload(codes), device.upload(scales), rows, columns, groups)


def _coded(groups: NDArray[np.float32], most: int) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Each column is a group. The rounding to bfloat16 is outwards, so the codes reach both its ends."""
    least = _in_bfloat(groups.min(0), up=False)
    step = _in_bfloat((groups.max(0) - least) / np.float32(most), up=True)
    codes = np.rint((groups - least) / np.where(step > 0, step, 1)).astype(np.uint8)
    return codes, step.view(np.uint32) >> 16 | least.view(np.uint32)


def _in_bfloat(reals: NDArray[np.float32], up: bool) -> NDArray[np.float32]:
    grows = ((reals > 0) == up) * np.uint32(0xFFFF)
    return (reals.view(np.uint32) + grows & np.uint32(0xFFFF0000)).view(np.float32)


@cache
def _locating(bits: int) -> Callable[[Quantised, int, int], tuple[int, int, int]]:
    group_bytes = GROUP * bits // 8

    @jitable
    def locate(weights: Quantised, row: int, column: int) -> tuple[int, int, int]:
        """The group, the byte and the first bit."""
        group = row * weights.groups + (column >> 5)
        return group, group * group_bytes + (column & group_bytes - 1), _shift(column, bits)

    return locate


@jitable
def _shift(column: int, bits: int) -> int:
    return int32(column >> 2 & 8 - bits)


@cache
def entry_reader(bits: int) -> Callable[[Any, int, int], Real]:
    """A function of (weights, row, column), for either machine."""
    if not bits:
        return _entry_of_matrix
    locate = _locating(bits)

    @jitable
    def entry(weights: Quantised, row: int, column: int) -> Real:
        group, byte, shift = locate(weights, row, column)
        scale = bfloat_pair(load(weights.scales, group, 1)[0])
        return (vec(np.float32(int32(load(weights.values, byte, 1)[0] >> shift & 2**bits - 1))) * scale[0] + scale[1])[
            0
        ]

    return entry


@jitable
def _entry_of_matrix(weights: Matrix, row: int, column: int) -> Real:
    return load_real(weights.values, row * weights.stride + column)


@cache
def lanes_reader(bits: int) -> Callable[[Quantised, int, int, int], Vec]:
    """On the CPU: a function of (weights, row, group, column in it) that gives a register's worth from there on."""
    lanes = lane_count(np.float32)
    group_bytes = GROUP * bits // 8

    @jitable
    def read_lanes(weights: Quantised, row: int, group: int, column: int) -> Vec:
        group += row * weights.groups
        scale = bfloat_pair(load(weights.scales, group, 1)[0])
        byte = group * group_bytes + column % group_bytes
        return load_codes(weights.values, byte, _shift(column, bits), bits, lanes) * scale[0] + scale[1]

    return read_lanes


@cache
def run_reader(bits: int) -> tuple[Callable[[Quantised, int, int], Vec], Callable[[Vec, int], Vec]]:
    """On a GPU: functions that fetch three words for (weights, row, run), and that make reals of (words, run).

    Past the last row or group they give that one again.
    """
    locate = _locating(bits)

    @jitable
    def fetch_run(weights: Quantised, row: int, run: int) -> Vec:
        column = int32(min(run >> 2, weights.groups - 1) * GROUP + (run & 3) * RUN)
        group, byte, _ = locate(weights, min(row, weights.rows - 1), column)
        return joined(load_eight_bytes(weights.values, byte), load(weights.scales, group, 1))

    @jitable
    def reals_of_run(words: Vec, run: int) -> Vec:
        scale = bfloat_pair(words[2])
        return codes_in(part(words, 0, 2), _shift(run * RUN, bits), bits) * scale[0] + scale[1]

    return fetch_run, reals_of_run
