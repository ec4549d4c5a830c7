"""The matrix-free operators of a term that is integrated over cells: on any mesh, and on a uniform grid."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from numba_fem.assembly.formulas.voxels import VoxelFormulas
from numba_fem.assembly.kernels import (
    group_product,
    panel_product,
    patch_product,
    rows,
    voxel_coarsening,
    voxel_entries,
    voxel_product,
)
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock
from numba_fem.assembly.kernels.per_cell import Parameters, upload_parameters, with_shares
from numba_fem.assembly.term import TermOperator
from numba_fem.linalg.columns import ColumnLayout
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, along_xyz
from numba_fem.linalg.vectors import take
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder


class BlockOperator(TermOperator):
    arguments: BlockArrays

    def __init__(self, device: Device, dtype: np.dtype[Any], block: CellBlock) -> None:
        self.device = device
        self._dtype = dtype
        self._block = block
        self._product = device.pick(cpu=group_product, gpu=patch_product)
        shares_geometry = device.pick(cpu=None, gpu=block.formulas.shared_geometry)
        self.pays_to_interleave = bool(shares_geometry) and dtype == np.float64
        self.structure = block.formulas, block.element, id(block.mesh), block.reader
        self.arguments = block.on(device, dtype, order=self._product.cell_order(device, block, dtype))

    def launches(self, vector: Placeholder, adding: bool) -> list[Launch]:
        return self._product.launches(self.device, self._block, self.arguments, vector)

    def column_launches(self, x: Placeholder, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        launches = self.device.pick(cpu=group_product.column_launches, gpu=panel_product.launches)
        return launches(self.device, self._block, self.arguments, x, columns)

    def parameter_arrays(self) -> tuple[Parameters, Array]:
        """What its launches read, and which of the term's cells each entry is for."""
        device = self.device
        block = self._block
        order = self._product.cell_order(device, block, self._dtype)
        is_whole = isinstance(block.cells, slice)
        return self.arguments.parameters, order if is_whole else take(device, device.upload(block.cells), order)

    def diagonal(self) -> Array:
        return rows.diagonal(self.device, self._dtype, self._block)

    def refill(self, other: Self) -> None:
        super().refill(other)
        self._block = other._block


class VoxelBlock(NamedTuple):
    """What a `CellBlock` is on a uniform grid: all its cells, whatever their formulations."""

    formulas: VoxelFormulas
    parameters: tuple[Any, ...]
    factor: float  # that makes the formulas give the true matrix
    constants: Floats
    shares: Array | None = None


class VoxelOperator(TermOperator):
    """All that it gives follows `moduli`. It keeps no host copy of them, since a large grid has no room for one."""

    overwrites = True

    def __init__(self, device: Device, dtype: np.dtype[Any], grid: Grid, block: VoxelBlock) -> None:
        self.device = device
        self.grid = grid
        self._formulas = block.formulas
        self._host_constants = block.constants
        parameters = upload_parameters(device, dtype, block.parameters, block.factor)
        self._parameters = with_shares(device, parameters, block.shares)
        self._constants = device.upload(block.constants.astype(dtype))
        self.structure = block.formulas, grid.shape, block.constants.tobytes(), len(block.parameters)
        self.arguments = self._parameters, self._constants

    @property
    def moduli(self) -> Array:
        """Each cell's modulus, times the block's `factor`."""
        return self._parameters[0].values

    def launches(self, vector: Placeholder, adding: bool) -> list[Launch]:
        return voxel_product.launches(
            self.device, self.grid, self._formulas, self._parameters, self._constants, vector, adding
        )

    def column_launches(self, x: Placeholder, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        if columns.are_apart:
            return None
        return voxel_product.column_launches(
            self.device, self.grid, self._formulas, self._parameters, self._constants, x, adding, columns.width
        )

    def parameter_arrays(self) -> tuple[Parameters, Array]:
        """As a `BlockOperator` has them."""
        return self._parameters, self.device.upload(np.arange(np.prod(self.grid.shape), dtype=np.uint32))

    def diagonal(self) -> Array:
        return voxel_entries.diagonal(self.device, self._cells(self._fixed_matrices))

    def periodic_diagonal(self) -> Array:
        """With a node's coupling to itself, across each axis that has one cell."""
        corners = np.arange(2**self.grid.dimension)
        varying = sum(1 << axis for axis, count in enumerate(self.grid.shape) if count > 1)
        is_same_node = (corners ^ corners[:, None]) & varying == 0
        folded = np.einsum("ab...,bc->ac...", self._fixed_matrices, is_same_node)
        return voxel_entries.diagonal(self.device, self._cells(folded))

    def coarse_rows(self, divisor: float, dirichlet: Array, coarse: Lattice, axes: Axes) -> Rows:
        cells = self._cells(self._fixed_matrices / divisor)
        return voxel_coarsening.coarse_rows(self.device, cells, dirichlet, coarse, axes)

    def add_work(self, u: Array, v: Array, out: Array) -> None:
        """Adds v^T K_e u to each cell's entry."""
        kernel = voxel_entries.voxel_work(self._formulas, len(self._parameters))
        self.device.run(kernel, out.size, along_xyz(self.grid.shape), self._parameters, self._constants, u, v, out)

    def _cells(self, matrices: Floats) -> voxel_entries.VoxelMatrices:
        return voxel_entries.VoxelMatrices(
            shape=self.grid.shape,
            parameters=self._parameters,
            coefficients=self._formulas.coefficients,
            matrices=matrices,
        )

    @cached_property
    def _fixed_matrices(self) -> Floats:
        return voxel_entries.fixed_matrices(self._formulas, len(self._parameters), self._host_constants)
