"""The types of solid that a file may declare, and their cells as the one array that a mesh keeps."""

import numpy as np

from numba_fem.elements.cell_types import (
    CELL_TYPES,
    HEX8,
    HEX20,
    NODE_COUNTS,
    SIDE_NODES,
    TET4,
    TET10,
    WEDGE6,
    WEDGE15,
    CellType,
    filled_out,
)
from numba_fem.mesh.validity import located
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

NAMES = {  # meshio's
    TET4: "tetra",
    WEDGE6: "wedge",
    HEX8: "hexahedron",
    TET10: "tetra10",
    WEDGE15: "wedge15",
    HEX20: "hexahedron20",
}
SOLIDS = {name: kind for kind, name in NAMES.items()}
SUPPORTED = f"the supported solids are {', '.join(kind.name for kind in CELL_TYPES)}"
FOR_HEX20 = "Gmsh makes hexahedra of 20 nodes instead of 27 with Mesh.SecondOrderIncomplete=1"
_FOR_WEDGE15 = "Gmsh makes wedges of 15 nodes instead of 18 with Mesh.SecondOrderIncomplete=1"
_UPRIGHTS_FIRST = {
    "wedge15": [*range(9), 12, 13, 14, 9, 10, 11],
    "hexahedron20": [*range(12), 16, 17, 18, 19, 12, 13, 14, 15],
}

_CORNER_SETS = [[set(side[:4]) for side in sides] for sides in SIDE_NODES.tolist()]
# [type number, side of a cell as it was listed]: that side once the cell is reoriented
MIRRORED_SIDES = np.array(
    [
        [sides.index({kind.mirror[corner] for corner in side}) for side in sides]
        for kind, sides in zip(CELL_TYPES, _CORNER_SETS, strict=True)
    ]
)


def unsupported(names: list[str]) -> InputError:
    remedies = [FOR_HEX20] if "hexahedron27" in names else []
    if "wedge18" in names:
        remedies.append(_FOR_WEDGE15)
    return InputError("; ".join([f"it has cells of type {', '.join(names)}", SUPPORTED, *remedies]))


def uprights_swapped(kind: str, nodes: Ints) -> Ints:
    """Exodus and Nastran list the nodes of the upright edges before those of the top. This converts either way."""
    return nodes[:, _UPRIGHTS_FIRST[kind]] if kind in _UPRIGHTS_FIRST else nodes


def corner_counts(types: tuple[CellType, ...]) -> set[int]:
    """Of their sides: 3, 4 or both."""
    return {len(set(side[:4])) for kind in types for side in kind.sides[: kind.side_count].tolist()}


def one_array(blocks: list[Ints]) -> Ints:
    width = max(block.shape[1] for block in blocks)
    return blocks[0] if len(blocks) == 1 else np.concatenate([filled_out(block, width) for block in blocks])


def require_types_kept(points: Floats, cells: Ints, node_counts: Ints, cell_ids: Ints | None) -> None:
    """A row that ends in copies of its first node would pass for a smaller type, which is not what the file says.

    Listed either way round, such a row has a copy in its last place but one, where no sound cell has.
    """
    if len(rows := np.flatnonzero(cells[np.arange(len(cells)), node_counts - 2] == cells[:, 0])):
        first, others = located(points, cells, rows, cell_ids)
        kind = CELL_TYPES[NODE_COUNTS.tolist().index(node_counts[rows[0]])]
        raise InputError(
            f"cell {first} is collapsed: it is a {kind} that has its first node again near its end{others}"
        )
