"""The forms in which `Mesh` takes its cells: a dict of blocks by type name, an array, or a list of arrays or rows."""

from collections.abc import Mapping, Sized
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements.cell_types import (
    CELL_TYPES,
    PLANE_TYPES,
    SOLID_TYPES,
    CellType,
    filled_out,
)
from numba_fem.formats.counts import require_numberable
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.validity import checked_indices
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError

# What the length of a row means where no type is named, by the number of coordinates.
_BY_WIDTH = {
    dimension: tuple(sorted(kinds, key=lambda kind: kind.node_count))
    for dimension, kinds in ((2, PLANE_TYPES), (3, SOLID_TYPES))
}
_BY_NAME = {kind.name: kind for kind in CELL_TYPES}

GivenCells = ArrayLike | Mapping[str, ArrayLike] | TypedCells


def checked_cells(cells: GivenCells, node_count: int, dimension: int = 3) -> TypedCells:
    """A copy of the cells with their types, no wider than the largest cell, and with every index in range."""
    if isinstance(cells, TypedCells):
        typed = cells
    elif isinstance(cells, Mapping):
        typed = _from_named_blocks(cells)
    else:
        typed = _typed_by_width(_as_one_array(cells, _BY_WIDTH[dimension]), _BY_WIDTH[dimension])
    solids = [kind.name for kind in typed.types if kind.dimension > dimension]
    if solids:
        raise InputError(f"{solids[0]} cells need points of shape (nodes, 3), but these have two coordinates")
    require_numberable(node_count, len(typed), typed.nodes.shape[1])
    checked_indices(typed.nodes, node_count, "cell")
    return typed.as_int32()


def _from_named_blocks(blocks: Mapping[str, ArrayLike]) -> TypedCells:
    parts = []
    for name, given in blocks.items():
        if name not in _BY_NAME:
            raise InputError(f"there is no cell type {name!r}; the types are {', '.join(_BY_NAME)}")
        kind = _BY_NAME[name]
        expected = f"the {name} cells must have shape (cells, {kind.node_count})"
        for rows in _arrays_in(given):
            if rows.shape[:1] == (0,):
                continue
            if rows.ndim != 2 or rows.shape[1] != kind.node_count:
                raise InputError(f"{expected}, not {rows.shape}")
            if rows.dtype.kind not in "iu":
                raise InputError(f"the {name} cells must hold integer node indices, not {rows.dtype}")
            parts.append(TypedCells.of_type(kind, rows.astype(np.int64) if rows.dtype == np.uint64 else rows))
    if not parts:
        raise InputError('cells must have at least one cell, as in {"tet4": [[0, 1, 2, 3]]}')
    return TypedCells.concatenated(parts)


def _arrays_in(cells: Any) -> list[NDArray[Any]]:
    """An array itself, the arrays in a list, or the runs of equally long rows in a list."""
    if not isinstance(cells, list | tuple) or not cells:
        return [to_host(cells)]
    if to_host(cells[0]).ndim == 2:
        return [to_host(block) for block in cells]
    runs = groupby(cells, lambda row: len(row) if isinstance(row, Sized) else 0)
    return [to_host(list(rows)) for _, rows in runs]


def _as_one_array(cells: ArrayLike, kinds: tuple[CellType, ...]) -> NDArray[Any]:
    blocks = _arrays_in(cells)
    for block in blocks:
        if block.ndim != 2 or block.shape[1] not in [kind.node_count for kind in kinds] or not sum(map(len, blocks)):
            raise InputError(
                f"cells must have shape (cells, nodes of each) with at least one cell, not {block.shape}; "
                f"with {kinds[0].dimension} coordinates per point, the types are {', '.join(map(str, kinds))}"
                + (". For triangles in a plane, give points[:, :2]" if block.shape[1:] == (3,) else "")
            )
    if len(blocks) == 1:
        return blocks[0]
    width = max(block.shape[1] for block in blocks)
    return np.concatenate([filled_out(block, width) for block in blocks if len(block)])


def _typed_by_width(nodes: NDArray[Any], kinds: tuple[CellType, ...]) -> TypedCells:
    """Give each row the smallest type after whose nodes there is only padding.

    No valid cell has its first node again in those places, so this also reads back what `mesh.cells` gives.
    """
    widths = [kind.node_count for kind in kinds]
    widest = widths.index(nodes.shape[1])
    numbers = np.full(len(nodes), widest, np.uint8)
    rows = np.flatnonzero(nodes[:, -1] == nodes[:, 0])
    for smaller in reversed(range(widest)):
        rows = rows[(nodes[rows, widths[smaller] :] == nodes[rows, :1]).all(axis=1)]
        numbers[rows] = smaller
    return TypedCells.numbered(nodes, kinds, numbers)
