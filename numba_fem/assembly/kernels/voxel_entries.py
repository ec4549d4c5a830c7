"""Entries of the matrix of a uniform grid, and each cell's energy, from its one element matrix."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.voxels import VoxelFormulas, only_one
from numba_fem.assembly.kernels.per_cell import Parameters, voxel_reader
from numba_fem.elements.brick import face_forces, face_modes, join_faces, split_faces
from numba_fem.elements.hex8 import Four, at_corners
from numba_fem.linalg.multigrid.lattice import Triple, position
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import total, unit


class VoxelMatrices(NamedTuple):
    """A cell's matrix is its modulus times the sum of its coefficients c_k times the fixed `matrices` K_k."""

    shape: tuple[int, ...]
    parameters: Parameters
    coefficients: Callable[[Vec], Vec]
    matrices: Floats  # [row's corner, column's corner, row's component, column's component, k]; corners count x fastest

    @property
    def reader(self) -> Callable[..., Any]:
        return voxel_reader(self.coefficients, len(self.parameters))

    def summed_if_constant(self, device: Device) -> "VoxelMatrices":
        """With one matrix, if the cells differ only in their moduli."""
        if any(parameter.step for parameter in self.parameters[1:]):
            return self
        constants = [1.0, *(float(device.download(parameter.values[:1])[0]) for parameter in self.parameters[1:])]
        matrices = self.matrices @ self.coefficients(np.array(constants))[:, None]
        return VoxelMatrices(shape=self.shape, parameters=self.parameters[:1], coefficients=only_one, matrices=matrices)


def fixed_matrices(formulas: VoxelFormulas, parameter_count: int, constants: Floats) -> Floats:
    """`VoxelMatrices.matrices`, from the action on unit vectors."""
    width = formulas.components
    count = len(formulas.coefficients(np.ones(parameter_count)))
    coefficients = np.eye(count)
    coefficients[:, 0] = 1
    columns = np.empty((count, 8, width, 8, width))
    kernel = _voxel_column(formulas, count)
    CPU.run(kernel, count * 8 * width, coefficients.reshape(-1), np.array(constants), columns.reshape(-1))
    columns[1:] -= columns[0]
    return np.einsum("kbjai->abijk", columns)


@cache
def _voxel_column(formulas: VoxelFormulas, count: int) -> ForEach:
    width = formulas.components

    @jitable
    def unit_value(corner: int, chosen: tuple[int, int]) -> Vec:
        return unit(1.0, width, chosen[1] if corner == chosen[0] else -1)

    unit_values = at_corners(unit_value)

    def voxel_column(item: int, coefficients: Array, constants: Array, out: Array) -> None:
        values = unit_values((item // width % 8, item % width))
        modes = join_faces(face_modes(values[:4]), face_modes(values[4:]))
        low, high = split_faces(formulas.action(modes, 1.0, load(coefficients, item // (8 * width), count), constants))
        forces = face_forces(low) + face_forces(high)
        for corner in range(8):
            store(out, 8 * item + corner, forces[corner])

    return CpuForEach(voxel_column)


def diagonal(device: Device, cells: VoxelMatrices) -> Array:
    width, count = cells.matrices.shape[-2:]
    node_count = int(np.prod(np.add(cells.shape, 1)))
    result = device.empty(node_count * width, cells.parameters[0].values.dtype)
    entries = device.upload(np.einsum("aacck->ack", cells.matrices).astype(result.dtype, order="C"))
    kernel = _node_diagonal(width, count, cells.reader, result.dtype.type)
    device.run(kernel, node_count, cells.shape, cells.parameters, entries, result)
    return result


@cache
def _node_diagonal(width: int, count: int, read_voxel: Callable[..., Any], real: Any) -> ForEach:
    entries_per_corner = width * count

    def node_diagonal(node: int, shape: Triple, parameters: Parameters, entries: Array, out: Array) -> None:
        nx, ny, nz = shape
        line = node // (nx + 1)
        x = node - line * (nx + 1)
        y = line % (ny + 1)
        z = line // (ny + 1)
        sums = unit(real(0), width, 0)
        for corner in range(8):
            i = x - (corner & 1)
            j = y - (corner >> 1 & 1)
            k = z - (corner >> 2)
            if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
                modulus, coefficients = read_voxel(parameters, i + nx * (j + ny * k))
                sums = sums + product(load(entries, corner, entries_per_corner), coefficients, count) * modulus
        store(out, node, sums)

    return ForEach(node_diagonal)


@cache
def voxel_work(formulas: VoxelFormulas, parameter_count: int) -> ForEach:
    """It adds v^T K_e u to each cell's entry."""
    width = formulas.components
    read_voxel = voxel_reader(formulas.coefficients, parameter_count)

    @jitable
    def face(field: Array, node: int, row: int) -> Four:
        near = tail(field, node * width)
        return face_modes(
            (load(near, 0, width), load(near, 1, width), load(near, row, width), load(near, row + 1, width))
        )

    def add_voxel_work(
        cell: int, shape: Triple, parameters: Parameters, constants: Array, u: Array, v: Array, out: Array
    ) -> None:
        i, j, k = position(cell, shape[0], shape[1])
        row = shape[0] + 1
        layer = row * (shape[1] + 1)
        node = int64(i) + j * row + k * layer
        modulus, coefficients = read_voxel(parameters, cell)
        f = formulas.action(
            join_faces(face(u, node, row), face(u, node + layer, row)), modulus, coefficients, constants
        )
        m = join_faces(face(v, node, row), face(v, node + layer, row))
        low = f[0] * m[0] + f[1] * m[1] + (f[2] * m[2] + f[3] * m[3])
        out[np.uint64(cell)] += total(low + (f[4] * m[4] + f[5] * m[5] + (f[6] * m[6] + f[7] * m[7])))

    return ForEach(add_voxel_work)
