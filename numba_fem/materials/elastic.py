"""Linear elastic materials."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.axes import Axes, kept_axes
from numba_fem.materials.hooke import ANISOTROPIC_HOOKE, HOOKE
from numba_fem.materials.material import Material, checked_density, in_range, positive_definite, symmetric
from numba_fem.materials.orientation import GLOBAL_AXES, constants_of, modulus_of
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class Elastic(Material):
    """Isotropic linear elasticity, from Young's modulus `young` (force per area) and Poisson's ratio `poisson`.

    `density` (mass per volume) and `expansion` (strain per degree) are for loads and modes. Any consistent units work.
    Each is a number, an array of one value per cell or, on a grid, an array indexed [x, y, z].

    >>> Elastic(young=210e9, poisson=0.3)
    Elastic(young=210000000000.0, poisson=0.3)
    """

    __all__ = "density", "expansion", "poisson", "young"

    law = HOOKE
    young: float | Floats
    poisson: float | Floats
    density: float | Floats | None
    expansion: float | Floats | None

    def __init__(
        self, young: ArrayLike, poisson: ArrayLike, density: ArrayLike | None = None, expansion: ArrayLike | None = None
    ) -> None:
        self._keep(
            young=in_range(young, "young (Young's modulus)", 0),
            poisson=in_range(poisson, "poisson (Poisson's ratio)", -1, 0.5, "above -1 and below 0.5"),
            density=checked_density(density),
            expansion=None if expansion is None else finite_numbers(expansion, "expansion"),
        )

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        """mu = E / (2 (1 + nu)), and lambda / mu = 2 nu / (1 - 2 nu)."""
        E = properties["young"]
        nu = properties["poisson"]
        return E / (2 + 2 * nu), 2 * nu / (1 - 2 * nu)


class Anisotropic(Material):
    """Linear elasticity from a `stiffness` (6, 6), in the order xx, yy, zz, xy, yz, xz and for engineering shears.

    `expansion` is a number, one for each axis, or a (3, 3) tensor. Both are in the material's `axes`: by default x, y
    and z; or two vectors, its first axis and one in the plane of its first two; or `Cylindrical`. A fibre direction
    alone will do if the material is transversely isotropic about it, or if it has two components, on a plane mesh.

    Each cell may have its own: `stiffness` (cells, 6, 6), and `axes` (cells, 3) or (cells, 2, 3). On a grid, [x, y, z]
    may stand for the cells. `density` and the units are as for `Elastic`.

    >>> Anisotropic(np.diag([3, 2, 2, 1, 1, 1]), axes=[(1, 1, 0), (0, 1, 0)])
    Anisotropic(stiffness=<(6, 6) array>, axes=((1.0, 1.0, 0.0), (0.0, 1.0, 0.0)))
    """

    __all__: tuple[str, ...] = "axes", "density", "expansion", "stiffness"

    law = ANISOTROPIC_HOOKE
    stiffness: Floats
    density: float | Floats | None
    expansion: float | Floats | None

    def __init__(
        self,
        stiffness: ArrayLike,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
        *,
        axes: Axes = None,
    ) -> None:
        matrix = finite_numbers(stiffness, "stiffness")
        if matrix.ndim == 2 or matrix.shape[-2:] != (6, 6):  # those of cells are checked when the mesh is known
            matrix = positive_definite(matrix, 6, "stiffness")
            matrix.flags.writeable = False
        given = None if expansion is None else finite_numbers(expansion, "expansion")
        self._keep(stiffness=matrix, density=checked_density(density), expansion=given)
        self.__dict__.update(axes=kept_axes(axes))
        tensor = expansion_tensor(given)
        if matrix.ndim == 2 and not isinstance(self.axes, np.ndarray):
            self.__dict__.update(constants=constants_of(matrix, tensor, self.axes))

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return modulus_of(self.stiffness), *GLOBAL_AXES

    def cell_properties(self) -> dict[str, Any]:
        """The expansion is 1, because the law's constants have the tensor."""
        density = {} if self.density is None else {"density": self.density}
        return density | ({} if self.expansion is None else {"expansion": 1.0})


class Orthotropic(Anisotropic):
    """From `young` (E1, E2, E3), `poisson` (nu12, nu13, nu23) and `shear` (G12, G13, G23), in Abaqus's order.

    nu12 is the contraction along axis 2 under a pull along axis 1. The other arguments are those of `Anisotropic`.

    >>> ply = Orthotropic((140e9, 10e9, 10e9), (0.3, 0.3, 0.45), (5e9, 5e9, 3.5e9), axes=[(1, 1, 0), (0, 1, 0)])
    """

    __all__ = "poisson", "shear", "young"

    young: Floats
    poisson: Floats
    shear: Floats

    def __init__(
        self,
        young: ArrayLike,
        poisson: ArrayLike,
        shear: ArrayLike,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
        *,
        axes: Axes = None,
    ) -> None:
        moduli = _three(young, "young")
        ratios = _three(poisson, "poisson")
        shears = _three(shear, "shear")
        for name, values in ("young", moduli), ("shear", shears):
            if values.min() <= 0:
                raise InputError(f"{name} must be positive, but has {values.min():g}")
        compliance = np.diag(1 / np.append(moduli, shears[[0, 2, 1]]))
        rows, columns = np.triu_indices(3, 1)
        compliance[rows, columns] = compliance[columns, rows] = -ratios / moduli[rows]
        if np.linalg.eigvalsh(compliance[:3, :3] * np.sqrt(np.outer(moduli, moduli)))[0] < 1e-12:
            raise InputError(
                f"poisson {tuple(ratios.tolist())} is too large for these moduli, so the material would be unstable. "
                "The order is nu12, nu13, nu23, and nu12 is for a pull along axis 1"
            )
        super().__init__(np.linalg.inv(compliance), density, expansion, axes=axes)
        self.__dict__.update(young=moduli, poisson=ratios, shear=shears)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("young", "poisson", "shear", "density", "expansion")}


def _three(values: ArrayLike, name: str) -> Floats:
    array = finite_numbers(values, name)
    if array.shape != (3,):
        raise InputError(f"{name} of an Orthotropic must be 3 numbers, not of shape {array.shape}")
    return array


def expansion_tensor(given: Any) -> Floats:
    if given is None or np.shape(given) in ((), (3,)):
        return np.eye(3) * (0 if given is None else given)
    if given.shape != (3, 3):
        raise InputError(f"expansion must be a number, 3 numbers or a 3 x 3 tensor, not of shape {given.shape}")
    return symmetric(given, 3, "expansion")
