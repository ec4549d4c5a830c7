"""Host memory that is registered with the driver, so that the host and kernels see the same bytes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.pages import mapped
from numba_fem.runtime.lang.jit import Array


class HostBuffer:
    """`source` is the shape of new, zeroed, page-aligned memory of `dtype` (float64), or a NumPy array to register.

    `array` is the host's view and `device_array` a kernel's. On the CPU both are plain memory. `close`, or the end of
    a `with` block, waits for the `device`, unregisters the memory and unmaps it, and the buffer is then `closed`. A
    view that is still held delays the last steps until it goes, so it is never left dangling.

    >>> with HostBuffer((2, 3), np.uint64, device="cpu") as buffer:
    ...     buffer.array[1] = 7
    ...     buffer.device_array.tolist()
    [[0, 0, 0], [7, 7, 7]]
    """

    def __init__(
        self, source: int | Sequence[int] | NDArray[Any], dtype: DTypeLike | None = None, *, device: DeviceLike = None
    ) -> None:
        self.device = get_device(device)
        array = _checked(source, dtype) if isinstance(source, np.ndarray) else _mapped(source, _plain(dtype))
        self._views: tuple[NDArray[Any], Array] | None = array, self.device.registered(array)

    @property
    def array(self) -> NDArray[Any]:
        return self._open()[0]

    @property
    def device_array(self) -> Array:
        """On a GPU, Numba kernels, CuPy and PyTorch take it through `__cuda_array_interface__`."""
        return self._open()[1]

    @property
    def closed(self) -> bool:
        return self._views is None

    def close(self) -> None:
        if self._views is not None:
            try:
                self.device.synchronize(every_stream=True)
            finally:
                self._views = None  # the registration holds the memory, so it ends first

    def _open(self) -> tuple[NDArray[Any], Array]:
        if self._views is None:
            raise InputError("this HostBuffer is closed")
        return self._views

    def __enter__(self) -> "HostBuffer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a HostBuffer cannot be copied or pickled: use its array")

    def __repr__(self) -> str:
        if self.closed:
            return "<HostBuffer: closed>"
        return f"<HostBuffer: {self.array.shape} {self.array.dtype}, on {self.device}>"


def _plain(dtype: DTypeLike | None) -> np.dtype[Any]:
    try:
        chosen = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{dtype!r} is not a dtype") from None
    if chosen.kind not in "biufc" or not chosen.isnative:
        raise InputError(f"a HostBuffer holds numbers in this machine's byte order, not dtype {chosen}")
    return chosen


def _checked(array: NDArray[Any], dtype: DTypeLike | None) -> NDArray[Any]:
    own = _plain(array.dtype)
    if dtype is not None and own != _plain(dtype):
        raise InputError(f"the array has dtype {array.dtype}, not {dtype}: a HostBuffer shares its bytes")
    if not array.flags.writeable:
        raise InputError("the array is read-only, and kernels could write to it: register a copy")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError("the array must be C-contiguous and aligned: register a copy")
    return array


def _mapped(shape: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        counts = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        counts = (-1,)
    if not all(0 <= count < 2**56 for count in counts):
        raise InputError(f"a HostBuffer takes a shape or a NumPy array, not {shape!r}")
    size = math.prod(counts)
    CPU.require(size * dtype.itemsize, "a HostBuffer")
    try:
        return mapped(size, dtype).reshape(counts)
    except OSError:
        raise CPU.too_large(size * dtype.itemsize, "a HostBuffer") from None
