"""Entries of the matrix of a uniform grid, from its one element matrix: the diagonal, and the first coarse level."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.moduli import Moduli, moduli_of
from numba_fem.elements.brick import face_forces, face_modes, join_faces, split_faces
from numba_fem.elements.flux import in_plane_stress
from numba_fem.elements.physics import Physics, unit_values
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Axis, Lattice, Triple, position, support, weight
from numba_fem.mesh.grid import Floats
from numba_fem.runtime.access import load, store
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, Real, Vec, jitable
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.small_matrices import product
from numba_fem.runtime.vec import unit

# Along an axis, a fine cell is all of a coarse one, its lower half or its upper half. Weights [kind, fine, coarse]:
_CHILDREN = np.array([[[1, 0], [0, 1]], [[1, 0], [0.5, 0.5]], [[0.5, 0.5], [0, 1]]])


class Cells(NamedTuple):
    """A cell's matrix is its modulus times the sum of the `Physics.shares` of `element`."""

    shape: tuple[int, ...]
    moduli: Moduli
    element: Floats  # [row's corner, column's corner, share, row's component, column's component]; x fastest


def element_matrix(physics: Physics, table: Floats) -> Floats:
    """As `Cells.element`."""
    width = physics.components
    ratios, columns = np.arange(float(physics.shares)), np.empty((physics.shares, 8, width, 8, width))
    CPU.run(_element_column(physics), len(ratios) * 8 * width, np.array(table), columns.reshape(-1))
    factors = np.array([(1, ratio, in_plane_stress(ratio))[: len(ratios)] for ratio in ratios])
    return np.einsum("sr,rbjai->absij", np.linalg.inv(factors), columns)


@cache
def _from_table(shares: int, width: int) -> Callable[[Array, int, Real], Vec]:
    """A function that sums the shares in a row of a table, for a ratio."""

    @jitable
    def from_table(table: Array, row: int, ratio: Real) -> Vec:
        linear = load(table, shares * row, width) + load(table, shares * row + 1, width) * ratio
        return linear + load(table, shares * row + 2, width) * in_plane_stress(ratio) if shares > 2 else linear

    return from_table


