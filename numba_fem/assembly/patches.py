"""The layout behind the general matrix-free product on a GPU: compact patches of cells, each with its own node list.

Within a patch, no two cells have the same local node at the same corner. A mesh node that would break this gets a
second local node. All cells of a patch can then add their forces on one corner at once, with no atomics.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.locality import group_cells
from numba_fem.mesh.grid import Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.access import load, padded_width, store_padded
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, jitable
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.ordering import counts_to_offsets, sort_range

_SLOT_BITS = 12


class Patches(NamedTuple):
    order: Ints  # on the host: the mesh's cell at each place
    starts: Array  # int64: patch p has the local nodes starts[p] up to starts[p + 1]
    nodes: Array  # uint32: the mesh's node for each local node
    corners: Array  # uint16: local nodes, indexed [patch, corner, cell of the patch]
    most_nodes: int


def build_patches(device: Device, mesh: Mesh, size: int) -> Patches:
    order = group_cells(mesh, size)
    count = -(-len(order) // size)
    keys = device.empty(8 * len(order), np.int64)
    device.run(_key_corner, keys.size, mesh.cells_on(device), device.upload(order), size, keys)
    starts, corners = device.zeros(count + 1, np.int64), device.zeros(8 * size * count, np.uint16)
    device.run(_number_locally, count, keys, size, corners, starts)
    most_nodes = int(device.download(starts).max())
    nodes = device.empty(counts_to_offsets(device, starts), np.uint32)
    device.run(_list_node, keys.size, keys, size, corners, starts, nodes)
    return Patches(order, starts, nodes, corners, most_nodes)


def local_points(device: Device, dtype: np.dtype[Any], mesh: Mesh, patches: Patches) -> Array:
    """Padded coordinates of the local nodes, measured from the first of their patch to keep float32 accurate."""
    local = device.empty(patches.nodes.size * padded_width(3, dtype.itemsize), dtype)
    per_unit = np.float64(1 / mesh.length_unit)
    count = _HANDS * (patches.starts.size - 1)
    device.run(_localise_points, count, mesh.points_on(device), per_unit, patches.starts, patches.nodes, local)
    return local


@ForEach
def _key_corner(index: int, cells: Array, order: Array, size: int, keys: Array) -> None:
    """Sorting these keys brings together the uses of a node, and among them the uses as one corner."""
    place, corner = index >> 3, index & 7
    keys[index] = np.int64(cells[8 * order[place] + corner]) << _SLOT_BITS | corner * size + place % size


@jitable
def _split(key: int) -> tuple[int, int]:
    return key >> _SLOT_BITS, key & (1 << _SLOT_BITS) - 1


@ForEach
def _number_locally(patch: int, keys: Array, size: int, corners: Array, counts: Array) -> None:
    start, stop = 8 * size * patch, min(8 * size * (patch + 1), keys.size)
    sort_range(keys, start, stop)
    count = first_copy = copy = 0
    last_node = last_corner = -1
    for index in range(start, stop):
        node, slot = _split(keys[index])
        if node != last_node:
            first_copy, copy = count, 0
        else:
            copy = copy + 1 if slot // size == last_corner else 0
        corners[start + slot] = first_copy + copy
        count = max(count, first_copy + copy + 1)
        last_node, last_corner = node, slot // size
    counts[patch] = count


@ForEach
def _list_node(index: int, keys: Array, size: int, corners: Array, starts: Array, nodes: Array) -> None:
    patch = index // (8 * size)
    node, slot = _split(keys[index])
    nodes[starts[patch] + corners[8 * size * patch + slot]] = node


_HANDS = 32  # threads that share a patch


@ForEach
def _localise_points(item: int, points: Array, per_unit: float, starts: Array, nodes: Array, local: Array) -> None:
    patch = item // _HANDS
    origin = load(points, nodes[starts[patch]], 3)
    for index in range(starts[patch] + item % _HANDS, starts[patch + 1], _HANDS):
        store_padded(local, index, (load(points, nodes[index], 3) - origin) * per_unit)
