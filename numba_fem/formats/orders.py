"""The order of the nodes in quadratic solids. The formats agree on the corners, and on plane cells.

Each further node is named by the corners around it, counted from 1: "12" is the middle of an edge, and "1265" the
centre of a face.
"""

from collections.abc import Sequence

import numpy as np

from numba_fem.formats.solids import CELL_NODE_COUNTS
from numba_fem.runtime.host.arrays import Floats, Ints

_MOST_TRIED = 1000  # cells

# By shape, for the type that has the most nodes. The others have the first few.
_OURS = {
    "tetra": "12 23 31 14 24 34",
    "pyramid": "12 23 34 41 15 25 35 45 1234",
    "wedge": "12 23 31 45 56 64 14 25 36 1254 2365 3146",
    "hexahedron": "12 23 34 41 56 67 78 85 15 26 37 48 1485 2376 1265 3487 1234 5678 12345678",
}


class NodeOrder:
    """A format's order, given for the shapes in which it differs from VTK's. A `kind` is meshio's name of a type."""

    def __init__(self, **by_shape: str) -> None:
        self._places = {
            shape: [_corners(theirs).index(node) for node in _corners(_OURS[shape])]
            for shape, theirs in by_shape.items()
        }

    def to_ours(self, kind: str, nodes: Ints) -> Ints:
        places = self._places_of(kind)
        return nodes[:, places] if places else nodes

    def from_ours(self, kind: str, nodes: Ints) -> Ints:
        places = self._places_of(kind)
        return nodes[:, np.argsort(places)] if places else nodes

    def _places_of(self, kind: str) -> list[int] | None:
        """The format's place for each of our nodes, or None if they are the same."""
        shape = _shape(kind)
        if shape == kind or shape not in self._places or kind not in CELL_NODE_COUNTS:
            return None
        corner_count = CELL_NODE_COUNTS[shape]
        places = [*range(corner_count), *(corner_count + place for place in self._places[shape])]
        return places[: CELL_NODE_COUNTS[kind]]


def _corners(order: str) -> list[list[int]]:
    return [sorted(int(corner) - 1 for corner in node) for node in order.split()]


def _shape(kind: str) -> str:
    return kind.rstrip("0123456789")


VTK = NodeOrder()
# Lagrange cells in VTK's files before version 2.1.
OLD_LAGRANGE = NodeOrder(hexahedron="12 23 34 41 56 67 78 85 15 26 48 37 1485 2376 1265 3487 1234 5678 12345678")
GMSH = NodeOrder(
    tetra="12 23 31 14 34 24",
    pyramid="12 14 15 23 25 34 35 45 1234",
    wedge="12 13 14 23 25 36 45 46 56 1254 1364 2365",
    hexahedron="12 14 15 23 26 34 37 48 56 58 67 78 1234 1265 1485 2376 3487 5678 12345678",
)
# Nastran's too.
EXODUS = NodeOrder(
    wedge="12 23 31 14 25 36 45 56 64 1254 2365 3146",
    hexahedron="12 23 34 41 15 26 37 48 56 67 78 85 12345678 1234 5678 1485 2376 1265 3487",
)
MED = NodeOrder(hexahedron="12 23 34 41 56 67 78 85 15 26 37 48 1234 1265 2376 3487 1485 5678 12345678")
MEDIT = NodeOrder(hexahedron="12 23 34 41 56 67 78 85 15 26 37 48 1234 5678 1265 2376 3487 1485 12345678")


def in_fitting_order(kind: str, nodes: Ints, points: Floats, orders: Sequence[NodeOrder]) -> Ints:
    """Convert from whichever of `orders` puts the nodes nearest to the means of the corners around them.

    This is for files that do not say which they use. `nodes` count from 0, and are checked later.
    """
    shape = _shape(kind)
    if shape == kind or shape not in _OURS or kind not in CELL_NODE_COUNTS or not (len(nodes) and len(points)):
        return nodes
    tried = nodes[:: 1 + len(nodes) // _MOST_TRIED]
    around = dict(zip(range(CELL_NODE_COUNTS[shape], CELL_NODE_COUNTS[kind]), _corners(_OURS[shape]), strict=False))

    def misfit(order: NodeOrder) -> float:
        x = points.take(order.to_ours(kind, tried), axis=0, mode="clip")
        return float(sum(np.square(x[:, node] - x[:, corners].mean(axis=1)).sum() for node, corners in around.items()))

    return min(orders, key=misfit).to_ours(kind, nodes)
