"""A mesh and its fields as a `meshio.Mesh`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import filled_out
from numba_fem.formats.contents import SHEET_CORNERS, rows_by_value
from numba_fem.formats.export import Export, Rows, runs
from numba_fem.formats.vtk.cells import CELL_ID, NODE_ID
from numba_fem.mesh.copies import first_copies
from numba_fem.mesh.faces import sides_within
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def exported(export: Export) -> Any:
    """The solids come first, a block for each run of one type. The faces of sets follow, a block for each shape."""
    import meshio

    mesh = export.mesh
    point_data = _with_labels(export.on_nodes, NODE_ID, mesh.tags.node_ids)
    cell_data = _with_labels(export.on_cells, CELL_ID, mesh.tags.cell_ids)
    sheets, face_sets = export.sheets()
    solid_rows = [np.arange(run.start, run.stop) for run in runs(export.solids.numbers)]
    sheet_rows = list(rows_by_value(sheets.numbers).values())
    blocks = [export.solids.of_one_type(rows) for rows in solid_rows]
    blocks += [sheets.of_one_type(rows) for rows in sheet_rows]
    owners = solid_rows + [_cells_under(export, sheets, rows) for rows in sheet_rows if cell_data]
    cell_sets = {
        name: _by_block(export.cell_sets.get(name), solid_rows) + _by_block(face_sets.get(name), sheet_rows)
        for name in export.cell_sets | face_sets
    }
    return meshio.Mesh(
        points=mesh.points.copy(),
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
    """meshio 5.3 knows wedge15 in its formats, but refuses to make a block by that name."""
    import meshio

    block = meshio.CellBlock("wedge" if kind == "wedge15" else kind, nodes)
    block.type = kind
    return block


def _cells_under(export: Export, sheets: Rows, rows: Ints) -> Ints:
    """A cell for each of these faces. meshio wants cell data on every block, and a face shows that of its cell."""
    kind, nodes = sheets.of_one_type(rows)
    corners = filled_out(nodes[:, : SHEET_CORNERS[kind]], 4)
    selected = np.zeros(export.mesh.node_count, np.bool_)
    selected[corners] = True
    sides = sides_within(export.mesh.cells, selected)
    both = np.concatenate([sides.corners, corners], dtype=np.int64)
    found = first_copies(both, np.full(len(both), 4))[len(sides) :]
    return np.append(sides.cells, 0)[np.minimum(found, len(sides))]  # a face of no cell, such as a shell, shows cell 0


def _by_block(members: Ints | None, blocks: list[Ints]) -> list[Ints]:
    """Their places within each block, whose rows rise."""
    found: list[Ints] = [np.empty(0, np.int64) for _ in blocks]
    if members is None:
        return found
    members = np.sort(members)
    for number, rows in enumerate(blocks):
        within = members[np.searchsorted(members, rows[0]) : np.searchsorted(members, rows[-1], "right")]
        places = np.searchsorted(rows, within)
        found[number] = places[rows[places] == within]
    return found
