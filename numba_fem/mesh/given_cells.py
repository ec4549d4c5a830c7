"""The forms in which `Mesh` takes its cells: a dict of blocks by type name, an array, or a list of arrays or rows."""

from collections.abc import Mapping, Sized
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements.cell_types import CELL_TYPES, HEX8, HEX20, TET4, TET10, WEDGE6, WEDGE15, filled_out
from numba_fem.formats.counts import require_numberable
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.validity import checked_indices
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError

# What the length of a row means where no type is named. A type that is added to the library does not belong here.
_BY_WIDTH = TET4, WEDGE6, HEX8, TET10, WEDGE15, HEX20
_WIDTHS = [kind.node_count for kind in _BY_WIDTH]
_BY_NAME = {kind.name: kind for kind in CELL_TYPES}

GivenCells = ArrayLike | Mapping[str, ArrayLike] | TypedCells


def checked_cells(cells: GivenCells, node_count: int) -> TypedCells:
    """A copy of the cells with their types, no wider than the largest cell, and with every index in range."""
    if isinstance(cells, TypedCells):
        typed = cells
    elif isinstance(cells, Mapping):
        typed = _from_named_blocks(cells)
    else:
        typed = _typed_by_width(_as_one_array(cells))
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


def _as_one_array(cells: ArrayLike) -> NDArray[Any]:
    blocks = _arrays_in(cells)
    for block in blocks:
        if block.ndim != 2 or block.shape[1] not in _WIDTHS or not sum(map(len, blocks)):
            raise InputError(
                f"cells must have shape (cells, nodes of each) with at least one cell, not {block.shape}; "
                f"the types are {', '.join(kind.name for kind in _BY_WIDTH)}"
            )
    if len(blocks) == 1:
        return blocks[0]
    width = max(block.shape[1] for block in blocks)
    return np.concatenate([filled_out(block, width) for block in blocks if len(block)])


def _typed_by_width(nodes: NDArray[Any]) -> TypedCells:
    """Give each row the smallest type after whose nodes there is only padding.

    No valid cell has its first node again in those places, so this also reads back what `mesh.cells` gives.
    """
    widest = _WIDTHS.index(nodes.shape[1])
    numbers = np.full(len(nodes), widest, np.uint8)
    rows = np.flatnonzero(nodes[:, -1] == nodes[:, 0])
    for smaller in reversed(range(widest)):
        rows = rows[(nodes[rows, _WIDTHS[smaller] :] == nodes[rows, :1]).all(axis=1)]
        numbers[rows] = smaller
    return TypedCells.numbered(nodes, _BY_WIDTH, numbers)
