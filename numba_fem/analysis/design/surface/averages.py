"""Averages between some cells and their corners, which keep a linear field as it is."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import Mask
from numba_fem.runtime.host.arrays import Floats

Field = NDArray[np.float32]


def corners_of(cells: TypedCells) -> NDArray[np.int32]:
    """A row for each cell. One with fewer corners than others repeats its first."""
    width = max(kind.corner_count for kind in cells.types)
    rows = cells.nodes[:, :width]
    if len(cells.types) > 1:
        counts = cells.per_cell(lambda kind: kind.corner_count)
        rows = np.where(np.arange(width) < counts[:, None], rows, rows[:, :1])
    return rows


def centre_matrix(cells: TypedCells, node_count: int) -> sparse.csr_array:
    """Gives the mean over each cell's corners."""
    rows = corners_of(cells)
    places = np.arange(rows.shape[1])
    by_type = np.array([(places < kind.corner_count) / kind.corner_count for kind in cells.types], np.float32)
    weights = by_type.take(cells.type_indices, axis=0)
    starts = np.arange(0, rows.size + 1, rows.shape[1], dtype=sparse.get_index_dtype(maxval=rows.size))
    return sparse.csr_array((weights.ravel(), rows.ravel(), starts), shape=(len(rows), node_count))


class Averages:
    """For `cells` whose corners are the nodes from 0 to `node_count`. The cells of a grid need no `points`."""

    def __init__(self, cells: TypedCells, node_count: int, volumes: Field, points: Floats | None) -> None:
        self._to_cells = centre_matrix(cells, node_count)
        weights = (self._to_cells.T * volumes).tocsr()
        weights.eliminate_zeros()
        if points is not None:
            points = points - points.mean(axis=0)
            _centre_on_nodes(weights, points, _normalised(self._to_cells.astype(float)) @ points)
        self._to_nodes = _normalised(weights)

    def at_cells(self, at_nodes: Field | Mask) -> Field:
        return self._to_cells @ at_nodes

    def at_nodes(self, at_cells: Field | Mask, passes: int = 0) -> Field:
        """It is then smoothed so many times."""
        values = self._to_nodes @ at_cells
        for _ in range(passes):
            values = self.smoothed(values)
        return values

    def smoothed(self, at_nodes: Field) -> Field:
        return self._to_nodes @ (self._to_cells @ at_nodes)


def _normalised(weights: sparse.csr_array) -> sparse.csr_array:
    """In place: each row sums to 1."""
    weights.data /= weights.sum(axis=1).repeat(np.diff(weights.indptr))
    return weights


def _centre_on_nodes(weights: sparse.csr_array, points: Floats, centres: Floats) -> None:
    """Tilts the weights, so that their centroid m is at the node x: w *= 1 + (c - m) . C^-1 (x - m).

    C is the covariance of the cells' centres c. Without this, a flat surface through tetrahedra comes out bumpy.
    """
    dimension = points.shape[1]
    mean = _normalised(weights.astype(float))
    means = mean @ centres
    offsets = points - means
    moments = np.stack([mean @ (centres * centres[:, [axis]]) for axis in range(dimension)], axis=1)
    covariances = moments - means[:, :, None] * means[:, None]
    sizes = np.abs(np.trace(covariances, axis1=1, axis2=2)) + np.vecdot(offsets, offsets)
    covariances += 0.01 * sizes[:, None, None] * np.eye(dimension)  # at the boundary, the centres may lie in a plane
    tilts = np.linalg.solve(covariances, offsets[:, :, None])[:, :, 0]

    counts = np.diff(weights.indptr)
    factors = (1 - np.vecdot(means, tilts)).repeat(counts)
    for axis in range(dimension):
        factors += centres[weights.indices, axis] * tilts[:, axis].repeat(counts)
    weights.data *= factors.clip(0.1, 2)  # a negative weight would make repeated averages grow
