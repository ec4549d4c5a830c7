"""The boundary faces of a uniform grid or of an image, found without listing the cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.hex8 import CORNERS, SIDES
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.host.arrays import Ints


def at_corner(on_nodes: NDArray[Any], corner: int) -> NDArray[Any]:
    """From values at a grid's nodes, indexed [z, y, x], a view of those at one corner of each cell."""
    return on_nodes[tuple(slice(1, None) if far else slice(-1) for far in CORNERS[corner, ::-1])]


def grid_side(grid: Grid, side: int, selected: Mask | None = None) -> Faces:
    """One of the six sides of a grid, numbered as a cell's are. `selected` is for its nodes, indexed [z, y, x]."""
    layer = [slice(None)] * 3
    layer[2 - side // 2] = slice(-1, None) if side % 2 else slice(1)
    z, y, x = (np.arange(count)[part] for count, part in zip(grid.shape[::-1], layer, strict=True))
    cells = x + grid.shape[0] * (y[:, None] + grid.shape[1] * z[:, None, None])
    if selected is not None:
        cells = cells[np.all([at_corner(selected, corner)[tuple(layer)] for corner in SIDES[side]], axis=0)]
    return _sides_of(grid, cells.reshape(-1), side)


def exposed_sides(grid: Grid, side: int, selected: Mask, solid: Mask) -> Faces:
    """That side of each solid cell, where no solid cell lies against it. The masks are indexed [z, y, x]."""
    exposed = solid.copy()
    axis = 2 - side // 2
    outwards = 1 if side % 2 else -1
    ours = np.moveaxis(exposed, axis, 0)[::outwards]
    theirs = np.moveaxis(solid, axis, 0)[::outwards]
    ours[:-1] &= ~theirs[1:]
    for corner in SIDES[side]:
        exposed &= at_corner(selected, corner)
    return _sides_of(grid, np.flatnonzero(exposed), side)


def _sides_of(grid: Grid, cells: Ints, side: int) -> Faces:
    return Faces(cells=cells, sides=np.full(len(cells), side), connectivity=grid.corner_nodes(cells)[:, SIDES[side]])
