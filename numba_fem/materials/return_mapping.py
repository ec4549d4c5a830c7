"""Von Mises flow at small strain: the return from an elastic trial stress, with its consistent tangent.

Tensors are in Mandel's notation. The history is the state that `nonlinear.py` describes, and then either any back
stress, or the rates that `_trapezoidal` keeps.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from numba_fem.materials.flow_rules import FlowRule, PowerLaw, Slip, creep_time, strain_at
from numba_fem.materials.hooke import HOOKE, Lame
from numba_fem.materials.law import Law
from numba_fem.materials.linear_parts import parts_of
from numba_fem.materials.mandel import (
    components,
    deviator,
    fourth_order,
    from_mandel,
    isotropic_matrix,
    spherical,
    to_mandel,
)
from numba_fem.materials.nonlinear import (
    EQUIVALENT_CREEP_STRAIN,
    EQUIVALENT_PLASTIC_STRAIN,
    IntegrationPoint,
    NonlinearLaw,
)
from numba_fem.runtime.lang.functions import sqrt
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.tensors import from_voigt, outer
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, joined, part, tiled, total, unit, vec

# The equivalent stress is this times the norm of the deviator, and the equivalent strain is its norm over this.
ROOT_THREE_HALVES = math.sqrt(1.5)
LEAST_STRAIN = 1e-100  # stands for none, where the direction of flow would be 0 / 0
HISTORY_SIZE = EQUIVALENT_CREEP_STRAIN + 1  # without a back stress


class Flow(NamedTuple):
    """A kind of material that flows. Its law's values are those of the `linear` law, and then those of the `rule`."""

    linear: Law
    linear_value_count: int
    rule: FlowRule
    has_back_stress: bool
    is_trapezoidal: bool = False  # whether creep is integrated to second order

    @property
    def history_size(self) -> int:
        return HISTORY_SIZE + 6 * self.has_back_stress + 7 * self.is_trapezoidal


class ReturnMap(Formulas):
    """The pieces of a `Flow`, which every measure of strain shares:

    material(values, row) -> the linear law's parameters
    slip(q_trial, stiffness, history, values, row, point) -> Slip
    respond(elastic_trial_strain, history, values, row, point) -> (stress, tangent, new_history)
    """

    material: Callable[..., Any]
    slip: Callable[..., Slip]
    respond: Callable[..., tuple[Vec, Vec, Vec]]


@jitable
def _entry(k: int, values: Vec) -> Vec:
    return vec(values[k])


def entries(count: int) -> Callable[[int, Vec], Vec]:
    """A function of (first, values) that gives so many of the values."""
    return unrolled_map(_entry, count)


_six_entries = entries(6)


@jitable
def inelastic_strain(history: Vec) -> Vec:
    """As a tensor of nine."""
    return from_voigt(part(history, 0, 6))


@jitable
def back_stress_of(history: Vec) -> Vec:
    """Zero, if the history has none."""
    return _six_entries(HISTORY_SIZE, joined(history, tiled(vec(0.0), 6)))


@jitable
def advanced(history: Vec, slip: Slip, strain_step: Vec, back_stress_step: Vec) -> Vec:
    """The new history, with a back stress whether or not it is kept."""
    equivalent = vec(history[EQUIVALENT_PLASTIC_STRAIN] + slip.plastic, history[EQUIVALENT_CREEP_STRAIN] + slip.creep)
    strain = part(history, 0, 6) + components(strain_step)
    return joined(joined(strain, equivalent), back_stress_of(history) + back_stress_step)


