"""The trilinear hexahedron with 2 x 2 x 2 Gauss points, as formulas that every kernel shares.

Values at the corners are 8-tuples of Vecs in VTK order. Corner a lies at `CORNERS[a]` of the unit cube.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.vec import cross, reciprocal, total

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])

# The sides at x = 0, x = 1, y = 0, y = 1, z = 0 and z = 1, each anticlockwise as seen from outside.
SIDES = np.array([[0, 4, 7, 3], [1, 2, 6, 5], [0, 1, 5, 4], [3, 7, 6, 2], [0, 3, 2, 1], [4, 5, 6, 7]])

# A linear function is NEAR * (a + FAR * b) at the Gauss point next to the end where it is a. Leaving NEAR out makes
# each interpolation one multiply-add; SLOPE, the factor that `slopes` then lacks, is applied once to the modulus.
NEAR = (1 + 3**-0.5) / 2
_FAR = (1 - NEAR) / NEAR
SLOPE = NEAR**2 / 2
MASS = NEAR**6 * SLOPE**3  # the factor that `mass_action` lacks

Four = tuple[Vec, ...]
Eight = tuple[Vec, ...]
Flux = Callable[[Vec, Vec, Vec, Real, Real], tuple[Vec, Vec, Vec]]


@cache
def at_corners(read: Callable[..., Vec]) -> Callable[..., Eight]:
    """Turns read(corner, source) into a function of `source` that gives all eight.

    Spelled out, because values stay in registers only if no loop indexes them.
    """

    @jitable
    def all_eight(source: Any) -> Eight:
        low = read(0, source), read(1, source), read(2, source), read(3, source)
        return low + (read(4, source), read(5, source), read(6, source), read(7, source))

    return all_eight


@jitable
def edges(v: Eight) -> tuple[Four, Four, Four]:
    """The change along the four edges in each direction; the other two directions count in binary, lower first."""
    return (
        (v[1] - v[0], v[2] - v[3], v[5] - v[4], v[6] - v[7]),
        (v[3] - v[0], v[2] - v[1], v[7] - v[4], v[6] - v[5]),
        (v[4] - v[0], v[5] - v[1], v[7] - v[3], v[6] - v[2]),
    )


@jitable
def _blend(e: Four) -> Four:
    """From four parallel edges to the four Gauss lines beside them. The map is its own transpose."""
    a = e[0] + e[1] * _FAR
    b = e[1] + e[0] * _FAR
    c = e[2] + e[3] * _FAR
    d = e[3] + e[2] * _FAR
    return a + c * _FAR, b + d * _FAR, c + a * _FAR, d + b * _FAR


@jitable
def slopes(v: Eight) -> tuple[Four, Four, Four]:
    """Derivatives by each reference coordinate, over SLOPE. Each is constant along its own direction."""
    along = edges(v)
    return _blend(along[0]), _blend(along[1]), _blend(along[2])


@jitable
def slopes_transposed(along_x: Four, along_y: Four, along_z: Four) -> Eight:
    x = _blend(along_x)
    y = _blend(along_y)
    z = _blend(along_z)
    return (
        (x[0] + y[0] + z[0]) * -1,
        x[0] - y[1] - z[1],
        x[1] + y[1] - z[3],
        y[0] - x[1] - z[2],
        z[0] - x[2] - y[2],
        x[2] - y[3] + z[1],
        x[3] + y[3] + z[3],
        y[2] - x[3] + z[2],
    )


@jitable
def blend_all(v: Eight) -> Eight:
    """From the corners to the Gauss points, both x fastest, over NEAR^3. The map is its own transpose."""
    a, b, c, d = _blend((v[0], v[1], v[2], v[3]))
    e, f, g, h = _blend((v[4], v[5], v[6], v[7]))
    low = a + e * _FAR, b + f * _FAR, c + g * _FAR, d + h * _FAR
    return low + (e + a * _FAR, f + b * _FAR, g + c * _FAR, h + d * _FAR)


@jitable
def swapped(v: Eight) -> Eight:
    """Between VTK order and x fastest."""
    return v[0], v[1], v[3], v[2], v[4], v[5], v[7], v[6]


@jitable
def _times(v: Eight, f: tuple[Real, ...], common: Real) -> Eight:
    low = v[0] * (f[0] * common), v[1] * (f[1] * common), v[2] * (f[2] * common), v[3] * (f[3] * common)
    return low + (v[4] * (f[4] * common), v[5] * (f[5] * common), v[6] * (f[6] * common), v[7] * (f[7] * common))


@jitable
def at_gauss_points(values: Eight) -> Eight:
    return _times(blend_all(swapped(values)), (1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0), NEAR**3)


@jitable
def determinants(tangents: tuple[Four, Four, Four]) -> tuple[Real, ...]:
    """det J at the Gauss points (from `slopes`) or at the corners (from `edges`), x fastest, up to a factor."""
    a, b, c = tangents
    return (
        total(a[0] * cross(b[0], c[0])),
        total(a[0] * cross(b[1], c[1])),
        total(a[1] * cross(b[0], c[2])),
        total(a[1] * cross(b[1], c[3])),
        total(a[2] * cross(b[2], c[0])),
        total(a[2] * cross(b[3], c[1])),
        total(a[3] * cross(b[2], c[2])),
        total(a[3] * cross(b[3], c[3])),
    )


@cache
def isoparametric_action(flux: Flux) -> Callable[..., Eight]:
    """The element matrix of `flux` times corner values, over SLOPE^3, without forming the matrix."""

    @jitable
    def at_point(a: Vec, b: Vec, c: Vec, ua: Vec, ub: Vec, uc: Vec, modulus: Real, ratio: Real) -> Four:
        # The rows of det J times its inverse.
        p = cross(b, c)
        q = cross(c, a)
        r = cross(a, b)
        fx, fy, fz = flux(
            ua * p[0] + ub * q[0] + uc * r[0],
            ua * p[1] + ub * q[1] + uc * r[1],
            ua * p[2] + ub * q[2] + uc * r[2],
            modulus * reciprocal(total(a * p)),
            ratio,
        )
        return fx * p[0] + fy * p[1] + fz * p[2], fx * q[0] + fy * q[1] + fz * q[2], fx * r[0] + fy * r[1] + fz * r[2]

    @jitable
    def action(corners: Eight, values: Eight, modulus: Real, ratio: Real, table: Array) -> Any:
        a, b, c = slopes(corners)
        u, v, w = slopes(values)
        f0 = at_point(a[0], b[0], c[0], u[0], v[0], w[0], modulus, ratio)
        f1 = at_point(a[0], b[1], c[1], u[0], v[1], w[1], modulus, ratio)
        f2 = at_point(a[1], b[0], c[2], u[1], v[0], w[2], modulus, ratio)
        f3 = at_point(a[1], b[1], c[3], u[1], v[1], w[3], modulus, ratio)
        f4 = at_point(a[2], b[2], c[0], u[2], v[2], w[0], modulus, ratio)
        f5 = at_point(a[2], b[3], c[1], u[2], v[3], w[1], modulus, ratio)
        f6 = at_point(a[3], b[2], c[2], u[3], v[2], w[2], modulus, ratio)
        f7 = at_point(a[3], b[3], c[3], u[3], v[3], w[3], modulus, ratio)
        return slopes_transposed(
            (f0[0] + f1[0], f2[0] + f3[0], f4[0] + f5[0], f6[0] + f7[0]),
            (f0[1] + f2[1], f1[1] + f3[1], f4[1] + f6[1], f5[1] + f7[1]),
            (f0[2] + f4[2], f1[2] + f5[2], f2[2] + f6[2], f3[2] + f7[2]),
        )

    return action


@jitable
def mass_action(corners: Eight, values: Eight, density: Real, ratio: Real, table: Array) -> Eight:
    """The consistent mass matrix times corner values, over MASS."""
    return swapped(blend_all(_times(blend_all(swapped(values)), determinants(slopes(corners)), density)))
