"""The sections of plane cells: a material, and what the body is like across the xy plane."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.materials.fields import Field
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.law import Law
from numba_fem.materials.material import Material, in_range
from numba_fem.materials.plane_stress import in_plane_stress
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.public import brief


class PlaneSection(Material):
    """It stands where its `material` would, and has that material's properties."""

    __all__: tuple[str, ...] = ("material",)
    material: Material
    thickness: float | Floats | None
    nodal_thickness: Floats | None

    def __init__(self, material: Material, thickness: Floats | None, nodal_thickness: Floats | None) -> None:
        name = type(self).__name__
        if isinstance(material, dict):
            raise InputError(f"{name} takes one material: for several, write {{'set': {name}(material), ...}}")
        if not isinstance(material, Material) or isinstance(material, PlaneSection | ElementMatrix):
            raise InputError(f"{name} takes a solid or a conductive material, not {type(material).__name__}")
        self._keep(thickness=thickness, nodal_thickness=nodal_thickness)
        self.__dict__.update(material=material, identity=(self.identity, material.identity))
        self.__dict__.update(constants=material.constants, axes=material.axes)

    def around(self, material: Material) -> Self:
        """The same section, with a stand-in for its material."""
        section = copy(self)
        section.__dict__.update(material=material, constants=material.constants, axes=material.axes)
        return section

    @property
    def law(self) -> Law:  # type: ignore[override]
        return self.material.law

    @property
    def field(self) -> Field:
        return self.material.field

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return self.material.parameters(properties)

    def cell_properties(self) -> dict[str, Any]:
        return self.material.cell_properties() | ({} if self.thickness is None else {"thickness": self.thickness})

    def __repr__(self) -> str:
        arguments = (f"{name}={brief(value)}" for name, value in self.properties().items())
        return f"{type(self).__name__}({', '.join([repr(self.material), *arguments])})"


class _WithThickness(PlaneSection):
    __all__ = "nodal_thickness", "thickness"

    def __init__(
        self, material: Material, thickness: ArrayLike = 1.0, *, nodal_thickness: ArrayLike | None = None
    ) -> None:
        if nodal_thickness is None:
            super().__init__(material, in_range(thickness, "thickness", 0), None)
        elif np.ndim(thickness) or thickness != 1:
            raise InputError(f"{type(self).__name__} takes a thickness or a nodal_thickness, not both")
        else:
            super().__init__(material, None, finite_numbers(nodal_thickness, "nodal_thickness"))


class PlaneStress(_WithThickness):
    """A thin sheet in the xy plane, with no stress on its faces. For heat, its faces are insulated.

    `thickness` takes the forms of a material's property. A sheet that tapers has a `nodal_thickness` (nodes,) instead.
    Loads on an edge are per area, so they act on its length times the thickness.

    >>> from numba_fem import Elastic
    >>> PlaneStress(Elastic(70e9, 0.33), thickness=0.002)
    PlaneStress(Elastic(young=70000000000.0, poisson=0.33), thickness=0.002)
    """

    @property
    def law(self) -> Law:  # type: ignore[override]
        law = self.material.law
        if not law.is_symmetric:
            raise InputError("PlaneStress needs a law with a symmetric tangent")
        return in_plane_stress(law)

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        values = self.material.parameters(properties)
        if self.material.law != HOOKE:
            return values
        mu, lam_over_mu = values
        return mu, 2 * lam_over_mu / (lam_over_mu + 2)


class PlaneStrain(_WithThickness):
    """A slice of a long body, with no strain along z. Forces are for a slice of this `thickness`.

    That, and a `nodal_thickness`, take the forms that they have in `PlaneStress`.

    >>> from numba_fem import Elastic
    >>> dam = PlaneStrain(Elastic(30e9, 0.2, density=2400))
    """


class Axisymmetric(PlaneSection):
    """A body of revolution: x is the radius and y the axis. The zz stress is the hoop stress.

    Forces, heat flows and masses are for the whole ring. Nodes on the axis stay on it.

    >>> from numba_fem import Elastic
    >>> pipe = Axisymmetric(Elastic(210e9, 0.3))
    """

    holds_axis = True  # whether u_x = 0 is implied there

    def __init__(self, material: Material) -> None:
        super().__init__(material, None, None)


def without_section(material: Material) -> Material:
    return material.material if isinstance(material, PlaneSection) else material
