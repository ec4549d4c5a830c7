"""Smoothed-aggregation multigrid (Vanek, Mandel and Brezina, 1996) for any matrix whose nodes have positions."""

from functools import partial
from typing import Any

import numpy as np

from numba_fem.linalg.multigrid.aggregation import Aggregates, aggregate
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.galerkin import GalerkinLayouts, galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.nullspace import NearNullspace
from numba_fem.linalg.multigrid.options import LARGEST_DENSE
from numba_fem.linalg.multigrid.prolongator import jacobi_for, smoothed_prolongator
from numba_fem.linalg.multigrid.settings import USUAL, LevelSettings
from numba_fem.linalg.multigrid.shapes import Sites
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.sparse_products import transpose
from numba_fem.runtime.device.base import Program

_DENSER_IF_ENRICHED = 3  # thin parts and rubber lose by each level, so their dense one may be so many times as large

# The aggregates and the patterns that take a matrix A to P'A P. They can serve again for other values.
CoarseningPlan = tuple[Aggregates, GalerkinLayouts]


def algebraic_levels(
    matrix: BlockMatrix,
    sites: Sites,
    nullspace: NearNullspace,
    dtype: np.dtype[Any],
    dense_limit: int,
    plans: list[CoarseningPlan],
    operator: Program | None = None,
    settings: LevelSettings = USUAL,
) -> Hierarchy:
    """`matrix` is float64, with zero rows and columns at eliminated DoFs. `sites` are measured in cells.

    `plans` is used as far as it goes, and extended. A matrix-free `operator` replaces the matrix on the first level,
    which then always exists. The `settings` are those of the first level.
    """
    levels: list[Level] = []
    enriched_limit = max(dense_limit, min(_DENSER_IF_ENRICHED * dense_limit, LARGEST_DENSE))
    while operator or matrix.shape[0] > (enriched_limit if matrix.width > nullspace.size else dense_limit):
        rounded = None
        storage = "matrix-free"
        if operator is None:
            rounded = matrix.astype(dtype)
            operator = rounded.program()
            storage = f"{matrix.pattern.columns.size / matrix.rows:.0f} blocks per row"
        description = f"{matrix.rows:,} nodes, {storage}"

        # The smoother comes first, since the host can set it up while the device still forms the matrix.
        degree_above = partial(settings.degree_above, is_coarse=nullspace.has_nodal_rotations)
        smoother = Smoother(operator, jacobi_for(matrix, nullspace, dtype), degree_above(matrix.width))
        if len(plans) == len(levels):
            plans.append(_plan(matrix, sites, nullspace, settings))
        aggregates, layouts = plans[len(levels)]
        smoother.change_degree(degree_above(aggregates.modes))
        prolongator = smoothed_prolongator(matrix, sites, nullspace, smoother, aggregates)
        matrix = galerkin(matrix, prolongator, layouts, is_symmetric=True)
        prolongator = prolongator.astype(dtype)
        levels.append(
            Level(
                smoother=smoother,
                restrict=transpose(prolongator, layouts.restriction).multiplying(),
                prolong=prolongator.multiplying(adding=True),
                description=description,
                matrix=rounded,
                prolongator=prolongator,
                coarse_points=aggregates.sites.points,
            )
        )

        sites = aggregates.sites
        settings = settings.below()
        nullspace = nullspace.coarse()
        operator = None
    return Hierarchy(levels=levels, coarsest=DenseInverse(matrix, nullspace.components, dtype))


def _plan(matrix: BlockMatrix, sites: Sites, nullspace: NearNullspace, settings: LevelSettings) -> CoarseningPlan:
    aggregates = aggregate(matrix, sites, nullspace, settings)
    return aggregates, galerkin_layouts(matrix.device, matrix.pattern, aggregates.reach, aggregates.restriction)
