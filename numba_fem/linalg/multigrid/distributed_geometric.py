"""Galerkin levels on a lattice over several ranks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_fem.linalg.distributed import summed_at_owners
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.distributed_algebraic import distributed_algebraic_levels
from numba_fem.linalg.multigrid.geometric import DEGREE, Rows, StoredLevels, round_and_coarsen, rows_in, stencil_matrix
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, interpolation, transfers
from numba_fem.linalg.multigrid.overlap import Overlap, into_replica, replication_limit
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.tiling import Tile, team_numbers
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.device.communicator import Communicator, Halo
from numba_fem.runtime.lang.jit import Array


class Sharing(NamedTuple):
    """Each rank owns the nodes of its tile. This one has its share of the matrix on `window`."""

    communicator: Communicator
    tiles: list[Tile]
    window: Tile

    @property
    def owned(self) -> Tile:
        return self.tiles[self.communicator.rank]


def distributed_geometric_levels(
    operator: Program,
    jacobi: Jacobi,
    lattice: Lattice,
    second_level: Callable[[Lattice, Axes], Rows],
    dense_limit: int,
    sharing: Sharing,
) -> Hierarchy:
    """As `geometric_levels`. `second_level` knows the Galerkin product of this rank's share."""
    device = jacobi.device
    dtype = jacobi.dtype
    communicator = sharing.communicator
    levels = list[Level]()
    width = sum(communicator.allgather(jacobi.size)) // lattice.nodes
    limit = replication_limit(communicator, device, dense_limit)
    overlap: Overlap | None = None
    while kept := lattice.kept_planes():
        coarse = lattice.keeping(kept)
        is_small = coarse.nodes * width <= limit
        cover = Tile.of(0, coarse.shape) if is_small else sharing.window.covered_by(kept)
        axes = interpolation(device, lattice, kept, sharing.window, cover)
        if overlap is None:
            rows = second_level(coarse.within(cover), axes)
        else:
            both = lattice.within(sharing.window), coarse.within(cover)
            planes = device.download(axes[2].kept)
            share, rows = round_and_coarsen(device, rows, *both, axes, planes, width, dtype)
            operator = overlap.product(share.multiplying())
            jacobi = _summed_jacobi(share, overlap, sharing.owned.size)
        smoother = Smoother(operator, jacobi, DEGREE, communicator)
        to_cover = transfers(device, interpolation(device, lattice, kept, sharing.owned, cover), width, jacobi.inverse)
        description = f"{lattice}, {'stored' if overlap else 'matrix-free'}, distributed"
        lattice = coarse
        sharing = Sharing(communicator, [tile.among(kept) for tile in sharing.tiles], cover)
        if is_small:
            to_replica = into_replica(communicator, device, lattice.nodes * width, dtype, to_cover)
            values = rows((0, lattice.shape[2]))
            communicator.summing(device, values.size, values.dtype)(values)
            stored = StoredLevels(device, lattice, width, dtype, dense_limit)
            below, last = stored.filled(rows_in(values, lattice, width), [])
            return [*levels, Level(smoother, *to_replica, description), *below], last
        overlap = Overlap(communicator, device, sharing.owned.size, team_numbers(cover, sharing.tiles), width, dtype)
        levels.append(Level(smoother, *overlap.transfers(*to_cover), description))
    below, last = distributed_algebraic_levels(*_owned_rows(device, lattice, rows, sharing, width), dtype, dense_limit)
    return levels + below, last


def _summed_jacobi(share: BlockMatrix, overlap: Overlap, owned: int) -> Jacobi:
    device = share.device
    dtype = share.values.dtype
    copying(device, share.diagonal(), overlap.forces)()
    diagonal = device.empty(owned * share.width, dtype)
    overlap.collect(diagonal)
    return Jacobi.from_diagonal(device, diagonal, dtype)


def _owned_rows(
    device: Device, lattice: Lattice, rows: Rows, sharing: Sharing, width: int
) -> tuple[BlockMatrix, Array, Halo]:
    """The matrix, the points and the halo that the algebraic levels start from."""
    communicator, tiles, window = sharing
    share = stencil_matrix(device, lattice.within(window), rows((0, window.shape[2])), width)
    matrix, halo = summed_at_owners(share, team_numbers(window, tiles), communicator, sharing.owned.size)
    points = lattice.within(sharing.owned).points().reshape(-1, 3)
    return matrix, device.upload(np.vstack([points, halo.ghost_rows(points[halo.sent])])), halo
