"""Matrices that link each node of a lattice to the 27 around it, and their Galerkin products."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.linalg.multigrid.lattice import Axes, Lattice, Triple, position, support, weight
from numba_fem.linalg.sparse import Pattern
from numba_fem.runtime.access import load, store
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, divide, int64, jitable
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.vec import unit

ABREAST = 32  # consecutive items take the same neighbour of this many nodes, so that a warp's loops have one length


def blocks_before(lattice: Lattice, layer: int) -> int:
    """The blocks in the rows of the nodes below a plane of constant z."""
    nx, ny, nz = lattice.shape
    return (3 * nx - 2) * (3 * ny - 2) * int(_links_before(layer, nz))


def stencil_pattern(device: Device, lattice: Lattice) -> Pattern:
    blocks = blocks_before(lattice, lattice.shape[2])
    pattern = Pattern(device.empty(lattice.nodes + 1, np.int64), device.empty(blocks, np.uint32))
    device.run(_list_neighbour, 27 * lattice.nodes, lattice.shape, pattern)
    return pattern


def block_items(lattice: Lattice, layers: tuple[int, int]) -> tuple[int, tuple[int, int]]:
    """For a kernel that calls `link_of`: its count of items, and the range of the nodes in these layers."""
    first, stop = (layer * lattice.shape[0] * lattice.shape[1] for layer in layers)
    return -(-(stop - first) // ABREAST) * ABREAST * 27, (first, stop)


@jitable
def link_of(item: int, nodes: tuple[int, int], shape: Triple, abreast: int) -> tuple[bool, Triple, Triple]:
    """Whether the item stands for a block, and the positions of its row and its column. `abreast` divides `ABREAST`."""
    group, member = divide(item, abreast)
    group, neighbour = divide(group, 27)
    node = nodes[0] + group * abreast + member
    exists, row, column = _link(node, neighbour, shape)
    return exists and node < nodes[1], row, column


@jitable
def _link(node: int, neighbour: int, shape: Triple) -> tuple[bool, Triple, Triple]:
    i, j, k = position(node, shape[0], shape[1])
    p, q, r = i + neighbour % 3 - 1, j + neighbour // 3 % 3 - 1, k + neighbour // 9 - 1
    exists = 0 <= p < shape[0] and 0 <= q < shape[1] and 0 <= r < shape[2]
    return exists, (int64(i), int64(j), int64(k)), (p, q, r)


@jitable
def _links_before(plane: int, planes: int) -> int:
    return min(max(3 * plane - 1, 0), 3 * planes - 2)


@jitable
def _links(plane: int, planes: int) -> int:
    return min(plane + 2, planes) - max(plane - 1, 0)


@jitable
def block_at(row: Triple, column: Triple, shape: Triple) -> int:
    (i, j, k), (p, q, r), (nx, ny, nz) = row, column, shape
    along_x, along_y, along_z = _links(i, nx), _links(j, ny), _links(k, nz)
    lines = _links_before(k, nz) * (3 * ny - 2) + along_z * _links_before(j, ny)
    start = lines * (3 * nx - 2) + along_z * along_y * _links_before(i, nx)
    return start + ((r - max(k - 1, 0)) * along_y + q - max(j - 1, 0)) * along_x + p - max(i - 1, 0)


@ForEach
def _list_neighbour(item: int, shape: Triple, pattern: Pattern) -> None:
    node = item // 27
    exists, row, column = _link(node, item % 27, shape)
    if exists:
        pattern.columns[block_at(row, column, shape)] = column[0] + shape[0] * (column[1] + shape[1] * column[2])
    if item % 27 == 0:
        corner = max(column[0], 0), max(column[1], 0), max(column[2], 0)
        pattern.starts[node] = block_at(row, corner, shape)
    if item == 0:
        pattern.starts[pattern.starts.size - 1] = pattern.columns.size


def coarsen(
    device: Device,
    axes: Axes,
    coarse: Lattice,
    layers: tuple[int, int],
    window: tuple[Array, int],
    width: int,
    out: Array,
) -> None:
    """Fills in the rows of some layers of P'A P. `window` holds the blocks of A that they need, from the one named."""
    items, nodes = block_items(coarse, layers)
    device.run(_coarse_block(width), items, nodes, axes, window, out)


@cache
def _coarse_block(width: int) -> ForEach:
    entries = width * width

    @jitable
    def linked(axis: Any, fine: int, coarse: int) -> tuple[int, int]:
        """The planes next to a fine one at which a coarse one has weight."""
        first, stop = support(axis, coarse)
        return max(first, fine - 1), min(stop, fine + 2)

    def coarse_block(item: int, nodes: tuple[int, int], axes: Axes, window: tuple[Array, int], out: Array) -> None:
        (x, y, z), (values, first_block) = axes, window
        shape, fine = (x.kept.size, y.kept.size, z.kept.size), (x.below.size, y.below.size, z.below.size)
        exists, row, column = link_of(item, nodes, shape, ABREAST)
        if not exists:
            return
        sums = unit(0.0, entries, 0)
        for k in range(*support(z, row[2])):
            for r in range(*linked(z, k, column[2])):
                for j in range(*support(y, row[1])):
                    for q in range(*linked(y, j, column[1])):
                        across = weight(z, k, row[2]) * weight(z, r, column[2])
                        across *= weight(y, j, row[1]) * weight(y, q, column[1])
                        for i in range(*support(x, row[0])):
                            line = block_at((i, j, k), (0, q, r), fine) - first_block
                            for p in range(*linked(x, i, column[0])):
                                factor = across * weight(x, i, row[0]) * weight(x, p, column[0])
                                sums = sums + load(values, line + p, entries) * factor
        store(out, block_at(row, column, shape), sums)

    return ForEach(coarse_block)
