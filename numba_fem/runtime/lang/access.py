"""How kernels move Vecs in and out of flat arrays. Widths must be constants, and no index wraps around."""

import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import data_pointer, with_data_pointer
from numba_fem.runtime.lang.jit import Array, Vec, emitted, targets_gpu
from numba_fem.runtime.lang.vec import VecType, as_vec, pack, unpack

_simulated_atomics = threading.Lock()
_ZERO = ir.IntType(64)(0)


def address(context: Any, builder: Any, array: Any, kind: Any, index: Any, width: int = 1) -> Any:
    """A pointer to array[index * width]. A 32-bit index counts as unsigned."""
    wide = builder.zext(index, ir.IntType(64))
    data = data_pointer(context, builder, array, kind)
    return builder.gep(data, [builder.mul(wide, wide.type(width))], inbounds=True)


def _slots(builder: Any, first: Any, count: int) -> list[Any]:
    return [builder.gep(first, [ir.IntType(64)(offset)], inbounds=True) for offset in range(count)]


def _tail(array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        return with_data_pointer(context, builder, values, array, address(context, builder, values, array, at))

    return array, emit


@emitted(_tail)
def tail(array: Array, start: int) -> Array:
    """array[start:], but with its old size, which the functions here never read. `start` may need 64 bits."""
    return array[int(start) :]


def _pointer_to(array: Any) -> Any:
    return types.CPointer(array.dtype), lambda context, builder, values: address(context, builder, values, array, _ZERO)


@emitted(_pointer_to)
def pointer_to(array: Array) -> Array:
    """The start of a contiguous array, as `scratch` gives it: it has no size, and no index wraps around."""
    return array


def _load(array: Any, row: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    count = width.literal_value

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        first = address(context, builder, values, array, at, count)
        return pack(builder, [builder.load(slot) for slot in _slots(builder, first, count)])

    return VecType(array.dtype, count), emit


@emitted(_load)
def load(array: Array, row: int, width: int) -> Vec:
    """Row `row` of a flat array that is read as rows of `width`."""
    return as_vec([array[int(row) * width + offset] for offset in range(width)])


def _store(array: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, packed: Any) -> None:
        slots = _slots(builder, address(context, builder, values, array, at, vector.width), vector.width)
        for slot, item in zip(slots, unpack(builder, packed), strict=True):
            builder.store(context.cast(builder, item, vector.item, array.dtype), slot)

    return types.void, emit


@emitted(_store)
def store(array: Array, row: int, vector: Vec) -> None:
    for offset, item in enumerate(vector):
        array[int(row) * len(vector) + offset] = item


def _load_spaced(array: Any, first: Any, width: Any, spacing: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any, step: Any) -> Any:
        start = address(context, builder, values, array, at)
        return pack(builder, [builder.load(slot) for slot in _spaced_slots(builder, start, width.literal_value, step)])

    return VecType(array.dtype, width.literal_value), emit


@emitted(_load_spaced)
def load_spaced(array: Array, first: int, width: int, spacing: int) -> Vec:
    """`width` entries from `first` on, which lie `spacing` apart."""
    return as_vec([array[int(first) + offset * spacing] for offset in range(width)])


def _store_spaced(array: Any, first: Any, vector: Any, spacing: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, packed: Any, step: Any) -> None:
        slots = _spaced_slots(builder, address(context, builder, values, array, at), vector.width, step)
        for slot, item in zip(slots, unpack(builder, packed), strict=True):
            builder.store(item, slot)

    return types.void, emit


@emitted(_store_spaced)
def store_spaced(array: Array, first: int, vector: Vec, spacing: int) -> None:
    for offset, item in enumerate(vector):
        array[int(first) + offset * spacing] = item


def _spaced_slots(builder: Any, first: Any, count: int, spacing: Any) -> list[Any]:
    return [builder.gep(first, [builder.mul(spacing, spacing.type(offset))], inbounds=True) for offset in range(count)]


def padded_width(width: int, itemsize: int) -> int:
    """The length of a padded row: three float32 take the room of four, to move in one 16-byte access."""
    return 4 if width * itemsize == 12 else width


def _padded_row(context: Any, builder: Any, values: Any, array: Any, at: Any, width: int) -> tuple[Any, int]:
    itemsize = array.dtype.bitwidth // 8
    stride = padded_width(width, itemsize)
    first = address(context, builder, values, array, at, stride)
    row_bytes = stride * itemsize
    if row_bytes not in (8, 16):
        return first, 0
    return builder.bitcast(first, ir.VectorType(context.get_data_type(array.dtype), stride).as_pointer()), row_bytes


def _load_padded(array: Any, row: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    count = width.literal_value

    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any) -> Any:
        pointer, alignment = _padded_row(context, builder, values, array, at, count)
        if not alignment:
            return pack(builder, [builder.load(slot) for slot in _slots(builder, pointer, count)])
        whole = builder.load(pointer, align=alignment)
        return pack(builder, [builder.extract_element(whole, ir.IntType(32)(index)) for index in range(count)])

    return VecType(array.dtype, count), emit


@emitted(_load_padded)
def load_padded(array: Array, row: int, width: int) -> Vec:
    """Like `load`, for an array of ours that starts on a 16-byte boundary and has rows of `padded_width`."""
    return load(array, row, padded_width(width, array[0].itemsize))[:width]


def _store_padded(array: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, packed: Any) -> None:
        pointer, alignment = _padded_row(context, builder, values, array, at, vector.width)
        items = [context.cast(builder, item, vector.item, array.dtype) for item in unpack(builder, packed)]
        if not alignment:
            for slot, item in zip(_slots(builder, pointer, vector.width), items, strict=True):
                builder.store(item, slot)
            return
        whole = pointer.type.pointee(None)
        for index, item in enumerate(items):
            whole = builder.insert_element(whole, item, ir.IntType(32)(index))
        builder.store(whole, pointer, align=alignment)

    return types.void, emit


@emitted(_store_padded)
def store_padded(array: Array, row: int, vector: Vec) -> None:
    store(array, row, np.pad(vector, (0, padded_width(len(vector), array[0].itemsize) - len(vector))))


def _atomic_add(array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, amount: Any) -> Any:
        slot = address(context, builder, values, array, at)
        amount = context.cast(builder, amount, value, array.dtype)
        if isinstance(array.dtype, types.Integer):
            return builder.atomic_rmw("add", slot, amount, "monotonic")
        if not targets_gpu(context):
            builder.atomic_rmw("fadd", slot, amount, "monotonic")
            return None
        suffix = f"f{array.dtype.bitwidth}"
        register = "f" if array.dtype == types.float32 else "d"
        signature = ir.FunctionType(ir.VoidType(), [slot.type, amount.type])
        builder.asm(signature, f"red.global.add.{suffix} [$0], $1;", f"l,{register}", [slot, amount], side_effect=True)
        return None

    return array.dtype if isinstance(array.dtype, types.Integer) else types.void, emit


@emitted(_atomic_add)
def atomic_add(array: Array, index: int, value: Any) -> Any:
    """Adds to an entry of a device array, safely from many threads.

    For integers it returns the old entry. For reals it returns nothing, so that a GPU's thread need not wait.
    """
    with _simulated_atomics:
        old = array[int(index)]
        array[int(index)] = old + value
    return old


def _atomic_max(array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, offer: Any) -> None:
        slot = address(context, builder, values, array, at)
        builder.atomic_rmw("max", slot, context.cast(builder, offer, value, array.dtype), "monotonic")

    return types.void, emit


@emitted(_atomic_max)
def atomic_max(array: Array, index: int, value: int) -> None:
    """Raises an entry of an array of signed integers to `value`, safely from many threads."""
    with _simulated_atomics:
        array[int(index)] = max(array[int(index)], value)


def _scratch(length: Any, like: Any) -> Any:
    if not isinstance(length, types.IntegerLiteral):
        return None
    kind = getattr(like, "dtype", like)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        item = context.get_data_type(kind)
        with builder.goto_entry_block():  # Numba's own helper stores zeros, and LLVM takes minutes over many
            room = builder.alloca(ir.ArrayType(item, length.literal_value))
        if not targets_gpu(context):
            room.align = 64  # so that no vector spans two cache lines
        return builder.bitcast(room, item.as_pointer())

    return types.CPointer(kind), emit


@emitted(_scratch)
def scratch(length: int, like: Array) -> Array:
    """Uninitialised room on this thread's stack for `length` items of the type that `like` has or holds."""
    return np.empty(length, getattr(like, "dtype", type(like)))
