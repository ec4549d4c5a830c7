"""Group-wise affine quantisation of weights to 8 or 4 bits: w = minimum + step * code.

A row is a run of records, one for each group of 32 weights. A record is a word with the step (low half) and the minimum
(high half) as bfloat16, and then 8 or 4 words of codes, in the order of `codes.first_bit`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load, load_spaced
from numba_fem.runtime.lang.chunks import WORDS
from numba_fem.runtime.lang.codes import codes_in, first_bit, masked_codes, reals_at
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.vec import joined, part, tiled
from numba_nn.ops.quantiser import GROUP as GROUP
from numba_nn.ops.quantiser import encoded

RUN = 8  # weights that a GPU thread decodes at a time


class QuantisedMatrix(NamedTuple):
    """Kernels must ignore the codes past the last column."""

    values: Array  # uint32 words
    rows: int
    columns: int
    stride: int  # in words: an odd number of chunks, so that rows that are copied together lie in different banks
    bits: int  # per code


def bits_of(weights: object) -> int:
    """Returns the bits per code of a `QuantisedMatrix`, and 0 for other weights."""
    return weights.bits if isinstance(weights, QuantisedMatrix) else 0


def quantised(device: Device, array: NDArray[Any], bits: int) -> QuantisedMatrix:
    """Quantises and uploads a matrix of float32, float16 or bfloat16."""
    rows, columns = array.shape
    used = -(-columns // GROUP) * (1 + bits)
    words = encoded(array, bits, padding=(WORDS - used) % (2 * WORDS))
    return QuantisedMatrix(values=device.upload(words), rows=rows, columns=columns, stride=words.shape[1], bits=bits)


@jitable
def _dequantised(codes: Vec, scales: Vec) -> Vec:
    return codes * reals_at(scales, 0, 16)[0] + reals_at(scales, 1, 16)[0]


@jitable
def quantised_entry(words: Array, first: int, spacing: int, column: int, bits: int) -> Real:
    """One weight of the row whose words lie `spacing` apart from `first` on."""
    per_word = 32 // bits
    record = first + (column >> 5) * (1 + bits) * spacing
    word = load(words, record + (1 + (column & 31) // per_word) * spacing, 1)
    code = masked_codes(word, first_bit(column & per_word - 1, bits), (1 << bits) - 1)
    return _dequantised(code, load(words, record, 1))[0]


@cache
def run_reader(bits: int) -> tuple[Callable[[QuantisedMatrix, int, int], Vec], Callable[[Vec, int], Vec]]:
    """Builds the GPU's fetch(weights, row, run), which loads three words, and decode(words, run).

    Past the last row or group, they repeat that one.
    """
    run_words = RUN * bits // 32
    copies = 2 // run_words

    @jitable
    def fetch_run(weights: QuantisedMatrix, row: int, run: int) -> Vec:
        group = int32(min(run >> 2, weights.columns - 1 >> 5))
        record = min(row, weights.rows - 1) * weights.stride + int32(group * (1 + bits))
        codes = load_spaced(weights.values, record + int32(1 + (run & 3) * run_words), run_words, 1)
        return joined(tiled(codes, copies), load(weights.values, record, 1))

    @jitable
    def reals_of_run(words: Vec, run: int) -> Vec:
        return _dequantised(codes_in(part(words, 0, run_words), bits), part(words, 2, 1))

    return fetch_run, reals_of_run
