"""A linear law in a nonlinear solve: as it is at small strain, and as St Venant-Kirchhoff's at finite strain."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.materials.at_rest import AT_ORIGIN
from numba_fem.materials.differentiation import RecordedStress, elastic_gradient, law_inputs
from numba_fem.materials.finite_strain import composed, first_piola, green_strain, undoing
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.law import Law, MaterialPoint
from numba_fem.materials.linear_parts import parts_of
from numba_fem.materials.mandel import to_mandel
from numba_fem.materials.nonlinear import Constitutive, Elasticity, IntegrationPoint, NonlinearLaw
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import plus_identity
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import unit


def of_linear(elasticity: Elasticity, nlgeom: bool) -> Constitutive:
    law = (_st_venant_kirchhoff if nlgeom else _at_small_strain)(elasticity.law)
    return Constitutive(law=law, values=elasticity.values, row=elasticity.row)


def recorded_hooke(nlgeom: bool) -> RecordedStress:
    """The same for an isotropic material, whose values are mu and lambda / mu."""
    given = law_inputs(2)
    mu, lam_over_mu = given.values
    H, s = elastic_gradient(given, nlgeom)
    E = (H + H.T + H.T @ H) / 2 if nlgeom else (H + H.T) / 2
    S = (2 * E + np.eye(3) * (lam_over_mu * E.trace())) * mu
    P = (np.eye(3) + H) @ S * s**2 if nlgeom else S
    law = (_st_venant_kirchhoff if nlgeom else _at_small_strain)(HOOKE)
    return RecordedStress(law=law, P=tuple(P.flat), row=np.zeros(1), rest_point=AT_ORIGIN)


@cache
def _at_small_strain(linear: Law) -> NonlinearLaw:
    @jitable
    def column(k: int, args: tuple[Any, MaterialPoint]) -> Vec:
        material, point = args
        return linear.tangent(unit(1.0, 9, k), material, point)

    columns = unrolled_map(column, 9)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        material = linear.parameters(values, row)
        at = MaterialPoint(X=point.X, thermal_strain=point.thermal_strain)
        stress = linear.stress(H, material, at)
        return stress, transposed(columns(0, (material, at)), 9), state

    return NonlinearLaw(update=update, is_symmetric=linear.is_symmetric)


@cache
def _st_venant_kirchhoff(linear: Law) -> NonlinearLaw:
    """S = C : E in the thermally stretched body, where E is the Green strain of what is left of F."""
    parts = parts_of(linear)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        material = parts.parameters(values, row)
        g, thermal_volume = undoing(parts.thermal_strain(material, point))
        h = composed(H, g)
        C = parts.stiffness(material, point) * thermal_volume
        S = product(C, to_mandel(green_strain(h)), 6)
        P, A = first_piola(plus_identity(h, 1.0), plus_identity(g, 1.0), S, C)
        return P, A, state

    return NonlinearLaw(update=update, is_symmetric=linear.is_symmetric)
