"""Integration over the sides of cells, whose nodes are laid out as `Faces.connectivity` has them."""

from typing import Any

import numpy as np

from numba_fem.elements.catalogue import APPLIED, REDUCED
from numba_fem.elements.cell_types import IS_QUADRATIC, SIDE_NODES
from numba_fem.elements.quadrature import TRIANGLE, Rule, gauss
from numba_fem.elements.shapes import Shape, complete, serendipity, tensor, with_midpoints
from numba_fem.runtime.host.arrays import Floats

_TRIANGLE = with_midpoints([[0, 0], [1, 0], [0, 1]], [[0, 1], [1, 2], [2, 0]])
_SQUARE = with_midpoints([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1], [1, 2], [2, 3], [3, 0]])


def _table(shape: Shape, places: list[int], rule: Rule) -> Floats:
    """[value or slope, point, place]. The first slope carries the weight; spare points repeat one, with no weight."""
    rows = np.minimum(np.arange(9), len(rule.weights) - 1)
    table = np.zeros((3, 9, 8))
    table[0][:, places] = shape.values(rule.points[rows])
    table[1:, :, places] = shape.slopes(rule.points[rows]).transpose(1, 0, 2)
    table[1] *= np.pad(rule.weights, (0, 9 - len(rule.weights)))[:, None]
    return table


# Each rule integrates the product of two shape functions on a flat face, except the last: it is the reduced one.
_TABLES = np.array(
    [
        _table(Shape(_SQUARE[:4], tensor(2, 1)), [0, 1, 2, 3], gauss(2, 2)),
        _table(Shape(_TRIANGLE[:3], complete(2, 1)), [0, 1, 2], TRIANGLE[2]),
        _table(Shape(_SQUARE, serendipity(2)), [*range(8)], gauss(3, 2)),
        _table(Shape(_TRIANGLE, complete(2, 2)), [0, 1, 2, 4, 5, 6], TRIANGLE[5]),
        _table(Shape(_SQUARE, serendipity(2)), [*range(8)], gauss(2, 2)),
    ]
)
_TABLE_OF = (SIDE_NODES[..., 3] == SIDE_NODES[..., 0]) + 2 * IS_QUADRATIC[:, None]


class SidePoints:
    """The Gauss points of faces whose nodes lie at `places` (faces, 4 or 8, 3): four per face, or nine.

    `types` and `formulations` are those of the faces' cells.
    """

    def __init__(self, places: Floats, types: Any, sides: Any, formulations: Any) -> None:
        numbers = np.where(APPLIED[types, formulations] == REDUCED, len(_TABLES) - 1, _TABLE_OF[types, sides])
        width = places.shape[1]
        self.count = 4 if width == 4 else 9
        is_uniform = len(numbers) and numbers.min() == numbers.max()
        tables = _TABLES[:, :, : self.count, :width][numbers[0] if is_uniform else numbers]
        self._places = places
        self._shapes, first, second = np.moveaxis(tables, -3, 0)
        relative = places - places[:, :1]
        self.normals: Floats = np.cross(first @ relative, second @ relative)  # outward, times the point's area

    @property
    def positions(self) -> Floats:
        return self._shapes @ self._places

    @property
    def areas(self) -> Floats:
        """(faces, points, 1)."""
        return np.asarray(np.linalg.norm(self.normals, axis=2, keepdims=True))

    @property
    def unit_normals(self) -> Floats:
        """(faces, points, 3). They are zero at the spare points, which have no area."""
        areas = self.areas
        return np.asarray(self.normals / np.where(areas > 0, areas, 1))

    def to_nodes(self, loads: Floats) -> Floats:
        """From (faces, points, components)."""
        return np.asarray(self._shapes.mT @ loads)

    def matrices(self, coefficients: Floats) -> Floats:
        """For each face, the integral of N_a k_ij N_b: (faces, nodes, components, nodes, components).

        The coefficients k are (faces, points, components, components).
        """
        faces, points, components, _ = coefficients.shape
        nodes = self._shapes.shape[-1]
        weighted = (self.areas * self._shapes)[:, :, None, :, None] * coefficients[:, :, :, None, :]
        integrals = self.to_nodes(weighted.reshape(faces, points, components * nodes * components))
        return integrals.reshape(faces, nodes, components, nodes, components)
