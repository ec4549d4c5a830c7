"""Incompatible modes, with the gradients that they have at the centre (Taylor, Beresford and Wilson, 1976).

Mode a is 1 - xi_a^2 along reference coordinate a, times an amplitude alpha_a with three components. It adds

    xi_a alpha_a (x) p_a / det J

to H, where p_a is row a of the cofactors of J at the centre. Static condensation picks the amplitudes with which the
stress does no work on the modes: K_aa alpha = r. Solving that in every product is cheaper than reading a stored factor.
K_aa is formed for a modulus of 1, so the amplitudes here are the true ones times the modulus, and of opposite sign.
A plane cell has two modes of two components each, and the basis's `mode_slopes` for xi.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.formulas.displacement import StressField
from numba_fem.assembly.formulas.element import Cell
from numba_fem.assembly.formulas.pressure import mixed_pointwise, pointwise_part, projection
from numba_fem.assembly.formulas.response import linearized, with_modulus
from numba_fem.elements.basis import Basis
from numba_fem.elements.plane_basis import embedded, in_plane
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.law import Law
from numba_fem.materials.plane_stress import ISOTROPIC
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, outer, plus_identity, stacked, trace, with_part
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, tiled, total, unit, vec

# Two functions, whose `directions` has the rows p_a:
#     matrix(cell, X, directions) -> K_aa, 9 x 9, of which the upper triangle counts
#     stress(cell, X, directions, amplitudes, q) -> the stress of the modes at a point
_MatrixAndStress = tuple[Callable[..., Vec], Callable[..., Vec]]


@jitable
def _isotropic_block(p: Vec, r: Vec, weight: Real, lam_over_mu: Real) -> Vec:
    """weight (lambda p (x) r + mu r (x) p + mu (p . r) I), over mu."""
    pr = outer(p * weight, r)
    return plus_identity(pr * lam_over_mu + transposed(pr, 3), trace(pr))


@jitable
def _side_by_side(a: Vec, b: Vec, c: Vec) -> Vec:
    return transposed(stacked(transposed(a, 3), transposed(b, 3), transposed(c, 3)), 3)


@cache
def isotropic_modes(basis: Basis, law: Law) -> _MatrixAndStress:
    """In closed form: block (a, b) of K_aa is `_isotropic_block` with the weight sum(w xi_a xi_b / det J)."""
    response = linearized(law, basis)
    is_solid = basis.dimension == 3

    @jitable
    def add_point(q: int, sums: Vec, args: tuple[Cell, Vec]) -> Vec:
        cell, X = args
        _, detJ = basis.jacobian(X, cell.table, q)
        weight = basis.weight(reciprocal(detJ), cell.table, q)
        xi = basis.mode_slopes(weight, X, cell.table, q)
        return sums + outer(xi, xi) * weight

    over_points = basis.over_points(add_point)

    @jitable
    def matrix(cell: Cell, X: Vec, directions: Vec) -> Vec:
        w = over_points(filled(directions, -0.0), (cell, X), cell.table)
        lam_over_mu = cell.parameters[1]
        x = part(directions, 0, 3)
        y = part(directions, 1, 3)
        z = part(directions, 2, 3)
        xy = _isotropic_block(x, y, w[1], lam_over_mu)
        xz = _isotropic_block(x, z, w[2], lam_over_mu)
        yz = _isotropic_block(y, z, w[5], lam_over_mu)
        return stacked(
            _side_by_side(_isotropic_block(x, x, w[0], lam_over_mu), xy, xz),
            _side_by_side(xy, _isotropic_block(y, y, w[4], lam_over_mu), yz),
            _side_by_side(xz, yz, _isotropic_block(z, z, w[8], lam_over_mu)),
        )

    @jitable
    def stress(cell: Cell, X: Vec, directions: Vec, amplitudes: Vec, q: int) -> Vec:
        """The three modes' stresses are the same at every point, so the compiler forms them once."""
        one = filled(amplitudes, 1)[0]
        unit_cell = with_modulus(cell, one)
        x = response.stress(unit_cell, outer(part(amplitudes, 0, 3), part(directions, 0, 3)), one, 0, q)
        y = response.stress(unit_cell, outer(part(amplitudes, 1, 3), part(directions, 1, 3)), one, 0, q)
        z = response.stress(unit_cell, outer(part(amplitudes, 2, 3), part(directions, 2, 3)), one, 0, q)
        _, detJ = basis.jacobian(X, cell.table, q)
        inverse_detJ = reciprocal(detJ)
        xi = basis.mode_slopes(inverse_detJ, X, cell.table, q)
        of_x_and_y = x * xi[0] + y * xi[1]
        return (of_x_and_y + z * xi[2] if is_solid else of_x_and_y) * inverse_detJ

    return matrix, stress


