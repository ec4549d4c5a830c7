"""The checks that every mesh passes, so that no kernel reads out of bounds or divides by a zero Jacobian."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements import hex8
from numba_fem.mesh.corners import corner_points
from numba_fem.mesh.grid import Floats, Ints
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.interop import finite_numbers, to_host
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.vec import total

MAX_NODES = 2**31 - 1
MAX_CELLS = 2**29 - 1  # a cell's number and one of its corners share 32 bits

SOUND, BAD_CORNER, MIRRORED, TANGLED = range(4)
_FLAT = 1e-13  # det J over the product of the edge lengths, below which it is rounding noise
_CHUNK = 1024


class Survey(NamedTuple):
    states: NDArray[np.uint8]  # of each cell
    volume: float
    shortest_edge: float


def checked_points(points: ArrayLike) -> Floats:
    array = finite_numbers(points, "points")
    if array.ndim != 2 or array.shape[1] != 3:
        raise InputError(f"points must have shape (nodes, 3), not {array.shape}")
    return array


def checked_cells(cells: ArrayLike, node_count: int) -> NDArray[np.int32]:
    array = to_host(cells)
    if array.ndim != 2 or array.shape[1] != 8 or not len(array):
        raise InputError(f"cells must have shape (cells, 8) with at least one cell, not {array.shape}")
    require_numberable(node_count, len(array))
    checked = np.array(checked_indices(array, node_count, "cell"), np.int32, order="C")
    checked.flags.writeable = False
    return checked


def require_numberable(node_count: int, cell_count: int) -> None:
    if node_count > MAX_NODES or cell_count > MAX_CELLS:
        raise InputError(
            f"{node_count:,} nodes and {cell_count:,} cells are too many to list: "
            f"the limits are {MAX_NODES:,} and {MAX_CELLS:,}"
        )


def checked_indices(indices: NDArray[Any], node_count: int, row_name: str) -> Ints:
    """`row_name` says what a row of `indices` is, for the message."""
    if indices.dtype.kind not in "iu":
        raise InputError(f"each {row_name} must hold integer node indices, not {indices.dtype}")
    if indices.size and (indices.min() < 0 or indices.max() >= node_count):
        where = tuple(np.argwhere((indices < 0) | (indices >= node_count))[0])
        raise InputError(
            f"{row_name} {where[0]} refers to node {indices[where]}, which is out of range: "
            f"the nodes are numbered 0 to {node_count - 1}"
        )
    return indices


def survey(points: Floats, cells: NDArray[np.int32]) -> Survey:
    chunks = -(-len(cells) // _CHUNK)
    states, volumes, shortest = np.empty(len(cells), np.uint8), np.empty(chunks), np.empty(chunks)
    CPU.run(_survey_chunk, chunks, points.reshape(-1), cells.reshape(-1).view(np.uint32), states, volumes, shortest)
    return Survey(states, math.fsum(volumes) * hex8.SLOPE**3, math.sqrt(shortest.min()))


def require_sound(states: NDArray[np.uint8], cell_ids: Ints | None = None) -> None:
    require_untangled(states, cell_ids)
    if states.max() == MIRRORED:
        first, others = named(np.flatnonzero(states == MIRRORED), cell_ids)
        raise InputError(
            f"cell {first} is inverted: det J < 0 throughout, so its corners are the mirror image of VTK order{others}"
        )
    if states.max() == BAD_CORNER:
        first, others = named(np.flatnonzero(states), cell_ids)
        warn(f"cell {first} has det J <= 0 at a corner, so results near it are less accurate{others}")


def require_untangled(states: NDArray[np.uint8], cell_ids: Ints | None) -> None:
    if states.max() == TANGLED:
        first, others = named(np.flatnonzero(states == TANGLED), cell_ids)
        raise InputError(f"cell {first} is inverted or collapsed: det J <= 0 at a quadrature point{others}")


def require_unfolded(cells: NDArray[np.int32], turned: Ints, cell_ids: Ints | None) -> None:
    """A cell pushed through its neighbour looks mirrored too. Turned, the two lie on one side of their face."""
    touched = np.zeros(cells.max() + 1, np.bool_)
    touched[cells[turned]] = True
    near = np.flatnonzero(touched[cells].sum(axis=1) >= 4)
    quads = cells[near][:, hex8.SIDES].reshape(-1, 4)
    from_lowest = np.take_along_axis(quads, (quads.argmin(axis=1)[:, None] + np.arange(4)) % 4, axis=1)
    proper = np.flatnonzero(np.diff(np.sort(quads, axis=1), axis=1).all(axis=1))
    order = proper[np.lexsort(from_lowest[proper].T)]
    twins = np.flatnonzero((from_lowest[order[1:]] == from_lowest[order[:-1]]).all(axis=1))
    folded = np.intersect1d(near[order[np.append(twins, twins + 1)] // 6], turned)
    if len(folded):
        first, others = named(folded, cell_ids)
        raise InputError(f"cell {first} is inverted: it is folded over its neighbour{others}")


def named(cells: Ints, cell_ids: Ints | None) -> tuple[int, str]:
    """For a message: the label of the first of these cells, and a remark that lists others."""
    first, *more = (cells[:6] if cell_ids is None else cell_ids[cells[:6]]).tolist()
    listed = ", ".join(map(str, more)) + (", ..." if len(cells) > 6 else "")
    return first, f" ({len(cells) - 1:,} more: {listed})" if more else ""


@ForEach
def _survey_chunk(chunk: int, points: Array, cells: Array, states: Array, volumes: Array, shortest: Array) -> None:
    volume, least = 0.0, math.inf
    for cell in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, states.size)):
        corners = corner_points((points, cells, cell))
        edges = hex8.edges(corners)
        noise = _FLAT
        for parallel in edges:
            longest = 0.0
            for edge in parallel:
                squared = total(edge * edge)
                longest = max(longest, squared)
                if squared > 0:
                    least = min(least, squared)
            noise *= math.sqrt(longest)
        positive = negative = good_corners = 0
        for determinant in hex8.determinants(hex8.slopes(corners)):
            volume += determinant
            positive += determinant > noise
            negative += determinant < -noise
        for determinant in hex8.determinants(edges):
            good_corners += determinant > noise
        if positive == 8:
            states[cell] = SOUND if good_corners == 8 else BAD_CORNER
        else:
            states[cell] = MIRRORED if negative == 8 else TANGLED
    volumes[chunk], shortest[chunk] = volume, least
