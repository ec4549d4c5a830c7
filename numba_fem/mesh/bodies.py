"""Bodies: the groups of cells that are joined face to face. Without strain, each can only move rigidly."""

import numpy as np

from numba_fem.elements.hex8 import SIDES
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.grid import Ints
from numba_fem.runtime.access import load
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, int64, jitable
from numba_fem.runtime.kernel import ForEach


def find_bodies(device: Device, cells: Array, adjacency: Adjacency) -> Ints | None:
    """The body of each cell, numbered from 0, or None if there is only one."""
    count = cells.size // 8
    neighbours, parents = device.empty(6 * count, np.uint32), device.empty(count, np.uint32)
    device.run(_find_neighbour, neighbours.size, cells, adjacency, device.upload(SIDES), neighbours, parents)
    found = device.empty(2, np.int64)
    link = device.bind(_link_trees, count, neighbours, parents, found)
    while True:
        device.clear(found)
        link()
        changed, several = device.download(found)
        if not changed:
            break
    if not several:
        return None
    roots = device.download(parents)
    while not np.array_equal(roots, higher := roots[roots]):
        roots = higher
    return (np.cumsum(roots == np.arange(count)) - 1)[roots]


@ForEach
def _find_neighbour(
    item: int, cells: Array, adjacency: Adjacency, sides: Array, neighbours: Array, parents: Array
) -> None:
    """The lowest cell that has this side, which may be its own. A side collapsed to an edge joins nothing."""
    cell, side, mine = item // 6, load(sides, item % 6, 4), load(cells, item // 6, 8)
    a, b, c, d = mine[side[0]], mine[side[1]], mine[side[2]], mine[side[3]]
    parents[cell] = neighbours[item] = cell
    if a == c or b == d or (a == b) + (b == c) + (c == d) + (d == a) > 1:
        return
    for use in range(adjacency.starts[a], adjacency.starts[a + 1]):
        other = int64(adjacency.uses[use]) >> 3
        if other >= cell:
            return
        theirs, shared = load(cells, other, 8), 0
        for corner in range(8):
            shared |= (theirs[corner] == b) + 2 * (theirs[corner] == c) + 4 * (theirs[corner] == d)
        if shared == 7:
            neighbours[item] = other
            return


@jitable
def _root(parents: Array, cell: int) -> int:
    """Halves the path on its way. A parent is always lower than its child, so there is no loop."""
    parent = int64(parents[cell])
    while parent != cell:
        grandparent = int64(parents[parent])
        if grandparent != parent:
            parents[cell] = grandparent
        cell, parent = parent, grandparent
    return cell


@ForEach
def _link_trees(cell: int, neighbours: Array, parents: Array, found: Array) -> None:
    """Threads may undo each other's links, but each such sweep is followed by another."""
    mine = _root(parents, cell)
    for side in range(6):
        theirs = _root(parents, int64(neighbours[6 * cell + side]))
        if theirs != mine:
            parents[max(mine, theirs)] = min(mine, theirs)
            mine, found[0] = min(mine, theirs), 1
    if mine:
        found[1] = 1
