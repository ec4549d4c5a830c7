"""Choosing nodes and faces by name, by plane or by a function of the points."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.mesh.faces import Faces, Mask, matching
from numba_fem.mesh.indices import NODES
from numba_fem.mesh.tags import SetName
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

if TYPE_CHECKING:
    from numba_fem.mesh.mesh import Mesh

Where = str | Callable[[Floats], ArrayLike] | None
Planes = tuple[float | None, ...]


def _any_given(planes: Planes) -> bool:
    return any(position is not None for position in planes)


def select_nodes(mesh: Mesh, where: Where, planes: Planes, tolerance: float | None) -> Ints:
    with mesh.calling("nodes"):
        nodes = mesh.find_nodes(where, planes, tolerance)
        if not any(mesh.communicator.allgather(len(nodes))):
            raise _empty(mesh, "node", where, planes)
        return NODES.given_out(nodes)


def select_faces(mesh: Mesh, where: Where, planes: Planes, tolerance: float | None) -> Faces:
    with mesh.calling("faces"):
        faces = mesh.find_faces(where, planes, tolerance)
        if not any(mesh.communicator.allgather(len(faces))):
            raise _empty(mesh, "boundary face", where, planes)
        return faces


def cells_of(mesh: Mesh, name: SetName) -> Ints:
    """A cell set. A label that an image does not use has no cells."""
    sets = mesh.tags.cell_sets
    labels = mesh.tags.image_labels
    if isinstance(name, str) and name in sets:
        return sets[name]
    if not isinstance(name, str) and labels is not None:
        return np.flatnonzero(labels == name)
    known = ", ".join(map(repr, sets)) or ("none" if labels is None else "the image's labels, as integers")
    raise InputError(f"the mesh has no cell set named {name!r}; its cell sets: {known}")


def find_nodes(mesh: Mesh, where: Where, planes: Planes, tolerance: float | None) -> Ints:
    side = mesh.side(where) if isinstance(where, str) else None
    return side.nodes if side and not _any_given(planes) else np.flatnonzero(_selected(mesh, where, planes, tolerance))


def find_faces(mesh: Mesh, where: Where, planes: Planes, tolerance: float | None) -> Faces:
    faces = (mesh.side(where) or _face_set(mesh, where)) if isinstance(where, str) else None
    if faces is None:
        faces = mesh.boundary_within(_selected(mesh, where, planes, tolerance))
        is_volume = isinstance(where, str) and where in mesh.tags.cell_sets and where not in mesh.node_sets
        return faces[np.isin(faces.cells, mesh.tags.cell_sets[str(where)])] if is_volume else faces
    return faces[_selected(mesh, None, planes, tolerance)[faces.corners].all(axis=1)] if _any_given(planes) else faces


def _face_set(mesh: Mesh, name: str) -> Faces | None:
    """Only the listed faces, though others may have all their corners on them."""
    quads = mesh.face_sets.get(name)
    if quads is None:
        return None
    selected = np.zeros(mesh.node_count, np.bool_)
    selected[quads] = True
    faces, strays = matching(mesh.sides_within(selected), quads)
    if len(strays):
        raise InputError(f"{len(strays):,} faces of set {name!r} are not the side of any cell")
    return faces


def _selected(mesh: Mesh, where: Where, planes: Planes, tolerance: float | None) -> Mask:
    CPU.require(2 * mesh.node_count, f"selecting among {mesh.node_count:,} nodes")
    selected = mesh.used.copy()
    if isinstance(where, str):
        selected &= _named(mesh, where)
    elif callable(where):
        selected &= answer_of(where, mesh.points)
    elif where is not None:
        raise InputError(f"select by a set name, a function of the points or x=, y=, z=, not by {type(where).__name__}")
    for axis, position in enumerate(planes):
        if position is not None:
            allowed = _default_tolerance(mesh, axis) if tolerance is None else _number(tolerance, "tolerance")
            selected &= mesh.near_plane(axis, _number(position, "xyz"[axis]), allowed)
    return selected


def answer_of(function: Callable[[Floats], ArrayLike], points: Floats) -> Mask:
    answer = to_host(function(points))
    if answer.shape != (len(points),) or answer.dtype != np.bool_:
        raise InputError(
            f"the function must give one boolean a node, shape {(len(points),)}, "
            f"but gave {answer.dtype} of shape {answer.shape}"
        )
    return answer


def _number(value: float, name: str) -> float:
    array = finite_numbers(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number, not {value!r}")
    return float(array)


def _default_tolerance(mesh: Mesh, axis: int) -> float:
    """Enough for coordinates written with seven digits, and never enough to reach the next layer of nodes."""
    return min(1e-6 * float(np.abs(mesh.bounds[:, axis]).max()), 0.01 * mesh.shortest_edge)


def _named(mesh: Mesh, name: str) -> Mask:
    sets = mesh.face_sets | mesh.node_sets
    volumes = mesh.tags.cell_sets
    if name not in sets and name not in volumes:
        known = ", ".join(map(repr, {**mesh.node_sets, **sets, **volumes})) or "none"
        raise InputError(f"the mesh has no set named {name!r}; its sets: {known}")
    members = np.zeros(mesh.node_count, np.bool_)
    members[sets[name] if name in sets else mesh.corner_nodes(volumes[name])] = True
    return members


def _empty(mesh: Mesh, kind: str, where: Where, planes: Planes) -> InputError:
    conditions = [f"{axis}={position}" for axis, position in zip("xyz", planes, strict=True) if position is not None]
    if where is not None:
        conditions.insert(0, f"set {where!r}" if isinstance(where, str) else "the function")
    spans = ", ".join(f"{axis} {low:.9g} to {high:.9g}" for axis, (low, high) in zip("xyz", mesh.bounds.T, strict=True))
    return InputError(f"empty selection: no {kind} matches {' and '.join(conditions)}; the mesh spans {spans}")
