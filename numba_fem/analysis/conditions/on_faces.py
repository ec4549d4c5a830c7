"""Loads on faces, and heat transfer through them. `where` is what `mesh.faces` gave, or the name of a set."""

from __future__ import annotations

from typing import Any

import numpy as np

from numba_fem.analysis.conditions.condition import Condition, Value
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.spread import Applied, FollowingPressure
from numba_fem.assembly.cell_values import at_cells
from numba_fem.assembly.nonlinear.followers import FollowerPressure
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.local import SurfaceTerm, points_on
from numba_fem.assembly.terms.prestress import PressureStiffness
from numba_fem.elements.plane_basis import TURN
from numba_fem.elements.sides import SidePoints
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.consistency import cancels, checksum_weights
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class FaceCondition(Condition):
    """A load t per unit area. Its nodal forces are f_a = the integral of N_a t over the faces."""

    def applied(self, model: Model) -> Applied:
        return self._consistent_loads(model, self._point_loads)

    def require_movable(self) -> None:
        if any(map(callable, self._arguments().values())):
            raise InputError(f"{self.name} is a function of place, which has no gradient by points: give one per face")

    def work_by_points(self, model: Model, u: Floats, v: Floats) -> Floats:
        faces, points = self._quadrature(model)
        u, v = (points.at_points(rows[faces.connectivity]) for rows in (u, v))
        return self._by_places(model, faces, points, self._work_by_normals(model.mesh, faces, points, u, v))

    def _work_by_normals(self, mesh: Mesh, faces: Faces, points: SidePoints, u: Floats, v: Floats) -> Floats:
        """At each Gauss point the work is (v . t) |n|, where n is the normal times the area."""
        work = (v * self._point_loads(mesh, faces, points)).sum(axis=2, keepdims=True)
        return work / np.where(points.areas > 0, points.areas, 1) * points.unit_normals

    def _point_loads(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        """The load t at each Gauss point times the point's area, (faces, points, components)."""
        return np.zeros((len(faces), points.count, self.field.in_dimension(mesh.dimension).components))

    def _at_points(self, mesh: Mesh, faces: Faces, points: SidePoints, value: Any, row: tuple[int, ...] = ()) -> Floats:
        """`value` at each Gauss point, (faces, points, 3 or 1)."""
        each = points.count if callable(value) else 1
        name = "point" if callable(value) else "face"
        rows = self._rows(
            mesh, value, lambda: points.positions.reshape(-1, mesh.dimension), each * len(faces), row, name
        )
        width = row[0] if row else 1
        values = np.broadcast_to(rows.reshape(len(faces), each, width), (len(faces), points.count, width))
        if isinstance(mesh, Part):
            weights = checksum_weights(mesh, faces.connectivity, 6 * mesh.cell_numbers(faces.cells) + faces.sides)
            if not cancels(mesh, weights[:, None, None] * values * np.sqrt([1, 2, 3])[:width], np.abs(values).sum()):
                raise self._disagreement("faces")
        return values


class Traction(FaceCondition):
    """Force per area on faces: (3,), an array (faces, 3), or a function from points (n, 3) to tractions (n, 3).

    On the edges of a plane mesh, points and tractions have two components.

    >>> shear = Traction("xmax", (0, 0, -1e6))
    """

    def __init__(self, where: Faces | str, traction: Value) -> None:
        super().__init__(where)
        self._traction = self._value(traction, "traction")

    def _arguments(self) -> dict[str, Any]:
        return {"traction": self._traction}

    def _point_loads(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        return self._at_points(mesh, faces, points, self._traction, (mesh.dimension,)) * points.areas


class Pressure(FaceCondition):
    """Force per area that pushes along the normals of faces: a number, one per face, or a function of points (n, 3).

    Under `nlgeom` it follows the faces as they turn and stretch. A function is given their points at rest.

    >>> inflated = Pressure("bore", 10e6)
    """

    def __init__(self, where: Faces | str, pressure: Value) -> None:
        super().__init__(where)
        self._pressure = self._value(pressure, "pressure")

    def _arguments(self) -> dict[str, Any]:
        return {"pressure": self._pressure}

    def _point_loads(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        return -self._at_points(mesh, faces, points, self._pressure) * points.normals

    def _work_by_normals(self, mesh: Mesh, faces: Faces, points: SidePoints, u: Floats, v: Floats) -> Floats:
        """The work is -p v . n."""
        return -self._at_points(mesh, faces, points, self._pressure) * v

    def follower(self, model: Model) -> FollowerPressure:
        mesh = model.mesh
        faces, points = self._quadrature(model)
        depths = model.stiffness.depths
        is_edge = np.broadcast_to(mesh.is_plane, mesh.cell_count)[faces.cells]
        return FollowerPressure(
            cells=faces.cells,
            nodes=faces.connectivity,
            tables=points.tables,
            table_numbers=points.table_numbers,
            pressures=self._at_points(mesh, faces, points, self._pressure)[:, :, 0],
            depths=np.broadcast_to(depths.at_faces(mesh, faces), faces.connectivity.shape) * is_edge[:, None],
            is_ring=np.broadcast_to(depths.is_ring, mesh.cell_count)[faces.cells].astype(np.float64),
        )

    def spread_of(self, model: Model, follower: FollowerPressure) -> FollowingPressure:
        sides = self._faces(model.given).sides
        return FollowingPressure(cells=model.mesh.cell_numbers(follower.cells), sides=sides, values=follower.pressures)

    def load_stiffness(self, model: Model) -> PressureStiffness:
        """Minus the derivative of its forces by the displacement, if it follows its faces."""
        faces, points = self._quadrature(model)
        pressures = self._at_points(model.mesh, faces, points, self._pressure)
        matrices = points.load_stiffness(pressures, TURN * at_cells(model.stiffness.depths.is_ring, faces.cells))
        return PressureStiffness(mesh=model.mesh, cells=faces.cells, sides=faces.sides, matrices=matrices)


class DisplacedPressure(Pressure):
    """A pressure on its faces as they lie after a `displacement`, which has a row for each local node."""

    def __init__(self, pressure: Pressure, displacement: Floats) -> None:
        super().__init__(pressure.where, pressure._pressure)
        self._displacement = displacement

    def _quadrature(self, model: Model) -> tuple[Faces, SidePoints]:
        faces, self._at_rest = super()._quadrature(model)
        return faces, points_on(model.stiffness, faces, self._displacement)

    def _at_points(self, mesh: Mesh, faces: Faces, points: SidePoints, value: Any, row: tuple[int, ...] = ()) -> Floats:
        """A function is one of the places at rest."""
        return super()._at_points(mesh, faces, self._at_rest, value, row)


class Flux(FaceCondition):
    """Heat per area and time that flows in through faces: a number, one per face, or a function of points (n, 3).

    >>> heated = Flux("xmax", 500)
    """

    field = TEMPERATURE

    def __init__(self, where: Faces | str, flux: Value) -> None:
        super().__init__(where)
        self._flux = self._value(flux, "flux")

    def _arguments(self) -> dict[str, Any]:
        return {"flux": self._flux}

    def _point_loads(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        return self._at_points(mesh, faces, points, self._flux) * points.areas


class Film(FaceCondition):
    """Convection: `coefficient * (ambient - temperature)` flows in per area. Both take the forms that a `Flux` does.

    >>> cooled = Film("xmax", coefficient=25, ambient=20)
    """

    field = TEMPERATURE
    _prescribed = ("ambient",)

    def __init__(self, where: Faces | str, coefficient: Value, ambient: Value) -> None:
        super().__init__(where)
        self._coefficient = self._value(coefficient, "coefficient")
        self._ambient = self._value(ambient, "ambient")

    def _arguments(self) -> dict[str, Any]:
        return {"coefficient": self._coefficient, "ambient": self._ambient}

    def terms(self, model: Model) -> list[Term]:
        """The integral of h T v. Its loads are that of h T_ambient v."""
        faces, points = self._quadrature(model)
        h = self._at_points(model.mesh, faces, points, self._coefficient)
        if (h < 0).any():
            raise InputError(f"Film: coefficient must be zero or positive, but is {h.min():g}")
        return [SurfaceTerm.of(model.mesh, faces, points, h[..., None])]

    def _point_loads(self, mesh: Mesh, faces: Faces, points: SidePoints) -> Floats:
        coefficient = self._at_points(mesh, faces, points, self._coefficient)
        ambient = self._at_points(mesh, faces, points, self._ambient)
        return coefficient * ambient * points.areas

    def _work_by_normals(self, mesh: Mesh, faces: Faces, points: SidePoints, u: Floats, v: Floats) -> Floats:
        """The work is v h (ambient - u) |n|."""
        coefficient = self._at_points(mesh, faces, points, self._coefficient)
        ambient = self._at_points(mesh, faces, points, self._ambient)
        return v * coefficient * (ambient - u) * points.unit_normals
