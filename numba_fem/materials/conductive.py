"""Materials that conduct heat."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.axes import Axes, kept_axes
from numba_fem.materials.fourier import ANISOTROPIC_FOURIER, FOURIER
from numba_fem.materials.material import Material, in_range, positive_definite
from numba_fem.materials.orientation import GLOBAL_AXES, constants_of, modulus_of
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class Conductive(Material):
    """Conduction, with one unknown per node. `conductivity` is heat per time, length and degree.

    It takes the same forms as `Elastic`'s arguments, or is a (3, 3) tensor, in `axes` as `Anisotropic` takes them.
    In a plane it may be (2, 2). A tensor for each cell is (cells, 3, 3), or [x, y, z, 3, 3] on a grid.

    >>> Conductive(50).conductivity
    50.0
    """

    __all__ = "axes", "conductivity"

    law = FOURIER
    conductivity: float | Floats

    def __init__(self, conductivity: ArrayLike, *, axes: Axes = None) -> None:
        given = finite_numbers(conductivity, "conductivity")
        if given.shape[-2:] != (3, 3) and not _is_plane_tensor(given):
            if axes is not None:
                raise InputError("axes need a 3 x 3 conductivity; for one value per axis, give np.diag([k1, k2, k3])")
            self._keep(conductivity=in_range(given, "conductivity", 0))
            return
        self._keep(conductivity=given)
        if given.ndim == 3 and axes is None:  # only the mesh can tell tensors from the numbers of an n x 3 x 3 image
            return
        self.__dict__.update(law=ANISOTROPIC_FOURIER, axes=kept_axes(axes))
        if given.ndim == 2:
            tensor = _one_tensor(in_three_axes(given))
            if not isinstance(self.axes, np.ndarray):
                self.__dict__.update(constants=constants_of(tensor, np.zeros((3, 3)), self.axes))

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        if self.law == FOURIER:
            return (properties["conductivity"],)
        return modulus_of(in_three_axes(np.asarray(self.conductivity))), *GLOBAL_AXES

    def cell_properties(self) -> dict[str, Any]:
        return self.properties() if self.law == FOURIER else {}


def _is_plane_tensor(given: Floats) -> bool:
    """Any other 2 x 2 array has a number for each of four pixels."""
    if given.shape != (2, 2):
        return False
    is_symmetric = abs(given[0, 1] - given[1, 0]) <= 1e-6 * np.abs(given).max()
    return bool(is_symmetric and np.linalg.eigvalsh(given)[0] > 0)


def in_three_axes(tensor: Floats) -> Floats:
    """A plane tensor gets its mean along z, where no heat flows."""
    if tensor.shape != (2, 2):
        return tensor
    return np.pad(tensor, (0, 1)) + np.diag([0, 0, tensor.trace() / 2])


def _one_tensor(given: Floats) -> Floats:
    try:
        return positive_definite(given, 3, "conductivity")
    except InputError as error:
        if given.min() < 0 or not given.all():
            raise
        raise InputError(f'{error}. For a number in each of 3 x 3 cells, give values.ravel(order="F")') from None
