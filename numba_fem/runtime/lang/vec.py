"""Short vectors for kernels, held in registers, so that one formula serves every machine and precision.

A `Vec` is a few reals with elementwise `+`, `-` and `*`; in the simulator it is a NumPy array. On the CPU each real
may be `Lanes`: one SIMD register that holds the same quantity for several cells. A plain number in an operation with
either takes its precision, so a constant cannot promote float32 to float64.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from numba_fem.runtime.lang.jit import Array, Real, Vec, emitted, jitable, targets_gpu


class LanesType(types.Type):
    def __init__(self, real: Any, count: int) -> None:
        self.real = real
        self.count = count
        super().__init__(f"Lanes({real}, {count})")


class VecType(types.Type):
    def __init__(self, item: Any, width: int) -> None:
        self.item = item
        self.width = width
        super().__init__(f"Vec({item}, {width})")


@extending.register_model(LanesType)
class LanesModel(extending.models.PrimitiveModel):
    def __init__(self, models: Any, lanes: LanesType) -> None:
        super().__init__(models, lanes, ir.VectorType(models.lookup(lanes.real).get_value_type(), lanes.count))


@extending.register_model(VecType)
class VecModel(extending.models.PrimitiveModel):
    def __init__(self, models: Any, vector: VecType) -> None:
        super().__init__(models, vector, ir.ArrayType(models.lookup(vector.item).get_value_type(), vector.width))


def pack(builder: Any, items: Sequence[Any]) -> Any:
    packed = ir.ArrayType(items[0].type, len(items))(ir.Undefined)
    for index, item in enumerate(items):
        packed = builder.insert_value(packed, item, index)
    return packed


def unpack(builder: Any, packed: Any) -> list[Any]:
    return [builder.extract_value(packed, index) for index in range(packed.type.count)]


def join_lanes(builder: Any, scalars: Sequence[Any]) -> Any:
    joined = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        joined = builder.insert_element(joined, scalar, ir.IntType(32)(lane))
    return joined


def common_item(kinds: Sequence[Any]) -> Any:
    """The type of one entry when values of these types meet: lanes win, then a Vec's precision."""
    items = [kind.item for kind in kinds if isinstance(kind, VecType)] + list(kinds)
    return next((item for item in items if isinstance(item, LanesType)), items[0])


def entries_of(context: Any, builder: Any, value: Any, kind: Any, item: Any, width: int) -> list[Any]:
    """`value` as `width` entries of type `item`."""
    if isinstance(kind, VecType):
        return [entries_of(context, builder, entry, kind.item, item, 1)[0] for entry in unpack(builder, value)]
    if isinstance(item, LanesType) and not isinstance(kind, LanesType):
        return [join_lanes(builder, [context.cast(builder, value, kind, item.real)] * item.count)] * width
    return [context.cast(builder, value, kind, item)] * width


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    ours = (VecType, LanesType)

    def definition(*kinds: Any) -> Any:
        widths = {kind.width for kind in kinds if isinstance(kind, VecType)}
        if len(widths) > 1 or not any(isinstance(kind, ours) for kind in kinds):
            return None
        item = common_item(kinds)
        width = max(widths, default=1)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            left, right = (entries_of(context, builder, v, k, item, width) for v, k in zip(values, kinds, strict=True))
            results = [
                getattr(builder, instruction)(a, b, flags=["contract"]) for a, b in zip(left, right, strict=True)
            ]
            return pack(builder, results) if widths else results[0]

        return VecType(item, width) if widths else item, emit

    patterns = [(a, b) for a in (*ours, types.Number) for b in (*ours, types.Number)][:-1]
    emitted(definition, *patterns)(function)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def _entry(vector: Any, index: Any) -> Any:
    if not isinstance(vector, VecType):
        return None

    def emit(context: Any, builder: Any, packed: Any, at: Any) -> Any:
        chosen, *others = unpack(builder, packed)
        for position, other in enumerate(others, 1):
            chosen = builder.select(builder.icmp_unsigned("==", at, at.type(position)), other, chosen)
        return chosen

    return vector.item, emit


emitted(_entry, (VecType, types.Integer))(operator.getitem)


def _vec(*kinds: Any) -> Any:
    return (
        (VecType(kinds[0], len(kinds)), lambda _, builder, *items: pack(builder, items))
        if len(set(kinds)) == 1
        else None
    )


@emitted(_vec)
def vec(*items: Real) -> Vec:
    return np.array(items)


