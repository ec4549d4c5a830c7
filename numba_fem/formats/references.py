"""From the numbers by which a file refers to its nodes to their indices."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def resolved(contents: Contents) -> Contents:
    """The same contents, with every node counted from 0."""
    labels = _node_labels(contents)
    look_up = _lookup(labels)

    def indices(numbers: Ints) -> Ints:
        """The index of each node, or -1 where there is no such node."""
        numbers = numbers.astype(np.int64, copy=False)
        found = look_up(numbers)
        found[labels[found] != numbers] = -1
        return found

    def of_block(block: FileBlock) -> FileBlock:
        nodes = indices(block.nodes)
        if nodes.min(initial=0) < 0:
            row, column = np.argwhere(nodes < 0)[0]
            raise _undefined(f"{block.kind} {row if block.ids is None else block.ids[row]}", block.nodes[row, column])
        return replace(block, nodes=nodes)

    def of_set(name: str, members: Ints) -> Ints:
        nodes = indices(members)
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


def _node_labels(contents: Contents) -> Ints:
    """The file's number for each node."""
    count = len(contents.points)
    if not count:
        raise InputError("it has no nodes")
    if contents.first_node is not None or contents.node_ids is None:
        return np.arange(count) + (contents.first_node or 0)
    labels = contents.node_ids.astype(np.int64)
    repeat = first_repeat(labels)
    if repeat is not None:
        raise InputError(f"node {repeat} is defined twice")
    return labels


def _lookup(labels: Ints) -> Callable[[Ints], Ints]:
    """A function from labels to their indices: a table if they are dense, and otherwise a search.

    It gives an arbitrary index for a number that is not a label.
    """
    lowest = int(labels.min())
    span = int(labels.max()) - lowest + 1
    if span <= 8 * len(labels):
        table = np.zeros(span, np.int64)
        table[labels - lowest] = np.arange(len(labels))
        return lambda numbers: table.take(numbers - lowest, mode="clip")
    order = np.argsort(labels)
    ordered = labels[order]
    return lambda numbers: order.take(np.searchsorted(ordered, numbers), mode="clip")
