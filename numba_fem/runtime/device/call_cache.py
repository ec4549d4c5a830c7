"""Calls whose arrays were checked before. On small ones, borrowing and checking take longer than the kernels do."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import attrgetter, methodcaller
from typing import Any

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.array_protocols import ordinal_of
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.interop import Borrowed, allocator, library_of, mark_written
from numba_fem.runtime.device.program import GpuProgram, at_address
from numba_fem.runtime.lang.chunks import CHUNK_BYTES

_CALLS_KEPT = 256

# Checked calls by `call_key`. They keep no array alive: an equal key means that the caller has an equal array.
CheckedCalls = dict[Hashable, Callable[[], None]]

# All that `borrow` finds out about some arrays: their layouts, with alignment and stream, and then their addresses.
Facts = tuple[list[Hashable], list[int]]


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


def call_key(x: Any, out: Any) -> Hashable:
    facts = facts_of([x, out])
    return facts and (*facts[0], *facts[1])


def facts_of(arrays: list[Any]) -> Facts | None:
    """The facts about device arrays of one library, in half of `borrow`'s time. Otherwise None.

    An array after the first may be None: it then has its place among the layouts, but no address.
    """
    read = _reader_for(arrays[0].__class__)
    try:
        return None if read is None else read(arrays)
    except (AttributeError, ValueError):  # one is not of that library
        return None


class CheckedCall:
    """A program with the arrays (x, out, ...) that it has run on. It repeats on any others with the same layouts.

    `out` may be the very array at one of the indices `in_place`.
    """

    def __init__(self, program: GpuProgram, x: Any, views: Sequence[DeviceArray], in_place: set[int]) -> None:
        self._program = program
        self._views = like, out, *_ = tuple(at_address(view, view.pointer) for view in views)
        self._allocate = allocator(x, like, out.shape, out.dtype)
        self._address_of = _ADDRESSES[library_of(type(x))]
        self._misalignment = out.pointer % CHUNK_BYTES
        self._inputs = [
            (index, -view.nbytes, out.nbytes, index in in_place and (view.shape, view.dtype) == (out.shape, out.dtype))
            for index, view in enumerate(views)
            if index != 1
        ]

    def into_new(self, x: Any, addresses: list[int]) -> Any:
        """Runs on inputs at these addresses, and returns the result. None means that a full call must do it."""
        out = self._allocate(x)
        address = self._address_of(out)
        if address % CHUNK_BYTES != self._misalignment:
            return None
        addresses.insert(1, address)
        self._program.run_at(tuple(addresses), self._views)
        return out

    def into(self, out: Any, addresses: list[int]) -> Any:
        """Like `into_new`, with the address of `out` in the second place."""
        for index, low, high, may_be_out in self._inputs:
            gap = addresses[index] - addresses[1]
            if low < gap < high and (gap or not may_be_out):
                return None
        mark_written(out)
        self._program.run_at(tuple(addresses), self._views)
        return out


@cache
def _reader_for(kind: type) -> Callable[[Sequence[Any]], Facts | None] | None:
    return {"torch": _of_tensors, "cupy": _of_cupy_arrays, "numba": _of_numba_arrays}.get(library_of(kind))


def _of_tensors(tensors: Sequence[Any]) -> Facts | None:
    layouts: list[Any] = []
    addresses = []
    for tensor in tensors:
        if tensor is None:
            layouts.append(None)
            continue
        if tensor.requires_grad or not tensor.is_cuda or tensor.is_neg() or not tensor.is_contiguous():
            return None
        address = tensor.data_ptr()
        ordinal = tensor.get_device()
        addresses.append(address)
        layouts += tensor.shape, tensor.dtype, ordinal, address % CHUNK_BYTES
    layouts.append(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))
    return layouts, addresses


def _of_cupy_arrays(arrays: Sequence[Any]) -> Facts | None:
    layouts: list[Any] = []
    addresses = []
    for array in arrays:
        if array is None:
            layouts.append(None)
            continue
        data = array.data
        addresses.append(data.ptr)
        layouts += array.shape, array.strides, array.dtype, data.device_id, data.ptr % CHUNK_BYTES
    layouts.append(sys.modules["cupy"].cuda.get_current_stream(data.device_id).ptr)
    return layouts, addresses


def _of_numba_arrays(arrays: Sequence[Any]) -> Facts | None:
    layouts: list[Any] = []
    addresses = []
    for array in arrays:
        if array is None:
            layouts.append(None)
            continue
        address = _numba_address(array)
        stream = int(array.stream.handle) if array.stream else 0
        addresses.append(address)
        layouts += array.shape, array.strides, array.dtype, ordinal_of(address), address % CHUNK_BYTES, stream
    return layouts, addresses


def _numba_address(array: Any) -> int:
    return array.device_ctypes_pointer.value or 0


_ADDRESSES: dict[str, Callable[[Any], int]] = {
    "torch": methodcaller("data_ptr"),
    "cupy": attrgetter("data.ptr"),
    "numba": _numba_address,
}
