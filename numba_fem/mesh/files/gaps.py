"""Finding gaps of about one cell in a mesh. A mesher's last cells lie anywhere, so a cut leaves such gaps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import boundary_within
from numba_fem.runtime.host.arrays import Floats, Ints

_FEW_TRIANGLES = 20  # a pore or a groove that is meant has more
_FEW_QUADRILATERALS = 200  # an image of a porous solid has more in its slots


class _BoundaryGraph(NamedTuple):
    """The boundary faces, and the edges that join them."""

    corners: Ints  # (faces, 4); a triangle repeats its first
    centres: Floats
    areas: Floats  # as outward vectors
    edges: Ints  # (2, edges with two faces): 4 face + its edge, for both
    crowded: Ints  # the faces at edges with more


def node_at_a_gap(points: Floats, cells: TypedCells) -> int | None:
    """A node at the first gap that is found, or None."""
    boundary = _boundary(points, cells)
    is_triangle = boundary.corners[:, 3] == boundary.corners[:, 0]
    openings = _openings(boundary)
    if is_triangle.all():
        faces = np.concatenate([boundary.crowded, _at_pores(boundary), _at_nicks(boundary, openings)])
    else:
        faces = _in_slots(boundary, openings, is_triangle)
    return int(boundary.corners[faces[0], 0]) if len(faces) else None


def _boundary(points: Floats, cells: TypedCells) -> _BoundaryGraph:
    faces = boundary_within(cells, np.ones(len(points), np.bool_))
    corners = faces.corners.astype(np.int64)
    a, b, c, d = points[corners.T]
    centres = (a + b + c + d) / 4
    areas = np.cross(c - a, d - b) / 2
    inwards = points[cells.nodes[faces.cells, :8]].mean(axis=1) - centres
    areas *= -np.sign(np.vecdot(areas, inwards))[:, None]  # since a file may list its cells mirrored

    low, high = np.sort([corners, np.roll(corners, -1, axis=1)], axis=0).reshape(2, -1)
    proper = np.flatnonzero(low != high)
    keys = (low * len(points) + high)[proper]
    order = proper[np.argsort(keys)]
    _, uses = np.unique(keys, return_counts=True)
    is_shared_by_two = np.repeat(uses == 2, uses)
    return _BoundaryGraph(
        corners=corners,
        centres=centres - centres[:1],
        areas=areas,
        edges=order[is_shared_by_two].reshape(-1, 2).T,
        crowded=order[~is_shared_by_two] // 4,
    )


def _openings(boundary: _BoundaryGraph) -> Floats:
    """The angle of the void at each edge, in degrees: 180 where the boundary is flat, and less where it is concave."""
    first, second = boundary.edges // 4
    normals = boundary.areas / np.linalg.norm(boundary.areas, axis=1, keepdims=True)
    bend = np.degrees(np.arccos(np.clip(np.vecdot(normals[first], normals[second]), -1, 1)))
    is_concave = np.vecdot(normals[first], boundary.centres[second] - boundary.centres[first]) > 0
    return np.where(is_concave, 180 - bend, 180 + bend)


def _at_pores(boundary: _BoundaryGraph) -> Ints:
    """The faces of small closed surfaces that face inwards, and so enclose a negative volume."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = boundary.edges // 4
    count = len(boundary.corners)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    _, surfaces = connected_components(graph, directed=False)
    volumes = np.bincount(surfaces, np.vecdot(boundary.areas, boundary.centres) / 3)
    is_pore = (volumes < 0) & (np.bincount(surfaces) < _FEW_TRIANGLES)
    return np.flatnonzero(is_pore[surfaces])


def _at_nicks(boundary: _BoundaryGraph, openings: Floats) -> Ints:
    """A face at each edge where the void is a sharp wedge, though not closed as a crack is."""
    faces = boundary.edges[0, (openings > 10) & (openings < 80)] // 4
    return faces if len(faces) < _FEW_TRIANGLES else faces[:0]


def _in_slots(boundary: _BoundaryGraph, openings: Floats, is_triangle: NDArray[np.bool_]) -> Ints:
    """The quadrilaterals that have a wall at two opposite edges."""
    has_wall = np.zeros(boundary.corners.size, np.bool_)
    has_wall[boundary.edges[:, openings < 120]] = True
    first, second, third, fourth = has_wall.reshape(-1, 4).T
    faces = np.flatnonzero(((first & third) | (second & fourth)) & ~is_triangle)
    return faces if len(faces) < _FEW_QUADRILATERALS else faces[:0]
