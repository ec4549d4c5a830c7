"""What a reader finds in a file: points, and blocks of cells of any type."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.solids import CELL_NAMES, one_array
from numba_fem.runtime.host.arrays import Floats, Ints

MIXED = "cell"  # the kind of a block that has several of the supported types, in the file's order
# The types that can be the side of a cell.
SIDE_CORNERS = {"line": 2, "line3": 2, "triangle": 3, "triangle6": 3, "quad": 4, "quad8": 4, "quad9": 4}

_DIMENSIONS = {"vertex": 0, "line": 1, "polyline": 1, "triangle": 2, "quad": 2, "polygon": 2}


@dataclass(eq=False)
class FileBlock:
    """Cells of one type, which has meshio's name. The nodes of the supported types are in VTK's order."""

    kind: str
    nodes: Ints  # (cells, nodes per cell)
    ids: Ints | None = None  # the file's labels
    groups: dict[str, Ints] = field(default_factory=dict)  # the rows in each named set
    sides: dict[str, Ints] = field(default_factory=dict)  # (faces, 2): a row, and one of its sides
    tags: dict[str, Ints] = field(default_factory=dict)  # (entries, 2): a row, and its value in an array of integers
    mixed_kinds: NDArray[np.uint8] | None = None  # the `kind_numbers` of a mixed block, whose short rows are padded

    @property
    def dimension(self) -> int:
        """Of its cells, or of the first in a mixed block."""
        kind = self.kind if self.mixed_kinds is None else list(CELL_NAMES)[self.mixed_kinds[0]]
        return _DIMENSIONS.get(kind.rstrip("0123456789"), 3)

    @property
    def is_supported(self) -> bool:
        """Whether a mesh can have such cells, as solids or as plane cells."""
        return self.kind in CELL_NAMES or self.kind == MIXED

    @property
    def kind_numbers(self) -> NDArray[np.uint8]:
        """For a supported block: the position of each cell's type in `CELL_NAMES`."""
        if self.mixed_kinds is not None:
            return self.mixed_kinds
        return np.full(len(self.nodes), list(CELL_NAMES).index(self.kind), np.uint8)

    def corner_counts(self, rows: Ints) -> Ints:
        """The corners that each of these rows has as the side of a cell, or 0 if it cannot be one."""
        if self.mixed_kinds is None:
            return np.full(len(rows), SIDE_CORNERS.get(self.kind, 0))
        return np.array([SIDE_CORNERS.get(kind, 0) for kind in CELL_NAMES])[self.mixed_kinds[rows]]

    def corners(self, rows: Ints) -> Ints:
        """(rows, 4): the corners of these rows as sides. The first stands in for any that a side lacks."""
        places = np.arange(4) * (np.arange(4) < self.corner_counts(rows)[:, None])
        return self.nodes[rows[:, None], places]

    def taken(self, rows: Ints, new_rows: Ints) -> "FileBlock":
        """A block of these rows. `new_rows` maps each old row to its new one, for the groups and tags."""
        return FileBlock(
            kind=self.kind,
            nodes=self.nodes[rows],
            ids=None if self.ids is None else self.ids[rows],
            groups={name: new_rows[members] for name, members in self.groups.items()},
            tags={name: np.column_stack([new_rows[pairs[:, 0]], pairs[:, 1]]) for name, pairs in self.tags.items()},
            mixed_kinds=None if self.mixed_kinds is None else self.mixed_kinds[rows],
        )


@dataclass(kw_only=True)
class Contents:
    """The mesh in a file, or one piece of it, as the file lists it. Nothing has been checked yet."""

    points: Floats  # (nodes, 3), even if the file has only x and y
    blocks: list[FileBlock]
    node_ids: Ints | None = None
    first_node: int | None = 0  # the number from which blocks and sets count nodes; None if they use `node_ids`
    node_sets: dict[str, Ints] = field(default_factory=dict)
    face_sets: dict[str, Ints] = field(default_factory=dict)
    global_nodes: Ints | None = None  # of a piece: each node's number in the whole mesh
    are_plane_cells_in_space: bool = False  # its surface cells are cells, even beside solids, and points keep their z
    has_copies: bool = False  # the format may list a cell again, as for each group that it is in
    is_mirrored: bool = False  # the format lists every solid as the mirror image of VTK's order

    def cells_and_others(self) -> tuple[list[FileBlock], list[FileBlock]]:
        """The blocks that hold the mesh's cells, and those of fewer dimensions, which serve only for sets."""
        least = 2 if self.are_plane_cells_in_space else max(highest_dimension(self.blocks), 2)
        blocks = [block for block in self.blocks if len(block.nodes)]
        cells = [block for block in blocks if block.dimension >= least]
        return cells, [block for block in blocks if block.dimension < least]


