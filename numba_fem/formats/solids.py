"""The types of solid cell that can be read and written. All formats here call cell types by meshio's names."""

import re
from collections.abc import Sequence

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

# From meshio's name to ours, which ends in the number of nodes.
SOLIDS = {
    "tetra": "tet4",
    "wedge": "wedge6",
    "hexahedron": "hex8",
    "tetra10": "tet10",
    "wedge15": "wedge15",
    "hexahedron20": "hex20",
}
SOLID_NODE_COUNTS = {kind: int(re.sub(r"\D", "", name)) for kind, name in SOLIDS.items()}
SUPPORTED = f"the supported solids are {', '.join(SOLIDS.values())}"
FOR_HEX20 = "Gmsh makes hexahedra of 20 nodes instead of 27 with Mesh.SecondOrderIncomplete=1"
_FOR_WEDGE15 = "Gmsh makes wedges of 15 nodes instead of 18 with Mesh.SecondOrderIncomplete=1"
_UPRIGHTS_FIRST = {
    "wedge15": [*range(9), 12, 13, 14, 9, 10, 11],
    "hexahedron20": [*range(12), 16, 17, 18, 19, 12, 13, 14, 15],
}


def unsupported(names: list[str]) -> InputError:
    """The error for a file that has these types of cell."""
    remedies = []
    if "hexahedron27" in names:
        remedies.append(FOR_HEX20)
    if "wedge18" in names:
        remedies.append(_FOR_WEDGE15)
    return InputError("; ".join([f"it has cells of type {', '.join(names)}", SUPPORTED, *remedies]))


def uprights_swapped(kind: str, nodes: Ints) -> Ints:
    """Exodus and Nastran list the nodes of the upright edges before those of the top. This converts either way."""
    return nodes[:, _UPRIGHTS_FIRST[kind]] if kind in _UPRIGHTS_FIRST else nodes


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
