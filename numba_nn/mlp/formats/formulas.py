"""Elementwise formulas in a normal form, which recognises an activation or a norm however it is grouped and ordered.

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


def averaged(formula: Formula) -> Formula:
    """Returns the mean over the features. It is linear, and the mean of a mean is itself."""

    def of_term(factors: tuple[Factor, ...], coefficient: float) -> Term:
        means = tuple(factor for factor in factors if factor[0] == "mean")
        others = tuple(factor for factor in factors if factor[0] != "mean")
        return ((*means, ("mean", ((others, 1.0),))) if others else means), coefficient

    return _collected(of_term(*term) for term in formula)


def inverse(formula: Formula) -> Formula | None:
    """Returns 1 / formula, if that is a multiple of a square root."""
    match formula:
        case (((("sqrt", v),), k),):
            return multiplied(constant(1 / k), applied("rsqrt", v))
    return None


def size(formula: Formula) -> int:
    return sum(1 + size(argument) for factors, _ in formula for _, argument in factors)


def _collected(terms: Iterable[Term]) -> Formula:
    sums: dict[tuple[Factor, ...], float] = defaultdict(float)
    for factors, coefficient in terms:
        sums[tuple(sorted(factors))] += coefficient
    return tuple(sorted(term for term in sums.items() if term[1]))


def _gated(function: str, argument: Formula) -> Formula:
    """Returns z (1 + function(argument)) / 2."""
    return multiplied(constant(0.5), Z, added(constant(1), applied(function, argument)))


Z = applied("z", ())
_CUBIC = added(Z, multiplied(constant(0.044715), Z, Z, Z))
_LOG_SOFTMAX = added(Z, multiplied(constant(-1), applied("log_sum_exp", Z)))
_MEAN = applied("mean", Z)
_DEVIATION = added(Z, multiplied(constant(-1), _MEAN))
_KNOWN = [
    ("log_softmax", applied("log", applied("softmax", Z))),
    ("log_softmax", _LOG_SOFTMAX),
    ("softmax", applied("exp", applied("log_softmax", Z))),
    ("softmax", applied("exp", _LOG_SOFTMAX)),
    ("softmax", applied("softmax", applied("log_softmax", Z))),
    ("softmax", applied("softmax", _LOG_SOFTMAX)),
    ("silu", multiplied(Z, applied("sigmoid", Z))),
    ("gelu", _gated("erf", multiplied(constant(math.sqrt(0.5)), Z))),
    ("gelu_tanh", _gated("tanh", multiplied(constant(math.sqrt(2 / math.pi)), _CUBIC))),
]


def spelled(formula: Formula, tolerance: float) -> str | None:
    """Returns the activation that a formula computes, if any. `tolerance` is relative, for rounded coefficients."""
    return next((name for name, known in _KNOWN if _alike(formula, known, tolerance)), None)


def inverse_deviation(formula: Formula, centred: bool) -> tuple[float, float] | None:
    """Returns (k, eps) if the formula is k / sqrt(mean(u^2) + eps), where u is z - mean(z) if `centred`, and else z."""
    u = _DEVIATION if centred else Z
    variance = dict(averaged(multiplied(u, u)))
    match formula:
        case (((("rsqrt", v),), k),):
            terms = dict(v)
            eps = terms.pop((), 0.0)
            ratios = [terms.pop(factors, 0.0) / coefficient for factors, coefficient in variance.items()]
            if not terms and min(ratios) > 0 and math.isclose(min(ratios), max(ratios), rel_tol=1e-12):
                return k / math.sqrt(ratios[0]), eps / ratios[0]
    return None


def is_guarded_softplus(condition: Formula, above: Formula, below: Formula, tolerance: float) -> bool:
    """Recognises where(u is large, k u, k softplus(u)), which is how PyTorch avoids an overflow."""
    match condition, below:
        case (((("large", u),), 1.0),), (((("softplus", v),), k),):
            return u == v and _alike(above, multiplied(constant(k), u), tolerance, exact=())
    return False


def _alike(formula: Formula, known: Formula, tolerance: float, exact: tuple[float, ...] = (0.5, 1)) -> bool:
    """Compares formulas. The coefficients in `exact` must match exactly, since every precision holds them."""
    return len(formula) == len(known) and all(
        (x == y if y in exact else math.isclose(x, y, rel_tol=tolerance))
        and [name for name, _ in f] == [name for name, _ in g]
        and all(_alike(a, b, tolerance) for (_, a), (_, b) in zip(f, g, strict=True))
        for (f, x), (g, y) in zip(formula, known, strict=True)
    )
