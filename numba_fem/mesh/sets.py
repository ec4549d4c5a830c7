"""Checking the named sets of nodes and of faces that a mesh is given."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.elements.cell_types import filled_out
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.indices import CELLS, NODES, refuse_mask_of_numbers
from numba_fem.mesh.side_lookup import SideLookup
from numba_fem.mesh.validity import checked_indices
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

Sets = Mapping[str, ArrayLike] | None

_CORNERS = {2: 2, 3: 3, 4: 4, 6: 3, 8: 4, 9: 4}  # by the nodes of a face


def checked_node_sets(sets: Sets, node_count: int) -> dict[str, Ints]:
    checked = {}
    for name, members in _items(sets):
        CELLS.refuse(members, f"node set {name!r}")
        nodes = members.nodes if isinstance(members, Faces) else to_host(members)
        if nodes.ndim != 1:
            raise InputError(f"set {name!r} must have shape (nodes,), not {nodes.shape}")
        refuse_mask_of_numbers(nodes, node_count, f"set {name!r}", "nodes")
        nodes = checked_indices(nodes, node_count, f"set {name!r}, entry").astype(np.int64)
        checked[name] = NODES.given_out(read_only(nodes))
    return checked


def checked_face_sets(sets: Sets, node_count: int, cells: TypedCells) -> dict[str, Ints]:
    """Each set as `Faces.connectivity`. Only the corners of the given rows count: midside nodes come from the cells."""
    is_plane = all(kind.dimension == 2 for kind in cells.types)
    checked = {}
    for name, members in _items(sets):
        rows = members.corners if isinstance(members, Faces) else to_host(members)
        if rows.ndim != 2 or rows.shape[1] not in _CORNERS:
            raise InputError(f"set {name!r} must have shape (faces, 4), (faces, 3) or (edges, 2), not {rows.shape}")
        rows = checked_indices(rows, node_count, f"set {name!r}, entry").astype(np.int64)
        checked[name] = filled_out(rows[:, : 2 if is_plane else _CORNERS[rows.shape[1]]], cells.face_width)
    if checked and cells.face_width > 4:
        sides = SideLookup(cells, node_count, np.concatenate(list(checked.values())))
        checked = {name: _with_midside_nodes(rows, sides) for name, rows in checked.items()}
    return {name: read_only(rows) for name, rows in checked.items()}


def _items(sets: Sets) -> Iterable[tuple[str, ArrayLike]]:
    if not isinstance(sets, Mapping | None):
        raise InputError(f"sets must be a dict from names to arrays, not a {type(sets).__name__}")
    return (sets or {}).items()


def _with_midside_nodes(rows: Ints, sides: SideLookup) -> Ints:
    """A row that is the side of no cell stays, and is refused when the set is used."""
    faces, strays = sides.matching(rows)
    return np.concatenate([faces.connectivity, strays], dtype=np.int64)
