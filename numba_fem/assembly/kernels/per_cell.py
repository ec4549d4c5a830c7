"""Numbers that are the same in all cells or have one value per cell, on a device."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.linalg.vectors import take
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.lanes import load_run
from numba_fem.runtime.lang.unrolling import unrolled_map

_COPIES_OF_A_CONSTANT = 16  # the most lanes that a CPU kernel loads at once


class PerCell(NamedTuple):
    """A cell's value is values[cell * step], so a step of 0 makes it a constant."""

    values: Array
    step: int


Parameters = tuple[PerCell, ...]


def upload_per_cell(device: Device, values: Any, dtype: DTypeLike, order: Array | None = None) -> PerCell:
    """With an `order` on the device, entry i belongs to cell order[i]. The result never shares memory with `values`."""
    if np.ndim(values) == 0:
        return PerCell(values=device.upload(np.full(_COPIES_OF_A_CONSTANT, values, dtype)), step=0)
    if order is not None:
        return PerCell(values=take(device, device.upload(np.asarray(values, dtype)), order), step=1)
    return PerCell(values=device.upload(np.array(values, dtype, copy=device.pick(cpu=True, gpu=None))), step=1)


def upload_parameters(
    device: Device, dtype: np.dtype[Any], parameters: tuple[Any, ...], factor: float, order: Array | None = None
) -> Parameters:
    """`factor` multiplies the first one, which is the modulus."""
    with np.errstate(over="ignore"):
        modulus = np.asarray(parameters[0] * factor)
    largest = np.abs(modulus).max(initial=0)
    limits = np.finfo(dtype)
    if largest and not limits.tiny * 1e6 < largest < limits.max / 1e6:
        raise InputError(
            f"the stiffness of a cell is about {largest:.0e}, out of the range of {dtype}: "
            f"use other units{' or float64' if dtype == np.float32 else ''}"
        )
    return tuple(upload_per_cell(device, values, dtype, order) for values in (modulus, *parameters[1:]))


def with_shares(device: Device, parameters: Parameters, shares: Array | None, order: Array | None = None) -> Parameters:
    """With each modulus times its cell's entry of `shares`. The parameters follow `order` already."""
    if shares is None:
        return parameters
    moduli = device.empty(shares.size, parameters[0].values.dtype)
    ordered = shares if order is None else take(device, shares, order)
    device.run(_share_modulus, moduli.size, parameters[0], ordered, moduli)
    return PerCell(values=moduli, step=1), *parameters[1:]


@ForEach
def _share_modulus(cell: int, whole: PerCell, shares: Array, out: Array) -> None:
    out[np.uint64(cell)] = value_of(whole, cell)[0] * shares[np.uint64(cell)]


@jitable
def value_of(array: PerCell, cell: int) -> Vec:
    return load(array.values, cell * array.step, 1)


@jitable
def _parameter(index: int, args: tuple[Parameters, int]) -> Vec:
    return value_of(args[0][index], args[1])


@cache
def parameter_reader(count: int) -> Callable[[Parameters, int], Vec]:
    read_all = unrolled_map(_parameter, count)

    @jitable
    def read_parameters(parameters: Parameters, cell: int) -> Vec:
        return read_all(0, (parameters, cell))

    return read_parameters


@cache
def lane_parameter_reader(count: int, lanes: int) -> Callable[[Parameters, int, int], Vec]:
    """A function of (parameters, first cell, cells left). Lanes past the last cell get zeros, and so add nothing."""

    @jitable
    def parameter(index: int, args: tuple[Parameters, int, int]) -> Vec:
        parameters, first, cells_left = args
        return load_run(parameters[index].values, first * parameters[index].step, cells_left, 1, lanes)

    read_all = unrolled_map(parameter, count)

    @jitable
    def read_parameters(parameters: Parameters, first: int, cells_left: int) -> Vec:
        return read_all(0, (parameters, first, cells_left))

    return read_parameters


@cache
def voxel_reader(coefficients: Callable[[Vec], Vec], count: int) -> Callable[[Parameters, int], tuple[Real, Vec]]:
    """A function that gives a cell's modulus, and the coefficients of its `VoxelFormulas`."""
    read_parameters = parameter_reader(count)

    @jitable
    def read_voxel(parameters: Parameters, cell: int) -> tuple[Real, Vec]:
        values = read_parameters(parameters, cell)
        return values[0], coefficients(values)

    return read_voxel
