"""The CPU's form of a model's weight matrix, in which a SIMD register holds one column of several rows.

Each row is a run of uint32 words: of one float32, of two bfloat16, or the records of quantised.py. A panel has word 0
of its `PANEL` rows, then their word 1, and so on. So a product reads the whole matrix in order, and sums no lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.dtypes import is_bfloat16
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.codes import reals_at
from numba_fem.runtime.lang.jit import Array, Real, jitable, wide_divide
from numba_fem.runtime.lang.lanes import lane_count
from numba_nn.ops.quantised import quantised_entry
from numba_nn.ops.quantiser import GROUP, encoded

LANES = lane_count(np.float32)
REGISTERS = 4
PANEL = REGISTERS * LANES  # rows
LINE_WORDS = 16  # of the cache


class PanelMatrix(NamedTuple):
    """It is padded to whole panels of rows and to whole groups of columns."""

    values: Array
    rows: int
    columns: int
    stride: int  # words per row
    bits: int  # 32 for float32, 16 for bfloat16, or those of a code


def panelled(array: NDArray[Any], bits: int = 0) -> PanelMatrix:
    """Copies a matrix, quantised if `bits` is 8 or 4. Otherwise bfloat16 stays as it is, and all else is float32."""
    rows, columns = array.shape
    if bits:
        words = encoded(array, bits)
    else:
        reals = array if is_bfloat16(array.dtype) else array.astype(np.float32, copy=False)
        bits = 8 * reals.itemsize
        if columns % GROUP:
            reals = np.pad(reals, [(0, 0), (0, -columns % GROUP)])
        words = np.ascontiguousarray(reals).view(np.uint32)

    stride = words.shape[1]
    panels = -(-rows // PANEL)
    whole = rows // PANEL
    values = _on_a_cache_line(panels * stride * PANEL)
    by_row = values.reshape(panels, stride, PANEL).swapaxes(1, 2)
    by_row[:whole] = words[: whole * PANEL].reshape(whole, PANEL, stride)
    by_row[whole:, : rows % PANEL] = words[whole * PANEL :]
    return PanelMatrix(values=values, rows=rows, columns=columns, stride=stride, bits=bits)


def _on_a_cache_line(size: int) -> NDArray[np.uint32]:
    room = np.zeros(size + LINE_WORDS, np.uint32)
    start = -room.ctypes.data // room.itemsize % LINE_WORDS
    return room[start : start + size]


@cache
def panel_reader(bits: int, height: int = PANEL) -> Callable[[PanelMatrix, int, int], Real]:
    """Builds entry(weights, row, column). The panels' height differs between CPUs, so it is part of a kernel's name."""

    @jitable
    def entry(weights: PanelMatrix, row: int, column: int) -> Real:
        panel, lane = wide_divide(row, height)
        first = panel * weights.stride * height + lane
        if bits <= 8:
            return quantised_entry(weights.values, first, height, column, bits)
        word, index = wide_divide(column, 32 // bits)
        return reals_at(load(weights.values, first + word * height, 1), index, bits)[0]

    return entry
