"""Reading a cell's nodes inside a kernel."""

from collections.abc import Callable
from functools import cache

from numba_fem.elements.hex8 import at_corners
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable


@jitable
def _point(corner: int, source: tuple[Array, Array, int]) -> Vec:
    points, cells, cell = source
    return load(points, load(cells, cell, 8)[corner], 3)


corner_points = at_corners(_point)


@cache
def gathering(nodes: int, width: int) -> Callable[[Array, Array], Vec]:
    """A function of (values, indices) that gives the rows of the first `nodes` indices, as one Vec."""
    size = nodes * width

    @jitable
    def gather(values: Array, indices: Array) -> Vec:
        rows = scratch(size, values)
        for node in range(nodes):
            store(rows, node, load(values, load(indices, node, 1)[0], width))
        return load(rows, 0, size)

    return gather
