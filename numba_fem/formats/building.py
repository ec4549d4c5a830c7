"""A mesh from the contents of a file."""

import warnings

import numpy as np

from numba_fem.elements.cell_types import filled_out, side_nodes, type_numbers, types_among
from numba_fem.formats.contents import SHEET_CORNERS, Block, Contents, stacked, united
from numba_fem.formats.references import first_repeat, resolved
from numba_fem.formats.regions import regions_of
from numba_fem.formats.solids import MIRRORED_SIDES, corner_counts, require_types_kept, unsupported
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented
from numba_fem.mesh.validity import named
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def built(contents: Contents, source: str) -> Mesh:
    _require_supported_solids([block for block in contents.blocks if len(block.nodes)])
    contents = resolved(contents)
    volume = stacked([block for block in contents.blocks if block.dimension == 3])
    node_ids = _usable(contents.node_ids, "node", source)
    cell_ids = _usable(volume.ids, "cell", source)
    if not np.isfinite(contents.points).all():
        first, others = named(np.flatnonzero(~np.isfinite(contents.points).all(axis=1)), node_ids)
        raise InputError(f"node {first} has a coordinate that is NaN or infinite{others}")
    require_types_kept(contents.points, volume.nodes, volume.node_counts, cell_ids)
    cells = oriented(contents.points, volume.nodes, cell_ids, source)
    node_sets, face_sets = _lower_sets(contents, corner_counts(types_among(type_numbers(cells))))
    sides = {name: _outward(volume.nodes, cells, *pairs.T) for name, pairs in volume.sides.items()}
    lower = [block for block in contents.blocks if block.dimension < 3]
    regions = regions_of(volume, lower, cells, len(contents.points), source)
    return Mesh(
        contents.points,
        cells,
        node_sets=regions.node_sets | node_sets,
        face_sets=regions.face_sets | united([*face_sets.items(), *sides.items()]),
        cell_sets={name: distinct(rows) for name, rows in (regions.cell_sets | united(volume.groups.items())).items()},
        node_ids=node_ids,
        cell_ids=cell_ids,
    )


def _require_supported_solids(blocks: list[Block]) -> None:
    others = sorted({block.kind for block in blocks if block.dimension == 3 and not block.is_supported_solid})
    if others:
        raise unsupported(others)
    if not any(block.is_supported_solid for block in blocks):
        kinds = sorted({block.kind for block in blocks})
        raise InputError(f"it has no solid cells (cell types: {', '.join(kinds) or 'none'})")


def _usable(labels: Ints | None, what: str, source: str) -> Ints | None:
    if labels is not None and (repeat := first_repeat(labels)) is not None:
        warnings.warn(f"{source}: {what} label {repeat} is used twice, so {what}s are numbered from 0", stacklevel=4)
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


def _outward(listed: Ints, cells: Ints, rows: Ints, sides: Ints) -> Ints:
    """The corners of sides of the cells as they were listed, turning as they do on the reoriented cells."""
    was_mirrored = (listed[rows] != cells[rows]).any(axis=1)
    turned = np.where(was_mirrored, MIRRORED_SIDES[type_numbers(cells[rows]), sides], sides)
    return side_nodes(cells[rows], turned)[:, :4]
