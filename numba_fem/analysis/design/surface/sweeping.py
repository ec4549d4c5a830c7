"""The closed surface of a plane region that has a thickness, or that turns about the y axis."""

import numpy as np

from numba_fem.analysis.design.surface.contour import Contour
from numba_fem.analysis.design.surface.curving import at_vertices
from numba_fem.analysis.design.surface.triangles import TriangleMesh, edge_numbers, has_three_corners, next_corners
from numba_fem.assembly.depths import Depths
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.selection import default_tolerance
from numba_fem.runtime.host.arrays import Floats, Ints

_SECTORS = 128  # whose chords miss a circle by 0.03% of its radius
_MOST_STEPS = 16  # a sheet whose cells have more thicknesses than this tapers between them
_THINNEST = 1e-3  # of the largest thickness: what is left at a knife's edge


def swept(mesh: Mesh, contour: Contour, region: TriangleMesh, depths: Depths) -> TriangleMesh:
    """`region` has the contour's triangles, and their points."""
    if depths.is_ring:
        return _revolved(region, default_tolerance(mesh.bounds, mesh.shortest_edge))
    table = np.column_stack([np.broadcast_to(values, mesh.cell_count) for values in depths.thickness])
    steps, layers = np.unique(table[contour.cells, 0], return_inverse=True)
    if not depths.is_tapered and len(steps) <= _MOST_STEPS:
        return _extruded(region, steps[:, None].repeat(len(region.points), axis=1), layers)

    is_node = np.arange(mesh.width) < mesh.typed_cells.per_cell(lambda kind: kind.node_count)[:, None]
    nodes = mesh.cells[is_node]
    at_nodes = np.bincount(nodes, np.broadcast_to(table, is_node.shape)[is_node]) / np.bincount(nodes).clip(1)
    thickness = at_vertices(mesh, contour, lambda chosen: at_nodes[chosen, None]).T
    return _extruded(region, thickness.clip(_THINNEST * thickness.max()), np.zeros_like(layers))


def _extruded(region: TriangleMesh, thicknesses: Floats, layers: Ints) -> TriangleMesh:
    """On both sides of z = 0. Each row of `thicknesses` (layers, points) exceeds the one before.

    A triangle has the thickness of its entry in `layers`, so there is a step between triangles whose entries differ.
    """
    count = len(region.points)
    heights = np.vstack([-thicknesses[::-1], thicknesses]) / 2
    points = np.column_stack([np.tile(region.points, (len(heights), 1)), heights.ravel()])
    parts = []
    for layer in range(len(thicknesses)):
        top = count * (len(thicknesses) + layer)
        bottom = count * (len(thicknesses) - layer - 1)
        own = region.triangles[layers == layer]
        edges = _outline(region.triangles[layers >= layer])
        parts += [own + top, own[:, ::-1] + bottom, _walls(edges + top - count, edges + top)]
        if layer:
            parts.append(_walls(edges + bottom, edges + bottom + count))
    return TriangleMesh(points=points, triangles=np.concatenate(parts))


def _revolved(region: TriangleMesh, tolerance: float) -> TriangleMesh:
    """x is the radius. A point within the `tolerance` of the axis is on it."""
    vertices, edges = np.unique(_outline(region.triangles), return_inverse=True)
    radii, heights = region.points[vertices].T
    on_axis = radii <= tolerance
    radii[on_axis] = 0
    angles = np.linspace(0, 2 * np.pi, _SECTORS, endpoint=False)[:, None]
    points = np.stack(np.broadcast_arrays(radii * np.cos(angles), heights, radii * np.sin(angles)), axis=2)
    numbers = np.arange(len(vertices)) + len(vertices) * np.arange(_SECTORS)[:, None] * ~on_axis
    rings = numbers[:, edges]
    triangles = _walls(rings.reshape(-1, 2), np.roll(rings, -1, axis=0).reshape(-1, 2))
    return TriangleMesh(points=points.reshape(-1, 3), triangles=triangles[has_three_corners(triangles)])


def _outline(triangles: Ints) -> Ints:
    """(edges, 2): those that only one triangle has, which is on their left."""
    ends = next_corners(triangles)
    _, sides, counts = np.unique(edge_numbers(triangles, ends), return_index=True, return_counts=True)
    return np.column_stack([triangles.flat[sides[counts == 1]], ends.flat[sides[counts == 1]]])


def _walls(lower: Ints, upper: Ints) -> Ints:
    """Two triangles between each edge and its copy further along z."""
    return np.hstack([lower, upper])[:, [[0, 1, 3], [0, 3, 2]]].reshape(-1, 3)
