"""A material's numbers, checked against a mesh and put on a device."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.vectors import take
from numba_fem.materials.material import ZERO_ONLY_IN_VOIDS, Material, Scaling
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, jitable
from numba_fem.runtime.lang.lanes import load_run

_COPIES_OF_A_CONSTANT = 16  # the most lanes that a CPU kernel loads at once


class Moduli(NamedTuple):
    """A cell's modulus is modulus[cell * modulus_step], so a step of 0 makes it a constant. Likewise `ratio`."""

    modulus: Array
    modulus_step: int
    ratio: Array
    ratio_step: int
    table: Array


def upload_moduli(
    device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Material, scaling: Scaling, order: Array | None = None
) -> Moduli:
    """With an `order` on the device, entry i belongs to cell order[i]."""
    modulus, ratio = flat_moduli(mesh, material)
    with np.errstate(over="ignore"):
        modulus = np.asarray(modulus * scaling.factor)
    _require_in_range(modulus, dtype)

    def on_device(values: NDArray[Any]) -> tuple[Array, int]:
        if values.ndim == 0:
            return device.upload(np.full(_COPIES_OF_A_CONSTANT, values, dtype)), 0
        uploaded = device.upload(values.astype(dtype, copy=False))
        return uploaded if order is None else take(device, uploaded, order), 1

    return Moduli(*on_device(modulus), *on_device(np.asarray(ratio)), device.upload(scaling.table.astype(dtype)))


def flat_moduli(mesh: Mesh, material: Material) -> tuple[Any, Any]:
    """The modulus and the ratio, each a number or one value a cell."""
    return material.moduli({name: flat_values(mesh, name, value) for name, value in material.cell_properties().items()})


def moduli_bytes(mesh: Mesh, material: Material, dtype: np.dtype[Any]) -> int:
    varies = any(np.ndim(value) for value in material.cell_properties().values())
    return 2 * mesh.cell_count * dtype.itemsize * varies


def flat_values(mesh: Mesh, name: str, value: Any) -> Any:
    """A number as it is, and an array with one value for each of this mesh's cells."""
    if np.shape(value) in ((), (mesh.cell_count,)):
        return value
    if isinstance(mesh, Part) and value.shape == (mesh.total_cells,):
        return value[mesh.global_cells]
    if value.shape == mesh.image_shape:
        cells = mesh.image_cells()
        flat = (
            value[np.unravel_index(cells, value.shape, order="F")]
            if isinstance(mesh, Part)
            else value.ravel(order="F")[cells]
        )
        if name in ZERO_ONLY_IN_VOIDS and not flat.all():
            where = np.unravel_index(np.arange(value.size)[cells][flat.argmin()], value.shape, order="F")
            raise InputError(
                f"{name} must be positive, but is 0 in cell {np.array(where).tolist()}; "
                "to leave a cell out, give it the label 0 in voxels"
            )
        return flat
    shapes = dict.fromkeys([(mesh.cell_count,), (mesh.total_cells,), mesh.image_shape])
    listed = " or ".join(str(shape) for shape in shapes if shape)
    raise InputError(f"{name} must be a number or one value a cell, shape {listed}, not {value.shape}")


def _require_in_range(modulus: NDArray[Any], dtype: np.dtype[Any]) -> None:
    largest = np.abs(modulus).max(initial=0)
    limits = np.finfo(dtype)
    if largest and not limits.tiny * 1e6 < largest < limits.max / 1e6:
        raise InputError(
            f"the stiffness of a cell is about {largest:.0e}, out of the range of {dtype}: "
            f"use other units{' or float64' if dtype == np.float32 else ''}"
        )


@jitable
def moduli_of(moduli: Moduli, cell: int) -> tuple[Real, Real]:
    modulus = load(moduli.modulus, cell * moduli.modulus_step, 1)
    return modulus[0], load(moduli.ratio, cell * moduli.ratio_step, 1)[0]


@cache
def lane_moduli(lanes: int) -> Callable[..., tuple[Real, Real]]:
    """`moduli_of` for the lanes of a CPU kernel. Lanes from `count` on get zero, so their cells add nothing."""

    @jitable
    def moduli_from(moduli: Moduli, cell: int, count: int) -> tuple[Real, Real]:
        modulus = load_run(moduli.modulus, cell * moduli.modulus_step, count, 1, lanes)
        return modulus[0], load_run(moduli.ratio, cell * moduli.ratio_step, count, 1, lanes)[0]

    return moduli_from
