"""The types of cell that can be read and written. All formats here call cell types by meshio's names."""

import re
from collections.abc import Sequence

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

# From meshio's name to ours, which ends in the number of nodes.
SOLIDS = {
    "tetra": "tet4",
    "pyramid": "pyramid5",
    "wedge": "wedge6",
    "hexahedron": "hex8",
    "tetra10": "tet10",
    "pyramid13": "pyramid13",
    "pyramid14": "pyramid14",
    "wedge15": "wedge15",
    "wedge18": "wedge18",
    "hexahedron20": "hex20",
    "hexahedron27": "hex27",
}
PLANE_CELLS = {"triangle": "tri3", "quad": "quad4", "triangle6": "tri6", "quad8": "quad8", "quad9": "quad9"}
CELL_NAMES = SOLIDS | PLANE_CELLS
CELL_NODE_COUNTS = {kind: int(re.sub(r"\D", "", name)) for kind, name in CELL_NAMES.items()}
SUPPORTED = (
    f"the supported solids are {', '.join(SOLIDS.values())}, and the plane cells {', '.join(PLANE_CELLS.values())}"
)


def unsupported(names: list[str]) -> InputError:
    """The error for a file that has these types of cell."""
    return InputError(f"it has cells of type {', '.join(names)}; {SUPPORTED}")


def one_array(blocks: Sequence[Ints], width: int) -> Ints:
    """The rows of all blocks in one new array. A row that is shorter than `width` is padded with its first node."""
    rows = np.empty((sum(map(len, blocks)), width), np.int64)
    start = 0
    for block in blocks:
        count, own_width = block.shape
        rows[start : start + count, :own_width] = block
        rows[start : start + count, own_width:] = block[:, :1]
        start += count
    return rows
