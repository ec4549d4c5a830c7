"""A mesh from an image: the cells of a grid whose label is not zero."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.formats.counts import require_numberable
from numba_fem.mesh.box import Box, per_axis, uniform_mesh
from numba_fem.mesh.faces import Faces, Mask, joined
from numba_fem.mesh.grid import Grid, read_only
from numba_fem.mesh.grid_faces import at_corner, exposed_sides
from numba_fem.mesh.image_kinds import ImageKind, kind_of
from numba_fem.mesh.loose import LooseParts, checked_anchors, find_loose
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.mesh.tags import Tags
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers, require_finite, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints


def voxels(
    labels: ArrayLike,
    spacing: ArrayLike = 1.0,
    *,
    threshold: float | None = None,
    drop_loose: bool = False,
    anchors: str | Sequence[str] = (),
) -> Mesh:
    """A cell for each entry of `labels[x, y, z]` that is not 0. `spacing` is a voxel's edge: one length, or three.

    Cells and nodes are numbered x fastest, skipping voids and the nodes that no cell uses. The image's corner is at
    the origin, and its sides are the face sets "xmin", "xmax", ... "zmax", where cells reach them. The
    labels are its cell sets. An image `labels[x, y]` gives a plane mesh of quad4 cells.

    With a `threshold` the entries are grey values: those above it are cells, and `mesh.grey_values` has one for each.
    `drop_loose` keeps only the largest part that is joined face to face or, with `anchors`, each that reaches all of
    those sides. `mesh.dropped` is then the report.

    >>> labels = np.ones((3, 3, 2), int)
    >>> labels[1, 1] = 0
    >>> voxels(labels, spacing=0.5)
    <Mesh: 48 nodes, 16 hex8 cells>
    >>> voxels(labels[:, :, 0])
    <Mesh: 16 nodes, 8 quad4 cells>
    >>> scan = voxels([[[0.9, 0.7, 0.1, 0.8]]], threshold=0.5, drop_loose=True)
    >>> scan.grey_values.tolist(), scan.dropped
    ([0.9, 0.7], 1 island (1 voxel): 33.3% of the solid)
    """
    if spacing is None:
        raise InputError(
            "spacing is None, as read_image gives for a file that does not state all the edges: give a voxel's edge"
        )
    image = to_host(labels)
    solid = solid_of(image, threshold)
    edges = per_axis(spacing, image.ndim, "spacing")
    sides = checked_anchors(anchors, image.ndim)
    if min(edges) <= 0:
        raise InputError(f"spacing must be positive, not {spacing!r}")
    if drop_loose not in (True, False) or (sides and not drop_loose):
        raise InputError("drop_loose must be True or False, and anchors say what drop_loose=True keeps")
    whole = uniform_mesh(image.ndim, image.shape, np.multiply(image.shape, edges))
    dropped = find_loose(solid, sides) if drop_loose else None
    if dropped:
        solid &= ~dropped.mask.T
    mesh = _filled(whole, solid)
    values = image.T[solid]
    if threshold is not None:
        mesh.grey_values = read_only(values.astype(np.float64))
        values = np.ones(len(values), np.uint8)
    mesh.tags = Tags(
        image_labels=read_only(values.astype(np.min_scalar_type(int(values.max())), copy=False)),
        image_kind=kind_of(image) if threshold is None else ImageKind.THRESHOLDED,
    )
    mesh.dropped = dropped
    return mesh


def loose_parts(labels: ArrayLike, *, threshold: float | None = None, anchors: str | Sequence[str] = ()) -> LooseParts:
    """What `voxels` would drop: `.islands`, `.on_edges` and `.on_corners` list their sizes, and `.mask` marks them.

    >>> loose_parts([[[1, 1, 0], [0, 0, 1]]])
    1 part on an edge (1 voxel): 33.3% of the solid
    """
    solid = solid_of(to_host(labels), threshold)
    return find_loose(solid, checked_anchors(anchors, solid.ndim))


def solid_of(image: NDArray[Any], threshold: float | None) -> Mask:
    """Check the image, and give whether each voxel is solid, indexed [z, y, x] or [y, x]."""
    if image.ndim not in (2, 3) or not image.size:
        raise InputError(f"labels must be an array indexed [x, y, z] or [x, y], not of shape {image.shape}")
    if image.dtype.kind not in "biuf":
        raise InputError(f"labels must be integers or booleans, not of dtype {image.dtype}")
    if threshold is None:
        _require_labels(image)
        level = 0.0
        empty = "every label is 0, which is void"
    else:
        if finite_numbers(threshold, "threshold").ndim:
            raise InputError(f"threshold must be one number, not {threshold!r}")
        require_finite(image, "the grey value ")
        level = float(threshold)
        empty = f"the largest grey value is {image.max():g}, and the threshold {threshold:g}"
    solid = np.ascontiguousarray((image > level).T)
    if not solid.any():
        raise InputError(f"{empty}, so there is no cell")
    return solid


def _require_labels(image: NDArray[Any]) -> None:
    with np.errstate(invalid="ignore"):
        is_wrong = (image < 0) | (image % 1 != 0) if image.dtype.kind == "f" else image < 0
    if is_wrong.any():
        where = [int(index) for index in np.unravel_index(is_wrong.argmax(), image.shape)]
        raise InputError(
            f"labels{where} is {image[tuple(where)]}, but a label is a whole number from 0 up; "
            "for grey values, give a threshold"
        )


def image_mesh(solid: Mask, grid: Grid) -> Mesh:
    """The cells of a grid that a mask [x, y, z] marks."""
    return _filled(Box(grid), np.ascontiguousarray(solid.T))


def _filled(whole: Mesh, solid: Mask) -> Mesh:
    return whole if solid.all() else Voxels(whole, solid)


class Voxels(Mesh):
    """The cells of a box that `solid` [z, y, x] marks. It lists its points and cells only when they are asked for."""

    def __init__(self, whole: Mesh, solid: Mask) -> None:
        assert whole.grid is not None
        require_numberable(whole.node_count, 0)
        self._whole = whole
        self._grid = whole.grid
        self._solid = solid
        self.dimension = whole.dimension
        self.types = whole.types
        self._in_a_cell = np.zeros(self._grid.node_shape[::-1], np.bool_)
        for corner in range(self.width):
            at_corner(self._in_a_cell, corner)[...] |= solid
        self._filling = Filling(box=whole, cells=np.flatnonzero(solid), nodes=np.flatnonzero(self._in_a_cell))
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
        CPU.require(8 * self.width * self.cell_count, f"the corners of {self.cell_count:,} cells")
        numbers = self._node_numbers.reshape(self._in_a_cell.shape)
        return read_only(np.stack([at_corner(numbers, corner)[self._solid] for corner in range(self.width)], axis=1))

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
        sides = {name: self.side(name) for name in self._grid.side_names}
        return {name: side.corners for name, side in sides.items() if side}

    @property
    def grid(self) -> None:
        return None

    @property
    def filling(self) -> Filling:
        return self._filling

    @cached_property
    def bounds(self) -> Floats:
        axes = range(self.dimension)
        reached = (self._in_a_cell.T.any(axis=tuple(other for other in axes if other != axis)) for axis in axes)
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
        if side is None:
            return None
        is_solid = self._solid.reshape(-1)[side.cells]
        return self._renumbered(side[is_solid]) if is_solid.any() else None

    def boundary_within(self, selected: Mask) -> Faces:
        on_grid = np.zeros_like(self._in_a_cell)
        on_grid[self._in_a_cell] = selected
        sides = [exposed_sides(self._grid, side, on_grid, self._solid) for side in range(2 * self.dimension)]
        return self._renumbered(joined(sides))

    def _renumbered(self, faces: Faces) -> Faces:
        cells = np.searchsorted(self._filling.cells, faces.cells)
        corners = self._node_numbers[faces.corners]
        return Faces(cells=cells, sides=faces.sides, connectivity=corners)

    def bodies(self, device: Device) -> Ints | None:
        def label() -> Ints | None:
            from scipy import ndimage

            labels, count = ndimage.label(self._solid)
            return labels[self._solid] - 1 if count > 1 else None

        return self.kept("bodies", label)
