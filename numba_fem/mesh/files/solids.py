"""Cells of the types that a file declares, as the one array that a mesh keeps."""

import numpy as np

from numba_fem.elements.cell_types import CELL_TYPES, NODE_COUNTS, SIDE_NODES, filled_out
from numba_fem.mesh.grid import Ints
from numba_fem.mesh.validity import named
from numba_fem.runtime.errors import InputError

SUPPORTED = f"the supported types are {', '.join(kind.name for kind in CELL_TYPES)}"

_CORNER_SETS = [[set(side[:4]) for side in sides] for sides in SIDE_NODES.tolist()]
# [type number, side of a cell as it was listed]: that side once the cell is reoriented
MIRRORED_SIDES = np.array(
    [
        [sides.index({kind.mirror[corner] for corner in side}) for side in sides]
        for kind, sides in zip(CELL_TYPES, _CORNER_SETS, strict=True)
    ]
)


def one_array(blocks: list[Ints]) -> Ints:
    width = max(block.shape[1] for block in blocks)
    return blocks[0] if len(blocks) == 1 else np.concatenate([filled_out(block, width) for block in blocks])


def require_types_kept(cells: Ints, node_counts: Ints | int, cell_ids: Ints | None) -> None:
    """A row that ends in copies of its first node would pass for a smaller type, which is not what the file says.

    Listed either way round, such a row has a copy in its last place but one, where no sound cell has.
    """
    last_but_one = cells[np.arange(len(cells)) if np.ndim(node_counts) else slice(None), node_counts - 2]
    if len(rows := np.flatnonzero(last_but_one == cells[:, 0])):
        first, others = named(rows, cell_ids)
        kind = CELL_TYPES[NODE_COUNTS.tolist().index(np.broadcast_to(node_counts, len(cells))[rows[0]])]
        raise InputError(
            f"cell {first} is collapsed: it is a {kind} that has its first node again near its end{others}"
        )
