"""Running a sequence of GPU launches on a user's arrays, in the order of their streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from numba_fem.runtime.device import strided
from numba_fem.runtime.device.array import DeviceArray, flat_array
from numba_fem.runtime.device.base import Program, StreamLock
from numba_fem.runtime.device.cuda_device import CudaDevice
from numba_fem.runtime.device.driver import Context, api, check, order_streams
from numba_fem.runtime.device.graph import CudaGraph, is_capturing
from numba_fem.runtime.device.launch import DriverLaunch, GpuLaunch
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.replay import launch_hook

# Replaying a graph costs the host half of what one launch does, and building it about ten launches.
_CALLS_BEFORE_A_GRAPH = 8
_ADDRESS_SETS_KEPT = 16
_CALLS_BEFORE_MOVING = 32
_LAUNCHES_WORTH_MOVING = 3
_POINTER = attrgetter("pointer")


class GpuStreamLock(StreamLock):
    """A user's stream may be gone by the next call, so an event marks the end of its work.

    The default stream needs no event.
    """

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


class MovableGraph(CudaGraph):
    """A graph with no step on the host, which takes other late arrays by updating the nodes that use them."""

    def __init__(self, context: Context, launches: Sequence[GpuLaunch | DriverLaunch], late: tuple[Array, ...]) -> None:
        def work() -> None:
            for launch in launches:
                launch.enqueue(late, 0)

        super().__init__(context, work)
        self._pointers = [array.pointer for array in late]
        self._nodes = [
            (launch, node)
            for launch, node in self.kernel_nodes
            if isinstance(launch, GpuLaunch) and launch.late_indices
        ]

    def _release(self, graph: Any) -> None:
        self._context.release_with(self, api.cuGraphDestroy, graph)  # its nodes name those of the executable one

    def move_to(self, late: tuple[Array, ...]) -> None:
        moved = {index for index, array in enumerate(late) if array.pointer != self._pointers[index]}
        self._pointers = [-1] * len(late)  # in case of an interrupt
        for launch, node in self._nodes:
            if launch.late_indices & moved:
                launch.repoint(self._steps[0], node, late)
        self._pointers = [array.pointer for array in late]


class GpuProgram:
    """A sequence of launches, as a function of (x, out, ...).

    Calls that keep coming with the same addresses, as an iterative solver's do, replay a graph of their own. Calls
    whose addresses keep changing share one `MovableGraph`.
    """

    def __init__(
        self, device: CudaDevice, launches: Sequence[GpuLaunch | DriverLaunch], stream_lock: StreamLock
    ) -> None:
        self._device = device
        self._launches = launches
        self._stream_lock = stream_lock
        self._by_addresses: dict[tuple[int, ...], CudaGraph | int] = {}  # a graph, or the calls so far
        self._movable: MovableGraph | None = None
        self._calls_without_a_graph = 0

    def __call__(self, x: Array, out: Array, *more: Array) -> None:
        if self.takes_in_place(x, out, *more):
            self._run_on(x, out, *more)
        else:
            on_default_stream(self._device, self._run_on, x, out, *more)

    def takes_in_place(self, x: Array, out: Array, *more: Array) -> bool:
        """Whether the arrays need no copy, and no stream has to wait for another."""
        return (
            type(x) is type(out) is DeviceArray
            and x.strides is out.strides is None
            and x.stream == out.stream
            and not (x.is_unordered or out.is_unordered)
            and x.ordinal == out.ordinal == self._device.ordinal
            and (not more or all(_is_beside(array, x) for array in more))
        )

    def _run_on(self, *late: DeviceArray) -> None:
        self.run_at(tuple(map(_POINTER, late)), late)

    def run_at(self, addresses: tuple[int, ...], like: tuple[DeviceArray, ...]) -> None:
        """Runs on the arrays at these addresses. They are otherwise `like` some that it takes in place."""
        context = self._device.context
        if not context.is_current():
            with context:
                return self.run_at(addresses, like)
        stream = like[0].stream
        stream_lock = self._stream_lock
        with stream_lock.lock:
            if is_capturing(stream):
                return self._enqueue(_moved(like, addresses), stream)
            stream_lock.begin(stream)
            try:
                known = self._by_addresses.get(addresses, 0)
                if launch_hook.watcher is not None:
                    self._enqueue(_moved(like, addresses), stream)
                elif isinstance(known, CudaGraph):
                    known.enqueue(stream)
                else:
                    late = _moved(like, addresses)
                    self._enqueue_anywhere(late, stream)
                    self._count_call(late, addresses, known)
            finally:  # after an error too, some launches may be queued
                if stream:
                    self._device.pool.used_on_other_streams = True
                stream_lock.end(stream)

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
            self._by_addresses[addresses] = CudaGraph(self._device.context, lambda: self._enqueue(late))
        if len(self._by_addresses) > _ADDRESS_SETS_KEPT:
            del self._by_addresses[next(iter(self._by_addresses))]


def at_address(like: DeviceArray, address: int) -> DeviceArray:
    """A contiguous array like another. It keeps no memory alive."""
    return DeviceArray(address, like.shape, like.size, like.dtype, like.ordinal, None, like.stream)


def _moved(arrays: tuple[DeviceArray, ...], addresses: tuple[int, ...]) -> tuple[DeviceArray, ...]:
    return arrays if tuple(map(_POINTER, arrays)) == addresses else tuple(map(at_address, arrays, addresses))


def _is_beside(array: Array, x: DeviceArray) -> bool:
    """Whether it is contiguous, and on the same card and stream as x."""
    if type(array) is not DeviceArray or array.is_unordered:
        return False
    return (array.strides, array.stream, array.ordinal) == (None, x.stream, x.ordinal)


@contextmanager
def after_and_before(device: CudaDevice, arrays: dict[str, Array]) -> Iterator[None]:
    """Orders the work inside, on the default stream, with the work on the named arrays' own streams, both ways.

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


def flat(device: CudaDevice, array: Array) -> DeviceArray:
    """The array as a flat one on the default stream. It is copied if a kernel could not read it where it is."""
    whole = device.upload(array) if isinstance(array, np.ndarray) else strided.contiguous(device, array)
    return flat_array(whole.pointer, whole.size, whole.dtype, whole.ordinal, owner=whole)


def on_default_stream(device: CudaDevice, run: Program, x: Array, out: Array, *more: Array) -> None:
    """Runs a program of flat device arrays on any arrays, with the copies and the stream ordering that they need."""
    arrays = {"x": x, "out": out} | {f"input {number}": array for number, array in enumerate(more, 2)}
    with after_and_before(device, arrays):
        direct = isinstance(out, DeviceArray) and out.strides is None
        target = flat(device, out) if direct else device.empty(out.size, out.dtype)
        run(flat(device, x), target, *(flat(device, array) for array in more))
        if isinstance(out, np.ndarray):
            out[...] = device.download(target).reshape(out.shape)
        elif not direct:
            strided.copy_into(device, target, out)
