"""Materials that conduct heat."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.axes import Axes, kept_axes
from numba_fem.materials.fourier import ANISOTROPIC_FOURIER, FOURIER
from numba_fem.materials.material import Material, in_range, positive_definite
from numba_fem.materials.orientation import constants_of, modulus_of
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class Conductive(Material):
    """Conduction, with one unknown per node. `conductivity` is heat per time, length and degree.

    It takes the same forms as `Elastic`'s arguments, or is a (3, 3) tensor, in `axes` as `Anisotropic` takes them.

    >>> Conductive(50).conductivity
    50.0
    """

    __all__ = "axes", "conductivity"

    law = FOURIER
    conductivity: float | Floats

    def __init__(self, conductivity: ArrayLike, *, axes: Axes = None) -> None:
        given = finite_numbers(conductivity, "conductivity")
        if given.shape == (3, 3):
            constants = constants_of(positive_definite(given, 3, "conductivity"), np.zeros((3, 3)), axes)
            self.__dict__.update(law=ANISOTROPIC_FOURIER, constants=constants, axes=kept_axes(axes))
            self._keep(conductivity=given)
        elif axes is None:
            self._keep(conductivity=in_range(given, "conductivity", 0))
        else:
            raise InputError("axes need a 3 x 3 conductivity; for one value per axis, give np.diag([k1, k2, k3])")

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return (properties["conductivity"] if self.law == FOURIER else modulus_of(np.asarray(self.conductivity)),)

    def cell_properties(self) -> dict[str, Any]:
        return self.properties() if self.law == FOURIER else {}
