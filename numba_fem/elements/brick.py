"""The hex8 element of a uniform grid, in the basis 1, x, y, xy, z, xz, yz, xyz of its corner values.

Those modes are sums and differences of the corners, and orthogonal over a brick. An isotropic element matrix is
sparse in them, which takes a third of the arithmetic of the dense 24 x 24 product, for any moduli.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from numba_fem.elements.flux import DEVIATORIC, hooke, in_plane_stress
from numba_fem.elements.hex8 import CORNERS, Eight, Flux, Four
from numba_fem.elements.pressure import pointwise_ratio
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.vec import filled, reciprocal, vec

# modes = MODES @ corner values in VTK order, and MODES.T @ MODES is 8 times the identity.
MODES = np.array(
    [[np.prod((2 * corner - 1)[[bool(m & 1), bool(m & 2), bool(m & 4)]]) for corner in CORNERS] for m in range(8)]
)


@jitable
def face_modes(v: Four) -> Four:
    """From the four corners of a face of constant z, x fastest, to its modes 1, x, y, xy."""
    a = v[1] + v[0]
    b = v[1] - v[0]
    c = v[3] + v[2]
    d = v[3] - v[2]
    return c + a, d + b, c - a, d - b


@jitable
def face_forces(f: Four) -> Four:
    """The transpose of `face_modes`."""
    a = f[0] - f[2]
    b = f[1] - f[3]
    c = f[0] + f[2]
    d = f[1] + f[3]
    return a - b, a + b, c - d, c + d


@jitable
def add_faces(a: Four, b: Four) -> Four:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@jitable
def _subtract_faces(a: Four, b: Four) -> Four:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@jitable
def join_faces(low: Four, high: Four) -> Eight:
    """The modes of a brick from those of its bottom and top."""
    return add_faces(high, low) + _subtract_faces(high, low)


@jitable
def split_faces(f: Eight) -> tuple[Four, Four]:
    """The transpose of `join_faces`."""
    mean = f[0], f[1], f[2], f[3]
    change = f[4], f[5], f[6], f[7]
    return _subtract_faces(mean, change), add_faces(mean, change)


@jitable
def _without(v: Vec, axis: int) -> Vec:
    none = filled(v, -0.0)[0]
    return vec(none if axis == 0 else v[0], none if axis == 1 else v[1], none if axis == 2 else v[2])


@jitable
def _within_plane(t: tuple[Vec, Vec, Vec], axis: int) -> tuple[Vec, Vec, Vec]:
    return _without(t[0], axis), _without(t[1], axis), _without(t[2], axis)


@jitable
def _all_of(t: tuple[Vec, Vec, Vec], axis: int) -> tuple[Vec, Vec, Vec]:
    return t


@jitable
def without_bulk(dx: Vec, dy: Vec, dz: Vec, shear: Real, ratio: Real) -> tuple[Vec, Vec, Vec]:
    """B-bar's law for all but the mean gradient."""
    return hooke(dx, dy, dz, shear, filled(vec(ratio), DEVIATORIC)[0])


@jitable
def with_pointwise_bulk(dx: Vec, dy: Vec, dz: Vec, shear: Real, ratio: Real) -> tuple[Vec, Vec, Vec]:
    """The mixed cell's law for a gradient that its linear pressure does not see."""
    return hooke(dx, dy, dz, shear, pointwise_ratio(ratio))


@jitable
def with_bubble(dx: Vec, dy: Vec, dz: Vec, shear: Real, ratio: Real) -> tuple[Vec, Vec, Vec]:
    """For a gradient that grows along an axis. That axis's bubble leaves plane stress across it."""
    return hooke(dx, dy, dz, shear, in_plane_stress(ratio))


