"""The consistent mass of a cell: M_e u is the integral of rho N^T N u."""

from functools import cache
from typing import Any

from numba_fem.assembly.formulas.displacement import displacement_based
from numba_fem.assembly.formulas.element import (
    Cell,
    ElementFormulas,
    forces_of_stresses,
    integral,
    share_of_point,
)
from numba_fem.assembly.formulas.incompatible import isotropic_modes, mode_forces
from numba_fem.assembly.formulas.response import linearized, with_modulus
from numba_fem.elements import hex8
from numba_fem.elements.basis import Basis
from numba_fem.elements.hex8_basis import hex8_basis
from numba_fem.materials.hooke import HOOKE
from numba_fem.runtime.lang.jit import Vec, jitable
from numba_fem.runtime.lang.small_matrices import solved
from numba_fem.runtime.lang.tensors import cofactors_of
from numba_fem.runtime.lang.vec import filled, part, tiled

# From an amplitude as `incompatible.py` solves for it, to the mode's value at the Gauss points as `hex8_basis` has it.
_MODE_VALUE = 2 / 3 * 8 * 3**0.5 * hex8.DERIVATIVE_SCALE / hex8.NEAR**3


@cache
def mass(basis: Basis) -> ElementFormulas:
    """A cell's one parameter is its density."""

    @jitable
    def add_point(q: int, momenta: Vec, args: tuple[Cell, Vec, Vec, Any]) -> Vec:
        cell, X, u, _ = args
        _, detJ = basis.jacobian(X, cell.table, q)
        point_mass = basis.weight(cell.parameters[0] * detJ, cell.table, q)
        return basis.values.add_transposed(momenta, basis.values.at_point(u, cell.table, q) * point_mass, cell.table, q)

    return ElementFormulas(
        nodes=basis.nodes,
        components=basis.components,
        action=integral(basis, basis.values, add_point),
        action_at_point=None if basis.is_unrolled else share_of_point(add_point),
        is_unrolled=basis.is_unrolled,
        live_reals=128 if basis.is_unrolled else 256,
    )


@cache
def mass_with_incompatible_modes() -> ElementFormulas:
    """For the motion that the stiffness of an isotropic hex8 assumes: the corners', and the modes' that it causes.

    A cell's parameters are its density and lambda / mu. All three modes have the same value at every Gauss point.
    """
    basis = hex8_basis(3)
    mode_matrix, mode_stress = isotropic_modes(basis, HOOKE)
    work_on_modes = mode_forces(basis, displacement_based(basis, linearized(HOOKE, basis)))

    @jitable
    def add_point(q: int, sums: tuple[Vec, Vec], args: tuple[Cell, Vec, Vec, Vec]) -> tuple[Vec, Vec]:
        cell, X, u, motion_of_modes = args
        _, detJ = basis.jacobian(X, cell.table, q)
        point_mass = cell.parameters[0] * detJ
        momentum = (basis.values.at_point(u, cell.table, q) + motion_of_modes) * point_mass
        return basis.values.add_transposed(sums[0], momentum, cell.table, q), sums[1] + momentum

    @jitable
    def balancing_stress(source: tuple[Cell, Vec, Vec, Vec], q: int) -> Vec:
        cell, X, directions, amplitudes = source
        return mode_stress(cell, X, directions, amplitudes, q)

    over_points = basis.over_points(add_point)
    forces_of_modes = forces_of_stresses(basis, balancing_stress)

    @jitable
    def action(cell: Cell, nodal: Vec) -> Vec:
        X = basis.geometry.prepare(cell.X)
        derivatives = basis.derivatives.prepare(nodal)
        directions = cofactors_of(basis.centre(X, cell.table))
        matrix = mode_matrix(cell, X, directions)
        unit_cell = with_modulus(cell, filled(cell.parameters, 1)[0])
        amplitudes = solved(matrix, work_on_modes(unit_cell, X, derivatives, 0, 0, directions))
        motion = (part(amplitudes, 0, 3) + part(amplitudes, 1, 3) + part(amplitudes, 2, 3)) * _MODE_VALUE

        u = basis.values.prepare(nodal)
        momenta, resultant = over_points((filled(u, -0.0), filled(motion, -0.0)), (cell, X, u, motion), cell.table)

        # The transpose of the first step: the modes' inertia reaches the corners through the stress that balances it.
        balancing = solved(matrix, tiled(resultant * _MODE_VALUE, 3))
        through_modes = forces_of_modes(X, cell.table, (cell, X, directions, balancing), derivatives)
        return basis.values.finish(momenta) + through_modes

    return ElementFormulas(nodes=8, components=3, action=action, is_unrolled=True, live_reals=256)
