"""The ways to build a multigrid hierarchy for a `SystemMatrix`. A `LinearSolver` is given one, or takes a default."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numba_fem.assembly.form import MatrixFree, WeakForm
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.algebraic import CoarseningPlan
from numba_fem.linalg.multigrid.cycle import Hierarchy
from numba_fem.linalg.multigrid.distributed_geometric import distributed_geometric_levels
from numba_fem.linalg.multigrid.geometric import SMOOTHER_DEGREE, LatticePair, Rows, StoredLevels, lattice_level
from numba_fem.linalg.multigrid.options import MultigridOptions
from numba_fem.linalg.multigrid.periodic import periodic_levels
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.tiling import Tile, bisected
from numba_fem.mesh.part import Part
from numba_fem.parallel.block import GridBlock, box_of
from numba_fem.solvers.algebraic import algebraic, distributed_algebraic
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


def geometric(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """Galerkin levels below the voxel operator of a grid that can be coarsened."""
    assert matrix.mesh.grid
    device = matrix.device
    lattice = lattice_of(matrix.mesh.grid)
    kept_planes = lattice.kept_planes()
    assert kept_planes
    pair = LatticePair.of(device, lattice, kept_planes)
    nullspace = matrix.dofs.near_nullspace()
    stored = StoredLevels(device, pair.coarse, nullspace, dtype, dense_limit=options.coarsest_size(matrix.size))

    operator = matrix.operator(dtype, "scaled")
    jacobi = Jacobi.from_diagonal(device, matrix.free_diagonal(operator), dtype)
    smoother = Smoother(operator.program, jacobi, SMOOTHER_DEGREE)
    finest = lattice_level(smoother, pair.axes, operator.components, f"{pair.fine}, matrix-free")
    finest = finest._replace(coarse_lattice=pair.coarse)

    def refill() -> Hierarchy:
        jacobi.invert(matrix.free_diagonal(operator))
        smoother.refit()
        slab_nodes = min(options.slab_nodes, pair.coarse.nodes) // _THINNER_SLABS
        return stored.filled(_first_product(matrix, pair), plans, slab_nodes).below([finest])

    hierarchy = stored.filled(_first_product(matrix, pair), plans, options.slab_nodes).below([finest])
    return hierarchy if stored.has_algebraic_levels else hierarchy._replace(refill=refill)


def _first_product(matrix: SystemMatrix, pair: LatticePair) -> Rows:
    """The rows of P'K P / scale, for the symmetric part of K."""
    if matrix.is_symmetric:
        exact = matrix.operator(DOUBLE)
        divisor = matrix.scale
    else:
        exact = matrix.operator(DOUBLE, "scaled", keep=False)
        divisor = 1.0
    assert isinstance(exact, MatrixFree)
    return exact.coarse_rows(divisor, matrix.eliminated, pair.coarse, pair.axes)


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
    divisor = matrix.scale
    if not (isinstance(exact, MatrixFree) and stiffness.suits_grids):
        exact = isotropic.matrix_free(device, DOUBLE)
        divisor = 1.0

    first_product = partial(exact.coarse_rows, divisor, matrix.eliminated[:0])
    lattice = lattice_of(rounded.voxels.grid)
    hierarchy = periodic_levels(
        matrix.constrained(rounded), rounded.voxels.periodic_diagonal(), lattice, first_product, options
    )
    return hierarchy.as_w_cycle(first_depth=2, fewest_unknowns=options.fewest_w_cycle_unknowns)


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
    return distributed_geometric_levels(
        operator=operator.program,
        jacobi=Jacobi.from_diagonal(device, matrix.free_diagonal(operator), dtype),
        lattice=lattice_of(part.grid),
        first_product=partial(share.coarse_rows, 1.0, eliminated),
        communicator=part.communicator,
        tiles=bisected(part.grid.shape, part.communicator.size),
        window=cells.grown(0, 1),
        nullspace=dofs.near_nullspace(),
        options=options,
    )
