"""A material's own axes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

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
