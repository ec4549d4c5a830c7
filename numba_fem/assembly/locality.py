"""An order of the cells in which neighbours in the list are neighbours in space, whatever the user's numbering."""

import numpy as np

from numba_fem.mesh.grid import Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.spans import typical_spans
from numba_fem.runtime.access import load
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach


def group_cells(mesh: Mesh, group_size: int) -> Ints:
    """The cells along Morton's curve, so that each run of `group_size` is compact. Within a run, the user's order."""
    index_bits = mesh.cell_count.bit_length()
    axis_bits = min((64 - index_bits) // 3, 21)
    low, high = mesh.bounds
    # Counting in cells, not lengths, keeps groups compact when the cells are flat or long.
    cells_across = np.maximum(np.round((high - low) / typical_spans(mesh)), 1)
    steps = cells_across * 2.0 ** np.floor(axis_bits - np.log2(cells_across.max() + 1)) / (high - low)
    keys = np.empty(mesh.cell_count, np.uint64)
    CPU.run(_morton_key, keys.size, mesh.points_on(CPU), mesh.cells_on(CPU), low.copy(), steps, index_bits, keys)
    keys.sort()
    order = (keys & np.uint64((1 << index_bits) - 1)).astype(np.uint32)
    whole = len(order) - len(order) % group_size
    order[:whole].reshape(-1, group_size).sort(axis=1)
    return order


@ForEach
def _morton_key(cell: int, points: Array, cells: Array, low: Array, steps: Array, index_bits: int, keys: Array) -> None:
    centre = (load(points, cells[8 * cell], 3) + load(points, cells[8 * cell + 6], 3)) * 0.5
    place = (centre - load(low, 0, 3)) * load(steps, 0, 3)
    key = 0
    for axis in range(3):
        bits = int(place[axis])  # each of its 21 bits moves to every third place
        bits = (bits | bits << 32) & 0x1F00000000FFFF
        bits = (bits | bits << 16) & 0x1F0000FF0000FF
        bits = (bits | bits << 8) & 0x100F00F00F00F00F
        bits = (bits | bits << 4) & 0x10C30C30C30C30C3
        bits = (bits | bits << 2) & 0x1249249249249249
        key |= bits << axis
    keys[cell] = key << index_bits | cell