@cache
def _element_column(physics: Physics) -> ForEach:
    width, action, one_at = physics.components, physics.on_brick, unit_values(physics.components)

    def element_column(item: int, table: Array, out: Array) -> None:
        values = one_at(((item // width % 8, item % width), 1.0))
        modes = join_faces(face_modes(values[:4]), face_modes(values[4:]))
        low, high = split_faces(action(modes, 1.0, float(item // (8 * width)), table))
        forces = face_forces(low) + face_forces(high)
        for corner in range(8):
            store(out, 8 * item + corner, forces[corner])

    return ForEach(element_column)


def diagonal(device: Device, cells: Cells) -> Array:
    width, nodes = cells.element.shape[-1], int(np.prod(np.add(cells.shape, 1)))
    result = device.empty(nodes * width, cells.moduli.modulus.dtype)
    entries = device.upload(np.einsum("aakcc->akc", cells.element).astype(result.dtype))
    kernel = _node_diagonal(width, cells.element.shape[2], result.dtype.type)
    device.run(kernel, nodes, cells.shape, cells.moduli, entries, result)
    return result


@cache
def _node_diagonal(width: int, shares: int, real: Any) -> ForEach:
    from_table = _from_table(shares, width)

    def node_diagonal(node: int, shape: Triple, moduli: Moduli, entries: Array, out: Array) -> None:
        (nx, ny, nz), sums = shape, unit(real(0), width, 0)
        line = node // (nx + 1)
        x, y, z = node - line * (nx + 1), line % (ny + 1), line // (ny + 1)
        for corner in range(8):
            i, j, k = x - (corner & 1), y - (corner >> 1 & 1), z - (corner >> 2)
            if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
                modulus, ratio = moduli_of(moduli, i + nx * (j + ny * k))
                sums = sums + from_table(entries, corner, ratio) * modulus
        store(out, node, sums)

    return ForEach(node_diagonal)


class _Marks(NamedTuple):
    is_held: Array  # a fine unknown
    touches_held: Array  # a fine cell
    near_held: Array  # a coarse node, whose rows such a cell adds to


def coarse_rows(device: Device, cells: Cells, held: Array, coarse: Lattice, axes: Axes) -> Rows:
    """P'A P, where A has zero rows and columns at the indices `held`. The moduli must be float64."""
    shares, _, width = cells.element.shape[2:]
    kernel = _block_from_cells(width, shares)
    weights = np.einsum("zkr,yjq,xip->zyxrqpkji", *[_CHILDREN] * 3).reshape(27, 1, 8, 8)
    by_rows = (weights[:, 0] @ cells.element.reshape(8, -1)).reshape(27, 8, 8, -1)
    tables = device.upload(weights @ by_rows)  # like `element`, for each kind of child: the first is `element` itself
    counts = int(np.prod(np.add(cells.shape, 1))) * width, int(np.prod(cells.shape)), coarse.nodes
    marks = _Marks(*(device.zeros(count, np.uint8) for count in counts))
    device.run(_mark_held, held.size, held, width, axes, marks)

    def rows(layers: tuple[int, int]) -> Array:
        first, stop = (stencil.blocks_before(coarse, layer) for layer in layers)
        out, (items, nodes) = device.empty((stop - first) * width**2, np.float64), stencil.block_items(coarse, layers)
        for near_held in 0, 1:
            device.run(kernel, items, nodes, near_held, axes, cells.moduli, tables, marks, first, out)
        return out

    return rows


@ForEach
def _mark_held(item: int, held: Array, width: int, axes: Axes, marks: _Marks) -> None:
    nx, ny, nz = axes[0].below.size - 1, axes[1].below.size - 1, axes[2].below.size - 1
    marks.is_held[held[item]] = 1
    x, y, z = position(held[item] // width, nx + 1, ny + 1)
    for corner in range(8):
        i, j, k = x - (corner & 1), y - (corner >> 1 & 1), z - (corner >> 2)
        if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
            marks.touches_held[i + nx * (j + ny * k)] = 1
            parent = axes[0].below[i], axes[1].below[j], axes[2].below[k]
            for far in range(8):
                node = parent[0] + (far & 1), parent[1] + (far >> 1 & 1), parent[2] + (far >> 2)
                marks.near_held[_coarse_number(axes, node)] = 1


@jitable
def _coarse_number(axes: Axes, node: Triple) -> int:
    return node[0] + axes[0].kept.size * (node[1] + axes[1].kept.size * node[2])


@jitable
def _cells_under(axis: Axis, row: int, column: int) -> tuple[int, int]:
    """The range of the fine cells in which both coarse planes have weight."""
    return max(support(axis, max(row, column))[0] - 1, 0), min(support(axis, min(row, column))[1], axis.below.size - 1)


@jitable
def _child(axis: Axis, cell: int, row: int, column: int) -> tuple[int, int]:
    """What kind of child a cell is along an axis, and the row's and the column's corner of its parent, in base 8."""
    parent = load(axis.below, cell, 1)[0]
    kind = 2 if load(axis.share, cell, 1)[0] else 1 if load(axis.share, cell + 1, 1)[0] else 0
    return kind, 8 * (row - parent) + column - parent


@jitable
def _at_corner(axes: Axes, cell: Triple, corner: int, coarse: Triple) -> tuple[int, float]:
    """The fine node at a corner of a cell, and a coarse node's weight there."""
    (x, y, z), i, j, k = axes, cell[0] + (corner & 1), cell[1] + (corner >> 1 & 1), cell[2] + (corner >> 2)
    node = i + x.below.size * (j + y.below.size * k)
    return node, weight(x, i, coarse[0]) * weight(y, j, coarse[1]) * weight(z, k, coarse[2])


@cache
def _block_from_cells(width: int, shares: int) -> ForEach:
    entries, from_table = width * width, _from_table(shares, width * width)

    @jitable
    def weights(is_held: Array, node: int, share: float) -> Vec:
        result = unit(0.0, width, 0)
        for component in range(width):
            result = result + unit(0.0 if load(is_held, node * width + component, 1)[0] else share, width, component)
        return result

    @jitable
    def corner_by_corner(axes: Axes, cell: Triple, link: Any, tables: Array, ratio: float, is_held: Array) -> Vec:
        sums = unit(0.0, entries, 0)
        for a in range(8):
            node, share = _at_corner(axes, cell, a, link[0])
            if share:
                left = weights(is_held, node, share)
                for b in range(8):
                    node, share = _at_corner(axes, cell, b, link[1])
                    if share:
                        factors = product(left, weights(is_held, node, share), 1)
                        sums = sums + from_table(tables, 8 * a + b, ratio) * factors
        return sums

    def block_from_cells(
        item: int,
        nodes: tuple[int, int],
        near_held: int,
        axes: Axes,
        moduli: Moduli,
        tables: Array,
        marks: _Marks,
        first_block: int,
        out: Array,
    ) -> None:
        """Rows near a support take ten times as long. They get a launch of their own, with a warp for each."""
        (x, y, z), (is_held, touches_held, _) = axes, marks
        shape = x.kept.size, y.kept.size, z.kept.size
        exists, row, column = stencil.link_of(item, nodes, shape, 1 if near_held else stencil.ABREAST)
        if not exists or marks.near_held[_coarse_number(axes, row)] != near_held:
            return
        sums = unit(0.0, entries, 0)
        for k in range(*_cells_under(z, row[2], column[2])):
            kind_z, corners_z = _child(z, k, row[2], column[2])
            for j in range(*_cells_under(y, row[1], column[1])):
                kind_y, corners_y = _child(y, j, row[1], column[1])
                for i in range(*_cells_under(x, row[0], column[0])):
                    cell = i + (x.below.size - 1) * (j + (y.below.size - 1) * k)
                    modulus, ratio = moduli_of(moduli, cell)
                    if load(touches_held, cell, 1)[0]:
                        sums = sums + corner_by_corner(axes, (i, j, k), (row, column), tables, ratio, is_held) * modulus
                    elif modulus:
                        kind_x, corners_x = _child(x, i, row[0], column[0])
                        index = 64 * (9 * kind_z + 3 * kind_y + kind_x) + 4 * corners_z + 2 * corners_y + corners_x
                        sums = sums + from_table(tables, index, ratio) * modulus
        store(out, stencil.block_at(row, column, shape) - first_block, sums)

    return ForEach(block_from_cells)
