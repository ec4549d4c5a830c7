"""Smoothed-aggregation multigrid (Vanek, Mandel and Brezina, 1996) for any matrix whose nodes have positions."""

from typing import Any

import numpy as np

from numba_fem.linalg.multigrid.aggregation import Aggregates, aggregate
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.galerkin import GalerkinLayouts, galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.nullspace import NearNullspace
from numba_fem.linalg.multigrid.prolongator import jacobi_for, smoothed_prolongator
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.sparse_products import product_layout, transpose
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.lang.jit import Array

SMOOTHER_DEGREE = 3

# The aggregates and the patterns that take a matrix A to P'A P. They can serve again for other values.
CoarseningPlan = tuple[Aggregates, GalerkinLayouts]


def algebraic_levels(
    matrix: BlockMatrix,
    points: Array,
    nullspace: NearNullspace,
    dtype: np.dtype[Any],
    dense_limit: int,
    plans: list[CoarseningPlan],
    operator: Program | None = None,
) -> Hierarchy:
    """`matrix` is float64, with zero rows and columns at eliminated DoFs. `points` is in units of about a cell.

    `plans` is used as far as it goes, and extended. A matrix-free `operator` replaces the matrix on the first level,
    which then always exists.
    """
    levels: list[Level] = []
    while operator or matrix.shape[0] > dense_limit:
        rounded = None
        storage = "matrix-free"
        if operator is None:
            rounded = matrix.astype(dtype)
            operator = rounded.program()
            storage = f"{matrix.pattern.columns.size / matrix.rows:.0f} blocks per row"
        description = f"{matrix.rows:,} nodes, {storage}"
        smoother = Smoother(operator, jacobi_for(matrix, nullspace, dtype), SMOOTHER_DEGREE)

        if len(plans) == len(levels):
            plans.append(_plan(matrix, points, nullspace))
        aggregates, layouts = plans[len(levels)]
        prolongator = smoothed_prolongator(matrix, points, nullspace, smoother, aggregates, layouts.prolongator)
        matrix = galerkin(matrix, prolongator, layouts)
        prolongator = prolongator.astype(dtype)
        levels.append(
            Level(
                smoother=smoother,
                restrict=transpose(prolongator, layouts.restriction).multiplying(),
                prolong=prolongator.multiplying(adding=True),
                description=description,
                matrix=rounded,
                prolongator=prolongator,
                coarse_points=aggregates.points,
            )
        )

        points = aggregates.points
        nullspace = nullspace.coarse()
        operator = None
    return Hierarchy(levels=levels, coarsest=DenseInverse(matrix, nullspace.components, dtype))


def _plan(matrix: BlockMatrix, points: Array, nullspace: NearNullspace) -> CoarseningPlan:
    device = matrix.device
    aggregates = aggregate(matrix, points, nullspace.components)
    prolongator = product_layout(device, aggregates.strong, aggregates.of_node)
    return aggregates, galerkin_layouts(device, matrix.pattern, prolongator, aggregates.size)
