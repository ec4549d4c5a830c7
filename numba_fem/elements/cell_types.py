"""The types of cell: where their nodes lie, in VTK's order, and which of them make each edge and each side."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements import hex8
from numba_fem.elements.quadrature import TETRAHEDRON, TRIANGLE, Rule, gauss
from numba_fem.elements.shapes import Shape, complete, serendipity, tensor, with_midpoints

Sides = Sequence[Sequence[int]]

MOST_SIDES = 6


class CellType:
    """A reference cell, with its shape functions and quadrature rules.

    `rule` integrates the stiffness and `mass_rule` the mass, both exactly on a cell that is not distorted. The
    exception is the stiffness of wedge15, which has the customary nine points.
    """

    def __init__(
        self,
        name: str,
        *,
        corners: ArrayLike,
        edges: ArrayLike,
        sides: Sides,
        powers: ArrayLike,
        rule: Rule,
        mass_rule: Rule,
    ) -> None:
        """`powers` are the exponents of the monomials that span the shape functions, one row per node."""
        self.name = name
        self.edges = np.array(edges)
        self.side_count = len(sides)
        self.rule = rule
        self.mass_rule = mass_rule
        self.corner_count = np.shape(corners)[0]
        self.node_count = np.shape(powers)[0]
        self.is_quadratic = self.node_count > self.corner_count
        self.shape = Shape(with_midpoints(corners, edges)[: self.node_count], powers)

        places = self.shape.nodes.tolist()
        self.mirror = [places.index([y, x, z]) for x, y, z in places]  # swaps the two handednesses, either way

        self.sides = np.zeros((MOST_SIDES, 8), np.int64)  # as `Faces.connectivity` has them
        for row, side in zip(self.sides, sides, strict=False):
            row[:] = side[0]
            row[: len(side)] = side
            if self.is_quadratic:
                middles = (self.shape.nodes[list(side)] + self.shape.nodes[np.roll(side, -1)]) / 2
                row[4 : 4 + len(side)] = [places.index(middle) for middle in middles.tolist()]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


_tetrahedron = partial(
    CellType,
    corners=np.eye(4, 3, -1),
    edges=[[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [2, 3]],
    sides=[[0, 1, 3], [1, 2, 3], [2, 0, 3], [0, 2, 1]],
)
_wedge = partial(
    CellType,
    corners=[[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (0, 1))],
    edges=[[0, 1], [1, 2], [2, 0], [3, 4], [4, 5], [5, 3], [0, 3], [1, 4], [2, 5]],
    sides=[[0, 1, 4, 3], [1, 2, 5, 4], [0, 3, 5, 2], [0, 2, 1], [3, 4, 5]],
)
_hexahedron = partial(
    CellType,
    corners=hex8.CORNERS,
    edges=[[0, 1], [1, 2], [2, 3], [3, 0], [4, 5], [5, 6], [6, 7], [7, 4], [0, 4], [1, 5], [2, 6], [3, 7]],
    sides=hex8.SIDES.tolist(),
)
_PRISM_POWERS = [(*flat, z) for z in (0, 1) for flat in complete(2, 1)]
_PRISM_RULE = TRIANGLE[2].times(gauss(2, 1))
_WEDGE15_POWERS = [(*flat, z) for z in (0, 1, 2) for flat in complete(2, 2 if z < 2 else 1)]

TET4 = _tetrahedron("tet4", powers=complete(3, 1), rule=TETRAHEDRON[1], mass_rule=TETRAHEDRON[2])
WEDGE6 = _wedge("wedge6", powers=_PRISM_POWERS, rule=_PRISM_RULE, mass_rule=_PRISM_RULE)
HEX8 = _hexahedron("hex8", powers=tensor(3, 1), rule=gauss(2, 3), mass_rule=gauss(2, 3))
TET10 = _tetrahedron("tet10", powers=complete(3, 2), rule=TETRAHEDRON[2], mass_rule=TETRAHEDRON[5])
WEDGE15 = _wedge(
    "wedge15", powers=_WEDGE15_POWERS, rule=TRIANGLE[2].times(gauss(3, 1)), mass_rule=TRIANGLE[5].times(gauss(3, 1))
)
HEX20 = _hexahedron("hex20", powers=serendipity(3), rule=gauss(3, 3), mass_rule=gauss(3, 3))

CELL_TYPES = TET4, WEDGE6, HEX8, TET10, WEDGE15, HEX20  # a cell's "type number" counts in this
NODE_COUNTS = np.array([kind.node_count for kind in CELL_TYPES])
IS_QUADRATIC = np.array([kind.is_quadratic for kind in CELL_TYPES])
SIDE_NODES = np.array([kind.sides for kind in CELL_TYPES])  # [type number, side, place in the face]
RAISED = {TET4: TET10, WEDGE6: WEDGE15, HEX8: HEX20}  # with the same corners and sides, and a node on each edge


def filled_out(rows: NDArray[Any], width: int) -> NDArray[Any]:
    """The rows, padded to `width` with copies of their first entry."""
    return rows if rows.shape[1] == width else np.hstack([rows, rows[:, :1].repeat(width - rows.shape[1], axis=1)])
