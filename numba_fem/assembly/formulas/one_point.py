"""The one-point hex8 and quad4, with hourglass control (Flanagan and Belytschko, 1981).

The law sees only the cell's mean gradient. With b = the integral of dN/dX, and Gamma the nodal values of the products
of the reference coordinates, the hourglass vectors gamma = Gamma - (Gamma X) b^T / V are orthogonal to every linear
field. So the stiffness k gamma^T gamma holds the hourglass modes, and the cell still passes the patch test.
"""

from collections.abc import Callable
from functools import cache

from numba_fem.assembly.formulas.displacement import StressField
from numba_fem.assembly.formulas.element import Cell, forces_of_stresses
from numba_fem.assembly.formulas.response import Response, linearized, with_modulus
from numba_fem.elements.basis import Basis
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.law import Law
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, total, unit, vec

# k = this times E (b : b) / V, as in CalculiX 2.23. A law other than Hooke's has C_1111 in the place of E.
HOURGLASS_SHARE = 0.005


@cache
def with_mean_gradient(basis: Basis, response: Response) -> StressField:
    """Its internal variable is the one stress."""

    @jitable
    def add_point(q: int, sums: tuple[Vec, Vec], args: tuple[Cell, Vec, Vec]) -> tuple[Vec, Vec]:
        cell, X, u = args
        cofactors, detJ = basis.jacobian(X, cell.table, q)
        G = basis.gradient(u, cofactors, cell.table, q)
        return sums[0] + basis.weight(G, cell.table, q), sums[1] + basis.weight(detJ, cell.table, q)

    over_points = basis.over_points(add_point)

    @jitable
    def condense(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> Vec:
        zeros = filled(part(X, 0, 9), -0.0)
        G, V = over_points((zeros, part(zeros, 0, 1)), (cell, X, u), cell.table)
        return response.stress(cell, G, reciprocal(V[0]), thermal, 0)

    @jitable
    def stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: Vec, q: int) -> Vec:
        return internal

    return StressField(condense=condense, stress=stress)


@jitable
def _same_stress(stress: Vec, q: int) -> Vec:
    return stress


@jitable
def _quadrilateral_patterns(like: Vec) -> Vec:
    """xi eta."""
    return filled(part(like, 0, 4), 1) * vec(1.0, -1.0, 1.0, -1.0)


@jitable
def _hexahedral_patterns(like: Vec) -> Vec:
    """xi eta, xi zeta, eta zeta and xi eta zeta."""
    one = filled(part(like, 0, 4), 1)
    xi = one * vec(-1.0, 1.0, 1.0, -1.0)
    eta = one * vec(-1.0, -1.0, 1.0, 1.0)
    return joined(
        joined(joined(xi * eta, xi * eta), joined(xi * -1, xi)),
        joined(joined(eta * -1, eta), joined(xi * eta * -1, xi * eta)),
    )


def hourglass_patterns(dimension: int) -> Callable[[Vec], Vec]:
    """A function that gives Gamma, with a row for each mode, in the precision of its argument."""
    return _hexahedral_patterns if dimension == 3 else _quadrilateral_patterns


@cache
def hourglass_forces(basis: Basis, law: Law, with_stress: bool = False) -> Callable[[Cell, Vec], Vec]:
    """A function of (cell, nodal displacements) that gives k gamma^T gamma u.

    `with_stress` adds a solid's other forces, sigma(u b / V) b. That gives all of K_e u in one pass over the points.
    """
    tangent = linearized(law, basis)
    nodes = basis.nodes
    coordinates = nodes * basis.components
    components = basis.components
    along_z = float(basis.dimension == 3)
    patterns = hourglass_patterns(basis.dimension)
    modes = 4 if basis.dimension == 3 else 1
    integrated = forces_of_stresses(basis, _same_stress)

    @jitable
    def first_modulus(cell: Cell, one: Real) -> Real:
        return tangent.stress(cell, unit(one, 9, 0), one, 0, 0)[0]

    @jitable
    def youngs_modulus(cell: Cell, one: Real) -> Real:
        """E = C_1111 - 2 nu C_1122. They are taken for mu = 1, since a cell's own may be zero."""
        C_11 = tangent.stress(with_modulus(cell, one), unit(one, 9, 0), one, 0, 0)
        nu = C_11[4] * reciprocal(C_11[0] + C_11[4])
        return cell.parameters[0] * (C_11[0] - (nu + nu) * C_11[4])

    modulus = youngs_modulus if law == HOOKE else first_modulus

    @jitable
    def forces(cell: Cell, u: Vec) -> Vec:
        one = filled(u, 1)[0]
        identity = unit(one, 9, 0) + unit(one, 9, 4) + unit(one, 9, 8) * along_z
        b = transposed(
            integrated(basis.geometry.prepare(cell.X), cell.table, identity, basis.derivatives.prepare(u)), components
        )
        X = part(transposed(cell.X, 3), 0, coordinates)
        per_volume = reciprocal(total(part(b, 0, nodes) * part(X, 0, nodes)))
        Gamma = patterns(u)
        gamma = Gamma - product(product(Gamma, transposed(X, nodes), nodes), b, components) * per_volume
        k = vec(total(b * per_volume * b) * modulus(cell, one)) * HOURGLASS_SHARE
        of_hourglass = product(transposed(gamma, nodes), product(gamma, u, nodes) * k[0], modes)
        if with_stress:
            stress = tangent.stress(cell, transposed(product(b, u, nodes), 3), per_volume, 0, 0)
            return of_hourglass + transposed(product(stress, b, 3), nodes)
        return of_hourglass

    return forces
