"""A mesh from the contents of a file."""

import numpy as np

from numba_fem.elements.cell_types import filled_out
from numba_fem.formats.contents import SHEET_CORNERS, Contents, FileBlock, stacked, united
from numba_fem.formats.references import first_repeat, resolved
from numba_fem.formats.solids import unsupported
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import side_corner_counts
from numba_fem.mesh.files.regions import regions_of
from numba_fem.mesh.files.solids import cells_of_block
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented, reoriented_sides, turned
from numba_fem.mesh.tags import checked_tags
from numba_fem.mesh.validity import named
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Ints


def built(contents: Contents, source: str) -> Mesh:
    """Check what a reader found, and make a mesh of it. Warnings name the `source`."""
    _require_supported_solids([block for block in contents.blocks if len(block.nodes)])
    contents = resolved(contents)
    points = contents.points
    volume = stacked([block for block in contents.blocks if block.dimension == 3])
    node_ids = _usable(contents.node_ids, "node", source)
    cell_ids = _usable(volume.ids, "cell", source)
    if not np.isfinite(points).all():
        first, others = named(np.flatnonzero(~np.isfinite(points).all(axis=1)), node_ids)
        raise InputError(f"node {first} has a coordinate that is NaN or infinite{others}")

    listed = cells_of_block(volume)
    if contents.is_mirrored:
        listed = turned(listed, np.arange(len(listed)))
    survey = oriented(points, listed, cell_ids, source)
    cells = survey.cells

    node_sets, face_sets = _lower_sets(contents, side_corner_counts(cells.types))
    side_sets = {name: _corners_of_sides(listed, cells, pairs) for name, pairs in volume.sides.items()}
    lower = [block for block in contents.blocks if block.dimension < 3]
    tagged_nodes, tagged_faces, tagged_cells = regions_of(volume, lower, cells, len(points), source)
    cell_sets = {name: distinct(rows) for name, rows in (tagged_cells | united(volume.groups.items())).items()}
    return Mesh.from_survey(
        survey,
        tags=checked_tags(node_ids, cell_ids, cell_sets, len(points), len(cells)),
        node_sets=tagged_nodes | node_sets,
        face_sets=tagged_faces | united([*face_sets.items(), *side_sets.items()]),
    )


def _require_supported_solids(blocks: list[FileBlock]) -> None:
    others = sorted({block.kind for block in blocks if block.dimension == 3 and not block.is_supported_solid})
    if others:
        raise unsupported(others)
    if not any(block.is_supported_solid for block in blocks):
        kinds = sorted({block.kind for block in blocks})
        raise InputError(f"it has no solid cells (cell types: {', '.join(kinds) or 'none'})")


def _usable(labels: Ints | None, what: str, source: str) -> Ints | None:
    """The labels if they are distinct. Otherwise None, with a warning."""
    repeat = None if labels is None else first_repeat(labels)
    if repeat is not None:
        warn(f"{source}: {what} label {repeat} is used twice, so {what}s are numbered from 0")
        return None
    return labels


def _lower_sets(contents: Contents, side_corners: set[int]) -> tuple[dict[str, Ints], dict[str, Ints]]:
    """Groups of surfaces that are shaped like the cells' sides give face sets. Other groups give node sets."""
    groups = [
        (name, block, block.nodes[rows])
        for block in contents.blocks
        if block.dimension < 3
        for name, rows in block.groups.items()
        if len(rows)
    ]
    sheets = {kind: corners for kind, corners in SHEET_CORNERS.items() if corners in side_corners}
    not_all_sides = {name for name, block, _ in groups if block.dimension == 2 and block.kind not in sheets}
    with_lines = {name for name, block, _ in groups if block.dimension == 1}
    on_nodes = list(contents.node_sets.items())
    on_faces = list(contents.face_sets.items())
    for name, block, nodes in groups:
        is_faces = block.kind in sheets and name not in not_all_sides
        if is_faces:
            on_faces.append((name, filled_out(nodes[:, : sheets[block.kind]], 4)))
        if not is_faces or name in with_lines:
            on_nodes.append((name, nodes.reshape(-1)))
    return {name: distinct(nodes) for name, nodes in united(on_nodes).items()}, united(on_faces)


def _corners_of_sides(listed: TypedCells, cells: TypedCells, pairs: Ints) -> Ints:
    """From pairs of a cell and its side as the file lists them, the corners of that side on the reoriented cell."""
    rows, sides = pairs.T
    owners = cells[rows]
    was_mirrored = (listed.nodes[rows] != owners.nodes).any(axis=1)
    return owners.side_nodes(reoriented_sides(owners, sides, was_mirrored))[:, :4]
