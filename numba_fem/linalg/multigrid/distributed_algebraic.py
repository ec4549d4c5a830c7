"""Smoothed-aggregation levels over several ranks."""

from typing import Any

import numpy as np

from numba_fem.linalg.distributed import summed_at_owners, summed_everywhere, with_columns, with_ghost_rows
from numba_fem.linalg.multigrid.aggregation import aggregate
from numba_fem.linalg.multigrid.algebraic import DEGREE, algebraic_levels
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.galerkin import galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.overlap import Overlap, Transfers, into_replica, replication_limit
from numba_fem.linalg.multigrid.prolongator import jacobi_for, prolongator
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Transposition, product_layout, transpose
from numba_fem.linalg.vectors import take
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.communicator import Communicator, Halo
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.lang.jit import Array


def distributed_algebraic_levels(
    matrix: BlockMatrix,
    points: Array,
    halo: Halo,
    dtype: np.dtype[Any],
    dense_limit: int,
    operator: Program | None = None,
) -> Hierarchy:
    """As `algebraic_levels`. `matrix` has a row for each owned node, and a column and a point for each local one."""
    device = matrix.device
    communicator = halo.communicator
    levels = []
    limit = replication_limit(communicator, device, dense_limit)
    while True:
        description = f"{halo.offsets[-1]:,} nodes, {'matrix-free' if operator else 'stored'}, distributed"
        operator = operator or _product(matrix.astype(dtype), halo)
        smoother = Smoother(operator, jacobi_for(matrix, dtype), DEGREE, communicator)
        aggregates = aggregate(matrix, points, halo)
        layout = product_layout(device, aggregates.strong, aggregates.of_node)
        up = prolongator(matrix, points, smoother, aggregates, layout)
        local_up = with_ghost_rows(up, halo)
        up = up.astype(dtype)
        layouts = galerkin_layouts(device, matrix.pattern, layout, aggregates.size, local_up.pattern)
        matrix = galerkin(matrix, local_up, layouts)
        operator = None
        down = layouts.down
        del local_up, layouts  # before the next level is allocated
        if matrix.shape[0] <= limit:
            break
        levels.append(Level(smoother, *_transfers(up, down, communicator, aggregates.owned), description))
        matrix, halo = summed_at_owners(matrix, np.arange(matrix.rows), communicator, aggregates.owned)
        points = take(device, aggregates.points, device.upload(3 * halo.numbers()[:, None] + np.arange(3)))
    transfers = transpose(up, down).multiplying(), up.multiplying(adding=True)
    levels.append(Level(smoother, *into_replica(communicator, device, up.shape[1], dtype, transfers), description))
    below, last = algebraic_levels(summed_everywhere(matrix, communicator), aggregates.points, dtype, dense_limit, [])
    return levels + below, last


def _product(matrix: BlockMatrix, halo: Halo) -> Program:
    window = halo.window(matrix.device, np.arange(halo.size), matrix.width, matrix.values.dtype)
    multiply = matrix.multiplying()

    def product(x: Array, out: Array) -> None:
        window.fill(x)
        multiply((window.values, out))

    return product


def _transfers(up: BlockMatrix, down: Transposition, communicator: Communicator, owned: int) -> Transfers:
    """`up` has a column for each of the communicator's aggregates. Only those that it uses stay."""
    device = up.device
    columns = up.device.download(up.pattern.columns)
    used = distinct(columns).astype(np.int64)
    starts = take(device, down.pattern.starts, device.upload(np.append(used, up.columns)))
    up = with_columns(up, np.searchsorted(used, columns), len(used))
    restrict = transpose(up, Transposition(Pattern(starts, down.pattern.columns), down.sources)).multiplying()
    overlap = Overlap(communicator, device, owned, used, up.width, up.values.dtype)
    return overlap.transfers(restrict, up.multiplying(adding=True))
