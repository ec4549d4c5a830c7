"""A `System` on a rank's part of a mesh."""

from functools import partial

import numpy as np

from numba_fem.analysis.method import lattice_of
from numba_fem.analysis.system import DOUBLE, Setting, System
from numba_fem.assembly.operators import stored_matrix
from numba_fem.assembly.unstored import Voxel
from numba_fem.elements.derived import Derived
from numba_fem.linalg.distributed import first_rows, with_columns
from numba_fem.linalg.multigrid.coarsest import dense_limit
from numba_fem.linalg.multigrid.cycle import Hierarchy
from numba_fem.linalg.multigrid.distributed_algebraic import distributed_algebraic_levels
from numba_fem.linalg.multigrid.distributed_geometric import Sharing, distributed_geometric_levels
from numba_fem.linalg.operator import Product
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.tiling import Tile, bisected
from numba_fem.mesh.part import Part
from numba_fem.parallel.block import Block, box_of
from numba_fem.runtime.host.arrays import Ints


def system_for(setting: Setting, material: Derived) -> System:
    return (PartSystem if isinstance(setting.mesh, Part) else System)(setting, material)


class PartSystem(System):
    def __init__(self, setting: Setting, material: Derived) -> None:
        assert isinstance(setting.mesh, Part)
        self._part = setting.mesh
        super().__init__(setting, material)

    def _geometric(self, exact: Product) -> Hierarchy:
        """A rank's share of the matrix comes from the cells whose first corner it owns."""
        part = self._part
        grid = self._part.grid
        width = self.components
        assert grid
        nodes, components = np.divmod(self._held_locally(), width)
        if isinstance(part.local, Block):
            cells = part.local.tile & part.local.cell_tile
            material = self._scaled.among(part.local.piece(cells).cells)
            nodes = cells.grown(0, 1).places(part.local.positions(nodes))
        else:  # an empty rank adds a cell without stiffness
            cells = Tile.of(0, (1, 1, 1))
            material = Derived(self._scaled.original, 0.0, 0.0)
        held = self._device.upload((width * nodes + components)[nodes >= 0])
        share = Voxel(self._device, DOUBLE, box_of(grid, cells), material)
        second_level = partial(share.coarse_rows, 1.0, held)
        operator = self._scaled_operator(self._cycle_dtype)
        first_level = operator.program, self._jacobi(operator), lattice_of(grid)
        sharing = Sharing(part.communicator, bisected(grid.shape, part.communicator.size), cells.grown(0, 1))
        return distributed_geometric_levels(*first_level, second_level, dense_limit(self.total_size), sharing)

    def _algebraic(self) -> Hierarchy:
        part = self._part
        dtype = self._cycle_dtype
        limit = dense_limit(self.total_size)
        operator = self._scaled_operator(dtype).program
        points = self._points_in_cells(part.local)
        return distributed_algebraic_levels(self._eliminated_matrix(), points, part.halo, dtype, limit, operator)

    def _eliminated_matrix(self) -> BlockMatrix:
        """The rows of the owned nodes, with a column for each local node."""
        held = self._device.upload(self._held_locally())
        matrix = stored_matrix(self._device, DOUBLE, self._part.local, self._scaled)
        matrix.eliminate(held)
        return first_rows(matrix, self._part.node_count)

    def _with_shared_columns(self, matrix: BlockMatrix) -> BlockMatrix:
        numbers = self._part.halo.numbers()[self._device.download(matrix.pattern.columns)]
        return with_columns(matrix, numbers, self._part.total_nodes)

    def _held_locally(self) -> Ints:
        """The held unknowns of the ghosts too."""
        halo = self._part.halo
        held = self._setting.held
        width = self.components
        at_ghosts = halo.ghost_rows(np.isin(width * halo.sent[:, None] + np.arange(width), held))
        return np.append(held, width * halo.owned + np.flatnonzero(at_ghosts))
