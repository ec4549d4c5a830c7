"""Derivatives of recorded values, which are recorded values too.

`gradient` sweeps backwards, and so gives all the derivatives of one energy for the price of a few evaluations.
`jacobian` carries dual numbers forwards, one direction at a time. It comes last, and gives what a kernel computes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numba_fem.runtime.recording.context import current, recording
from numba_fem.runtime.recording.scalars import (
    Scalar,
    Value,
    add,
    apply,
    as_value,
    as_values,
    in_sequence,
    is_constant,
    multiply,
    node,
    rebuilt,
    reciprocal,
    variation,
    where,
)


def _slope_of_log(x: Value) -> Value:
    """A stress must be NaN where its energy is."""
    return where(x > 0, reciprocal(x), math.nan)


def _slopes_of_power(y: Scalar, x: Value, n: Value) -> tuple[Value, Value]:
    """n y / x needs no second power. At x = 0 it is replaced by what has the right value and derivative."""
    if not isinstance(n, Scalar) and n < 0:
        return n * y * reciprocal(x), 0.0
    at_zero = where(n == 1, 1.0, where(n == 2, 2 * x, 0.0))
    return where(x == 0, at_zero, n * y * reciprocal(x)), where(x == 0, 0.0, y * apply("log", x))


# The partial derivatives of y by its operands. Any other operation has none.
_SLOPES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "multiply": lambda y, a, b: (b, a),
    "negate": lambda y, x: (-1.0,),
    "reciprocal": lambda y, x: (-y * y,),
    "variable": lambda y, x: (1.0,),
    "variation": lambda y, x: (1.0,),
    "pow": _slopes_of_power,
    "sqrt": lambda y, x: (where(x == 0, 0.0, 0.5 / y),),  # so that the norm of a zero tensor does no harm
    "cbrt": lambda y, x: (y / x / 3,),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (_slope_of_log(x),),
    "log1p": lambda y, x: (_slope_of_log(1 + x),),
    "fabs": lambda y, x: (where(x < 0, -1.0, 1.0),),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "sinh": lambda y, x: (apply("cosh", x),),
    "cosh": lambda y, x: (apply("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "asin": lambda y, x: ((1 - x * x) ** -0.5,),
    "acos": lambda y, x: (-((1 - x * x) ** -0.5),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "asinh": lambda y, x: ((x * x + 1) ** -0.5,),
    "acosh": lambda y, x: ((x * x - 1) ** -0.5,),
    "atanh": lambda y, x: (_slope_of_log(1 - x * x),),
    "erf": lambda y, x: (2 / math.sqrt(math.pi) * apply("exp", -x * x),),
}


def _slopes(scalar: Scalar) -> Iterable[tuple[Scalar, Value]]:
    """Each operand that is not a constant, and the partial derivative by it."""
    if scalar.operation not in _SLOPES:
        return ()
    with recording(is_users=False):
        slopes = _SLOPES[scalar.operation](scalar, *scalar.operands)
    return [pair for pair in zip(scalar.operands, slopes, strict=True) if isinstance(pair[0], Scalar)]


def _dependents(values: Iterable[Value], variables: Iterable[Scalar]) -> list[Scalar]:
    """Those of `in_sequence(values)` that vary with the variables, without these."""
    varying = dict.fromkeys(variables)
    count = len(varying)
    for scalar in in_sequence(values, leaves=varying):
        has_derivative = scalar.operation in _SLOPES or scalar.operation in ("select", "second variation")
        if has_derivative and any(operand in varying for operand in scalar.operands):
            varying[scalar] = None
    return list(varying)[count:]


def gradient(function: Callable[[Any], Value], at: Any) -> Any:
    """The derivative of a scalar function of a number or an array. It has the shape of `at`."""
    depth = current().depth + 1
    point = as_values(at)
    variables = [node("variable", value, detail=(depth, index)) for index, value in enumerate(point.flat)]
    with recording(depth=depth):
        result = as_value(function(np.array(variables, object).reshape(point.shape)[()]))
    known: dict[Value, list[Value]] = {}

    def of(value: Value) -> list[Value]:
        if value not in known:
            known[value] = _swept_back(value, variables, of)
        return known[value]

    for scalar in _dependents([result], variables):  # inner choices first, which keeps the recursion shallow
        if scalar.operation == "select":
            of(scalar)
    return np.array(of(result), object).reshape(point.shape)[()]


def _swept_back(result: Value, variables: list[Scalar], gradient_of: Callable[[Value], list[Value]]) -> list[Value]:
    """A choice selects among whole gradients: a zero weight would not remove the NaN of the side that is not taken."""
    weights: dict[Value, Value] = {result: 1.0}

    def add_to(targets: Iterable[tuple[Scalar, Value]], weight: Value) -> None:
        for target, slope in targets:
            weights[target] = add(weights.get(target, 0.0), multiply(weight, slope))

    for scalar in reversed(_dependents([result], variables)):
        if scalar not in weights:
            continue
        if scalar.operation == "select":
            condition, a, b = scalar.operands
            slopes = [where(condition, x, y) for x, y in zip(gradient_of(a), gradient_of(b), strict=True)]
            add_to(zip(variables, slopes, strict=True), weights[scalar])
        elif scalar.operation == "second variation":
            add_to(zip(variables, map(variation, gradient_of(scalar.operands[0])), strict=True), weights[scalar])
        else:
            add_to(_slopes(scalar), weights[scalar])
    return [weights.get(variable, 0.0) for variable in variables]


class PlainValues:
    """Gives values without the marks that only derivatives need. What is multiplied by a variation folds away."""

    def __init__(self) -> None:
        self._known: dict[Scalar, Value] = {}

    def __call__(self, value: Value) -> Value:
        for scalar in in_sequence([value], leaves=self._known):
            if scalar.operation in ("variation", "second variation"):
                self._known[scalar] = 0.0
            elif scalar.operation in ("frozen", "variable", "offset"):
                self._known[scalar] = self._known.get(scalar.operands[0], scalar.operands[0])
            else:
                self._known[scalar] = rebuilt(scalar, self._known)
        return self._known.get(value, value)


def _along(values: Sequence[Value], directions: Sequence[dict[Scalar, Value]], plain: PlainValues) -> list[list[Value]]:
    """The derivatives of the values along each direction, which gives the dual parts of some Scalars."""
    sequence = _dependents(values, [variable for direction in directions for variable in direction])
    slopes = {scalar: [(operand, plain(slope)) for operand, slope in _slopes(scalar)] for scalar in sequence}
    columns = []
    for direction in directions:
        duals = dict(direction)
        for scalar in sequence:
            dual: Value = 0.0
            if scalar.operation == "select":
                condition, a, b = scalar.operands
                dual = where(plain(condition), duals.get(a, 0.0), duals.get(b, 0.0))
            for operand, slope in slopes[scalar]:
                if operand in duals:
                    dual = add(dual, multiply(slope, duals[operand]))
            if not is_constant(dual, 0):
                duals[scalar] = dual
        columns.append([duals.get(value, 0.0) for value in values])
    return columns


def jacobian(values: Sequence[Value], variables: Sequence[Scalar]) -> Any:
    """The plain values of d values[i] / d variables[j]."""
    columns = _along(values, [{variable: 1.0} for variable in variables], PlainValues())
    return np.array(columns, object).T


def thawed(values: Sequence[Value]) -> list[Value]:
    """With what is `frozen` free again, so that a Taylor polynomial's coefficients have derivatives by parameters."""
    known: dict[Scalar, Value] = {}
    for scalar in in_sequence(values):
        is_frozen = scalar.operation == "frozen"
        known[scalar] = known[scalar.operands[0]] if is_frozen else rebuilt(scalar, known)
    return [known.get(value, value) for value in values]


def offset(amount: Value, name: int) -> Value:
    """A small amount that keeps a formula away from a singularity. `plain_values` extrapolates back to none."""
    return node("offset", amount, detail=name)


def plain_values(values: Sequence[Value]) -> list[Value]:
    """What a kernel computes for these values."""
    plain = PlainValues()
    back = {scalar: -plain(scalar) for scalar in in_sequence(values) if scalar.operation == "offset"}
    corrections = _along(values, [back], plain)[0]
    return [add(plain(value), correction) for value, correction in zip(values, corrections, strict=True)]
