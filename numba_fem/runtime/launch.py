"""GPU launches with their arguments packed once, and graphs of them. Numba's dispatcher costs eight times as much."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import Any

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


class GpuZeroing:
    """Zeroes the last late array with the driver's memset, a third of a launch's cost. A graph gets `kernel`."""

    def __init__(self, kernel: GpuLaunch, nbytes: int) -> None:
        self._kernel, self._nbytes = kernel, nbytes

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        self._kernel(late)

    def enqueue(self, late: tuple[Array, ...], stream: int) -> None:
        if _recording.graph is not None:
            self._kernel.enqueue(late, stream)
        else:
            check(api.cuMemsetD8Async(late[-1].pointer, 0, self._nbytes, stream))


class Graph:
    """The launches that `work` makes in this thread, chained into a CUDA graph that a call replays.

    Nodes are added directly. The driver's stream capture would break whenever another thread synchronised.
    """

    def __init__(self, context: Context, work: Callable[[], None]) -> None:
        self._context = context
        self._last: list[Any] = []
        self.kept_alive: list[object] = []
        with context:
            self._graph = check(api.cuGraphCreate(0))
            _recording.graph = self
            try:
                work()
                self._executable = check(api.cuGraphInstantiate(self._graph, 0))
            finally:
                _recording.graph = None
                api.cuGraphDestroy(self._graph)
        weakref.finalize(self, api.cuGraphExecDestroy, self._executable).atexit = False

    def append(self, node: Any, launch: GpuLaunch) -> None:
        self._last = [check(api.cuGraphAddKernelNode(self._graph, self._last or None, len(self._last), node))]
        self.kept_alive.append(launch)

    def __call__(self) -> None:
        with self._context:
            self.enqueue(0)

    def enqueue(self, stream: int) -> None:
        """The context must be current."""
        (status,) = api.cuGraphLaunch(self._executable, stream)
        if status:
            raise DriverError(status)


def is_capturing(stream: int) -> bool:
    """Whether launches are being recorded, by us or, on this stream, by another library."""
    return _recording.graph is not None or bool(stream and check(api.cuStreamIsCapturing(stream)))
