"""The block pattern of the matrix: for each node, those that share a cell or another coupling with it."""

from collections.abc import Sequence

import numpy as np

from numba_fem.linalg.sparse import Pattern
from numba_fem.linalg.sparse_products import product_layout
from numba_fem.mesh.adjacency import build_adjacency
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array, divide
from numba_fem.runtime.lang.kernel import ForEach

# What a cell adds to the matrix in a large regular mesh. It adds more in any other, so this is no overestimate.
_LEAST_BLOCKS = {
    **{"tri3": 3, "tri6": 23, "quad4": 9, "quad8": 47, "quad9": 64},
    **{"tet4": 2, "tet10": 36, "wedge6": 10, "wedge15": 105, "wedge18": 184, "hex8": 27, "hex20": 230, "hex27": 512},
}


def least_blocks(mesh: Mesh) -> int:
    """For refusing early what cannot fit. A type that is not listed counts as one block per cell."""
    return _LEAST_BLOCKS.get(mesh.types[0].name, 1) * mesh.cell_count


def build_pattern(device: Device, mesh: Mesh, couplings: Sequence[Ints] = ()) -> Pattern:
    """Each row of each of the `couplings` lists nodes that are coupled, as those of a cell are."""
    if couplings:
        rows = [mesh.cells, *(_as_cells(nodes, mesh.width) for nodes in couplings)]
        cells = device.upload(np.concatenate(rows, dtype=np.uint32, casting="unsafe"))
        adjacency = build_adjacency(device, cells, mesh.node_count)
    else:
        cells = mesh.cells_on(device)
        adjacency = mesh.adjacency_on(device)
    cells_of_nodes = Pattern(starts=adjacency.starts, columns=device.empty(cells.size, np.uint32))
    nodes_of_cells = Pattern(starts=device.empty(cells.size // mesh.width + 1, np.int64), columns=cells)
    device.run(
        _list_incidence, cells.size + 1, adjacency.uses, mesh.width, cells_of_nodes.columns, nodes_of_cells.starts
    )
    return product_layout(device, cells_of_nodes, nodes_of_cells).pattern


def _as_cells(nodes: Ints, width: int) -> Ints:
    """A row for each pair of coupled nodes, filled up with the second."""
    pairs = nodes[:, np.transpose(np.triu_indices(nodes.shape[1]))].reshape(-1, 2)
    return np.pad(pairs, ((0, 0), (0, width - 2)), mode="edge")


@ForEach
def _list_incidence(item: int, uses: Array, width: int, cell_of_use: Array, cell_starts: Array) -> None:
    if item < cell_of_use.size:
        cell_of_use[item] = divide(uses[item], width)[0]
    if item < cell_starts.size:
        cell_starts[item] = item * width
