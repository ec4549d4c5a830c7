"""A linear law in a nonlinear solve: as it is at small strain, and as St Venant-Kirchhoff's at finite strain."""

from functools import cache
from typing import Any

from numba_fem.materials.law import Law, MaterialPoint
from numba_fem.materials.nonlinear import Constitutive, Elasticity, IntegrationPoint, NonlinearLaw
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import plus_identity
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import unit


def of_linear(elasticity: Elasticity, nlgeom: bool) -> Constitutive:
    law = (_st_venant_kirchhoff if nlgeom else _at_small_strain)(elasticity.law)
    return Constitutive(law=law, values=elasticity.values, row=elasticity.row)


@cache
def _at_small_strain(linear: Law) -> NonlinearLaw:
    @jitable
    def column(k: int, args: tuple[Any, MaterialPoint, Vec]) -> Vec:
        material, point, state = args
        return linear.tangent(unit(1.0, 9, k), state, material, point)

    columns = unrolled_map(column, 9)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        material = linear.parameters(values, row)
        at = MaterialPoint(X=point.X, thermal_strain=point.thermal_strain, dt=0.0)
        stress = linear.update(H, state, material, at)[0]
        return stress, transposed(columns(0, (material, at, state)), 9), state

    return NonlinearLaw(update=update, is_symmetric=linear.is_symmetric)


@cache
def _st_venant_kirchhoff(linear: Law) -> NonlinearLaw:
    """P = F S, where S is the linear law's stress for Green's strain E = (F'F - I) / 2."""

    @jitable
    def column(k: int, args: tuple[Vec, Vec, Any, MaterialPoint, Vec]) -> Vec:
        F, S, material, point, state = args
        dF = unit(1.0, 9, k)
        dS = linear.tangent(product(transposed(F, 3), dF, 3), state, material, point)
        return product(dF, S, 3) + product(F, dS, 3)

    columns = unrolled_map(column, 9)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        material = linear.parameters(values, row)
        at = MaterialPoint(X=point.X, thermal_strain=point.thermal_strain, dt=0.0)
        F = plus_identity(H, 1.0)
        E = (H + transposed(H, 3) + product(transposed(H, 3), H, 3)) * 0.5
        S = linear.update(E, state, material, at)[0]
        return product(F, S, 3), transposed(columns(0, (F, S, material, at, state)), 9), state

    return NonlinearLaw(update=update, is_symmetric=linear.is_symmetric)
