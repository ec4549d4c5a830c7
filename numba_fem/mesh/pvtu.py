"""VTK's parallel format: a .vtu from each rank, and a .pvtu that lists them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from numba_fem.formats.export import Export
from numba_fem.formats.vtk.cells import CELL_ID, GLOBAL_NODE, NODE_ID
from numba_fem.formats.vtk.writing import write_vtu
from numba_fem.mesh import writing
from numba_fem.mesh.local import Fragment, Local
from numba_fem.mesh.tags import Tags
from numba_fem.runtime.device.communicator import Communicator
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.authorship import bears, xml_signature
from numba_fem.runtime.files.file_sets import mentions, replace_set
from numba_fem.runtime.files.saving import followed, require_place_for
from numba_fem.runtime.host.arrays import Floats

_OF_A_PIECE = "<!-- One rank's piece of a .pvtu of numba-fem. -->\n"


def require_place_for_piece(target: Path, rank: int) -> Path:
    """A file of that name may be replaced only if it is a piece too."""
    index = followed(target)
    piece = index.with_name(f"{index.stem}_{rank}.vtu")
    require_place_for(piece)
    if os.path.exists(piece) and not (bears(piece, _OF_A_PIECE) or mentions(index, f'Source="{piece.name}"')):
        raise InputError(
            f"cannot write {target}: its piece would replace {piece}, which is some other file. Move or delete that, "
            "or choose another name"
        )
    return piece


def write(
    target: Path,
    local: Local,
    communicator: Communicator,
    on_nodes: Mapping[str, Floats],
    on_cells: Mapping[str, Floats],
) -> None:
    """A cell goes with the owner of its first corner."""
    require_place_for(target)
    on_nodes = writing.checked_fields(on_nodes, local.node_count)
    on_cells = writing.checked_fields(on_cells, local.cell_count)
    is_mine = local.cells[:, 0] < local.owned
    cells = local.cells[is_mine]
    cell_data = {name: rows[is_mine] for name, rows in on_cells.items()}
    nodes = distinct(cells)
    data = {name: rows[nodes] for name, rows in on_nodes.items()}
    data[GLOBAL_NODE] = local.node_numbers(nodes).astype(np.int64)
    node_ids, cell_ids = local.tags[:2]
    tags = Tags(None if node_ids is None else node_ids[nodes], None if cell_ids is None else cell_ids[is_mine])
    piece = require_place_for_piece(target, communicator.rank).name if len(cells) else ""
    names = [name for name in communicator.allgather(piece) if name]

    def listing(prefix: str) -> bytes:
        sources = [prefix + name for name in names]
        return _index(sources, {**data, NODE_ID: tags.node_ids}, {**cell_data, CELL_ID: tags.cell_ids})

    def write_piece(path: Path) -> None:
        share = Fragment(local.coordinates(nodes), np.searchsorted(nodes, cells), local.outline)
        share.tags = tags
        write_vtu(path, Export(share, data, cell_data), _OF_A_PIECE)

    replace_set(target, listing, {piece: write_piece} if len(cells) else {}, communicator)


def _index(pieces: list[str], on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]) -> bytes:
    root = Element("VTKFile", type="PUnstructuredGrid", version="0.1", byte_order="LittleEndian")
    grid = SubElement(root, "PUnstructuredGrid", GhostLevel="0")
    SubElement(SubElement(grid, "PPoints"), "PDataArray", type="Float64", Name="Points", NumberOfComponents="3")
    for tag, data in ("PPointData", on_nodes), ("PCellData", on_cells):
        arrays = SubElement(grid, tag)
        for name, rows in ((name, rows) for name, rows in data.items() if rows is not None):
            components = str(rows.shape[1] if rows.ndim > 1 else 1)
            SubElement(arrays, "PDataArray", type=rows.dtype.name.title(), Name=name, NumberOfComponents=components)
    for name in pieces:
        SubElement(grid, "Piece", Source=name)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + xml_signature().encode()
