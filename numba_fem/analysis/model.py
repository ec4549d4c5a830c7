"""A mesh with its materials, on a device: what loads and results are worked out from."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.assignment import Formulation, Materials, derived, one_material
from numba_fem.assembly.moduli import flat_values
from numba_fem.elements.derived import Derived
from numba_fem.elements.materials import ElementMatrix, Material
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device import Device
from numba_fem.runtime.errors import InputError


class Model(NamedTuple):
    mesh: Mesh
    material: Material  # with a value a cell, where the user gave several
    stiffness: Derived
    device: Device
    linked: Any = ()  # the nodes that are in equations

    @classmethod
    def of(cls, mesh: Mesh, material: Materials, formulation: Formulation, device: Device) -> "Model":
        single = one_material(mesh, material)
        matrix = single.matrix if isinstance(single, ElementMatrix) else np.zeros(1)
        if np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
            raise InputError("solve needs a symmetric matrix, and this ElementMatrix is not")
        return cls(mesh, single, derived(mesh, single, formulation), device)

    @property
    def components(self) -> int:
        return self.material.physics.components

    @property
    def is_elastic(self) -> bool:
        return self.components == 3 and not isinstance(self.material, ElementMatrix)

    @property
    def reached(self) -> Mask:
        """Whether each node is in a cell or in an equation."""
        return (
            self.mesh.used | np.isin(np.arange(self.mesh.node_count), self.linked)
            if len(self.linked)
            else self.mesh.used
        )

    def cell_property(self, name: str, user: str, where: Any = True) -> Any:
        """A number or a value a cell, and zero outside the mask `where`. `user` names what needs it."""
        value = self.material.properties().get(name)
        if value is None:
            raise InputError(f"{user} needs the material's {name}: give the material {name}=")
        values = np.where(where, flat_values(self.mesh, name, value), 0.0)
        if np.isnan(values).any():
            cell = self.mesh.cell_labels(np.flatnonzero(np.isnan(values))[:1])[0]
            raise InputError(f"{user} needs the {name} of every material that it acts on, and cell {cell} has none")
        return values[()]
