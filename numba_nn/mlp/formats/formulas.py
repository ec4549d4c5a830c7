"""Elementwise formulas in a normal form, which recognises an activation however its terms are grouped and ordered.

A formula is a polynomial. Its variables, the factors, are the layer's output z and functions of other formulas.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

Factor = tuple[str, "Formula"]
Term = tuple[tuple[Factor, ...], float]
Formula = tuple[Term, ...]


def constant(value: float) -> Formula:
    return (((), value),)


def applied(function: str, argument: Formula) -> Formula:
    return ((((function, argument),), 1.0),)


def added(*formulas: Formula) -> Formula:
    return _collected(term for formula in formulas for term in formula)


def multiplied(*formulas: Formula) -> Formula:
    return reduce(lambda a, b: _collected((f + g, x * y) for f, x in a for g, y in b), formulas)


def size(formula: Formula) -> int:
    return sum(1 + size(argument) for factors, _ in formula for _, argument in factors)


def _collected(terms: Iterable[Term]) -> Formula:
    sums: dict[tuple[Factor, ...], float] = defaultdict(float)
    for factors, coefficient in terms:
        sums[tuple(sorted(factors))] += coefficient
    return tuple(sorted(term for term in sums.items() if term[1]))


def _gated(function: str, argument: Formula) -> Formula:
    return multiplied(constant(0.5), Z, added(constant(1), applied(function, argument)))


Z = applied("z", ())
_CUBIC = added(Z, multiplied(constant(0.044715), Z, Z, Z))
_KNOWN = [
    ("identity", Z),
    *((name, applied(name, Z)) for name in ("relu", "tanh", "sigmoid", "elu", "gelu", "gelu_tanh", "exp", "softmax")),
    ("silu", multiplied(Z, applied("sigmoid", Z))),
    ("gelu", _gated("erf", multiplied(constant(math.sqrt(0.5)), Z))),
    ("gelu_tanh", _gated("tanh", multiplied(constant(math.sqrt(2 / math.pi)), _CUBIC))),
]


def activation_of(formula: Formula, tolerance: float) -> str | None:
    """`tolerance` is relative, for coefficients that the file has rounded."""
    return next((name for name, known in _KNOWN if _alike(formula, known, tolerance)), None)


def _alike(formula: Formula, known: Formula, tolerance: float) -> bool:
    return len(formula) == len(known) and all(
        (x == y if y in (0.5, 1) else math.isclose(x, y, rel_tol=tolerance))  # every precision holds those two
        and [name for name, _ in f] == [name for name, _ in g]
        and all(_alike(a, b, tolerance) for (_, a), (_, b) in zip(f, g, strict=True))
        for (f, x), (g, y) in zip(formula, known, strict=True)
    )
