"""An array in a GPU's memory, ours or borrowed."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided


class DeviceArray:
    """A view of device memory. `strides` is in bytes, or None if the array is C-contiguous.

    Work on it is queued on `stream`. If it `is_unordered`, its library may free, change or read it on streams that we
    do not know. `owner` keeps the memory alive.
    """

    __slots__ = (
        "dtype",
        "is_unordered",
        "ordinal",
        "owner",
        "pointer",
        "shape",
        "size",
        "stream",
        "strides",
        "writeable",
    )

    def __init__(
        self,
        pointer: int,
        shape: tuple[int, ...],
        size: int,
        dtype: np.dtype[Any],
        ordinal: int,
        owner: object,
        stream: int = 0,
        strides: tuple[int, ...] | None = None,
        writeable: bool = True,
        is_unordered: bool = False,
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.size = size
        self.dtype = dtype
        self.ordinal = ordinal
        self.owner = owner
        self.stream = stream
        self.strides = strides
        self.writeable = writeable
        self.is_unordered = is_unordered

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, part: slice) -> "DeviceArray":
        """A view of consecutive entries of a flat array."""
        start, stop, _ = part.indices(self.size)
        size = max(stop - start, 0)
        pointer = self.pointer + start * self.dtype.itemsize
        return flat_array(pointer, size, self.dtype, self.ordinal, self.owner, self.stream)

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        """A view of a contiguous array."""
        return DeviceArray(
            pointer=self.pointer,
            shape=shape,
            size=self.size,
            dtype=self.dtype,
            ordinal=self.ordinal,
            owner=self.owner,
            stream=self.stream,
            writeable=self.writeable,
            is_unordered=self.is_unordered,
        )

    @property
    def T(self) -> "DeviceArray":
        """A view of a matrix's transpose."""
        rows, columns = self.shape
        down, across = self.strides or (columns * self.dtype.itemsize, self.dtype.itemsize)
        view = self.reshape((columns, rows))
        is_contiguous = (across, down) == (rows * self.dtype.itemsize, self.dtype.itemsize)
        view.strides = None if is_contiguous else (across, down)
        return view

    def corner(self, shape: tuple[int, ...]) -> "DeviceArray":
        """A view of the first entries along each axis of a strided array."""
        view = self.reshape(shape)
        view.size = math.prod(shape)
        view.strides = unless_contiguous(self.strides, shape, self.dtype)
        return view

    def view(self, dtype: np.dtype[Any]) -> "DeviceArray":
        """The same bytes of a flat array, as another type."""
        return flat_array(self.pointer, self.nbytes // dtype.itemsize, dtype, self.ordinal, self.owner, self.stream)

    def byte_bounds(self) -> tuple[int, int]:
        """The first address that it touches, and the one after the last."""
        if self.strides is None:
            return self.pointer, self.pointer + self.size * self.dtype.itemsize
        reaches = [(count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(min(reach, 0) for reach in reaches)
        high = sum(max(reach, 0) for reach in reaches)
        return self.pointer + low, self.pointer + high + self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.pointer if self.size else 0, not self.writeable),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "stream": self.stream or 1,  # the interface's name for the default stream
        }


def unless_contiguous(
    strides: tuple[int, ...] | None, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[int, ...] | None:
    is_contiguous = strides is None or as_strided(np.empty(0, dtype), shape, strides).flags.c_contiguous
    return None if is_contiguous else strides


def flat_array(
    pointer: int, size: int, dtype: np.dtype[Any], ordinal: int, owner: object = None, stream: int = 0
) -> DeviceArray:
    """A contiguous array with one axis."""
    return DeviceArray(pointer, (size,), size, dtype, ordinal, owner, stream)  # keywords would double its time


def address_of(array: Any) -> int:
    """Of the first item of a `DeviceArray` or a NumPy array."""
    return int(array.pointer if isinstance(array, DeviceArray) else array.ctypes.data)
