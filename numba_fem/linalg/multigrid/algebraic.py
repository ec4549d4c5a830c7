"""Smoothed-aggregation levels for any matrix whose nodes have positions, built on the device."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.multigrid.aggregation import Aggregates, aggregate
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.galerkin import Layouts, galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.prolongator import jacobi_for, prolongator
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.sparse_products import product_layout, transpose
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.lang.jit import Array

DEGREE = 3


class Plan(NamedTuple):
    """What takes a matrix A to the next level's P'A P, apart from the values."""

    aggregates: Aggregates
    layouts: Layouts


def algebraic_levels(
    matrix: BlockMatrix,
    points: Array,
    dtype: np.dtype[Any],
    dense_limit: int,
    plans: list[Plan],
    operator: Program | None = None,
) -> Hierarchy:
    """`matrix` is float64, with zero rows and columns where unknowns are held. `points` is in units of about a cell.

    `plans` is used as far as it goes, and extended. `operator` stands in for the matrix on the first level, which
    then always exists.
    """
    levels: list[Level] = []
    while operator or matrix.shape[0] > dense_limit:
        form = "matrix-free" if operator else f"{matrix.pattern.columns.size / matrix.rows:.0f} blocks a row"
        operator = operator or matrix.astype(dtype).program()
        smoother = Smoother(operator, jacobi_for(matrix, dtype), DEGREE)
        if len(plans) == len(levels):
            plans.append(_plan(matrix, points))
        plan = plans[len(levels)]
        description = f"{matrix.rows:,} nodes, {form}"
        up = prolongator(matrix, points, smoother, plan.aggregates, plan.layouts.up)
        matrix = galerkin(matrix, up, plan.layouts)
        points = plan.aggregates.points
        operator = None
        up = up.astype(dtype)
        transfers = transpose(up, plan.layouts.down).multiplying(), up.multiplying(adding=True)
        levels.append(Level(smoother, *transfers, description))
    return levels, DenseInverse(matrix, dtype)


def _plan(matrix: BlockMatrix, points: Array) -> Plan:
    device = matrix.device
    aggregates = aggregate(matrix, points)
    up = product_layout(device, aggregates.strong, aggregates.of_node)
    return Plan(aggregates, galerkin_layouts(device, matrix.pattern, up, aggregates.size))
