"""Evening out a contour's triangles, which are crumpled on a member that is a few cells thick."""

import numpy as np
from scipy import sparse

from numba_fem.analysis.design.surface.contour import Contour
from numba_fem.analysis.design.surface.curving import at_vertices
from numba_fem.analysis.design.surface.triangles import TriangleMesh, next_corners
from numba_fem.mesh.faces import Faces, mask_of
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Floats, Ints

_ROUNDS = 4
_PASSES = 3  # of smoothing, over which the volume is kept
_REACH = 0.3  # of a cell's height
_AGREEMENT = 0.6, 0.9  # the length of the mean normal, over which a vertex goes from fixed to free
_TINY = np.finfo(float).tiny


def reaches_of(mesh: Mesh, contour: Contour, surface: TriangleMesh, boundary: Faces) -> Floats:
    """How far each vertex may move. That is 0 at the boundary, and where two sheets might pass through each other."""
    inner = np.where(mask_of(boundary.connectivity, mesh.node_count), 0.0, 1.0)
    freedom = at_vertices(mesh, contour, lambda nodes: inner[nodes, None])[:, 0].round(9).clip(0, 1)
    cells = distinct(contour.cells)
    heights = np.full(len(freedom), np.inf)
    np.minimum.at(
        heights, contour.triangles.ravel(), _heights(mesh, cells)[cells.searchsorted(contour.cells)].repeat(3)
    )
    return np.asarray(_REACH * heights * freedom * _agreement(mesh, contour, surface))


def faired(surface: TriangleMesh, reaches: Floats) -> TriangleMesh:
    """Moves each vertex towards its neighbours, and then along its normal by the volume that they have lost together.

    So a thin member keeps its thickness, as it would not under Laplace's or Taubin's smoothing.
    """
    start, triangles = surface
    neighbours = sparse.csr_array((np.ones(triangles.size), (triangles.ravel(), next_corners(triangles).ravel())))
    halfway = (sparse.diags_array(1 / neighbours.sum(axis=1)) @ neighbours + sparse.eye_array(len(start))) / 2
    sum_around = _summing(triangles)

    def within_reach(moves: Floats) -> Floats:
        lengths = np.maximum(np.linalg.norm(moves, axis=1), reaches).clip(_TINY)
        return np.asarray(moves * (reaches / lengths)[:, None])

    first_normals = sum_around @ surface.normals()
    moves = np.zeros(start.shape)
    for _ in range(_ROUNDS):
        moves = within_reach(halfway @ (start + moves) - start)
        normals = sum_around @ TriangleMesh(points=start + moves, triangles=triangles).normals()
        areas = np.linalg.norm(normals, axis=1).clip(_TINY)
        volumes = np.vecdot(moves, first_normals + normals) / 2
        free_areas = areas * (reaches > 0)
        for _ in range(_PASSES):
            volumes = halfway @ volumes
            free_areas = halfway @ free_areas
        offsets = np.divide(volumes, free_areas, out=np.zeros(len(start)), where=free_areas > 0)
        moves = within_reach(moves - offsets[:, None] * (normals / areas[:, None]))
    return _without_folds(surface, moves)


def _without_folds(surface: TriangleMesh, moves: Floats) -> TriangleMesh:
    """Moves the vertices, but for those of triangles that would turn over."""
    start, triangles = surface
    points = start + moves
    while len(triangles):
        turns = np.vecdot(TriangleMesh(start, triangles).normals(), TriangleMesh(points, triangles).normals())
        folded = triangles[turns < 0]
        points[folded] = start[folded]
        triangles = surface.triangles[mask_of(folded, len(start))[surface.triangles].any(axis=1)]
    return surface._replace(points=points)


def _agreement(mesh: Mesh, contour: Contour, surface: TriangleMesh) -> Floats:
    """For each vertex: 1 if the triangles around its nearest node face one way, and 0 if they face opposite ways."""
    cells, xi = contour.vertices()
    nearest = np.empty(len(cells), np.int64)
    typed = mesh.take_cells(cells)
    for kind, rows in typed.by_type():
        corners = kind.shape.nodes[: kind.corner_count]
        closest = np.argmin(np.vecdot(corners, corners) - 2 * xi[rows] @ corners.T, axis=1)
        nearest[rows] = np.take_along_axis(typed.nodes[rows], closest[:, None], axis=1)[:, 0]
    sum_around = _summing(nearest[surface.triangles])
    normals = surface.normals()
    resultants = np.linalg.norm((sum_around @ normals)[nearest], axis=1)
    totals = (sum_around @ np.linalg.norm(normals, axis=1))[nearest]
    return np.asarray(np.interp(resultants / totals.clip(_TINY), _AGREEMENT, [0, 1]))


def _summing(corners: Ints) -> sparse.csc_array:
    """Adds each triangle's value to its three `corners`."""
    return sparse.csr_array((np.ones(corners.size), corners.ravel(), np.arange(0, corners.size + 1, 3))).T


def _heights(mesh: Mesh, cells: Ints) -> Floats:
    """The least height of the parallelepiped that the Jacobian at each cell's centre spans."""
    heights = np.empty(len(cells))
    typed = mesh.take_cells(cells)
    for kind, rows in typed.by_type():
        slopes = kind.shape.slopes(kind.shape.nodes.mean(axis=0, keepdims=True))[0]
        J = slopes @ mesh.coordinates(typed.nodes[rows, : kind.node_count])
        sides = np.cross(J, np.roll(J, 1, axis=1))
        heights[rows] = np.abs(np.vecdot(sides[:, 0], J[:, 1])) / np.linalg.norm(sides, axis=2).max(axis=1)
    return heights
