"""From design variables x to densities: a density filter, then a Heaviside projection (Wang et al., 2011).

y_i = sum_j w_ij x_j / sum_j w_ij, with w_ij = max(1 - distance / radius, 0)
density = 1/2 + tanh(sharpness (y - 1/2)) / (2 tanh(sharpness / 2))
"""

import math

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.multigrid.lattice import Triple, along_xyz, position
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, int32
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

OUTSIDE, FREE, SOLID, VOID = range(4)  # the kinds of a box's cells


class Filter:
    """The filter and the projection. Arrays have a float64 per cell of the box. Variables are 0 outside the mesh."""

    def __init__(self, device: Device, grid: Grid, kinds: NDArray[np.uint8], radius: float) -> None:
        self._device = device
        self.kinds = device.upload(kinds)
        count = kinds.size
        cells = Placeholder(count, np.dtype(np.float64))
        reach, weights = _cone(grid, radius)
        shape = tuple(map(int32, along_xyz(grid.shape)))
        self._blur = device.bind(_blur, count, shape, tuple(map(int32, reach)), device.upload(weights), cells, cells)
        self._blurred = device.empty(count, np.float64)
        self._sums = device.empty(count, np.float64)
        self._work = device.empty(count, np.float64)
        self.inside = device.upload((kinds != OUTSIDE).astype(np.float64))
        self._blur((self.inside, self._sums))
        self._sharpness = 0.0

    def apply(self, variables: Array, sharpness: float, density: Array) -> None:
        """Writes the `density` for these variables. A `sharpness` of 0 means no projection."""
        self._blur((variables, self._blurred))
        self._sharpness = np.float64(sharpness)
        self._device.run(_project, density.size, self.kinds, self._blurred, self._sums, self._sharpness, density)

    def pull_back(self, by_density: Array, out: Array) -> None:
        """The chain rule: from a derivative by the densities of the last `apply` to that by the variables."""
        self._device.run(
            _slope, out.size, self.kinds, self._blurred, self._sums, self._sharpness, by_density, self._work
        )
        self._blur((self._work, out))


def _cone(grid: Grid, radius: float) -> tuple[list[int], NDArray[np.float64]]:
    """The filter's reach in cells along each axis, and its weights [z, y, x]. It is round, whatever the spacing."""
    shape = np.array(along_xyz(grid.shape))
    spacing = np.resize(grid.spacing, 3)  # across a single layer, any edge will do
    edges = spacing / spacing.max(where=shape > 1, initial=spacing.min())
    reach = np.minimum(np.ceil(radius / edges - 1e-9) - 1, shape - 1).clip(0).astype(int).tolist()
    x, y, z = (np.arange(-cells, cells + 1) * edge for cells, edge in zip(reach, edges, strict=True))
    return reach, np.maximum(1 - np.sqrt(x**2 + y[:, None] ** 2 + z[:, None, None] ** 2) / radius, 0)


@ForEach
def _blur(cell: int, shape: Triple, reach: Triple, weights: Array, values: Array, out: Array) -> None:
    nx, ny, nz = shape
    rx, ry, rz = reach
    x, y, z = position(cell, nx, ny)
    total = 0.0
    first = max(x - rx, 0)
    count = int32(min(x + rx + 1, nx) - first)
    for k in range(max(z - rz, 0), min(z + rz + 1, nz)):
        for j in range(max(y - ry, 0), min(y + ry + 1, ny)):
            row = tail(values, first + nx * (j + ny * k))
            cone = tail(weights, first - x + rx + (2 * rx + 1) * (j - y + ry + (2 * ry + 1) * (k - z + rz)))
            i = int32(0)
            while i < count:
                total += load(row, i, 1)[0] * load(cone, i, 1)[0]
                i = int32(i + 1)
    out[np.uint64(cell)] = total


@ForEach
def _project(item: int, kinds: Array, blurred: Array, sums: Array, sharpness: float, density: Array) -> None:
    cell = np.uint64(item)
    value = 1.0 if kinds[cell] == SOLID else 0.0
    if kinds[cell] == FREE:
        value = blurred[cell] / sums[cell]
        if sharpness:
            value = 0.5 + 0.5 * math.tanh(sharpness * (value - 0.5)) / math.tanh(0.5 * sharpness)
    density[cell] = min(max(value, 0.0), 1.0)


@ForEach
def _slope(item: int, kinds: Array, blurred: Array, sums: Array, sharpness: float, given: Array, out: Array) -> None:
    cell = np.uint64(item)
    slope = 0.0
    if kinds[cell] == FREE:
        slope = given[cell] / sums[cell]
        if sharpness:  # 1 - tanh^2 would round to zero
            decay = math.exp(-2 * sharpness * abs(blurred[cell] / sums[cell] - 0.5))
            slope *= 2 * sharpness * decay / ((1 + decay) * (1 + decay) * math.tanh(0.5 * sharpness))
    out[cell] = slope
