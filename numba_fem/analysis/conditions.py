"""Supports and loads.

`where` is what `mesh.faces` or `mesh.nodes` gave, the name of a set, or an array of node indices or booleans.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.assembly.loads import face_loads
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.grid import Floats, Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.selection import is_of_a_whole_mesh
from numba_fem.mesh.validity import checked_indices
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import finite_numbers, to_host
from numba_fem.runtime.ordering import distinct

Place = Faces | str | ArrayLike
Value = ArrayLike | Callable[[Floats], ArrayLike]


class Entries(NamedTuple):
    """Values at indices of the flat vector of unknowns."""

    indices: Ints
    values: Floats


class Condition:
    prescribes = False  # whether its entries are values of the unknowns, and not loads on them
    components = 3  # the unknowns a node that it is made for

    def __init__(self, where: Place) -> None:
        self.name = type(self).__name__
        parts = where if isinstance(where, list | tuple) else []
        if callable(where) or isinstance(where, set | dict) or any(isinstance(part, Faces | str) for part in parts):
            raise InputError(
                f"{self.name}: where must be one selection from mesh.faces or mesh.nodes, one set name, or an array "
                "of nodes; for several places, give a condition for each"
            )
        self.where = where if isinstance(where, Faces | str) else np.array(to_host(where), ndmin=1)
        self._may_be_global = isinstance(where, list | tuple | range | int) or is_of_a_whole_mesh(where)

    def entries(self, mesh: Mesh) -> Entries:
        raise NotImplementedError

    def __repr__(self) -> str:
        where = f"<{len(self.where):,} entries>" if isinstance(self.where, np.ndarray) else repr(self.where)
        return f"{self.name}({where}, ...)"

    def _value(self, value: Value, name: str) -> Any:
        return value if callable(value) else finite_numbers(value, f"{self.name}: {name}")

    def _rows(self, value: Any, points: Callable[[], Floats], count: int, row: tuple[int, ...], each: str) -> Floats:
        """`value` with a row for each of `count` places."""
        if callable(value) and not count:  # a rank with none of the places
            return np.empty((0, *row))
        array = finite_numbers(value(points()), f"{self.name}: the function's result") if callable(value) else value
        if array.shape not in (row, (count, *row)):
            one = f"{row[0]} numbers" if row else "a number"
            raise InputError(
                f"{self.name} takes {one}, or shape {(count, *row)} for one {each}, not shape {array.shape}"
            )
        return np.broadcast_to(array, (count, *row))

    def _faces(self, mesh: Mesh) -> Faces:
        faces = mesh.faces(self.where) if isinstance(self.where, str) else self.where
        if not isinstance(faces, Faces):
            raise InputError(f"{self.name} acts on faces, not nodes: select them with mesh.faces(...)")
        if not mesh.has_faces(faces):
            raise InputError(f"{self.name}: these faces were selected on a mesh with other cells")
        self._require_some(mesh, len(faces))
        return faces

    def _require_some(self, mesh: Mesh, count: int) -> None:
        if not any(mesh.team.each(count)):
            raise InputError(f"{self.name}: empty selection")

    def _nodes(self, mesh: Mesh) -> Ints:
        mesh.team.require_same(f"the kind of place of {self.name}", type(self.where).__name__)
        if isinstance(self.where, str):
            selected = mesh.nodes(self.where)
            listed = mesh.node_sets.get(self.where, selected)  # in the set's order, which values a node follow
            return listed[mesh.used[listed]]
        if isinstance(self.where, Faces):
            return self._faces(mesh).nodes
        is_mask = self.where.dtype == np.bool_
        lists = mesh.team.each(self.where.tobytes() if self._may_be_global and not is_mask else b"")
        if len(lists) > 1 and lists[0] and len(set(lists)) == 1:
            raise InputError(
                f"{self.name}: every rank lists the same nodes, but on a part an index counts the rank's own nodes: "
                "select with part.nodes(...), or by the whole mesh's numbers with np.isin(part.global_nodes, numbers)"
            )
        if self.where.ndim != 1 or (is_mask and len(self.where) != mesh.node_count):
            raise InputError(
                f"{self.name}: nodes must be a flat array of indices, or {mesh.node_count} booleans, "
                f"not {self.where.dtype} of shape {self.where.shape}"
            )
        if not is_mask and len(self.where) == mesh.node_count > 2 and np.isin(self.where, (0, 1)).all():
            raise InputError(f"{self.name}: a mask of nodes must have dtype bool, not {self.where.dtype}")
        nodes = np.flatnonzero(self.where & mesh.used) if is_mask else self.where
        self._require_some(mesh, len(nodes))
        if not len(nodes):
            return np.empty(0, np.int64)
        return checked_indices(nodes, mesh.node_count, f"{self.name}: entry").astype(np.int64)

    def _on_all_components(self, nodes: Ints, rows: Floats) -> Entries:
        indices = self.components * nodes.astype(np.int64).reshape(-1, 1) + np.arange(self.components)
        return Entries(indices.reshape(-1), rows.reshape(-1))


class _Prescribed(Condition):
    prescribes = True
    _values: dict[int, Any]  # by component

    def entries(self, mesh: Mesh) -> Entries:
        nodes = self._nodes(mesh)
        rows = [
            self._rows(value, lambda: mesh.coordinates(nodes), len(nodes), (), "a node")
            for value in self._values.values()
        ]
        return Entries(np.concatenate([self.components * nodes + axis for axis in self._values]), np.concatenate(rows))


class Fixed(_Prescribed):
    """Prescribes displacements. With no component named all three are zero; otherwise only those named are held.

    A value is a number, an array with one for each node of `where`, or a function of their points (nodes, 3).

    >>> roller, pulled = Fixed("zmin", z=0), Fixed("xmax", x=0.1)
    """

    def __init__(self, where: Place, *, x: Value | None = None, y: Value | None = None, z: Value | None = None) -> None:
        super().__init__(where)
        named = {axis: value for axis, value in enumerate((x, y, z)) if value is not None} or dict.fromkeys(range(3), 0)
        for axis, value in named.items():
            if isinstance(value, bool):  # x=True would move the nodes by 1
                raise InputError(
                    f"Fixed: {'xyz'[axis]} is a displacement, not a switch; write {'xyz'[axis]}=0 to hold it"
                )
        self._values = {axis: self._value(value, "xyz"[axis]) for axis, value in named.items()}


class Temperature(_Prescribed):
    """Prescribes the temperature. `value` takes the forms that a component of `Fixed` does.

    >>> hot = Temperature("xmin", 100)
    """

    components = 1

    def __init__(self, where: Place, value: Value) -> None:
        super().__init__(where)
        self._values = {0: self._value(value, "value")}


class Force(Condition):
    """A total force (3,), shared equally by the nodes; or an array (nodes, 3) with the force on each.

    >>> tip_load = Force("xmax", (0, 0, -1000))
    """

    def __init__(self, where: Place, force: ArrayLike) -> None:
        super().__init__(where)
        self._force = finite_numbers(force, "Force: force")

    def entries(self, mesh: Mesh) -> Entries:
        nodes, force = self._nodes(mesh), self._force
        mesh.team.require_same("a total Force", force.tolist() if force.ndim == 1 else "a row a node")
        if force.ndim == 1:
            nodes = distinct(nodes)
            force = force / sum(mesh.team.each(len(nodes)))
        rows = self._rows(force, lambda: mesh.coordinates(nodes), len(nodes), (3,), "a node")
        loose = nodes[~mesh.used[nodes] & rows.any(axis=1)]
        if len(loose):
            raise InputError(f"Force: node {mesh.node_numbers(loose)[0]} is in no cell, so nothing can carry its load")
        return self._on_all_components(nodes, rows)


class _OnFaces(Condition):
    _intensity: Any

    def entries(self, mesh: Mesh) -> Entries:
        faces, row = self._faces(mesh), (3,) if self.components == 3 else ()

        def intensity(points: Floats) -> Floats:
            count, each = (4 * len(faces), "a point") if callable(self._intensity) else (len(faces), "a face")
            rows = self._rows(self._intensity, lambda: points.reshape(-1, 3), count, row, each)
            return rows.reshape(len(faces), 4 if callable(self._intensity) else 1, self.components)

        is_owned = faces.corners < mesh.node_count  # the owner of a ghost has the face too
        return self._on_all_components(faces.corners[is_owned], face_loads(mesh, faces, intensity)[is_owned])


class Traction(_OnFaces):
    """Force per area on faces: (3,), an array (faces, 3), or a function from points (n, 3) to tractions (n, 3).

    >>> shear = Traction("xmax", (0, 0, -1e6))
    """

    def __init__(self, where: Faces | str, traction: Value) -> None:
        super().__init__(where)
        self._intensity = self._value(traction, "traction")


class Flux(_OnFaces):
    """Heat per area and time that flows in through faces: a number, one a face, or a function of points (n, 3).

    >>> heated = Flux("xmax", 500)
    """

    components = 1

    def __init__(self, where: Faces | str, flux: Value) -> None:
        super().__init__(where)
        self._intensity = self._value(flux, "flux")
