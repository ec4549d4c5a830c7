"""The checks that every mesh passes, so that no kernel reads out of bounds or divides by a zero Jacobian."""

import math
from collections.abc import Callable, Sized
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements.cell_types import (
    CELL_TYPES,
    CORNER_COUNTS,
    HEX8,
    IS_QUADRATIC,
    MOST_SIDES,
    NODE_COUNTS,
    filled_out,
    side_nodes,
    type_numbers,
)
from numba_fem.mesh.copies import first_copies
from numba_fem.mesh.survey import BAD_CORNER, MIRRORED, TANGLED
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats, Ints

MAX_NODES = 2**31 - 1
MAX_CELLS = 2**29 - 1  # of eight nodes or fewer: a place in the flat cells has 32 bits


def checked_points(points: ArrayLike) -> Floats:
    array = finite_numbers(points, "points")
    if array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"points must have shape (nodes, 3), not {array.shape}")
    return array


def checked_cells(cells: ArrayLike, node_count: int) -> NDArray[np.int32]:
    """From an array, or a list of arrays or of rows that may differ in width. It is no wider than its largest cell."""
    is_list = isinstance(cells, list | tuple) and len(cells) > 0
    blocks = _blocks_of(cells) if is_list else [to_host(cells)]
    for block in blocks:
        if block.ndim != 2 or block.shape[1] not in NODE_COUNTS or not sum(map(len, blocks)):
            raise InputError(
                f"cells must have shape (cells, nodes of each) with at least one cell, not {block.shape}; "
                f"the types are {', '.join(kind.name for kind in CELL_TYPES)}"
            )
    width = max(block.shape[1] for block in blocks)
    array = blocks[0] if len(blocks) == 1 else np.concatenate([filled_out(b, width) for b in blocks if len(b)])
    require_numberable(node_count, len(array), width)
    needed = NODE_COUNTS[type_numbers(checked_indices(array, node_count, "cell")).max()]
    checked = np.array(array[:, :needed], np.int32, order="C")
    checked.flags.writeable = False
    return checked


def _blocks_of(cells: Any) -> list[NDArray[Any]]:
    if to_host(cells[0]).ndim == 2:
        return [to_host(block) for block in cells]
    return [to_host(list(rows)) for _, rows in groupby(cells, lambda row: len(row) if isinstance(row, Sized) else 0)]


def require_numberable(node_count: int, cell_count: int, width: int = 8) -> None:
    most_cells = MAX_CELLS * 8 // max(width, 8)
    if node_count > MAX_NODES or cell_count > most_cells:
        raise InputError(
            f"{node_count:,} nodes and {cell_count:,} cells are too many to list: "
            f"the limits are {MAX_NODES:,} and {most_cells:,}"
        )


def checked_indices(indices: NDArray[Any], node_count: int, row_name: str) -> Ints:
    """`row_name` says what a row of `indices` is, for the message."""
    if indices.dtype.kind not in "iu":
        raise InputError(f"{row_name} 0 must hold integer node indices, not {indices.dtype}")
    if indices.size and (indices.min() < 0 or indices.max() >= node_count):
        where = tuple(np.argwhere((indices < 0) | (indices >= node_count))[0])
        raise InputError(
            f"{row_name} {where[0]} refers to node {indices[where]}, which is out of range: "
            f"the nodes are numbered 0 to {node_count - 1}"
        )
    return indices


def require_listed_once(cells: NDArray[np.int32], cell_ids: Ints | None) -> None:
    """Two cells on the same corners would double the stiffness and the mass there."""
    firsts = first_copies(cells, CORNER_COUNTS[type_numbers(cells)])
    copies = np.flatnonzero(firsts != np.arange(len(cells)))
    if len(copies):
        copy, others = named(copies, cell_ids)
        original, _ = named(firsts[copies[:1]], cell_ids)
        raise InputError(
            f"cell {copy} has the same corners as cell {original}, so one cell is listed twice and would count "
            f"double: remove the copy{others}"
        )


def require_sound(points: Floats, cells: NDArray[np.int32], states: NDArray[np.uint8], cell_ids: Ints | None) -> None:
    require_untangled(points, cells, states, cell_ids)
    if states.max() == MIRRORED:
        first, others = located(points, cells, np.flatnonzero(states == MIRRORED), cell_ids)
        raise InputError(
            f"cell {first} is inverted: det J < 0 throughout, so its corners are the mirror image of VTK order{others}"
        )
    if states.max() == BAD_CORNER:
        first, others = located(points, cells, np.flatnonzero(states), cell_ids)
        warn(f"cell {first} has det J <= 0 at a corner, so results near it are less accurate{others}")