@cache
def _modes_of_any_law(basis: Basis, law: Law) -> _MatrixAndStress:
    """By quadrature, for a linear and symmetric law that may vary within the cell."""
    response = linearized(law, basis)
    dimension = basis.dimension

    @jitable
    def stress(cell: Cell, X: Vec, directions: Vec, amplitudes: Vec, q: int) -> Vec:
        _, detJ = basis.jacobian(X, cell.table, q)
        inverse_detJ = reciprocal(detJ)
        xi = basis.mode_slopes(inverse_detJ, X, cell.table, q)
        G = product(transposed(amplitudes, 3) * tiled(xi, 3), directions, 3)
        return response.stress(with_modulus(cell, filled(xi, 1)[0]), G, inverse_detJ, 0, q)

    @jitable
    def add_point(q: int, unused: int, args: tuple[Cell, Vec, Vec, Any]) -> int:
        cell, X, directions, sums = args
        one = filled(directions, 1)[0]
        xi = basis.weight(basis.mode_slopes(one, X, cell.table, q), cell.table, q)
        mode_gradients = directions * transposed(tiled(xi, 3), 3)
        for pair in range(dimension * dimension):
            k = pair // dimension * 3 + pair % dimension
            forces = product(mode_gradients, stress(cell, X, directions, unit(one, 9, k), q), 3)
            store(sums, k, load(sums, k, 9) + forces)
        return unused

    over_points = basis.over_points(add_point)

    @jitable
    def matrix(cell: Cell, X: Vec, directions: Vec) -> Vec:
        sums = scratch(81, directions[0])
        store(sums, 0, tiled(filled(directions, 0), 9))
        over_points(0, (cell, X, directions, sums), cell.table)
        return load(sums, 0, 81)

    return matrix, stress


@jitable
def solved_in_plane(matrix: Vec, forces: Vec) -> Vec:
    """As `solved`, for the four amplitudes of a plane cell."""
    first_mode = joined(in_plane(part(matrix, 0, 9)), in_plane(part(matrix, 1, 9)))
    second_mode = joined(in_plane(part(matrix, 3, 9)), in_plane(part(matrix, 4, 9)))
    return embedded(solved(joined(first_mode, second_mode), in_plane(forces)), filled(forces, -0.0)[0])


@cache
def mode_forces(basis: Basis, field: StressField) -> Callable[..., Vec]:
    """A function that gives r_a = (sum of w xi_a sigma) p_a: the work of the field's stress on each mode."""

    @jitable
    def add_point(q: int, moments: Vec, args: tuple[Any, ...]) -> Vec:
        cell, X, u, thermal, internal = args
        stress = field.stress(cell, X, u, thermal, internal, q)
        return moments + outer(basis.weight(basis.mode_slopes(stress[0], X, cell.table, q), cell.table, q), stress)

    over_points = basis.over_points(add_point)

    @jitable
    def forces(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: Any, directions: Vec) -> Vec:
        moments = over_points(tiled(filled(directions, -0.0), 3), (cell, X, u, thermal, internal), cell.table)
        return stacked(
            product(part(moments, 0, 9), part(directions, 0, 3), 3),
            product(part(moments, 1, 9), part(directions, 1, 3), 3),
            product(part(moments, 2, 9), part(directions, 2, 3), 3),
        )

    return forces


@cache
def with_incompatible_modes(basis: Basis, law: Law, field: StressField) -> StressField:
    """`field` has no internal variables. This one's are the directions and the amplitudes."""
    mode_matrix, mode_stress = (isotropic_modes if law in ISOTROPIC else _modes_of_any_law)(basis, law)
    if basis.is_unrolled:
        return _keeping_stresses(basis, field, mode_matrix, mode_stress)
    forces = mode_forces(basis, field)
    solve = solved if basis.dimension == 3 else solved_in_plane

    @jitable
    def condense(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> tuple[Vec, Vec]:
        directions = cofactors_of(basis.centre(X, cell.table))
        return directions, solve(mode_matrix(cell, X, directions), forces(cell, X, u, thermal, 0, directions))

    @jitable
    def stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: tuple[Vec, Vec], q: int) -> Vec:
        directions, amplitudes = internal
        return field.stress(cell, X, u, thermal, 0, q) - mode_stress(cell, X, directions, amplitudes, q)

    return StressField(condense=condense, stress=stress)


@jitable
def _kept_stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, stresses: Vec, q: int) -> Vec:
    return part(stresses, q, 9)


