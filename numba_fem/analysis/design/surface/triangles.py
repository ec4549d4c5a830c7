"""A surface of triangles, and its edges. Side i of a triangle runs from its corner i to the next."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.host.arrays import Floats, Ints

# By the sides that are split: the pieces. Corners count from 0, and the middle of side i is 3 + i.
_PIECES = {
    (False, False, False): [[0, 1, 2]],
    (True, False, False): [[0, 3, 2], [3, 1, 2]],
    (False, True, False): [[1, 4, 0], [4, 2, 0]],
    (False, False, True): [[2, 5, 1], [5, 0, 1]],
    (True, True, False): [[0, 3, 2], [3, 1, 4], [3, 4, 2]],
    (False, True, True): [[4, 2, 5], [1, 4, 5], [1, 5, 0]],
    (True, False, True): [[5, 0, 3], [2, 5, 3], [2, 3, 1]],
    (True, True, True): [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]],
}


class TriangleMesh(NamedTuple):
    points: Floats
    triangles: Ints  # anticlockwise, as seen from outside

    def normals(self) -> Floats:
        """Each is twice as long as its triangle's area."""
        a, b, c = (self.points.take(corner, axis=0) for corner in self.triangles.T)
        return np.asarray(np.cross(b - a, c - a))


def float32_step(coordinates: Floats) -> float:
    """The step between float32 numbers, at the largest of these."""
    return float(2.0 ** (np.floor(np.log2(np.abs(coordinates).max())) - np.finfo(np.float32).nmant))


def next_corners(rows: NDArray[Any]) -> NDArray[Any]:
    """From what is at the start of each side, what is at its end."""
    return np.roll(rows, -1, axis=1)


def heights_of(corners: Floats) -> Floats:
    """(triangles, 1): of each triangle, over its longest side."""
    sides = next_corners(corners) - corners
    squares = np.vecdot(sides, sides).clip(np.finfo(float).tiny)
    across = sides[:, 1] - (np.vecdot(sides[:, 0], sides[:, 1]) / squares[:, 0])[:, None] * sides[:, 0]
    return np.asarray(np.sqrt(np.vecdot(across, across) * (squares[:, 0] / squares.max(axis=1)))[:, None])


def edge_numbers(starts: Ints, ends: Ints) -> Ints:
    """A number for each pair of points, the same in both directions."""
    return np.asarray(np.minimum(starts, ends).astype(np.int64) << 32 | np.maximum(starts, ends))


def has_three_corners(triangles: Ints) -> NDArray[np.bool_]:
    return np.asarray((triangles != next_corners(triangles)).all(axis=1))


def pieces_of(is_split: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """Splits triangles at the middles of some sides. Gives an index into a row of three corners and three middles."""
    parents = []
    corners = []
    patterns = is_split @ [1, 2, 4]
    for pattern, pieces in _PIECES.items():
        chosen = np.flatnonzero(patterns == np.dot(pattern, [1, 2, 4]))
        parents.append(chosen.repeat(len(pieces)))
        corners.append(np.tile(pieces, (len(chosen), 1)))
    return np.concatenate(parents)[:, None], np.concatenate(corners)
