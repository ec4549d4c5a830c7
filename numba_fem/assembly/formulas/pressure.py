"""A projected pressure, with which isotropic cells do not lock as Poisson's ratio nears 0.5.

A cell cannot keep its volume at every Gauss point. So Lamé's lambda is split in two. A bounded part acts on the
volumetric strain theta at each point, and the rest on its projection P theta onto a few functions phi:

    sigma = 2 mu eps + (lambda_point theta + (lambda - lambda_point) P theta) I.

B-bar (Hughes, 1980) has phi = 1 and lambda_point = -2 mu / 3, so the whole bulk modulus acts on the cell's mean.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.formulas.displacement import StressField, displacement_based
from numba_fem.assembly.formulas.element import Cell
from numba_fem.assembly.formulas.response import Response
from numba_fem.elements.basis import Basis
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.tensors import plus_identity, trace, with_part
from numba_fem.runtime.lang.vec import filled, joined, reciprocal, total, vec

# lambda / mu at Poisson's ratio 0.45. Up to here all of lambda acts at the points, and the cells are the plain ones.
MOST_COMPRESSIBLE = 9.0
# lambda_point / mu in an incompressible material. More stiffens bending; less softens a confined layer.
_INCOMPRESSIBLE_LIMIT = 2.0
_DECAY = (MOST_COMPRESSIBLE - _INCOMPRESSIBLE_LIMIT) * (MOST_COMPRESSIBLE + 2)


@jitable
def mixed_pointwise(lam_over_mu: Real) -> Real:
    """lambda_point / mu of the mixed cells. It falls from 9 to 2 as lambda / mu rises from 9, so no answer jumps."""
    return (vec(reciprocal((vec(lam_over_mu) + 2)[0])) * _DECAY + _INCOMPRESSIBLE_LIMIT)[0]


@jitable
def bbar_pointwise(lam_over_mu: Real) -> Real:
    return filled(vec(lam_over_mu), -2 / 3)[0]


def mixed_pointwise_on_host(lam_over_mu: Any) -> Any:
    return _DECAY / (lam_over_mu + 2) + _INCOMPRESSIBLE_LIMIT


def projected_share(lam_over_mu: Any) -> Any:
    """(lambda - lambda_point) over the bulk modulus: 0 where cells become mixed, and 1 in the limit."""
    return (lam_over_mu - mixed_pointwise_on_host(lam_over_mu)) / (lam_over_mu + 2 / 3)


@jitable
def projection(moments: Vec, volumes: Vec) -> Vec:
    """The coefficients of P theta, from the integrals of phi theta and of phi over the cell.

    phi is 1, and perhaps three functions of the reference coordinates, each of unit variance or zero. Their Gram
    matrix is taken as diagonal about the centroid: that keeps a constant theta, and the constraints, on any cell.
    """
    per_volume = reciprocal(volumes[0])
    centroid = with_part(volumes * per_volume, 0, filled(vec(per_volume), 0))
    gradient = (moments - centroid * moments[0]) * per_volume
    return with_part(gradient, 0, vec(gradient[0] - total(gradient * centroid)))


@cache
def pointwise_part(pointwise: Callable[[Real], Real]) -> Callable[[Cell], Cell]:
    @jitable
    def compressible(cell: Cell) -> Cell:
        """The cell with lambda_point for its lambda."""
        parameters = vec(cell.parameters[0], pointwise(cell.parameters[1]))
        return Cell(X=cell.X, parameters=parameters, constants=cell.constants, table=cell.table, law_data=cell.law_data)

    return compressible


@cache
def _pressure_functions(basis: Basis, axes: tuple[int, ...]) -> Callable[[Real, Array, int], Vec]:
    along_x, along_y, along_z = (float(axis in axes) for axis in range(3))

    @jitable
    def constant(like: Real, table: Array, q: int) -> Vec:
        return filled(vec(like), 1)

    @jitable
    def linear(like: Real, table: Array, q: int) -> Vec:
        return joined(constant(like, table, q), basis.xi(like, table, q) * vec(along_x, along_y, along_z))

    return linear if axes else constant


@cache
def with_projected_pressure(
    basis: Basis, response: Response, axes: tuple[int, ...], pointwise: Callable[[Real], Real]
) -> StressField:
    """Its internal variables are the coefficients of (lambda - lambda_point) P theta, and the integrals of phi."""
    plain = displacement_based(basis, response)
    compressible = pointwise_part(pointwise)
    phi = _pressure_functions(basis, axes)

    @jitable
    def add_point(q: int, sums: tuple[Vec, Vec], args: tuple[Cell, Vec, Vec, Vec]) -> tuple[Vec, Vec]:
        cell, X, u, thermal = args
        cofactors, detJ = basis.jacobian(X, cell.table, q)
        thermal_part = response.thermal_part(cell, thermal, detJ, q)
        dilatation = trace(basis.gradient(u, cofactors, cell.table, q)) - thermal_part
        weighted = basis.weight(phi(dilatation, cell.table, q), cell.table, q)
        return sums[0] + weighted * dilatation, sums[1] + weighted * detJ

    over_points = basis.over_points(add_point)

    @jitable
    def condense(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> tuple[Vec, Vec]:
        mu = cell.parameters[0]
        lam_over_mu = cell.parameters[1]
        zeros = filled(phi(mu, cell.table, 0), -0.0)
        moments, volumes = over_points((zeros, zeros), (cell, X, u, thermal), cell.table)
        return projection(moments, volumes) * (mu * (lam_over_mu - pointwise(lam_over_mu))), volumes

    @jitable
    def stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: tuple[Vec, Vec], q: int) -> Vec:
        coefficients = internal[0]
        mean_stress = total(coefficients * phi(coefficients[0], cell.table, q))
        return plus_identity(plain.stress(compressible(cell), X, u, thermal, 0, q), mean_stress)

    return StressField(condense=condense, stress=stress)
