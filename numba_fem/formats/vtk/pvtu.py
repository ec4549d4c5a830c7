"""VTK's parallel format: a .vtu from each rank, and a .pvtu that lists them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from numba_fem.formats.export import Export
from numba_fem.formats.vtk.cells import CELL_ID, NODE_ID
from numba_fem.formats.vtk.writing import write_vtu
from numba_fem.runtime.device.communicator import Communicator
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.authorship import bears, xml_signature
from numba_fem.runtime.files.file_sets import mentions, replace_set
from numba_fem.runtime.files.saving import followed, require_place_for

_PIECE_COMMENT = "<!-- One rank's piece of a .pvtu of numba-fem. -->\n"


def require_place_for_piece(target: Path, rank: int) -> Path:
    """The path of a rank's piece. An existing file there may be replaced only if it is a piece too."""
    index = followed(target)
    piece = index.with_name(f"{index.stem}_{rank}.vtu")
    require_place_for(piece)
    if os.path.exists(piece) and not (bears(piece, _PIECE_COMMENT) or mentions(index, f'Source="{piece.name}"')):
        raise InputError(
            f"cannot write {target}: its piece would replace {piece}, which is some other file. Move or delete that, "
            "or choose another name"
        )
    return piece


def write_pvtu(target: Path, piece: Export, communicator: Communicator) -> None:
    """Every rank calls this with its own piece. A piece without cells gets no file."""
    name = require_place_for_piece(target, communicator.rank).name if piece.cell_count else ""
    names = [other for other in communicator.allgather(name) if other]
    piece = piece.for_viewers()
    on_nodes = {**piece.on_nodes, NODE_ID: piece.node_ids}
    on_cells = {**piece.on_cells, CELL_ID: piece.cell_ids}

    def listing(prefix: str) -> bytes:
        return _index([prefix + source for source in names], on_nodes, on_cells)

    def write_piece(path: Path) -> None:
        write_vtu(path, piece, _PIECE_COMMENT)

    replace_set(target, listing, {name: write_piece} if name else {}, communicator)


def _index(pieces: list[str], on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]) -> bytes:
    root = Element("VTKFile", type="PUnstructuredGrid", version="0.1", byte_order="LittleEndian")
    grid = SubElement(root, "PUnstructuredGrid", GhostLevel="0")
    SubElement(SubElement(grid, "PPoints"), "PDataArray", type="Float64", Name="Points", NumberOfComponents="3")
    for tag, data in ("PPointData", on_nodes), ("PCellData", on_cells):
        arrays = SubElement(grid, tag)
        for name, rows in data.items():
            if rows is None:
                continue
            components = str(rows.shape[1] if rows.ndim > 1 else 1)
            SubElement(arrays, "PDataArray", type=rows.dtype.name.title(), Name=name, NumberOfComponents=components)
    for name in pieces:
        SubElement(grid, "Piece", Source=name)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + xml_signature().encode()
