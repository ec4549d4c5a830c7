"""What all materials share, and the checks of their properties."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.axes import Axes
from numba_fem.materials.fields import Field
from numba_fem.materials.law import Law
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.public import Public, as_call


class Material(Public):
    """What all materials derive from, for annotations and `isinstance`. A material is immutable."""

    law: Law
    constants: Floats | None = None  # the `row` that the law is given
    axes: Axes = None
    identity: Hashable  # equal only for materials that give the same operator

    @property
    def field(self) -> Field:
        return self.law.field

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        """The `values` that the law is given, from `cell_properties`. Each is a number, or has one value per cell."""
        raise NotImplementedError

    def cell_properties(self) -> dict[str, Any]:
        """The properties that may differ from cell to cell."""
        return self.properties()

    def properties(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__["_properties"].items() if value is not None}

    def _keep(self, **properties: Floats | None) -> None:
        """Makes checked properties attributes. One that is a single number becomes a float."""
        kept = {name: value if value is None or value.ndim else float(value) for name, value in properties.items()}
        has_arrays = any(isinstance(value, np.ndarray) for value in kept.values())
        identity = object() if has_arrays else (type(self), *kept.values())
        self.__dict__.update(kept, identity=identity, _properties=kept)

    def _arguments(self) -> dict[str, Any]:
        return self.properties()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a material is immutable: make a new {type(self).__name__} to change {name}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for value in *self.properties().values(), self.axes:
            if isinstance(value, np.ndarray):
                value.flags.writeable = False  # copying and pickling drop the flag

    def __repr__(self) -> str:
        return as_call(type(self).__name__, self._arguments() | {"axes": self.axes})


def in_range(values: ArrayLike, name: str, low: float, high: float = np.inf, rule: str = "positive") -> Floats:
    """`values` as an array, if all lie strictly between the bounds. `rule` says that in words."""
    array = finite_numbers(values, name)
    is_outside = ~((array > low) & (array < high))
    if array.ndim in (2, 3) and low == 0:  # an image may have zeros in its voids; the mesh will tell where those are
        is_outside &= array != 0
    if is_outside.any():
        where = np.argwhere(is_outside)[0].tolist()
        place = f" in cell {where[0] if len(where) == 1 else where}" if where else ""
        raise InputError(f"{name} must be {rule}, but is {array[tuple(where)]:g}{place}")
    return array


def checked_density(density: ArrayLike | None) -> Floats | None:
    return None if density is None else in_range(density, "density", -5e-324, rule="zero or positive")


def symmetric(values: ArrayLike, size: int, name: str) -> Floats:
    matrix = finite_numbers(values, name)
    if matrix.shape != (size, size):
        raise InputError(f"{name} must be a {size} x {size} matrix, not of shape {matrix.shape}")
    asymmetry = np.abs(matrix - matrix.T)
    if asymmetry.max() > 1e-6 * np.abs(matrix).max():
        row, column = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise InputError(f"{name} must be symmetric, but [{row}, {column}] and [{column}, {row}] differ")
    return matrix / 2 + matrix.T / 2


def positive_definite(values: ArrayLike, size: int, name: str) -> Floats:
    matrix = symmetric(values, size, name)
    eigenvalues = np.linalg.eigvalsh(matrix)
    if not eigenvalues[0] > 1e-14 * eigenvalues[-1]:
        raise InputError(f"{name} must be positive definite, but its eigenvalues go down to {eigenvalues[0]:g}")
    return matrix
