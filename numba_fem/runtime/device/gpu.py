"""A CUDA card as a device. Our own work runs on the default stream; a call on a user's arrays runs on theirs."""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.compiler.for_gpu import compiler_lock, machine_code
from numba_fem.runtime.compiler.identity import identity
from numba_fem.runtime.device import cards
from numba_fem.runtime.device.array import DeviceArray, flat_array
from numba_fem.runtime.device.base import Launch, Marker, Program, Queue, StreamLock, T
from numba_fem.runtime.device.cuda_device import CudaDevice
from numba_fem.runtime.device.driver import DEFAULT_STREAM, Context, OutOfMemory, api, attribute, check, order_streams
from numba_fem.runtime.device.graph import between_launches, captured
from numba_fem.runtime.device.launch import CudaEvent, CudaStream, DriverLaunch, GpuLaunch, LoadedKernel
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.device.pool import Allocation, Pool
from numba_fem.runtime.device.program import GpuProgram, GpuStreamLock, on_default_stream
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.pipeline import Pipeline
from numba_fem.runtime.host.registration import Registration, is_registered
from numba_fem.runtime.host.relay import Relay
from numba_fem.runtime.lang import early_start
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Kernel, Placeholder, numba_type
from numba_fem.runtime.replay import launch_hook

# The driver stages this much of unpinned memory before it returns, so the host need not wait for queued kernels.
_STAGED_BYTES = 1 << 19


