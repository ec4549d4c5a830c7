"""The local mesh of a rank that owns a box of a grid's nodes. It lists its points and cells only if asked."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.counts import require_numberable
from numba_fem.linalg.tiling import Tile
from numba_fem.mesh.box import Box
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.grid import SIDE_NAMES, Grid, read_only
from numba_fem.mesh.local import Local, Outline, Piece, Pieces
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats, Ints


def box_of(grid: Grid, cells: Tile) -> Box:
    size = grid.spacing * cells.shape
    origin = grid.origin + grid.spacing * cells.low
    return Box(Grid(cells.shape, tuple(size.tolist()), tuple(origin.tolist())))


class GridBlock(Local):
    """Its nodes and cells together are a box again, `_around`, which numbers the nodes in another order."""

    def __init__(self, grid: Grid, tiles: list[Tile], rank: int, outline: Outline, has_sides: bool) -> None:
        self._begin(outline)
        self._whole = grid
        self.tile = tiles[rank]
        self._sides = SIDE_NAMES if has_sides else ()
        self._all_nodes = Tile.of(0, grid.node_shape)
        self._all_cells = Tile.of(0, grid.shape)
        self.cell_tile = self.tile.grown(1, 0) & self._all_cells
        self._node_tile = self.cell_tile.grown(0, 1)
        self._around = box_of(grid, self.cell_tile)
        self.owned = self.tile.size
        self.borrowed = [
            Tile.of(0, (0, 0, 0)) if other == rank else tile & self._node_tile for other, tile in enumerate(tiles)
        ]
        self._ghosts = np.concatenate([tile.places_in(self._node_tile) for tile in self.borrowed])
        self._ghost_order = np.argsort(self._ghosts)

    @cached_property
    def _points(self) -> Floats:  # type: ignore[override]
        CPU.require(72 * self.node_count, f"the coordinates of {self.node_count:,} nodes")
        return read_only(self.coordinates(np.arange(self.node_count)))

    @cached_property
    def _cells(self) -> NDArray[np.int32]:  # type: ignore[override]
        require_numberable(self.node_count, self.cell_count)
        CPU.require(64 * self.cell_count, f"the corners of {self.cell_count:,} cells")
        local = self._from_around(np.arange(self.node_count)).astype(np.int32)
        return read_only(local[box_of(self._whole, self.cell_tile).cells])

    @property
    def node_count(self) -> int:
        return self._node_tile.size

    @property
    def cell_count(self) -> int:
        return self.cell_tile.size

    @property
    def face_sets(self) -> dict[str, Ints]:
        return self._face_sets | {name: self._around_side(name).corners for name in self._sides}

    @property
    def used(self) -> Mask:
        return np.broadcast_to(True, self.node_count)

    def positions(self, nodes: Ints) -> list[NDArray[np.int64]]:
        """The planes of the whole grid that local nodes lie in."""
        positions = self.tile.positions(nodes)
        is_ghost = nodes >= self.owned
        for along, ghosts in zip(
            positions, self._node_tile.positions(self._ghosts[nodes[is_ghost] - self.owned]), strict=True
        ):
            along[is_ghost] = ghosts
        return positions

    def node_numbers(self, nodes: Ints) -> Ints:
        return self._all_nodes.places(self.positions(nodes))

    def cell_numbers(self, cells: Ints) -> Ints:
        return self._all_cells.places(self.cell_tile.positions(cells))

    def image_cells(self) -> Ints:
        return self.cell_tile.places_in(self._all_cells)

    def coordinates(self, nodes: Ints) -> Floats:
        return np.stack([self._whole.ticks(axis)[along] for axis, along in enumerate(self.positions(nodes))], axis=-1)

    def corner_nodes(self, cells: Ints) -> Ints:
        return self._from_around(self._around.corner_nodes(cells))

    def near_plane(self, axis: int, position: float, tolerance: float) -> Mask:
        near = np.abs(self._whole.ticks(axis) - position) <= tolerance
        mine = near[self.tile.low[axis] : self.tile.high[axis]].reshape((-1,) + (1,) * axis)
        return np.append(
            np.broadcast_to(mine, self.tile.shape[::-1]), near[self._node_tile.positions(self._ghosts)[axis]]
        )

    def side(self, name: str) -> Faces | None:
        """Where that is not the whole box's side, it has only ghosts."""
        return self._around_side(name) if name in self._sides else None

    def boundary_within(self, selected: Mask) -> Faces:
        around = np.empty(self.node_count, np.bool_)
        is_owned = np.ones(self.node_count, np.bool_)
        is_owned[self._ghosts] = False
        around[is_owned] = selected[: self.owned]
        around[self._ghosts] = selected[self.owned :]
        return self._renumbered(self._around.boundary_within(around))

    def pieces(self) -> Pieces:
        """The interface cells are peeled off in slabs, so that each piece is a grid."""
        rest = self.cell_tile
        slabs = []
        inner = self.tile.grown(0, -1)
        for axis in 2, 1, 0:
            low = inner.low[axis]
            high = inner.high[axis]
            slabs += [rest.along(axis, rest.low[axis], low), rest.along(axis, high, rest.high[axis])]
            rest = rest.along(axis, low, high)
        return Pieces(self.piece(inner) if inner.size else None, [self.piece(slab) for slab in slabs if slab.size])

    def piece(self, cells: Tile) -> Piece:
        def nodes() -> Ints:
            return self._from_around(cells.grown(0, 1).places_in(self._node_tile))

        return Piece(box_of(self._whole, cells), nodes, partial(cells.places_in, self.cell_tile))

    def _from_around(self, nodes: Ints) -> Ints:
        local = self.tile.places(self._node_tile.positions(nodes))
        ghosts = np.searchsorted(self._ghosts, nodes[local < 0], sorter=self._ghost_order)
        local[local < 0] = self.owned + self._ghost_order[ghosts]
        return local

    def _around_side(self, name: str) -> Faces:
        faces = self._around.side(name)
        assert faces is not None
        return self._renumbered(faces)

    def _renumbered(self, faces: Faces) -> Faces:
        return replace(faces, connectivity=self._from_around(faces.corners))
