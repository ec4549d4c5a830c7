"""Work in place on a large plain host array, at the speed of the bus.

Each of the CPU's threads copies piece after piece into registered memory, has a kernel work on it there, and copies it
back. A piece is so small that it stays in the core's cache meanwhile, which spares the host's memory half of its
traffic. The interpreter is too slow for so many pieces, so the threads' loop is compiled, and calls the driver itself.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from numba_fem.runtime.compiler.intrinsics import copy_bytes
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.cuda_device import CudaDevice
from numba_fem.runtime.device.driver import api, check
from numba_fem.runtime.device.graph import CudaGraph
from numba_fem.runtime.device.launch import CudaStream
from numba_fem.runtime.host.pages import mapped
from numba_fem.runtime.lang.access import address, atomic_add, tail
from numba_fem.runtime.lang.jit import Array, emitted
from numba_fem.runtime.lang.kernel import CpuForEach

_PIECE_BYTES = 3 << 19
_MOST_THREADS = 16
_DRIVER_VERSION = 12000  # of the calls' signatures


class _DriverCalls(NamedTuple):
    context: int
    push_context: int  # this and the rest are the addresses of functions
    pop_context: int
    launch_graph: int
    wait_for_stream: int


class Relay:
    """Each thread has two stations (a buffer and a stream), and copies at one while the card works at the other.

    The constructor raises `InputError` where memory cannot be registered.
    """

    def __init__(self, device: CudaDevice, piece_bytes: int = _PIECE_BYTES) -> None:
        self._device = device
        self._piece_bytes = piece_bytes
        self._threads = min(numba.config.NUMBA_NUM_THREADS, _MOST_THREADS)
        self._buffer = mapped(2 * self._threads * piece_bytes, np.dtype(np.uint8))
        self._registered = device.registered(self._buffer)
        self._streams = [CudaStream(device.context) for _ in range(2 * self._threads)]
        self._graphs: dict[object, list[CudaGraph]] = {}
        self._lock = threading.Lock()
        self._driver = _DriverCalls(
            context=int(device.context.handle),
            push_context=_address_of(b"cuCtxPushCurrent"),
            pop_context=_address_of(b"cuCtxPopCurrent"),
            launch_graph=_address_of(b"cuGraphLaunch"),
            wait_for_stream=_address_of(b"cuStreamSynchronize"),
        )

    def run(self, work: Callable[[CudaDevice, int, np.dtype[Any]], Launch], values: NDArray[Any]) -> None:
        """Maps a contiguous array in place. work(device, size, dtype) gives a launch from one array to another."""
        key = work, values.dtype
        with self._lock:
            if key not in self._graphs:
                launch = work(self._device, self._piece_bytes // values.itemsize, values.dtype)
                self._graphs[key] = [self._graph(launch, station) for station in range(len(self._streams))]
            pairs = zip(self._graphs[key], self._streams, strict=True)
            stations = np.array([(graph.executable, stream.handle) for graph, stream in pairs], np.int64).reshape(-1)

            content = values.reshape(-1).view(np.uint8)
            taken = np.zeros(1, np.int64)
            statuses = np.zeros(self._threads, np.int64)
            CPU.run(_relay_pieces, self._threads, self._driver, stations, self._buffer, content, taken, statuses)
        check((api.CUresult(int(statuses.max())),))

    def _graph(self, launch: Launch, station: int) -> CudaGraph:
        piece = self._registered[station * self._piece_bytes : (station + 1) * self._piece_bytes]
        return CudaGraph(self._device.context, lambda: launch((piece, piece)))


def _address_of(function: bytes) -> int:
    pointer, _ = check(api.cuGetProcAddress(function, _DRIVER_VERSION, 0))
    return int(pointer)


@CpuForEach
def _relay_pieces(
    thread: int, driver: _DriverCalls, stations: Array, buffer: Array, content: Array, taken: Array, statuses: Array
) -> None:
    """`mine` and `other` are where the pieces at the two stations start, or past the end where there is none."""
    size = buffer.size // (2 * statuses.size)
    station = 2 * thread
    mine = content.size
    other = content.size
    status = _call(driver.push_context, driver.context, 0)
    if not status:
        while not status:
            graph = stations[2 * station]
            stream = stations[2 * station + 1]
            piece = tail(buffer, station * size)
            if mine < content.size:
                status = _call(driver.wait_for_stream, stream, 0)
                if status:
                    break
                _copy(tail(content, mine), piece, min(size, content.size - mine))
            mine = atomic_add(taken, 0, size)
            if mine < content.size:
                _copy(piece, tail(content, mine), min(size, content.size - mine))
                status = _call(driver.launch_graph, graph, stream)
            elif other >= content.size:
                break
            mine, other = other, mine
            station ^= 1
        _call(driver.pop_context, 0, 0)
    statuses[thread] = status


def _calling(*_: Any) -> Any:
    def emit(context: Any, builder: Any, function: Any, *args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [function.type] * 2)
        return builder.call(builder.inttoptr(function, kind.as_pointer()), args)

    return types.int32, emit


@emitted(_calling)
def _call(function: int, first: int, second: int) -> int:
    """Calls a driver function by its address. One that takes a single handle ignores the second, in its register."""
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(function)(first, second)


def _copying(target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, to: Any, of: Any, nbytes: Any) -> None:
        target_start = address(context, builder, to, target, nbytes.type(0))
        source_start = address(context, builder, of, source, nbytes.type(0))
        copy_bytes(builder, target_start, source_start, nbytes)

    return types.void, emit


@emitted(_copying)
def _copy(target: Array, source: Array, nbytes: int) -> None:
    target[:nbytes] = source[:nbytes]
