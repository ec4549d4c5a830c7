"""The terms that a loaded state adds to the stiffness: of its stress, of its pressure and of its spin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from numba_fem.assembly.cell_values import at_cells, one_if_equal
from numba_fem.assembly.formulas.pressure import MOST_COMPRESSIBLE
from numba_fem.assembly.formulas.prestress import spin_softening, stress_stiffness, stress_stiffness_with_modes
from numba_fem.assembly.formulas.stiffness import basis_for
from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.terms.cell_operators import VoxelBlock
from numba_fem.assembly.terms.cell_term import CellTerm, SortedCells
from numba_fem.assembly.terms.local import SurfaceTerm
from numba_fem.assembly.terms.mass import Mass
from numba_fem.dofs.linked_motion import Restraint
from numba_fem.elements.catalogue import APPLIED, FULL, INCOMPATIBLE, MIXED, REDUCED
from numba_fem.materials.hooke import HOOKE
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats

_AS_MATRIX = [[0, 3, 5], [3, 1, 4], [5, 4, 2]]
_AS_VOIGT = [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]


@dataclass(frozen=True, eq=False, kw_only=True)
class StressStiffness(CellTerm):
    """K_sigma. Its parameters are the unit of the `stresses`, and lambda / mu for the incompatible modes."""

    component_count: int
    stresses: Floats  # (rows, points, 6)
    rows: Any  # each cell's

    @classmethod
    def of(cls, stiffness: CellTerm, stresses: Floats) -> StressStiffness:
        """For the cells of a stiffness, with these stresses at their Gauss points."""
        mesh = stiffness.mesh
        unit = max(mesh.communicator.allgather(float(np.abs(stresses).max(initial=0)))) or 1.0
        applied = APPLIED[mesh.type_numbers, stiffness.formulation]
        formulation = np.select([applied == REDUCED, np.isin(applied, (INCOMPATIBLE, MIXED))], [REDUCED, INCOMPATIBLE])
        return cls(
            mesh=mesh,
            parameters=(unit, np.minimum(stiffness.lam_over_mu, MOST_COMPRESSIBLE)),
            formulation=one_if_equal(formulation),
            depths=stiffness.depths,
            component_count=stiffness.components,
            stresses=stresses / unit,
            rows=np.arange(mesh.cell_count),
        )

    @property
    def components(self) -> int:
        return self.component_count

    def of_tension(self) -> Self:
        """With only the positive principal stresses, so it is never negative. For a preconditioner, it has no modes."""
        principal, axes = np.linalg.eigh(self.stresses[..., _AS_MATRIX])
        tension = (axes * np.maximum(principal, 0)[..., None, :]) @ axes.mT
        formulation = one_if_equal(np.where(self.formulation == REDUCED, REDUCED, FULL))
        return replace(self, stresses=tension[..., *_AS_VOIGT], formulation=formulation)

    def with_cells(self, mesh: Mesh, change: Callable[[Any], Any]) -> Self:
        return replace(super().with_cells(mesh, change), rows=change(self.rows))

    def blocks(self) -> list[CellBlock]:
        return [self._block(same) for same in self.sorted_cells()]

    def _block(self, same: SortedCells) -> CellBlock:
        element = same.element
        basis = basis_for(element, self.components, may_unroll=False, is_ring=same.is_ring)
        has_modes = element.has_incompatible_modes
        rows = self.rows[same.cells]
        points = len(element.rule.weights)
        return CellBlock(
            mesh=same.mesh,
            cells=same.cells,
            element=element,
            formulas=stress_stiffness_with_modes(basis) if has_modes else stress_stiffness(basis, element.is_one_point),
            table=element.stiffness_table,
            parameters=tuple(at_cells(values, same.cells) for values in self.parameters[: 2 if has_modes else 1]),
            depths=same.depths,
            is_ring=same.is_ring,
            factor=self.scale * basis.weight_scale * same.mesh.length_unit,
            constants=self.stresses[rows, :points].reshape(len(rows), 6 * points),
            law=HOOKE,
            rows=np.arange(len(rows)),
            origins=np.zeros((len(rows), 3)),
        )

    def operator_bytes(self, device: Device, dtype: np.dtype[Any]) -> int:
        per_cell = 6 * self.stresses.shape[1] * dtype.itemsize + 28
        return super().operator_bytes(device, dtype) + per_cell * self.mesh.cell_count

    def voxel_block(self, spacing: Floats) -> VoxelBlock:
        raise NotImplementedError("a stress stiffness does not suit grids")


@dataclass(frozen=True, eq=False, kw_only=True)
class SpinStiffness(Mass):
    """The centrifugal force grows as a point moves away from the axis: K = -omega^2 M for the motion across it."""

    @classmethod
    def about(cls, axis: Floats, speed: float, stiffness: CellTerm, density: Any) -> SpinStiffness:
        mass = cls.of(stiffness, -(speed**2) * density)
        assert isinstance(mass, cls)
        return replace(mass, parameters=(mass.moduli, *(axis / np.linalg.norm(axis))))

    @property
    def suits_grids(self) -> bool:
        return False

    def _block(self, same: SortedCells) -> CellBlock:
        of_mass = super()._block(same)
        basis = basis_for(same.element, self.components, may_unroll=not same.element.is_one_point)
        return replace(of_mass, formulas=spin_softening(basis), parameters=(*of_mass.parameters, *self.parameters[1:]))


class PressureStiffness(SurfaceTerm):
    """Of a pressure that turns and stretches with its faces."""

    def restraints(self) -> list[Restraint]:
        return []

    def symmetric_part(self) -> Self:
        return replace(self, matrices=(self.matrices + self.transposed().matrices) / 2)

    def skew_part(self) -> Self:
        return replace(self, matrices=(self.matrices - self.transposed().matrices) / 2)
