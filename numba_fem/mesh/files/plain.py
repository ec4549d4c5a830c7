"""The formats that meshio writes for us, with no sets or labels."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from numba_fem.mesh.files.export import Export, runs

_TENSOR = re.compile(rb'AttributeType="Tensor6"(.*?Dimensions="\d+ 6)"')


def write_legacy_vtk(path: Path, export: Export) -> None:
    fields = export.on_nodes, export.on_cells
    _write(path, "vtk", export, *({quote(name): rows for name, rows in each.items()} for each in fields))


def write_xdmf(path: Path, export: Export) -> None:
    def shaped(fields: Mapping[str, Any]) -> dict[str, Any]:
        usual = (), (1,), (2,), (3,), (6,), (9,)
        return {name: rows if rows.shape[1:] in usual else rows[:, :, None] for name, rows in fields.items()}

    _write(path, "xdmf", export, shaped(export.on_nodes), shaped(export.on_cells))
    # A Tensor6 is xx xy xz yy yz zz, so a viewer would take our stress components for others.
    path.write_bytes(_TENSOR.sub(rb'AttributeType="Matrix"\1 1"', path.read_bytes()))


def _write(path: Path, form: str, export: Export, on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]) -> None:
    import meshio

    blocks = runs(export.solids.numbers)
    by_block = {name: [rows[block] for block in blocks] for name, rows in on_cells.items()}
    contents = meshio.Mesh(export.mesh.points, list(map(export.solids.of_one_type, blocks)), dict(on_nodes), by_block)
    meshio.write(path, contents, form)
