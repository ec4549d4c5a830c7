"""Cells whose corners are listed as the mirror image of VTK's order, as some programs write them."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.mesh import validity
from numba_fem.mesh.grid import Ints

MIRROR = [0, 3, 2, 1, 4, 7, 6, 5]  # swaps the two orders, either way


def oriented(points: ArrayLike, cells: ArrayLike, cell_ids: Ints | None, source: str) -> NDArray[np.int32]:
    """`cells` with the mirrored ones turned right, and a warning that names `source` if there are any."""
    coordinates = validity.checked_points(points)
    corners = validity.checked_cells(cells, len(coordinates))
    states = validity.survey(coordinates, corners).states
    mirrored = np.flatnonzero(states == validity.MIRRORED)
    if not len(mirrored) or (states == validity.TANGLED).any():
        validity.require_untangled(states, cell_ids)
        return corners
    turned = corners.copy()
    turned[mirrored] = corners[mirrored][:, MIRROR]
    if 0 < len(mirrored) < len(corners):
        validity.require_unfolded(turned, mirrored, cell_ids)
    first, others = validity.named(mirrored, cell_ids)
    warnings.warn(f"{source}: cell {first} is listed as its mirror image, and was reoriented{others}", stacklevel=3)
    return turned
