"""The stiffness that a stress gives a cell, and the stiffness that spinning takes from it.

v'K_sigma u is the integral of grad v : (grad u sigma). A cell's row of constants has its stress at each Gauss point.
"""

from functools import cache
from typing import Any

from numba_fem.assembly.formulas.displacement import displacement_based
from numba_fem.assembly.formulas.element import Cell, ElementFormulas, condensed_integral, forces_of_stresses, integral
from numba_fem.assembly.formulas.incompatible import isotropic_modes, mode_forces, solved_in_plane
from numba_fem.assembly.formulas.mass import mass
from numba_fem.assembly.formulas.one_point import with_mean_gradient
from numba_fem.assembly.formulas.response import Response, linearized, no_thermal_part, with_modulus
from numba_fem.assembly.formulas.stiffness import adding_point
from numba_fem.elements.basis import Basis
from numba_fem.materials.hooke import HOOKE
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, from_voigt, outer
from numba_fem.runtime.lang.vec import filled, part, reciprocal, tiled, vec


@jitable
def _turned_stress(cell: Cell, G: Vec, inverse_detJ: Real, thermal: Vec, q: int) -> Vec:
    """dP = dH sigma."""
    return product(G, from_voigt(load(cell.constants, q, 6)), 3) * (cell.parameters[0] * inverse_detJ)


_TURNED_STRESS = Response(stress=_turned_stress, thermal_part=no_thermal_part)


@cache
def stress_stiffness(basis: Basis, is_one_point: bool) -> ElementFormulas:
    """A cell's one parameter is the unit of its stresses."""
    if is_one_point:
        field = with_mean_gradient(basis, _TURNED_STRESS)
        action = condensed_integral(basis, adding_point(basis, field), field.condense).action
    else:
        action = integral(basis, basis.derivatives, adding_point(basis, displacement_based(basis, _TURNED_STRESS)))
    return _as_element(basis, action)


@cache
def stress_stiffness_with_modes(basis: Basis) -> ElementFormulas:
    """T'K_sigma T, where T gives the corners' motion and that of the incompatible modes which it causes.

    The modes curve a cell that bends, and without them the error of a column's factor is twice as large. They are those
    of an isotropic material, since that curve is the same in any. A cell's second parameter is lambda / mu.
    """
    mode_matrix, mode_stress = isotropic_modes(basis, HOOKE)
    work_on_modes = mode_forces(basis, displacement_based(basis, linearized(HOOKE, basis)))
    solve = solved if basis.dimension == 3 else solved_in_plane

    @jitable
    def add_point(q: int, sums: tuple[Vec, Vec], args: tuple[Cell, Vec, Vec, Vec, Vec]) -> tuple[Vec, Vec]:
        cell, X, u, directions, amplitudes = args
        cofactors, detJ = basis.jacobian(X, cell.table, q)
        xi = basis.mode_slopes(detJ, X, cell.table, q)
        of_modes = product(transposed(amplitudes, 3) * tiled(xi, 3), directions, 3)
        P = _turned_stress(cell, basis.gradient(u, cofactors, cell.table, q) - of_modes, reciprocal(detJ), 0, q)
        mode_gradients = directions * transposed(tiled(basis.weight(xi, cell.table, q), 3), 3)
        on_modes = product(mode_gradients, transposed(P, 3), 3)
        return basis.gradient_transpose(sums[0], P, cofactors, cell.table, q), sums[1] + on_modes

    @jitable
    def balancing_stress(source: tuple[Cell, Vec, Vec, Vec], q: int) -> Vec:
        cell, X, directions, amplitudes = source
        return mode_stress(cell, X, directions, amplitudes, q)

    over_points = basis.over_points(add_point)
    forces_of_modes = forces_of_stresses(basis, balancing_stress)

    @jitable
    def action(cell: Cell, nodal: Vec) -> Vec:
        X = basis.geometry.prepare(cell.X)
        u = basis.derivatives.prepare(nodal)
        directions = cofactors_of(basis.centre(X, cell.table))
        matrix = mode_matrix(cell, X, directions)
        unit_cell = with_modulus(cell, filled(cell.parameters, 1)[0])
        amplitudes = solve(matrix, work_on_modes(unit_cell, X, u, 0, 0, directions))

        zeros = filled(u, -0.0), filled(directions, -0.0)
        on_corners, on_modes = over_points(zeros, (cell, X, u, directions, amplitudes), cell.table)

        # T': the forces on the modes reach the corners through the stress that balances them.
        through_modes = forces_of_modes(X, cell.table, (cell, X, directions, solve(matrix, on_modes)), u)
        return basis.derivatives.finish(on_corners) - through_modes

    return _as_element(basis, action)


def _as_element(basis: Basis, action: Any) -> ElementFormulas:
    return ElementFormulas(
        nodes=basis.nodes, components=basis.components, action=action, is_uniform=False, live_reals=256
    )


@cache
def spin_softening(basis: Basis) -> ElementFormulas:
    """The mass of the motion across an axis. A cell's parameters are -rho omega^2, and the axis as a unit vector."""
    of_mass = mass(basis)
    components = basis.components

    @jitable
    def action(cell: Cell, u: Vec) -> Vec:
        axis = part(vec(cell.parameters[1], cell.parameters[2], cell.parameters[3]), 0, components)
        return of_mass.action(cell, u - outer(product(u, axis, components), axis))

    return ElementFormulas(
        nodes=basis.nodes, components=components, action=action, is_unrolled=basis.is_unrolled, live_reals=256
    )
