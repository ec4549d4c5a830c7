"""Supports and loads.

`where` is what `mesh.faces` or `mesh.nodes` gave, the name of a set, or an array of node indices or booleans.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.condition import Condition, Entries, Place, Value
from numba_fem.assembly.loads import face_loads
from numba_fem.mesh.consistency import cancels, checksum_weights, is_pointwise
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.grid import Floats, Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import finite_numbers
from numba_fem.runtime.ordering import distinct


class _Prescribed(Condition):
    prescribes = True
    _values: dict[int, Any]  # by component

    def entries(self, mesh: Mesh) -> Entries:
        nodes = self._nodes(mesh)
        mesh.team.require_same(f"the components of {self.name}", ["xyz"[axis] for axis in self._values])
        rows = [self._at_nodes(mesh, nodes, value) for value in self._values.values()]
        return Entries(np.concatenate([self.components * nodes + axis for axis in self._values]), np.concatenate(rows))

    def _at_nodes(self, mesh: Mesh, nodes: Ints, value: Any) -> Floats:
        rows = self._rows(mesh, value, lambda: mesh.coordinates(nodes), len(nodes), (), "a node")
        if callable(value) and isinstance(mesh, Part) and not is_pointwise(mesh, value, nodes, rows):
            raise self._disagreement("nodes")
        return rows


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
        mesh.team.require_same("the value of Force", force.tolist() if force.ndim == 1 else "an array")
        if force.ndim == 1:
            nodes = distinct(nodes)
            force = force / sum(mesh.team.each(len(nodes)))
        rows = self._rows(mesh, force, lambda: mesh.coordinates(nodes), len(nodes), (3,), "a node")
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
            rows = self._rows(mesh, self._intensity, lambda: points.reshape(-1, 3), count, row, each)
            return rows.reshape(len(faces), 4 if callable(self._intensity) else 1, self.components)

        loads = face_loads(mesh, faces, intensity)
        if isinstance(mesh, Part):
            weights = checksum_weights(mesh, faces.corners, 6 * mesh.local.cell_numbers(faces.cells) + faces.sides)
            if not cancels(
                mesh, weights[:, None, None] * loads * np.sqrt([1, 2, 3])[: self.components], np.abs(loads).sum()
            ):
                raise self._disagreement("faces")
        is_owned = faces.corners < mesh.node_count  # the owner of a ghost has the face too
        return self._on_all_components(faces.corners[is_owned], loads[is_owned])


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
