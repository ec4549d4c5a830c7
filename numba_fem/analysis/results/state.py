"""A solved field with all that its stress or heat flux depends on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numba_fem.analysis.model import Model
from numba_fem.assembly.recovery.continuous_pressure import STEPPED
from numba_fem.assembly.recovery.interfaces import traits_of
from numba_fem.assembly.recovery.stress import GaussValues
from numba_fem.assembly.terms.continuum import Heating
from numba_fem.elements.catalogue import MIXED
from numba_fem.elements.derived import Derived
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


@dataclass(frozen=True, eq=False)
class State:
    """On a part, `mesh` is the local mesh and the fields have its ghosts' rows, so that no rank needs another."""

    mesh: Mesh
    material: Derived
    field: Floats
    heating: Heating | None
    phases: Any  # which material of a dict each cell has
    corner_pressures: Floats | None = None
    device: Device = CPU

    @classmethod
    def of(cls, model: Model, field: Floats, heating: Heating | None) -> "State":
        """The fields are for the owned nodes."""
        mesh = model.mesh
        if isinstance(mesh, Part):
            heating = heating and heating._replace(rise=mesh.with_ghosts(heating.rise))
            field = mesh.with_ghosts(field)
            mesh = mesh.local
        return cls(mesh, model.stiffness, field, heating, model.material.phases, device=model.device)

    def with_field(self, field: Floats) -> "State":
        return replace(self, field=field, corner_pressures=None)

    def with_recovered_pressure(self, solved: Mesh) -> "State":
        """For results. It is done at once, since only a node's owner has all the cells at it."""
        has_stepped_cells = np.any(self.material.formulation == MIXED) and STEPPED.keys() & solved.types
        if not any(solved.communicator.allgather(bool(has_stepped_cells))):
            return self
        means = self.gauss_values().corner_pressures(self._traits())
        return replace(self, corner_pressures=solved.with_ghosts(means[: solved.node_count]))

    def gauss_values(self) -> GaussValues:
        if self.material.physics.at_points is None:
            raise InputError("an ElementMatrix says nothing of stress or heat flux, so this result has neither")
        values = GaussValues(self.device, self.mesh, self.material, self.field, self.heating)
        if self.corner_pressures is not None:
            values.recover_pressure(self.corner_pressures)
        return values

    def nodal_values(self) -> Floats:
        """The stress or heat flux. A node between materials has that of its worse side."""
        return self.gauss_values().at_nodes(self._traits())

    def _traits(self) -> Floats | None:
        expansion = self.heating.expansion if self.heating else 0.0
        return traits_of(self.material, self.phases, expansion, self.mesh.cell_count)

    def gathered(self, part: Part) -> "State | None":
        def on_all_cells(values: Any) -> Any:
            constants = part.communicator.allgather(None if np.ndim(values) else values)
            if None not in constants and len(set(constants)) == 1:
                return values
            return part.gather_cells(np.broadcast_to(values, part.cell_count).copy())

        material = self.material
        heating = self.heating
        owned = slice(part.node_count)
        by_cell = [
            on_all_cells(values) for values in (material.modulus, material.ratio, material.formulation, material.law)
        ]
        field: Any = part.gather(self.field[owned])
        rise: Any = heating and part.gather(heating.rise[owned])
        heating = heating and Heating(rise, on_all_cells(heating.expansion))
        phases = on_all_cells(self.phases)
        pressures = None if self.corner_pressures is None else part.gather(self.corner_pressures[owned])
        if part.whole is None:
            return None
        return State(
            mesh=part.whole,
            material=Derived(material.original, *by_cell),
            field=field,
            heating=heating,
            phases=phases,
            corner_pressures=pressures,
            device=self.device,
        )

    def __reduce__(self) -> Any:
        """Where it is unpickled there may be no GPU."""
        return State, (self.mesh, self.material, self.field, self.heating, self.phases, self.corner_pressures)
