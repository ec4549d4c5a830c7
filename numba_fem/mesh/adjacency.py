"""Which cells meet at each node, built on the device."""

from typing import NamedTuple

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import places_by_value
from numba_fem.runtime.lang.jit import Array


class Adjacency(NamedTuple):
    """The node-to-cell map, in CSR form.

    `uses[starts[node]:starts[node + 1]]` holds each position in the flat cells that has the node, in increasing order.
    """

    starts: Array  # int64
    uses: Array  # uint32


def build_adjacency(device: Device, cells: Array, node_count: int) -> Adjacency:
    starts, uses = places_by_value(device, cells, node_count)
    return Adjacency(starts=starts, uses=uses)
