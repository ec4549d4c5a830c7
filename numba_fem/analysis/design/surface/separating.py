"""Making a closed surface one that stays watertight in a file of float32 corners.

A reader joins the triangles by merging equal corners. So no two vertices may be equal, and where the body touches
itself along an edge or at a point, as voxels do, each sheet needs vertices of its own, a little apart.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from numba_fem.analysis.design.surface.triangles import (
    TriangleMesh,
    edge_numbers,
    float32_step,
    heights_of,
    next_corners,
    pieces_of,
)
from numba_fem.mesh.faces import Mask
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_GAP = 1e-3  # between sheets, as a share of the least height of a triangle there
_MOST_NUDGES = 30
_RANGE = 1e-30, 1e38


def unpinched(surface: TriangleMesh) -> TriangleMesh:
    """Each edge then has two triangles, and those at a vertex make a single fan. Unused points are dropped."""
    points, triangles = _with_edges_parted(surface)
    # The corner at which a side starts is in one fan with that at which its twin ends.
    twins = np.argsort(edge_numbers(triangles, next_corners(triangles)), axis=None).reshape(-1, 2)
    following = np.empty(triangles.size, np.int64)
    following[twins] = _next_in_triangle(twins[:, ::-1])
    links = sparse.csr_array((np.ones(triangles.size), following, np.arange(triangles.size + 1)))
    count, fans = connected_components(links, connection="strong")
    origins = np.empty(count, np.int64)
    origins[fans] = triangles.ravel()
    return TriangleMesh(points=points[origins], triangles=fans.reshape(-1, 3))


def rounded(surface: TriangleMesh) -> TriangleMesh:
    """With distinct float32 points, and no triangle without an area."""
    points, triangles = surface
    points = np.where(np.abs(points) < 1e-12 * np.ptp(points, axis=0), 0, points)
    largest = np.abs(points).max()
    if not _RANGE[0] < largest < _RANGE[1]:
        raise InputError(f"a coordinate of {largest:.3g} is out of the range of its float32 numbers: use other units")
    resolution = float32_step(points)
    generator = np.random.default_rng(0)
    for attempt in range(_MOST_NUDGES):
        stored = TriangleMesh(points=points.astype(np.float32).astype(float), triangles=triangles)
        is_faulty = _has_copies(stored.points)
        is_faulty[triangles[~stored.normals().any(axis=1)]] = True
        if not is_faulty.any():
            return stored
        if attempt == 0:
            points[is_faulty] += _partings(surface, is_faulty, resolution)
        else:  # what is left is a sliver, which any step mends
            points[is_faulty] += resolution * generator.uniform(-1, 1, (np.count_nonzero(is_faulty), 3))
    raise InputError("its float32 numbers cannot resolve the smallest cells, beside the size of the whole part")


def _next_in_triangle(corners: Ints) -> Ints:
    return np.asarray(corners + np.where(corners % 3 == 2, -2, 1))


def _with_edges_parted(surface: TriangleMesh) -> TriangleMesh:
    """Where an edge has more than two triangles, the two that bound each wedge of solid get a middle of their own."""
    points, triangles = surface
    numbers = edge_numbers(triangles, next_corners(triangles)).ravel()
    ordered = np.sort(numbers)
    crowded = ordered[2:][ordered[2:] == ordered[:-2]]
    if not len(crowded):
        return surface
    sides = np.flatnonzero(np.isin(numbers, crowded))
    _, firsts, edges, counts = np.unique(numbers[sides], return_index=True, return_inverse=True, return_counts=True)
    low, high = np.divmod(numbers[sides], 1 << 32)
    wings = points[triangles.flat[_next_in_triangle(_next_in_triangle(sides))]] - points[low]
    axes = points[high] - points[low]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    across = np.cross(axes, wings[firsts][edges])
    angles = np.arctan2(np.vecdot(wings, across), np.vecdot(wings, np.cross(across, axes)))

    # The solid lies at larger angles than a side that runs against the axis, so such a side comes first in its pair.
    is_along = triangles.flat[sides] == low
    order = np.lexsort((angles, edges))
    opening, closing = order[~is_along[order]], order[is_along[order]]
    wedges = counts // 2
    starts = (np.cumsum(wedges) - wedges).repeat(wedges)
    wraps = angles[closing[starts]] < angles[opening[starts]]
    closing = closing[starts + (np.arange(len(starts)) - starts + wraps) % wedges.repeat(wedges)]

    middles = np.full(triangles.shape, -1)
    middles.flat[sides[opening]] = middles.flat[sides[closing]] = len(points) + np.arange(len(opening))
    parents, corners = pieces_of(middles >= 0)
    return TriangleMesh(
        points=np.vstack([points, (points[low[opening]] + points[high[opening]]) / 2]),
        triangles=np.hstack([triangles, middles])[parents, corners],
    )


def _has_copies(points: Floats) -> Mask:
    order = np.lexsort(points.T.astype(np.float32))
    is_repeat = (np.diff(points[order], axis=0) == 0).all(axis=1)
    has_copies = np.zeros(len(points), np.bool_)
    has_copies[order[1:][is_repeat]] = has_copies[order[:-1][is_repeat]] = True
    return has_copies


def _partings(surface: TriangleMesh, is_chosen: Mask, resolution: float) -> Floats:
    """Small steps for the chosen vertices: into the solid or, at the tip of a hollow, into that."""
    around = surface._replace(triangles=surface.triangles[is_chosen[surface.triangles].any(axis=1)])
    corners = around.points[around.triangles]
    spokes = next_corners(corners) - corners
    normals = np.zeros(surface.points.shape)
    inwards = np.zeros(surface.points.shape)
    narrowest = np.full(len(surface.points), np.inf)
    np.add.at(normals, around.triangles, _unit(around.normals())[:, None])
    np.add.at(inwards, around.triangles, _unit(spokes))
    np.minimum.at(narrowest, around.triangles, heights_of(corners))

    normals = _unit(normals[is_chosen])
    is_hollow = np.vecdot(inwards[is_chosen], normals) > _GAP
    lengths = np.maximum(_GAP * narrowest[is_chosen] / 2, resolution)
    return np.asarray(np.where(is_hollow, lengths, -lengths)[:, None] * normals)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(np.finfo(float).tiny))
