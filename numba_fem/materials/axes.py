"""A material's own axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

_FRAMES = (2, 3), (3, 3)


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


def kept_axes(axes: Axes) -> Axes:
    """In a form that cannot change: tuples for one direction or one frame, and an array if each cell has its own."""
    if axes is None or isinstance(axes, Cylindrical):
        return axes
    given = finite_numbers(axes, "axes")
    if given.shape[-1:] not in ((2,), (3,)):
        raise InputError(
            "axes must be a Cylindrical, a direction, or two vectors: the material's first axis, and one in the plane "
            f"of its first two. An array may have them for each cell, but not in the shape {given.shape}. "
            "For an angle, give (cos, sin)"
        )
    if given.shape in _FRAMES:
        return tuple(map(tuple, given.tolist()))
    return tuple(given.tolist()) if given.ndim == 1 else given


def frame_of(axes: ArrayLike) -> Floats:
    """Unit vectors as rows, from a direction, or from the first axis and a vector in the plane of the first two."""
    given = np.atleast_2d(finite_numbers(axes, "axes"))
    hint = ". Three rows are one frame: on a mesh of three cells, give each cell two vectors, as (3, 2, 3)"
    try:
        first, second = first_two_axes(given[None], lambda _: "")[..., 0]
    except InputError as error:
        raise InputError(f"{error}{hint if len(given) == 3 else ''}") from None
    return np.array([first, second, np.cross(first, second)])


def first_two_axes(vectors: Floats, place: Callable[[int], str]) -> Floats:
    """Unit vectors [axis, component, cell], from one to three vectors [cell, vector, component] for each cell.

    A lone vector with three components gets any second axis. With two components, it gets z as the third axis.
    `place` gives the words that name a cell.
    """

    def refuse(is_bad: NDArray[np.bool_], message: str) -> None:
        if is_bad.any():
            raise InputError(message.format(place(int(is_bad.argmax()))))

    given = np.ascontiguousarray(vectors.transpose(1, 2, 0))
    largest = np.abs(given).max(axis=1, keepdims=True)
    refuse((largest == 0).any(axis=(0, 1)), "a vector of axes{} must not be zero")
    given = given / largest
    first, *others = given / np.linalg.norm(given, axis=1, keepdims=True)
    zero = np.zeros(len(vectors))
    if len(first) == 2:
        return np.array([[first[0], first[1], zero], [-first[1], first[0], zero]])
    is_steep = np.abs(first[2]) > 0.9
    second = others[0] if others else np.array([is_steep, zero, ~is_steep])
    third = np.cross(first, second, axis=0)
    sine = np.linalg.norm(third, axis=0)
    refuse(sine < 1e-6, "the two vectors of axes{} are parallel, so they span no plane")
    third /= sine
    if len(others) == 2:
        is_askew = (others[1] * third).sum(axis=0) < 1 - 1e-6
        refuse(is_askew, "a third vector of axes{} must be the cross product of the first two, or be left out")
    return np.array([first, np.cross(third, first, axis=0)])
