"""The kinematics of plane cells, as a `Basis` that gives the laws their three-dimensional gradient.

A plane cell is a solid whose third reference coordinate crosses its depth t: the thickness, or 2 pi r around a ring.
Kernels are given t in place of each node's z. So

    J = [[dx/dxi, 0], [0, t]]        and        H = [[du/dx, 0], [0, H_zz]],

where H_zz is the hoop strain u_r / r in a ring, and otherwise zero.
"""

import math
from dataclasses import replace
from functools import cache

from numba_fem.elements.basis import Basis, Interpolation, by_matrix, table_reader, tabulated_basis
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, vec

TURN = 2 * math.pi


@jitable
def in_plane(tensor: Vec) -> Vec:
    """The upper left 2 x 2 of a 3 x 3."""
    return vec(tensor[0], tensor[1], tensor[3], tensor[4])


@jitable
def embedded(block: Vec, zz: Real) -> Vec:
    """The 3 x 3 with this 2 x 2 at its upper left. Adding -0.0 is exact, so the compiler drops it."""
    zero = filled(block, -0.0)[0]
    return vec(block[0], block[1], zero, block[2], block[3], zero, zero, zero, zz)


@cache
def plane_basis(nodes: int, components: int, is_ring: bool) -> Basis:
    """`components` is 1 for a temperature. A displacement has 2 or, in a mesh with three coordinates, 3."""
    solid = tabulated_basis(nodes, components)
    derivatives = _derivatives(nodes, components, is_ring and components > 1)

    @jitable
    def jacobian(X: Vec, table: Array, q: int) -> tuple[Vec, Real]:
        J = solid.geometry.at_point(X, table, q)
        t = J[8]
        area = J[0] * J[4] - J[1] * J[3]
        return embedded(vec(J[4], J[3], J[1], J[0]) * vec(1.0, -1.0, -1.0, 1.0) * t, area), area * t

    @jitable
    def centre(X: Vec, table: Array) -> Vec:
        J = solid.centre(X, table)
        return embedded(in_plane(J), J[8])

    @jitable
    def mode_slopes(like: Real, X: Vec, table: Array, q: int) -> Vec:
        """(xi - its mean) t / t_0, so that a mode's strain does not vary with the depth (Simo and Rifai, 1990)."""
        J = solid.centre(X, table)
        per_depth = reciprocal(J[8])
        mean = vec(J[2], J[5]) * per_depth * 12**-0.5
        slopes = (part(solid.xi(like, table, q), 0, 2) - mean) * (solid.geometry.at_point(X, table, q)[8] * per_depth)
        return joined(slopes, filled(vec(like), -0.0))

    @jitable
    def temperature_gradient(T: Vec, cofactors: Vec, table: Array, q: int) -> Vec:
        G = product(derivatives.at_point(T, table, q), in_plane(cofactors), 2)
        return joined(G, filled(vec(G[0]), -0.0))

    @jitable
    def heat_flows(sums: Vec, P: Vec, cofactors: Vec, table: Array, q: int) -> Vec:
        flux = product(in_plane(cofactors), solid.weight(part(P, 0, 2), table, q), 2)
        return derivatives.add_transposed(sums, flux, table, q)

    @jitable
    def displacement_gradient(u: Vec, cofactors: Vec, table: Array, q: int) -> Vec:
        dudxi = derivatives.at_point(u, table, q)
        G = product(transposed(part(dudxi, 0, 4), 2), in_plane(cofactors), 2)
        if is_ring:
            return embedded(G, (part(dudxi, 2, 2) * cofactors[8] * TURN)[0])
        return embedded(G, filled(G, -0.0)[0])

    @jitable
    def forces(sums: Vec, P: Vec, cofactors: Vec, table: Array, q: int) -> Vec:
        weighted = solid.weight(P, table, q)
        flux = product(in_plane(cofactors), transposed(in_plane(weighted), 2), 2)
        if is_ring:
            radial = vec(weighted[8] * cofactors[8]) * TURN
            return derivatives.add_transposed(sums, joined(flux, joined(radial, filled(radial, -0.0))), table, q)
        return derivatives.add_transposed(sums, flux, table, q)

    return replace(
        solid,
        dimension=2,
        jacobian=jacobian,
        centre=centre,
        mode_slopes=mode_slopes,
        gradient=temperature_gradient if components == 1 else displacement_gradient,
        gradient_transpose=heat_flows if components == 1 else forces,
        derivatives=derivatives,
    )


@cache
def _derivatives(nodes: int, components: int, with_values: bool) -> Interpolation:
    """The rows du/dxi and du/deta, and perhaps u itself. They leave out any z component."""
    reader = table_reader(nodes)
    rows = 3 if with_values else 2
    entries = rows * nodes
    in_plane_entries = 2 * nodes

    @jitable
    def matrix_at(table: Array, q: int) -> Vec:
        return part(reader.shape_gradients(table, q), 0, entries)

    @jitable
    def without_z(nodal: Vec) -> Vec:
        return transposed(part(transposed(nodal, 3), 0, in_plane_entries), nodes)

    @jitable
    def with_z(sums: Vec) -> Vec:
        return transposed(joined(transposed(sums, 2), filled(part(sums, 0, nodes), 0)), nodes)

    derivatives = by_matrix(matrix_at, rows, nodes)
    return replace(derivatives, prepare=without_z, finish=with_z) if components == 3 else derivatives