def _keeping_stresses(
    basis: Basis, field: StressField, mode_matrix: Callable[..., Vec], mode_stress: Callable[..., Vec]
) -> StressField:
    """For the unrolled hex8. Its internal variables are the eight stresses, so u is differentiated only once."""
    forces = mode_forces(basis, StressField(condense=field.condense, stress=_kept_stress))

    @jitable
    def keep_stress(q: int, stresses: Vec, args: tuple[Cell, Vec, Vec, Vec]) -> Vec:
        cell, X, u, thermal = args
        return with_part(stresses, q, field.stress(cell, X, u, thermal, 0, q))

    @jitable
    def add_modes(q: int, stresses: Vec, args: tuple[Cell, Vec, Vec, Vec]) -> Vec:
        cell, X, directions, amplitudes = args
        return with_part(stresses, q, part(stresses, q, 9) - mode_stress(cell, X, directions, amplitudes, q))

    without_modes = basis.over_points(keep_stress)
    with_modes = basis.over_points(add_modes)

    @jitable
    def condense(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> Vec:
        directions = cofactors_of(basis.centre(X, cell.table))
        stresses = without_modes(tiled(directions, 8), (cell, X, u, thermal), cell.table)
        r = forces(cell, X, u, thermal, stresses, directions)
        amplitudes = solved(mode_matrix(cell, X, directions), r)
        return with_modes(stresses, (cell, X, directions, amplitudes), cell.table)

    return StressField(condense=condense, stress=_kept_stress)


@jitable
def _dilatation_blocks(directions: Vec, factors: Vec) -> Vec:
    """The 9 x 9 matrix with the blocks factors[a, b] p_a (x) p_b, where no factor joins the third mode to another."""
    zero = filled(directions, -0.0)
    x = part(directions, 0, 3)
    y = part(directions, 1, 3)
    z = part(directions, 2, 3)
    return stacked(
        _side_by_side(outer(x * factors[0], x), outer(x * factors[1], y), zero),
        _side_by_side(zero, outer(y * factors[4], y), zero),
        _side_by_side(zero, zero, outer(z * factors[8], z)),
    )


@cache
def _overlaps(basis: Basis) -> Callable[[Cell, Vec], Vec]:
    """A function of (cell, X) that gives W[a, b]: the weighted sum of mode a's slope times xi_b."""
    total_weight = basis.total_weight

    @jitable
    def in_a_solid(cell: Cell, X: Vec) -> Vec:
        zeros = filled(part(X, 0, 9), 0)
        return plus_identity(zeros, filled(zeros, total_weight)[0])

    @jitable
    def add_point(q: int, sums: Vec, args: tuple[Cell, Vec]) -> Vec:
        cell, X = args
        xi = basis.weight(basis.xi(sums[0], cell.table, q), cell.table, q)
        return sums + outer(basis.mode_slopes(sums[0], X, cell.table, q), xi)

    over_points = basis.over_points(add_point)

    @jitable
    def in_a_plane(cell: Cell, X: Vec) -> Vec:
        return over_points(filled(part(X, 0, 9), -0.0), (cell, X), cell.table)

    return in_a_solid if basis.dimension == 3 else in_a_plane


@cache
def with_modes_and_pressure(basis: Basis, field: StressField) -> StressField:
    """The mixed hex8 or quad4, whose `field` has a linear projected pressure. Its modes leave it one constraint.

    The dilatation of mode a has no mean, and the moment W[a, b] (p_a . alpha_a) with phi = xi_b.
    """
    mode_matrix, mode_stress = isotropic_modes(basis, HOOKE)
    forces = mode_forces(basis, field)
    solve = solved if basis.dimension == 3 else solved_in_plane
    compressible = pointwise_part(mixed_pointwise)
    overlaps = _overlaps(basis)

    @jitable
    def condense(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> tuple[Vec, Vec, tuple[Vec, Vec]]:
        projected = cell.parameters[1] - mixed_pointwise(cell.parameters[1])
        coefficients, volumes = field.condense(cell, X, u, thermal)
        directions = cofactors_of(basis.centre(X, cell.table))
        W = overlaps(cell, X)
        bulk_part = _dilatation_blocks(
            directions, product(W, transposed(W, 3), 3) * (projected * reciprocal(volumes[0]))
        )
        matrix = mode_matrix(compressible(cell), X, directions) + bulk_part
        amplitudes = solve(matrix, forces(cell, X, u, thermal, (coefficients, volumes), directions))
        terms = directions * amplitudes
        dilatations = vec(total(part(terms, 0, 3)), total(part(terms, 1, 3)), total(part(terms, 2, 3)))
        moments = joined(filled(vec(projected), 0), product(dilatations, W, 3))
        return directions, amplitudes, (coefficients - projection(moments, volumes) * projected, volumes)

    @jitable
    def stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: tuple[Vec, Vec, Any], q: int) -> Vec:
        directions, amplitudes, pressure = internal
        of_modes = mode_stress(compressible(cell), X, directions, amplitudes, q)
        return field.stress(cell, X, u, thermal, pressure, q) - of_modes

    return StressField(condense=condense, stress=stress)
