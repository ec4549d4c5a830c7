"""Copies between a strided device array and a flat one. All axes but its last must step as one."""

from itertools import pairwise
from typing import Any

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array, jitable
from numba_fem.runtime.lang.kernel import ForEach

Layout = tuple[int, int, int, int]  # the first entry's place, columns, row step and column step, in entries


def contiguous(device: Device, array: DeviceArray) -> Array:
    if array.strides is None:
        return array
    flat = device.empty(array.size, array.dtype)
    device.run(_gather, array.size, *_span_and_layout(array), flat)
    return flat


def copy_into(device: Device, flat: Array, array: DeviceArray) -> None:
    device.run(_scatter, array.size, *_span_and_layout(array), flat)


def _span_and_layout(array: DeviceArray) -> tuple[Any, ...]:
    assert array.strides is not None
    leading = [(count, step) for count, step in zip(array.shape[:-1], array.strides, strict=False) if count > 1]
    itemsize = array.dtype.itemsize
    splits_entries = any(step % itemsize for step in array.strides)  # as a field of a packed record may
    if splits_entries or any(outer != count * step for (_, outer), (count, step) in pairwise(leading)):
        raise InputError(f"a device array of shape {tuple(array.shape)} must be contiguous: pass a contiguous copy")
    low, high = array.byte_bounds()
    size = (high - low) // itemsize
    span = DeviceArray(low, (size,), size, array.dtype, array.ordinal, array.owner)
    steps = leading[-1][1] // itemsize if leading else 0, array.strides[-1] // itemsize
    return span, ((array.pointer - low) // itemsize, array.shape[-1], *steps)


@jitable
def _place(index: int, layout: Layout) -> int:
    first, columns, row_step, column_step = layout
    return first + index // columns * row_step + index % columns * column_step


@ForEach
def _gather(index: int, span: Array, layout: Layout, flat: Array) -> None:
    flat[index] = span[_place(index, layout)]


@ForEach
def _scatter(index: int, span: Array, layout: Layout, flat: Array) -> None:
    span[_place(index, layout)] = flat[index]
