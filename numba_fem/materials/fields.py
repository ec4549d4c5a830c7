"""The fields that a model solves for."""

from typing import NamedTuple


class Field(NamedTuple):
    """A quantity at the nodes. `rigid_rotations` counts the rotations of a body that leave its energy unchanged."""

    name: str
    components: int
    rigid_rotations: int = 0

    @property
    def is_displacement(self) -> bool:
        """Whether it is that of a solid, in space or in a plane."""
        return self.rigid_rotations > 0

    def in_dimension(self, dimension: int) -> "Field":
        """The field on a mesh with this many coordinates."""
        return PLANE_DISPLACEMENT if self == DISPLACEMENT and dimension == 2 else self

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of its value at one node."""
        return (self.components,) if self.components > 1 else ()


TEMPERATURE = Field(name="temperature", components=1)
DISPLACEMENT = Field(name="displacement", components=3, rigid_rotations=3)
PLANE_DISPLACEMENT = Field(name="displacement", components=2, rigid_rotations=1)
ROTATION = Field(name="rotation", components=3)
