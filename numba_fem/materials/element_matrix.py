"""A user's own element matrix, which stands where a material does but has no constitutive law."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE, Field
from numba_fem.materials.material import Material
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

# What the unknowns are taken for. Two of them on a solid mesh have no known rotation.
_FIELD_BY_SIZE = {8: TEMPERATURE, 16: Field(name="displacement", components=2), 24: DISPLACEMENT}


class ElementMatrix(Material):
    """The same matrix on every cell, whatever its shape, times `scale`: a number, or one value per cell.

    `matrix` is 8 x 8, 16 x 16 or 24 x 24, for 1, 2 or 3 unknowns per node. Its rows and columns follow the cell's
    corners, with a corner's components together. It need not be symmetric.

    >>> import numpy as np
    >>> ElementMatrix(np.eye(24))
    ElementMatrix(matrix=<(24, 24) array>)
    """

    __all__ = "matrix", "scale"

    matrix: Floats
    scale: float | Floats | None

    def __init__(self, matrix: ArrayLike, scale: ArrayLike | None = None) -> None:
        entries = finite_numbers(matrix, "matrix")
        if entries.shape not in ((8, 8), (16, 16), (24, 24)):
            raise InputError(f"matrix must have shape (8, 8), (16, 16) or (24, 24), not {entries.shape}")
        self._keep(matrix=entries, scale=None if scale is None else finite_numbers(scale, "scale"))

    @property
    def field(self) -> Field:
        return _FIELD_BY_SIZE[len(self.matrix)]

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return (properties["scale"],)

    def cell_properties(self) -> dict[str, Any]:
        return {"scale": 1.0 if self.scale is None else self.scale}
