"""The row of constants of an anisotropic material: its tensor, its expansion and its axes."""

import math
from typing import NamedTuple

import numpy as np

from numba_fem.materials.axes import Axes, Cylindrical, frame_of
from numba_fem.materials.voigt import PAIRS, PLACES
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.tensors import stacked
from numba_fem.runtime.lang.vec import cross, filled, reciprocal, total, unit

# Where each part starts. The row begins with the 6 x 6 stiffness or the 3 x 3 conductivity, over the modulus.
_EXPANSION = 36
_AXIS = 45  # of cylindrical axes; zero if the axes are fixed
_RADIAL = 48  # stands in for the radial direction on that axis itself
_WIDTH = 51


def modulus_of(tensor: Floats) -> float:
    """The size of a stiffness, which is about its shear modulus, or the mean of a conductivity."""
    return float(np.trace(tensor)) / (12 if len(tensor) == 6 else 3)


def constants_of(tensor: Floats, expansion: Floats, axes: Axes) -> Floats:
    """The row for a stiffness or a conductivity. Fixed axes are applied here, once."""
    row = np.zeros(_WIDTH)
    modulus = modulus_of(tensor)
    if isinstance(axes, Cylindrical):
        axis = np.array(axes.axis)
        radial = np.eye(3)[np.abs(axis).argmin()]
        radial = radial - axis * (radial @ axis)
        row[_AXIS:_RADIAL] = axis
        row[_RADIAL:] = radial / np.linalg.norm(radial)
    elif axes is not None:
        frame = frame_of(axes)
        tensor = _in_global_axes(tensor, frame)
        expansion = _in_global_axes(expansion, frame)
    row[: tensor.size] = tensor.ravel() / modulus
    row[_EXPANSION:_AXIS] = expansion.ravel()
    return row


def _in_global_axes(tensor: Floats, Q: Floats) -> Floats:
    if len(tensor) == 3:
        return Q.T @ tensor @ Q
    fourth_order = tensor[PLACES[:, :, None, None], PLACES]
    rotated = np.einsum("abcd,ai,bj,ck,dl->ijkl", fourth_order, Q, Q, Q, Q)
    i, j = np.transpose(PAIRS)
    return rotated[i[:, None], j[:, None], i, j]


class Oriented(NamedTuple):
    """The parameters of an anisotropic law, inside a kernel."""

    modulus: Real
    row: Array


@jitable
def oriented(values: Vec, row: Array) -> Oriented:
    return Oriented(modulus=values[0], row=row)


@jitable
def expansion_of(material: Oriented) -> Vec:
    return load(tail(material.row, _EXPANSION), 0, 9)


@jitable
def frame_at(material: Oriented, X: Vec) -> Vec:
    """The matrix whose rows are the material's axes at X: radial, circumferential and axial, or the identity."""
    axis = load(tail(material.row, _AXIS), 0, 3)
    if not total(axis * axis):
        one = filled(X, 1)[0]
        return stacked(unit(one, 3, 0), unit(one, 3, 1), unit(one, 3, 2))
    size = abs(X[0]) + abs(X[1]) + abs(X[2])
    direction = X * reciprocal(size) if size else X  # whose square is in range, in any units
    around = cross(axis, direction)
    if total(around * around) <= total(direction * direction * 1e-12):
        around = cross(axis, load(tail(material.row, _RADIAL), 0, 3))
    around = around * reciprocal(math.sqrt(total(around * around)))
    return stacked(cross(around, axis), around, axis)
