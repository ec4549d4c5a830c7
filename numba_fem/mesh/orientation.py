"""Cells whose corners are listed as the mirror image of VTK's order, as some programs write them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements.cell_types import CELL_TYPES, WEDGE6, WEDGE15, type_numbers
from numba_fem.mesh import validity
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.survey import MIRRORED, TANGLED, Survey, survey
from numba_fem.runtime.errors import warn
from numba_fem.runtime.host.arrays import Floats, Ints


def oriented(points: ArrayLike, cells: ArrayLike, cell_ids: Ints | None, source: str) -> NDArray[np.int32]:
    """`cells` with the mirrored ones turned right, and a warning that names `source` if there are any."""
    coordinates = validity.checked_points(points)
    listed = validity.checked_cells(cells, len(coordinates))
    validity.require_listed_once(listed, cell_ids)  # a mirrored copy would otherwise be called folded
    corners, (states, *_) = surveyed(coordinates, listed)
    mirrored = np.flatnonzero(states == MIRRORED)
    if not len(mirrored) or (states == TANGLED).any():
        validity.require_untangled(coordinates, corners, states, cell_ids)
        return corners
    turned = _turned(corners, mirrored)
    if 0 < len(mirrored) < len(corners):
        validity.require_unfolded(coordinates, turned, mirrored, cell_ids)
    first, others = validity.named(mirrored, cell_ids)
    centre = validity.centre_of(coordinates, corners[mirrored[0]])
    warn(f"{source}: cell {first} is listed as its mirror image, at {centre}, and was reoriented{others}")
    return turned


def surveyed(points: Floats, cells: NDArray[np.int32]) -> tuple[NDArray[np.int32], Survey]:
    """Programs differ on which way VTK's wedge turns, so wedges that all turn the other way are taken as meant."""
    found = survey(points, cells)
    for kind in (WEDGE6, WEDGE15):
        if kind not in found.types:
            continue
        wedges = np.flatnonzero(type_numbers(cells) == CELL_TYPES.index(kind))
        if (found.states[wedges] == MIRRORED).all():
            turned = _turned(cells, wedges)
            if len(wedges) == len(cells) or not len(validity.folded(turned, wedges)):
                cells = turned
                found = survey(points, turned)
    return cells, found


def _turned(cells: NDArray[np.int32], chosen: Ints) -> NDArray[np.int32]:
    turned = cells.copy()
    numbers = type_numbers(cells[chosen])
    for number in np.unique(numbers):
        rows = chosen[numbers == number]
        mirror = CELL_TYPES[number].mirror
        turned[rows, : len(mirror)] = cells[rows][:, mirror]
    return read_only(turned)
