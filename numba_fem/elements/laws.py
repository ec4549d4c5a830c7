"""Constitutive laws for any element: from the gradient at a point, and its thermal strain, to the flux there.

Gradients and fluxes have a row for each of x, y and z.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.elements.formulations import hooke_tensor
from numba_fem.elements.gauss import plus_identity, stacked
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import cross, filled, reciprocal, total, unit, vec

Matter = tuple[Real, Real, Array]  # a cell's modulus, its ratio, and its row of the table of laws
Law = Callable[[Vec, Real, Matter, Vec], Vec]  # the last is the point's position from the row's origin

_EXPANSION = 36
_AXIS = 45
_ACROSS = 48
ROW = 51


def law_row(tensor: Floats, expansion: Floats, axis: Floats | None) -> Floats:
    """`tensor` is 6 x 6 or 3 x 3. With a unit `axis`, it and `expansion` are in the cylindrical axes about that."""
    row = np.zeros(ROW)
    row[: tensor.size] = tensor.ravel()
    row[_EXPANSION:_AXIS] = expansion.ravel()
    if axis is not None:
        across = np.eye(3)[np.abs(axis).argmin()]  # stands in for the radius on the axis itself
        across = across - axis * (across @ axis)
        row[_AXIS:] = *axis, *across / np.linalg.norm(across)
    return row


@jitable
def _isotropic_stress(gradient: Vec, swelling: Real, matter: Matter, position: Vec) -> Vec:
    return hooke_tensor(plus_identity(gradient, -swelling), matter[0], matter[1])


@jitable
def _isotropic_flux(gradient: Vec, swelling: Real, matter: Matter, position: Vec) -> Vec:
    return gradient * matter[0]


@jitable
def _frame(row: Array, position: Vec) -> Vec:
    """Its rows are the material's axes at a point."""
    axis = load(tail(row, _AXIS), 0, 3)
    one = filled(position, 1)[0]
    if not total(axis * axis):
        return stacked(unit(one, 3, 0), unit(one, 3, 1), unit(one, 3, 2))
    around = cross(axis, position)
    if total(around * around) <= total(position * position * 1e-12):
        around = cross(axis, load(tail(row, _ACROSS), 0, 3))
    around = around * reciprocal(math.sqrt(total(around * around)))
    return stacked(cross(around, axis), around, axis)


@jitable
def _directed_stress(gradient: Vec, swelling: Real, matter: Matter, position: Vec) -> Vec:
    modulus, _, row = matter
    frame = _frame(row, position)
    back = transposed(frame, 3)
    g = product(product(frame, gradient, 3), back, 3) - load(tail(row, _EXPANSION), 0, 9) * swelling
    s = product(load(row, 0, 36), vec(g[0], g[4], g[8], g[1] + g[3], g[5] + g[7], g[2] + g[6]), 6) * modulus
    return product(product(back, vec(s[0], s[3], s[5], s[3], s[1], s[4], s[5], s[4], s[2]), 3), frame, 3)


@jitable
def _directed_flux(gradient: Vec, swelling: Real, matter: Matter, position: Vec) -> Vec:
    modulus, _, row = matter
    frame = _frame(row, position)
    return product(transposed(frame, 3), product(load(row, 0, 9), product(frame, gradient, 3), 3), 3) * modulus


# By the components, and by whether the material has directions.
LAWS: dict[tuple[int, bool], Any] = {
    (3, False): _isotropic_stress,
    (1, False): _isotropic_flux,
    (3, True): _directed_stress,
    (1, True): _directed_flux,
}
