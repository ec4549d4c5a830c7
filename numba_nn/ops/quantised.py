"""Group-wise affine quantisation of weights to 8 or 4 bits: w = minimum + step * code.

Each group of 32 weights in a row has its own step and minimum, which cost one more bit per weight. With 4 bits, byte i
of a group has code i in its low half and code 16 + i in its high half, so that 16 consecutive bytes give 16 consecutive
weights.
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

GROUP = 32  # weights that share a step and a minimum
RUN = 8  # weights that a GPU thread decodes at a time
_BAND = 1 << 17  # weights that are worked on at once, so that they stay in the cache


class QuantisedMatrix(NamedTuple):
    values: Array  # the codes, as bytes
    scales: Array  # of each group: step and minimum as two bfloat16 in a uint32
    rows: int
    columns: int
    groups: int  # per row. Kernels must ignore the codes past the last column.


Weights = Matrix | QuantisedMatrix


def bits_of(weights: Weights) -> int:
    """Returns the bits per code, or 0 if the weights are not quantised."""
    return 8 * weights.values.size // (GROUP * weights.scales.size) if isinstance(weights, QuantisedMatrix) else 0


def quantised(device: Device, array: NDArray[np.float32], bits: int) -> QuantisedMatrix:
    rows, columns = array.shape
    groups = -(-columns // GROUP)
    padding = groups * GROUP - columns
    if padding:
        array = np.pad(array, [(0, 0), (0, padding)], "edge")
    grouped = array.reshape(-1, GROUP)

    codes = np.empty((len(grouped), GROUP * bits // 8), np.uint8)
    scales = np.empty(len(grouped), np.uint32)
    for start in range(0, len(grouped), _BAND // GROUP):
        band = slice(start, start + _BAND // GROUP)
        band_codes, scales[band] = _encode(grouped[band].T.copy(), 2**bits - 1)
        codes[band] = (band_codes if bits == 8 else band_codes[:16] | band_codes[16:] << 4).T
    return QuantisedMatrix(
        values=device.upload(codes), scales=device.upload(scales), rows=rows, columns=columns, groups=groups
    )


def _encode(groups: NDArray[np.float32], largest_code: int) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Returns the codes and scales, for a group per column. The bfloat16 scales round outwards, to cover its range."""
    minimum = _round_to_bfloat16(groups.min(0), up=False)
    step = _round_to_bfloat16((groups.max(0) - minimum) / np.float32(largest_code), up=True)
    codes = np.rint((groups - minimum) / np.where(step > 0, step, 1)).astype(np.uint8)
    return codes, step.view(np.uint32) >> 16 | minimum.view(np.uint32)


def _round_to_bfloat16(reals: NDArray[np.float32], up: bool) -> NDArray[np.float32]:
    grows = ((reals > 0) == up) * np.uint32(0xFFFF)
    return (reals.view(np.uint32) + grows & np.uint32(0xFFFF0000)).view(np.float32)


@cache
def _make_locator(bits: int) -> Callable[[QuantisedMatrix, int, int], tuple[int, int, int]]:
    group_bytes = GROUP * bits // 8

    @jitable
    def locate(weights: QuantisedMatrix, row: int, column: int) -> tuple[int, int, int]:
        """Returns the group, the byte and the first bit of a weight."""
        group = row * weights.groups + (column >> 5)
        return group, group * group_bytes + (column & group_bytes - 1), _shift(column, bits)

    return locate


@jitable
def _shift(column: int, bits: int) -> int:
    return int32(column >> 2 & 8 - bits)


@cache
def entry_reader(bits: int) -> Callable[[Any, int, int], Real]:
    """Builds entry(weights, row, column), which reads one weight on either machine."""
    if not bits:
        return _entry_of_matrix
    locate = _make_locator(bits)

    @jitable
    def entry(weights: QuantisedMatrix, row: int, column: int) -> Real:
        group, byte, shift = locate(weights, row, column)
        scale = bfloat_pair(load(weights.scales, group, 1)[0])
        code = int32(load(weights.values, byte, 1)[0] >> shift & 2**bits - 1)
        return (vec(np.float32(code)) * scale[0] + scale[1])[0]

    return entry


@jitable
def _entry_of_matrix(weights: Matrix, row: int, column: int) -> Real:
    return load_real(weights.values, row * weights.stride + column)


@cache
def lanes_reader(bits: int) -> Callable[[QuantisedMatrix, int, int, int], Vec]:
    """Builds the CPU's read(weights, row, group, column in the group), which decodes one SIMD register."""
    lanes = lane_count(np.float32)
    group_bytes = GROUP * bits // 8

    @jitable
    def read_lanes(weights: QuantisedMatrix, row: int, group: int, column: int) -> Vec:
        group += row * weights.groups
        scale = bfloat_pair(load(weights.scales, group, 1)[0])
        byte = group * group_bytes + column % group_bytes
        return load_codes(weights.values, byte, _shift(column, bits), bits, lanes) * scale[0] + scale[1]

    return read_lanes


@cache
def run_reader(bits: int) -> tuple[Callable[[QuantisedMatrix, int, int], Vec], Callable[[Vec, int], Vec]]:
    """Builds the GPU's fetch(weights, row, run), which loads three words, and decode(words, run).

    Past the last row or group, they repeat that one.
    """
    locate = _make_locator(bits)

    @jitable
    def fetch_run(weights: QuantisedMatrix, row: int, run: int) -> Vec:
        column = int32(min(run >> 2, weights.groups - 1) * GROUP + (run & 3) * RUN)
        group, byte, _ = locate(weights, min(row, weights.rows - 1), column)
        return joined(load_eight_bytes(weights.values, byte), load(weights.scales, group, 1))

    @jitable
    def reals_of_run(words: Vec, run: int) -> Vec:
        scale = bfloat_pair(words[2])
        return codes_in(part(words, 0, 2), _shift(run * RUN, bits), bits) * scale[0] + scale[1]

    return fetch_run, reals_of_run
