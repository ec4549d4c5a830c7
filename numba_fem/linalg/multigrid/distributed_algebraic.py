"""Smoothed-aggregation multigrid over several ranks."""

from typing import Any

import numpy as np

from numba_fem.linalg.distributed import summed_at_owners, summed_everywhere, with_columns, with_ghost_rows
from numba_fem.linalg.multigrid.aggregation import aggregate
from numba_fem.linalg.multigrid.algebraic import SMOOTHER_DEGREE, algebraic_levels
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.galerkin import galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.nullspace import NearNullspace
from numba_fem.linalg.multigrid.overlap import Overlap, Transfers, into_replica
from numba_fem.linalg.multigrid.prolongator import jacobi_for, smoothed_prolongator
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Transposition, product_layout, transpose
from numba_fem.linalg.vectors import take
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.communicator import Communicator, Halo
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.lang.jit import Array


def distributed_algebraic_levels(
    matrix: BlockMatrix,
    points: Array,
    halo: Halo,
    nullspace: NearNullspace,
    dtype: np.dtype[Any],
    dense_limit: int,
    replication_limit: int,
    operator: Program | None = None,
) -> Hierarchy:
    """As `algebraic_levels`. `matrix` has a row per owned node, and there is a column and a point per local node."""
    device = matrix.device
    communicator = halo.communicator
    levels = []
    while True:
        description = f"{halo.offsets[-1]:,} nodes, {'matrix-free' if operator else 'stored'}, distributed"
        operator = operator or _product(matrix.astype(dtype), halo)
        smoother = Smoother(operator, jacobi_for(matrix, nullspace, dtype), SMOOTHER_DEGREE, communicator)

        aggregates = aggregate(matrix, points, nullspace.components, halo)
        layout = product_layout(device, aggregates.strong, aggregates.of_node)
        prolongator = smoothed_prolongator(matrix, points, nullspace, smoother, aggregates, layout)
        with_ghosts = with_ghost_rows(prolongator, halo)
        prolongator = prolongator.astype(dtype)
        layouts = galerkin_layouts(device, matrix.pattern, layout, aggregates.size, with_ghosts.pattern)
        matrix = galerkin(matrix, with_ghosts, layouts)
        restriction = layouts.restriction
        del with_ghosts, layouts  # before the next level is allocated

        nullspace = nullspace.coarse()
        operator = None
        if matrix.shape[0] <= replication_limit:
            break
        restrict, prolong = _transfers(prolongator, restriction, communicator, aggregates.owned)
        levels.append(Level(smoother=smoother, restrict=restrict, prolong=prolong, description=description))
        matrix, halo = summed_at_owners(matrix, np.arange(matrix.rows), communicator, aggregates.owned)
        points = take(device, aggregates.points, device.upload(3 * halo.numbers()[:, None] + np.arange(3)))

    transfers = transpose(prolongator, restriction).multiplying(), prolongator.multiplying(adding=True)
    restrict, prolong = into_replica(communicator, device, prolongator.shape[1], dtype, transfers)
    levels.append(Level(smoother=smoother, restrict=restrict, prolong=prolong, description=description))
    replica = summed_everywhere(matrix, communicator)
    return algebraic_levels(replica, aggregates.points, nullspace, dtype, dense_limit, plans=[]).below(levels)


def _product(matrix: BlockMatrix, halo: Halo) -> Program:
    window = halo.window(matrix.device, np.arange(halo.size), matrix.width, matrix.values.dtype)
    multiply = matrix.multiplying()

    def product(x: Array, out: Array) -> None:
        window.fill(x)
        multiply((window.values, out))

    return product


def _transfers(
    prolongator: BlockMatrix, restriction: Transposition, communicator: Communicator, owned: int
) -> Transfers:
    """`prolongator` has a column for every rank's aggregates. Only those that this rank uses are kept."""
    device = prolongator.device
    columns = device.download(prolongator.pattern.columns)
    used = distinct(columns).astype(np.int64)
    starts = take(device, restriction.pattern.starts, device.upload(np.append(used, prolongator.columns)))
    restriction = restriction._replace(pattern=Pattern(starts=starts, columns=restriction.pattern.columns))
    prolongator = with_columns(prolongator, np.searchsorted(used, columns), len(used))

    restrict = transpose(prolongator, restriction).multiplying()
    overlap = Overlap(
        communicator, device, owned, numbers=used, width=prolongator.width, dtype=prolongator.values.dtype
    )
    return overlap.transfers(restrict, prolongator.multiplying(adding=True))
