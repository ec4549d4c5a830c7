"""A CUDA card as a device. Our own work runs on the default stream; a call on a user's arrays runs on theirs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime import cache as disk
from numba_fem.runtime import strided, toolchain
from numba_fem.runtime.array import DeviceArray
from numba_fem.runtime.device import Device, Launch, T
from numba_fem.runtime.driver import Context, DriverError, api, attribute, check, order_streams
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import Kernel, type_of
from numba_fem.runtime.launch import GpuLaunch, Graph
from numba_fem.runtime.pool import Pool


def capability_of(card: Any) -> toolchain.Capability:
    return attribute(card, "COMPUTE_CAPABILITY_MAJOR"), attribute(card, "COMPUTE_CAPABILITY_MINOR")


class Gpu(Device):
    def __init__(self, ordinal: int) -> None:
        card = check(api.cuDeviceGet(ordinal))
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self.model = check(api.cuDeviceGetName(256, card)).partition(b"\0")[0].decode()
        self.capability = capability_of(card)
        self.multiprocessors = attribute(card, "MULTIPROCESSOR_COUNT")
        self.context = Context(card)
        self.pool = Pool(card, self.context)
        self._functions: dict[object, Any] = {}

    def pick(self, cpu: T, gpu: T) -> T:
        return gpu

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        try:
            block = self.pool.allocate(size * dtype.itemsize)
        except DriverError as error:
            if error.status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise self.too_large(size * dtype.itemsize, "an array") from None
            raise
        return DeviceArray(block.pointer, (size,), size, dtype, self.ordinal, block)

    def upload(self, array: NDArray[Any]) -> Array:
        array = np.ascontiguousarray(array)
        copy = self.empty(array.size, array.dtype)
        with self.context:
            check(api.cuMemcpyHtoD(copy.pointer, array.ctypes.data, array.nbytes))
        return copy

    def download(self, array: Array) -> NDArray[Any]:
        low, high = array.byte_bounds()
        copy = np.empty(high - low, np.uint8)
        with self.context:
            order_streams(array.stream, 0)
            check(api.cuMemcpyDtoH(copy.ctypes.data, low, copy.size))
        return np.ndarray(array.shape, array.dtype, copy, array.pointer - low, array.strides)

    def bind(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> Launch:
        blocks, args = kernel.configure(count, args)
        key = kernel, tuple(map(type_of, args))
        if key not in self._functions:
            self._functions[key] = self._load(*key)
        return GpuLaunch(self.context, self._functions[key], blocks, kernel.bounds[0], shared_bytes, args)

    def _load(self, kernel: Kernel, signature: tuple[Any, ...]) -> Any:
        module = kernel.source.__module__
        key = kernel.source.__qualname__, str(signature), kernel.bounds, self.capability, toolchain.versions()
        stored = disk.read(module, key)
        if stored is None:
            ptx = toolchain.to_ptx(kernel.on_gpu.py_func, signature, self.capability, kernel.bounds)
            stored = toolchain.entry_name(ptx).encode() + b"\0" + toolchain.to_cubin(ptx, self.capability)
            disk.write(module, key, stored)
        name, _, cubin = stored.partition(b"\0")
        with self.context:
            return check(api.cuModuleGetFunction(check(api.cuModuleLoadData(cubin)), name))

    def call(self, launches: Sequence[Any], x: Array, out: Array) -> None:
        if not (
            type(x) is type(out) is DeviceArray
            and x.strides is out.strides is None
            and x.stream == out.stream
            and x.ordinal == out.ordinal == self.ordinal
            and self.context.is_current()
        ):
            with self.context:
                self._call_with_care(launches, x, out)
            return
        for launch in launches:
            launch.enqueue((x, out), x.stream)
        if x.stream:
            self.pool.used_on_other_streams = True

    def _call_with_care(self, launches: Sequence[Launch], x: Array, out: Array) -> None:
        """Runs on the default stream, after and before the arrays' own, with copies where a kernel needs them."""
        streams = set()
        for name, array in (("x", x), ("out", out)):
            if isinstance(array, DeviceArray):
                if array.ordinal != self.ordinal:
                    raise InputError(f"{name} is on cuda:{array.ordinal}, but the operator is on {self.name}")
                streams.add(array.stream)
        for stream in streams:
            order_streams(stream, 0)
        source = self.upload(x) if isinstance(x, np.ndarray) else strided.contiguous(self, x)
        direct = isinstance(out, DeviceArray) and out.strides is None
        target = out if direct else self.empty(out.size, out.dtype)
        for launch in launches:
            launch((source, target))
        if isinstance(out, np.ndarray):
            out[...] = self.download(target).reshape(out.shape)
        elif not direct:
            strided.copy_into(self, target, out)
        for stream in streams:
            order_streams(0, stream)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return Graph(self.context, work)

    def synchronize(self) -> None:
        with self.context:
            check(api.cuStreamSynchronize(0))

    def memory(self) -> tuple[int, int]:
        with self.context:
            free, total = check(api.cuMemGetInfo())
        return free + self.pool.bytes_idle(), total
