"""What the writers take: a mesh with its fields, and its sets and labels in the forms that files need."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CELL_TYPES, filled_out
from numba_fem.formats.contents import rows_by_value
from numba_fem.formats.solids import NAMES, corner_counts
from numba_fem.mesh.faces import Faces
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Ints

if TYPE_CHECKING:
    from numba_fem.mesh.mesh import Mesh

_UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_SHEET_TYPES = [("triangle", 3), ("quad", 4), ("triangle6", 6), ("quad8", 8)]


class Rows(NamedTuple):
    """Elements of several types. Each has its nodes at the start of its row."""

    nodes: NDArray[Any]
    numbers: NDArray[Any]  # of each row's type
    types: list[tuple[str, int]]  # meshio's name, and the number of nodes

    def of_one_type(self, rows: slice | Ints) -> tuple[str, NDArray[Any]]:
        kind, width = self.types[self.numbers[rows][0]]
        return kind, self.nodes[rows, :width]


@dataclass
class Export:
    mesh: Mesh
    on_nodes: Mapping[str, NDArray[Any]]
    on_cells: Mapping[str, NDArray[Any]]

    @cached_property
    def node_sets(self) -> dict[str, Ints]:
        return {name: distinct(nodes) for name, nodes in _with_members(self.mesh.node_sets).items()}

    @cached_property
    def face_sets(self) -> dict[str, Ints]:
        return _with_members(self.mesh.face_sets)

    @cached_property
    def cell_sets(self) -> dict[str, Ints]:
        sets = self.mesh.cell_sets.items()
        return _with_members({f"label_{name}" if isinstance(name, int) else name: cells for name, cells in sets})

    @property
    def set_names(self) -> list[str]:
        return [*self.node_sets, *self.face_sets, *self.cell_sets]

    @cached_property
    def solids(self) -> Rows:
        numbers = np.broadcast_to(self.mesh.type_numbers, self.mesh.cell_count).astype(np.int64)
        return Rows(self.mesh.cells, numbers, [(NAMES[kind], kind.node_count) for kind in CELL_TYPES])

    def sheets(self) -> tuple[Rows, dict[str, Ints]]:
        """Each face of the sets once, as a surface element, and the sets as rows of those."""
        faces, sets = _shared_faces(self.face_sets)
        faces = filled_out(faces, 8)
        is_quadratic = (faces[:, 4:] != faces[:, :1]).any(axis=1)
        is_collapsed = faces[:, :4] == np.roll(faces[:, :4], 1, axis=1)  # the edge that ends at each corner
        is_triangle = is_collapsed.any(axis=1) & (3 in corner_counts(self.mesh.types))
        corners = (is_collapsed[is_triangle].argmax(axis=1)[:, None] + np.arange(3)) % 4
        faces[is_triangle, :6] = np.take_along_axis(faces[is_triangle], np.hstack([corners, corners + 4]), axis=1)
        return Rows(faces, 2 * is_quadratic + ~is_triangle, _SHEET_TYPES), sets

    def sides(self, name: str) -> Faces:
        return self.mesh.find_faces(name, (None, None, None), None)

    def labels(self) -> tuple[Ints, Ints]:
        """Of nodes and of cells, for formats that need them positive and in 32 bits."""
        node_ids, cell_ids = self.mesh.tags[:2]
        return _positive(node_ids, self.mesh.node_count, "node"), _positive(cell_ids, self.mesh.cell_count, "cell")


def require_text(name: object, what: str) -> None:
    if not isinstance(name, str) or not name.strip() or _UNWRITABLE.search(name):
        raise InputError(f"the name of {what} {name!r} must be one line of text")


def require_names_fit(names: Iterable[str], most_bytes: int, forbidden: str = "") -> None:
    for name in names:
        if len(name.encode()) > most_bytes or name != name.strip() or set(name) & set(forbidden):
            others = f", none of {' '.join(forbidden)}" if forbidden else ""
            raise InputError(
                f"this format cannot name a set {name!r}: it allows {most_bytes} bytes{others} and no space at "
                "either end; rename the set, or save as .vtu"
            )


def families(sets: Mapping[str, Ints], count: int) -> tuple[Ints, list[list[str]]]:
    """A number for each of `count` items, equal where they are in the same sets; and those sets, by number.

    Number 0 is for the items in no set.
    """
    numbers = np.zeros(count, np.int64)
    names: list[list[str]] = [[]]
    for name, members in sets.items():
        for old, rows in rows_by_value(numbers[members]).items():
            numbers[members[rows]] = len(names)
            names.append([*names[old], name])
    used = distinct(np.append(numbers, 0))
    return np.searchsorted(used, numbers), [names[number] for number in used]


def runs(*columns: NDArray[Any]) -> list[slice]:
    """The stretches of rows over which no column changes."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    bounds = [0, *(np.flatnonzero(changes) + 1).tolist(), len(columns[0])]
    return [slice(start, stop) for start, stop in pairwise(bounds) if stop]


def warn_if_reordered(order: Ints) -> None:
    """`order` has the cells as they will be read back."""
    if (order[1:] < order[:-1]).any():
        warn("this format lists cells by type, so the file has them in another order than the mesh; .vtu keeps it")


def _shared_faces(face_sets: Mapping[str, Ints]) -> tuple[Ints, dict[str, Ints]]:
    listed = np.concatenate(list(face_sets.values()) or [np.empty((0, 4), np.int64)])
    _, firsts, inverse = np.unique(listed, axis=0, return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    rows = np.split(np.searchsorted(kept, firsts[inverse]), np.cumsum([len(quads) for quads in face_sets.values()]))
    return listed[kept], dict(zip(face_sets, rows, strict=False))


def _with_members(sets: Mapping[str, Ints]) -> dict[str, Ints]:
    for name in sets:
        require_text(name, "set")
    return {name: members for name, members in sets.items() if len(members)}


def _positive(labels: Ints | None, count: int, what: str) -> Ints:
    if labels is None:
        return np.arange(1, count + 1)
    strays = labels[(labels < 1) | (labels >= 2**31)]
    if len(strays):
        raise InputError(f"this format needs {what} labels from 1 to 2^31 - 1, but one is {strays[0]}; save as .vtu")
    return labels
