"""One mesh from several, and merging the nodes that coincide."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from numba_fem.elements.cell_types import filled_out
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.coincidence import first_at_each_place
from numba_fem.mesh.faces import Mask, mask_of, matching
from numba_fem.mesh.grid import SIDE_NAMES, read_only
from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.touching import Surfaces, node_tolerances, position
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.sorting import without_repeats
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


def join(*meshes: Mesh, merge: bool = False) -> Mesh:
    """One mesh with the nodes and cells of these, in that order. Sets that have the same name become one.

    With `merge`, coincident nodes become the first of them, so bodies that touch are one piece. That works on a single
    mesh too. Without it they stay apart, for `Equation`s to tie or a `Gap` to leave open.

    >>> from numba_fem import box
    >>> left, right = box((1, 1, 1)), box((1, 1, 1), origin=(1, 0, 0))
    >>> join(left, right), join(left, right, merge=True)
    (<Mesh: 16 nodes, 2 hex8 cells>, <Mesh: 12 nodes, 2 hex8 cells>)
    """
    _require_joinable(meshes, merge)
    node_starts = np.cumsum([0, *(mesh.node_count for mesh in meshes)])
    cell_starts = np.cumsum([0, *(mesh.cell_count for mesh in meshes)])
    points = np.concatenate([mesh.points for mesh in meshes])
    shifted = [
        mesh.typed_cells.with_nodes(mesh.cells + start) for mesh, start in zip(meshes, node_starts, strict=False)
    ]
    cells = TypedCells.concatenated(shifted)

    apart = Mesh(points, cells) if merge else None
    firsts = first_at_each_place(points, node_tolerances(apart)) if apart else np.arange(len(points))
    is_kept = firsts == np.arange(len(points))
    new_index = (np.cumsum(is_kept) - 1)[firsts]

    node_sets = _united([mesh.node_sets for mesh in meshes], node_starts)
    face_sets = _united([_filled_face_sets(mesh, cells.face_width) for mesh in meshes], node_starts)
    kept_nodes = [is_kept[start:stop] for start, stop in pairwise(node_starts)]
    kept_cells = [np.ones(mesh.cell_count, np.bool_) for mesh in meshes]
    joined = Mesh(
        points[is_kept],
        cells.with_nodes(new_index[cells.nodes]),
        node_sets={name: without_repeats(new_index[nodes]) for name, nodes in node_sets.items()},
        face_sets={name: new_index[faces] for name, faces in face_sets.items()},
        cell_sets=_united([mesh.tags.cell_sets for mesh in meshes], cell_starts),
        node_ids=_labels([mesh.tags.node_ids for mesh in meshes], kept_nodes),
        cell_ids=_labels([mesh.tags.cell_ids for mesh in meshes], kept_cells),
    )
    _carry_image_values(meshes, joined)
    if apart and not is_kept.all():
        _require_no_hidden_seam(apart, joined)
        _keep_sides_outside(joined)
    return joined


def _require_joinable(meshes: Sequence[Mesh], merge: object) -> None:
    if not meshes or isinstance(meshes[0], list | tuple):
        raise InputError("join takes one mesh or more, each as an argument: for a list, write join(*meshes)")
    for mesh in meshes:
        require_mesh(mesh)
        if isinstance(mesh, Part):
            raise InputError("join takes whole meshes, not a rank's part: join them before distribute")
    if len({mesh.dimension for mesh in meshes}) > 1:
        raise InputError(
            "join takes meshes with the same number of coordinates: put the plane one in space first, by "
            "mesh.mapped(lambda p: np.column_stack([p, np.zeros(len(p))]))"
        )
    if merge not in (True, False):
        raise InputError(f"merge must be True or False, not {merge!r}")
    seen: dict[str, str] = {}
    for mesh in meshes:
        by_kind = {"nodes": mesh.node_sets, "faces": mesh.face_sets, "cells": mesh.tags.cell_sets}
        for name in (name for sets in by_kind.values() for name in sets):
            kinds = " and ".join(kind for kind, sets in by_kind.items() if name in sets)
            if seen.setdefault(name, kinds) != kinds:
                raise InputError(
                    f"set {name!r} has {seen[name]} in one mesh and {kinds} in another, so the name would select only "
                    "one of them: rename one, in a new Mesh(mesh.points, mesh.cells, ...)"
                )


def _united(sets_of_each: Sequence[Mapping[str, Ints]], starts: Ints) -> dict[str, Ints]:
    parts: dict[str, list[Ints]] = {}
    for sets, start in zip(sets_of_each, starts, strict=False):
        for name, members in sets.items():
            parts.setdefault(name, []).append(members + start)
    return {name: np.concatenate(members) for name, members in parts.items()}


def _filled_face_sets(mesh: Mesh, width: int) -> dict[str, Ints]:
    return {name: filled_out(faces, width) for name, faces in mesh.face_sets.items()}


def _labels(given: Sequence[Ints | None], kept_of_each: Sequence[Mask]) -> Ints | None:
    """The labels of the joined nodes or cells, or None if no mesh has any.

    A mesh keeps its labels unless one is taken, and then they all move above the highest. A mesh without labels gets
    new ones there too.
    """
    if all(labels is None for labels in given):
        return None
    found = {}
    taken = np.empty(0, np.int64)
    for number in sorted(range(len(given)), key=lambda number: given[number] is None):
        own = given[number]
        is_kept = kept_of_each[number]
        labels = 1 + np.arange(is_kept.sum()) if own is None else own[is_kept]
        if own is None or np.isin(labels, taken).any():
            labels = labels + taken.max(initial=0) + 1 - labels.min(initial=1)
        found[number] = labels
        taken = np.append(taken, labels)
    return np.concatenate([found[number] for number in range(len(given))])


def _carry_image_values(meshes: Sequence[Mesh], joined: Mesh) -> None:
    """Beside an image, the cells of any other mesh get the label 0."""
    if any(mesh.tags.image_labels is not None for mesh in meshes):
        labels = [
            np.zeros(mesh.cell_count, np.uint8) if mesh.tags.image_labels is None else mesh.tags.image_labels
            for mesh in meshes
        ]
        joined.tags = joined.tags._replace(image_labels=read_only(np.concatenate(labels)))
    grey_values = [mesh.grey_values for mesh in meshes if mesh.grey_values is not None]
    if len(grey_values) == len(meshes):
        joined.grey_values = read_only(np.concatenate(grey_values))


def _require_no_hidden_seam(apart: Mesh, merged: Mesh) -> None:
    """Refuse bodies that match only in part. The rest would be a crack in one body, which a solve would accept."""
    before = apart.bodies(CPU)
    if before is None:
        return
    after = merged.bodies(CPU)
    for hanging in Surfaces(apart, before).hanging():
        hidden = hanging.nodes if after is None else hanging.nodes[after[hanging.cells] == after[hanging.hosts]]
        if len(hidden):
            raise InputError(
                f"merging would leave a crack at {position(apart, hidden[0])}, where a node of one body lies between "
                "the nodes of another: mesh them together, so that their nodes match, or tie them with Equations"
            )


def _keep_sides_outside(merged: Mesh) -> None:
    """Drop the inner faces from the sides of boxes, so that "xmin" of two boxes in a row is the end of the row."""
    for name in merged.face_sets.keys() & SIDE_NAMES:
        faces = merged.face_sets[name]
        outside, _ = matching(merged.boundary_within(mask_of(faces, merged.node_count)), faces)
        if len(outside):
            merged._face_sets[name] = read_only(outside.connectivity.astype(np.int64))
