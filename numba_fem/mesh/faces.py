"""Sides of cells, and finding those on the boundary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.hex8 import CORNERS, SIDES
from numba_fem.mesh.adjacency import build_adjacency
from numba_fem.mesh.grid import Grid, Ints
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.ordering import distinct

Mask = NDArray[np.bool_]
Bits = NDArray[np.uint8]

# From a bit for each of a cell's corners, a bit for each side that has all four of its corners among them.
_SIDES_AMONG = ((np.arange(256)[:, None, None] >> SIDES & 1).all(axis=2) @ (1 << np.arange(6))).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Faces:
    """What `mesh.faces` gives. Face i is side `sides[i]` of cell `cells[i]`.

    `corners` (faces, 4) holds its nodes, anticlockwise as seen from outside that cell.
    """

    cells: Ints
    sides: Ints
    corners: Ints
    owned: int | None = None  # on a rank's part, the nodes from this one on are ghosts

    @property
    def nodes(self) -> Ints:
        """The distinct nodes, in increasing order. On a rank's part, only those that it owns."""
        return distinct(self.corners if self.owned is None else self.corners[self.corners < self.owned])

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, chosen: Any) -> "Faces":
        cells, sides = self.cells[chosen].reshape(-1), self.sides[chosen].reshape(-1)
        return Faces(cells, sides, self.corners[chosen].reshape(-1, 4), self.owned)

    def __repr__(self) -> str:
        return f"<Faces: {len(self):,} faces on {len(self.nodes):,} nodes>"


def sides_within(cells: NDArray[np.int32], selected: Mask) -> Faces:
    """Every side whose four corners are selected. An inner face appears twice."""
    return _listed(cells, *_selected_sides(cells, selected))


def boundary_within(cells: NDArray[np.int32], selected: Mask) -> Faces:
    owners, side_bits = _selected_sides(cells, selected)
    nearby = cells if len(owners) == len(cells) else cells[owners]  # a cell that shares a selected side is an owner too
    flat = nearby.reshape(-1).view(np.uint32)
    CPU.run(_drop_shared_sides, len(owners), flat, *build_adjacency(CPU, flat, len(selected)), _SIDES_AMONG, side_bits)
    return _listed(cells, owners, side_bits)


def _selected_sides(cells: NDArray[np.int32], selected: Mask) -> tuple[Ints, Bits]:
    """The cells that have such sides, and a bit for each of them."""
    corner_bits = np.empty(len(cells), np.uint8)
    CPU.run(
        _selected_corners,
        len(cells),
        cells.reshape(-1).view(np.uint32),
        CPU.upload(selected).view(np.uint8),
        corner_bits,
    )
    side_bits = _SIDES_AMONG[corner_bits]
    owners = np.flatnonzero(side_bits)
    return owners, side_bits[owners]


def _listed(cells: NDArray[np.int32], owners: Ints, side_bits: Bits) -> Faces:
    rows, sides = np.divmod(np.flatnonzero(np.unpackbits(side_bits, bitorder="little")), 8)
    return Faces(owners[rows], sides, cells[owners[rows, None], SIDES[sides]])


@ForEach
def _selected_corners(cell: int, cells: Array, selected: Array, corner_bits: Array) -> None:
    bits = 0
    for corner in range(8):
        bits |= selected[cells[8 * cell + corner]] << corner
    corner_bits[cell] = bits


@ForEach
def _drop_shared_sides(
    cell: int, cells: Array, starts: Array, uses: Array, sides_among: Array, side_bits: Array
) -> None:
    """Each side has corner 0 or corner 6, so only the cells at those two can share one."""
    for end in (0, 6):
        node = cells[8 * cell + end]
        for use in range(starts[node], starts[node + 1]):
            other = uses[use] // 8
            if other != cell:
                common = 0
                for mine in range(8):
                    is_common = False
                    for theirs in range(8):
                        is_common |= cells[8 * other + theirs] == cells[8 * cell + mine]
                    common |= is_common << mine
                side_bits[cell] &= ~sides_among[common]


def at_corner(on_nodes: NDArray[Any], corner: int) -> NDArray[Any]:
    """From values at a grid's nodes, indexed [z, y, x], a view of those at one corner of each cell."""
    return on_nodes[tuple(slice(1, None) if far else slice(-1) for far in CORNERS[corner, ::-1])]


def grid_side(grid: Grid, side: int, selected: Mask | None = None) -> Faces:
    """One of the six sides of a grid, numbered as a cell's are. `selected` is for its nodes, indexed [z, y, x]."""
    layer = [slice(None)] * 3
    layer[2 - side // 2] = slice(-1, None) if side % 2 else slice(1)
    z, y, x = (np.arange(count)[part] for count, part in zip(grid.shape[::-1], layer, strict=True))
    cells = x + grid.shape[0] * (y[:, None] + grid.shape[1] * z[:, None, None])
    if selected is not None:
        cells = cells[np.all([at_corner(selected, corner)[tuple(layer)] for corner in SIDES[side]], axis=0)]
    return _sides_of(grid, cells.reshape(-1), side)


def exposed_sides(grid: Grid, side: int, selected: Mask, solid: Mask) -> Faces:
    """That side of each solid cell, where no solid cell lies against it. The masks are indexed [z, y, x]."""
    exposed = solid.copy()
    ours, theirs = (np.moveaxis(mask, 2 - side // 2, 0)[:: 1 if side % 2 else -1] for mask in (exposed, solid))
    ours[:-1] &= ~theirs[1:]
    for corner in SIDES[side]:
        exposed &= at_corner(selected, corner)
    return _sides_of(grid, np.flatnonzero(exposed), side)


def _sides_of(grid: Grid, cells: Ints, side: int) -> Faces:
    return Faces(cells, np.full(len(cells), side), grid.corner_nodes(cells)[:, SIDES[side]])


def joined(parts: list[Faces]) -> Faces:
    """In order of cell, then side."""
    cells, sides, corners = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("cells", "sides", "corners")
    )
    return Faces(cells, sides, corners)[np.argsort(6 * cells + sides)]


def matching(candidates: Faces, quads: Ints) -> tuple[Faces, int]:
    """A candidate for each distinct quadrilateral, in their order, and how many quadrilaterals have none.

    Of the two candidates for an inner face, it is the one whose corners run the same way round.
    """
    both, count = np.concatenate([candidates.corners, quads], dtype=np.int64), len(candidates)
    _, firsts, groups = np.unique(np.sort(both, axis=1), axis=0, return_index=True, return_inverse=True)
    groups, is_lowest = groups.reshape(-1), both == both.min(axis=1, keepdims=True)
    turning = np.sign(((np.roll(both, -1, axis=1) - np.roll(both, 1, axis=1)) * is_lowest).sum(axis=1))
    by_turning = np.repeat(firsts[:, None], 3, axis=1)
    by_turning[groups[:count], turning[:count]] = np.arange(count)
    listed = count + np.sort(np.unique(groups[count:], return_index=True)[1])
    wanted = by_turning[groups[listed], turning[listed]]
    found = wanted[wanted < count]
    return candidates[found], len(wanted) - len(found)
