"""Entries of the matrix of a uniform grid, from its one element matrix."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.moduli import Moduli, moduli_of
from numba_fem.elements.brick import face_forces, face_modes, join_faces, split_faces
from numba_fem.elements.flux import in_plane_stress
from numba_fem.elements.physics import Physics, unit_values
from numba_fem.linalg.multigrid.lattice import Triple
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import unit


class Cells(NamedTuple):
    """A cell's matrix is its modulus times the sum of the `Physics.shares` of `element`."""

    shape: tuple[int, ...]
    moduli: Moduli
    element: Floats  # [row's corner, column's corner, share, row's component, column's component]; x fastest


def element_matrix(physics: Physics, table: Floats) -> Floats:
    """As `Cells.element`."""
    width = physics.components
    ratios = np.arange(float(physics.shares))
    columns = np.empty((physics.shares, 8, width, 8, width))
    CPU.run(_element_column(physics), len(ratios) * 8 * width, np.array(table), columns.reshape(-1))
    factors = np.array([shares_of(ratio, len(ratios)) for ratio in ratios])
    return np.einsum("sr,rbjai->absij", np.linalg.inv(factors), columns)


def shares_of(ratio: float, count: int) -> Floats:
    return np.array((1, ratio, in_plane_stress(ratio))[:count])


@cache
def summing_shares(shares: int, width: int) -> Callable[[Array, int, Real], Vec]:
    """A function that sums the shares in a row of a table, for a ratio."""

    @jitable
    def from_table(table: Array, row: int, ratio: Real) -> Vec:
        if shares == 1:
            return load(table, row, width)
        linear = load(table, shares * row, width) + load(table, shares * row + 1, width) * ratio
        return linear + load(table, shares * row + 2, width) * in_plane_stress(ratio) if shares > 2 else linear

    return from_table


@cache
def _element_column(physics: Physics) -> ForEach:
    width = physics.components
    action = physics.on_brick
    one_at = unit_values(physics.components)

    def element_column(item: int, table: Array, out: Array) -> None:
        values = one_at(((item // width % 8, item % width), 1.0))
        modes = join_faces(face_modes(values[:4]), face_modes(values[4:]))
        low, high = split_faces(action(modes, 1.0, float(item // (8 * width)), table))
        forces = face_forces(low) + face_forces(high)
        for corner in range(8):
            store(out, 8 * item + corner, forces[corner])

    return ForEach(element_column)


def diagonal(device: Device, cells: Cells) -> Array:
    width = cells.element.shape[-1]
    nodes = int(np.prod(np.add(cells.shape, 1)))
    result = device.empty(nodes * width, cells.moduli.modulus.dtype)
    entries = device.upload(np.einsum("aakcc->akc", cells.element).astype(result.dtype))
    kernel = _node_diagonal(width, cells.element.shape[2], result.dtype.type)
    device.run(kernel, nodes, cells.shape, cells.moduli, entries, result)
    return result


@cache
def _node_diagonal(width: int, shares: int, real: Any) -> ForEach:
    from_table = summing_shares(shares, width)

    def node_diagonal(node: int, shape: Triple, moduli: Moduli, entries: Array, out: Array) -> None:
        nx, ny, nz = shape
        sums = unit(real(0), width, 0)
        line = node // (nx + 1)
        x = node - line * (nx + 1)
        y = line % (ny + 1)
        z = line // (ny + 1)
        for corner in range(8):
            i = x - (corner & 1)
            j = y - (corner >> 1 & 1)
            k = z - (corner >> 2)
            if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
                modulus, ratio = moduli_of(moduli, i + nx * (j + ny * k))
                sums = sums + from_table(entries, corner, ratio) * modulus
        store(out, node, sums)

    return ForEach(node_diagonal)
