"""The trilinear hexahedron with 2 x 2 x 2 Gauss points, by sum factorisation: one reference direction at a time.

Values at the corners are 8-tuples of Vecs in VTK order. Corner a lies at `CORNERS[a]` of the unit cube. Gauss points
count x fastest.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.vec import cross, total

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])

# The sides at x = 0, x = 1, y = 0, y = 1, z = 0 and z = 1, each anticlockwise as seen from outside.
SIDES = np.array([[0, 4, 7, 3], [1, 2, 6, 5], [0, 1, 5, 4], [3, 7, 6, 2], [0, 3, 2, 1], [4, 5, 6, 7]])

# A linear function is NEAR * (a + FAR * b) at the Gauss point next to the end where it is a. Leaving NEAR out makes
# each interpolation one multiply-add; the factor that `derivatives` then lacks is applied once, to the modulus.
NEAR = (1 + 3**-0.5) / 2
_FAR = (1 - NEAR) / NEAR
DERIVATIVE_SCALE = NEAR**2 / 2

Four = tuple[Vec, ...]
Eight = tuple[Vec, ...]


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
def derivatives(v: Eight) -> tuple[Four, Four, Four]:
    """Derivatives by each reference coordinate, over DERIVATIVE_SCALE. Each is constant along its own direction."""
    along = edges(v)
    return _blend(along[0]), _blend(along[1]), _blend(along[2])


@jitable
def derivatives_transposed(along_x: Four, along_y: Four, along_z: Four) -> Eight:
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
def interpolated(v: Eight) -> Eight:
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
def determinants(dXdxi: tuple[Four, Four, Four]) -> tuple[Real, ...]:
    """det J at the Gauss points (from `derivatives`) or at the corners (from `edges`), x fastest, up to a factor."""
    a, b, c = dXdxi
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
