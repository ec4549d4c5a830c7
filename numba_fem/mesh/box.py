"""A box of equal cells, which lists its points and cells only when someone asks for them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.formats.counts import require_numberable
from numba_fem.mesh.faces import Faces, Mask, joined
from numba_fem.mesh.grid import SIDE_NAMES, Grid
from numba_fem.mesh.grid_faces import grid_side
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array


def box(shape: ArrayLike, size: ArrayLike = (1.0, 1.0, 1.0), origin: ArrayLike = (0.0, 0.0, 0.0)) -> Mesh:
    """The public `box`, without a communicator."""
    counts = to_host(shape)
    if counts.shape != (3,) or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise InputError(f"shape must be three positive integers, the cells along x, y and z, not {shape!r}")
    lengths = three_numbers(size, "size")
    corner = three_numbers(origin, "origin")
    if min(lengths) <= 0:
        raise InputError(f"size must be positive, not {size!r}")
    grid = Grid(shape=tuple(counts.tolist()), size=lengths, origin=corner)
    reach = np.abs(corner) + lengths
    if reach.max() > 1e60 or (grid.spacing < np.maximum(1e-14 * reach, 1e-60)).any():
        raise InputError(f"cells of size {grid.spacing.tolist()} at origin {corner} are out of the range of float64")
    return Box(grid)


def three_numbers(values: ArrayLike, name: str) -> tuple[float, ...]:
    array = finite_numbers(values, name)
    if array.shape not in ((), (3,)):
        raise InputError(f"{name} must be one number or three, not {values!r}")
    return tuple(np.broadcast_to(array, 3).tolist())


class Box(Mesh):
    """A mesh that is a whole uniform grid."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._volume = math.prod(grid.size)
        self._shortest_edge = float(grid.spacing.min())
        self._node_sets = {}
        self._kept = {}

    @property
    def points(self) -> Floats:
        points: Floats = self.points_on(CPU).reshape(-1, 3)
        points.flags.writeable = False
        return points

    @property
    def cells(self) -> NDArray[np.int32]:
        cells: NDArray[np.int32] = self.cells_on(CPU).view(np.int32).reshape(-1, 8)
        cells.flags.writeable = False
        return cells

    @property
    def node_count(self) -> int:
        return math.prod(self._grid.node_shape)

    @property
    def cell_count(self) -> int:
        return math.prod(self._grid.shape)

    @property
    def face_sets(self) -> dict[str, Ints]:
        return {name: grid_side(self._grid, side).corners for side, name in enumerate(SIDE_NAMES)}

    @property
    def grid(self) -> Grid:
        return self._grid

    @property
    def bounds(self) -> Floats:
        return np.array([self._grid.origin, np.add(self._grid.origin, self._grid.size)])

    @property
    def used(self) -> Mask:
        return np.broadcast_to(True, self.node_count)

    def side(self, name: str) -> Faces | None:
        return grid_side(self._grid, SIDE_NAMES.index(name)) if name in SIDE_NAMES else None

    def coordinates(self, nodes: Ints) -> Floats:
        return self._grid.coordinates(nodes)

    def corner_nodes(self, cells: Ints) -> Ints:
        return self._grid.corner_nodes(cells)

    def near_plane(self, axis: int, position: float, tolerance: float) -> Mask:
        near = np.abs(self._grid.ticks(axis) - position) <= tolerance
        return np.broadcast_to(near.reshape((-1,) + (1,) * axis), self._grid.node_shape[::-1]).reshape(-1)

    def boundary_within(self, selected: Mask) -> Faces:
        on_grid = selected.reshape(self._grid.node_shape[::-1])
        return joined([grid_side(self._grid, side, on_grid) for side in range(6)])

    def points_on(self, device: Device) -> Array:
        return self.kept(("points", device), lambda: self._grid.points_on(device))

    def cells_on(self, device: Device) -> Array:
        def build() -> Array:
            require_numberable(self.node_count, self.cell_count)
            return self._grid.cells_on(device)

        return self.kept(("cells", device), build)
