"""Which cells meet at each node, built on the device."""

from typing import NamedTuple

import numpy as np

from numba_fem.runtime.access import atomic_add
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.ordering import counts_to_offsets, sort_range


class Adjacency(NamedTuple):
    """uses[starts[node]:starts[node + 1]] holds 8 * cell + corner for each use of the node, in increasing order."""

    starts: Array  # int64
    uses: Array  # uint32


def build_adjacency(device: Device, cells: Array, node_count: int) -> Adjacency:
    starts = device.zeros(node_count + 1, np.int64)
    device.run(_count_use, cells.size, cells, starts)
    counts_to_offsets(device, starts)
    uses = device.empty(cells.size, np.uint32)
    device.run(_place_use, cells.size, cells, starts, device.zeros(node_count, np.int32), uses)
    device.run(_sort_uses, node_count, starts, uses)
    return Adjacency(starts, uses)


@ForEach
def _count_use(use: int, cells: Array, counts: Array) -> None:
    atomic_add(counts, cells[use], 1)


@ForEach
def _place_use(use: int, cells: Array, starts: Array, placed: Array, uses: Array) -> None:
    node = cells[use]
    uses[starts[node] + atomic_add(placed, node, 1)] = use


@ForEach
def _sort_uses(node: int, starts: Array, uses: Array) -> None:
    """Atomics place the uses in any order. Sorting makes every sum over them the same from run to run."""
    sort_range(uses, starts[node], starts[node + 1])
