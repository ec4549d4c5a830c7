"""A mesh from the contents of a file."""

import warnings

import numpy as np

from numba_fem.elements.hex8 import SIDES
from numba_fem.mesh.files.contents import Block, Contents, first_copies, stacked, united
from numba_fem.mesh.files.references import first_repeat, resolved
from numba_fem.mesh.grid import Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented
from numba_fem.mesh.validity import named
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.ordering import distinct


def built(contents: Contents, source: str) -> Mesh:
    _require_only_hexahedra([block for block in contents.blocks if len(block.nodes)])
    contents = resolved(contents)
    volume = stacked([block for block in contents.blocks if block.dimension == 3])
    node_ids, cell_ids = _usable(contents.node_ids, "node", source), _usable(volume.ids, "cell", source)
    if not np.isfinite(contents.points).all():
        first, others = named(np.flatnonzero(~np.isfinite(contents.points).all(axis=1)), node_ids)
        raise InputError(f"node {first} has a coordinate that is NaN or infinite{others}")
    cells = oriented(contents.points, volume.nodes, cell_ids, source)
    copies = np.flatnonzero(first_copies(cells) != np.arange(len(cells)))
    if len(copies):
        first, others = named(copies, cell_ids)
        warnings.warn(f"{source}: cell {first} has the nodes of an earlier cell, and both count{others}", stacklevel=3)
    node_sets, face_sets = _lower_sets(contents)
    sides = {name: _outward(volume.nodes, cells, *pairs.T) for name, pairs in volume.sides.items()}
    return Mesh(
        contents.points,
        cells,
        node_sets=node_sets,
        face_sets=united([*face_sets.items(), *sides.items()]),
        cell_sets=united(volume.groups.items()),
        node_ids=node_ids,
        cell_ids=cell_ids,
    )


def _require_only_hexahedra(blocks: list[Block]) -> None:
    others = sorted({block.kind for block in blocks if block.dimension == 3} - {"hexahedron"})
    if others:
        raise InputError(f"it has cells of type {', '.join(others)}; only 8-node hexahedra are supported")
    kinds = sorted({block.kind for block in blocks})
    if "hexahedron" not in kinds:
        raise InputError(f"it has no 8-node hexahedra (cell types: {', '.join(kinds) or 'none'})")


def _usable(labels: Ints | None, what: str, source: str) -> Ints | None:
    if labels is not None and (repeat := first_repeat(labels)) is not None:
        warnings.warn(f"{source}: {what} label {repeat} is used twice, so {what}s are numbered from 0", stacklevel=4)
        return None
    return labels


def _lower_sets(contents: Contents) -> tuple[dict[str, Ints], dict[str, Ints]]:
    """Groups of quadrilaterals give face sets. Groups of points, lines and other surfaces give node sets."""
    groups = [
        (name, block, block.nodes[rows])
        for block in contents.blocks
        if block.dimension < 3
        for name, rows in block.groups.items()
        if len(rows)
    ]
    not_all_quads = {name for name, block, _ in groups if block.dimension == 2 and block.kind != "quad"}
    with_lines = {name for name, block, _ in groups if block.dimension == 1}
    on_nodes, on_faces = list(contents.node_sets.items()), list(contents.face_sets.items())
    for name, block, nodes in groups:
        is_faces = block.kind == "quad" and name not in not_all_quads
        if is_faces:
            on_faces.append((name, nodes))
        if not is_faces or name in with_lines:
            on_nodes.append((name, nodes.reshape(-1)))
    return {name: distinct(nodes) for name, nodes in united(on_nodes).items()}, united(on_faces)


def _outward(listed: Ints, cells: Ints, rows: Ints, sides: Ints) -> Ints:
    """The corners of sides of the cells as they were listed, turning as they do on the reoriented cells."""
    corners = listed[rows[:, None], SIDES[sides]]
    was_mirrored = (listed[rows] != cells[rows]).any(axis=1)
    return np.where(was_mirrored[:, None], corners[:, ::-1], corners)
