"""Scalars that record what is done to them, as a graph of operations.

A constant is a Python float, and a tensor is a NumPy array of objects. Operations on constants, zeros and ones are
folded, and equal expressions are one object. A condition is a Scalar that is 0 or 1.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from numba_fem.runtime.recording.context import Unrecordable, current, users_line

Value = Any  # a Scalar or a float

# Functions of C's library, and how NumPy computes them.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "exp", "expm1", "log", "log1p", "fabs", "floor")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    "pow": np.power,
    "erf": np.vectorize(math.erf, [float]),
}
RELATIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq}

_LARGEST_MULTIPLIED_POWER = 16
_NUMBERS = int, float, np.integer, np.floating, np.bool_
_known: WeakValueDictionary[bytes, Scalar] = WeakValueDictionary()


def _operator(function: Callable[[Value, Value], Value], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Scalar, other: Any) -> Any:
        if isinstance(other, _NUMBERS):
            other = float(other)
        elif not isinstance(other, Scalar):
            return NotImplemented  # an array then applies it to each entry
        return function(other, self) if is_reflected else function(self, other)

    return method


class Scalar:
    """`operation` applied to `operands`. `detail` tells apart those that take no operands, or more than these.

    `key` is a digest of the whole expression, and is the same in every process.
    """

    __slots__ = "__weakref__", "detail", "key", "line", "operands", "operation"

    def __init__(self, operation: str, operands: tuple[Value, ...], detail: Any, key: bytes) -> None:
        self.operation = operation
        self.operands = operands
        self.detail = detail
        self.key = key
        self.line = ""  # the user's, if it may give NaN

    __add__ = __radd__ = _operator(lambda a, b: add(a, b))
    __mul__ = __rmul__ = __and__ = __rand__ = _operator(lambda a, b: multiply(a, b))
    __sub__ = _operator(lambda a, b: subtract(a, b))
    __rsub__ = _operator(lambda a, b: subtract(a, b), is_reflected=True)
    __truediv__ = _operator(lambda a, b: multiply(a, reciprocal(b)))
    __rtruediv__ = _operator(lambda a, b: multiply(b, reciprocal(a)))
    __pow__ = _operator(lambda a, b: power(a, b))
    __rpow__ = _operator(lambda a, b: power(b, a))
    __lt__ = _operator(lambda a, b: compare("<", a, b))
    __le__ = _operator(lambda a, b: compare("<=", a, b))
    __gt__ = _operator(lambda a, b: compare("<", b, a))
    __ge__ = _operator(lambda a, b: compare("<=", b, a))
    __eq__ = _operator(lambda a, b: compare("==", a, b))
    __ne__ = _operator(lambda a, b: where(compare("==", a, b), 0.0, 1.0))
    __or__ = __ror__ = _operator(lambda a, b: where(a, 1.0, b))
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return negate(self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return apply("fabs", self)

    def __invert__(self) -> Value:
        return where(self, 0.0, 1.0)

    def __bool__(self) -> bool:
        return current().decide(self)

    def __float__(self) -> NoReturn:
        raise Unrecordable(
            "this value differs from point to point, so it cannot become a plain float. Leave out float() and dtype=, "
            "make arrays inside the function, and use the functions of math, numpy or fem.tensor"
        )

    def __index__(self) -> NoReturn:
        raise Unrecordable(
            "this value is not known until the solve, so it cannot be a count or an index. Use a plain Python integer"
        )

    def __copy__(self) -> Scalar:
        return self

    def __deepcopy__(self, memo: object) -> Scalar:
        return self

    def conjugate(self) -> Scalar:
        return self

    def __getattr__(self, name: str) -> Callable[..., Value]:
        """NumPy's functions look for a method of their own name."""
        in_c = name.replace("arc", "a")
        if in_c not in FUNCTIONS:
            raise AttributeError(f"a number in a recorded function has no {name}")
        return lambda *others: apply(in_c, self, *others)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<a value that differs from point to point>"