@cache
def return_map(flow: Flow) -> ReturnMap:
    if flow.is_trapezoidal:
        return _trapezoidal(flow)
    linear = flow.linear
    rule = flow.rule
    linear_count = flow.linear_value_count
    rule_values = entries(rule.value_count)
    size = flow.history_size

    @jitable
    def material(values: Vec, row: Array) -> Any:
        return linear.parameters(part(values, 0, linear_count), row)

    @jitable
    def slip(q_trial: Real, stiffness: Real, history: Vec, values: Vec, row: Array, point: IntegrationPoint) -> Slip:
        p = history[EQUIVALENT_PLASTIC_STRAIN]
        return rule.slip(q_trial, stiffness, p, rule_values(linear_count, values), row, point)

    returned = _radial(slip) if linear == HOOKE else _closest_point(slip, parts_of(linear).stiffness)

    @jitable
    def respond(strain: Vec, history: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        stress, D, n, found = returned(strain, material(values, row), history, values, row, point)
        strain_step = n * (ROOT_THREE_HALVES * (found.plastic + found.creep))
        new_history = advanced(history, found, strain_step, n * (found.back_stress / ROOT_THREE_HALVES))
        return stress, D, part(new_history, 0, size)

    return ReturnMap(material=material, slip=slip, respond=respond)


def _trapezoidal(flow: Flow) -> ReturnMap:
    """A share of the increment creeps at the rate of its start, and the rest at that of its end.

    The share is 1 / (2 + z), where z is the increment's length over the time in which the stress would relax. That is
    of second order, and yet damps an increment of any length, as the backward Euler rule does.
    """
    backward = return_map(flow._replace(is_trapezoidal=False))
    parts = parts_of(flow.linear)
    count = flow.linear_value_count + flow.rule.value_count

    @jitable
    def respond(strain: Vec, history: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        coefficient, exponent, time_exponent = values[count - 3], values[count - 2], values[count - 1]
        time = creep_time(time_exponent, point)
        share = 1 / (2 + history[HISTORY_SIZE + 6] * time)
        step = _six_entries(HISTORY_SIZE, history) * (share * time)
        crept = sqrt(total(step * step)) / ROOT_THREE_HALVES
        midway = part(history, 0, HISTORY_SIZE) + joined(components(step), vec(0.0, crept))
        rest = values - unit(coefficient * share, count, count - 3)
        stress, D, new_history = backward.respond(strain - step, midway, rest, row, point)

        s = deviator(stress)
        q = ROOT_THREE_HALVES * sqrt(total(s * s))
        fluidity = strain_at(q, PowerLaw(factor=coefficient, unit=1.0, exponent=exponent - 1))
        relaxation_rate = 0.0
        if fluidity:
            C = parts.stiffness(backward.material(values, row), point)
            relaxation_rate = 1.5 * total(s * product(C, s, 6)) / total(s * s) * exponent * fluidity
        return stress, D, joined(joined(new_history, s * (1.5 * fluidity)), vec(relaxation_rate))

    return replace(backward, respond=respond)


def _radial(slip: Callable[..., Slip]) -> Callable[..., tuple[Vec, Vec, Vec, Slip]]:
    """With isotropic elasticity, the direction of flow n is that of the trial stress less the back stress."""

    @jitable
    def returned(
        strain: Vec, elastic: Lame, history: Vec, values: Vec, row: Array, point: IntegrationPoint
    ) -> tuple[Vec, Vec, Vec, Slip]:
        mu = elastic.mu
        bulk = elastic.lam + mu * (2 / 3)
        e = deviator(strain)
        relative = e - back_stress_of(history) * (0.5 / mu)
        length = max(sqrt(total(relative * relative)), LEAST_STRAIN)
        n = relative * (1 / length)

        found = slip(2 * mu * ROOT_THREE_HALVES * length, 3 * mu, history, values, row, point)
        flowed = ROOT_THREE_HALVES * (found.plastic + found.creep)
        stress = (e - n * flowed) * (2 * mu) + spherical(bulk * (strain[0] + strain[1] + strain[2]))

        across = 2 * mu * (1 - flowed / length) if found.slope else 2 * mu
        along = 2 * mu * (1 - 3 * mu * found.slope)
        D = isotropic_matrix(across, bulk - across / 3) + outer(n * (along - across), n)
        return stress, D, n, found

    return returned


@jitable
def _deviator_of_row(k: int, matrix: Vec) -> Vec:
    return deviator(part(matrix, k, 6))


@jitable
def _solved_row(k: int, args: tuple[Vec, Vec]) -> Vec:
    matrix, right = args
    return solved(matrix, part(right, k, 6))


_deviators_of_rows = unrolled_map(_deviator_of_row, 6)
_solved_rows = unrolled_map(_solved_row, 6)


def _closest_point(
    slip: Callable[..., Slip], stiffness_of: Callable[..., Vec]
) -> Callable[..., tuple[Vec, Vec, Vec, Slip]]:
    """With anisotropic elasticity, n turns during the return: x - d K n = q n.

    Here x is the trial stress less the back stress, K is the deviatoric stiffness, and both are scaled to equivalent
    stress. Each ratio d : q = a : b has one solution, so q is a convex function of d. Newton's method replaces that by
    its tangent, on which the flow rule is solved exactly.
    """

    @jitable
    def returned(
        strain: Vec, elastic: Any, history: Vec, values: Vec, row: Array, point: IntegrationPoint
    ) -> tuple[Vec, Vec, Vec, Slip]:
        C = stiffness_of(elastic, point)
        CP = _deviators_of_rows(0, C) * ROOT_THREE_HALVES  # P takes the deviator
        modulus = (C[21] + C[28] + C[35]) * 0.5
        K = _deviators_of_rows(0, transposed(CP, 6)) * ROOT_THREE_HALVES + isotropic_matrix(0.0, modulus / 3)
        x = product(strain, CP, 6) - back_stress_of(history) * ROOT_THREE_HALVES

        q_line = max(sqrt(total(x * x)), LEAST_STRAIN * modulus)
        n = y = x * (1 / q_line)
        k = total(n * product(K, n, 6)) if total(n * n) > 0.5 else modulus
        a, b = 0.0, 1.0
        M = K
        error = math.inf
        iterations = 0
        while True:
            found = slip(q_line, k, history, values, row, point)
            if not (found.slope and error > 1e-13):
                break
            iterations += 1
            if iterations > 50:
                return filled(x, math.nan), C, n, found
            a = (found.plastic + found.creep) / q_line
            b = 1 - k * a
            M = K * a + isotropic_matrix(b, 0.0)
            z = solved(M, x)
            length = max(sqrt(total(z * z)), LEAST_STRAIN * modulus)
            error = abs(length / q_line - 1) / iterations**2  # so that rounding cannot keep it going
            n = z * (1 / length)
            y = solved(M, n)
            if total(n * n) > 0.5:
                k = total(y * product(K, n, 6)) / total(y * n)
            q_line = length * (b + k * a)

        stress = product(C, strain, 6) - product(CP, n, 6) * (found.plastic + found.creep)
        if not iterations:
            return stress, C, n, found
        along = (found.slope * (b + k * a) - a) / max(total(y * n), LEAST_STRAIN)
        Cy = product(CP, y, 6)
        D = C - product(_solved_rows(0, (M, CP)) * a, transposed(CP, 6), 6) - outer(Cy * along, Cy)
        return stress, D, n, found

    return returned


@cache
def at_small_strain(flow: Flow) -> NonlinearLaw:
    """The strain is the sum of an elastic, a thermal and an inelastic part."""
    parts = parts_of(flow.linear)
    mapping = return_map(flow)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        thermal_strain = parts.thermal_strain(mapping.material(values, row), point)
        strain = to_mandel(H - thermal_strain - inelastic_strain(state))
        stress, D, new_state = mapping.respond(strain, state, values, row, point)
        return from_mandel(stress), fourth_order(D), new_state

    return NonlinearLaw(
        update=update, state_size=flow.history_size, flows=True, is_rate_dependent=flow.rule.is_rate_dependent
    )
