"""What a file or an image says of a mesh's nodes and cells: their labels, and the sets that cells are in."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.mesh.grid import read_only
from numba_fem.mesh.image_kinds import ImageKind
from numba_fem.mesh.indices import CELLS, NODES, refuse_mask_of_numbers
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

SetName = str | int  # an integer is a label of an image


class Tags(NamedTuple):
    """The labels and cell sets of a mesh. Each is optional."""

    node_ids: Ints | None = None
    cell_ids: Ints | None = None
    image_labels: Ints | None = None  # of each cell
    cell_sets: Mapping[str, Ints] = {}
    image_kind: ImageKind | None = None

    def taken(self, nodes: Ints, cells: Ints) -> "Tags":
        """The tags of some nodes and cells. The cells must be in increasing order."""
        sets = {}
        for name, members in self.cell_sets.items():
            places = np.searchsorted(cells, members)
            sets[name] = read_only(places[np.append(cells, -1)[places] == members])
        return Tags(
            node_ids=_rows_of(self.node_ids, nodes),
            cell_ids=_rows_of(self.cell_ids, cells),
            image_labels=_rows_of(self.image_labels, cells),
            cell_sets=sets,
            image_kind=self.image_kind,
        )

    def cells_of(self, name: SetName) -> Ints:
        """The cells of a set. A label that an image does not use has none."""
        if isinstance(name, str) and name in self.cell_sets:
            return self.cell_sets[name]
        if not isinstance(name, str) and self.image_labels is not None:
            return np.flatnonzero(self.image_labels == name)
        known = ", ".join(map(repr, self.cell_sets))
        if not known and self.image_labels is not None:
            known = "the image's labels, as integers"
        elif not known:
            known = "none. Give them to Mesh as cell_sets"
        raise InputError(f"the mesh has no cell set named {name!r}; its cell sets: {known}")

    @property
    def is_empty(self) -> bool:
        return self.node_ids is None and self.cell_ids is None and self.image_labels is None and not self.cell_sets

    def all_sets(self) -> dict[SetName, Ints]:
        """The named cell sets, and one for each label of an image."""
        sets: dict[SetName, Ints] = {name: members for name, members in self.cell_sets.items()}
        if self.image_labels is not None and len(self.image_labels):
            order = CELLS.given_out(np.argsort(self.image_labels, kind="stable"))
            labels, firsts = np.unique(self.image_labels[order], return_index=True)
            sets.update(zip(labels.tolist(), np.split(order, firsts[1:]), strict=True))
        return sets


def checked_tags(
    node_ids: ArrayLike | None,
    cell_ids: ArrayLike | None,
    cell_sets: Mapping[str, ArrayLike] | None,
    node_count: int,
    cell_count: int,
) -> Tags:
    if not isinstance(cell_sets, Mapping | None):
        raise InputError(f"sets must be a dict from names to arrays, not a {type(cell_sets).__name__}")
    sets = {
        name: CELLS.given_out(read_only(distinct(listed_cells(to_host(members), cell_count, f"set {name!r}"))))
        for name, members in (cell_sets or {}).items()
    }
    return Tags(
        node_ids=_labels(node_ids, node_count, "node_ids"),
        cell_ids=_labels(cell_ids, cell_count, "cell_ids"),
        cell_sets=sets,
    )


def listed_cells(members: Ints, cell_count: int, owner: str) -> Ints:
    """Cell indices, from indices or from one boolean per cell. `owner` starts the error message."""
    NODES.refuse(members, owner)
    refuse_mask_of_numbers(members, cell_count, owner, "cells")
    if members.dtype == np.bool_ and members.shape == (cell_count,):
        return np.flatnonzero(members)
    if members.ndim != 1 or (members.size and members.dtype.kind not in "iu"):
        raise InputError(
            f"{owner}: cells must be a flat array of indices, or {cell_count} booleans, "
            f"not {members.dtype} of shape {members.shape}"
        )
    strays = members[(members < 0) | (members >= cell_count)]
    if len(strays):
        raise InputError(f"{owner}: there is no cell {strays[0]}; the cells are numbered 0 to {cell_count - 1}")
    return members.astype(np.int64)


def _labels(given: ArrayLike | None, count: int, name: str) -> Ints | None:
    if given is None:
        return None
    labels = to_host(given)
    if labels.shape != (count,) or labels.dtype.kind not in "iu":
        raise InputError(f"{name} must be {count:,} integers, not {labels.dtype} of shape {labels.shape}")
    ordered = np.sort(labels)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeats):
        raise InputError(f"{name} must be distinct, but {repeats[0]} is there twice")
    return read_only(labels.astype(np.int64))


def _rows_of(values: Ints | None, rows: Ints) -> Ints | None:
    return None if values is None else read_only(values[rows])
