"""The algebraic multigrid hierarchy of a `SystemMatrix`, on one rank or several."""

from typing import Any

import numpy as np

from numba_fem.linalg.multigrid.algebraic import CoarseningPlan, algebraic_levels
from numba_fem.linalg.multigrid.cycle import Hierarchy
from numba_fem.linalg.multigrid.distributed_algebraic import distributed_algebraic_levels
from numba_fem.linalg.multigrid.hubs import fitted_hubs
from numba_fem.linalg.multigrid.options import LARGEST_DENSE, MultigridOptions
from numba_fem.linalg.multigrid.shapes import Sites
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import joined
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.communicator import Halo
from numba_fem.solvers.first_level import first_level_settings
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix
from numba_fem.solvers.outer_dofs import hub_nodes


def algebraic(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    """Smoothed aggregation below a matrix-free first level. The assembled matrix exists only during the set-up.

    That is when memory peaks, so the levels are not refilled in place: they are freed, and only their `plans` are kept.
    """
    dense_limit = options.coarsest_algebraic_size(matrix.size)
    is_stored = max(dense_limit, LARGEST_DENSE) < matrix.size <= options.stored_limit
    program = None if is_stored else _first_level(matrix, dtype)
    nullspace = matrix.dofs.near_nullspace()
    settings = first_level_settings(matrix)
    stored, sites, _ = _stored(matrix)
    return algebraic_levels(stored.pop(), sites, nullspace, dtype, dense_limit, plans, program, settings)


def distributed_algebraic(
    matrix: SystemMatrix, dtype: np.dtype[Any], options: MultigridOptions, plans: list[CoarseningPlan]
) -> Hierarchy:
    program = _first_level(matrix, dtype)
    dense_limit = options.coarsest_algebraic_size(matrix.total_size)
    replicated_size = options.replicated_size(matrix.total_size, matrix.mesh.communicator, matrix.device)
    settings = first_level_settings(matrix)
    stored, sites, halo = _stored(matrix)
    return distributed_algebraic_levels(
        stored.pop(),
        sites=sites,
        halo=halo,
        nullspace=matrix.dofs.near_nullspace(),
        dtype=dtype,
        dense_limit=dense_limit,
        replication_limit=max(dense_limit, replicated_size),
        operator=program,
        settings=settings,
    )


def _first_level(matrix: SystemMatrix, dtype: np.dtype[Any]) -> Program:
    operator = matrix.operator(dtype, "scaled")
    return matrix.constrained(operator).apply if matrix.mpcs else operator.program


def _stored(matrix: SystemMatrix) -> tuple[list[BlockMatrix], Sites, Halo]:
    """The matrix comes in a list, so that the levels can take the only reference to it, and free it."""
    device = matrix.device
    stored, halo = matrix.assembled_with_halo()
    points = matrix.points()
    if halo.communicator.size > 1:
        points = joined(device, points[: 3 * halo.owned], device.zeros(3 * len(halo.ghosts), DOUBLE))
        halo.fill(device, points, 3)
    nullspace = matrix.dofs.near_nullspace()
    hubs = hub_nodes(matrix)
    fitted = fitted_hubs(stored, points, halo, hubs, nullspace) if len(hubs) and nullspace.rotations else None
    return [stored], Sites.at(device, points, fitted), halo