def highest_dimension(blocks: Iterable[FileBlock]) -> int:
    return max((block.dimension for block in blocks if len(block.nodes)), default=0)


def united(parts: Iterable[tuple[str, Ints]]) -> dict[str, Ints]:
    """Concatenate the parts that have the same name, and leave out empty ones."""
    by_name: dict[str, list[Ints]] = {}
    for name, members in parts:
        if len(members):
            by_name.setdefault(name, []).append(members)
    return {name: np.concatenate(members) for name, members in by_name.items()}


def rows_by_value(values: Ints) -> dict[int, Ints]:
    """The rows at which each distinct value occurs, in increasing order of value."""
    order = np.argsort(values, kind="stable")
    found, firsts = np.unique(values[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, firsts[1:]), strict=False))


def numbered_groups(prefix: str, numbers: Ints) -> dict[str, Ints]:
    """Named groups from a number per row, where 0 means no group."""
    return {f"{prefix}_{number}": rows for number, rows in rows_by_value(numbers).items() if number}


def by_kind(blocks: Iterable[FileBlock]) -> list[list[FileBlock]]:
    """Group the blocks that can be stacked. The supported solids form one group, and so do the supported plane cells.

    That keeps their order.
    """
    found: dict[str | int, list[FileBlock]] = {}
    for block in blocks:
        if len(block.nodes):
            found.setdefault(block.dimension if block.is_supported else block.kind, []).append(block)
    return list(found.values())


def interleaved(placed: list[tuple[FileBlock, Ints]], are_plane_cells_in_space: bool = False) -> list[FileBlock]:
    """Merge each group of `by_kind` into one block, in the file's order. Plane cells in space go with the solids.

    Each block comes with the increasing positions of its rows in the file.
    """
    places = dict(placed)
    groups = by_kind(places)
    if are_plane_cells_in_space:
        cells = [block for block in places if block.is_supported]
        groups = [cells, *(group for group in groups if not group[0].is_supported)]

    def merged(group: list[FileBlock]) -> FileBlock:
        order = np.argsort(np.concatenate([places[block] for block in group]), kind="stable")
        return stacked(group).taken(order, np.argsort(order))

    return [merged(group) if len(group) > 1 else group[0] for group in groups if group]


def stacked(blocks: list[FileBlock]) -> FileBlock:
    """One block from several of the same type, or of any supported types."""
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0] + [len(block.nodes) for block in blocks[:-1]])
    placed = list(zip(blocks, starts, strict=True))
    ids = [block.ids for block in blocks if block.ids is not None]
    is_mixed = any(block.kind == MIXED or block.kind != blocks[0].kind for block in blocks)
    width = max(block.nodes.shape[1] for block in blocks)
    return FileBlock(
        kind=MIXED if is_mixed else blocks[0].kind,
        nodes=one_array([block.nodes for block in blocks], width),
        ids=np.concatenate(ids) if len(ids) == len(blocks) else None,
        groups=united((name, rows + start) for block, start in placed for name, rows in block.groups.items()),
        sides=united((name, rows + [start, 0]) for block, start in placed for name, rows in block.sides.items()),
        tags=united((name, pairs + [start, 0]) for block, start in placed for name, pairs in block.tags.items()),
        mixed_kinds=np.concatenate([block.kind_numbers for block in blocks]) if is_mixed else None,
    )


def tags_from(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Ints]:
    """The `tags` of a block, from arrays that were declared as integers. VTK's own arrays are left out."""
    return {
        name: np.column_stack([np.arange(len(values)), values.astype(np.int64)])
        for name, values in arrays.items()
        if not name.startswith("vtk") and (values.dtype.kind != "f" or (values % 1 == 0).all())
    }
