"""SIMD on the CPU: moves rows of flat arrays in and out of Vecs of lanes."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import call_external
from numba_fem.runtime.lang import functions  # noqa: F401  (which lets `math`, `min` and `max` take lanes)
from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.jit import Array, Real, Vec, emitted
from numba_fem.runtime.lang.vec import LanesType, VecType, join_lanes, pack, unpack

_INDEX = ir.IntType(32)
_LITERAL = types.IntegerLiteral


def lane_count(dtype: Any) -> int:
    """How many numbers of this type fill one vector register."""
    register_bytes = 64 if binding.get_host_cpu_features().get("avx512f") else 32
    return register_bytes // np.dtype(dtype).itemsize


def _gather(array: Any, rows: Any, start: Any, width: Any, lanes: Any) -> Any:
    if not (isinstance(width, _LITERAL) and isinstance(lanes, _LITERAL)):
        return None

    def emit(context: Any, builder: Any, values: Any, indices: Any, at: Any, *_: Any) -> Any:
        firsts = [
            _row_address(context, builder, values, array, indices, rows, at, width.literal_value, lane)
            for lane in range(lanes.literal_value)
        ]
        columns = [
            [builder.load(builder.gep(first, [_INDEX(c)])) for first in firsts] for c in range(width.literal_value)
        ]
        return pack(builder, [join_lanes(builder, column) for column in columns])

    return VecType(LanesType(array.dtype, lanes.literal_value), width.literal_value), emit


def _row_address(
    context: Any, builder: Any, values: Any, array: Any, indices: Any, rows: Any, at: Any, width: int, lane: int
) -> Any:
    listed = address(context, builder, indices, rows, at)
    row = builder.load(builder.gep(listed, [_INDEX(lane)]))
    return address(context, builder, values, array, row, width)


@emitted(_gather)
def gather(array: Array, rows: Array, start: int, width: int, lanes: int) -> Vec:
    """Lane l gets row rows[start + l]."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _scatter_add(array: Any, rows: Any, start: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, indices: Any, at: Any, packed: Any) -> None:
        # Adding zero keeps a column in one register. LLVM would load its lanes from the stack first, and spill them.
        columns = [builder.fadd(column, column.type(None)) for column in unpack(builder, packed)]
        for lane in range(vector.item.count):  # an address at a time, since 16 of them would not fit the registers
            first = _row_address(context, builder, values, array, indices, rows, at, vector.width, lane)
            for component, column in enumerate(columns):
                slot = builder.gep(first, [_INDEX(component)])
                builder.store(builder.fadd(builder.load(slot), builder.extract_element(column, _INDEX(lane))), slot)

    return types.void, emit


@emitted(_scatter_add)
def scatter_add(array: Array, rows: Array, start: int, vector: Vec) -> None:
    """Adds lane l to row rows[start + l], one lane after the other, so rows may repeat."""
    raise TypeError("lanes exist only in compiled CPU kernels")


class _MaskedRows:
    """Consecutive rows of an array, of which only the first `count` may be touched."""

    def __init__(self, builder: Any, first: Any, count: Any, length: int, width: int) -> None:
        self.builder = builder
        self.type = ir.VectorType(first.type.pointee, length)
        self.pointer = builder.bitcast(first, self.type.as_pointer())
        row_of = ir.VectorType(_INDEX, length)([index // width for index in range(length)])
        self.mask = builder.icmp_signed("<", row_of, join_lanes(builder, [builder.trunc(count, _INDEX)] * length))
        self.suffix = f"v{length}{self.type.element.intrinsic_name}.p0"

    def _call(self, name: str, result: Any, *args: Any) -> Any:
        return call_external(self.builder, f"llvm.masked.{name}.{self.suffix}", result, args)

    def load(self) -> Any:
        return self._call("load", self.type, self.pointer, _INDEX(1), self.mask, self.type(None))

    def store(self, values: Any) -> None:
        self._call("store", ir.VoidType(), values, self.pointer, _INDEX(1), self.mask)


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(picks))(picks))


