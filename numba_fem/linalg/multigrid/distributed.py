"""Both kinds of levels over several ranks. They are the levels that one rank would build, so iterations do not grow.

A rank's vectors hold the nodes that it owns. Each forms the Galerkin product of its own rows or cells, and the ranks
add those up. From the first level that is small, every rank has all of it, and no more messages are needed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.linalg.distributed import summed_at_owners, summed_everywhere, with_columns, with_ghost_rows
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid import algebraic, geometric
from numba_fem.linalg.multigrid.aggregation import aggregate
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Level
from numba_fem.linalg.multigrid.galerkin import galerkin, galerkin_layouts
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, interpolation, transfers
from numba_fem.linalg.multigrid.prolongator import jacobi_for, prolongator
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Transposition, product_layout, transpose
from numba_fem.linalg.tiling import Tile, team_numbers
from numba_fem.linalg.vectors import copying, take
from numba_fem.runtime.device import Device, Launch, Program
from numba_fem.runtime.jit import Array
from numba_fem.runtime.ordering import distinct
from numba_fem.runtime.team import Halo, Numbers, Team

Hierarchy = tuple[list[Level], DenseInverse]
Transfers = tuple[Launch, Launch]


def replication_limit(device: Device) -> int:
    """The most unknowns of a level that takes each rank less time to repeat than to exchange."""
    return device.pick(cpu=1000, gpu=30_000)


class _Overlap:
    """Some nodes of a level, all of this rank's among them, as a vector of their own."""

    def __init__(
        self, team: Team, device: Device, owned: int, numbers: Numbers, width: int, dtype: np.dtype[Any]
    ) -> None:
        halo = team.halo(owned, numbers)
        self._window = halo.window(device, halo.places(numbers), width, dtype)
        self.forces = device.empty(len(numbers) * width, dtype)
        self.collect = self._window.collecting(self.forces)

    def spread(self, x: Array) -> Array:
        self._window.fill(x)
        return self._window.values

    def product(self, share: Launch) -> Program:
        def multiply(x: Array, out: Array) -> None:
            share((self.spread(x), self.forces))
            self.collect(out)

        return multiply

    def transfers(self, restrict: Launch, prolong: Launch) -> Transfers:
        def down(late: tuple[Array, ...] = ()) -> None:
            restrict((late[0], self.forces))
            self.collect(late[1])

        return down, lambda late=(): prolong((self.spread(late[0]), late[1]))


def _into_replica(add_up: Callable[[Array], None], restrict: Launch, prolong: Launch) -> Transfers:
    def down(late: tuple[Array, ...] = ()) -> None:
        restrict(late)
        add_up(late[1])

    return down, prolong


def _row_product(matrix: BlockMatrix, halo: Halo) -> Program:
    window, multiply = (
        halo.window(matrix.device, np.arange(halo.size), matrix.width, matrix.values.dtype),
        matrix.multiplying(),
    )

    def product(x: Array, out: Array) -> None:
        window.fill(x)
        multiply((window.values, out))

    return product


def algebraic_levels(
    matrix: BlockMatrix,
    points: Array,
    halo: Halo,
    dtype: np.dtype[Any],
    dense_limit: int,
    operator: Program | None = None,
) -> Hierarchy:
    """As the serial function. `matrix` has a row for each owned node, and a column and a point for each local one."""
    device, team, levels = matrix.device, halo.team, []
    limit = max(dense_limit, min(team.each(replication_limit(device))))
    while True:
        description = f"{halo.offsets[-1]:,} nodes, {'matrix-free' if operator else 'stored'}, distributed"
        operator = operator or _row_product(matrix.astype(dtype), halo)
        smoother = Smoother(operator, jacobi_for(matrix, dtype), algebraic.DEGREE, team)
        aggregates = aggregate(matrix, points, halo)
        layout = product_layout(device, aggregates.strong, aggregates.of_node)
        up = prolongator(matrix, points, smoother, aggregates, layout)
        local_up = with_ghost_rows(up, halo)
        up, layouts = (
            up.astype(dtype),
            galerkin_layouts(device, matrix.pattern, layout, aggregates.size, local_up.pattern),
        )
        matrix, operator, down = galerkin(matrix, local_up, layouts), None, layouts.down
        del local_up, layouts
        if matrix.shape[0] <= limit:
            both = transpose(up, down).multiplying(), up.multiplying(adding=True)
            levels.append(Level(smoother, *_into_replica(team.summing(device, up.shape[1], dtype), *both), description))
            below, last = algebraic.algebraic_levels(
                summed_everywhere(matrix, team), aggregates.points, dtype, dense_limit, []
            )
            return levels + below, last
        levels.append(Level(smoother, *_transfers(up, down, team, aggregates.owned), description))
        matrix, halo = summed_at_owners(matrix, np.arange(matrix.rows), team, aggregates.owned)
        points = take(device, aggregates.points, device.upload(3 * halo.numbers()[:, None] + np.arange(3)))


