"""Calls whose arrays were checked before. On small ones, borrowing and checking take longer than the kernels do."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from types import NoneType
from typing import Any

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.array_protocols import ordinal_of
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.interop import Borrowed, empty_like, library_of, mark_written
from numba_fem.runtime.device.program import GpuProgram, at_address
from numba_fem.runtime.lang.chunks import CHUNK_BYTES

_CALLS_KEPT = 256

# Checked calls by `call_key`. They keep no array alive: an equal key means that the caller has an equal array.
CheckedCalls = dict[Hashable, Callable[[], None]]

# All that `borrow` finds out about some arrays: their layouts, with alignment and stream, and then their addresses.
Facts = tuple[Hashable, tuple[int, ...]]


def keep_call(calls: CheckedCalls, key: Hashable, program: Program, x: Borrowed, out: Borrowed) -> None:
    """Remembers a call. `x` and `out` must be new from `borrow`, since they lose their owners."""
    if type(x) is DeviceArray and type(out) is DeviceArray and x.strides is out.strides is None:
        x.owner = None
        out.owner = None
        keep(calls, key, partial(program, x, out))


def keep(calls: dict[Hashable, Any], key: Hashable, call: object) -> None:
    if len(calls) >= _CALLS_KEPT:
        calls.clear()
    calls[key] = call


def call_key(*arrays: Any) -> Facts | None:
    """The facts about device arrays of one library, in half of `borrow`'s time. Otherwise None.

    An array that is None has its place among the layouts, but no address.
    """
    kinds = tuple(map(type, arrays))
    read = _reader_for(kinds)
    return None if read is None else read(arrays, [kinds])


class CheckedCall:
    """A program with the arrays (x, out, ...) that it has run on. It repeats on any others with the same layouts.

    `out` may be the very array at one of the indices `in_place`.
    """

    def __init__(self, program: GpuProgram, x: Any, views: Sequence[DeviceArray], in_place: set[int]) -> None:
        self._program = program
        self._views = tuple(at_address(view, view.pointer) for view in views)
        self._address_of = _ADDRESSES[library_of(type(x))]
        out = views[1]
        self._inputs = [
            (index, view.nbytes, index in in_place and (view.shape, view.dtype) == (out.shape, out.dtype))
            for index, view in enumerate(views)
            if index != 1
        ]

    def into_new(self, x: Any, addresses: tuple[int, ...]) -> Any:
        """Runs on inputs at these addresses, and returns the result. None means that a full call must do it."""
        like, result = self._views[:2]
        out = empty_like(x, like, result.shape, result.dtype)
        address = self._address_of(out)
        if (address - result.pointer) % CHUNK_BYTES:
            return None
        self._program.run_at((addresses[0], address, *addresses[1:]), self._views)
        return out

    def into(self, out: Any, addresses: tuple[int, ...]) -> Any:
        """Like `into_new`, with the address of `out` in the second place."""
        out_bytes = self._views[1].nbytes
        for index, nbytes, may_be_out in self._inputs:
            gap = addresses[index] - addresses[1]
            if -nbytes < gap < out_bytes and (gap or not may_be_out):
                return None
        mark_written(out)
        self._program.run_at(addresses, self._views)
        return out


_Reader = Callable[[Sequence[Any], list[Any]], Facts | None]


@cache
def _reader_for(kinds: tuple[type, ...]) -> _Reader | None:
    libraries = {library_of(kind) for kind in kinds if kind is not NoneType}
    readers = {"torch": _of_tensors, "cupy": _of_cupy_arrays, "numba": _of_numba_arrays}
    return readers.get(libraries.pop()) if len(libraries) == 1 else None


def _of_tensors(tensors: Sequence[Any], layouts: list[Any]) -> Facts | None:
    addresses = []
    for tensor in tensors:
        if tensor is not None:
            if tensor.requires_grad or not tensor.is_cuda or tensor.is_neg() or not tensor.is_contiguous():
                return None
            address = tensor.data_ptr()
            ordinal = tensor.get_device()
            addresses.append(address)
            layouts += tensor.shape, tensor.dtype, ordinal, address % CHUNK_BYTES
    layouts.append(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))
    return tuple(layouts), tuple(addresses)


def _of_cupy_arrays(arrays: Sequence[Any], layouts: list[Any]) -> Facts | None:
    addresses = []
    for array in arrays:
        if array is not None:
            data = array.data
            addresses.append(data.ptr)
            layouts += array.shape, array.strides, array.dtype, data.device_id, data.ptr % CHUNK_BYTES
    layouts.append(sys.modules["cupy"].cuda.get_current_stream(data.device_id).ptr)
    return tuple(layouts), tuple(addresses)


def _of_numba_arrays(arrays: Sequence[Any], layouts: list[Any]) -> Facts | None:
    addresses = []
    for array in arrays:
        if array is not None:
            if not hasattr(array, "gpu_data"):  # the simulator's
                return None
            address = _ADDRESSES["numba"](array)
            stream = int(array.stream.handle) if array.stream else 0
            addresses.append(address)
            layouts += array.shape, array.strides, array.dtype, ordinal_of(address), address % CHUNK_BYTES, stream
    return tuple(layouts), tuple(addresses)


_ADDRESSES: dict[str, Callable[[Any], int]] = {
    "torch": lambda tensor: tensor.data_ptr(),
    "cupy": lambda array: array.data.ptr,
    "numba": lambda array: array.device_ctypes_pointer.value or 0,
}
