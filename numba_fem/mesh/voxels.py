"""A mesh from an image: the cells of a grid whose label is not zero."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.mesh.box import SIDE_NAMES, box, three_numbers
from numba_fem.mesh.faces import Faces, Mask, at_corner, exposed_sides, joined
from numba_fem.mesh.grid import Floats, Ints, read_only
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.mesh.tags import Tags
from numba_fem.mesh.validity import require_numberable
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.device import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import to_host


def voxels(labels: ArrayLike, spacing: ArrayLike = 1.0) -> Mesh:
    """A cell for each entry of `labels[x, y, z]` that is not 0. `spacing` is a voxel's edge: one length, or three.

    Cells and nodes are numbered x fastest, skipping voids and the nodes that no cell uses. The image's corner is at
    the origin, and its sides are the face sets "xmin", "xmax", ... "zmax", where cells reach them. The
    labels are its cell sets.

    >>> labels = np.ones((3, 3, 2), int)
    >>> labels[1, 1] = 0
    >>> voxels(labels, spacing=0.5)
    <Mesh: 48 nodes, 16 hex8 cells>
    """
    image = to_host(labels)
    if image.ndim != 3 or not image.size:
        raise InputError(f"labels must be an array indexed [x, y, z], not of shape {image.shape}")
    if image.dtype.kind not in "biuf":
        raise InputError(f"labels must be integers or booleans, not of dtype {image.dtype}")
    with np.errstate(invalid="ignore"):
        is_wrong = (image < 0) | (image % 1 != 0) if image.dtype.kind == "f" else image < 0
    if is_wrong.any():
        where = np.argwhere(is_wrong)[0].tolist()
        raise InputError(f"labels{where} is {image[tuple(where)]}, but a label is a whole number from 0 up")
    edges = three_numbers(spacing, "spacing")
    if min(edges) <= 0:
        raise InputError(f"spacing must be positive, not {spacing!r}")
    whole, solid = box(image.shape, np.multiply(image.shape, edges)), np.ascontiguousarray((image != 0).T)
    if not solid.any():
        raise InputError("every label is 0, which is void, so there is no cell")
    mesh = whole if solid.all() else Voxels(whole, solid)
    mesh.tags = Tags(image_labels=read_only(image.T[solid].astype(np.min_scalar_type(int(image.max())))))
    return mesh


class Voxels(Mesh):
    """`solid` is indexed [z, y, x]. Like a box, it lists its points and cells only when someone asks for them."""

    def __init__(self, whole: Mesh, solid: Mask) -> None:
        assert whole.grid is not None
        require_numberable(whole.node_count, 0)
        self._whole, self._grid, self._solid = whole, whole.grid, solid
        self._in_a_cell = np.zeros(self._grid.node_shape[::-1], np.bool_)
        for corner in range(8):
            at_corner(self._in_a_cell, corner)[...] |= solid
        self._filling = Filling(whole, np.flatnonzero(solid), np.flatnonzero(self._in_a_cell))
        self._volume = whole.volume() * self.cell_count / whole.cell_count
        self._shortest_edge = whole.shortest_edge
        self._node_sets = {}
        self._kept = {}

    @cached_property
    def _points(self) -> Floats:  # type: ignore[override]
        CPU.require(72 * self.node_count, f"the coordinates of {self.node_count:,} nodes")
        return read_only(self.coordinates(np.arange(self.node_count)))

    @cached_property
    def _cells(self) -> NDArray[np.int32]:  # type: ignore[override]
        require_numberable(self.node_count, self.cell_count)
        CPU.require(64 * self.cell_count, f"the corners of {self.cell_count:,} cells")
        numbers = self._node_numbers.reshape(self._in_a_cell.shape)
        return read_only(np.stack([at_corner(numbers, corner)[self._solid] for corner in range(8)], axis=1))

    @cached_property
    def _node_numbers(self) -> NDArray[np.int32]:
        return np.cumsum(self._in_a_cell, dtype=np.int32) - 1

    @property
    def node_count(self) -> int:
        return len(self._filling.nodes)

    @property
    def cell_count(self) -> int:
        return len(self._filling.cells)

    @property
    def face_sets(self) -> dict[str, Ints]:
        return {name: side.corners for name in SIDE_NAMES if (side := self.side(name))}

    @property
    def grid(self) -> None:
        return None

    @property
    def filling(self) -> Filling:
        return self._filling

    @cached_property
    def bounds(self) -> Floats:
        reached = (self._in_a_cell.any(axis=others) for others in ((0, 1), (0, 2), (1, 2)))
        return np.array([self._grid.ticks(axis)[planes][[0, -1]] for axis, planes in enumerate(reached)]).T

    @property
    def used(self) -> Mask:
        return np.broadcast_to(True, self.node_count)

    def coordinates(self, nodes: Ints) -> Floats:
        return self._grid.coordinates(self._filling.nodes[nodes])

    def corner_nodes(self, cells: Ints) -> Ints:
        return self._node_numbers[self._grid.corner_nodes(self._filling.cells[cells])]

    def near_plane(self, axis: int, position: float, tolerance: float) -> Mask:
        return self._whole.near_plane(axis, position, tolerance)[self._filling.nodes]

    def side(self, name: str) -> Faces | None:
        side = self._whole.side(name)
        return side and (self._renumbered(side[self._solid.reshape(-1)[side.cells]]) or None)

    def boundary_within(self, selected: Mask) -> Faces:
        on_grid = np.zeros_like(self._in_a_cell)
        on_grid[self._in_a_cell] = selected
        return self._renumbered(joined([exposed_sides(self._grid, side, on_grid, self._solid) for side in range(6)]))

    def _renumbered(self, faces: Faces) -> Faces:
        cells, corners = np.searchsorted(self._filling.cells, faces.cells), self._node_numbers[faces.corners]
        return Faces(cells, faces.sides, corners)

    def bodies(self, device: Device) -> Ints | None:
        def label() -> Ints | None:
            from scipy import ndimage

            labels, count = ndimage.label(self._solid)
            return labels[self._solid] - 1 if count > 1 else None

        return self.kept("bodies", label)
