"""The cells of a uniform grid on a device. They store no mesh, only their parameters."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.kernels.per_cell import Parameters, parameter_reader
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable


class VoxelArrays(NamedTuple):
    parameters: Parameters
    constants: Array


@cache
def voxel_reader(coefficients: Callable[[Vec], Vec], count: int) -> Callable[[Parameters, int], tuple[Real, Vec]]:
    """A function that gives a cell's modulus, and the coefficients of its `VoxelFormulas`."""
    read_parameters = parameter_reader(count)

    @jitable
    def read_voxel(parameters: Parameters, cell: int) -> tuple[Real, Vec]:
        values = read_parameters(parameters, cell)
        return values[0], coefficients(values)

    return read_voxel
