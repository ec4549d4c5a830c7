"""Short vectors for kernels, held in registers, so that one formula serves every machine and precision.

A `Vec` is a few reals, with arithmetic and comparisons entry by entry; in the simulator it is a NumPy array. On the CPU
each real may be `Lanes`: one SIMD register that holds the same quantity for several cells. A plain number in an
operation with either takes its precision, so a constant cannot promote float32 to float64.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from numba_fem.runtime.compiler.intrinsics import TypingError, call_external
from numba_fem.runtime.lang.arithmetic import CPU_INSTRUCTIONS, Arithmetic, arithmetic_for
from numba_fem.runtime.lang.jit import Array, Definition, Real, Vec, emitted, jitable


class LanesType(types.Type):
    def __init__(self, real: Any, count: int) -> None:
        self.real = real
        self.count = count
        super().__init__(f"Lanes({real}, {count})")


class MaskType(LanesType):
    """A boolean in each lane, from a comparison of lanes of the type `compared`."""

    def __init__(self, compared: LanesType) -> None:
        super().__init__(types.boolean, compared.count)
        self.compared = compared
        self.name = f"Mask({compared})"


class VecType(types.Type):
    def __init__(self, item: Any, width: int) -> None:
        self.item = item
        self.width = width
        super().__init__(f"Vec({item}, {width})")


@extending.register_model(LanesType)
@extending.register_model(MaskType)
def _lanes_model(models: Any, lanes: LanesType) -> Any:
    real = models.lookup(lanes.real).get_value_type()
    return extending.models.PrimitiveModel(models, lanes, ir.VectorType(real, lanes.count))


@extending.register_model(VecType)
def _vec_model(models: Any, vector: VecType) -> Any:
    item = models.lookup(vector.item).get_value_type()
    return extending.models.PrimitiveModel(models, vector, ir.ArrayType(item, vector.width))


class _SimulatedVec(np.ndarray[Any, Any]):
    """A Vec is a value: `a += b` makes a new one, and other names for the old one do not see the change."""

    def _declined(self, other: Any) -> Any:
        return NotImplemented  # Python then uses the plain operator

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __iand__ = __ior__ = __ixor__ = _declined


def as_vec(items: Any) -> Vec:
    """The simulator's Vec with these items. The Python body of an emitted function returns its Vec through this."""
    return np.asarray(items).view(_SimulatedVec)


def pack(builder: Any, items: Sequence[Any]) -> Any:
    packed = ir.ArrayType(items[0].type, len(items))(ir.Undefined)
    for index, item in enumerate(items):
        packed = builder.insert_value(packed, item, index)
    packed.entries = tuple(items)  # so that the next operation need not extract them
    return packed


def unpack(builder: Any, packed: Any, chosen: slice = slice(None)) -> list[Any]:
    if hasattr(packed, "entries"):
        return list(packed.entries[chosen])
    return [builder.extract_value(packed, index) for index in range(packed.type.count)[chosen]]


def _row(builder: Any, packed: Any, at: Any, width: int) -> list[Any]:
    """Row `at` of a Vec that is read as rows of `width`, or its first row if there is no such."""
    rows = packed.type.count // width
    if isinstance(at, ir.Constant) and at.constant in range(rows):
        return unpack(builder, packed, slice(at.constant * width, (at.constant + 1) * width))
    entries = unpack(builder, packed)
    chosen = entries[:width]
    for row in range(1, rows):
        hit = builder.icmp_unsigned("==", at, at.type(row))
        chosen = [builder.select(hit, entries[row * width + k], chosen[k]) for k in range(width)]
    return chosen


def join_lanes(builder: Any, scalars: Sequence[Any]) -> Any:
    joined = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        joined = builder.insert_element(joined, scalar, ir.IntType(32)(lane))
    return joined


class _LaneArithmetic(Arithmetic):
    """LLVM's instructions take whole registers. Only conversions and calls differ from those of scalars."""

    def convert(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, LanesType):
            return super().convert(value, kind)
        scalar = self.context.cast(self.builder, value, kind, self.item.real)
        return join_lanes(self.builder, [scalar] * self.item.count)

    def call(self, name: str, *args: Any) -> Any:
        builder = self.builder
        register = args[0].type
        if name in CPU_INSTRUCTIONS:
            intrinsic = f"llvm.{name}.v{register.count}{register.element.intrinsic_name}"
            return call_external(builder, intrinsic, register, args)

        scalars = Arithmetic(self.item.real, self.context, builder)
        results = []
        for lane in map(ir.IntType(32), range(register.count)):
            results.append(scalars.call(name, *(builder.extract_element(arg, lane) for arg in args)))
        return join_lanes(builder, results)


arithmetic_for.register(LanesType, _LaneArithmetic)


