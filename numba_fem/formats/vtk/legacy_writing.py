"""Writing binary .vtk files of version 5.1, with no sets or labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CELL_TYPES, NODE_COUNTS, WEDGE6
from numba_fem.formats.export import Export
from numba_fem.formats.vtk.cells import CODES
from numba_fem.runtime.files.authorship import signature

_OPENING = "# vtk DataFile Version 5.1\n{title}\nBINARY\nDATASET UNSTRUCTURED_GRID\n"
_CODES = CODES | {WEDGE6: 13}  # the plain wedge, which every reader of this format knows
_TYPE_NAMES = {"float32": "float", "float64": "double", "int64": "vtktypeint64"}


def write_legacy_vtk(path: Path, export: Export) -> None:
    mesh = export.mesh
    numbers = export.solids.numbers
    cells = mesh.cells.astype(np.int64)
    if WEDGE6 in mesh.types:  # VTK before 9.7 turns it the other way
        is_wedge = numbers == CELL_TYPES.index(WEDGE6)
        cells[is_wedge, :6] = cells[is_wedge][:, WEDGE6.mirror]
    counts = NODE_COUNTS[numbers]
    offsets = np.append(0, np.cumsum(counts))
    connectivity = cells[np.arange(mesh.width) < counts[:, None]]
    codes = np.array([_CODES[kind] for kind in CELL_TYPES], np.int32)
    with path.open("wb") as file:
        file.write(_OPENING.format(title=signature() or "numba_fem").encode())
        _array(file, f"POINTS {mesh.node_count} double", mesh.points)
        file.write(f"CELLS {len(offsets)} {len(connectivity)}\n".encode())
        _array(file, "OFFSETS vtktypeint64", offsets)
        _array(file, "CONNECTIVITY vtktypeint64", connectivity)
        _array(file, f"CELL_TYPES {mesh.cell_count}", codes[numbers])
        _fields(file, f"POINT_DATA {mesh.node_count}", export.on_nodes)
        _fields(file, f"CELL_DATA {mesh.cell_count}", export.on_cells)


def _fields(file: BinaryIO, heading: str, fields: Mapping[str, NDArray[Any]]) -> None:
    """A name cannot have a space, so it is escaped as in a URL."""
    if fields:
        file.write(f"{heading}\nFIELD FieldData {len(fields)}\n".encode())
    for name, rows in fields.items():
        _array(file, f"{quote(name)} {rows[0].size} {len(rows)} {_TYPE_NAMES[rows.dtype.name]}", rows)


def _array(file: BinaryIO, heading: str, values: NDArray[Any]) -> None:
    big_endian = values.astype(values.dtype.newbyteorder(">"))
    file.writelines([f"{heading}\n".encode(), big_endian.tobytes(), b"\n"])
