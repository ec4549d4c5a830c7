"""The linear material that has a recorded law's stiffness at rest, found by running the law on the host."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.elastic import Anisotropic, Elastic
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.listing import Listing

_BATCH = 4096
_VOIGT = [0, 4, 8, 1, 5, 2]
_TRANSPOSED = [0, 4, 8, 3, 7, 6]
_ROUNDING = 1e-12  # of a modulus, beside the largest
_ISOTROPY = 1e-5  # of a modulus, beside the shear modulus

# X, the temperature, the reference temperature, the thermal strain, the time and dt.
AT_ORIGIN = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
ELSEWHERE = 0.3, 0.5, 0.7, 293.15, 293.15, 0.0, 0.0, 0.0  # for a law that divides by a radius or by kelvins


class NotFinite(InputError):
    """The law gives NaN or infinity at rest, for these `values`."""

    def __init__(self, message: str, values: Floats) -> None:
        super().__init__(message)
        self.values = values


class _AnisotropicAtRest(Anisotropic):
    """It expands alike in all directions. As for an `Elastic`, the coefficient is a property of the cells."""

    def __init__(self, stiffness: Floats, density: Any, expansion: Any) -> None:
        super().__init__(stiffness, density, expansion=None if expansion is None else 1.0)
        self.__dict__.update(_coefficient=expansion, identity=object())

    def cell_properties(self) -> dict[str, Any]:
        coefficient = self.__dict__["_coefficient"]
        return super().cell_properties() | ({} if coefficient is None else {"expansion": coefficient})


class Rest(NamedTuple):
    material: Elastic | Anisotropic
    stress: float  # the largest, over the stiffness


def rest_of(
    listing: Listing, values: Sequence[Any], row: Floats, name: str, point: Sequence[float] = AT_ORIGIN, **loads: Any
) -> Rest:
    """The listing is that of a law, which messages call `name`. `loads` are the density and the expansion."""
    shapes = {np.shape(value) for value in values} - {()}
    if len(shapes) > 1:
        raise InputError(f"the arrays of {name} must all have one shape, not {' and '.join(map(str, sorted(shapes)))}")
    shape = max(shapes, default=())
    by_cell = np.stack([np.broadcast_to(value, shape).ravel() for value in values], axis=1)
    distinct, first, places = np.unique(by_cell, axis=0, return_index=True, return_inverse=True)

    def place(index: int) -> str:
        cell = np.array(np.unravel_index(first[index], shape)).tolist()
        return f" in cell {cell[0] if len(cell) == 1 else cell}" if cell else ""

    stress = np.empty(len(distinct))
    C = np.empty((len(distinct), 6, 6))
    for start in range(0, len(distinct), _BATCH):
        batch = slice(start, start + _BATCH)
        given = [column if np.ndim(value) else value for column, value in zip(distinct[batch].T, values, strict=True)]
        P, A, _ = listing.evaluate(row, np.zeros(9), np.zeros(len(listing.inputs[1])), given, point)
        stress[batch] = np.abs(P).max(axis=0)
        C[batch] = _in_voigt(A.T.reshape(-1, 9, 9))

    size = np.abs(C).max(axis=(1, 2))
    for index in np.flatnonzero(~np.isfinite(size + stress))[:1]:
        raise NotFinite(f"{name} has no finite stress and stiffness at rest{place(index)}", distinct[index])
    is_void = (size == 0) & (len(shape) > 1)  # as in an image
    material = _linear(C, is_void, name, place, lambda array: array[places.reshape(shape)], loads)
    return Rest(material=material, stress=float(np.max(stress[~is_void] / size[~is_void], initial=0)))


def _in_voigt(A: Floats) -> Floats:
    """The part of each tangent that has all the symmetries of a stiffness."""
    rows = (A[:, _VOIGT] + A[:, _TRANSPOSED]) / 2
    C = (rows[:, :, _VOIGT] + rows[:, :, _TRANSPOSED]) / 2
    return (C + C.swapaxes(1, 2)) / 2


def _linear(
    C: Floats, is_void: Any, name: str, place: Callable[[int], str], in_cells: Callable[..., Floats], loads: Any
) -> Elastic | Anisotropic:
    shear = C[:, 3, 3]
    bulk = C[:, :3, :3].mean(axis=(1, 2))
    volumetric = np.pad(np.ones((3, 3)), (0, 3))
    deviatoric = np.diag([2, 2, 2, 1, 1, 1]) - 2 / 3 * volumetric
    isotropic = np.multiply.outer(bulk, volumetric) + np.multiply.outer(shear, deviatoric)
    rounding = _ROUNDING * np.abs(C).max(axis=(1, 2))

    if (np.abs(C - isotropic).max(axis=(1, 2)) > _ISOTROPY * np.abs(shear) + rounding).any():
        least = np.linalg.eigvalsh(C)[:, 0]
        for index in np.flatnonzero((least <= rounding) & ~is_void)[:1]:
            raise InputError(
                f"{name} is unstable at rest{place(index)}: its stiffness must be positive definite, but has the "
                f"eigenvalue {least[index]:.3g}"
            )
        return _AnisotropicAtRest(in_cells(C), **loads)

    for kind, modulus in ("shear", shear), ("bulk", bulk):
        for index in np.flatnonzero((modulus <= rounding) & ~is_void)[:1]:
            found = f"{modulus[index]:.3g}" if modulus[index] < -rounding[index] else "zero"
            raise InputError(
                f"{name} is unstable at rest{place(index)}: its {kind} modulus must be positive, but is {found}"
            )
    both = np.where(is_void, 1, 3 * bulk + shear)
    return Elastic(in_cells(9 * bulk / both * shear), in_cells((1.5 * bulk - shear) / both), **loads)
