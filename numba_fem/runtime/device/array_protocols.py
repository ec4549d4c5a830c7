"""Arrays of any library, through DLPack, the CUDA Array Interface or NumPy's protocols.

Only version 3 of the interface can name the stream that an array is used on. Any other GPU array `is_unordered`: its
library cannot be made to wait for our work, so a call on it waits for that work itself.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device import cards
from numba_fem.runtime.device.array import DeviceArray, unless_contiguous
from numba_fem.runtime.device.choice import gpu
from numba_fem.runtime.device.driver import api, check
from numba_fem.runtime.dtypes import is_bfloat16
from numba_fem.runtime.errors import InputError, first_line

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13
_DEFAULT_STREAM = 1  # as both protocols call it
_EXPORT_ERRORS = BufferError, RuntimeError, TypeError, ValueError


def is_array(value: object) -> bool:
    """Whether it has a dtype and a shape of its own, unlike a list."""
    return hasattr(value, "dtype") or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def any_view(array: Any) -> DeviceArray | NDArray[Any]:
    """A view through whichever protocol orders the work on the array best."""
    interface = None if isinstance(array, np.ndarray) else getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return dlpack_view(array)
    ordinal = _dlpack_ordinal(array)
    if ordinal is not None and interface.get("stream") is None and interface.get("mask") is None:
        _, read_only = interface["data"]
        with suppress(InputError):
            return _exported_view(array, ordinal, read_only)
    return _interface_view(array, interface)


def host_view(array: Any) -> NDArray[Any]:
    """A view of an array in host memory, or else a copy of the numbers."""
    if np.ma.is_masked(array):
        raise InputError("the array has masked entries: fill them first")
    has_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    try:
        return np.from_dlpack(array) if has_only_dlpack else np.asarray(array)
    except _EXPORT_ERRORS as error:
        raise InputError(f"not an array of numbers with rows of one length ({error})") from None


def dlpack_view(array: Any, read_only: bool = False) -> DeviceArray | NDArray[Any]:
    """A GPU array whose export fails, as one that takes no stream does, is copied to the host if its library can."""
    ordinal = _dlpack_ordinal(array)
    if ordinal is None:
        return host_view(array)
    try:
        return _exported_view(array, ordinal, read_only)
    except InputError:
        if not hasattr(array, "__array__"):
            raise
    copy = host_view(array).view()
    copy.flags.writeable = False  # a write would never reach the GPU
    return copy


def _exported_view(array: Any, ordinal: int, read_only: bool) -> DeviceArray:
    """A view through DLPack. The default stream then waits until the array's library has computed it."""
    with gpu(ordinal).context:
        from cuda.core.utils import StridedMemoryView

        try:
            exported = StridedMemoryView.from_dlpack(array, _DEFAULT_STREAM)
            dtype = exported.dtype
        except _EXPORT_ERRORS as error:
            raise InputError(f"the array cannot be taken through DLPack ({first_line(error)})") from None
    if dtype.kind not in "biufc" and not is_bfloat16(dtype):
        raise InputError(f"arrays of dtype {dtype} are not supported: convert it to float32")
    strides = tuple(step * dtype.itemsize for step in exported.strides) if exported.strides else None
    _require_aligned(exported.ptr, dtype)
    return DeviceArray(
        pointer=exported.ptr,
        shape=exported.shape,
        size=math.prod(exported.shape),
        dtype=dtype,
        ordinal=ordinal,
        owner=exported,
        strides=unless_contiguous(strides, exported.shape, dtype),
        writeable=not (read_only or exported.readonly),
        is_unordered=True,
    )


def _dlpack_ordinal(array: Any) -> int | None:
    """The GPU that holds the whole array, if it has DLPack and there is one."""
    try:
        kind, ordinal = array.__dlpack_device__()
    except (AttributeError, *_EXPORT_ERRORS):  # an array that is sharded over several GPUs is gathered on the host
        return None
    return int(ordinal) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def _interface_view(array: Any, interface: dict[str, Any]) -> DeviceArray:
    if interface.get("mask") is not None:
        raise InputError("the array has a mask: fill its masked entries first")
    pointer, read_only = interface["data"]
    shape = tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    stream = interface.get("stream")
    ordinal = ordinal_of(pointer)
    _require_aligned(pointer, dtype)
    if stream is None and interface.get("version", 0) < 3:  # any stream may still be writing it
        gpu(ordinal).synchronize(every_stream=True)
    return DeviceArray(
        pointer=pointer,
        shape=shape,
        size=math.prod(shape),
        dtype=dtype,
        ordinal=ordinal,
        owner=array,
        stream=0 if stream in (None, _DEFAULT_STREAM) else stream,
        strides=unless_contiguous(interface.get("strides"), shape, dtype),
        writeable=not read_only,
        is_unordered=stream is None,
    )


def _require_aligned(pointer: int, dtype: np.dtype[Any]) -> None:
    if pointer % dtype.alignment:  # a kernel's fault would end this process's use of the GPU
        raise InputError(f"the array's address is not a multiple of {dtype.alignment}, as {dtype} needs: pass a copy")


def ordinal_of(pointer: int) -> int:
    """The number of the GPU that holds this address."""
    if len(cards.survey().cards) <= 1 or not pointer:
        return 0
    return int(check(api.cuPointerGetAttribute(api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)))