def item_of(kind: Any) -> Any:
    """The type of a Vec's entries. Any other type is its own item."""
    return kind.item if isinstance(kind, VecType) else kind


def _scalar_of(kind: Any) -> Any:
    item = item_of(kind)
    return item.real if isinstance(item, LanesType) else item


def is_number(kind: Any) -> bool:
    """Whether it is a number, or lanes or a Vec of them."""
    return isinstance(_scalar_of(kind), types.Number)


def is_condition(kind: Any) -> bool:
    """Whether it is a boolean, or lanes or a Vec of them."""
    return isinstance(_scalar_of(kind), types.Boolean)


def common_item(kinds: Sequence[Any]) -> Any:
    """The type of one entry when these meet: lanes or a complex step win, then the first Vec's item, then float32."""
    items = [kind.item for kind in kinds if isinstance(kind, VecType)]
    compound = [item for item in (*items, *kinds) if isinstance(item, LanesType | types.Complex)]
    if compound:
        return compound[0]
    if items:
        return items[0]
    return types.float32 if types.float32 in kinds else types.float64


def entries_of(context: Any, builder: Any, value: Any, kind: Any, item: Any, width: int) -> list[Any]:
    """`value` as `width` entries of type `item`."""
    arithmetic = arithmetic_for(item, context, builder)
    if isinstance(kind, VecType):
        return [arithmetic.convert(entry, kind.item) for entry in unpack(builder, value)]
    return [arithmetic.convert(value, kind)] * width


def elementwise(
    operation: Callable[..., Any],
    arity: int,
    takes: Callable[[Any], bool] = is_number,
    gives: Callable[[Any], Any] = lambda item: item,
) -> Definition:
    """The definition of a function that is operation(arithmetic, *items) in each entry. Scalars are broadcast.

    `takes` says whether an argument's type fits, and `gives` turns the operands' item into the result's.
    """

    def definition(*kinds: Any) -> Any:
        widths = {kind.width for kind in kinds if isinstance(kind, VecType)}
        if len(kinds) != arity or len(widths) > 1 or not all(map(takes, kinds)):
            return None
        item = common_item(kinds)
        if isinstance(_scalar_of(item), types.Integer):  # a Vec of indices or words, which has no arithmetic
            return None
        width = max(widths, default=1)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            arithmetic = arithmetic_for(item, context, builder)
            operands = [
                entries_of(context, builder, value, kind, item, width)
                for value, kind in zip(values, kinds, strict=True)
            ]
            results = [operation(arithmetic, *items) for items in zip(*operands, strict=True)]
            return pack(builder, results) if widths else results[0]

        return VecType(gives(item), width) if widths else gives(item), emit

    return definition


def power_definition(base: Any, exponent: Any) -> Any:
    """A constant whole exponent becomes products. Any other goes to the library's `pow`."""
    if not isinstance(exponent, types.IntegerLiteral):
        return elementwise(lambda arithmetic, a, b: arithmetic.call("pow", a, b), 2)(base, exponent)
    found = elementwise(lambda arithmetic, a: arithmetic.integer_power(a, exponent.literal_value), 1)(base)
    if found is None:
        return None
    result, emit = found
    return result, lambda context, builder, value, _: emit(context, builder, value)


def _define_operators(functions: Sequence[Callable[..., Any]], definition: Definition, arity: int) -> None:
    """Defines them where an operand is a Vec or lanes. Numba keeps its own rules for scalars alone."""
    ours = VecType, LanesType

    def for_ours(*kinds: Any) -> Any:
        return definition(*kinds) if any(isinstance(kind, ours) for kind in kinds) else None

    operands = itertools.product([*ours, types.Number, types.Boolean], repeat=arity)
    patterns = [pattern for pattern in operands if VecType in pattern or LanesType in pattern]
    for function in functions:
        emitted(for_ours, *patterns)(function)


def _define_arithmetic(functions: Sequence[Callable[..., Any]], method: str, arity: int = 2) -> None:
    definition = elementwise(lambda arithmetic, *items: getattr(arithmetic, method)(*items), arity)
    _define_operators(functions, definition, arity)


def _define_comparison(function: Callable[..., Any], relation: str) -> None:
    definition = elementwise(
        lambda arithmetic, a, b: arithmetic.compare(relation, a, b),
        arity=2,
        gives=lambda item: MaskType(item) if isinstance(item, LanesType) else types.boolean,
    )
    _define_operators([function], definition, 2)


def _define_logic(functions: Sequence[Callable[..., Any]], instruction: str, arity: int = 2) -> None:
    definition = elementwise(
        lambda arithmetic, *items: getattr(arithmetic.builder, instruction)(*items), arity, takes=is_condition
    )
    _define_operators(functions, definition, arity)


