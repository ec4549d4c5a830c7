"""The base class of supports and loads, which finds their nodes or faces on a mesh and evaluates their values."""

from collections.abc import Callable, Hashable, Sequence
from hashlib import sha256
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.marks import mark_of
from numba_fem.analysis.conditions.surface import Surface
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.points import Balance, Report
from numba_fem.analysis.results.spread import Applied, FaceLoad
from numba_fem.analysis.results.supports import Rotation
from numba_fem.assembly.cell_values import at_cells
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.local import points_on
from numba_fem.dofs.dof_map import Entries
from numba_fem.elements.plane_basis import TURN
from numba_fem.elements.sides import SidePoints
from numba_fem.materials.fields import DISPLACEMENT
from numba_fem.mesh.amending import Amendment
from numba_fem.mesh.consistency import is_pointwise, seems_global
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.indices import CELLS, refuse_mask_of_numbers
from numba_fem.mesh.marks import Mark
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.validity import checked_indices
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.public import Public, as_call

Place = Faces | str | ArrayLike
Value = ArrayLike | Callable[[Floats], ArrayLike]

A_FUNCTION = "a function"  # stands for any in a `likeness`


class Condition(Public):
    """The base class of all supports, loads and constraints, for annotations and `isinstance`."""

    prescribes = False  # whether its entries are Dirichlet values, and not loads
    field = DISPLACEMENT  # the field that it acts on
    suits_any_material = False  # whatever its field is
    is_nonlinear = False  # whether its terms are, at small strain too
    is_support = False  # whether its rows tie nodes to the ground, so that their forces count as reactions
    is_bond = False  # whether its rows join the two sides of a surface, whose forces then balance in each place
    hint = ""  # follows the message that a material has another field
    _prescribed: tuple[str, ...] = ()  # the arguments that are values of a support

    def __init__(self, where: Place) -> None:
        parts = where if isinstance(where, list | tuple) else []
        if callable(where) or isinstance(where, set | dict) or any(isinstance(part, Faces | str) for part in parts):
            raise InputError(
                f"{self.name}: where must be one selection from mesh.faces or mesh.nodes, one set name, or an array "
                "of nodes; for several places, give a condition for each"
            )
        CELLS.refuse(where, self.name)
        self.where: Any = where if isinstance(where, Faces | str) else np.array(to_host(where), ndmin=1)

    @property
    def name(self) -> str:
        return type(self).__name__

    def parts(self) -> Sequence["Condition"]:
        """The plain supports, terms and loads that it stands for. They are the same objects each time."""
        return (self,)

    def key(self, model: Model) -> Hashable:
        """Supports with equal keys are one. It is the same on every rank."""
        return object()

    def amendments(self, model: Model) -> list[Amendment]:
        """What it changes in the mesh that is solved. The `model` has no amendments yet."""
        return []

    def reaches(self, model: Model) -> Ints:
        """The whole numbers of the nodes that its terms act on, if some may be in no cell."""
        return np.empty(0, np.int64)

    def joins(self, model: Model) -> Ints:
        """The pairs of nodes that its terms join, by their whole numbers."""
        return np.empty((0, 2), np.int64)

    def pass_on(self, model: Model, forces: Floats) -> None:
        """Adds the `forces` (nodes, components) on the nodes that it has added to those on the others."""

    def reports(self, balance: Balance, acting: Sequence[tuple[float, "Condition"]]) -> list[Report]:
        """What a result is to keep of it. `acting` has all conditions, each after its factor."""
        return []

    def require_movable(self) -> None:
        """Refuses one that depends on where the nodes are in a way that `work_by_points` does not give."""
        raise InputError(f"{self.name} depends on where the nodes are, and has no gradient by points yet")

    def work_by_points(self, model: Model, u: Floats, v: Floats) -> Floats | float:
        """The derivative of v'f by the nodes' places, for its forces f at the solution u. All have a row per node.

        Its values stay with the material, and the model's `stiffness` has the mesh as it now lies.
        """
        return 0.0

    def entries(self, model: Model) -> Entries:
        """Its loads or, if it `prescribes`, its Dirichlet values."""
        return Entries(indices=np.empty(0, np.int64), values=np.empty(0))

    def applied(self, model: Model) -> Applied:
        """Its loads, with how they are spread if they are more than forces at nodes."""
        return Applied(loads=self.entries(model))

    def rotations(self, model: Model) -> list[Rotation]:
        """The nodes that it makes hold a rotation."""
        return []

    def bolt_nodes(self, model: Model) -> list[int]:
        """The whole numbers of the nodes that it makes hold a bolt's shortening."""
        return []

    def likeness(self, components: int) -> Hashable:
        """Equal for supports that hold their places alike, whatever values they prescribe."""
        arguments = self._arguments().items()
        return self.name, *((name, _digest(value)) for name, value in arguments if name not in self._prescribed)

    def terms(self, model: Model) -> list[Term]:
        """The terms that it adds to the weak form, and so to the matrix."""
        return []

    @property
    def adds_terms(self) -> bool:
        return type(self).terms is not Condition.terms

    def mark(self, mesh: Mesh) -> Mark:
        """How `mesh.plot` shows it."""
        return mark_of(mesh, self.name, self._shown(mesh), self._arguments(), is_remote=self._is_remote)

    def _shown(self, mesh: Mesh) -> list[Any]:
        """The places that a plot marks."""
        return [] if self.where is None else [self.where]

    @property
    def _is_remote(self) -> bool:
        arguments = self._arguments()
        return any(arguments.get(name) is not None for name in ("point", "inertia", "rigid"))

    def __repr__(self) -> str:
        return as_call(self.name, {"where": self.where} | self._arguments())

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments other than `where`, for `repr`."""
        return {}

    def _value(self, value: Value, name: str) -> Any:
        return value if callable(value) else finite_numbers(value, f"{self.name}: {name}")

    def _rows(
        self, mesh: Mesh, value: Any, points: Callable[[], Floats], count: int, row: tuple[int, ...], each: str
    ) -> Floats:
        """Evaluates or broadcasts `value` to a row for each of `count` places. `each` names a place, for messages."""
        summary: object = "a function"
        if not callable(value):
            summary = value.tolist() if value.shape == row else "an array"
        mesh.communicator.require_same(f"the value of {self.name}", summary)
        if callable(value) and not count:  # a rank with none of the places
            return np.empty((0, *row))
        array = finite_numbers(value(points()), f"{self.name}: the function's result") if callable(value) else value
        if array.shape not in (row, (count, *row)):
            one = f"{row[0]} numbers" if row else "a number"
            if row == (2,) and array.shape[-1:] == (3,):
                raise InputError(f"{self.name} has three components, but a plane mesh has no z: write only (x, y)")
            if row == (3,) and array.shape[-1:] == (2,) and mesh.has_plane_cells:
                raise InputError(
                    f"{self.name} has two components, but this mesh's points have three: write (x, y, 0), or make the "
                    "mesh from points[:, :2]"
                )
            raise InputError(
                f"{self.name} takes {one}, or shape {(count, *row)} for one per {each}{mesh.communicator.place}, "
                f"not shape {array.shape}"
            )
        return np.broadcast_to(array, (count, *row))

    def _at_nodes(self, mesh: Mesh, nodes: Ints, value: Any) -> Floats:
        rows = self._rows(mesh, value, lambda: mesh.coordinates(nodes), len(nodes), (), "node")
        if callable(value) and isinstance(mesh, Part) and not is_pointwise(mesh, value, nodes, rows):
            raise self._disagreement("nodes")
        return rows

    def _with_midsides(self, model: Model, nodes: Ints, midsides: Ints, value: Any) -> Floats:
        """`value` at the user's `nodes` and then at `midsides`. An array is interpolated, a function evaluated."""
        if model.midsides and not callable(value) and value.ndim:
            rows = self._at_nodes(model.mesh, nodes, value)
            return np.concatenate([rows, model.midsides.interpolated(nodes, rows, midsides)])
        return self._at_nodes(model.mesh, np.append(nodes, midsides), value)

    def _midsides(self, model: Model, nodes: Ints) -> Ints:
        """The added midside nodes that it acts on. `nodes` are those of the user's mesh that it acts on."""
        mesh = model.given
        where = self.where
        if not model.midsides:
            return np.empty(0, np.int64)
        is_name = isinstance(where, str) and where not in mesh.node_sets
        if isinstance(where, Faces) or (is_name and where in mesh.face_sets):
            found = model.midsides.on_faces(self._faces(mesh))
        elif is_name:
            found = model.midsides.in_cells(mesh.tags.cell_sets[where])
        else:
            found = model.midsides.covered_by(nodes)
        return np.setdiff1d(found, nodes)

    def _is_on_faces(self, mesh: Mesh) -> bool:
        where = self.where
        return isinstance(where, Faces) or (
            isinstance(where, str) and bool(mesh.side(where) or where in mesh.face_sets)
        )

    def _faces(self, mesh: Mesh, where: Place | None = None) -> Faces:
        where = self.where if where is None else where
        faces = mesh.faces(where) if isinstance(where, str) else where
        if not isinstance(faces, Faces):
            raise InputError(f"{self.name} acts on faces, not nodes: select them with mesh.faces(...)")
        if not mesh.has_faces(faces):
            raise InputError(f"{self.name}: these faces were selected on a mesh with other cells")
        self._require_some(mesh, len(faces))
        return faces

    def _solved_faces(self, model: Model, where: Place | None = None) -> Faces:
        faces = self._faces(model.given, where)
        return faces if model.mesh is model.given else model.mesh.sides_of(faces.cells, faces.sides)

    def _surface(self, model: Model, where: Place | None = None) -> Surface:
        return Surface.of(model, self._solved_faces(model, where))

    def _quadrature(self, model: Model) -> tuple[Faces, SidePoints]:
        """Its faces on the mesh that is solved, and their Gauss points."""
        faces = self._solved_faces(model)
        return faces, points_on(model.stiffness, faces)

    def _consistent_loads(self, model: Model, point_loads: Callable[[Mesh, Faces, SidePoints], Floats]) -> Applied:
        """At each face's nodes a, f_a is the sum of N_a times the load at each Gauss point."""
        mesh = model.mesh
        faces, points = self._quadrature(model)
        loads = points.to_nodes(point_loads(mesh, faces, points))
        is_owned = faces.connectivity < mesh.node_count  # the owner of a ghost has the face too
        return Applied(
            loads=self._on_all_components(faces.connectivity[is_owned], loads[is_owned]),
            spreads=[FaceLoad(cells=mesh.cell_numbers(faces.cells), sides=faces.sides, values=loads)],
        )

    def _by_places(self, model: Model, faces: Faces, points: SidePoints, by_normals: Floats) -> Floats:
        """From a derivative by the normals of its Gauss points, that by the places of all nodes."""
        growth = TURN * at_cells(model.stiffness.depths.is_ring, faces.cells)
        sums = np.zeros((model.mesh.node_count, model.mesh.dimension))
        np.add.at(sums, faces.connectivity, points.by_places(by_normals, growth))
        return sums

    def _area(self, mesh: Mesh, faces: Faces, points: SidePoints) -> float:
        """Of all ranks' faces."""
        areas = points.to_nodes(points.areas)[faces.connectivity < mesh.node_count]
        return float(sum(mesh.communicator.allgather(float(areas.sum()))))

    def _require_some(self, mesh: Mesh, count: int) -> None:
        if not any(mesh.communicator.allgather(count)):
            raise InputError(f"{self.name}: empty selection")

    def _nodes(self, model: Model) -> Ints:
        return self._nodes_on(model.given, model.reached, model.tied_nodes)

    def _nodes_on(self, mesh: Mesh, reached: Mask, tied_nodes: Ints) -> Ints:
        mesh.communicator.require_same(f"the kind of place of {self.name}", type(self.where).__name__)
        if isinstance(self.where, str):
            listed = mesh.node_sets.get(self.where)  # in the set's order, which values per node follow
            if listed is None or not any(mesh.communicator.allgather(bool(np.isin(tied_nodes, listed).any()))):
                selected = mesh.nodes(self.where)
                listed = selected if listed is None else listed
            return listed[reached[listed]]
        if isinstance(self.where, Faces):
            return self._faces(mesh).nodes
        is_mask = self.where.dtype == np.bool_
        if self.where.ndim != 1 or (is_mask and len(self.where) != mesh.node_count):
            raise InputError(
                f"{self.name}: nodes must be a flat array of indices, or {mesh.node_count} booleans, "
                f"not {self.where.dtype} of shape {self.where.shape}"
            )
        refuse_mask_of_numbers(self.where, mesh.node_count, self.name, "nodes")
        nodes = np.flatnonzero(self.where & reached) if is_mask else self.where
        self._require_some(mesh, len(nodes))
        if isinstance(mesh, Part) and seems_global(mesh, nodes if self.where.dtype.kind in "iu" else nodes[:0]):
            raise InputError(
                f"{self.name}: every rank lists the same nodes, but on a part an index counts the rank's own nodes. "
                "For the whole mesh's numbers pass np.isin(part.global_nodes, numbers); otherwise pass a mask"
            )
        if not len(nodes):
            return np.empty(0, np.int64)
        return checked_indices(nodes, mesh.node_count, f"{self.name}: entry").astype(np.int64)

    def _disagreement(self, places: str) -> InputError:
        return InputError(
            f"{self.name}: the ranks give different values to {places} that they share. On a part, a function sees "
            "only some of the points, and an array lists only the rank's own places"
        )

    def _on_all_components(self, nodes: Ints, rows: Floats) -> Entries:
        components = rows.size // max(nodes.size, 1)
        indices = components * nodes.astype(np.int64).reshape(-1, 1) + np.arange(components)
        return Entries(indices=indices.reshape(-1), values=rows.reshape(-1))


def _digest(argument: Any) -> Hashable:
    """All functions are alike."""
    if isinstance(argument, np.ndarray | list | tuple | Real) and np.asarray(argument).dtype.kind in "biuf":
        return digest_of_place(np.array(argument, np.float64, ndmin=1) + 0.0)
    if isinstance(argument, Faces):
        return digest_of_place(argument)
    return A_FUNCTION if callable(argument) else repr(argument)


def digest_of_place(where: Any) -> Hashable:
    """Equal for places that are given alike."""
    if isinstance(where, Faces):
        where = np.append(-1, np.sort(8 * where.cells.astype(np.int64) + where.sides))
    return sha256(where.tobytes()).digest() if isinstance(where, np.ndarray) else where
