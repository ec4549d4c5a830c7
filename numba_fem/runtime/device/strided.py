"""Copies between a strided device array and a flat one. All axes but the last must merge into one."""

from itertools import pairwise

from numba_fem.runtime.device.array import DeviceArray, flat_array
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array, jitable
from numba_fem.runtime.lang.kernel import ForEach

Layout = tuple[int, int, int, int]  # the first entry's place, columns, row step and column step, in entries


def contiguous(device: Device, array: DeviceArray) -> Array:
    if array.strides is None:
        return array
    flat = device.empty(array.size, array.dtype)
    span, layout = _span_and_layout(array)
    device.run(_gather, array.size, span, layout, flat)
    return flat


def copy_into(device: Device, flat: Array, array: DeviceArray) -> None:
    span, layout = _span_and_layout(array)
    device.run(_scatter, array.size, span, layout, flat)


def _span_and_layout(array: DeviceArray) -> tuple[DeviceArray, Layout]:
    """The flat array of all the memory that it spans, and where its entries lie in that."""
    assert array.strides is not None
    leading = [(count, step) for count, step in zip(array.shape[:-1], array.strides, strict=False) if count > 1]
    itemsize = array.dtype.itemsize
    splits_entries = any(step % itemsize for step in array.strides)  # as a field of a packed record may
    if splits_entries or any(outer != count * step for (_, outer), (count, step) in pairwise(leading)):
        raise InputError(f"a device array of shape {tuple(array.shape)} must be contiguous: pass a contiguous copy")

    low, high = array.byte_bounds()
    span = flat_array(low, (high - low) // itemsize, array.dtype, array.ordinal, owner=array.owner)
    first = (array.pointer - low) // itemsize
    row_step = leading[-1][1] // itemsize if leading else 0
    column_step = array.strides[-1] // itemsize
    return span, (first, array.shape[-1], row_step, column_step)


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
