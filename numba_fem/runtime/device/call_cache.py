"""Calls whose arrays were checked before. On small ones, borrowing and checking take longer than the kernels do."""

import sys
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.array_protocols import ordinal_of
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.interop import Borrowed, library_of

_CALLS_KEPT = 256


class Repeats(dict[Hashable, Callable[[], None]]):
    """Checked calls by `call_key`. It keeps no array alive: an equal key means that the caller holds an equal array."""

    def keep(self, key: Hashable, program: Program, x: Borrowed, out: Borrowed) -> None:
        """Remembers a call. `x` and `out` must be new from `borrow`, since they lose their owners."""
        if type(x) is DeviceArray and type(out) is DeviceArray and x.strides is out.strides is None:
            if len(self) >= _CALLS_KEPT:
                self.clear()
            x.owner = None
            out.owner = None
            self[key] = partial(program, x, out)


def call_key(x: Any, out: Any) -> Hashable:
    """All that `borrow` finds out about two contiguous device arrays of one kind, in half its time. Otherwise None."""
    facts = _facts_for(x.__class__) if type(out) is type(x) else None
    return None if facts is None else facts(x, out)


@cache
def _facts_for(kind: type) -> Callable[[Any, Any], Hashable] | None:
    return {"torch": _of_tensors, "cupy": _of_cupy_arrays, "numba": _of_numba_arrays}.get(library_of(kind))


def _of_tensors(x: Any, out: Any) -> Hashable:
    if x.requires_grad or out.requires_grad or not (x.is_cuda and x.is_contiguous() and out.is_contiguous()):
        return None
    ordinal = x.get_device()
    stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)
    return x.data_ptr(), x.shape, x.dtype, ordinal, stream, out.data_ptr(), out.shape, out.dtype, out.get_device()


def _of_cupy_arrays(x: Any, out: Any) -> Hashable:
    x_data = x.data
    out_data = out.data
    stream = sys.modules["cupy"].cuda.get_current_stream(x_data.device_id).ptr
    of_x = x_data.ptr, x.shape, x.strides, x.dtype, x_data.device_id
    of_out = out_data.ptr, out.shape, out.strides, out.dtype, out_data.device_id
    return of_x, of_out, stream


def _of_numba_arrays(x: Any, out: Any) -> Hashable:
    return (_of_numba_array(x), _of_numba_array(out)) if hasattr(x, "gpu_data") else None


def _of_numba_array(array: Any) -> Hashable:
    pointer = array.device_ctypes_pointer.value
    stream = int(array.stream.handle) if array.stream else 0
    return pointer, ordinal_of(pointer), array.shape, array.strides, array.dtype, stream
