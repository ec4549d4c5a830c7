"""Running a sequence of GPU launches on a user's arrays, in the order of their streams."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from numba_fem.runtime import strided
from numba_fem.runtime.array import DeviceArray
from numba_fem.runtime.device import Program
from numba_fem.runtime.driver import order_streams
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Array
from numba_fem.runtime.launch import GpuLaunch, GpuZeroing, Graph, is_capturing

if TYPE_CHECKING:
    from numba_fem.runtime.gpu import Gpu

# Replaying a graph costs the host half of what one launch does, and building it about ten launches.
_CALLS_BEFORE_A_GRAPH = 8
_ADDRESS_PAIRS_KEPT = 16


class GpuProgram:
    """Calls that keep coming with the same two addresses, as an iterative solver's do, replay a graph."""

    def __init__(self, device: Gpu, launches: Sequence[GpuLaunch | GpuZeroing]) -> None:
        self._device, self._launches = device, launches
        self._by_addresses: dict[tuple[int, int], Graph | int] = {}  # a graph, or the calls so far
        self._lock = threading.Lock()

    def __call__(self, x: Array, out: Array) -> None:
        device = self._device
        if not (
            type(x) is type(out) is DeviceArray
            and x.strides is out.strides is None
            and x.stream == out.stream
            and x.ordinal == out.ordinal == device.ordinal
        ):
            on_default_stream(device, self._enqueue, x, out)
        elif device.context.is_current():
            self._in_place(x, out)
        else:
            with device.context:
                self._in_place(x, out)

    def _in_place(self, x: DeviceArray, out: DeviceArray) -> None:
        stream = x.stream
        with self._lock:
            known = None if is_capturing(stream) else self._by_addresses.get((x.pointer, out.pointer), 0)
            if type(known) is Graph:
                known.enqueue(stream)
            else:
                self._enqueue(x, out, stream)
                if type(known) is int:
                    self._count_call(x, out, known)
        if stream:
            self._device.pool.used_on_other_streams = True

    def _enqueue(self, x: DeviceArray, out: DeviceArray, stream: int = 0) -> None:
        for launch in self._launches:
            launch.enqueue((x, out), stream)

    def _count_call(self, x: DeviceArray, out: DeviceArray, earlier: int) -> None:
        key = x.pointer, out.pointer
        self._by_addresses[key] = earlier + 1
        if earlier == _CALLS_BEFORE_A_GRAPH:
            self._by_addresses[key] = Graph(self._device.context, lambda: self._enqueue(x, out))
        if len(self._by_addresses) > _ADDRESS_PAIRS_KEPT:
            del self._by_addresses[next(iter(self._by_addresses))]


def on_default_stream(device: Gpu, run: Program, x: Array, out: Array) -> None:
    """Runs after and before the arrays' own streams, with copies where a kernel needs them."""
    streams = set()
    for name, array in (("x", x), ("out", out)):
        if isinstance(array, DeviceArray):
            if array.ordinal != device.ordinal:
                raise InputError(f"{name} is on cuda:{array.ordinal}, but the operator is on {device}")
            streams.add(array.stream)
    with device.context:
        for stream in streams:
            order_streams(stream, 0)
        source = device.upload(x) if isinstance(x, np.ndarray) else strided.contiguous(device, x)
        direct = isinstance(out, DeviceArray) and out.strides is None
        target = out if direct else device.empty(out.size, out.dtype)
        run(*(DeviceArray(a.pointer, (a.size,), a.size, a.dtype, a.ordinal, a) for a in (source, target)))
        if isinstance(out, np.ndarray):
            out[...] = device.download(target).reshape(out.shape)
        elif not direct:
            strided.copy_into(device, target, out)
        for stream in streams:
            order_streams(0, stream)
