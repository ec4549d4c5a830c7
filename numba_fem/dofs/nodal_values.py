"""A field's values, which stay on the GPU that computed them until the host asks for them."""

import threading
import time
import weakref
from itertools import count
from typing import Any

import numpy as np

from numba_fem.linalg.vectors import take_rows
from numba_fem.materials.fields import Field
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.system import after_fork

_SHARE_OF_MEMORY = 1 / 16  # of a GPU, which earlier solutions may fill while another solve runs
_NEGLIGIBLE_BYTES = 1 << 24  # below this, asking for the size of the memory takes longer than a small solve

_serials = count()
_on_gpus: "weakref.WeakValueDictionary[int, NodalValues]" = weakref.WeakValueDictionary()  # the oldest first
_lock = threading.RLock()


class NodalValues:
    """Float64 values with a row per node. They never change, and no method communicates with other ranks."""

    def __init__(self, device: Device, field: Field, host: Floats | None = None) -> None:
        self.device = device
        self.field = field
        self.copy_seconds = 0.0  # spent on the download, if there has been one
        self._host = host
        self._vector: Array | None = None
        self._rows: Ints | None = None

    @classmethod
    def from_device(cls, device: Device, field: Field, vector: Array, rows: Ints | None = None) -> "NodalValues":
        """It takes over `vector`. If that has more rows than there are nodes, `rows` gives each node's."""
        values = cls(device, field)
        values._vector = vector
        values._rows = rows
        if device is CPU:
            values.leave_device()
        else:
            with _lock:
                _on_gpus[next(_serials)] = values
        return values

    @property
    def device_bytes(self) -> int:
        vector = self._vector
        return 0 if vector is None else 8 * int(vector.size)

    def on_host(self) -> Floats:
        """(nodes, components), or (nodes,) for a scalar. The first call downloads them."""
        with _lock:
            if self._host is None:
                started = time.perf_counter()
                by_row = self.device.download(self._vector).reshape(-1, *self.field.row_shape)
                self._host = by_row if self._rows is None else by_row[self._rows]
                self.copy_seconds = time.perf_counter() - started
            return self._host

    def at(self, nodes: Ints) -> Floats:
        """The rows of a few nodes, without downloading the others."""
        vector = self._vector
        if vector is None or self._host is not None or not len(nodes):
            return self.on_host()[nodes]
        rows = self.device.upload((nodes if self._rows is None else self._rows[nodes]).astype(np.int64))
        taken = take_rows(self.device, vector, rows, self.field.components)
        return self.device.download(taken).reshape(-1, *self.field.row_shape)

    def on_device(self) -> Array:
        """A flat array, which the caller must not write to."""
        vector = self._vector
        if vector is None:
            return self.device.upload(self.on_host())
        if self._rows is None:
            return vector
        rows = self.device.upload(self._rows.astype(np.int64, copy=False))
        return take_rows(self.device, vector, rows, self.field.components)

    def on(self, device: Device) -> Array:
        """As `on_device`, for any device."""
        return self.on_device() if device is self.device else device.upload(self.on_host())

    def leave_device(self) -> None:
        """Keeps only the host's copy."""
        self.on_host()
        self._vector = None

    def __reduce__(self) -> Any:
        """There may be no GPU where it is unpickled."""
        return _on_cpu, (self.field, self.on_host(), self.copy_seconds)


def _on_cpu(field: Field, host: Floats, copy_seconds: float) -> NodalValues:
    values = NodalValues(CPU, field, host)
    values.copy_seconds = copy_seconds
    return values


def make_room(device: Device) -> None:
    """Moves the oldest values to the host, until those that a program keeps fill only a small share of `device`."""
    with _lock:
        kept = [(serial, values) for serial, values in _on_gpus.items() if values.device is device]
        total = sum(values.device_bytes for _, values in kept)
        if total <= _NEGLIGIBLE_BYTES:
            return
        allowed = _SHARE_OF_MEMORY * device.memory()[1]
        for serial, values in kept:
            if total <= allowed:
                return
            total -= values.device_bytes
            values.leave_device()
            del _on_gpus[serial]


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


after_fork(_renew_lock)
