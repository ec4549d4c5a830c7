"""CalculiX's own forms of plasticity and creep, with which its decks give its answers.

At finite strain, they differ from ours by terms of the order of the elastic strain, and of one increment's strain.
Creep is integrated by the backward Euler rule, and so is its factor t^m.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from numba_fem.materials.finite_strain import composed, inverse_transpose, undoing
from numba_fem.materials.flow_rules import BACK_STRESS_FACTOR, PLASTIC_AND_CREEP, VISCOPLASTIC, FlowRule, Slip
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.linear_parts import parts_of
from numba_fem.materials.logarithmic import at_finite_strain
from numba_fem.materials.mandel import deviator, from_mandel, spherical, to_mandel
from numba_fem.materials.nonlinear import IntegrationPoint, NonlinearLaw
from numba_fem.materials.plastic import Creep, Flowing, Plastic
from numba_fem.materials.return_mapping import (
    LEAST_STRAIN,
    ROOT_THREE_HALVES,
    Flow,
    advanced,
    back_stress_of,
    inelastic_strain,
    return_map,
)
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.functions import power, sqrt
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, outer, plus_identity, trace
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, total, unit


class _AsInCalculix(Flowing):
    material: Flowing

    def __init__(self, material: Flowing) -> None:
        self._keep()
        self._rest_on(material)
        rule = VISCOPLASTIC if material.rule == PLASTIC_AND_CREEP else material.rule
        self.__dict__.update(material=material, rule=rule, has_back_stress=material.has_back_stress)

    def cell_properties(self) -> dict[str, Any]:
        return self.material.cell_properties()

    def rule_values(self, properties: dict[str, Any], curve_start: int) -> tuple[Any, ...]:
        return self.material.rule_values(properties, curve_start)

    def curve(self) -> Floats:
        return self.material.curve()

    def law_of(self, flow: Flow, nlgeom: bool) -> NonlinearLaw:
        if flow.rule.is_rate_dependent:
            flow = flow._replace(rule=_at_the_end(flow.rule))
        if not nlgeom:
            return super().law_of(flow, nlgeom)
        return _simo(flow) if flow.linear == HOOKE else at_finite_strain(flow, True)

    def __repr__(self) -> str:
        return repr(self.material)


def as_in_calculix(material: Plastic | Creep) -> Flowing:
    """Yield and creep go by Cauchy's stress, and a plastic material creeps only by the stress above yield."""
    return _AsInCalculix(material)


@cache
def _at_the_end(rule: FlowRule) -> FlowRule:
    """The same rule, with A t^m of the increment's end as its A, and with no m."""
    count = rule.value_count

    @jitable
    def slip(q_trial: Real, stiffness: Real, p: Real, values: Vec, row: Array, point: IntegrationPoint) -> Slip:
        factor = power(point.time, values[count - 1]) if point.dt else 0.0
        factors = 1 - unit(1.0, count, count - 3) - unit(1.0, count, count - 1) + unit(factor, count, count - 3)
        return rule.slip(q_trial, stiffness, p, values * factors, row, point)

    return replace(rule, slip=slip)


class _Returned(NamedTuple):
    """What the tangent of Simo's return needs."""

    F_inverse_T: Vec
    tau: Vec  # Kirchhoff's stress
    shear_stress: Vec  # mu b, of the trial state
    relative_stress: Vec  # that, less the back stress
    n: Vec
    length: Real  # of the relative stress's deviator
    flowed: Real  # the norm of the step in inelastic strain
    slope: Real  # its derivative by `length`
    moved: Real  # the norm of the step in back stress
    bulk_stiffness: Real


@jitable
def _convected(X: Vec, velocity_gradient: Vec) -> Vec:
    """The rate of a symmetric tensor that the isochoric part of the motion carries along."""
    return product(velocity_gradient, X, 3) * 2 - X * (trace(velocity_gradient) * (2 / 3))


