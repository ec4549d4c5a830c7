"""The hex8 element of a uniform grid, in the basis 1, x, y, xy, z, xz, yz, xyz of its corner values.

Those modes are sums and differences of the corners, and orthogonal over a brick. An isotropic element matrix is
sparse in them, which takes a third of the arithmetic of the dense 24 x 24 product, for any moduli.
The quad4 of a plane grid is one face of a brick, and has the first four modes.
"""

import numpy as np

from numba_fem.elements.hex8 import CORNERS, Eight, Four
from numba_fem.runtime.lang.jit import jitable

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
def brick_modes(v: Eight) -> Eight:
    """From the eight corners, x fastest."""
    return join_faces(face_modes(v[:4]), face_modes(v[4:]))


@jitable
def brick_forces(f: Eight) -> Eight:
    """The transpose of `brick_modes`."""
    low, high = split_faces(f)
    return face_forces(low) + face_forces(high)
