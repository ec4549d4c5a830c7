"""Reading one field of cells from a .vtu or .vtk file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.vtk.arrays import VtkDocument
from numba_fem.formats.vtk.legacy import read_legacy_field
from numba_fem.formats.vtk.reading import declared_counts, listed_points
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def read_cell_field(source: Path, names: Sequence[str]) -> tuple[Floats, NDArray[Any]]:
    """The points, and the values of the first of `names` that the file has."""
    read = read_legacy_field if source.suffix.lower() == ".vtk" else _read_xml_field
    found = read(source, names)
    if found is None:
        raise InputError("it has no cell field " + " or ".join(f'"{name}"' for name in names))
    return found


def _read_xml_field(source: Path, names: Sequence[str]) -> tuple[Floats, NDArray[Any]] | None:
    document = VtkDocument(source)
    pieces = {piece: declared_counts(piece) for piece in document.root.findall("UnstructuredGrid/Piece")}
    for name in names:
        arrays = {piece: piece.find(f"CellData/DataArray[@Name='{name}']") for piece in pieces}
        if any(array is not None for array in arrays.values()):
            parts = [
                (listed_points(document, piece, nodes), document.array(arrays[piece], cells, name))
                for piece, (nodes, cells) in pieces.items()
            ]
            points, values = map(np.concatenate, zip(*parts, strict=True))
            return points, values
    return None
