"""Hooke's law, for isotropic and for anisotropic materials."""

from typing import NamedTuple

from numba_fem.materials.fields import DISPLACEMENT
from numba_fem.materials.law import Law, MaterialPoint
from numba_fem.materials.orientation import Oriented, expansion_of, frame_at, oriented
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import from_voigt, plus_identity, trace
from numba_fem.runtime.lang.vec import joined, vec


class Lame(NamedTuple):
    mu: Real
    lam: Real


@jitable
def _lame(values: Vec, row: Array) -> Lame:
    """A cell has mu and lambda / mu. Where only Young's modulus varies, the second is then stored once."""
    return Lame(mu=values[0], lam=values[0] * values[1])


@jitable
def hooke(H: Vec, material: Lame) -> Vec:
    """sigma = 2 mu eps + lambda tr(eps) I, with eps = sym(H)."""
    normal = vec(H[0], H[4], H[8]) * (material.mu + material.mu) + material.lam * trace(H)
    shear = vec(H[1] + H[3], H[5] + H[7], H[2] + H[6]) * material.mu
    return from_voigt(joined(normal, shear))


@jitable
def _stress(H: Vec, material: Lame, point: MaterialPoint) -> Vec:
    return hooke(plus_identity(H, -point.thermal_strain), material)


@jitable
def _tangent(dH: Vec, material: Lame, point: MaterialPoint) -> Vec:
    return hooke(dH, material)


HOOKE = Law(field=DISPLACEMENT, parameters=_lame, stress=_stress, tangent=_tangent, is_uniform=True)


@jitable
def _in_axes(H: Vec, thermal_strain: Real, material: Oriented, X: Vec) -> Vec:
    """sigma = Q^T (C : (Q eps Q^T - thermal_strain alpha)) Q, where the rows of Q are the material's axes."""
    Q = frame_at(material, X)
    e = product(product(Q, H, 3), transposed(Q, 3), 3) - expansion_of(material) * thermal_strain
    strain = vec(e[0], e[4], e[8], e[1] + e[3], e[5] + e[7], e[2] + e[6])
    stress = product(load(material.row, 0, 36), strain, 6) * material.modulus
    return product(product(transposed(Q, 3), from_voigt(stress), 3), Q, 3)


@jitable
def _anisotropic_stress(H: Vec, material: Oriented, point: MaterialPoint) -> Vec:
    return _in_axes(H, point.thermal_strain, material, point.X)


@jitable
def _anisotropic_tangent(dH: Vec, material: Oriented, point: MaterialPoint) -> Vec:
    return _in_axes(dH, 0.0, material, point.X)


ANISOTROPIC_HOOKE = Law(
    field=DISPLACEMENT,
    parameters=oriented,
    stress=_anisotropic_stress,
    tangent=_anisotropic_tangent,
)
