"""Running a sequence of GPU launches on a user's arrays, in the order of their streams."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from numba_fem.runtime.device import strided
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Program, StreamLock
from numba_fem.runtime.device.driver import Context, api, check, order_streams
from numba_fem.runtime.device.graph import Graph, MovableGraph, is_capturing
from numba_fem.runtime.device.launch import ByDriver, GpuLaunch
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.replay.watching import watch

if TYPE_CHECKING:
    from numba_fem.runtime.device.gpu import Gpu

# Replaying a graph costs the host half of what one launch does, and building it about ten launches.
_CALLS_BEFORE_A_GRAPH = 8
_ADDRESS_SETS_KEPT = 16
_CALLS_BEFORE_MOVING = 32
_LAUNCHES_WORTH_MOVING = 3
_POINTER = attrgetter("pointer")


class GpuStreamLock(StreamLock):
    """A user's stream may be gone by the next turn, so an event marks its end. The default stream pays nothing."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._ended = context.event_for(self)
        self._last = 0

    def begin(self, stream: int) -> None:
        if self._last:
            check(api.cuStreamWaitEvent(stream, self._ended, 0))
        elif stream:
            order_streams(0, stream)

    def end(self, stream: int) -> None:
        self._last = stream
        if stream:
            check(api.cuEventRecord(self._ended, stream))


class GpuProgram:
    """Calls that keep coming with the same addresses, as an iterative solver's do, replay a graph of their own.

    Those with ever new addresses share one that is moved to them.
    """

    def __init__(self, device: Gpu, launches: Sequence[GpuLaunch | ByDriver], turns: StreamLock) -> None:
        self._device = device
        self._launches = launches
        self._turns = turns
        self._by_addresses: dict[tuple[int, ...], Graph | int] = {}  # a graph, or the calls so far
        self._movable: MovableGraph | None = None
        self._calls_without_a_graph = 0

    def __call__(self, x: Array, out: Array, *more: Array) -> None:
        device = self._device
        if not (
            type(x) is type(out) is DeviceArray
            and x.strides is out.strides is None
            and x.stream == out.stream
            and not (x.is_unordered or out.is_unordered)
            and x.ordinal == out.ordinal == device.ordinal
            and (not more or all(_is_beside(array, x) for array in more))
        ):
            on_default_stream(device, self._in_place, x, out, *more)
        elif device.context.is_current():
            self._in_place(x, out, *more)
        else:
            with device.context:
                self._in_place(x, out, *more)

    def _in_place(self, *late: DeviceArray) -> None:
        stream = late[0].stream
        turns = self._turns
        with turns.lock:
            if is_capturing(stream):
                return self._enqueue(late, stream)
            turns.begin(stream)
            try:
                addresses = tuple(map(_POINTER, late))
                known = self._by_addresses.get(addresses, 0)
                if watch.current is not None:
                    self._enqueue(late, stream)
                elif isinstance(known, Graph):
                    known.enqueue(stream)
                else:
                    self._enqueue_anywhere(late, stream)
                    self._count_call(late, addresses, known)
            finally:  # after an error too, some launches may be queued
                if stream:
                    self._device.pool.used_on_other_streams = True
                turns.end(stream)

    def _enqueue(self, late: tuple[DeviceArray, ...], stream: int = 0) -> None:
        for launch in self._launches:
            launch.enqueue(late, stream)

    def _enqueue_anywhere(self, late: tuple[DeviceArray, ...], stream: int) -> None:
        self._calls_without_a_graph += 1
        if self._calls_without_a_graph == _CALLS_BEFORE_MOVING and len(self._launches) >= _LAUNCHES_WORTH_MOVING:
            self._movable = MovableGraph(self._device.context, self._launches, late)
        if self._movable is None:
            self._enqueue(late, stream)
        else:
            self._movable.move_to(late)
            self._movable.enqueue(stream)

    def _count_call(self, late: tuple[DeviceArray, ...], addresses: tuple[int, ...], earlier: int) -> None:
        self._by_addresses[addresses] = earlier + 1
        if earlier == _CALLS_BEFORE_A_GRAPH:
            self._by_addresses[addresses] = Graph(self._device.context, lambda: self._enqueue(late))
        if len(self._by_addresses) > _ADDRESS_SETS_KEPT:
            del self._by_addresses[next(iter(self._by_addresses))]


def _is_beside(array: Array, x: DeviceArray) -> bool:
    if type(array) is not DeviceArray or array.is_unordered:
        return False
    return (array.strides, array.stream, array.ordinal) == (None, x.stream, x.ordinal)


@contextmanager
def after_and_before(device: Gpu, arrays: dict[str, Array]) -> Iterator[None]:
    """Work inside, on the default stream, runs after and before that on the named arrays' own streams.

    If an array's streams are not known, the host waits for that work, and so holds the array for as long as it is read.
    """
    streams = set()
    unordered = []
    for name, array in arrays.items():
        if isinstance(array, DeviceArray):
            if array.ordinal != device.ordinal:
                raise device.elsewhere(name, array)
            streams.add(array.stream)
            if array.is_unordered:
                unordered.append(array)
    with device.context:
        if any(stream and is_capturing(stream) for stream in streams):
            raise InputError(
                "this call copies or converts an array, so a CUDA graph cannot capture it: pass contiguous device "
                "arrays of one library, in the precision of the call"
            )
        for stream in streams:
            order_streams(stream, 0)
        try:
            yield
        finally:
            for stream in streams:
                order_streams(0, stream)
            if unordered:
                device.synchronize()
            for array in unordered:  # garbage may hold the view, and JAX cannot donate an array while it is exported
                array.owner = None


def flat(device: Gpu, array: Array) -> DeviceArray:
    """On the default stream, and copied if a kernel could not read it where it is."""
    a = device.upload(array) if isinstance(array, np.ndarray) else strided.contiguous(device, array)
    return DeviceArray(a.pointer, (a.size,), a.size, a.dtype, a.ordinal, a)


def on_default_stream(device: Gpu, run: Program, x: Array, out: Array, *more: Array) -> None:
    with after_and_before(device, {"x": x, "out": out} | {f"input {i}": array for i, array in enumerate(more, 2)}):
        direct = isinstance(out, DeviceArray) and out.strides is None
        target = flat(device, out) if direct else device.empty(out.size, out.dtype)
        run(flat(device, x), target, *(flat(device, array) for array in more))
        if isinstance(out, np.ndarray):
            out[...] = device.download(target).reshape(out.shape)
        elif not direct:
            strided.copy_into(device, target, out)
