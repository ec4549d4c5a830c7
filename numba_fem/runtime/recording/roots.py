"""The root of a recorded scalar equation: a loop in the kernel, with derivatives by the implicit function theorem."""

import math
from collections.abc import Callable
from functools import cache

from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.vec import vec
from numba_fem.runtime.recording.branches import over_all_paths
from numba_fem.runtime.recording.context import current, recording
from numba_fem.runtime.recording.derivatives import jacobian, plain_values
from numba_fem.runtime.recording.listing import Listing, Routine
from numba_fem.runtime.recording.scalars import (
    Scalar,
    Value,
    in_sequence,
    inputs,
    second_variation,
    substituted,
    variation,
    with_line,
)

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-14  # of a step, relative to the root
_NEARLY = 1e-9  # an end of the bracket is the root if Newton's step from it is this much of the bracket


def root(residual: Callable[[Value], Value], low: Value, high: Value, guess: Value = None) -> Value:
    """The x between `low` and `high` with residual(x) = 0, or NaN if the residual has the same sign at both.

    The search starts at `guess`, or else at `low`. If the two ends are equal, it gives that number at once.
    """
    depth = current().depth + 1
    (x,) = inputs(f"unknown {depth}", 1)
    with recording(depth=depth):
        (r,) = over_all_paths(lambda: [residual(x)])
    equation = [*plain_values([r]), jacobian([r], [x])[0, 0]]

    knowns = _knowns(equation, x)
    arguments = [*inputs("bracket", 3), *knowns]
    search = _search(Listing([[x], arguments], [equation]).formula())
    found, slope = Routine({2: search})(low, high, low if guess is None else guess, *knowns)
    with_line(found)

    # Two of Newton's steps from the root leave its value, and make its first and second derivatives right.
    first = found - variation(substituted([r], {x: found})[0]) / slope
    return first - second_variation(substituted([r], {x: first})[0]) / slope


def _knowns(equation: list[Value], x: Scalar) -> list[Scalar]:
    """What the equation reads that does not depend on x, and so is computed before the loop."""
    varying = {x: None}
    for scalar in in_sequence(equation):
        if any(operand in varying for operand in scalar.operands):
            varying[scalar] = None
    read = [*equation, *(operand for scalar in varying for operand in scalar.operands)]
    return list({value: None for value in read if isinstance(value, Scalar) and value not in varying})


@cache
def _search(equation: Callable[..., tuple[Vec, ...]]) -> Callable[[Vec, Array], Vec]:
    @jitable
    def search(arguments: Vec, row: Array) -> Vec:
        """Newton's method, which bisects where a step leaves the bracket or gains too little. Gives x and dr/dx."""
        low = arguments[0]
        high = arguments[1]
        if low == high:
            return vec(low, 1.0)
        at_low = equation(row, vec(low), arguments)[0]
        at_high = equation(row, vec(high), arguments)[0]
        if not (at_low[0] < 0 < at_high[0] or at_high[0] < 0 < at_low[0]):
            reach = _NEARLY * abs(high - low)
            if abs(at_low[0]) <= reach * abs(at_low[1]):
                return vec(low, at_low[1])
            if abs(at_high[0]) <= reach * abs(at_high[1]):
                return vec(high, at_high[1])
            return vec(math.nan, math.nan)

        x = arguments[2] if (arguments[2] - low) * (arguments[2] - high) <= 0 else low
        step = step_before = 2 * abs(high - low)
        for _ in range(_MOST_ITERATIONS):
            at_x = at_low if x == arguments[0] else equation(row, vec(x), arguments)[0]
            if math.isnan(at_x[0]):
                break
            if at_x[0] == 0 or step <= _TOLERANCE * abs(x):
                return vec(x, at_x[1])
            if (at_x[0] < 0) == (at_low[0] < 0):
                low = x
            else:
                high = x
            following = x - at_x[0] / at_x[1]
            is_inside = (following - low) * (following - high) <= 0 and 0 < abs(at_x[1]) < math.inf
            if not (is_inside and abs(following - x) <= 0.5 * step_before):
                following = 0.5 * (low + high)
            step_before = step
            step = abs(following - x)
            x = following
        return vec(math.nan, math.nan)

    return search
