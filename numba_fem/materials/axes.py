"""A material's own axes, and tensors in them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.elements.laws import law_row
from numba_fem.materials.voigt import PAIRS, PLACES
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class Cylindrical:
    """Material axes that turn with the point: radial, around, and along the line of `axis` through `origin`.

    >>> Cylindrical((0, 0, 2))
    Cylindrical(axis=(0.0, 0.0, 1.0), origin=(0.0, 0.0, 0.0))
    """

    def __init__(self, axis: ArrayLike = (0, 0, 1), origin: ArrayLike = (0, 0, 0)) -> None:
        direction = finite_numbers(axis, "Cylindrical: axis")
        point = finite_numbers(origin, "Cylindrical: origin")
        if direction.shape != (3,) or point.shape != (3,):
            raise InputError("Cylindrical: axis and origin must each be 3 numbers")
        self.axis = tuple(unit_vectors(direction, "Cylindrical: axis").tolist())
        self.origin = tuple(point.tolist())

    def __repr__(self) -> str:
        return f"Cylindrical(axis={self.axis}, origin={self.origin})"


Axes = Cylindrical | ArrayLike | None


class Directions(NamedTuple):
    """What kernels need of an anisotropic material: a scale, and a row of `laws.py` with its origin."""

    modulus: float
    row: Floats
    origin: Floats


def unit_vectors(vectors: Floats, name: str) -> Floats:
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    if not largest.all():
        raise InputError(f"{name} must not be zero")
    return np.asarray(vectors / largest / np.linalg.norm(vectors / largest, axis=-1, keepdims=True))


def frame_of(axes: ArrayLike) -> Floats:
    """Unit vectors as rows, from the first axis and a vector in the plane of the first two."""
    given = finite_numbers(axes, "axes")
    if given.shape not in ((2, 3), (3, 3)):
        raise InputError(
            "axes must be a Cylindrical, or two vectors: the material's first axis, and one in the plane of its "
            f"first two; not of shape {given.shape}"
        )
    first, second, *others = unit_vectors(given, "a vector of axes")
    third = np.cross(first, second)
    if np.linalg.norm(third) < 1e-6:
        raise InputError("the two vectors of axes are parallel, so they span no plane")
    third /= np.linalg.norm(third)
    if others and others[0] @ third < 1 - 1e-6:
        raise InputError("a third vector of axes must be the cross product of the first two")
    return np.array([first, np.cross(third, first), third])


def kept_axes(axes: Axes) -> Axes:
    """Axes that have been checked, in a form that cannot change."""
    if axes is None or isinstance(axes, Cylindrical):
        return axes
    return tuple(map(tuple, finite_numbers(axes, "axes").tolist()))


def symmetric(values: ArrayLike, size: int, name: str) -> Floats:
    matrix = finite_numbers(values, name)
    if matrix.shape != (size, size):
        raise InputError(f"{name} must be a {size} x {size} matrix, not of shape {matrix.shape}")
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        row, column = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
        raise InputError(f"{name} must be symmetric, but [{row}, {column}] and [{column}, {row}] differ")
    return matrix / 2 + matrix.T / 2


def positive_definite(values: ArrayLike, size: int, name: str) -> Floats:
    matrix = symmetric(values, size, name)
    strengths = np.linalg.eigvalsh(matrix)
    if not strengths[0] > 1e-14 * strengths[-1]:
        raise InputError(f"{name} must be positive definite, but its eigenvalues go down to {strengths[0]:g}")
    return matrix


def directions_of(tensor: Floats, expansion: Floats, axes: Axes) -> Directions:
    """`tensor` is a stiffness or a conductivity. Axes that do not turn are applied here, once."""
    modulus = float(np.trace(tensor)) / (12 if len(tensor) == 6 else 3)  # about the shear modulus
    if isinstance(axes, Cylindrical):
        return Directions(modulus, law_row(tensor / modulus, expansion, np.array(axes.axis)), np.array(axes.origin))
    frame = np.eye(3) if axes is None else frame_of(axes)
    return Directions(modulus, law_row(_turned(tensor, frame) / modulus, _turned(expansion, frame), None), np.zeros(3))


def _turned(tensor: Floats, frame: Floats) -> Any:
    if len(tensor) == 3:
        return frame.T @ tensor @ frame
    whole = np.einsum("abcd,ai,bj,ck,dl->ijkl", tensor[PLACES[:, :, None, None], PLACES], frame, frame, frame, frame)
    pairs = np.transpose(PAIRS)
    return whole[(*pairs[:, :, None], *pairs)]
