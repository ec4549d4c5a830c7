"""What a reader finds in a file: points, and blocks of cells of any type."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from numba_fem.mesh.grid import Floats, Ints

_DIMENSIONS = {"vertex": 0, "line": 1, "triangle": 2, "quad": 2, "polygon": 2}


@dataclass
class Block:
    """Cells of one type, which has meshio's name. The nodes of a type that meshes can hold are in VTK's order."""

    kind: str
    nodes: Ints  # (cells, nodes of each)
    ids: Ints | None = None
    groups: dict[str, Ints] = field(default_factory=dict)  # rows
    sides: dict[str, Ints] = field(default_factory=dict)  # (faces, 2): a row, and one of its sides

    @property
    def dimension(self) -> int:
        return _DIMENSIONS.get(self.kind.rstrip("0123456789"), 3)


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


def first_copies(nodes: Ints) -> Ints:
    """For each row, the first row that has the same nodes in any order."""
    mixed = (nodes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    hashes = (mixed * mixed).sum(axis=1)  # sorting whole rows is slow, so only those with equal hashes are
    order = np.argsort(hashes)
    equal = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
    suspects = np.union1d(order[equal], order[equal + 1])
    rows = np.sort(nodes[suspects], axis=1)
    order = np.lexsort(rows.T)
    is_new = np.ones(len(rows), np.bool_)
    is_new[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    firsts = np.arange(len(nodes))
    firsts[suspects[order]] = suspects[order[is_new]][np.cumsum(is_new) - 1]
    return firsts


def without_copies(block: Block) -> Block:
    """A cell that is listed again is kept once, in the groups of all its copies."""
    firsts = first_copies(block.nodes)
    is_kept = firsts == np.arange(len(firsts))
    rows = (np.cumsum(is_kept) - 1)[firsts]
    groups = {name: rows[members] for name, members in block.groups.items()}
    return Block(block.kind, block.nodes[is_kept], None if block.ids is None else block.ids[is_kept], groups)


def stacked(blocks: list[Block]) -> Block:
    """One block from several of the same type."""
    if len(blocks) == 1:
        return blocks[0]
    placed = list(zip(blocks, np.cumsum([0] + [len(block.nodes) for block in blocks[:-1]]), strict=True))
    ids = [block.ids for block in blocks if block.ids is not None]
    return Block(
        blocks[0].kind,
        np.concatenate([block.nodes for block in blocks]),
        np.concatenate(ids) if len(ids) == len(blocks) else None,
        united((name, rows + start) for block, start in placed for name, rows in block.groups.items()),
        united((name, rows + [start, 0]) for block, start in placed for name, rows in block.sides.items()),
    )
