"""What the rest of the library asks of a mesh, and the set-up that it keeps there."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CELL_TYPES, HEX8, IS_QUADRATIC, CellType, side_nodes, type_numbers
from numba_fem.mesh.adjacency import Adjacency, build_adjacency
from numba_fem.mesh.bodies import find_bodies
from numba_fem.mesh.extent import bounds_of, nodes_in
from numba_fem.mesh.faces import Faces, Mask, boundary_within, sides_within
from numba_fem.mesh.grid import Grid, find_grid
from numba_fem.mesh.tags import Tags
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.public import Public

if TYPE_CHECKING:
    from numba_fem.mesh.mesh import Mesh

T = TypeVar("T")

_building = threading.RLock()


class Filling(NamedTuple):
    """Where a mesh lies in a box that it fills in part: the box's cell and node for each of its own."""

    box: Mesh
    cells: Ints
    nodes: Ints


class MeshCore(Public):
    """The answers here come from listed points and cells. A box, an image and a part have their own for some."""

    _points: Floats
    _cells: NDArray[np.int32]
    _volume: float
    _shortest_edge: float
    _kept: dict[Hashable, Any]
    communicator: Communicator = ALONE
    tags = Tags()
    types: tuple[CellType, ...] = (HEX8,)  # those in the whole mesh, smallest first
    has_collapsed_hex8 = False  # a wedge, a pyramid or a tetrahedron that is written as a hex8

    @property
    def points(self) -> Floats:
        """(nodes, 3), float64 and read-only, in any one unit of length."""
        return self._points

    @property
    def cells(self) -> NDArray[np.int32]:
        """(cells, nodes of each), int32 and read-only: node indices from 0, in VTK order."""
        return self._cells

    @property
    def node_count(self) -> int:
        """`len(points)`, without listing them."""
        return len(self._points)

    @property
    def cell_count(self) -> int:
        """`len(cells)`, without listing them."""
        return len(self._cells)

    @property
    def type_names(self) -> str:
        *others, last = (kind.name for kind in self.types)
        return f"{', '.join(others)} and {last}" if others else last

    @property
    def width(self) -> int:
        """Of a row of `cells`."""
        return self.types[-1].node_count

    @property
    def type_numbers(self) -> NDArray[np.uint8]:
        """One a cell or, if the whole mesh has one type, only that."""
        if len(self.types) == 1:
            return np.array([CELL_TYPES.index(self.types[0])], np.uint8)
        return self.kept("types", lambda: type_numbers(self.cells))

    @property
    def is_quadratic(self) -> Mask:
        """For each of `type_numbers`."""
        return IS_QUADRATIC[self.type_numbers]

    @property
    def has_mixed_orders(self) -> bool:
        return len({kind.is_quadratic for kind in self.types}) > 1

    @property
    def total_nodes(self) -> int:
        """Over all ranks."""
        return self.node_count

    @property
    def total_cells(self) -> int:
        return self.cell_count

    def calling(self, name: str) -> AbstractContextManager[None]:
        """Around a public call. On a part, an error inside is raised on every rank."""
        return nullcontext()

    def with_ghosts(self, rows: NDArray[Any]) -> NDArray[Any]:
        """From a row for each owned node, one for each node of `cells`."""
        return rows

    def node_numbers(self, nodes: Ints) -> Ints:
        """In the whole mesh."""
        return nodes

    def cell_numbers(self, cells: Ints) -> Ints:
        return cells

    def node_labels(self, nodes: Ints) -> Ints:
        """For messages."""
        return self.node_numbers(nodes) if self.tags.node_ids is None else self.tags.node_ids[nodes]

    def cell_labels(self, cells: Ints) -> Ints:
        return self.cell_numbers(cells) if self.tags.cell_ids is None else self.tags.cell_ids[cells]

    @property
    def grid(self) -> Grid | None:
        """The uniform grid that this mesh is, if it is one."""
        return self.kept("grid", lambda: find_grid(self._points, self._cells) if self.types == (HEX8,) else None)

    @property
    def filling(self) -> Filling | None:
        return None

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Of arrays that give its cells a value by [x, y, z], if it lies on a grid."""
        grid = (self.filling.box if self.filling else self).grid
        return grid.shape if grid else None

    def image_cells(self) -> Any:
        """An index that takes its cells from such an array's entries, x fastest."""
        return self.filling.cells if self.filling else slice(None)

    def solid_voxels(self) -> Mask:
        """Whether each voxel of its image is one of its cells, indexed [z, y, x]."""
        assert self.image_shape
        solid = np.zeros(self.image_shape[::-1], np.bool_)
        solid.reshape(-1)[self.image_cells()] = True
        return solid

    @property
    def length_unit(self) -> float:
        """A power of two near the size of a cell. Measured in it, no power of a length overflows float32."""
        return float(2.0 ** round(np.log2(self._volume / self.cell_count) / 3))

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and the highest coordinates of the nodes in cells, (2, 3)."""
        return bounds_of(self._points, self.used)

    @cached_property
    def used(self) -> Mask:
        """Whether each node is in a cell."""
        return nodes_in(self._cells, self.node_count)

    @property
    def shortest_edge(self) -> float:
        return self._shortest_edge

    def coordinates(self, nodes: Ints) -> Floats:
        return self._points[nodes]

    def corner_nodes(self, cells: Ints) -> Ints:
        return self._cells[cells]

    def sides_of(self, cells: Ints, sides: Ints) -> Faces:
        return Faces(cells, sides, side_nodes(self.corner_nodes(cells), sides))

    def near_plane(self, axis: int, position: float, tolerance: float) -> Mask:
        return np.asarray(np.abs(self._points[:, axis] - position) <= tolerance)

    def side(self, name: str) -> Faces | None:
        """A face set that is known without a search."""
        return None

    def boundary_within(self, selected: Mask) -> Faces:
        return boundary_within(self._cells, selected)

    def sides_within(self, selected: Mask) -> Faces:
        return sides_within(self._cells, selected)

    def has_faces(self, faces: Faces) -> bool:
        """True also for the faces of a mesh that this one was mapped from."""
        if faces.cells.max(initial=-1) >= self.cell_count:
            return False
        return np.array_equal(self.sides_of(faces.cells, faces.sides).connectivity, faces.connectivity)

    def bodies(self, device: Device) -> Ints | None:
        """The body of each cell, or None if all are joined face to face."""
        if self.grid:
            return None

        def find() -> Ints | None:
            return find_bodies(device, self.cells_on(device), self.width, self.type_numbers, self.adjacency_on(device))

        return self.kept("bodies", find)

    def kept(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, made once and kept for as long as the mesh lives."""
        if key not in self._kept:
            with _building:
                if key not in self._kept:
                    self._kept[key] = build()
        kept: T = self._kept[key]
        return kept

    def has_kept(self, key: Hashable) -> bool:
        return key in self._kept

    def points_on(self, device: Device) -> Array:
        return self.kept(("points", device), lambda: device.upload(self._points))

    def cells_on(self, device: Device) -> Array:
        return self.kept(("cells", device), lambda: device.upload(self._cells.view(np.uint32)))

    def adjacency_on(self, device: Device) -> Adjacency:
        return self.kept(("adjacency", device), lambda: build_adjacency(device, self.cells_on(device), self.node_count))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_kept": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for name in state.keys() & {"_points", "_cells"}:
            state[name].flags.writeable = False
