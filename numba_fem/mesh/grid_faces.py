"""The boundary faces of a uniform grid or of an image, found without listing the cells.

Sides count as in `SIDE_NAMES`. Masks are indexed [z, y, x], or [y, x] in the plane.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import MOST_SIDES
from numba_fem.elements.hex8 import CORNERS
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.host.arrays import Ints

_SIDES_OF_A_CELL = {2: (3, 1, 0, 2), 3: (0, 1, 2, 3, 4, 5)}  # by dimension: what the cell's type calls each side


def at_corner(on_nodes: NDArray[Any], corner: int) -> NDArray[Any]:
    """From values at a grid's nodes, a view of those at one corner of each cell."""
    return on_nodes[tuple(slice(1, None) if far else slice(-1) for far in CORNERS[corner, : on_nodes.ndim][::-1])]


def grid_side(grid: Grid, side: int) -> Faces:
    """One of the sides of a grid."""
    return _sides_of(grid, _cells_along(grid, side), side)


def grid_boundary(grid: Grid, selected: Mask) -> Faces:
    """The boundary faces whose corners are all `selected`, sorted by cell and then by side."""
    keys = []
    for side, number in enumerate(_SIDES_OF_A_CELL[grid.dimension]):
        within = selected[(..., -1 if side % 2 else 0, *[slice(None)] * (side // 2))]
        for _ in range(grid.dimension - 1):
            within = (within[1:] & within[:-1]).T
        if within.any():
            keys.append(MOST_SIDES * _cells_along(grid, side)[within.reshape(-1)] + number)
    cells, sides = np.divmod(np.sort(np.concatenate([np.empty(0, np.int64), *keys])), MOST_SIDES)
    return Faces(cells=cells, sides=sides, connectivity=grid.side_nodes(cells, sides))


def _cells_along(grid: Grid, side: int) -> Ints:
    layer = [slice(None)] * grid.dimension
    layer[-1 - side // 2] = slice(-1, None) if side % 2 else slice(1)
    places = (np.arange(count)[part] for count, part in zip(grid.shape[::-1], layer, strict=True))
    return np.ravel_multi_index(np.ix_(*places), grid.shape[::-1]).reshape(-1)


def exposed_sides(grid: Grid, side: int, selected: Mask, solid: Mask) -> Faces:
    """That side of each solid cell, where no solid cell lies against it."""
    exposed = solid.copy()
    axis = -1 - side // 2
    outwards = 1 if side % 2 else -1
    ours = np.moveaxis(exposed, axis, 0)[::outwards]
    theirs = np.moveaxis(solid, axis, 0)[::outwards]
    ours[:-1] &= ~theirs[1:]
    for corner in _corners(grid, side):
        exposed &= at_corner(selected, corner)
    return _sides_of(grid, np.flatnonzero(exposed), side)


def _corners(grid: Grid, side: int) -> Ints:
    """Those of a cell that are on this side, as `Faces.corners` lists them."""
    return np.asarray(grid.kind.sides[_SIDES_OF_A_CELL[grid.dimension][side], :4])


def _sides_of(grid: Grid, cells: Ints, side: int) -> Faces:
    sides = np.full(len(cells), _SIDES_OF_A_CELL[grid.dimension][side])
    return Faces(cells=cells, sides=sides, connectivity=grid.side_nodes(cells, sides))
