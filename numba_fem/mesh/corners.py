"""Reading a cell's eight corners inside a kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.elements.hex8 import Eight
from numba_fem.runtime.access import load
from numba_fem.runtime.jit import Array, Vec, jitable
from numba_fem.runtime.vec import narrowed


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
def _point(corner: int, source: tuple[Array, Array, int]) -> Vec:
    points, cells, cell = source
    return load(points, load(cells, cell, 8)[corner], 3)


corner_points = at_corners(_point)


@jitable
def _relative(corner: int, source: tuple[Eight, float, Array]) -> Vec:
    corners, per_unit, like = source
    return narrowed((corners[corner] - corners[0]) * per_unit, like)


# ((corners, 1 / length unit, array of the working precision)) -> corners measured from the first. Subtracting in
# float64 keeps float32 accurate however far the mesh is from the origin.
relative_corners = at_corners(_relative)
