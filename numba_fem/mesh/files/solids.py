"""A file's blocks of cells as typed cells."""

from dataclasses import replace

import numpy as np

from numba_fem.elements.cell_types import CELL_TYPES
from numba_fem.formats.contents import Contents, FileBlock, stacked
from numba_fem.formats.solids import CELL_NAMES
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.copies import first_copies
from numba_fem.runtime.host.arrays import Ints

_BY_NAME = {kind.name: kind for kind in CELL_TYPES}
TYPE_OF_KIND = {kind: _BY_NAME[name] for kind, name in CELL_NAMES.items()}  # by the names that `formats` uses


def cells_of_block(block: FileBlock) -> TypedCells:
    """The cells of a supported block, which must not be empty."""
    return TypedCells.numbered(block.nodes, list(TYPE_OF_KIND.values()), block.kind_numbers)


def without_copies(contents: Contents) -> tuple[Contents, Ints | slice]:
    """Where the format may list a cell again, keep it once, in the groups of all its copies.

    Also gives the rows that are kept, counted through all blocks of cells.
    """
    if not contents.has_copies:
        return contents, slice(None)
    blocks, others = contents.cells_and_others()
    if not blocks or not all(block.is_supported for block in blocks):  # the mesh is refused later, with the cause
        return contents, slice(None)
    block = stacked(blocks)
    cells = cells_of_block(block)
    rows = np.arange(len(cells))
    firsts = first_copies(cells.nodes.astype(np.int64, copy=False), cells.per_cell(lambda kind: kind.node_count))
    firsts = np.where(cells.type_indices[firsts] == cells.type_indices, firsts, rows)  # another type is no mere copy

    is_kept = firsts == rows
    kept = np.flatnonzero(is_kept)
    volume = block.taken(kept, new_rows=(np.cumsum(is_kept) - 1)[firsts])
    return replace(contents, blocks=[*others, volume], has_copies=False), kept