def _refuse_branch(kind: Any) -> None:
    raise TypingError(
        f"{kind} holds several values, so it cannot decide an if, a while, an and or an or: use "
        "where(condition, a, b) from numba_fem.runtime.lang.functions, and join conditions with &, | and ~"
    )


_define_arithmetic([operator.add, operator.iadd], "add")
_define_arithmetic([operator.sub, operator.isub], "subtract")
_define_arithmetic([operator.mul, operator.imul], "multiply")
_define_arithmetic([operator.truediv, operator.itruediv], "divide")
_define_arithmetic([operator.neg], "negate", arity=1)
_define_operators([operator.pow, operator.ipow], power_definition, 2)
_define_operators([operator.pos], elementwise(lambda arithmetic, a: a, 1), 1)
_define_operators([abs], elementwise(lambda arithmetic, a: arithmetic.call("fabs", a), 1), 1)

_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")
_define_comparison(operator.eq, "==")
_define_comparison(operator.ne, "!=")

_define_logic([operator.and_, operator.iand], "and_")
_define_logic([operator.or_, operator.ior], "or_")
_define_logic([operator.xor, operator.ixor], "xor")
_define_logic([operator.invert, operator.not_], "not_", arity=1)
_define_operators([bool], _refuse_branch, 1)


def _entry(vector: Any, index: Any) -> Any:
    if not isinstance(vector, VecType):
        return None
    return vector.item, lambda context, builder, packed, at: _row(builder, packed, at, 1)[0]


emitted(_entry, (VecType, types.Integer))(operator.getitem)


def _vec(*kinds: Any) -> Any:
    if len(set(kinds)) != 1:
        return None
    return VecType(kinds[0], len(kinds)), lambda context, builder, *items: pack(builder, items)


@emitted(_vec)
def vec(*items: Real) -> Vec:
    return as_vec(items)


def _joined(first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        return pack(builder, unpack(builder, a) + unpack(builder, b))

    return VecType(first.item, first.width + second.width), emit


@emitted(_joined)
def joined(first: Vec, second: Vec) -> Vec:
    return as_vec(np.concatenate([first, second]))


def _tiled(vector: Any, times: Any) -> Any:
    if not isinstance(times, types.IntegerLiteral):
        return None
    count = times.literal_value

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        return pack(builder, unpack(builder, packed) * count)

    return VecType(vector.item, vector.width * count), emit


@emitted(_tiled)
def tiled(vector: Vec, times: int) -> Vec:
    """The Vec repeated `times` times, which must be a constant."""
    return np.tile(vector, times)


def _part(vector: Any, index: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    count = width.literal_value

    def emit(context: Any, builder: Any, packed: Any, at: Any, _: Any) -> Any:
        return pack(builder, _row(builder, packed, at, count))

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
    if not isinstance(width, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, number: Any, _: Any, at: Any) -> Any:
        hits = [builder.icmp_signed("==", at, at.type(position)) for position in range(width.literal_value)]
        return pack(builder, [builder.select(hit, number, number.type(None)) for hit in hits])

    return VecType(real, width.literal_value), emit


@emitted(_unit)
def unit(value: Real, width: int, index: int) -> Vec:
    """Zeros with `value` at `index`; all zeros if `index` is outside. `width` must be a constant."""
    return as_vec(np.where(np.arange(width) == index, value, type(value)(0)))


def _narrowed(vector: Any, like: Any) -> Any:
    item = LanesType(like.dtype, vector.item.count) if isinstance(vector.item, LanesType) else like.dtype

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        narrow = context.get_value_type(item)
        return pack(builder, [builder.fptrunc(entry, narrow) for entry in unpack(builder, packed)])

    return VecType(item, vector.width), emit


@emitted(_narrowed)
def narrowed(vector: Vec, like: Array) -> Vec:
    """A Vec of float64 in the precision that the array `like` holds."""
    return vector.astype(like.dtype)


def _total(vector: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        return arithmetic_for(vector.item, context, builder).sum(unpack(builder, packed))

    return vector.item, emit


@emitted(_total)
def total(vector: Vec) -> Real:
    """The sum of the entries."""
    return np.asarray(vector).sum()


def emit_reciprocal(context: Any, builder: Any, value: Any, real: Any) -> Any:
    return arithmetic_for(real, context, builder).reciprocal(value)


def _reciprocal(real: Any) -> Any:
    return real, lambda context, builder, value: emit_reciprocal(context, builder, value, real)


@emitted(_reciprocal)
def reciprocal(value: Real) -> Real:
    """1 / value to about one unit in the last place, without the branch that a GPU division keeps for subnormals."""
    return 1 / value


@jitable
def cross(a: Vec, b: Vec) -> Vec:
    return vec(a[1], a[2], a[0]) * vec(b[2], b[0], b[1]) - vec(a[2], a[0], a[1]) * vec(b[1], b[2], b[0])
