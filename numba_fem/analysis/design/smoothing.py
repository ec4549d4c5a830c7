"""The weighted means that a design's filter takes: over a cone on a grid, and by diffusion on any other mesh."""

import math
from typing import Any, Protocol

import numpy as np

from numba_fem.linalg.host_blocks import on_device
from numba_fem.linalg.multigrid.lattice import Triple, along_xyz, position
from numba_fem.mesh.grid import Grid
from numba_fem.mesh.measures import grid_under
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, int32
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

_MOST_PASSES = 300  # for a radius of 30 cells
_VARIANCE_OF_CONE = {2: 3 / 10, 3: 2 / 5}  # the mean squared distance from its centre, over its radius squared


class Smoothing(Protocol):
    """A linear map W of a value per cell, with weights that are not negative."""

    def apply(self, x: Array, out: Array) -> None: ...
    def apply_transpose(self, x: Array, out: Array) -> None: ...


def smoothing_for(device: Device, mesh: Mesh, radius: float, length: float) -> Smoothing:
    """Its radius is so many cells, or the `length` where that is more."""
    grid = grid_under(mesh)
    return Cone(device, grid, radius, length) if grid else Diffusion(device, mesh, radius, length)


class Cone:
    """W_ij = max(1 - distance / radius, 0). It is round, and counts cells by their longest edge."""

    def __init__(self, device: Device, grid: Grid, radius: float, length: float) -> None:
        shape = np.array(along_xyz(grid.shape))
        spacing = np.resize(grid.spacing, 3)  # across a single layer, any edge will do
        longest = spacing.max(where=shape > 1, initial=spacing.min())
        edges = spacing / longest
        radius = max(radius, length / longest)
        reach = np.minimum(np.ceil(radius / edges - 1e-9) - 1, shape - 1).clip(0).astype(int).tolist()
        x, y, z = (np.arange(-cells, cells + 1) * edge for cells, edge in zip(reach, edges, strict=True))
        weights = np.maximum(1 - np.sqrt(x**2 + y[:, None] ** 2 + z[:, None, None] ** 2) / radius, 0)

        cells = Placeholder(math.prod(grid.shape), np.dtype(np.float64))
        layout = tuple(map(int32, shape)), tuple(map(int32, reach))
        self._blur = device.bind(_blur, cells.size, *layout, device.upload(weights), cells, cells)

    def apply(self, x: Array, out: Array) -> None:
        self._blur((x, out))

    apply_transpose = apply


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


class Diffusion:
    """In a pass, each corner takes the mean of its cells by volume, and each cell moves towards that of its corners.

    So values spread only between cells that share a node, by distances that follow the cells' sizes, and their
    integral stays. Among cubes, one pass spreads them as far as a cone with a radius of 2 does.
    """

    def __init__(self, device: Device, mesh: Mesh, radius: float, length: float) -> None:
        from scipy import sparse

        corners = _mean_of_corners(mesh)
        at_corners = corners.T @ sparse.diags_array(mesh.cell_volumes)
        means = sparse.diags_array(1 / at_corners.sum(axis=1)) @ at_corners
        passes = np.full(means.shape[0], (radius**2 - 1) / 3)
        if length:
            passes = np.maximum(passes, _VARIANCE_OF_CONE[mesh.dimension] * length**2 / _variances(mesh, means))
        passes = np.minimum(passes, _MOST_PASSES)
        self._passes = max(math.ceil(passes.max() - 1e-9), 1)

        # A pass is `back` @ `forth`. Between them lie the cells' own values, and then those of the corners.
        moves = corners @ sparse.diags_array(passes / self._passes)
        forth = sparse.vstack([sparse.eye_array(mesh.cell_count), means])
        back = sparse.hstack([sparse.diags_array(np.maximum(1 - moves.sum(axis=1), 0)), moves])
        self._between = device.empty(forth.shape[0], np.float64)
        self._factors = _multiplying(device, forth), _multiplying(device, back)
        self._transposed_factors = _multiplying(device, back.T), _multiplying(device, forth.T)

    def apply(self, x: Array, out: Array) -> None:
        self._repeat(*self._factors, x, out)

    def apply_transpose(self, x: Array, out: Array) -> None:
        self._repeat(*self._transposed_factors, x, out)

    def _repeat(self, first: Launch, second: Launch, x: Array, out: Array) -> None:
        for number in range(self._passes):
            first((out if number else x, self._between))
            second((self._between, out))


def _multiplying(device: Device, matrix: Any) -> Launch:
    return on_device(device, matrix.tocsr().tobsr(blocksize=(1, 1))).multiplying()


def _mean_of_corners(mesh: Mesh) -> Any:
    """A sparse matrix with a row per cell, and a column for each node that is a corner, in the order of the nodes."""
    from scipy import sparse

    counts = np.broadcast_to(mesh.typed_cells.per_cell(lambda kind: kind.corner_count), mesh.cell_count)
    nodes = mesh.cells[np.arange(mesh.width) < counts[:, None]]
    columns = np.cumsum(np.bincount(nodes) > 0) - 1
    return sparse.csr_array(((1 / counts).repeat(counts), columns[nodes], np.append(0, np.cumsum(counts))))


def _variances(mesh: Mesh, means: Any) -> Floats:
    """The mean squared distance by which a pass moves a value through each corner: between any two of its cells."""
    centers = mesh.cell_centers - mesh.bounds.mean(axis=0)
    spread = means @ np.sum(centers**2, axis=1) - np.sum((means @ centers) ** 2, axis=1)
    volumes = means @ mesh.cell_volumes
    return np.asarray(np.maximum(2 * spread, volumes ** (2 / mesh.dimension)))  # a corner may have only one cell
