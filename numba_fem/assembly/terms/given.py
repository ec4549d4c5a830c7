"""The term of an `ElementMatrix`: the user's matrix on every hex8 cell, times a factor per cell."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numba_fem.assembly.formulas.given import given_matrix, normalised
from numba_fem.assembly.formulas.voxels import given_voxel_matrix
from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.terms.cell_operators import VoxelBlock
from numba_fem.assembly.terms.cell_term import ALL_CELLS, CellTerm
from numba_fem.elements.brick import MODES
from numba_fem.elements.catalogue import ELEMENTS, FULL
from numba_fem.elements.cell_types import HEX8
from numba_fem.runtime.host.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenMatrices(CellTerm):
    matrix: Floats

    @property
    def components(self) -> int:
        return len(self.matrix) // 8

    @property
    def is_symmetric(self) -> bool:
        return bool(np.abs(self.matrix - self.matrix.T).max() <= 1e-10 * np.abs(self.matrix).max())

    @property
    def suits_grids(self) -> bool:
        return True

    def constants_as_bytes(self) -> bytes:
        return self.matrix.tobytes()

    def transposed(self) -> Self:
        return replace(self, matrix=self.matrix.T)

    def blocks(self) -> list[CellBlock]:
        element = ELEMENTS[HEX8, FULL]
        factor, constants = normalised(self.matrix)
        block = CellBlock(
            mesh=self.mesh,
            cells=ALL_CELLS,
            element=element,
            formulas=given_matrix(self.components),
            table=element.stiffness_table,
            parameters=self.parameters,
            factor=self.scale * factor,
            constants=constants,
        )
        return [block]

    def voxel_block(self, spacing: Floats) -> VoxelBlock:
        modes = np.kron(MODES, np.eye(self.components))
        factor, constants = normalised(modes @ self.matrix @ modes.T / 64)
        formulas = given_voxel_matrix(self.components)
        return VoxelBlock(
            formulas=formulas, parameters=self.parameters, factor=self.scale * factor, constants=constants
        )
