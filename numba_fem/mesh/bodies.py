"""Bodies: the groups of cells that are joined face to face. Without strain, each can only move rigidly."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import MOST_SIDES, CellType
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.cells import side_table
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Vec, divide, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach


def find_bodies(
    device: Device, cells: Array, types: tuple[CellType, ...], type_indices: NDArray[np.uint8], adjacency: Adjacency
) -> Ints | None:
    """The body of each cell, numbered from 0, or None if there is only one. It is a parallel union-find.

    `type_indices` has one entry per cell, or one for all.
    """
    width = types[-1].node_count
    count = cells.size // width
    sides = device.upload(side_table(types)[..., :4])
    indices = device.upload(type_indices)
    neighbours = device.empty(MOST_SIDES * count, np.uint32)
    parents = device.empty(count, np.uint32)
    device.run(_finding_neighbours(width), neighbours.size, cells, adjacency, sides, indices, neighbours, parents)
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
    higher = roots[roots]
    while not np.array_equal(roots, higher):
        roots = higher
        higher = roots[roots]
    return (np.cumsum(roots == np.arange(count)) - 1)[roots]


@cache
def _finding_neighbours(width: int) -> ForEach:
    corners = min(width, 8)

    @jitable
    def side_of(cell: int, side: int, sides: Array, types: Array) -> Vec:
        return load(sides, MOST_SIDES * types[min(cell, types.size - 1)] + side, 4)

    def find_neighbour(
        item: int, cells: Array, adjacency: Adjacency, sides: Array, types: Array, neighbours: Array, parents: Array
    ) -> None:
        """The lowest cell that has this side, which may be its own. A collapsed side joins nothing.

        An edge joins two plane cells, but not a plane cell and a solid.
        """
        cell = item // MOST_SIDES
        side = side_of(cell, item % MOST_SIDES, sides, types)
        mine = load(tail(cells, cell * width), 0, corners)
        a = mine[side[0]]
        b = mine[side[1]]
        c = mine[side[2]]
        d = mine[side[3]]
        parents[cell] = neighbours[item] = cell
        is_edge = side[2] == side[0]
        if a == b if is_edge else a == c or b == d or (a == b) + (b == c) + (c == d) + (d == a) > 1:
            return
        for use in range(adjacency.starts[a], adjacency.starts[a + 1]):
            other = divide(adjacency.uses[use], width)[0]
            if other >= cell:
                return
            theirs = load(tail(cells, other * width), 0, corners)
            shared = 0
            for corner in range(corners):
                shared |= (theirs[corner] == b) + 2 * (theirs[corner] == c) + 4 * (theirs[corner] == d)
            their_side = side_of(int64(other), 0, sides, types)
            if shared == 7 and (their_side[2] == their_side[0]) == is_edge:
                neighbours[item] = other
                return

    return ForEach(find_neighbour)


@jitable
def _root(parents: Array, cell: int) -> int:
    """The root of a cell's tree, with path halving. A parent is always lower than its child, so there is no cycle."""
    parent = int64(parents[cell])
    while parent != cell:
        grandparent = int64(parents[parent])
        if grandparent != parent:
            parents[cell] = grandparent
        cell = parent
        parent = grandparent
    return cell


@ForEach
def _link_trees(cell: int, neighbours: Array, parents: Array, found: Array) -> None:
    """Threads may undo each other's links, but each such sweep is followed by another."""
    mine = _root(parents, cell)
    for side in range(MOST_SIDES):
        theirs = _root(parents, int64(neighbours[MOST_SIDES * cell + side]))
        if theirs != mine:
            parents[max(mine, theirs)] = min(mine, theirs)
            mine = min(mine, theirs)
            found[0] = 1
    if mine:
        found[1] = 1
