"""The block pattern of the matrix: for each node, those that share a cell or another coupling with it."""

from collections.abc import Sequence

import numpy as np

from numba_fem.linalg.sparse import Pattern
from numba_fem.mesh.adjacency import Adjacency, build_adjacency
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import counts_to_offsets, find, keep_lowest
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.access import load, scratch
from numba_fem.runtime.lang.jit import Array, divide, int64, is_on_gpu
from numba_fem.runtime.lang.kernel import ForEach

_BATCH = 96  # neighbours found in one sweep over a node's cells; a corner of tet10 cells has about 65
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
    starts = device.zeros(mesh.node_count + 1, np.int64)
    device.run(_find_neighbours, mesh.node_count, cells, mesh.width, adjacency, starts, cells[:0])
    columns = device.empty(counts_to_offsets(device, starts), np.uint32)
    device.run(_find_neighbours, mesh.node_count, cells, mesh.width, adjacency, starts, columns)
    return Pattern(starts, columns)


def _as_cells(nodes: Ints, width: int) -> Ints:
    """A row for each pair of coupled nodes, filled up with the second."""
    pairs = nodes[:, np.transpose(np.triu_indices(nodes.shape[1]))].reshape(-1, 2)
    return np.pad(pairs, ((0, 0), (0, width - 2)), mode="edge")


@ForEach
def _find_neighbours(node: int, cells: Array, width: int, adjacency: Adjacency, starts: Array, columns: Array) -> None:
    """Lists them in `columns` or, if that is empty, counts them in `starts`. A sweep finds the lowest that are left."""
    found = scratch(_BATCH, cells)
    place = starts[node]
    above = -1
    count = _BATCH
    while count == _BATCH:
        count = 0
        for use in range(adjacency.starts[node], adjacency.starts[node + 1]):
            first = int64(adjacency.uses[use]) - divide(adjacency.uses[use], width)[1]
            for corner in range(width):
                other = load(cells, first + corner, 1)[0]
                is_known = is_on_gpu() and find(found, 0, count, other) >= 0  # a CPU gains nothing by searching
                if other > above and not is_known:
                    count = keep_lowest(found, count, _BATCH, other)
        if columns.size:
            for index in range(count):
                columns[place + index] = found[index]
        place += count
        if count:
            above = int64(found[count - 1])
    if not columns.size:
        starts[node] = place
