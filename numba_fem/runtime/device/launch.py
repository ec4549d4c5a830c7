"""GPU launches with their arguments packed once. Numba's dispatcher costs eight times as much."""

import ctypes
import threading
import zlib
from array import array
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

from numba_fem.runtime.compiler.for_gpu import MachineCode
from numba_fem.runtime.device.base import Marker, Queue
from numba_fem.runtime.device.driver import DEFAULT_STREAM, Context, api, check
from numba_fem.runtime.device.graph import is_capturing, recording
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.replay import launch_hook
from numba_fem.runtime.replay.launch_hook import Launched


class LoadedKernel(NamedTuple):
    handle: Any
    starts_early: bool
    cooperative: bool
    name: str  # this and the rest are for a capture
    ordinal: int
    code: MachineCode


class LaunchExtra:
    """The driver's "extra" list, which names a block of arguments. `address` is valid while this object lives."""

    def __init__(self, block: int, nbytes: int) -> None:
        # 1 marks the parameter block, 2 the address of its size, and 0 the end. The size follows.
        self._entries = array("Q", (1, block, 2, 0, 0, nbytes))
        self.address = self._entries.buffer_info()[0]
        self._entries[3] = self.address + 5 * self._entries.itemsize


def launch_config(grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int, *, cooperative: bool) -> Any:
    """What cuLaunchKernelEx takes."""
    config = api.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes = shared_bytes
    if cooperative:
        together = api.CUlaunchAttribute()
        together.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        together.value.cooperative = 1
        config.attrs = [together]
        config.numAttrs = 1
    return config


class GpuLaunch:
    """A kernel with its grid and its packed arguments."""

    def __init__(
        self,
        context: Context,
        function: LoadedKernel,
        blocks: int,
        threads: int,
        shared_bytes: int,
        packed: Packed,
    ) -> None:
        self._packed = packed
        self._extra = LaunchExtra(packed.address, packed.nbytes)
        self._context = context
        self._function = function
        self._blocks = blocks
        self._threads = threads
        self._shared_bytes = shared_bytes
        self._patching = threading.Lock()

    @cached_property
    def late_indices(self) -> set[int]:
        return self._packed.late_indices

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        with self._context:
            self.enqueue(late, 0)

    def enqueue(self, late: tuple[Array, ...], stream: int) -> None:
        """Queues the launch on a stream, or adds it to the graph being recorded. The context must be current."""
        if not self._blocks:
            return
        with self._patching:
            self._packed.supply(late)
            watcher = launch_hook.watcher
            if recording.graph is not None:
                function = self._function
                recording.graph.append_kernel(self, self._as_node, function.starts_early, function.cooperative)
            elif watcher and not is_capturing(stream) and watcher.claims(self._function.name):
                with watcher.recording() as record:
                    record(self._described(), partial(self._launch, stream))
            else:
                self._launch(stream)

    def _launch(self, stream: int) -> None:
        extra = self._extra.address
        stream = stream or DEFAULT_STREAM
        if self._function.cooperative:
            return self._launch_cooperatively(stream)
        answer = api.cuLaunchKernel(
            self._function.handle, self._blocks, 1, 1, self._threads, 1, 1, self._shared_bytes, stream, 0, extra
        )
        if answer[0]:
            check(answer)

    def _launch_cooperatively(self, stream: Any) -> None:
        config = launch_config((self._blocks, 1, 1), (self._threads, 1, 1), self._shared_bytes, cooperative=True)
        config.hStream = stream
        check(api.cuLaunchKernelEx(config, self._function.handle, self._parameters.buffer_info()[0], 0))

    def _described(self) -> Launched:
        if self._function.cooperative:
            raise InputError(f"{self._function.name} cannot be captured, since its blocks wait for each other")
        code = self._function.code
        return Launched(
            ordinal=self._function.ordinal,
            entry=code.entry,
            cubin=code.cubin,
            ptx=zlib.decompress(code.zipped_ptx).decode(),
            grid=(self._blocks, 1, 1),
            block=(self._threads, 1, 1),
            shared_bytes=self._shared_bytes,
            arguments=ctypes.string_at(self._packed.address, self._packed.nbytes),
            pointers=self._packed.pointers(),
        )

    def repoint(self, graph: Any, node: Any, late: tuple[Array, ...]) -> None:
        """Points its node in an executable graph at other late arrays, from the next replay on."""
        with self._patching:
            self._packed.supply(late)
            check(api.cuGraphExecKernelNodeSetParams(graph, node, self._as_node))

    @cached_property
    def _as_node(self) -> Any:
        node = api.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._function.handle
        node.gridDimX = self._blocks
        node.gridDimY = 1
        node.gridDimZ = 1
        node.blockDimX = self._threads
        node.blockDimY = 1
        node.blockDimZ = 1
        node.sharedMemBytes = self._shared_bytes
        if self._function.cooperative:
            node.kernelParams = self._parameters.buffer_info()[0]
        else:
            node.extra = self._extra.address
        return node

    @cached_property
    def _parameters(self) -> "array[int]":
        """The address of each argument. A cooperative launch does not take them as one block."""
        return array("Q", [self._packed.address + offset for offset in self._packed.layout.offsets()])


class DriverLaunch:
    """A memset or copy that `calls(late, stream)` leaves to the driver. A graph records the equivalent `kernel`."""

    def __init__(self, context: Context, kernel: Any, calls: Callable[[tuple[Array, ...], int], None]) -> None:
        self._context = context
        self._kernel = kernel
        self._calls = calls

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        with self._context:
            self.enqueue(late, 0)

    def enqueue(self, late: tuple[Array, ...], stream: int) -> None:
        if recording.graph is not None:
            self._kernel.enqueue(late, stream)
        else:
            self._calls(late, stream)


class CudaStream(Queue):
    def __init__(self, context: Context) -> None:
        self._context = context
        with context:
            self.handle = int(check(api.cuStreamCreate(api.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        context.release_with(self, api.cuStreamDestroy, self.handle)

    def run(self, launch: GpuLaunch, late: tuple[Array, ...]) -> None:
        with self._context:
            launch.enqueue(late, self.handle)

    def wait(self) -> None:
        with self._context:
            check(api.cuStreamSynchronize(self.handle))


class CudaEvent(Marker):
    """An event on the default stream. Its methods need the context to be current, as it is in `Device.on_host`."""

    def __init__(self, context: Context) -> None:
        self._handle = context.event_for(self)

    def set(self) -> bool:
        check(api.cuEventRecord(self._handle, 0))
        return False

    def wait(self) -> None:
        check(api.cuEventSynchronize(self._handle))
