"""Cells whose corners are listed as the mirror image of VTK's order, as some programs write them."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.elements.cell_types import WEDGE6, WEDGE15, WEDGE18, CellType
from numba_fem.mesh import validity
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.given_cells import GivenCells, checked_cells
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.survey import MIRRORED, CellSurvey, survey
from numba_fem.runtime.errors import warn
from numba_fem.runtime.host.arrays import Floats, Ints


def oriented(points: ArrayLike, cells: GivenCells, cell_ids: Ints | None, source: str) -> CellSurvey:
    """Check a file's cells, and reorient the mirrored ones with a warning that names `source`."""
    coordinates = validity.checked_points(points)
    listed = checked_cells(cells, *coordinates.shape)
    validity.require_types_kept(coordinates, listed, cell_ids)
    validity.require_listed_once(listed, cell_ids)  # first, or a mirrored copy would be called folded
    validity.require_flat(coordinates, listed, cell_ids)
    found = surveyed(coordinates, listed)
    validity.require_untangled(coordinates, found.cells, found.states, cell_ids)
    mirrored = np.flatnonzero(found.states == MIRRORED)
    if not len(mirrored):
        return found

    reoriented = turned(found.cells, mirrored)
    if len(mirrored) < len(reoriented):
        validity.require_unfolded(coordinates, reoriented, mirrored, cell_ids)
    first, others = validity.named(mirrored, cell_ids)
    centre = validity.centre_of(coordinates, found.cells.nodes[mirrored[0]])
    warn(f"{source}: cell {first} is listed as its mirror image, at {centre}, and was reoriented{others}")
    return survey(coordinates, reoriented)


def surveyed(points: Floats, cells: TypedCells) -> CellSurvey:
    """Programs differ on which way VTK's wedge turns, so if all wedges are mirrored, they are silently turned.

    So are clockwise plane cells, which are only seen from behind, unless one is folded over its neighbour.
    """
    found = survey(points, cells)
    if any(kind.dimension == 2 for kind in cells.types):
        clockwise = np.flatnonzero((found.states == MIRRORED) & cells.per_cell(lambda kind: kind.dimension == 2))
        if len(clockwise) and not len(validity.folded(reoriented := turned(cells, clockwise), clockwise)):
            found = survey(points, reoriented)
    for index, kind in enumerate(cells.types):
        if kind not in (WEDGE6, WEDGE15, WEDGE18):
            continue
        wedges = np.flatnonzero(cells.type_indices == index)
        if (found.states[wedges] == MIRRORED).all():
            reoriented = turned(found.cells, wedges)
            if len(wedges) == len(cells) or not len(validity.folded(reoriented, wedges)):
                found = survey(points, reoriented)
    return found


def reoriented_sides(cells: TypedCells, sides: Ints, was_mirrored: Mask) -> Ints:
    """Convert one side per cell from the numbering that the file has to that of the reoriented cell."""
    table = np.array([_mirrored_sides(kind) for kind in cells.types])
    return np.where(was_mirrored, table[cells.type_indices, sides], sides)


@cache
def _mirrored_sides(kind: CellType) -> list[int]:
    """For each side, the side of the mirrored cell that has the same corners."""
    corner_sets = [set(side[:4]) for side in kind.sides.tolist()]
    return [corner_sets.index({kind.mirror[corner] for corner in corners}) for corners in corner_sets]


def turned(cells: TypedCells, chosen: Ints) -> TypedCells:
    """A copy in which the `chosen` cells are their mirror images."""
    nodes = cells.nodes.copy()
    for kind, among_chosen in cells[chosen].by_type():
        rows = chosen[among_chosen]
        nodes[rows, : kind.node_count] = cells.nodes[rows][:, kind.mirror]
    return cells.with_nodes(read_only(nodes))
