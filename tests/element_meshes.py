"""Boxes cut into each type of cell."""

import itertools

import numpy as np
import pytest

import numba_fem as fem
from reference import solids

# Six tetrahedra around a cube's diagonal, and two wedges along z. Either way, neighbours' faces agree.
_TETS = [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]]
_WEDGES = [[0, 1, 2, 4, 5, 6], [0, 2, 3, 4, 6, 7]]
_PYRAMIDS = [[0, 1, 2, 3, 8], [4, 7, 6, 5, 8], [0, 4, 5, 1, 8], [1, 5, 6, 2, 8], [2, 6, 7, 3, 8], [3, 7, 4, 0, 8]]
_FAMILIES = {
    ("tet4", "tet10"): (_TETS, solids.TET_EDGES),
    ("pyramid5", "pyramid13", "pyramid14"): (_PYRAMIDS, solids.PYRAMID_EDGES),  # around a node at the cube's centre
    ("wedge6", "wedge15", "wedge18"): (_WEDGES, solids.WEDGE_EDGES),
    ("hex8", "hex20", "hex27"): ([range(8)], solids.HEX_EDGES),
    ("tri3", "tri6"): ([[0, 1, 2], [0, 2, 3]], [(0, 1), (1, 2), (2, 0)]),
    ("quad4", "quad8", "quad9"): ([range(4)], [(0, 1), (1, 2), (2, 3), (3, 0)]),
}
CUTS = {kind: cuts for kinds, (cuts, _) in _FAMILIES.items() for kind in kinds}
EDGES = {kind: edges for kinds, (_, edges) in _FAMILIES.items() for kind in kinds[1:]}
NODE_COUNTS = {kind: int(kind.strip("abcdefghijklmnopqrstuvwxyz")) for kind in CUTS}
_CENTRES = solids.CENTRES | {9: [(0, 1, 2, 3)]}

QUADRATIC = ["tet10", "wedge15", "hex20"]  # the common ones, which most tests take
ELEMENTS = [
    ("tet4", "full"),
    ("wedge6", "full"),
    ("tet10", "full"),
    ("wedge15", "full"),
    ("hex20", "full"),
    ("hex20", "reduced"),
]
every_element = pytest.mark.parametrize(("kind", "formulation"), ELEMENTS)


def box_of(kind, shape, size=1.0, shift=0.0, curve=0.0, seed=0):
    """Inner corners move by up to `shift` of a cell, and other inner nodes by `curve` more. A plane kind has two axes.

    "mixed" has hex8 cells at low x, then wedges; or in a plane, quad4 and then tri3. Tetrahedra would not fit.
    """
    rng, size = np.random.default_rng(seed), np.broadcast_to(size, len(shape))
    box, step = fem.box((*shape, 1)[:3], (*size, 1)[:3]), size / shape
    grid = box.points[box.points[:, 2] == 0, :2] if len(shape) == 2 else box.points

    def moved(points, share):
        is_inner = ((points > 1e-9) & (points < size - 1e-9)).all(axis=1)
        return points + is_inner[:, None] * rng.uniform(-share, share, points.shape) * step

    def with_centres(points, cells, groups):
        """A further node in each cell for each group of its corners, shared by the cells that have those."""
        corners, numbers = np.unique(np.sort(cells[:, groups]).reshape(-1, len(groups[0])), axis=0, return_inverse=True)
        centres = moved(points[corners].mean(axis=1), curve)
        return np.vstack([points, centres]), np.hstack([cells, len(points) + numbers.reshape(len(cells), -1)])

    points, cells = moved(grid, shift), box.cells
    if kind == "mixed":
        is_low = grid[cells[:, 0], 0] < size[0] / 2 - 1e-9
        low, high = ("quad4", "tri3") if len(shape) == 2 else ("hex8", "wedge6")
        cuts = [CUTS[low if is_it else high] for is_it in is_low]
        return fem.Mesh(points, [cell[list(cut)] for cell, its in zip(cells, cuts, strict=True) for cut in its])
    if kind.startswith("pyramid"):
        points, cells = with_centres(points, cells, [range(8)])
    cells = cells[:, CUTS[kind]].reshape(-1, len(CUTS[kind][0]))
    if kind in EDGES:
        points, cells = with_centres(points, cells, EDGES[kind])
    for _, groups in itertools.groupby(_CENTRES.get(NODE_COUNTS[kind], []), len):
        points, cells = with_centres(points, cells, list(groups))
    return fem.Mesh(points, cells)


def side_by_side(meshes, seed=0):
    """One mesh of separate bodies along x, with its cells and its nodes in random order."""
    rng, firsts = np.random.default_rng(seed), [0, *itertools.accumulate(mesh.node_count for mesh in meshes)]
    points = np.vstack([mesh.points + [2 * number, 0, 0] for number, mesh in enumerate(meshes)])
    order = rng.permutation(len(points))
    rows = [
        np.argsort(order)[row + first] for mesh, first in zip(meshes, firsts, strict=False) for row in rows_of(mesh)
    ]
    return fem.Mesh(points[order], [rows[index] for index in rng.permutation(len(rows))])


def rows_of(mesh):
    return [row[: NODE_COUNTS[kind]] for row, kind in zip(mesh.cells, mesh.cell_types, strict=True)]


def reference_cells(mesh, tensor, formulation="full", **options):
    return [solids.Cell(row, mesh.points[row], tensor, formulation, **options) for row in rows_of(mesh)]


def reference_matrix(mesh, tensor, formulation="full", **options):
    return solids.summed(mesh.node_count, reference_cells(mesh, tensor, formulation, **options), solids.Cell.stiffness)