class Gpu(CudaDevice):
    def __init__(self, ordinal: int) -> None:
        card = check(api.cuDeviceGet(ordinal))
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self.model, self.capability = cards.survey().cards[ordinal]
        self.multiprocessors = attribute(card, "MULTIPROCESSOR_COUNT")
        self.cache_bytes = attribute(card, "L2_CACHE_SIZE")
        self.shared_bytes = attribute(card, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.context = Context(card)
        self.pool = Pool(card, self.context)
        self.pipeline = Pipeline(self)
        self._functions: dict[object, LoadedKernel] = {}

    def pick(self, cpu: T, gpu: T) -> T:
        return gpu

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return self._array_from(self.pool.allocate, size, np.dtype(dtype))

    def shareable(self, size: int, dtype: DTypeLike) -> Array:
        return self._array_from(self.pool.allocate_plain, size, np.dtype(dtype))

    def _array_from(self, allocate: Callable[[int], Allocation], size: int, dtype: np.dtype[Any]) -> DeviceArray:
        try:
            allocation = allocate(size * dtype.itemsize)
        except OutOfMemory:
            allocation = None
        allocation = allocation or self._after_reclaiming(allocate, size * dtype.itemsize)
        return flat_array(allocation.pointer, size, dtype, self.ordinal, allocation)

    def _after_reclaiming(self, allocate: Callable[[int], Allocation], nbytes: int) -> Allocation:
        self.reclaim()
        with suppress(OutOfMemory):
            return allocate(nbytes)
        self.synchronize()  # the pool then gives back what it took for the attempt
        raise self.too_large(nbytes, "an array")

    def reclaim(self) -> None:
        gc.collect()
        self.synchronize()

    def clear(self, array: Array) -> None:
        with self.context:
            check(api.cuMemsetD8Async(array.pointer, 0, array.nbytes, DEFAULT_STREAM))

    def upload(self, array: NDArray[Any]) -> Array:
        copy = self.empty(array.size, array.dtype)
        self.overwrite(copy, array)
        return copy

    def overwrite(self, target: Array, array: NDArray[Any]) -> None:
        is_small = array.nbytes <= _STAGED_BYTES
        array = array.copy() if is_small else np.ascontiguousarray(array)  # the copy is not pinned
        if self.pipeline.is_worthwhile(array.nbytes):
            return self.pipeline.upload(array, target.pointer)
        with self.context:
            if is_small:
                check(api.cuMemcpyHtoDAsync(target.pointer, array.ctypes.data, array.nbytes, DEFAULT_STREAM))
            else:
                check(api.cuMemcpyHtoD(target.pointer, array.ctypes.data, array.nbytes))

    def download(self, array: Array) -> NDArray[Any]:
        low, high = array.byte_bounds()
        copy = np.empty(high - low, np.uint8)
        with self.context:
            order_streams(array.stream, 0)
            if self.pipeline.is_worthwhile(copy.size):
                self.pipeline.download(low, copy)
            else:
                check(api.cuMemcpyDtoH(copy.ctypes.data, low, copy.size))
        return np.ndarray(array.shape, array.dtype, buffer=copy, offset=array.pointer - low, strides=array.strides)

    def registered(self, array: NDArray[Any]) -> Array:
        registration = Registration(self.context, array)
        return DeviceArray(
            pointer=registration.pointer,
            shape=array.shape,
            size=array.size,
            dtype=array.dtype,
            ordinal=self.ordinal,
            owner=registration,
        )

    def bind(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> Launch:
        if shared_bytes > self.shared_bytes:
            raise InputError(
                f"this work needs {shared_bytes:,} bytes of shared memory per block, and {self.model} has "
                f'{self.shared_bytes:,}: use device="cpu"'
            )
        blocks, threads, args = kernel.configure(count, args, self.multiprocessors)
        packed = Packed(args)
        key = kernel, packed.layout, identity(kernel.source)
        function = self._functions.get(key)
        if function is None:
            with compiler_lock:  # or each of several threads would compile it
                if key not in self._functions:
                    self._functions[key] = self._load(kernel, tuple(numba_type(packed.layout.kinds)))
            function = self._functions[key]
        return GpuLaunch(self.context, function, blocks, threads, shared_bytes, packed)

    def _load(self, kernel: Kernel, signature: tuple[Any, ...]) -> LoadedKernel:
        code = machine_code(kernel, signature, self.capability)
        with self.context:
            module = check(api.cuModuleLoadData(code.cubin))
            handle = check(api.cuModuleGetFunction(module, code.entry.encode()))
            self.allow_shared_memory(handle)
        return LoadedKernel(
            handle=handle,
            starts_early=code.asks_early_start and cards.survey().cuda >= early_start.LEAST_DRIVER,
            cooperative=kernel.cooperative,
            name=kernel.source.__name__,
            ordinal=self.ordinal,
            code=code,
        )

    def allow_shared_memory(self, function: Any) -> int:
        """Lets a kernel have all the dynamic shared memory that its static share leaves, and gives those bytes."""
        names = api.CUfunction_attribute
        fixed = check(api.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        room = self.shared_bytes - int(fixed)
        check(api.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room))
        return room

    def zeroing(self, *late: Placeholder) -> Launch:
        """The driver's memset takes a third of a launch's time."""
        nbytes = late[-1].size * late[-1].dtype.itemsize

        def fill(arrays: tuple[Array, ...], stream: int) -> None:
            check(api.cuMemsetD8Async(arrays[-1].pointer, 0, nbytes, stream or DEFAULT_STREAM))

        return DriverLaunch(self.context, super().zeroing(*late), fill)

    def copying_spans(self, kernel: Launch, spans: Sequence[tuple[int, int]]) -> Launch:
        def copy(arrays: tuple[Array, ...], stream: int) -> None:
            source, target = (array.pointer for array in arrays)
            for start, nbytes in spans:
                check(api.cuMemcpyAsync(target, source + start, nbytes, stream))
                target += nbytes

        return DriverLaunch(self.context, kernel, copy)

    def program(self, launches: Sequence[Any], stream_lock: StreamLock | None = None) -> Program:
        return GpuProgram(self, launches, stream_lock or StreamLock())

    def stream_lock(self) -> StreamLock:
        return GpuStreamLock(self.context)

    def adapted(self, run: Program) -> Program:
        return partial(on_default_stream, self, run)

    def by_rows(self, program_for: Callable[[int], Program], rows: int, x: Array, out: Array) -> None:
        are_on_host = isinstance(x, np.ndarray) and isinstance(out, np.ndarray)
        tables = self.pipeline.as_rows(rows, x, out) if are_on_host else None
        if tables:
            x_rows, out_rows = tables
            self.pipeline.run(program_for, x_rows, out_rows)
        else:
            program_for(rows)(x, out)

    def in_place(self, work: Callable[[Any, int, np.dtype[Any]], Launch], values: Array) -> None:
        is_plain = isinstance(values, np.ndarray) and values.flags.c_contiguous
        is_large = is_plain and self.pipeline.is_worthwhile(values.nbytes)
        if is_large and launch_hook.watcher is None and not is_registered(self.context, values) and self.relay:
            self.synchronize()
            self.relay.run(work, values)
        else:
            super().in_place(work, values)

    @cached_property
    def relay(self) -> Relay | None:
        """It is made on first use, and is None where host memory cannot be registered."""
        try:
            return Relay(self)
        except InputError:
            return None

    def stream(self) -> Queue:
        return CudaStream(self.context)

    def on_host(self, step: Callable[[], object]) -> None:
        between_launches(self.context, step)

    def marker(self) -> Marker:
        return CudaEvent(self.context)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return captured(self.context, work)

    def synchronize(self, every_stream: bool = False) -> None:
        with self.context:
            check(api.cuCtxSynchronize() if every_stream else api.cuStreamSynchronize(0))

    def memory(self) -> tuple[int, int]:
        with self.context:
            free, total = check(api.cuMemGetInfo())
        return free + self.pool.bytes_idle(), total
