"""From a contour's reference coordinates to points, with more triangles where the cells are curved."""

from collections.abc import Callable

import numpy as np

from numba_fem.analysis.design.surface.contour import Contour
from numba_fem.analysis.design.surface.triangles import edge_numbers, heights_of, next_corners, pieces_of
from numba_fem.mesh.faces import Mask, mask_of
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats, Ints

AtNodes = Callable[[Ints], Floats]  # gives a row for each of these nodes

_MOST_SAG = 1e-3  # of the radius of curvature: a chord then spans 5 degrees
_MOST_BULGE = 0.2  # of a triangle's height
_STRAIGHT = 1e-5  # of an edge's length: a smaller sag is rounding
_MOST_ROUNDS = 5
_BATCH = 1 << 14


def at_vertices(mesh: Mesh, contour: Contour, values: AtNodes) -> Floats:
    """Interpolates the nodes' `values`, such as their coordinates."""
    return _interpolated(mesh, *contour.vertices(), values)


def refined(mesh: Mesh, contour: Contour) -> Contour:
    """Halves the edges that cut across a curve of their cell, until they follow it."""
    if not mesh.is_quadratic.any():
        return contour
    points = at_vertices(mesh, contour, mesh.coordinates)
    straight = []
    sharpest = np.zeros((len(contour.cells), 1))
    for _ in range(_MOST_ROUNDS):
        triangles, cells, xi = _longest_side_first(contour, points)
        ends = next_corners(triangles)
        _, sides, edges = np.unique(edge_numbers(triangles, ends), return_index=True, return_inverse=True)
        middle_xi = (xi + next_corners(xi)) / 2
        middles = _interpolated(mesh, cells[sides // 3], middle_xi.reshape(-1, mesh.dimension)[sides], mesh.coordinates)
        sags, curvatures = _bends(points[triangles.flat[sides]], middles, points[ends.flat[sides]])
        # An edge that runs askew along a bore hardly curves, so the most curved one near it sets the tolerance.
        sharpest = np.maximum(sharpest, curvatures[edges].max(axis=1, keepdims=True))
        might_fold = sags[edges] > _MOST_BULGE * heights_of(points[triangles])
        is_curved = mask_of(edges[(sags[edges] * sharpest > _MOST_SAG) | might_fold], len(sides))
        _add_longest_sides(is_curved, edges, sags > 0)
        numbers = len(points) + np.cumsum(is_curved) - 1
        points = np.vstack([points, middles[is_curved]])

        is_split = is_curved[edges]
        is_done = ~sags[edges].any(axis=1)  # no neighbour will split a side of these
        straight.append(Contour(triangles=triangles[is_done], cells=cells[is_done], xi=xi[is_done]))
        parents, corners = pieces_of(is_split[~is_done])
        parents = np.flatnonzero(~is_done)[parents]
        sharpest = sharpest[parents[:, 0]]
        contour = Contour(
            triangles=np.hstack([triangles, numbers[edges]])[parents, corners],
            cells=cells[parents[:, 0]],
            xi=np.hstack([xi, middle_xi])[parents, corners],
        )
        if not is_curved.any():
            break
    return Contour(*map(np.concatenate, zip(*straight, contour, strict=True)))


def _longest_side_first(contour: Contour, points: Floats) -> Contour:
    sides = points[next_corners(contour.triangles)] - points[contour.triangles]
    rows = np.arange(len(sides))[:, None]
    corners = (np.vecdot(sides, sides).argmax(axis=1)[:, None] + np.arange(3)) % 3
    return contour._replace(triangles=contour.triangles[rows, corners], xi=contour.xi[rows, corners])


def _add_longest_sides(is_split: Mask, edges: Ints, may_split: Mask) -> None:
    """A split triangle's longest side is split too, or its pieces would get ever thinner (Rivara, 1984)."""
    while len(longest := edges[is_split[edges].any(axis=1) & (may_split & ~is_split)[edges[:, 0]], 0]):
        is_split[longest] = True


def _bends(starts: Floats, middles: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """How far each middle is from its chord, and the curvature 8 sag / length^2."""
    chords = ends - starts
    squares = np.vecdot(chords, chords).clip(np.finfo(float).tiny)
    offsets = middles - starts
    sags = np.linalg.norm(offsets - (np.vecdot(offsets, chords) / squares)[:, None] * chords, axis=1)
    sags[sags**2 < _STRAIGHT**2 * squares] = 0
    return sags, 8 * sags / squares


def _interpolated(mesh: Mesh, cells: Ints, xi: Floats, values: AtNodes) -> Floats:
    result = np.empty((len(cells), values(mesh.corner_nodes(cells[:1])[0]).shape[1]))
    for start in range(0, len(cells), _BATCH):
        batch = slice(start, start + _BATCH)
        typed = mesh.take_cells(cells[batch])
        for kind, rows in typed.by_type():
            at_nodes = values(typed.nodes[rows, : kind.node_count])
            result[batch][rows] = np.vecmat(kind.shape.values(xi[batch][rows]), at_nodes)
    return result
