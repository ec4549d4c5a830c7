"""Nonlinear laws from a stress or an energy in plain Python. Their tangents are found by differentiating it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.nonlinear import IntegrationPoint, NonlinearLaw
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.vec import joined, vec
from numba_fem.runtime.recording.branches import over_all_paths
from numba_fem.runtime.recording.derivatives import gradient, jacobian, plain_values
from numba_fem.runtime.recording.listing import Listing, Row
from numba_fem.runtime.recording.scalars import Scalar, Value, in_sequence, inputs, substituted, where

# Below this strain, I + H has lost too many of H's digits, and the stress is found from the tangent.
_TINY_STRAIN = 1e-5


class LawInputs(NamedTuple):
    """The arguments of a law, as recording scalars."""

    H: Any  # (3, 3)
    state: Any
    values: Any
    row: Row
    point: IntegrationPoint

    def listing(self, *outputs: Sequence[Value]) -> Listing:
        """Its inputs are H, the state, the values, and the numbers of the point."""
        return Listing([self.H.ravel(), self.state, self.values, [*self.point.X, *self.point[1:]]], outputs)


class RecordedStress(NamedTuple):
    """A law with no history, for any of its values. P reads the `law_inputs`, and can still be differentiated.

    A network has `slopes` in its place: P is that of an energy with these derivatives by the network's `arguments`.
    """

    law: NonlinearLaw
    P: tuple[Value, ...]
    row: Floats
    rest_point: tuple[float, ...]  # at which its stiffness at rest is found
    arguments: tuple[Value, ...] = ()
    slopes: tuple[Scalar, ...] = ()


def law_inputs(value_count: int, state_size: int = 0) -> LawInputs:
    return LawInputs(
        H=inputs("H", 9).reshape(3, 3),
        state=inputs("state", max(state_size, 1)),
        values=inputs("values", value_count),
        row=Row(),
        point=IntegrationPoint(inputs("X", 3), *inputs("point", len(IntegrationPoint._fields) - 1)),
    )


def law_of_stress(
    stress: Callable[..., tuple[Any, Any]], value_count: int, state_size: int = 0, **traits: bool
) -> NonlinearLaw:
    """From stress(H, state, values, row, point) -> (P, new_state). The `traits` are fields of the law."""
    given = law_inputs(value_count, state_size)

    def flat() -> list[Value]:
        P, new_state = stress(given.H.copy(), given.state.copy(), given.values.copy(), given.row, given.point)
        return [*np.ravel(P), *(new_state if state_size else given.state)]

    results = over_all_paths(flat)
    listing = stress_listing(given, results[:9], results[9:], traits.get("is_symmetric", True))
    return law_of(listing, state_size, **traits)


def stress_listing(given: LawInputs, P: Sequence[Value], new_state: Sequence[Value], is_symmetric: bool) -> Listing:
    """Its outputs are P, A and the new state."""
    A = _tangent(P, given.H, is_symmetric)
    results = plain_values([*P, *new_state])
    return given.listing(results[:9], A.ravel(), results[9:])


def energy_listing(energy: Callable[[Any, Any], Value], given: LawInputs, is_stress_free: bool) -> Listing:
    """Heat stretches the material by s in all directions: F = s F_e, and the energy is s^3 energy(F_e).

    At a tiny strain, P = A(H / 2) : H, which is the midpoint rule and loses no digits.
    """
    thermal_strain = given.point.thermal_strain
    s = 1 + thermal_strain

    def scaled_energy(F: Any) -> Value:
        return s * over_all_paths(lambda: [energy(F.copy(), given.values.copy())])[0]

    # These are P / s and A, as functions of the elastic part of H.
    F = np.eye(3) + given.H
    stress = list(gradient(scaled_energy, F).flat)
    A = _tangent(stress, given.H, is_symmetric=True)

    H_e = (given.H - thermal_strain * np.eye(3)).ravel() / s
    is_tiny = H_e @ H_e < _TINY_STRAIN**2 if is_stress_free else False
    at = dict(zip(given.H.flat, H_e * where(is_tiny, 0.5, 1.0), strict=True))
    results = np.array(substituted([*plain_values(stress), *A.flat], at), object)
    from_tangent = results[9:].reshape(9, 9) @ H_e
    (factor,) = substituted([where(_is_defined(scaled_energy(F)), s, math.nan)], at)
    P = [factor * where(is_tiny, a, b) for a, b in zip(from_tangent, results[:9], strict=True)]
    return given.listing(P, list(results[9:]), given.state)


def elastic_gradient(given: LawInputs, nlgeom: bool = True) -> tuple[Any, Value]:
    """H_e and s, where heat stretches the material by s: F = s F_e, and P = s^2 P_e. At small strain, s is 1."""
    s = 1 + given.point.thermal_strain if nlgeom else 1.0
    return (given.H - given.point.thermal_strain * np.eye(3)) / s, s


def stress_of_energy(energy: Callable[[Any, Any], Value], given: LawInputs) -> tuple[Value, ...]:
    H_e, s = elastic_gradient(given)
    P_e = gradient(lambda F: over_all_paths(lambda: [energy(F.copy(), given.values.copy())])[0], np.eye(3) + H_e)
    return tuple((s**2 * P_e).flat)


def _is_defined(energy: Value) -> Value:
    """Where an energy is the constant NaN or infinity, its derivative would be zero."""
    operands = (operand for scalar in in_sequence([energy]) for operand in scalar.operands)
    if all(isinstance(operand, Scalar) or math.isfinite(operand) for operand in operands):
        return True
    return abs(plain_values([energy])[0]) < math.inf


def _tangent(P: Sequence[Value], H: Any, is_symmetric: bool) -> Any:
    A = jacobian(P, list(H.flat))
    return np.where(np.tri(9, dtype=bool), A, A.T) if is_symmetric else A


def law_of(listing: Listing, state_size: int = 0, **traits: bool) -> NonlinearLaw:
    return NonlinearLaw(update=_update(listing.formula()), state_size=state_size, **traits)


@cache
def _update(formula: Callable[..., Any]) -> Callable[..., tuple[Vec, Vec, Vec]]:
    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> Any:
        numbers = vec(point.temperature, point.reference_temperature, point.thermal_strain, point.time, point.dt)
        return formula(row, H, state, values, joined(point.X, numbers))

    return update
