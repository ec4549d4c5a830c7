"""The ways to build a multigrid hierarchy for a `SystemMatrix`. A `LinearSolver` is given one, or takes a default."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numba_fem.assembly.form import MatrixFree, WeakForm
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.algebraic import CoarseningPlan, algebraic_levels
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.distributed_algebraic import distributed_algebraic_levels
from numba_fem.linalg.multigrid.distributed_geometric import LatticePartition, distributed_geometric_levels
from numba_fem.linalg.multigrid.geometric import LatticePair, StoredLevels, lattice_level
from numba_fem.linalg.multigrid.options import MultigridOptions
from numba_fem.linalg.multigrid.periodic import periodic_levels
from numba_fem.linalg.tiling import Tile, bisected
from numba_fem.mesh.part import Part
from numba_fem.parallel.block import GridBlock, box_of
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix
from numba_fem.solvers.method import GEOMETRIC, lattice_of

# Takes the matrix, the precision of the cycle, the options, and the plans of earlier algebraic levels, which it uses as
# far as they go and extends.
Coarsening = Callable[[SystemMatrix, np.dtype[Any], MultigridOptions, list[CoarseningPlan]], Hierarchy]

# A refill runs while the work vectors exist. With slabs this much thinner, it needs less memory than the first set-up.
_THINNER_SLABS = 4


def default_coarsening(method: str, matrix: SystemMatrix) -> Coarsening:
    if isinstance(matrix.mesh, Part):
        return distributed_geometric if method == GEOMETRIC else distributed_algebraic
    return geometric if method == GEOMETRIC else algebraic


def algebraic(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """Smoothed aggregation below a matrix-free first level. The assembled matrix exists only during the set-up.

    That is when memory peaks, so the levels are not refilled in place: they are freed, and only their `plans` are kept.
    """
    operator = matrix.operator(dtype, "scaled")
    program = matrix.constrained(operator).apply if matrix.mpcs else operator.program
    points = matrix.points()
    nullspace = matrix.dofs.near_nullspace()
    dense_limit = options.coarsest_size(matrix.size)
    return algebraic_levels(matrix.assembled(), points, nullspace, dtype, dense_limit, plans, program)


def geometric(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """Galerkin levels below the voxel operator of a grid that can be coarsened."""
    return _GeometricLevels(matrix, dtype, options, plans).fill()


class _GeometricLevels:
    def __init__(
        self, matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
    ) -> None:
        assert matrix.mesh.grid
        lattice = lattice_of(matrix.mesh.grid)
        kept_planes = lattice.kept_planes()
        assert kept_planes
        self._matrix = matrix
        self._dtype = dtype
        self._slab_nodes = options.slab_nodes
        self._plans = plans
        self._pair = LatticePair.of(matrix.device, lattice, kept_planes)
        self._finest: Level | None = None
        dense_limit = options.coarsest_size(matrix.size)
        self._stored = StoredLevels(matrix.device, self._pair.coarse, matrix.dofs.near_nullspace(), dtype, dense_limit)

    def fill(self) -> Hierarchy:
        matrix = self._matrix
        pair = self._pair
        operator = matrix.operator(self._dtype, "scaled")
        slab_nodes = self._slab_nodes
        if self._finest is None:
            jacobi = Jacobi.from_diagonal(matrix.device, matrix.free_diagonal(operator), self._dtype)
            level = lattice_level(operator.program, jacobi, pair.axes, operator.components, f"{pair.fine}, matrix-free")
            self._finest = level._replace(coarse_lattice=pair.coarse)
        else:
            self._finest.smoother.jacobi.invert(matrix.free_diagonal(operator))
            self._finest.smoother.refit()
            slab_nodes = min(slab_nodes, pair.coarse.nodes) // _THINNER_SLABS

        if matrix.form.is_symmetric:
            exact = matrix.operator(DOUBLE)
            divisor = matrix.magnitude.scale
        else:
            exact = matrix.operator(DOUBLE, "scaled", keep=False)
            divisor = 1.0
        assert isinstance(exact, MatrixFree)
        rows = exact.coarse_rows(divisor, matrix.eliminated, pair.coarse, pair.axes)
        hierarchy = self._stored.filled(rows, self._plans, slab_nodes).below([self._finest])
        return hierarchy if self._stored.has_algebraic_levels else hierarchy._replace(refill=self.fill)


def periodic(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """A W-cycle for a box whose MPCs make it periodic. An anisotropic material is preconditioned as isotropic."""
    device = matrix.device
    stiffness = matrix.scaled_form.bulk
    assert isinstance(stiffness, Continuum)
    isotropic = WeakForm(stiffness.isotropic())
    rounded = isotropic.matrix_free(device, dtype)
    exact = matrix.operator(DOUBLE)
    divisor = matrix.magnitude.scale
    if not (isinstance(exact, MatrixFree) and stiffness.suits_grids):
        exact = isotropic.matrix_free(device, DOUBLE)
        divisor = 1.0

    first_product = partial(exact.coarse_rows, divisor, matrix.eliminated[:0])
    lattice = lattice_of(rounded.voxels.grid)
    hierarchy = periodic_levels(
        matrix.constrained(rounded), rounded.voxels.periodic_diagonal(), lattice, first_product, options
    )
    return hierarchy.as_w_cycle(first_depth=2, fewest_unknowns=options.fewest_w_cycle_unknowns)


def distributed_algebraic(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    part = matrix.mesh
    assert isinstance(part, Part)
    operator = matrix.operator(dtype, "scaled")
    return distributed_algebraic_levels(
        matrix.assembled(),
        points=matrix.points(),
        halo=part.halo,
        nullspace=matrix.dofs.near_nullspace(),
        dtype=dtype,
        dense_limit=options.coarsest_size(matrix.total_size),
        replication_limit=options.replicated_size(matrix.total_size, part.communicator, matrix.device),
        operator=operator.program,
    )


def distributed_geometric(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """A rank's share of the matrix comes from the cells whose first corner it owns."""
    part = matrix.mesh
    assert isinstance(part, Part) and part.grid
    device = matrix.device
    dofs = matrix.dofs
    form = matrix.scaled_form
    nodes, components = dofs.locate(matrix.eliminated_with_ghosts())
    if isinstance(part.local, GridBlock):
        cells = part.local.tile & part.local.cell_tile
        form = form.among(box_of(part.grid, cells), part.local.piece(cells).cells)
        nodes = cells.grown(0, 1).places(part.local.positions(nodes))
    else:  # an empty rank adds a cell without stiffness
        cells = Tile.of(0, (1, 1, 1))
        form = WeakForm(form.bulk.with_cells(box_of(part.grid, cells), lambda values: 0))
    eliminated = device.upload(dofs.index(nodes, component=components)[nodes >= 0])
    share = form.matrix_free(device, DOUBLE)

    operator = matrix.operator(dtype, "scaled")
    tiles = bisected(part.grid.shape, part.communicator.size)
    return distributed_geometric_levels(
        operator=operator.program,
        jacobi=Jacobi.from_diagonal(device, matrix.free_diagonal(operator), dtype),
        lattice=lattice_of(part.grid),
        first_product=partial(share.coarse_rows, 1.0, eliminated),
        partition=LatticePartition(communicator=part.communicator, tiles=tiles, window=cells.grown(0, 1)),
        nullspace=dofs.near_nullspace(),
        options=options,
    )
