"""Integration over the sides of cells, whose nodes are laid out as `Faces.connectivity` has them."""

from typing import Any

import numpy as np

from numba_fem.elements.catalogue import APPLIED, REDUCED
from numba_fem.elements.cell_types import CELL_TYPES, IS_PLANE, QUAD4, QUAD8, QUAD9, TRI3, TRI6, CellType
from numba_fem.elements.quadrature import TRIANGLE, Rule, gauss
from numba_fem.elements.shapes import Shape, complete
from numba_fem.runtime.host.arrays import Floats

_LINE2 = Shape([[0], [1]], complete(1, 1))
_LINE3 = Shape([[0.0], [1.0], [0.5]], complete(1, 2))


def _table(shape: Shape, places: list[int], rule: Rule) -> Floats:
    """[value or slope, point, place]. The first slope carries the weight; spare points repeat one, with no weight."""
    points = rule.points[np.minimum(np.arange(9), len(rule.weights) - 1)]
    table = np.zeros((3, 9, 9))
    table[0][:, places] = shape.values(points)
    table[1 : 1 + points.shape[1], :, places] = shape.slopes(points).transpose(1, 0, 2)
    table[1] *= np.pad(rule.weights, (0, 9 - len(rule.weights)))[:, None]
    return table


# By a side's counts of corners and of nodes. Each rule integrates the product of two shape functions on a flat face.
_FULL = {
    (2, 2): _table(_LINE2, [0, 1], gauss(2, 1)),
    (2, 3): _table(_LINE3, [0, 1, 4], gauss(3, 1)),
    (3, 3): _table(TRI3.shape, [0, 1, 2], TRIANGLE[2]),
    (3, 6): _table(TRI6.shape, [0, 1, 2, 4, 5, 6], TRIANGLE[5]),
    (4, 4): _table(QUAD4.shape, [*range(4)], gauss(2, 2)),
    (4, 8): _table(QUAD8.shape, [*range(8)], gauss(3, 2)),
    (4, 9): _table(QUAD9.shape, [*range(9)], gauss(3, 2)),
}
_REDUCED = _FULL | {
    (2, 3): _table(_LINE3, [0, 1, 4], gauss(2, 1)),
    (3, 6): _table(TRI6.shape, [0, 1, 2, 4, 5, 6], TRIANGLE[2]),
    (4, 8): _table(QUAD8.shape, [*range(8)], gauss(2, 2)),
}
_TABLES = np.array([*_FULL.values(), *_REDUCED.values()])


def _table_numbers(kind: CellType) -> list[int]:
    sides = np.resize(kind.sides[: kind.side_count], kind.sides.shape)
    return [list(_FULL).index((len(set(side[:4])), len(set(side)))) for side in sides]


_TABLE_OF = np.array([_table_numbers(kind) for kind in CELL_TYPES])  # [type number, side]


class SidePoints:
    """The Gauss points of faces whose nodes lie at `places` (faces, nodes, 2 or 3): four per face, or nine.

    `types` and `formulations` are those of the faces' cells. The edge of a plane cell stands for the face that it
    sweeps across the `depths` (faces, nodes): the thickness, or 2 pi r.
    """

    def __init__(self, places: Floats, types: Any, sides: Any, formulations: Any, depths: Any = 1.0) -> None:
        numbers = _TABLE_OF[types, sides] + len(_FULL) * (APPLIED[types, formulations] == REDUCED)
        _, width, dimension = places.shape
        self.count = 4 if width == 4 else 9
        is_uniform = len(numbers) and numbers.min() == numbers.max()
        self.tables = _TABLES[:, :, : self.count, :width]
        self.table_numbers = numbers
        self._places = places
        self._shapes, first, second = np.moveaxis(self.tables[numbers[0] if is_uniform else numbers], -3, 0)
        relative = np.pad(places - places[:, :1], ((0, 0), (0, 0), (0, 3 - dimension)))
        across = second @ relative
        is_edge = IS_PLANE[types]
        if is_edge.any():
            depth_at_nodes = np.broadcast_to(depths, places.shape[:2]) * is_edge[:, None]
            across[:, :, 2:] += self._shapes @ depth_at_nodes[:, :, None]
        self._slopes = first, second
        self._tangents = first @ relative, across
        self.normals: Floats = np.cross(*self._tangents)[:, :, :dimension]  # outward, times the point's area

    @property
    def positions(self) -> Floats:
        return self.at_points(self._places)

    @property
    def areas(self) -> Floats:
        """(faces, points, 1)."""
        return np.asarray(np.linalg.norm(self.normals, axis=2, keepdims=True))

    @property
    def unit_normals(self) -> Floats:
        """(faces, points, 2 or 3). They are zero at the spare points, which have no area."""
        areas = self.areas
        return np.asarray(self.normals / np.where(areas > 0, areas, 1))

    def to_nodes(self, loads: Floats) -> Floats:
        """From (faces, points, components)."""
        return np.asarray(self._shapes.mT @ loads)

    def at_points(self, rows: Floats) -> Floats:
        """Interpolates (faces, nodes, components)."""
        return np.asarray(self._shapes @ rows)

    def by_places(self, by_normals: Floats, growth: Any) -> Floats:
        """The chain rule: from a derivative by `normals` to that by the nodes' places, (faces, nodes, 2 or 3).

        `growth` is that of each face's depth with x: 2 pi on a ring.
        """
        along, across = self._tangents
        first, second = self._slopes
        dimension = self._places.shape[2]
        m = np.pad(by_normals, ((0, 0), (0, 0), (0, 3 - dimension)))
        by_across = np.cross(m, along)
        by_places = first.mT @ np.cross(across, m) + second.mT @ by_across
        by_places[:, :, 0] += np.reshape(growth, (-1, 1)) * self.to_nodes(by_across[:, :, 2:])[:, :, 0]
        return np.asarray(by_places[:, :, :dimension])

    def load_stiffness(self, pressures: Floats, growth: Any) -> Floats:
        """Minus the derivative of the forces of `pressures` (faces, points, 1) by the nodes' places, as `matrices` is.

        `growth` is that of each face's depth with x: 2 pi on a ring.
        """
        along, across = (pressures * tangent for tangent in self._tangents)
        first, second = self._slopes
        dimension = self._places.shape[2]
        # The normal is along x across. Row j of each of these is its change as one tangent moves along e_j.
        by_along = np.cross(np.eye(3), across[:, :, None])
        by_across = np.cross(along[:, :, None], np.eye(3))
        changes = by_along[..., None] * first[..., None, None, :] + by_across[..., None] * second[..., None, None, :]
        changes[:, :, 0] += np.reshape(growth, (-1, 1, 1, 1)) * by_across[:, :, 2, :, None] * self._shapes[..., None, :]
        changes = changes[:, :, :dimension, :dimension].transpose(0, 1, 3, 4, 2)  # [face, point, i, node, j]
        faces, points, _, nodes, _ = changes.shape
        integrals = self.to_nodes(changes.reshape(faces, points, dimension * nodes * dimension))
        return integrals.reshape(faces, nodes, dimension, nodes, dimension)

    def matrices(self, coefficients: Floats) -> Floats:
        """For each face, the integral of N_a k_ij N_b: (faces, nodes, components, nodes, components).

        The coefficients k are (faces, points, components, components).
        """
        faces, points, components, _ = coefficients.shape
        nodes = self._shapes.shape[-1]
        weighted = (self.areas * self._shapes)[:, :, None, :, None] * coefficients[:, :, :, None, :]
        integrals = self.to_nodes(weighted.reshape(faces, points, components * nodes * components))
        return integrals.reshape(faces, nodes, components, nodes, components)