def _load_run(array: Any, row: Any, count: Any, width: Any, lanes: Any) -> Any:
    if not (isinstance(width, _LITERAL) and isinstance(lanes, _LITERAL)):
        return None
    stride = width.literal_value
    length = width.literal_value * lanes.literal_value

    def emit(context: Any, builder: Any, values: Any, at: Any, used: Any, *_: Any) -> Any:
        first = address(context, builder, values, array, at, stride)
        whole = _MaskedRows(builder, first, count=used, length=length, width=stride).load()
        return pack(builder, [_shuffle(builder, whole, whole, list(range(c, length, stride))) for c in range(stride)])

    return VecType(LanesType(array.dtype, lanes.literal_value), stride), emit


@emitted(_load_run)
def load_run(array: Array, row: int, count: int, width: int, lanes: int) -> Vec:
    """Lane l gets row `row + l` if l < count, and zeros otherwise."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _add_run(array: Any, row: Any, count: Any, vector: Any) -> Any:
    width = vector.width
    lanes = vector.item.count
    length = width * lanes

    def emit(context: Any, builder: Any, values: Any, at: Any, used: Any, packed: Any) -> None:
        rows = ir.VectorType(context.get_value_type(array.dtype), length)(ir.Undefined)
        for component, column in enumerate(unpack(builder, packed)):
            spread = _shuffle(builder, column, column, [index // width for index in range(length)])
            rows = _shuffle(builder, rows, spread, [i + length * (i % width == component) for i in range(length)])
        first = address(context, builder, values, array, at, width)
        run = _MaskedRows(builder, first, count=used, length=length, width=width)
        run.store(builder.fadd(run.load(), rows))

    return types.void, emit


@emitted(_add_run)
def add_run(array: Array, row: int, count: int, vector: Vec) -> None:
    """Adds lane l to row `row + l`, for l < count."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _store_run(array: Any, first: Any, count: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, used: Any, register: Any) -> None:
        start = address(context, builder, values, array, at)
        _MaskedRows(builder, start, count=used, length=lanes.count, width=1).store(register)

    return types.void, emit


@emitted(_store_run)
def store_run(array: Array, first: int, count: int, lanes: Real) -> None:
    """Stores lane l at `first + l`, for l < count."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _lanes_total(lanes: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        while value.type.count > 1:
            half = value.type.count // 2
            low = _shuffle(builder, value, value, list(range(half)))
            high = _shuffle(builder, value, value, list(range(half, 2 * half)))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _INDEX(0))

    return lanes.real, emit


@emitted(_lanes_total)
def lanes_total(lanes: Real) -> Real:
    """The sum over the lanes."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _load_registers(array: Any, first: Any, count: Any, lanes: Any) -> Any:
    if not (isinstance(count, _LITERAL) and isinstance(lanes, _LITERAL)):
        return None
    item = LanesType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, values: Any, at: Any, *_: Any) -> Any:
        start = builder.bitcast(address(context, builder, values, array, at), context.get_value_type(item).as_pointer())
        places = [builder.gep(start, [_INDEX(index)]) for index in range(count.literal_value)]
        return pack(builder, [builder.load(place, align=1) for place in places])

    return VecType(item, count.literal_value), emit


@emitted(_load_registers)
def load_registers(array: Array, first: int, count: int, lanes: int) -> Vec:
    """`count` whole registers of the entries from `first` on. `count` and `lanes` must be constants."""
    raise TypeError("lanes exist only in compiled CPU kernels")


def _store_registers(array: Any, first: Any, registers: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, packed: Any) -> None:
        start = builder.bitcast(address(context, builder, values, array, at), packed.type.element.as_pointer())
        for index, register in enumerate(unpack(builder, packed)):
            builder.store(register, builder.gep(start, [_INDEX(index)]), align=1)

    return (types.void, emit) if registers.item.real == array.dtype else None


@emitted(_store_registers)
def store_registers(array: Array, first: int, registers: Vec) -> None:
    """The inverse of `load_registers`."""
    raise TypeError("lanes exist only in compiled CPU kernels")