def has_collapsed_hex8(cells: NDArray[np.int32], states: NDArray[np.uint8]) -> bool:
    """Whether one has the same node at both ends of an edge, and so a corner with det J = 0."""
    if not states.any() or cells.shape[1] < HEX8.node_count:
        return False
    doubtful = cells[states > 0]
    ends = doubtful[type_numbers(doubtful) == CELL_TYPES.index(HEX8)][:, HEX8.edges]
    return bool((ends[..., 0] == ends[..., 1]).any())


def warn_of_mixed_orders(cells: NDArray[np.int32], labels: Callable[[Ints], Ints]) -> None:
    """For a mesh with both linear and quadratic cells."""
    is_linear = ~IS_QUADRATIC[type_numbers(cells)]
    is_touched = np.zeros(cells.max() + 1, np.bool_)
    is_touched[cells[is_linear]] = True
    touching = np.flatnonzero(~is_linear)[is_touched[cells[~is_linear, :8]].sum(axis=1) >= 3]
    if len(touching):
        first, others = named(labels(touching), None)
        warn(
            f"the quadratic cell {first} meets linear cells, so a gap can open at its midside nodes{others}; "
            'formulation="auto" closes it'
        )


def require_untangled(
    points: Floats, cells: NDArray[np.int32], states: NDArray[np.uint8], cell_ids: Ints | None
) -> None:
    if states.max() == TANGLED:
        first, others = located(points, cells, np.flatnonzero(states == TANGLED), cell_ids)
        raise InputError(f"cell {first} is inverted or collapsed: det J <= 0 at a quadrature point{others}")


def require_unfolded(points: Floats, cells: NDArray[np.int32], turned: Ints, cell_ids: Ints | None) -> None:
    if len(found := folded(cells, turned)):
        first, others = located(points, cells, found, cell_ids)
        raise InputError(f"cell {first} is inverted: it is folded over its neighbour{others}")


def folded(cells: NDArray[np.int32], turned: Ints) -> Ints:
    """A cell pushed through its neighbour looks mirrored too. Turned, the two lie on one side of their face."""
    touched = np.zeros(cells.max() + 1, np.bool_)
    touched[cells[turned]] = True
    near = np.flatnonzero(touched[cells].sum(axis=1) >= 3).repeat(MOST_SIDES)
    quads = side_nodes(cells[near], np.arange(len(near)) % MOST_SIDES)[:, :4]
    sizes = 4 - (quads[:, 3:] == quads[:, :1])
    from_lowest = np.take_along_axis(quads, (quads.argmin(axis=1)[:, None] + np.arange(4)) % sizes, axis=1)
    proper = np.flatnonzero(np.count_nonzero(np.diff(np.sort(quads, axis=1), axis=1), axis=1) == sizes[:, 0] - 1)
    order = proper[np.lexsort(from_lowest[proper].T)]
    twins = np.flatnonzero((from_lowest[order[1:]] == from_lowest[order[:-1]]).all(axis=1))
    return np.intersect1d(near[order[np.append(twins, twins + 1)]], turned)


def named(cells: Ints, cell_ids: Ints | None) -> tuple[int, str]:
    """For a message: the label of the first of these cells, and a remark that lists others."""
    first, *more = (cells[:6] if cell_ids is None else cell_ids[cells[:6]]).tolist()
    listed = ", ".join(map(str, more)) + (", ..." if len(cells) > 6 else "")
    return first, f" ({len(cells) - 1:,} more: {listed})" if more else ""


def located(points: Floats, cells: NDArray[Any], chosen: Ints, cell_ids: Ints | None) -> tuple[int, str]:
    """As `named`, with a remark that first says where that cell is."""
    first, others = named(chosen, cell_ids)
    return first, f"; its centre is at {centre_of(points, cells[chosen[0]])}{others}"


def centre_of(points: Floats, cell: NDArray[Any]) -> str:
    """For a message: the mean of its nodes, to a hundredth of its size."""
    nodes = points[np.unique(cell)]
    size = float(np.ptp(nodes, axis=0).max())
    decimals = 2 - math.floor(math.log10(size)) if 0 < size < math.inf else 15
    coordinates = (round(value, decimals) + 0.0 for value in nodes.mean(axis=0).tolist())
    return f"({', '.join(f'{value:.15g}' for value in coordinates)})"
