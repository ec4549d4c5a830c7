"""What a reader finds in a file: points, and blocks of cells of any type."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from numba_fem.formats.solids import SOLIDS, one_array
from numba_fem.mesh.copies import first_copies
from numba_fem.runtime.host.arrays import Floats, Ints

MIXED = "cell"  # the kind of a block that has several of the supported solids
SHEET_CORNERS = {"triangle": 3, "triangle6": 3, "quad": 4, "quad8": 4, "quad9": 4}  # those that can be a cell's side

_DIMENSIONS = {"vertex": 0, "line": 1, "triangle": 2, "quad": 2, "polygon": 2}


@dataclass(eq=False)
class Block:
    """Cells of one type, which has meshio's name. The nodes of a type that meshes can hold are in a mesh's order."""

    kind: str
    nodes: Ints  # (cells, nodes of each)
    ids: Ints | None = None
    groups: dict[str, Ints] = field(default_factory=dict)  # rows
    sides: dict[str, Ints] = field(default_factory=dict)  # (faces, 2): a row, and one of its sides
    own_counts: Ints | None = None  # in a mixed block, whose short rows repeat their first node: the nodes of each
    tags: dict[str, Ints] = field(default_factory=dict)  # (entries, 2): a row, and its value in an array of integers

    @property
    def dimension(self) -> int:
        return _DIMENSIONS.get(self.kind.rstrip("0123456789"), 3)

    @property
    def is_supported_solid(self) -> bool:
        return self.kind in SOLIDS or self.kind == MIXED

    @property
    def node_counts(self) -> Ints:
        return np.full(len(self.nodes), self.nodes.shape[1]) if self.own_counts is None else self.own_counts

    def taken(self, rows: Ints, new_rows: Ints) -> "Block":
        """Those rows. `new_rows` says where the members of its groups go."""
        ids, counts = (None if values is None else values[rows] for values in (self.ids, self.own_counts))
        groups = {name: new_rows[members] for name, members in self.groups.items()}
        tags = {name: np.column_stack([new_rows[pairs[:, 0]], pairs[:, 1]]) for name, pairs in self.tags.items()}
        return Block(self.kind, self.nodes[rows], ids, groups, own_counts=counts, tags=tags)


@dataclass
class Contents:
    points: Floats
    blocks: list[Block]
    node_ids: Ints | None = None
    first_node: int | None = 0  # the number from which blocks and sets count nodes; None if they use `node_ids`
    node_sets: dict[str, Ints] = field(default_factory=dict)
    face_sets: dict[str, Ints] = field(default_factory=dict)


def united(parts: Iterable[tuple[str, Ints]]) -> dict[str, Ints]:
    """Joins the parts that have the same name, and leaves out empty ones."""
    by_name: dict[str, list[Ints]] = {}
    for name, members in parts:
        if len(members):
            by_name.setdefault(name, []).append(members)
    return {name: np.concatenate(members) for name, members in by_name.items()}


def rows_by_value(values: Ints) -> dict[int, Ints]:
    order = np.argsort(values, kind="stable")
    found, firsts = np.unique(values[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, firsts[1:]), strict=False))


def numbered_groups(prefix: str, numbers: Ints) -> dict[str, Ints]:
    """From a number for each row, where 0 is no group."""
    return {f"{prefix}_{number}": rows for number, rows in rows_by_value(numbers).items() if number}


def without_copies(block: Block) -> Block:
    """A cell that is listed again is kept once, in the groups of all its copies."""
    counts = block.node_counts
    rows = np.arange(len(counts))
    firsts = first_copies(block.nodes.astype(np.int64, copy=False), counts)
    firsts = np.where(counts[firsts] == counts, firsts, rows)  # a cell of another type is no mere copy
    is_kept = firsts == rows
    return block.taken(np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1)[firsts])


def by_kind(blocks: Iterable[Block]) -> list[list[Block]]:
    """Those that can be stacked. The supported solids are together, so that they keep their order."""
    found: dict[str, list[Block]] = {}
    for block in blocks:
        found.setdefault(MIXED if block.is_supported_solid else block.kind, []).append(block)
    return list(found.values())


def interleaved(placed: list[tuple[Block, Ints]]) -> list[Block]:
    """From blocks with the rising places of their rows in the file. The supported solids become one, in that order."""
    solids = [(block, places) for block, places in placed if block.is_supported_solid]
    if len(solids) < 2:
        return [block for block, _ in placed]
    order = np.argsort(np.concatenate([places for _, places in solids]), kind="stable")
    solid = stacked([block for block, _ in solids]).taken(order, np.argsort(order))
    return [solid, *(block for block, _ in placed if not block.is_supported_solid)]


def stacked(blocks: list[Block]) -> Block:
    """One block from several of the same type, or of any supported solids."""
    if len(blocks) == 1:
        return blocks[0]
    placed = list(zip(blocks, np.cumsum([0] + [len(block.nodes) for block in blocks[:-1]]), strict=True))
    ids = [block.ids for block in blocks if block.ids is not None]
    is_mixed = any(block.kind == MIXED or block.kind != blocks[0].kind for block in blocks)
    return Block(
        kind=MIXED if is_mixed else blocks[0].kind,
        nodes=one_array([block.nodes for block in blocks]),
        ids=np.concatenate(ids) if len(ids) == len(blocks) else None,
        groups=united((name, rows + start) for block, start in placed for name, rows in block.groups.items()),
        sides=united((name, rows + [start, 0]) for block, start in placed for name, rows in block.sides.items()),
        own_counts=np.concatenate([block.node_counts for block in blocks]) if is_mixed else None,
        tags=united((name, pairs + [start, 0]) for block, start in placed for name, pairs in block.tags.items()),
    )
