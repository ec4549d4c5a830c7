"""What a nonlinear law takes from a linear one: its stiffness and its thermal strain at a point, in the global axes."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.materials.hooke import HOOKE, Lame
from numba_fem.materials.law import Law, MaterialPoint
from numba_fem.materials.mandel import ROOT_HALF, from_mandel, isotropic_matrix, rotation, to_mandel, turned
from numba_fem.materials.nonlinear import IntegrationPoint
from numba_fem.materials.orientation import Oriented, expansion_of, frame_at, is_oriented
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import outer
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import unit, vec


class LinearParts(Formulas):
    """With material = parameters(values, row), the other two take (material, point)."""

    parameters: Callable[..., Any]
    stiffness: Callable[..., Vec]  # a Mandel matrix
    thermal_strain: Callable[..., Vec]  # a tensor of nine


@cache
def parts_of(linear: Law) -> LinearParts:
    stiffness: Callable[..., Vec]
    if linear == HOOKE:
        stiffness = _isotropic_stiffness
    else:
        stiffness = _oriented_stiffness if is_oriented(linear) else _stiffness_by_columns(linear)
    thermal_strain = _oriented_thermal_strain if is_oriented(linear) else _isotropic_thermal_strain
    return LinearParts(parameters=linear.parameters, stiffness=stiffness, thermal_strain=thermal_strain)


@jitable
def _isotropic_stiffness(material: Lame, point: IntegrationPoint) -> Vec:
    return isotropic_matrix(2 * material.mu, material.lam)


@jitable
def _oriented_stiffness(material: Oriented, point: IntegrationPoint) -> Vec:
    weights = 1 / vec(1.0, 1.0, 1.0, ROOT_HALF, ROOT_HALF, ROOT_HALF)
    in_own_axes = load(material.row, 0, 36) * outer(weights * material.modulus, weights)
    return turned(in_own_axes, rotation(transposed(frame_at(material, point.X), 3)))


def _stiffness_by_columns(linear: Law) -> Callable[..., Vec]:
    @jitable
    def column(k: int, args: tuple[Any, MaterialPoint]) -> Vec:
        material, point = args
        return to_mandel(linear.tangent(from_mandel(unit(1.0, 6, k)), material, point))

    columns = unrolled_map(column, 6)

    @jitable
    def stiffness(material: Any, point: IntegrationPoint) -> Vec:
        return transposed(columns(0, (material, MaterialPoint(X=point.X, thermal_strain=0.0))), 6)

    return stiffness


@jitable
def _isotropic_thermal_strain(material: Any, point: IntegrationPoint) -> Vec:
    strain = point.thermal_strain
    return vec(strain, 0.0, 0.0, 0.0, strain, 0.0, 0.0, 0.0, strain)


@jitable
def _oriented_thermal_strain(material: Oriented, point: IntegrationPoint) -> Vec:
    Q = frame_at(material, point.X)
    return product(product(transposed(Q, 3), expansion_of(material), 3), Q, 3) * point.thermal_strain
