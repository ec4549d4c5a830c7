"""From the numbers by which a file refers to its nodes to their indices."""

from dataclasses import replace

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def resolved(contents: Contents) -> Contents:
    """The same contents, with every node counted from 0."""
    lookup = _NodeLookup(contents)

    def of_block(block: FileBlock) -> FileBlock:
        nodes = lookup.indices(block.nodes)
        if nodes.min(initial=0) < 0:
            row, column = np.argwhere(nodes < 0)[0]
            raise _undefined(f"{block.kind} {row if block.ids is None else block.ids[row]}", block.nodes[row, column])
        return replace(block, nodes=nodes)

    def of_set(name: str, members: Ints) -> Ints:
        nodes = lookup.indices(members)
        if nodes.min(initial=0) < 0:
            raise _undefined(f"set {name!r}", members[nodes < 0][0])
        return nodes

    return replace(
        contents,
        first_node=0,
        blocks=[of_block(block) for block in contents.blocks if len(block.nodes)],
        node_sets={name: of_set(name, members) for name, members in contents.node_sets.items()},
        face_sets={name: of_set(name, members) for name, members in contents.face_sets.items()},
    )


def first_repeat(labels: Ints) -> int | None:
    ordered = np.sort(labels)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    return int(repeats[0]) if len(repeats) else None


def _undefined(owner: str, node: int) -> InputError:
    return InputError(f"{owner} refers to node {node}, which the file does not define")


class _NodeLookup:
    """A map from a file's node numbers to indices: a table if the numbers are dense, and otherwise a search."""

    def __init__(self, contents: Contents) -> None:
        count = len(contents.points)
        if not count:
            raise InputError("it has no nodes")
        if contents.first_node is None and contents.node_ids is not None:
            self._labels = contents.node_ids.astype(np.int64)
            repeat = first_repeat(self._labels)
            if repeat is not None:
                raise InputError(f"node {repeat} is defined twice")
        else:
            self._labels = np.arange(count) + (contents.first_node or 0)
        self._lowest = int(self._labels.min())
        self._table = None
        span = int(self._labels.max()) - self._lowest + 1
        if span <= 8 * count:
            self._table = np.zeros(span, np.int64)
            self._table[self._labels - self._lowest] = np.arange(count)
        else:
            self._order = np.argsort(self._labels)
            self._ordered = self._labels[self._order]

    def indices(self, numbers: Ints) -> Ints:
        """The index of each node, or -1 where there is no such node."""
        numbers = numbers.astype(np.int64, copy=False)
        if self._table is None:
            found = self._order.take(np.searchsorted(self._ordered, numbers), mode="clip")
        else:
            found = self._table.take(numbers - self._lowest, mode="clip")
        found[self._labels[found] != numbers] = -1
        return found