def _transfers(up: BlockMatrix, down: Transposition, team: Team, owned: int) -> Transfers:
    """`up` has a column for each of the team's aggregates. Only those that it uses stay."""
    device, columns = up.device, up.device.download(up.pattern.columns)
    used = distinct(columns).astype(np.int64)
    starts = take(device, down.pattern.starts, device.upload(np.append(used, up.columns)))
    up = with_columns(up, np.searchsorted(used, columns), len(used))
    restrict = transpose(up, Transposition(Pattern(starts, down.pattern.columns), down.sources)).multiplying()
    return _Overlap(team, device, owned, used, up.width, up.values.dtype).transfers(
        restrict, up.multiplying(adding=True)
    )


def geometric_levels(
    operator: Program,
    jacobi: Jacobi,
    lattice: Lattice,
    second_level: Callable[[Lattice, Axes], geometric.Rows],
    dense_limit: int,
    team: Team,
    tiles: list[Tile],
    window: Tile,
) -> Hierarchy:
    """As the serial function. Each rank owns the nodes of its tile, and has a share of the matrix on its `window`.

    `second_level` gives the Galerkin product of that share.
    """
    device, dtype, levels = jacobi.device, jacobi.dtype, list[Level]()
    width, limit = (
        sum(team.each(jacobi.size)) // lattice.nodes,
        max(dense_limit, min(team.each(replication_limit(device)))),
    )
    overlap: _Overlap | None = None
    while kept := lattice.kept_planes():
        coarse, owned = lattice.keeping(kept), tiles[team.rank]
        is_small = coarse.nodes * width <= limit
        cover = Tile.of(0, coarse.shape) if is_small else window.covered_by(kept)
        axes = interpolation(device, lattice, kept, window, cover)
        if overlap is None:
            rows = second_level(coarse.within(cover), axes)
        else:
            matrix, rows = geometric.round_and_coarsen(
                device,
                rows,
                lattice.within(window),
                coarse.within(cover),
                axes,
                device.download(axes[2].kept),
                width,
                dtype,
            )
            operator, jacobi = overlap.product(matrix.multiplying()), _summed_jacobi(matrix, overlap, owned.size)
        smoother = Smoother(operator, jacobi, geometric.DEGREE, team)
        both = transfers(device, interpolation(device, lattice, kept, owned, cover), width, jacobi.inverse)
        description = f"{lattice}, {'stored' if overlap else 'matrix-free'}, distributed"
        lattice, window, tiles = coarse, cover, [tile.among(kept) for tile in tiles]
        if is_small:
            levels.append(
                Level(smoother, *_into_replica(team.summing(device, lattice.nodes * width, dtype), *both), description)
            )
            values = rows((0, lattice.shape[2]))
            team.summing(device, values.size, values.dtype)(values)
            below, last = geometric.stored_levels(
                device, lattice, geometric.rows_in(values, lattice, width), width, dtype, dense_limit, []
            )
            return levels + below, last
        overlap = _Overlap(team, device, tiles[team.rank].size, team_numbers(window, tiles), width, dtype)
        levels.append(Level(smoother, *overlap.transfers(*both), description))
    share = geometric.stencil_matrix(device, lattice.within(window), rows((0, window.shape[2])), width)
    numbers = team_numbers(window, tiles)
    matrix, halo = summed_at_owners(share, numbers, team, tiles[team.rank].size)
    points = lattice.within(tiles[team.rank]).points().reshape(-1, 3)
    points = device.upload(np.vstack([points, halo.ghost_rows(points[halo.sent])]))
    below, last = algebraic_levels(matrix, points, halo, dtype, dense_limit)
    return levels + below, last


def _summed_jacobi(share: BlockMatrix, overlap: _Overlap, owned: int) -> Jacobi:
    device, dtype = share.device, share.values.dtype
    copying(device, share.diagonal(), overlap.forces)()
    diagonal = device.empty(owned * share.width, dtype)
    overlap.collect(diagonal)
    return Jacobi.from_diagonal(device, diagonal, dtype)
