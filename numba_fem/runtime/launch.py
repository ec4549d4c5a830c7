"""GPU launches with their arguments packed once, and graphs of them. Numba's dispatcher costs eight times as much."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import Any

from numba_fem.runtime.device import Marker
from numba_fem.runtime.driver import Context, DriverError, api, check
from numba_fem.runtime.jit import Array
from numba_fem.runtime.packing import Packed


class _Recording(threading.local):
    graph: "Graph | None" = None


_recording = _Recording()


class GpuLaunch:
    def __init__(
        self, context: Context, function: Any, blocks: int, threads: int, shared_bytes: int, args: tuple[Any, ...]
    ) -> None:
        self._packed = Packed(args)
        self._size = ctypes.c_size_t(self._packed.nbytes)
        # The driver's "extra" list: 1 marks the parameter block, 2 its size, and 0 the end.
        self._entries = (ctypes.c_void_p * 5)(1, self._packed.address, 2, ctypes.addressof(self._size), 0)
        self._extra = ctypes.addressof(self._entries)
        self._context, self._function = context, function
        self._blocks, self._threads, self._shared_bytes = blocks, threads, shared_bytes
        self._patching = threading.Lock()

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        with self._context:
            self.enqueue(late, 0)

    def enqueue(self, late: tuple[Array, ...], stream: int) -> None:
        """The context must be current."""
        if not self._blocks:
            return
        with self._patching:
            self._packed.supply(late)
            if _recording.graph is not None:
                _recording.graph.append(self._as_node(), self)
                return
            (status,) = api.cuLaunchKernel(
                self._function, self._blocks, 1, 1, self._threads, 1, 1, self._shared_bytes, stream, 0, self._extra
            )
        if status:
            raise DriverError(status)

    def _as_node(self) -> Any:
        node = api.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._function
        node.gridDimX, node.gridDimY, node.gridDimZ = self._blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = self._threads, 1, 1
        node.sharedMemBytes = self._shared_bytes
        node.extra = self._extra
        return node


class ByDriver:
    """Does what `kernel` does with `calls(late, stream)` of the driver. A graph gets the kernel."""

    def __init__(self, context: Context, kernel: Any, calls: Callable[[tuple[Array, ...], int], None]) -> None:
        self._context, self._kernel, self._calls = context, kernel, calls

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        with self._context:
            self.enqueue(late, 0)

    def enqueue(self, late: tuple[Array, ...], stream: int) -> None:
        if _recording.graph is not None:
            self._kernel.enqueue(late, stream)
        else:
            self._calls(late, stream)


class Graph:
    """The launches that `work` makes in this thread, chained into a CUDA graph that a call replays.

    Nodes are added directly. The driver's stream capture would break whenever another thread synchronised. A step on
    the host, such as a message, ends one graph and starts the next.
    """

    def __init__(self, context: Context, work: Callable[[], None]) -> None:
        self._context = context
        self._graph: Any = None
        self._last: list[Any] = []
        self._steps: list[Any] = []  # executable graphs, and functions
        self.kept_alive: list[object] = []
        with context:
            _recording.graph = self
            try:
                work()
                self._end_graph()
            finally:
                _recording.graph = None
                if self._graph is not None:
                    api.cuGraphDestroy(self._graph)

    def append(self, node: Any, launch: GpuLaunch) -> None:
        if self._graph is None:
            self._graph, self._last = check(api.cuGraphCreate(0)), []
        self._last = [check(api.cuGraphAddKernelNode(self._graph, self._last or None, len(self._last), node))]
        self.kept_alive.append(launch)

    def append_step(self, step: Callable[[], None]) -> None:
        self._end_graph()
        self._steps.append(step)

    def _end_graph(self) -> None:
        if self._graph is not None:
            self._steps.append(check(api.cuGraphInstantiate(self._graph, 0)))
            weakref.finalize(self, api.cuGraphExecDestroy, self._steps[-1]).atexit = False
            api.cuGraphDestroy(self._graph)
            self._graph = None

    def __call__(self) -> None:
        with self._context:
            self.enqueue(0)

    def enqueue(self, stream: int) -> None:
        """The context must be current."""
        for step in self._steps:
            if callable(step):
                step()
            elif status := api.cuGraphLaunch(step, stream)[0]:
                raise DriverError(status)


class Event(Marker):
    """On the default stream. Its methods need the context to be current, as it is in `Device.on_host`."""

    def __init__(self, context: Context) -> None:
        with context:
            self._handle = check(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        weakref.finalize(self, api.cuEventDestroy, self._handle).atexit = False

    def set(self) -> bool:
        check(api.cuEventRecord(self._handle, 0))
        return False

    def wait(self) -> None:
        check(api.cuEventSynchronize(self._handle))


def between_launches(context: Context, step: Callable[[], None]) -> None:
    if _recording.graph is not None:
        _recording.graph.append_step(step)
    else:
        with context:
            step()


def is_capturing(stream: int) -> bool:
    """Whether launches are being recorded, by us or, on this stream, by another library."""
    return _recording.graph is not None or bool(stream and check(api.cuStreamIsCapturing(stream)))
