"""The consistent mass matrix: M is the integral of rho N^T N. It also integrates a load that is given per volume."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_fem.assembly.cell_values import at_cells, one_if_equal
from numba_fem.assembly.formulas import voxels
from numba_fem.assembly.formulas.mass import mass, mass_with_incompatible_modes
from numba_fem.assembly.formulas.stiffness import basis_for
from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.terms.cell_operators import VoxelBlock
from numba_fem.assembly.terms.cell_term import CellTerm, SortedCells, mean_edge
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.elements.catalogue import APPLIED, FULL, INCOMPATIBLE, MIXED, REDUCED
from numba_fem.materials.hooke import HOOKE
from numba_fem.runtime.host.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Mass(CellTerm):
    """Its parameters are the density and, if any cell has incompatible modes, lambda / mu."""

    component_count: int

    @classmethod
    def of(cls, stiffness: CellTerm, density: Any, with_modes: bool = False) -> Mass:
        """For the cells of a stiffness. The mass of incompatible modes is known only for hex8 and Hooke's law."""
        applied = APPLIED[stiffness.mesh.type_numbers, stiffness.formulation]
        formulation = np.where(applied == REDUCED, REDUCED, FULL)
        parameters: tuple[Any, ...] = (density,)
        if with_modes and isinstance(stiffness, Continuum):
            has_modes = np.isin(stiffness.formulation, (INCOMPATIBLE, MIXED)) & stiffness.has_law(HOOKE)
            formulation = np.where(has_modes & ~stiffness.mesh.is_plane, INCOMPATIBLE, formulation)
            parameters = density, stiffness.lam_over_mu
        return cls(
            mesh=stiffness.mesh,
            parameters=parameters,
            formulation=one_if_equal(formulation),
            depths=stiffness.depths,
            component_count=stiffness.components,
        )

    @property
    def components(self) -> int:
        return self.component_count

    @property
    def suits_grids(self) -> bool:
        return self.has_voxel_cells

    def blocks(self) -> list[CellBlock]:
        return [self._block(same) for same in self.sorted_cells()]

    def _block(self, same: SortedCells) -> CellBlock:
        # hex8's own basis does not read the table, which has a one-point cell's shape functions.
        basis = basis_for(same.element, self.components, may_unroll=not same.element.is_one_point)
        has_modes = same.element.has_incompatible_modes
        return CellBlock(
            mesh=same.mesh,
            cells=same.cells,
            element=same.element,
            formulas=mass_with_incompatible_modes() if has_modes else mass(basis),
            table=same.element.mass_table,
            parameters=tuple(at_cells(values, same.cells) for values in self.parameters[: 2 if has_modes else 1]),
            depths=same.depths,
            is_ring=same.is_ring,
            factor=self.scale * basis.weight_scale * basis.value_scale**2 * same.mesh.length_unit**3,
        )

    def voxel_block(self, spacing: Floats) -> VoxelBlock:
        has_modes = np.equal(self.formulation, INCOMPATIBLE)
        formulas = voxels.voxel_mass(len(spacing), self.components)
        parameters = self.parameters[:1]
        if has_modes.any():
            formulas = voxels.MASS_WITH_MODES
            parameters = *self.parameters, has_modes.astype(np.float64)
        factor = self.scale * float(np.prod(spacing)) / 4 ** len(spacing)
        return VoxelBlock(
            formulas=formulas, parameters=parameters, factor=factor, constants=mean_edge(spacing) / spacing
        )
