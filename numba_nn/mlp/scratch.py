"""Scratch memory for a model's intermediate results, shared by all of its batch sizes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.matrix import Matrix, padded, padded_stride, unpadded

BAND_ENTRIES = 1 << 20, 1 << 25  # on the CPU and on a GPU
_ALIGNED_ROWS = 8  # this many rows of any length are a whole number of chunks


class Scratch:
    """Named buffers that only grow. `stream_lock` orders their use across threads and streams."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.stream_lock = device.stream_lock()
        self._arrays: dict[tuple[object, np.dtype[Any]], Array] = {}
        self._outgrown: list[Array] = []  # a graph that a user has captured may still use them

    def matrix(self, name: object, rows: int, columns: int, dtype: np.dtype[Any], widest: int = 0) -> Matrix:
        """Returns a matrix in the buffer of that name. `widest` reserves space for later, wider ones at once."""
        size = rows * padded_stride(self._device, max(columns, widest), dtype)
        array = self._arrays.get((name, dtype))
        if array is None or array.size < size:
            if array is not None:
                self._outgrown.append(array)
            array = self._arrays[name, dtype] = self._device.empty(next_power_of_two(size), dtype)
            self._device.synchronize()  # the memory may be in use on the default stream until now
        return padded(self._device, array, rows, columns)

    def bands(self, rows: int, entries_per_row: int) -> Iterator[range]:
        """Splits a batch into ranges of rows that bound the memory. On the CPU, a range stays in the cache."""
        most = self._device.pick(*BAND_ENTRIES) // entries_per_row
        step = max(most - most % _ALIGNED_ROWS, _ALIGNED_ROWS)
        return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def band_of(which: int, band: range, columns: int, dtype: np.dtype[Any], on_boundary: bool) -> Matrix:
    """Returns some rows of a call's x (`which` is 0) or of its result (1)."""
    values = Placeholder(len(band) * columns, dtype, which, band.start * columns)
    return unpadded(values, len(band), columns, on_boundary)
