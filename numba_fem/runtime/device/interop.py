"""Users' arrays: NumPy, and CuPy, PyTorch, JAX and Numba device arrays, which are borrowed without a copy.

`__cuda_array_interface__` takes several microseconds to build, and PyTorch's names no stream. So the libraries that we
know are asked directly, and `array_protocols.py` serves the rest.
"""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.compiler.nvidia import cuda
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.array_protocols import any_view, dlpack_view, host_view, ordinal_of
from numba_fem.runtime.device.choice import gpu
from numba_fem.runtime.device.driver import order_streams
from numba_fem.runtime.dtypes import bfloat16, is_bfloat16
from numba_fem.runtime.errors import InputError

Borrowed = DeviceArray | NDArray[Any]


def borrow(array: Any) -> Borrowed:
    """A view of a device array, or else a NumPy array (a view if `array` is already an array in host memory)."""
    return _borrower_for(array.__class__)(array)


def borrowed(array: Any, name: str) -> Borrowed:
    """Like `borrow`, with the argument's name in any error."""
    try:
        return borrow(array)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def to_host(array: Any) -> NDArray[Any]:
    view = borrow(array)
    return gpu(view.ordinal).download(view) if isinstance(view, DeviceArray) else view


def empty_like(array: Any, view: Borrowed, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """A contiguous array of the library and place of `array`, whose `borrow` is `view`."""
    if isinstance(view, np.ndarray):
        result = np.empty(shape, dtype)
        return _as_tensor(result) if _borrower_for(array.__class__) is _borrow_torch else result
    borrower = _borrower_for(array.__class__)
    if borrower is _borrow_torch:
        if dtype is view.dtype:
            return array.new_empty(shape)
        return array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    if borrower is _borrow_cupy:
        with array.device:
            return sys.modules["cupy"].empty(shape, dtype)
    if borrower is _borrow_jax:
        jax = sys.modules["jax"]
        (place,) = array.devices()
        with jax.enable_x64(True), jax.ensure_compile_time_eval():  # or it might give float32, or a tracer
            return jax.numpy.zeros(shape, dtype, device=place)
    device = gpu(view.ordinal)
    ours = device.empty(math.prod(shape), dtype)
    if isinstance(array, DeviceArray) and not view.stream:
        return ours.reshape(shape)
    with device.context:
        order_streams(0, view.stream)
        interface = ours.__cuda_array_interface__ | {"shape": shape, "stream": None}
        result = cuda.from_cuda_array_interface(interface, owner=ours)
        result.dtype = dtype  # the interface has no name for bfloat16
        if view.stream:
            device.pool.lend(ours.pointer)
            result.stream = array.stream if borrower is _borrow_numba else cuda.external_stream(view.stream)
    return result


def is_by_columns(matrix: Any, view: Borrowed) -> bool:
    """Whether it is in Fortran's order, and `empty_like` gives arrays whose `T` is a view, as a result then needs."""
    if isinstance(view, np.ndarray):
        return view.flags.f_contiguous
    return view.T.strides is None and _borrower_for(matrix.__class__) in (_borrow_torch, _borrow_cupy)


def allocator(array: Any, view: Borrowed, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """A quick `empty_like`, for any contiguous device array that differs from `array` only by its address."""
    if _borrower_for(array.__class__) is not _borrow_torch or dtype != view.dtype or not shape:
        return partial(empty_like, view=view, shape=shape, dtype=dtype)
    return methodcaller("new_empty", *shape)  # PyTorch takes longer to parse a tuple


def _as_tensor(array: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def mark_written(array: Any) -> None:
    """Tells PyTorch's autograd, which would otherwise take the new values for those that it saved."""
    if _borrower_for(array.__class__) is _borrow_torch:
        sys.modules["torch"].autograd.graph.increment_version(array)


def require_writeable(out: Any, view: Borrowed, x: Borrowed) -> None:
    """Refuses an `out`, borrowed as `view`, that is read-only, a list (whose `borrow` is a copy), or a part of `x`."""
    if problem := why_not_writeable(out, view):
        raise InputError(f"out must be {problem}")
    if overlap(x, view):
        raise InputError("out overlaps x: the result cannot be formed in place")


def why_not_writeable(array: Any, view: Borrowed) -> str | None:
    """The end of a sentence such as "out must be ...", or None if the array can be written through `view`."""
    if _borrower_for(array.__class__) is _borrow_jax:
        return "a writeable array, but JAX's arrays are immutable"
    strides = view.strides
    if strides and 0 in strides and _is_broadcast(view.shape, strides):
        return "a writeable array, but it is broadcast, so its entries share their memory"
    is_writeable = view.writeable if isinstance(view, DeviceArray) else _writes_through(array, view)
    return None if is_writeable else "a writeable array"


def _is_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return 0 not in shape and any(count > 1 and stride == 0 for count, stride in zip(shape, strides, strict=True))


def _writes_through(out: Any, view: NDArray[Any]) -> bool:
    return view.flags.writeable and (view is out or not view.flags.owndata)


def overlap(a: Borrowed, b: Borrowed) -> bool:
    """Whether any byte belongs to both."""
    if type(a) is DeviceArray and type(b) is DeviceArray:
        if a.strides is b.strides is None:
            return -a.size * a.dtype.itemsize < a.pointer - b.pointer < b.size * b.dtype.itemsize
        # Two columns of one matrix interleave but do not overlap. NumPy can tell, and reads no memory to do so.
        return bool(np.shares_memory(_same_addresses(a), _same_addresses(b)))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and bool(np.shares_memory(a, b))


def _same_addresses(view: DeviceArray) -> NDArray[Any]:
    """A NumPy array at the device's addresses, which must never be read."""
    return np.asarray(SimpleNamespace(__array_interface__=view.__cuda_array_interface__))


def float_type(dtype: DTypeLike | None, allowed: tuple[str, ...] = ("float32", "float64")) -> np.dtype[Any]:
    """The NumPy dtype that a `dtype=` argument means. None is float64."""
    named = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    if isinstance(named, str) and named == "bfloat16" and named in allowed:
        return bfloat16()
    try:
        chosen = np.dtype(named)
    except TypeError:
        chosen = None
    if chosen is None or chosen not in allowed:
        raise InputError(f"dtype must be {' or '.join(allowed)}, not {dtype if chosen is None else chosen}")
    return chosen


def finite_on_host(values: Any, name: str) -> NDArray[Any]:
    """A user's array of finite real numbers, from any device, as a NumPy array."""
    array = to_host(borrowed(values, name))
    if is_bfloat16(array.dtype):
        array = array.astype(np.float32)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be real numbers, not of dtype {array.dtype}")
    require_finite(array, name)
    return array


def finite_numbers(values: Any, name: str) -> NDArray[np.float64]:
    """A read-only float64 copy of a user's array of finite real numbers."""
    array = np.array(finite_on_host(values, name), np.float64, order="C")
    array.flags.writeable = False
    return array


def require_finite(array: NDArray[Any], name: str) -> None:
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name}{where or ''} is {array[tuple(where)]}; it must be finite, not NaN or infinity")


_torch_dtypes: dict[Any, np.dtype[Any]] = {}


@cache
def _borrower_for(kind: type) -> Callable[[Any], Borrowed]:
    if kind in (DeviceArray, np.ndarray):
        return lambda array: array
    by_library = {"torch": _borrow_torch, "cupy": _borrow_cupy, "jax": _borrow_jax, "numba": _borrow_numba}
    return by_library.get(library_of(kind), any_view)


def library_of(kind: type) -> str:
    """The name of the library that a class of arrays is from, if it is one that we ask directly."""
    for library, class_name in ("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array"):
        if issubclass(kind, getattr(sys.modules.get(library), class_name, ())):
            return library
    return "numba" if hasattr(kind, "__cuda_ndarray__") and not issubclass(kind, np.ndarray) else ""


# These run on every call with such an array, so they build their `DeviceArray` by position, which takes half the time.
def _borrow_torch(tensor: Any) -> Borrowed:
    if tensor.requires_grad:
        raise InputError(
            "the tensor requires gradients, which would be lost: pass tensor.detach(). For gradients through a solve, "
            "give it to a numba_fem.torch.Solve"
        )
    dtype = _torch_dtypes.get(tensor.dtype)
    if dtype is None:
        name = str(tensor.dtype).removeprefix("torch.")
        if name != "bfloat16" and not hasattr(np, name):  # `np.dtype` would also know other libraries' types
            raise InputError(f"tensors of dtype {tensor.dtype} are not supported: pass tensor.float()")
        dtype = bfloat16() if name == "bfloat16" else np.dtype(name)
        _torch_dtypes[tensor.dtype] = dtype
    if not tensor.is_cuda:
        if is_bfloat16(dtype):  # PyTorch gives NumPy only its bits
            return host_view(tensor.view(sys.modules["torch"].int16)).view(dtype)
        return host_view(tensor)
    if tensor.is_neg():
        raise InputError("the tensor is a lazily negated view: pass tensor.resolve_neg()")
    ordinal = tensor.get_device()
    strides = None
    if not tensor.is_contiguous():
        strides = tuple(step * dtype.itemsize for step in tensor.stride())
    stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)
    return DeviceArray(tensor.data_ptr(), tensor.shape, tensor.numel(), dtype, ordinal, tensor, stream, strides)


def _borrow_cupy(array: Any) -> Borrowed:
    data = array.data
    ordinal = data.device_id
    stream = sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
    strides = None if array.flags.c_contiguous else array.strides
    return DeviceArray(data.ptr, array.shape, array.size, array.dtype, ordinal, array, stream, strides)


def _borrow_numba(array: Any) -> Borrowed:
    if not hasattr(array, "gpu_data"):  # the simulator's
        return host_view(array)
    pointer = array.device_ctypes_pointer.value or 0
    stream = int(array.stream.handle) if array.stream else 0
    strides = None if array.flags["C_CONTIGUOUS"] else array.strides
    return DeviceArray(pointer, array.shape, int(array.size), array.dtype, ordinal_of(pointer), array, stream, strides)


def _borrow_jax(array: Any) -> Borrowed:
    """Its CUDA Array Interface names no stream, and its DLPack does not say that it is immutable."""
    return dlpack_view(array, read_only=True)
