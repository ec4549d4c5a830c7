"""Nodal loads on cells that are raised to second order.

The corners of a quadratic face carry next to none of a traction, so loads left there would act as point loads. Each is
read instead as a traction on the faces that the loaded nodes cover, or else as a line load on the edges. A midside node
takes its share g from the two ends of its edge, g / 2 from each, which keeps the resultant and the moment.
"""

from typing import NamedTuple

import numpy as np

from numba_fem.elements.sides import SidePoints
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.raising import Midsides
from numba_fem.runtime.host.arrays import Floats, Ints

# From a face's corner loads, the share of the midside node after each corner. It is exact for a uniform traction. For
# any other, these weights leave a lower peak of stress at a corner than those of a linear traction do.
_ON_A_LINE = 2 / 3
_ON_A_QUADRILATERAL = np.eye(4) + np.roll(np.eye(4), 1, axis=1) - 1 / 6
_ON_A_TRIANGLE = np.array([[1, 1, -1, 0], [-1, 1, 1, 0], [1, -1, 1, 0], [0, 0, 0, 0]])
_ON_AN_EDGE = _ON_A_LINE * np.outer([1, 0, 0, 0], [1, 1, 0, 0])  # of a plane cell


class MidsideShares(NamedTuple):
    """Each of these `midsides` takes its `weights` entry times the load at its `corners` entry. Both may repeat."""

    midsides: Ints
    corners: Ints
    weights: Floats


def on_raised_cells(midsides: Midsides, nodes: Ints, loads: Floats) -> tuple[Ints, Floats]:
    """Spreads `loads` (nodes, components) over the raised mesh. Returns its loaded nodes, and their loads."""
    mesh = midsides.mesh
    given = np.zeros((mesh.node_count, loads.shape[1]))
    np.add.at(given, nodes, loads)
    if midsides.are_all(nodes):  # a whole load vector, whose zeros mark no place
        nodes = np.flatnonzero(given.any(axis=1))
    local = mesh.with_ghosts(given)

    taken = midside_shares(midsides, nodes)
    shares = np.zeros_like(local)
    np.add.at(shares, taken.midsides, taken.weights[:, None] * local[taken.corners])
    shares = shares[: mesh.node_count]
    spread = given + shares - midsides.halves(shares)
    loaded = np.flatnonzero(spread.any(axis=1))
    return loaded, spread[loaded]


def midside_shares(midsides: Midsides, nodes: Ints) -> MidsideShares:
    """For loads at these nodes: on the faces that they cover, and else on the edges."""
    mesh = midsides.mesh
    faces = midsides.covered_faces(midsides.selected(nodes))
    corner_areas = _corner_areas(midsides, faces)
    areas = _sums(midsides, faces.corners, corner_areas)
    on_faces = _tables(faces) * _fractions(corner_areas, areas[faces.corners]).mT  # [face, midside, corner]

    edges = np.flatnonzero(midsides.selected(midsides.covered_by(nodes)))
    ends = midsides.ends[edges]
    steps = mesh.coordinates(ends[:, 1]) - mesh.coordinates(ends[:, 0])
    end_lengths = np.linalg.norm(steps, axis=1, keepdims=True) * (areas[ends] == 0)
    lengths = _sums(midsides, ends, end_lengths)
    on_edges = _ON_A_LINE * _fractions(end_lengths, lengths[ends])

    takers = np.append(faces.connectivity[:, 4:8].repeat(4), edges.repeat(2))
    corners = np.append(np.tile(faces.corners, 4), ends)
    weights = np.append(on_faces, on_edges)
    is_kept = midsides.is_midside[takers] & (weights != 0)
    return MidsideShares(midsides=takers[is_kept], corners=corners[is_kept], weights=weights[is_kept])


class CornerShapes(NamedTuple):
    """What a node's spring or mass acts on: on each face at it, a share moves with N u, and loads as a force does."""

    faces: Faces
    shapes: Floats  # N: [face, corner, place]
    fractions: Floats  # [face, corner]
    other_nodes: Ints  # in none of the faces


def corner_shapes(midsides: Midsides, nodes: Ints) -> CornerShapes:
    """N u is the corner's displacement wherever u is linear, so a rigid motion is the same as at the nodes."""
    faces = midsides.covered_faces(midsides.selected(nodes))
    places = faces.connectivity
    corner_areas = _corner_areas(midsides, faces)
    areas = _sums(midsides, faces.corners, corner_areas)

    is_end = places[:, None, None, :] == midsides.ends[places[:, 4:8]][..., None]  # [face, midside, end, place]
    bows = np.eye(places.shape[1])[4:8] - (is_end / is_end.sum(axis=3, keepdims=True)).mean(axis=2)
    return CornerShapes(
        faces=faces,
        shapes=np.eye(4, places.shape[1]) + _tables(faces).mT @ bows,
        fractions=_fractions(corner_areas, areas[faces.corners])[:, :, 0],
        other_nodes=nodes[areas[nodes] == 0],
    )


def _tables(faces: Faces) -> Floats:
    """[face, midside, corner]."""
    tables = np.where(_is_triangle(faces)[:, :, None], _ON_A_TRIANGLE, _ON_A_QUADRILATERAL)
    return np.where((faces.corners[:, 2] == faces.corners[:, 0])[:, None, None], _ON_AN_EDGE, tables)


def _is_triangle(faces: Faces) -> Mask:
    return np.asarray(faces.corners[:, 3:] == faces.corners[:, :1])


def _corner_areas(midsides: Midsides, faces: Faces) -> Floats:
    """The integral of each corner's linear shape function, (faces, 4)."""
    mesh = midsides.mesh
    types = np.broadcast_to(mesh.type_numbers, mesh.cell_count)[faces.cells]
    points = SidePoints(mesh.coordinates(faces.connectivity), types, faces.sides, 0)
    corners, after = np.split(points.to_nodes(points.areas)[:, :8, 0], 2, axis=1)
    before = np.where(_is_triangle(faces), after[:, [2, 0, 1, 3]], after[:, [3, 0, 1, 2]])
    return corners + (before + after) / 2


def _sums(midsides: Midsides, nodes: Ints, values: Floats) -> Floats:
    """Sums `values` at each node and ghost. Only a node's owner has all the faces and edges at it."""
    count = midsides.mesh.node_count
    return midsides.mesh.with_ghosts(np.bincount(nodes.ravel(), values.ravel(), count)[:count].astype(np.float64))


def _fractions(parts: Floats, wholes: Floats) -> Floats:
    return np.divide(parts, wholes, out=np.zeros_like(parts), where=wholes > 0)[:, :, None]