@jitable
def _column(k: int, at: _Returned) -> Vec:
    """dP for the k-th entry of dH."""
    gradient = outer(unit(1.0, 3, k // 3), part(transposed(at.F_inverse_T, 3), k % 3, 3))
    swelling = trace(gradient)
    mu = trace(at.relative_stress) * (1 / 3)
    d_relative = _convected(at.relative_stress, gradient)
    d_mu = trace(d_relative) * (1 / 3)
    d_xi = deviator(to_mandel(d_relative))
    d_length = total(at.n * d_xi)

    drop = 2 * mu * at.flowed
    d_flowed = at.slope * (d_length - (drop + at.moved) * d_mu / mu - swelling * (at.length - drop))
    d_drop = 2 * (d_mu * at.flowed + mu * d_flowed)
    d_tau = deviator(to_mandel(_convected(at.shear_stress, gradient))) + spherical(at.bulk_stiffness * swelling)
    d_tau -= at.n * d_drop + (d_xi - at.n * d_length) * (drop / at.length)
    return product(from_mandel(d_tau) - product(at.tau, transposed(gradient, 3), 3), at.F_inverse_T, 3)


_columns = unrolled_map(_column, 9)


@jitable
def _congruent(F: Vec, X: Vec) -> Vec:
    """F X F'."""
    return product(product(F, X, 3), transposed(F, 3), 3)


@cache
def _simo(flow: Flow) -> NonlinearLaw:
    """Simo's radial return of 1988: tau = bulk (J^2 - 1) / 2 I + mu dev b, with b = J^(-2/3) F Cp^-1 F'.

    The inelastic strain is (I - Cp^-1) / 2. It and the back stress are kept in the reference configuration.
    """
    parts = parts_of(flow.linear)
    mapping = return_map(flow)
    size = flow.history_size
    count = flow.linear_value_count + flow.rule.value_count
    factor_place = flow.linear_value_count + BACK_STRESS_FACTOR if flow.has_back_stress else -1

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        elastic = mapping.material(values, row)
        bulk = elastic.lam + elastic.mu * (2 / 3)
        g, thermal_volume = undoing(parts.thermal_strain(elastic, point))
        h = composed(H, g)
        F = plus_identity(h, 1.0)
        cofactors = cofactors_of(h)
        swelling = trace(h) + trace(cofactors) + total(part(h, 0, 3) * part(cofactors, 0, 3))
        J = 1 + swelling
        isochoric = power(J, -2 / 3)

        shear = (composed(h, transposed(h, 3)) - _congruent(F, inelastic_strain(state)) * 2) * (elastic.mu * isochoric)
        relative = shear - _congruent(F, from_mandel(back_stress_of(state))) * isochoric
        mu = elastic.mu * isochoric + trace(relative) * (1 / 3)
        xi = deviator(to_mandel(relative))
        length = max(sqrt(total(xi * xi)), LEAST_STRAIN * elastic.mu)
        n = xi * (1 / length)

        stiffened = values + unit(mu / elastic.mu - 1, count, factor_place)
        found = mapping.slip(ROOT_THREE_HALVES * length / J, 3 * mu / J, state, stiffened, row, point)
        moved = J * found.back_stress / ROOT_THREE_HALVES
        flowed = ROOT_THREE_HALVES * (found.plastic + found.creep)
        pressure = bulk * swelling * (1 + swelling / 2)
        tau = from_mandel(deviator(to_mandel(shear)) - n * (2 * mu * flowed) + spherical(pressure))

        N = to_mandel(_congruent(transposed(inverse_transpose(F)[0], 3), from_mandel(n))) * (1 / isochoric)
        new_state = advanced(state, found, N * (flowed * mu / elastic.mu), N * moved)

        at = _Returned(
            F_inverse_T=inverse_transpose(plus_identity(H, 1.0))[0],
            tau=tau,
            shear_stress=plus_identity(shear, elastic.mu * isochoric),
            relative_stress=plus_identity(relative, elastic.mu * isochoric),
            n=n,
            length=length,
            flowed=flowed,
            slope=1.5 * found.slope / J,
            moved=moved,
            bulk_stiffness=bulk * J * J,
        )
        P = product(tau, at.F_inverse_T, 3) * thermal_volume
        return P, transposed(_columns(0, at), 9) * thermal_volume, part(new_state, 0, size)

    return NonlinearLaw(
        update=update, state_size=size, is_symmetric=False, flows=True, is_rate_dependent=flow.rule.is_rate_dependent
    )