def _joined(first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        return pack(builder, unpack(builder, a) + unpack(builder, b))

    return VecType(first.item, first.width + second.width), emit


@emitted(_joined)
def joined(first: Vec, second: Vec) -> Vec:
    return np.concatenate([first, second])


def _tiled(vector: Any, times: Any) -> Any:
    if not isinstance(times, types.IntegerLiteral):
        return None
    count = times.literal_value
    return VecType(vector.item, vector.width * count), lambda _, b, packed, __: pack(b, unpack(b, packed) * count)


@emitted(_tiled)
def tiled(vector: Vec, times: int) -> Vec:
    """`times` must be a constant."""
    return np.tile(vector, times)


def _part(vector: Any, index: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    count = width.literal_value

    def emit(context: Any, builder: Any, packed: Any, at: Any, _: Any) -> Any:
        entries = unpack(builder, packed)
        chosen = entries[:count]
        for position in range(1, vector.width // count):
            hit = builder.icmp_unsigned("==", at, at.type(position))
            chosen = [builder.select(hit, entries[position * count + k], chosen[k]) for k in range(count)]
        return pack(builder, chosen)

    return VecType(vector.item, count), emit


@emitted(_part)
def part(vector: Vec, index: int, width: int) -> Vec:
    """Row `index` of a Vec that is read as rows of `width`, which must be a constant."""
    return vector[index * width : (index + 1) * width]


def _filled(like: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, number: Any) -> Any:
        return pack(builder, entries_of(context, builder, number, value, like.item, like.width))

    return like, emit


@emitted(_filled)
def filled(like: Vec, value: float) -> Vec:
    """A Vec of the type of `like`, with `value` in every entry."""
    return np.full_like(like, value)


def _unit(real: Any, width: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, number: Any, _: Any, at: Any) -> Any:
        hits = [builder.icmp_signed("==", at, at.type(position)) for position in range(width.literal_value)]
        return pack(builder, [builder.select(hit, number, number.type(0)) for hit in hits])

    return (VecType(real, width.literal_value), emit) if isinstance(width, types.IntegerLiteral) else None


@emitted(_unit)
def unit(value: Real, width: int, index: int) -> Vec:
    """Zeros with `value` at `index`; all zeros if `index` is outside. `width` must be a constant."""
    return np.where(np.arange(width) == index, value, type(value)(0))


def _narrowed(vector: Any, like: Any) -> Any:
    item = LanesType(like.dtype, vector.item.count) if isinstance(vector.item, LanesType) else like.dtype

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        return pack(
            builder, [builder.fptrunc(entry, context.get_value_type(item)) for entry in unpack(builder, packed)]
        )

    return VecType(item, vector.width), emit


@emitted(_narrowed)
def narrowed(vector: Vec, like: Array) -> Vec:
    """A Vec of float64 in the precision that the array `like` holds."""
    return vector.astype(like.dtype)


def _total(vector: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        result, *others = unpack(builder, packed)
        for other in others:
            result = builder.fadd(result, other, flags=["contract"])
        return result

    return vector.item, emit


@emitted(_total)
def total(vector: Vec) -> Real:
    return vector.sum()


def emit_reciprocal(context: Any, builder: Any, value: Any, real: Any) -> Any:
    if not targets_gpu(context):
        return builder.fdiv(entries_of(context, builder, ir.DoubleType()(1), types.float64, real, 1)[0], value)
    suffix, registers, steps = ("f32", "=f,f", 0) if real == types.float32 else ("f64", "=d,d", 2)
    signature = ir.FunctionType(value.type, [value.type])
    guess = builder.asm(signature, f"rcp.approx.ftz.{suffix} $0, $1;", registers, [value], side_effect=False)
    guess.attributes.update(["readnone", "nounwind"])  # so that the same reciprocal is formed only once
    for _ in range(steps):  # Newton: 20 bits, then 40, then all
        error = builder.fsub(value.type(1), builder.fmul(value, guess))
        guess = builder.fadd(guess, builder.fmul(guess, error))
    return guess


@emitted(lambda real: (real, lambda context, builder, value: emit_reciprocal(context, builder, value, real)))
def reciprocal(value: Real) -> Real:
    """1 / value to about one unit in the last place, without the branch that a GPU division keeps for subnormals."""
    return 1 / value


@jitable
def cross(a: Vec, b: Vec) -> Vec:
    return vec(a[1], a[2], a[0]) * vec(b[2], b[0], b[1]) - vec(a[2], a[0], a[1]) * vec(b[1], b[2], b[0])
