"""Doubling an array in place: the simplest work that reads and writes every byte."""

from functools import cache
from typing import Any, TypeVar

import numpy as np

from numba_fem.runtime.compiler.nvidia import cuda
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike, get_device, gpu
from numba_fem.runtime.device.interop import borrow, mark_written, why_not_writeable
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Kernel, Placeholder
from numba_fem.runtime.lang.reals import load_real, store_real

B = TypeVar("B")

_THREADS = 256
_BLOCKS_PER_MULTIPROCESSOR = 8
_ITEMS_PER_SHARE = 1 << 18  # on the CPU

# The bits of float16.
_SIGN = 0x8000
_INFINITY = 0x7C00
_LEAST_NORMAL = 0x0400


def double(buffer: B, *, device: DeviceLike = None) -> B:
    """Doubles a `HostBuffer` or an array in place, and returns it. Integers wrap around, as unsigned ones do in C.

    Host memory holds the result on return. On a device array the work is queued on its stream.

    >>> double(np.array([3, 2**63 + 1], np.uint64)).tolist()
    [6, 2]
    """
    view = borrow(buffer.device_array if isinstance(buffer, HostBuffer) else buffer)
    if view.dtype.kind not in "iufc" or view.dtype.char in "gG" or not view.dtype.isnative:
        raise InputError(f"double takes integers, reals and complex numbers of up to 64 bits a part, not {view.dtype}")
    if problem := why_not_writeable(view if isinstance(buffer, HostBuffer) else buffer, view):
        raise InputError(f"double works in place, so it takes a HostBuffer or {problem}")

    home: Device | None = None
    if isinstance(view, DeviceArray):
        home = gpu(view.ordinal)
    elif isinstance(buffer, HostBuffer):
        home = buffer.device
    on = home if home and device is None else get_device(device)
    if home and on is not home:
        raise InputError(f"the buffer is on {home}, but the work is on {on}")

    if isinstance(buffer, HostBuffer):
        on.synchronize(every_stream=True)
    if isinstance(view, np.ndarray):
        view = view.transpose(np.argsort(view.strides)[::-1])  # in the order of its memory
    mark_written(buffer)
    if view.size:
        on.in_place(doubling, view)
    if isinstance(buffer, HostBuffer):
        on.synchronize()
    return buffer


def doubling(device: Device, size: int, dtype: np.dtype[Any]) -> Launch:
    """A launch that writes twice its first late array to its second, which may be the same array."""
    if dtype.kind == "c":
        size *= 2
        dtype = np.finfo(dtype).dtype
    if dtype.kind == "i":  # signed sums must not overflow in LLVM
        dtype = np.dtype(f"u{dtype.itemsize}")
    is_half = dtype == np.float16  # which a kernel cannot tell from uint16
    blocks = min(-(-size // _THREADS), _BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
    shares = -(-size // _ITEMS_PER_SHARE)
    on_cpu: tuple[Kernel, int] = _on_cpu(is_half), shares
    kernel, count = device.pick(cpu=on_cpu, gpu=(_on_gpu(is_half), blocks))
    return device.bind(kernel, count, Placeholder(size, dtype, which=0), Placeholder(size, dtype, which=1))


@cache
def _on_gpu(is_half: bool) -> Blocks:
    @cuda.jit
    def double_items(x: Array, out: Array) -> None:
        for index in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            if is_half:
                value = load_real(x, index)
                store_real(out, index, value + value)
            else:
                out[index] = x[index] + x[index]

    return Blocks(double_items, (_THREADS,))


@cache
def _on_cpu(is_half: bool) -> ForEach:
    def double_share(share: int, x: Array, out: Array) -> None:
        first = share * _ITEMS_PER_SHARE
        for index in range(np.uint64(first), np.uint64(min(first + _ITEMS_PER_SHARE, x.size))):
            if is_half:
                bits = int64(x[index])
                size = bits & ~_SIGN
                doubled = min(size + min(size, _LEAST_NORMAL), _INFINITY)  # a normal number's exponent goes up by one
                out[index] = bits & _SIGN | max(doubled, size)  # NaN stays
            else:
                out[index] = x[index] + x[index]

    return CpuForEach(double_share)