def node(operation: str, *operands: Value, detail: Any = None) -> Scalar:
    """The one Scalar for this expression. `detail` must have a `repr` that is the same in every process."""
    parts = [operand.key if isinstance(operand, Scalar) else operand for operand in operands]
    key = hashlib.blake2b(repr((operation, detail, parts)).encode(), digest_size=16).digest()
    found = _known.get(key)
    if found is None:
        found = _known[key] = Scalar(operation, operands, detail, key)
    return found


def as_value(number: Any) -> Value:
    if isinstance(number, np.ndarray) and number.ndim == 0:
        number = number.item()
    if isinstance(number, Scalar):
        return number
    if not isinstance(number, _NUMBERS):
        raise Unrecordable(f"a real number is needed here, not {type(number).__name__}")
    return float(number)


def as_values(numbers: Any) -> Any:
    """An array of objects, each a Scalar or a float."""
    array = np.array(numbers, object)
    return np.array([as_value(entry) for entry in array.flat], object).reshape(array.shape)


def is_recorded(value: Any) -> bool:
    """Whether it is a Scalar, or an array or a list with one."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_recorded, value.flat))
    return any(map(is_recorded, value)) if isinstance(value, list | tuple) else isinstance(value, Scalar)


def inputs(name: str, count: int) -> Any:
    return np.array([node("input", detail=(name, index)) for index in range(count)], object)


def is_constant(value: Value, number: float) -> bool:
    return not isinstance(value, Scalar) and value == number


def _is(value: Value, operation: str) -> bool:
    return isinstance(value, Scalar) and value.operation == operation


def _in_order(a: Value, b: Value) -> tuple[Value, Value]:
    """A constant comes first."""
    is_swapped = isinstance(a, Scalar) and (not isinstance(b, Scalar) or b.key < a.key)
    return (b, a) if is_swapped else (a, b)


def add(a: Value, b: Value) -> Value:
    a, b = _in_order(a, b)
    if not isinstance(b, Scalar):
        return a + b
    if is_constant(a, 0):
        return b
    if a is b:
        return multiply(2.0, a)
    if _is(b, "negate"):
        return subtract(a, b.operands[0])
    if _is(a, "negate"):
        return subtract(b, a.operands[0])
    return node("add", a, b)


def subtract(a: Value, b: Value) -> Value:
    if not isinstance(b, Scalar):
        return add(a, -b)
    if a is b:
        return 0.0
    if is_constant(a, 0):
        return negate(b)
    if _is(b, "negate"):
        return add(a, b.operands[0])
    return node("subtract", a, b)


def negate(a: Value) -> Value:
    if not isinstance(a, Scalar):
        return -a
    return a.operands[0] if a.operation == "negate" else node("negate", a)


def multiply(a: Value, b: Value) -> Value:
    if _is(a, "negate"):
        return negate(multiply(a.operands[0], b))
    if _is(b, "negate"):
        return negate(multiply(a, b.operands[0]))
    a, b = _in_order(a, b)
    if not isinstance(b, Scalar):
        return a * b
    if not isinstance(a, Scalar):
        if a == 0:
            return 0.0
        if a == 1:
            return b
        if a < 0:
            return negate(multiply(-a, b))
        if b.operation == "multiply" and not isinstance(b.operands[0], Scalar):
            return multiply(a * b.operands[0], b.operands[1])
    return node("multiply", a, b)


def reciprocal(a: Value) -> Value:
    if isinstance(a, Scalar):
        return with_line(node("reciprocal", a))
    return 1 / a if a else math.inf


def power(base: Value, exponent: Value) -> Value:
    if not isinstance(exponent, Scalar) and abs(exponent) <= _LARGEST_MULTIPLIED_POWER:
        if exponent == round(exponent):
            return _whole_power(base, round(exponent))
        if abs(exponent) == 0.5:
            return _whole_power(apply("sqrt", base), round(2 * exponent))
    return apply("pow", base, exponent)


def _whole_power(base: Value, exponent: int) -> Value:
    if exponent < 0:
        return _whole_power(reciprocal(base), -exponent)
    if exponent == 0:
        return 1.0
    root = _whole_power(base, exponent // 2)
    square = multiply(root, root)
    return multiply(square, base) if exponent % 2 else square


def apply(name: str, *arguments: Value) -> Value:
    """One of the `FUNCTIONS`."""
    operands = [as_value(argument) for argument in arguments]
    if is_recorded(operands):
        return with_line(node(name, *operands))
    with np.errstate(all="ignore"):
        return float(FUNCTIONS[name](*operands))


def with_line(scalar: Scalar) -> Scalar:
    if current().is_users:
        scalar.line = users_line()
    return scalar


def compare(relation: str, a: Value, b: Value) -> Value:
    return node(relation, a, b) if is_recorded((a, b)) else float(RELATIONS[relation](a, b))


def where(condition: Any, a: Any, b: Any) -> Value:
    """`a` if the condition holds, and else `b`. A NaN in the other does no harm, nor in its derivatives."""
    condition, a, b = as_value(condition), as_value(a), as_value(b)
    if not isinstance(condition, Scalar):
        return a if condition else b
    if a is b or (not isinstance(b, Scalar) and is_constant(a, b)):
        return a
    return node("select", condition, a, b)


def maximum(a: Value, b: Value) -> Value:
    """Beside a constant, a NaN is kept."""
    a, b = (a, b) if isinstance(a, Scalar) else (b, a)
    return where(a < b, b, a)


def minimum(a: Value, b: Value) -> Value:
    a, b = (a, b) if isinstance(a, Scalar) else (b, a)
    return where(b < a, b, a)


def frozen(value: Value) -> Value:
    """Its value, with no derivatives."""
    return node("frozen", value) if isinstance(value, Scalar) else value


def variation(value: Value) -> Value:
    """Zero, with its derivatives. A Taylor polynomial in variations gives derivatives to what a loop has computed."""
    return node("variation", value) if isinstance(value, Scalar) else 0.0


def second_variation(value: Value) -> Value:
    """Zero, with its second derivatives but no first."""
    return node("second variation", value) if isinstance(value, Scalar) else 0.0


def in_sequence(values: Iterable[Value], leaves: Container[Scalar] = ()) -> list[Scalar]:
    """All that the values are made from, each after its operands. The search stops short of the `leaves`."""
    done: dict[Scalar, None] = {}
    pending = [(value, False) for value in reversed(list(values))]
    while pending:
        scalar, is_ready = pending.pop()
        if is_ready:
            done[scalar] = None
        elif isinstance(scalar, Scalar) and scalar not in done and scalar not in leaves:
            pending.append((scalar, True))
            pending.extend((operand, False) for operand in reversed(scalar.operands))
    return list(done)


_FOLDING: dict[str, Callable[..., Value]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "negate": negate,
    "reciprocal": reciprocal,
    "select": where,
    "pow": power,
    "frozen": frozen,
    "variation": variation,
    "second variation": second_variation,
}


def rebuilt(scalar: Scalar, replacements: dict[Scalar, Value]) -> Value:
    """The same operation, on the operands' replacements."""
    operands = [replacements.get(operand, operand) for operand in scalar.operands]
    if all(map(operator.is_, operands, scalar.operands)):
        return scalar
    if scalar.operation in _FOLDING:
        return _FOLDING[scalar.operation](*operands)
    if scalar.operation in FUNCTIONS:
        return apply(scalar.operation, *operands)
    if scalar.operation in RELATIONS:
        return compare(scalar.operation, *operands)
    return node(scalar.operation, *operands, detail=scalar.detail)


def substituted(values: Iterable[Value], replacements: dict[Scalar, Value]) -> list[Value]:
    values = list(values)
    replacements = dict(replacements)
    for scalar in in_sequence(values, leaves=replacements):
        replacements[scalar] = rebuilt(scalar, replacements)
    return [replacements.get(value, value) for value in values]
