"""The derivatives of a law with no history by its values: of its stress, and of its stiffness at rest."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.differentiation import RecordedStress, law_inputs
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.derivatives import gradient, jacobian, plain_values, thawed
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import Scalar, Value, in_sequence, inputs, substituted

_NORMAL = [0, 4, 8]  # the places of xx, yy and zz in a tensor
_SHEAR = [1, 3]  # of xy and yx
_STRAIN = 1e-5


class RestModuli(NamedTuple):
    """As functions of a law's values, and of the slopes that its network has at rest."""

    shear: Value
    bulk: Value
    along_x: Value  # C_1111


@lru_cache(maxsize=64)
def reverse_listing(
    P: tuple[Value, ...], value_count: int, arguments: tuple[Value, ...] = (), slopes: tuple[Scalar, ...] = ()
) -> Listing:
    """From H, a weight W, the values and the point: d(W : P)/dvalues, the `arguments`, and d(W : P)/dslopes.

    P is linear in the `slopes`, so no result depends on them.
    """
    given = law_inputs(value_count)
    W = inputs("weight", 9)
    unknowns = [*given.values, *slopes]
    work = thawed([W @ np.array(P, object)])
    derivatives = gradient(lambda at: substituted(work, dict(zip(unknowns, at, strict=True)))[0], unknowns)
    by_values, by_slopes = plain_values(derivatives[:value_count]), plain_values(derivatives[value_count:])
    groups = [given.H.ravel(), W, given.values, [*given.point.X, *given.point[1:]]]
    return Listing(groups, [by_values, plain_values(arguments) or [0.0], by_slopes or [0.0]])


def rest_moduli(stress: RecordedStress, value_count: int) -> RestModuli:
    """Whatever does not depend on the values has been worked out."""
    given = law_inputs(value_count)
    A = jacobian(stress.P, list(given.H.flat))
    moduli = [A[np.ix_(_SHEAR, _SHEAR)].sum() / 4, A[np.ix_(_NORMAL, _NORMAL)].sum() / 9, A[0, 0]]
    at_rest = zip([*given.H.flat, *given.point.X, *given.point[1:]], [*[0.0] * 9, *stress.rest_point], strict=True)
    moduli = substituted(moduli, dict(at_rest))

    varying = dict.fromkeys([*given.values, *stress.slopes])
    steps = in_sequence(moduli)
    for scalar in steps:
        if any(operand in varying for operand in scalar.operands):
            varying[scalar] = None
    fixed = [scalar for scalar in steps if scalar not in varying and scalar.operation != "call"]
    (numbers,) = Listing([], [[0.0, *fixed]]).evaluate(stress.row)
    return RestModuli(*substituted(moduli, dict(zip(fixed, numbers[1:].tolist(), strict=True))))


def rest_moduli_derivatives(stress: RecordedStress, values: Sequence[Any]) -> list[Floats]:
    """Of each of the `RestModuli` by the values, for a law that `has_loops` there: (values,) or (values, cells).

    A loop has no third derivatives. So each modulus D : dP/dH : D is a central difference along D of the exact
    d(D : P)/dvalues. That step is a strain, which has no unit.
    """
    listing = reverse_listing(tuple(stress.P), len(values))
    found = []
    for places in _SHEAR, _NORMAL, _NORMAL[:1]:
        D = np.bincount(places, minlength=9) / len(places)
        ahead, behind = (
            listing.evaluate(stress.row, step * D, D, values, stress.rest_point)[0] for step in (_STRAIN, -_STRAIN)
        )
        found.append((ahead - behind) / (2 * _STRAIN))
    return found


def has_loops(values: Sequence[Value]) -> bool:
    """Whether any plain value comes from a `Routine`, through which it has no derivatives."""
    return any(scalar.operation == "call" for scalar in in_sequence(values))
