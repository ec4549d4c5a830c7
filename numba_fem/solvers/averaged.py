"""Multigrid for a grid whose moduli live on the device, and change from one solve to the next.

The first coarse levels are grids too, with the mean moduli of their cells. For filtered densities they serve as well
as Galerkin products, and they need no matrix to be formed or stored.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from numba_fem.assembly.form import MatrixFree, WeakForm
from numba_fem.assembly.terms.cell_operators import VoxelOperator
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.dofs.dof_map import DofMap
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.algebraic import CoarseningPlan
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.geometric import LatticePair, StoredLevels, lattice_level
from numba_fem.linalg.multigrid.lattice import Axes, Triple, interpolation, position
from numba_fem.linalg.multigrid.options import MultigridOptions
from numba_fem.linalg.tiling import Tile
from numba_fem.linalg.vectors import copying
from numba_fem.materials.fields import Field
from numba_fem.mesh.box import Box
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix
from numba_fem.solvers.method import lattice_of

_MOST_AVERAGED_LEVELS = 2


def writable_matrix(device: Device, grid: Grid, stiffness: CellTerm, field: Field, dirichlet: Ints) -> SystemMatrix:
    """A grid's matrix, whose `moduli_on_device` the caller sets to values of at most about 1."""
    box = Box(grid)
    varying = replace(stiffness, mesh=box).with_moduli(np.ones(box.cell_count))
    return SystemMatrix(WeakForm(varying), field, dirichlet, device, is_normalised=True)


def voxel_operator(matrix: SystemMatrix, dtype: np.dtype[Any] = DOUBLE) -> VoxelOperator:
    operator = matrix.operator(dtype)
    assert isinstance(operator, MatrixFree)
    return operator.voxels


def moduli_on_device(matrix: SystemMatrix, dtype: np.dtype[Any] = DOUBLE) -> Array:
    """The array with a modulus per cell that the operator in this precision reads."""
    return voxel_operator(matrix, dtype).moduli


def averaged(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """The `Coarsening` for a `writable_matrix`: a W-cycle that refills itself from the float64 moduli."""
    return _AveragedLevels(matrix, dtype, options).fill()


class _AveragedLevels:
    def __init__(self, matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions) -> None:
        device = matrix.device
        self._dtype = dtype
        self._options = options
        self._grids = [matrix]
        self._axes: list[Axes] = []  # from the level below each grid
        self._moduli_updates: list[Launch] = []
        self._levels: list[Level] = []
        while True:
            last = self._grids[-1]
            if dtype != DOUBLE:
                self._moduli_updates.append(copying(device, moduli_on_device(last), moduli_on_device(last, dtype)))
            lattice = lattice_of(voxel_operator(last).grid)
            kept_planes = lattice.kept_planes()
            if not kept_planes or len(self._grids) > _MOST_AVERAGED_LEVELS:
                break
            coarse = lattice.keeping(kept_planes)
            if coarse.nodes < options.fewest_averaged_nodes:
                break
            self._add_grid(last, steps=1 + np.less(coarse.shape, lattice.shape))

        pair = LatticePair.of(device, lattice, kept_planes or lattice.all_planes())  # flat cells are stored as they are
        self._axes.append(pair.axes)
        self._rows = voxel_operator(last).coarse_rows(1.0, last.eliminated, pair.coarse, pair.axes)
        dense_limit = options.coarsest_size(matrix.size)
        self._stored = StoredLevels(device, pair.coarse, matrix.dofs.near_nullspace(), dtype, dense_limit)

    def fill(self) -> Hierarchy:
        """For the moduli that the finest grid has now. Only algebraic levels and the coarsest one are made anew."""
        for update in self._moduli_updates:
            update()
        for depth, (matrix, axes) in enumerate(zip(self._grids, self._axes, strict=True)):
            operator = matrix.operator(self._dtype)
            if depth < len(self._levels):
                smoother = self._levels[depth].smoother
                smoother.jacobi.invert(matrix.free_diagonal(operator))
                smoother.refit(is_frequent=True)
            else:
                jacobi = Jacobi.from_diagonal(matrix.device, matrix.free_diagonal(operator), self._dtype)
                self._levels.append(lattice_level(operator.program, jacobi, axes, operator.components, "matrix-free"))

        options = self._options
        hierarchy = self._stored.filled(self._rows, [], options.slab_nodes, is_frequent=True).below(self._levels)
        w_cycle = hierarchy.as_w_cycle(first_depth=1, fewest_unknowns=options.fewest_w_cycle_unknowns)
        return w_cycle._replace(refill=self.fill)

    def _add_grid(self, fine: SystemMatrix, steps: Ints) -> None:
        """Its cells span `steps` fine ones along each axis. Past an odd number of those, it reaches an empty one."""
        device = fine.device
        fine_grid = voxel_operator(fine).grid
        shape = -(-np.array(fine_grid.shape) // steps)
        size = tuple((shape * steps * fine_grid.spacing).tolist())
        grid = Grid(tuple(shape.tolist()), size, fine_grid.origin)
        padded = Grid(tuple((shape * steps).tolist()), size, fine_grid.origin)
        planes = [step * np.arange(count) for step, count in zip(steps, grid.node_shape, strict=True)]
        self._axes.append(interpolation(device, lattice_of(padded), planes, Tile.of(0, fine_grid.node_shape)))

        stiffness = replace(fine.form.bulk, parameters=tuple(np.mean(values) for values in fine.form.bulk.parameters))
        dirichlet = _coarse_dirichlet(fine.dofs, device.download(fine.eliminated), fine_grid, grid, steps)
        coarse = writable_matrix(device, grid, stiffness, fine.field, dirichlet)
        self._grids.append(coarse)

        growth = stiffness.voxel_factor(grid.spacing) / stiffness.voxel_factor(fine_grid.spacing)
        average = device.bind(
            _average_moduli,
            math.prod(grid.shape),
            fine_grid.shape,
            tuple(steps.tolist()),
            grid.shape,
            np.float64(growth / steps.prod()),
            moduli_on_device(fine),
            moduli_on_device(coarse),
        )
        self._moduli_updates.append(average)


def _coarse_dirichlet(dofs: DofMap, dirichlet: Ints, fine: Grid, coarse: Grid, steps: Ints) -> Ints:
    """The coarse DoFs that have weight at a fine Dirichlet DoF."""
    nodes, components = dofs.locate(dirichlet)
    places = np.column_stack(np.unravel_index(nodes, fine.node_shape, order="F"))
    corners = ((places + (steps - 1) * corner) // steps for corner in np.ndindex(2, 2, 2))
    around = np.array([np.ravel_multi_index(tuple(corner.T), coarse.node_shape, order="F") for corner in corners])
    return distinct(np.ravel(dofs.index(around, component=components)))


@ForEach
def _average_moduli(
    cell: int, fine: Triple, steps: Triple, coarse: Triple, factor: float, moduli: Array, out: Array
) -> None:
    x, y, z = position(cell, coarse[0], coarse[1])
    total = 0.0
    for k in range(z * steps[2], min((z + 1) * steps[2], fine[2])):
        for j in range(y * steps[1], min((y + 1) * steps[1], fine[1])):
            for i in range(x * steps[0], min((x + 1) * steps[0], fine[0])):
                total += moduli[np.uint64(i + fine[0] * (j + fine[1] * k))]
    out[np.uint64(cell)] = factor * total
