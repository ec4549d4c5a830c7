"""A mesh and its fields as a `meshio.Mesh`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import rows_by_value
from numba_fem.formats.export import Export, runs
from numba_fem.formats.vtk.cells import CELL_ID, NODE_ID
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def write_meshio(export: Export, cells_of_faces: Ints | None) -> Any:
    """The cells come first, with a block per run of one type. The faces of sets follow, with a block per shape.

    meshio wants cell data on every block, so a face shows that of its cell. If `has_cell_data`, `cells_of_faces` must
    give that cell for each of `export.distinct_faces`.
    """
    import meshio

    point_data = _with_labels(export.on_nodes, NODE_ID, export.node_ids)
    cell_data = _with_labels(export.on_cells, CELL_ID, export.cell_ids)
    sheets, face_sets = export.sheets()
    solid_rows = [np.arange(run.start, run.stop) for run in runs(export.solids.type_indices)]
    sheet_rows = list(rows_by_value(sheets.type_indices).values())
    blocks = [export.solids.of_one_type(rows) for rows in solid_rows]
    blocks += [sheets.of_one_type(rows) for rows in sheet_rows]
    owners = list(solid_rows)
    if cells_of_faces is not None:
        owners += [cells_of_faces[rows] for rows in sheet_rows]
    cell_sets = {
        name: _by_block(export.cell_sets.get(name), solid_rows) + _by_block(face_sets.get(name), sheet_rows)
        for name in export.cell_sets | face_sets
    }
    return meshio.Mesh(
        points=export.points.copy(),
        cells=[_cell_block(kind, nodes.astype(np.int64)) for kind, nodes in blocks],
        point_data={name: np.array(values) for name, values in point_data.items()},
        cell_data={name: [values[cells] for cells in owners] for name, values in cell_data.items()},
        point_sets={name: nodes.copy() for name, nodes in export.node_sets.items()},
        cell_sets=cell_sets,
    )


def _with_labels(fields: Mapping[str, NDArray[Any]], name: str, labels: Ints | None) -> dict[str, NDArray[Any]]:
    if labels is None:
        return dict(fields)
    if name in fields and not np.array_equal(fields[name], labels):
        raise InputError(f"a field cannot be named {name!r}, which is kept for the mesh's labels")
    return {**fields, name: labels}


def _cell_block(kind: str, nodes: Ints) -> Any:
    """meshio 5.3 knows wedge15 and pyramid13 in its formats, but refuses to make a block by those names."""
    import meshio

    block = meshio.CellBlock({"wedge15": "wedge", "pyramid13": "pyramid"}.get(kind, kind), nodes)
    block.type = kind
    return block


def has_cell_data(export: Export) -> bool:
    return bool(export.on_cells) or export.cell_ids is not None


def _by_block(members: Ints | None, blocks: list[Ints]) -> list[Ints]:
    """The positions of a set's members within each block. A block's rows must be in increasing order."""
    found: list[Ints] = [np.empty(0, np.int64) for _ in blocks]
    if members is None:
        return found
    members = np.sort(members)
    for number, rows in enumerate(blocks):
        within = members[np.searchsorted(members, rows[0]) : np.searchsorted(members, rows[-1], "right")]
        places = np.searchsorted(rows, within)
        found[number] = places[rows[places] == within]
    return found