@cache
def brick_action(flux: Flux, linear_flux: Flux, bilinear_flux: Flux) -> Callable[..., Eight]:
    """The element matrix in modes, times 16 / volume. `table` holds one over each edge length.

    The three laws are for the constant, the linear and the bilinear parts of the gradient.
    """
    kept = _within_plane if linear_flux is with_bubble else _all_of

    @jitable
    def action(m: Eight, modulus: Real, ratio: Real, table: Array) -> Eight:
        per_edge = load(table, 0, 3)
        dx = per_edge[0]
        dy = per_edge[1]
        dz = per_edge[2]
        none = filled(m[0], -0.0)  # adding -0.0 is exact, so the compiler drops it
        third = vec(modulus) * (1 / 3)  # the mean of x^2
        linear = third[0]
        bilinear = (third * (1 / 3))[0]
        # The gradient's coefficient of each basis function gives the flux's coefficient of the same one.
        of_1 = flux(m[1] * dx, m[2] * dy, m[4] * dz, modulus, ratio)
        of_x = linear_flux(none, m[3] * dy, m[5] * dz, linear, ratio)
        of_y = linear_flux(m[3] * dx, none, m[6] * dz, linear, ratio)
        of_z = linear_flux(m[5] * dx, m[6] * dy, none, linear, ratio)
        of_yz = bilinear_flux(m[7] * dx, none, none, bilinear, ratio)
        of_xz = bilinear_flux(none, m[7] * dy, none, bilinear, ratio)
        of_xy = bilinear_flux(none, none, m[7] * dz, bilinear, ratio)
        of_x = kept(of_x, 0)
        of_y = kept(of_y, 1)
        of_z = kept(of_z, 2)
        return (
            none,
            of_1[0] * dx,
            of_1[1] * dy,
            of_y[0] * dx + of_x[1] * dy,
            of_1[2] * dz,
            of_z[0] * dx + of_x[2] * dz,
            of_z[1] * dy + of_y[2] * dz,
            of_yz[0] * dx + of_xz[1] * dy + of_xy[2] * dz,
        )

    return action


@jitable
def brick_mass(m: Eight, density: Real, ratio: Real, table: Array) -> Eight:
    """The consistent mass matrix in modes, times 64 / volume."""
    share = vec(density) * (1 / 3)
    once = share[0]
    twice = (share * (1 / 3))[0]
    thrice = (share * (1 / 9))[0]
    low = m[0] * density, m[1] * once, m[2] * once, m[3] * twice
    return low + (m[4] * once, m[5] * twice, m[6] * twice, m[7] * thrice)


@jitable
def _bulge(mode: Vec, axis: int, other: int, per_edge: Vec, sideways: Real, is_transposed: bool) -> Vec:
    """What the mode of two axes adds to the mean mode, through the bubble along the first."""
    factor = (per_edge * (1 / 3))[other] * reciprocal(per_edge[axis])
    none = filled(mode, 0)[0]
    along = mode[other] * factor if is_transposed else mode[other] * factor * sideways
    across = mode[axis] * factor * sideways if is_transposed else mode[axis] * factor
    x = along if axis == 0 else across if other == 0 else none
    y = along if axis == 1 else across if other == 1 else none
    return vec(x, y, along if axis == 2 else across if other == 2 else none)


@jitable
def _bulges(mode: Vec, i: int, j: int, per_edge: Vec, sideways: Real, is_transposed: bool) -> Vec:
    return _bulge(mode, i, j, per_edge, sideways, is_transposed) + _bulge(mode, j, i, per_edge, sideways, is_transposed)


@jitable
def brick_bubble_mass(m: Eight, density: Real, ratio: Real, table: Array) -> Eight:
    """`bubbles.bubble_mass` in modes, times 64 / volume."""
    d = load(table, 0, 3)
    c = (vec(in_plane_stress(ratio)) * 0.5)[0]
    mean = m[0] + _bulges(m[3], 0, 1, d, c, False) + _bulges(m[5], 0, 2, d, c, False) + _bulges(m[6], 1, 2, d, c, False)
    f = brick_mass((mean, m[1], m[2], m[3], m[4], m[5], m[6], m[7]), density, ratio, table)
    xy = _bulges(f[0], 0, 1, d, c, True)
    xz = _bulges(f[0], 0, 2, d, c, True)
    yz = _bulges(f[0], 1, 2, d, c, True)
    return f[0], f[1], f[2], f[3] + xy, f[4], f[5] + xz, f[6] + yz, f[7]
