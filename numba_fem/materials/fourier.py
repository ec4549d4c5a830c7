"""Fourier's law q = -k grad T. The laws give -q, so that the conductivity matrix is positive."""

from numba_fem.materials.fields import TEMPERATURE
from numba_fem.materials.law import Law, MaterialPoint
from numba_fem.materials.orientation import Oriented, frame_at, oriented
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed


@jitable
def _conductivity(values: Vec, row: Array) -> Real:
    return values[0]


@jitable
def _tangent(gradient: Vec, conductivity: Real, point: MaterialPoint) -> Vec:
    return gradient * conductivity


FOURIER = Law(field=TEMPERATURE, parameters=_conductivity, stress=_tangent, tangent=_tangent, is_uniform=True)


@jitable
def _anisotropic_tangent(gradient: Vec, material: Oriented, point: MaterialPoint) -> Vec:
    """Q^T k Q grad T, where the rows of Q are the material's axes."""
    Q = frame_at(material, point.X)
    k = load(material.row, 0, 9)
    return product(transposed(Q, 3), product(k, product(Q, gradient, 3), 3), 3) * material.modulus


ANISOTROPIC_FOURIER = Law(
    field=TEMPERATURE,
    parameters=oriented,
    stress=_anisotropic_tangent,
    tangent=_anisotropic_tangent,
)
