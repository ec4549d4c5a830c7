"""The types of cell: where their nodes lie, in VTK's order, and which of them make each edge and each side."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements import hex8
from numba_fem.elements.quadrature import TETRAHEDRON, TRIANGLE, Rule, gauss, pyramid
from numba_fem.elements.shapes import Shape, complete, prismatic, pyramidal, serendipity, tensor, with_midpoints

Sides = Sequence[Sequence[int]]

MOST_SIDES = 6


class CellType:
    """A reference cell, with its shape functions and quadrature rules.

    `rule` integrates the stiffness and `mass_rule` the mass, both exactly on a cell that is not distorted. The
    exception is the stiffness of wedge15, which has the customary nine points.

    Its nodes are its corners, the middles of its edges, the centres of its quadrilateral sides and its own centre, as
    far as it has shape functions. The sides of a plane cell are its edges.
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
        mass_rule: Rule | None = None,
    ) -> None:
        """`powers` are the exponents of the monomials that span the shape functions, one row per node."""
        self.name = name
        self.edges = np.array(edges)
        self.side_count = len(sides)
        self.rule = rule
        self.mass_rule = mass_rule or rule
        self.corner_count, self.dimension = np.shape(corners)
        self.node_count = np.shape(powers)[0]
        self.is_quadratic = self.node_count > self.corner_count
        nodes = with_midpoints(corners, edges)
        centres = [nodes[list(side)].mean(axis=0) for side in sides if len(side) == 4]
        self.has_side_centres = bool(centres) and self.node_count > len(nodes)
        self.shape = Shape(
            np.vstack([nodes, *centres, nodes[: self.corner_count].mean(axis=0)])[: self.node_count], powers
        )

        places = self.shape.nodes.tolist()
        self.mirror = [places.index([y, x, *z]) for x, y, *z in places]  # swaps the two handednesses, either way

        self.sides = np.zeros((MOST_SIDES, 9), np.int64)  # as `Faces.connectivity` has them
        for row, side in zip(self.sides, sides, strict=False):
            row[:] = side[0]
            row[: len(side)] = side
            if self.is_quadratic:
                middles = ((nodes[list(side)] + nodes[np.roll(side, -1)]) / 2)[: len(side) if len(side) > 2 else 1]
                row[4 : 4 + len(middles)] = [places.index(middle) for middle in middles.tolist()]
            if self.has_side_centres and len(side) == 4:
                row[8] = places.index(nodes[list(side)].mean(axis=0).tolist())

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


def _polygon(corners: ArrayLike) -> partial[CellType]:
    count = np.shape(corners)[0]
    edges = [[corner, (corner + 1) % count] for corner in range(count)]
    return partial(CellType, corners=corners, edges=edges, sides=edges)


_triangle = _polygon([[0, 0], [1, 0], [0, 1]])
_quadrilateral = _polygon([[0, 0], [1, 0], [1, 1], [0, 1]])
_tetrahedron = partial(
    CellType,
    corners=np.eye(4, 3, -1),
    edges=[[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [2, 3]],
    sides=[[0, 1, 3], [1, 2, 3], [2, 0, 3], [0, 2, 1]],
)
_pyramid = partial(
    CellType,
    corners=[[-1, -1, -1], [1, -1, -1], [1, 1, -1], [-1, 1, -1], [0, 0, 0]],
    edges=[[0, 1], [1, 2], [2, 3], [3, 0], [0, 4], [1, 4], [2, 4], [3, 4]],
    sides=[[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4], [0, 3, 2, 1]],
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
_WEDGE6_RULE = TRIANGLE[2].times(gauss(2, 1))
_WEDGE15_RULE = TRIANGLE[2].times(gauss(3, 1))
_WEDGE18_RULE = TRIANGLE[5].times(gauss(3, 1))
_WEDGE15_POWERS = [powers for powers in prismatic(2) if sum(powers) < 4]

TRI3 = _triangle("tri3", powers=complete(2, 1), rule=TRIANGLE[1], mass_rule=TRIANGLE[5])
TRI6 = _triangle("tri6", powers=complete(2, 2), rule=TRIANGLE[2], mass_rule=TRIANGLE[5])
QUAD4 = _quadrilateral("quad4", powers=tensor(2, 1), rule=gauss(2, 2))
QUAD8 = _quadrilateral("quad8", powers=serendipity(2), rule=gauss(3, 2))
QUAD9 = _quadrilateral("quad9", powers=tensor(2, 2), rule=gauss(3, 2))
TET4 = _tetrahedron("tet4", powers=complete(3, 1), rule=TETRAHEDRON[1], mass_rule=TETRAHEDRON[2])
TET10 = _tetrahedron("tet10", powers=complete(3, 2), rule=TETRAHEDRON[2], mass_rule=TETRAHEDRON[5])
PYRAMID5 = _pyramid("pyramid5", powers=pyramidal(1), rule=pyramid(2))
PYRAMID13 = _pyramid("pyramid13", powers=pyramidal(2)[:-1], rule=pyramid(3))
PYRAMID14 = _pyramid("pyramid14", powers=pyramidal(2), rule=pyramid(3))
WEDGE6 = _wedge("wedge6", powers=prismatic(1), rule=_WEDGE6_RULE)
WEDGE15 = _wedge("wedge15", powers=_WEDGE15_POWERS, rule=_WEDGE15_RULE, mass_rule=_WEDGE18_RULE)
WEDGE18 = _wedge("wedge18", powers=prismatic(2), rule=_WEDGE18_RULE)
HEX8 = _hexahedron("hex8", powers=tensor(3, 1), rule=gauss(2, 3))
HEX20 = _hexahedron("hex20", powers=serendipity(3), rule=gauss(3, 3))
HEX27 = _hexahedron("hex27", powers=tensor(3, 2), rule=gauss(3, 3))

SOLID_TYPES = TET4, WEDGE6, HEX8, TET10, WEDGE15, HEX20, PYRAMID5, PYRAMID13, PYRAMID14, WEDGE18, HEX27
PLANE_TYPES = TRI3, QUAD4, TRI6, QUAD8, QUAD9
CELL_TYPES = SOLID_TYPES + PLANE_TYPES  # a cell's "type number" counts in this
NODE_COUNTS = np.array([kind.node_count for kind in CELL_TYPES])
IS_QUADRATIC = np.array([kind.is_quadratic for kind in CELL_TYPES])
IS_PLANE = np.array([kind.dimension == 2 for kind in CELL_TYPES])
SIDE_NODES = np.array([kind.sides for kind in CELL_TYPES])  # [type number, side, place in the face]
# With the same corners and sides, and a node on each edge.
RAISED = {TRI3: TRI6, QUAD4: QUAD8, TET4: TET10, PYRAMID5: PYRAMID13, WEDGE6: WEDGE15, HEX8: HEX20}


def filled_out(rows: NDArray[Any], width: int) -> NDArray[Any]:
    """The rows, padded to `width` with copies of their first entry."""
    return rows if rows.shape[1] == width else np.hstack([rows, rows[:, :1].repeat(width - rows.shape[1], axis=1)])
