"""Supports and loads at nodes.

`where` is what `mesh.faces` or `mesh.nodes` gave, the name of a set, or an array of node indices or booleans.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.condition import Condition, Place, Value
from numba_fem.analysis.conditions.midside_loads import on_raised_cells
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.spread import Applied
from numba_fem.dofs.dof_map import Entries
from numba_fem.elements.sides import SidePoints
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class _Prescribed(Condition):
    """A Dirichlet condition, u = g at some nodes."""

    prescribes = True
    _values: dict[int, Any]  # by component. With none, all are zero.

    def entries(self, model: Model) -> Entries:
        given = self._nodes(model)
        values = self._on_components(model.components)
        model.mesh.communicator.require_same(f"the components of {self.name}", ["xyz"[axis] for axis in self._values])
        midsides = self._midsides(model, given)
        rows = [self._with_midsides(model, given, midsides, value) for value in values.values()]
        nodes = np.append(given, midsides)
        dofs = [model.dofs.index(nodes, component=component) for component in values]
        return Entries(indices=np.concatenate(dofs), values=np.concatenate(rows))

    def require_movable(self) -> None:
        """Its values stay with their nodes."""

    def likeness(self, components: int) -> Hashable:
        return self.name, *self._on_components(components)

    def _on_components(self, count: int) -> dict[int, Any]:
        if max(self._values, default=0) >= count:
            raise InputError(f"{self.name}: a plane mesh has no z displacement, so give only x= and y=")
        return self._values or dict.fromkeys(range(count), np.zeros(()))


class Fixed(_Prescribed):
    """A Dirichlet condition on the displacement: it prescribes the named components, or zero for all.

    A value is a number, an array with one per node of `where`, or a function of their points.

    >>> roller, pulled = Fixed("zmin", z=0), Fixed("xmax", x=0.1)
    """

    def __init__(self, where: Place, *, x: Value | None = None, y: Value | None = None, z: Value | None = None) -> None:
        super().__init__(where)
        named = {axis: value for axis, value in enumerate((x, y, z)) if value is not None}
        for axis, value in named.items():
            if isinstance(value, bool):  # x=True would move the nodes by 1
                raise InputError(
                    f"Fixed: {'xyz'[axis]} is a displacement, not a switch; write {'xyz'[axis]}=0 to hold it"
                )
        self._values = {axis: self._value(value, "xyz"[axis]) for axis, value in named.items()}

    def _arguments(self) -> dict[str, Any]:
        return {"xyz"[axis]: value for axis, value in self._on_components(3).items()}


class Temperature(_Prescribed):
    """A Dirichlet condition on the `temperature`, which takes the same forms as a component of `Fixed`.

    >>> hot = Temperature("xmin", 100)
    """

    field = TEMPERATURE
    hint = ". To heat a solid so that it expands, use ThermalStrain"

    def __init__(self, where: Place, temperature: Value) -> None:
        super().__init__(where)
        self._values = {0: self._value(temperature, "temperature")}

    def _arguments(self) -> dict[str, Any]:
        return {"temperature": self._values[0]}


class _AtNodes(Condition):
    """A concentrated load, given as a total or per node."""

    _load: Floats

    def applied(self, model: Model) -> Applied:
        mesh = model.given
        nodes = self._nodes(model)
        load = self._load
        row = model.field.row_shape
        is_total = load.shape == row
        mesh.communicator.require_same(f"the value of {self.name}", load.tolist() if is_total else "an array")
        if is_total and self._is_on_faces(mesh):
            return self._consistent_loads(model, self._by_area)
        if is_total:
            nodes = distinct(nodes)
            load = load / sum(mesh.communicator.allgather(len(nodes)))
        rows = self._rows(mesh, load, lambda: mesh.coordinates(nodes), len(nodes), row, "node")
        if model.midsides:
            nodes, rows = on_raised_cells(model.midsides, nodes, rows.reshape(len(nodes), model.components))
        return Applied(loads=self._on_all_components(nodes, rows))

    def require_movable(self) -> None:
        """Forces stay with their nodes, and a total on faces is spread by their areas as they lie."""

    def work_by_points(self, model: Model, u: Floats, v: Floats) -> Floats | float:
        """v'f is the mean over the area of v . total."""
        if not (self._load.shape == model.field.row_shape and self._is_on_faces(model.given)):
            return 0.0
        faces, points = self._quadrature(model)
        work = points.at_points(v[faces.connectivity]) @ self._load.reshape(-1, 1)
        area = points.areas.sum()
        mean = (work * points.areas).sum() / area
        return self._by_places(model, faces, points, (work - mean) / area * points.unit_normals)

    def _by_area(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        """At the Gauss points, the loads of a uniform traction or flux with this total."""
        area = self._area(mesh, faces, points)
        if not area:
            raise InputError(f"{self.name}: these faces have no area; to load their nodes, give faces.nodes")
        return points.areas / area * self._load


class Force(_AtNodes):
    """A total force (3,), spread over faces by area or shared equally by nodes; or an array (nodes, 3) of forces.

    On a plane mesh a force has two components. It is for the whole thickness, or for the whole ring.

    >>> tip_load = Force("xmax", (0, 0, -1000))
    """

    def __init__(self, where: Place, force: ArrayLike) -> None:
        super().__init__(where)
        self._load = finite_numbers(force, "Force: force")

    def _arguments(self) -> dict[str, Any]:
        return {"force": self._load}


class HeatFlow(_AtNodes):
    """Heat inflow per unit time: a total, spread over faces by area or shared equally by nodes; or one per node.

    >>> laser = HeatFlow([17], 40)
    """

    field = TEMPERATURE

    def __init__(self, where: Place, power: ArrayLike) -> None:
        super().__init__(where)
        self._load = finite_numbers(power, "HeatFlow: power")

    def _arguments(self) -> dict[str, Any]:
        return {"power": self._load}
