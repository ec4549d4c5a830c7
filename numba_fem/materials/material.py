"""Materials. Each is immutable, and each property is a number or an array with one value a cell."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.elements import brick, hex8
from numba_fem.elements.catalogue import INCOMPATIBLE
from numba_fem.elements.physics import (
    BUBBLE_MASS,
    CONDUCTION,
    ELASTICITY,
    MASS,
    VARIANTS,
    Physics,
    as_table,
    given_matrix,
)
from numba_fem.materials.axes import Axes, Directions, directions_of, kept_axes, positive_definite
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.public import Public, as_call

ZERO_ONLY_IN_VOIDS = "young", "conductivity"  # in an array indexed [x, y, z]


class Scaling(NamedTuple):
    """What makes a `Physics` function give the true forces: a factor on the modulus, and its table."""

    factor: float
    table: Floats


class Material(Public):
    """What all materials derive from, for annotations and `isinstance`. A material is immutable."""

    physics: Physics
    variants: Mapping[int, Physics] = MappingProxyType({})  # for the formulations that differ from `physics`
    phases: Any = 0  # of one that was merged from several materials: which of them each cell has
    axes: Axes = None
    directions: Directions | None = None
    identity: Hashable  # equal only for materials that give the same operator

    def _keep(self, **properties: Floats | None) -> None:
        shown = {name: value if value is None or value.ndim else float(value) for name, value in properties.items()}
        constant = all(not isinstance(value, np.ndarray) for value in shown.values())
        identity = (type(self), *shown.values()) if constant else object()
        self.__dict__.update(shown, identity=identity, _properties=shown)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a material is immutable: make a new {type(self).__name__} to change {name}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for value in self.properties().values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False  # copying and pickling drop the flag

    def __repr__(self) -> str:
        return as_call(type(self).__name__, self._arguments() | {"axes": self.axes})

    def _arguments(self) -> dict[str, Any]:
        return self.properties()

    def properties(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__["_properties"].items() if value is not None}

    def like(self, properties: dict[str, Any], phases: Any) -> Material:
        """One of the same kind with other properties, which are not checked."""
        other = object.__new__(type(self))
        other._keep(**dict.fromkeys(self.__dict__["_properties"]) | properties)
        other.__dict__.update(phases=phases)
        return other

    def cell_properties(self) -> dict[str, Any]:
        """The properties that may have a value a cell."""
        return self.properties()

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        """`modulus` and `ratio` of the `Physics` functions, from `cell_properties` with its arrays flattened."""
        raise NotImplementedError

    def cell_scaling(self, length_unit: float, transposed: bool = False) -> Scaling:
        """For corners measured in `length_unit`."""
        return Scaling(hex8.SLOPE**3 * length_unit, np.zeros(1))

    def brick_scaling(self, spacing: Floats) -> Scaling:
        mean_edge = float(np.prod(np.cbrt(spacing)))
        return Scaling(mean_edge / 16, mean_edge / spacing)


def _checked(values: ArrayLike, name: str, low: float, high: float = np.inf, rule: str = "positive") -> Floats:
    array = finite_numbers(values, name)
    outside = ~((array > low) & (array < high))
    if array.ndim == 3 and low == 0:  # an image may have zeros in its voids; the mesh will tell where those are
        outside &= array != 0
    if outside.any():
        where = np.argwhere(outside)[0].tolist()
        place = f" in cell {where[0] if len(where) == 1 else where}" if where else ""
        raise InputError(f"{name} must be {rule}, but is {array[tuple(where)]:g}{place}")
    return array


def checked_density(density: ArrayLike | None) -> Floats | None:
    return None if density is None else _checked(density, "density", -5e-324, rule="zero or positive")


class Elastic(Material):
    """Isotropic linear elasticity, from Young's modulus `young` (force per area) and Poisson's ratio `poisson`.

    `density` (mass per volume) and `expansion` (strain per degree) are for loads and modes. Any consistent units work.
    Each is a number, an array of one value a cell or, on a grid, an array indexed [x, y, z].

    >>> Elastic(young=210e9, poisson=0.3)
    Elastic(young=210000000000.0, poisson=0.3)
    """

    __all__ = "density", "expansion", "poisson", "young"

    physics = ELASTICITY
    variants = VARIANTS
    young: float | Floats
    poisson: float | Floats
    density: float | Floats | None
    expansion: float | Floats | None

    def __init__(
        self, young: ArrayLike, poisson: ArrayLike, density: ArrayLike | None = None, expansion: ArrayLike | None = None
    ) -> None:
        self._keep(
            young=_checked(young, "young (Young's modulus)", 0),
            poisson=_checked(poisson, "poisson (Poisson's ratio)", -1, 0.5, "above -1 and below 0.5"),
            density=checked_density(density),
            expansion=None if expansion is None else finite_numbers(expansion, "expansion"),
        )

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        young = flat["young"]
        poisson = flat["poisson"]
        return young / (2 + 2 * poisson), 2 * poisson / (1 - 2 * poisson)


class Conductive(Material):
    """Conduction, with one unknown a node. `conductivity` is heat per time, length and degree.

    It takes the same forms as `Elastic`'s arguments, or is a (3, 3) tensor, in `axes` as `Anisotropic` takes them.

    >>> Conductive(50).conductivity
    50.0
    """

    __all__ = "axes", "conductivity"

    physics = CONDUCTION
    conductivity: float | Floats

    def __init__(self, conductivity: ArrayLike, *, axes: Axes = None) -> None:
        given = finite_numbers(conductivity, "conductivity")
        if given.shape == (3, 3):
            tensor = positive_definite(given, 3, "conductivity")
            self.__dict__.update(directions=directions_of(tensor, np.zeros((3, 3)), axes), axes=kept_axes(axes))
        elif axes is not None:
            raise InputError("axes need a 3 x 3 conductivity; for one value an axis, give np.diag([k1, k2, k3])")
        self._keep(conductivity=given if self.directions else _checked(given, "conductivity", 0))

    def cell_properties(self) -> dict[str, Any]:
        return {} if self.directions else self.properties()

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        return self.directions.modulus if self.directions else flat["conductivity"], 0.0


class ElementMatrix(Material):
    """The same matrix on every cell, whatever its shape, times `scale`: a number or a value a cell.

    `matrix` is 8 x 8, 16 x 16 or 24 x 24, for 1, 2 or 3 unknowns a node. Its rows and columns follow the cell's
    corners, with a corner's components together. It need not be symmetric.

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
    def physics(self) -> Physics:  # type: ignore[override]
        return given_matrix(len(self.matrix) // 8)

    def cell_properties(self) -> dict[str, Any]:
        return {"scale": 1.0 if self.scale is None else self.scale}

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        return flat["scale"], 0.0

    def cell_scaling(self, length_unit: float, transposed: bool = False) -> Scaling:
        return _normalised(self.matrix.T if transposed else self.matrix)

    def brick_scaling(self, spacing: Floats) -> Scaling:
        modes = np.kron(brick.MODES, np.eye(self.physics.components))
        return _normalised(modes @ self.matrix @ modes.T / 64)


class Inertia(Material):
    """The consistent mass matrix, for the solver's own use. It also integrates a load that is given per volume."""

    variants = MappingProxyType({INCOMPATIBLE: BUBBLE_MASS})
    density: Any

    def __init__(self, density: Any, components: int) -> None:
        self._keep(density=np.asarray(density, np.float64))
        self.__dict__.update(physics=MASS[components], identity=object())

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        return flat["density"], 0.0

    def cell_scaling(self, length_unit: float, transposed: bool = False) -> Scaling:
        return Scaling(hex8.MASS * length_unit**3, np.zeros(1))

    def brick_scaling(self, spacing: Floats) -> Scaling:
        return Scaling(float(np.prod(spacing)) / 64, super().brick_scaling(spacing).table)


def _normalised(matrix: Floats) -> Scaling:
    """Moves the magnitude into the factor, whose range is checked against the precision."""
    factor = 2.0 ** int(np.frexp(np.abs(matrix).max())[1])
    return Scaling(factor, as_table(matrix / factor))
