"""Constitutive laws: from the derivatives of the field by x, y and z to the flux through those three planes."""

from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.vec import reciprocal, vec

DEVIATORIC = -2 / 3  # the `ratio` of a material with no bulk modulus


@jitable
def hooke(dx: Vec, dy: Vec, dz: Vec, shear: Real, ratio: Real) -> tuple[Vec, Vec, Vec]:
    """Isotropic stress. `ratio` is Lamé's first parameter over the shear modulus."""
    pressure = (shear * ratio) * (dx[0] + dy[1] + dz[2])
    normal = vec(dx[0], dy[1], dz[2]) * (shear + shear) + pressure
    xy = (dx[1] + dy[0]) * shear
    yz = (dy[2] + dz[1]) * shear
    xz = (dx[2] + dz[0]) * shear
    return vec(normal[0], xy, xz), vec(xy, normal[1], yz), vec(xz, yz, normal[2])


@jitable
def in_plane_stress(ratio: Real) -> Real:
    """The `ratio` within a plane that no stress acts on."""
    return (ratio + ratio) * reciprocal((vec(ratio) + 2)[0])


@jitable
def fourier(dx: Vec, dy: Vec, dz: Vec, conductivity: Real, ratio: Real) -> tuple[Vec, Vec, Vec]:
    """Isotropic conduction, with the sign that makes the matrix positive."""
    return dx * conductivity, dy * conductivity, dz * conductivity
