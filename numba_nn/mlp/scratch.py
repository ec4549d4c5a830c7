"""Room for a model's intermediate results, shared by all of its batch sizes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder
from numba_nn.ops.fragments import power_of_two_from
from numba_nn.ops.matrix import Matrix, padded, padded_stride, tight

_BAND_ENTRIES = 1 << 20, 1 << 25  # on the CPU and on a GPU
_ALIGNED_ROWS = 8  # this many rows of any length are a whole number of chunks


class Scratch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.turns = device.stream_lock()
        self._arrays: dict[tuple[object, np.dtype[Any]], Array] = {}
        self._outgrown: list[Array] = []  # a graph that a user has captured may still name them

    def matrix(self, name: object, rows: int, columns: int, dtype: np.dtype[Any], widest: int = 0) -> Matrix:
        """Matrices of one name share their memory. `widest` makes room for later ones at once."""
        size = rows * padded_stride(self._device, max(columns, widest), dtype)
        array = self._arrays.get((name, dtype))
        if array is None or array.size < size:
            self._outgrown += [] if array is None else [array]
            array = self._arrays[name, dtype] = self._device.empty(power_of_two_from(size), dtype)
            self._device.synchronize()  # the memory may be in use on the default stream until now
        return padded(self._device, array, rows, columns)

    def bands(self, rows: int, entries_a_row: int) -> Iterator[range]:
        """Parts of a batch that bound the memory. On the CPU they stay in its cache."""
        most = self._device.pick(*_BAND_ENTRIES) // entries_a_row
        step = max(most - most % _ALIGNED_ROWS, _ALIGNED_ROWS)
        return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def band_of(which: int, band: range, columns: int, dtype: np.dtype[Any], on_boundary: bool) -> Matrix:
    """Rows of a call's x (0) or result (1)."""
    return tight(Placeholder(len(band) * columns, dtype, which, band.start * columns), len(band), columns, on_boundary)
