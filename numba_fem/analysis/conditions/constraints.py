"""Multi-point constraints (MPCs), C u = g: an inclined roller, and a general equation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.condition import Condition, Place, Value
from numba_fem.analysis.model import Model
from numba_fem.dofs.rows import ConstraintRows, stacked
from numba_fem.materials.axes import unit_vectors
from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.indices import CELLS, NODES
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part, fingerprint
from numba_fem.mesh.validity import checked_indices
from numba_fem.mesh.whole import on_the_whole, owned_among, whole_labels, whole_nodes
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError, counted
from numba_fem.runtime.host.arrays import Floats, Ints, in_space
from numba_fem.runtime.public import brief

BOW = np.array([1, -0.5, -0.5])  # the bow of an edge from a to b with midside node m is u_m - (u_a + u_b) / 2
_IN_WHOLE_NUMBERS = (
    "Every rank must give the same terms, with the whole mesh's numbers (part.global_nodes), a set's name, a mask, or "
    "a selection as part.nodes or part.faces gave it"
)


class Constraint(Condition):
    """A condition that gives rows of C u = g. They are the same on every rank, and have the whole mesh's DoFs."""

    prescribes = True
    yields = False  # whether it gives `rows_beside` the others
    is_on_corners = False  # whether its rows, though they have pivots, leave out the midside nodes of raised cells

    def rows(self, model: Model) -> ConstraintRows:
        raise NotImplementedError

    def rows_beside(self, model: Model, taken: Ints) -> ConstraintRows:
        """`taken` lists, in increasing order, the DoFs that are prescribed, in a support's row, or an earlier pivot."""
        raise NotImplementedError


class Roller(Constraint):
    """Prescribes u . n = `displacement` along the unit `normal` n, and lets the nodes slide in the plane across it.

    `normal` is (3,), one per node of `where`, or a function of their points (nodes, 3). It may have any length.
    On a plane mesh it has two components.

    >>> on_a_slope, in_a_bore = Roller("foot", (0, 1, 1)), Roller("bore", lambda p: p * [1, 1, 0])
    """

    is_support = True
    _prescribed = ("displacement",)

    def __init__(self, where: Place, normal: Value, displacement: Value = 0) -> None:
        super().__init__(where)
        self._normal = self._value(normal, "normal")
        self._displacement = self._value(displacement, "displacement")

    def _arguments(self) -> dict[str, Any]:
        return {"normal": self._normal, "displacement": self._displacement}

    def require_movable(self) -> None:
        """Its normals stay with their nodes."""

    def rows(self, model: Model) -> ConstraintRows:
        mesh = model.raised
        nodes = self._nodes(model)
        midsides = self._midsides(model, nodes)
        normals = self._rows(mesh, self._normal, lambda: mesh.coordinates(nodes), len(nodes), (mesh.dimension,), "node")
        normals = unit_vectors(normals, "Roller: normal")
        values = self._with_midsides(model, nodes, midsides, self._displacement)
        labels = mesh.node_labels(nodes)
        row = np.arange(len(nodes))
        if model.midsides:
            # An edge bows along the normal only as the values do: n . (u_m - (u_a + u_b) / 2) = g_m - (g_a + g_b) / 2.
            # So the straight edges of a curved face still allow a uniform strain.
            ends = model.midsides.ends[midsides]
            first, second = model.midsides.scattered(nodes, normals)[ends.T]
            signs = np.where((first * second).sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
            across = unit_vectors(first + signs * second, "Roller: normal")
            at_ends = model.midsides.scattered(nodes, values[: len(nodes)])[ends]
            bows = values[len(nodes) :] - at_ends.mean(axis=1)
            values = np.append(values[: len(nodes)], np.where(signs[:, 0] > 0, bows, 0))
            labels = np.append(labels, mesh.node_labels(ends[:, 0]))
            row = np.append(row, len(nodes) + np.arange(len(midsides)).repeat(3))
            nodes = np.append(nodes, np.column_stack([midsides, ends]))
            normals = np.concatenate([normals, (across[:, None] * BOW[:, None]).reshape(-1, mesh.dimension)])
        unknowns, coefficients = self._on_all_components(mesh.node_numbers(nodes), normals)
        own = ConstraintRows(
            row=row.repeat(mesh.dimension),
            unknowns=unknowns,
            coefficients=coefficients,
            values=values,
            describe=partial(_describe_roller, labels),  # unlike a lambda, it can be sent to other ranks
        )
        return stacked(mesh.communicator.allgather(own))


def _describe_roller(labels: Ints, row: int) -> str:
    return f"the Roller at node {labels[row]}"


class _Listed(NamedTuple):
    nodes: Any
    selection: int | None  # the fingerprint of the array from `mesh.nodes` that they are, or are a view of


class Equation(Constraint):
    """The sum of the terms equals `value`. A term is (node, direction, coefficient), or for heat (node, coefficient).

    A direction is "x", "y", "z" or a vector. A node is an index, or the name of a node set; it may be in no cell. With
    several nodes in a term, there is an equation for each, and the other entries are then one for all or one for each.

    On a part, every rank gives the same Equation, and an index is that of the whole mesh. A set's name, a mask or a
    selection of the part stands for the nodes of all ranks, in the order that they have in the whole mesh.

    >>> stays_flat = Equation([("xmax", "x", 1), (4, "x", -1)], name="platen")
    """

    hint = ". A term is (node, direction, coefficient), or for heat (node, coefficient)"

    def __init__(self, terms: Sequence[Sequence[Any]], value: ArrayLike = 0, *, name: str | None = None) -> None:
        self.where = None
        self._title = "Equation" if name is None else f"Equation {name!r}"
        is_list = isinstance(terms, list | tuple) and all(isinstance(term, list | tuple) for term in terms)
        if not is_list or {len(term) for term in terms} not in ({2}, {3}):
            raise InputError(
                f"{self._title} takes a list of terms: each (node, direction, coefficient), "
                "or for heat (node, coefficient)"
            )
        has_directions = len(terms[0]) == 3
        self.field = DISPLACEMENT if has_directions else TEMPERATURE
        self._values = self._numbers(value, "value")
        self._terms = [
            (self._listed(nodes), self._direction(*rest), self._numbers(coefficient, "a coefficient"))
            for nodes, *rest, coefficient in terms
        ]

    def require_movable(self) -> None:
        """Its coefficients are given."""

    def rows(self, model: Model) -> ConstraintRows:
        mesh = model.given
        terms = [
            (nodes, self._along(model, direction), factor)
            for (_, direction, factor), nodes in zip(self._terms, self._nodes_of_terms(mesh), strict=True)
        ]
        if mesh.communicator.size > 1:
            self._require_same_on_all_ranks(mesh, terms)
        lengths = {len(entry) for term in terms for entry in term} | {len(self._values)}
        count = max(lengths)
        if lengths - {1, count} or not min(lengths):
            raise InputError(
                f"{self._title}: each entry must be one for all equations or one for each, "
                f"but the lengths are {sorted(lengths)}"
            )
        nodes = np.column_stack([np.broadcast_to(term[0], count) for term in terms])
        shape = count, model.components
        weights = np.stack([np.broadcast_to(along * factor[:, None], shape) for _, along, factor in terms], axis=1)

        def describe(row: int) -> str:
            labels = whole_labels(mesh, nodes[row, :4]).tolist()
            listed = ", ".join(map(str, labels)) + (", ..." if len(terms) > 4 else "")
            return f"the {self._title} of node{'s' if len(terms) > 1 else ''} {listed}"

        row = np.arange(count).repeat(weights[0].size)
        unknowns, coefficients = self._on_all_components(nodes, weights)
        values = np.broadcast_to(self._values, count)
        return ConstraintRows(row=row, unknowns=unknowns, coefficients=coefficients, values=values, describe=describe)

    def __repr__(self) -> str:
        value = self._values[0] if len(self._values) == 1 else self._values
        given = [listed.nodes for listed, _, _ in self._terms[:4]]
        nodes = [brief(nodes[0] if getattr(nodes, "shape", ()) == (1,) else nodes) for nodes in given]
        more = ", ..." if len(self._terms) > 4 else ""
        return f"<{self._title}: {counted(len(self._terms), 'term')} on {', '.join(nodes)}{more} = {brief(value)}>"

    def _shown(self, mesh: Mesh) -> list[Any]:
        return [owned_among(mesh, np.concatenate(self._nodes_of_terms(mesh)))[1]]

    def _nodes_of_terms(self, mesh: Mesh) -> list[Ints]:
        kinds = [listed.nodes if isinstance(listed.nodes, str) else "" for listed, _, _ in self._terms]
        mesh.communicator.require_same(f"the list of terms of {self._title}", kinds)
        are_local = [self._is_local(mesh, listed) for listed, _, _ in self._terms]
        is_of_each_rank = np.all(mesh.communicator.allgather(are_local), axis=0)
        return [
            self._found(mesh, term[0], is_local) for term, is_local in zip(self._terms, is_of_each_rank, strict=True)
        ]

    def _numbers(self, values: ArrayLike, name: str) -> Floats:
        array = np.atleast_1d(finite_numbers(values, f"{self._title}: {name}"))
        if array.ndim != 1:
            raise InputError(f"{self._title}: {name} must be a number or one for each equation, not {array.shape}")
        return array

    def _listed(self, nodes: Any) -> _Listed:
        CELLS.refuse(nodes, self._title)
        if isinstance(nodes, Faces | str):
            return _Listed(nodes=nodes, selection=None)
        selection = NODES.source_of(nodes)
        return _Listed(
            nodes=np.array(to_host(nodes), ndmin=1), selection=None if selection is None else fingerprint(selection)
        )

    def _direction(self, *given: Any) -> Floats:
        if not given:
            return np.ones((1, 1))
        if isinstance(given[0], str) and given[0] in tuple("xyz"):
            return np.eye(3)[["xyz".index(given[0])]]
        vectors = np.empty(0) if isinstance(given[0], str) else finite_numbers(given[0], f"{self._title}: a direction")
        if vectors.ndim not in (1, 2) or vectors.shape[-1] not in (2, 3):
            raise InputError(f'{self._title}: a direction must be "x", "y", "z" or a vector, not {given[0]!r}')
        return unit_vectors(in_space(np.atleast_2d(vectors)), f"{self._title}: a direction")

    def _along(self, model: Model, directions: Floats) -> Floats:
        if directions[:, model.components :].any():
            raise InputError(f'{self._title}: a plane mesh has no z, so a direction is "x", "y" or a vector (x, y)')
        return directions[:, : model.components]

    def _is_local(self, mesh: Mesh, listed: _Listed) -> bool:
        """Whether they are a rank's own nodes, as far as this rank can tell."""
        nodes = listed.nodes
        if isinstance(nodes, Faces | str):
            return isinstance(nodes, Faces)
        is_mask = nodes.dtype == np.bool_ and nodes.shape == (mesh.node_count,)
        return is_mask or (
            isinstance(mesh, Part) and mesh.communicator.size > 1 and listed.selection in mesh.selections
        )

    def _found(self, mesh: Mesh, listed: _Listed, is_local: bool) -> Ints:
        """Their numbers in the whole mesh."""
        nodes = listed.nodes
        if isinstance(nodes, str):
            return on_the_whole(mesh, lambda whole: _of_set(whole, nodes))
        if isinstance(nodes, Faces):
            if not mesh.has_faces(nodes):
                raise InputError(f"{self._title}: these faces were selected on a mesh with other cells")
            return whole_nodes(mesh, nodes.nodes)
        if nodes.ndim != 1:
            raise InputError(f"{self._title}: the nodes of a term must be a flat array, not of shape {nodes.shape}")
        if nodes.dtype == np.bool_ and (is_local or len(nodes) == mesh.total_nodes):
            return whole_nodes(mesh, np.flatnonzero(nodes)) if is_local else np.flatnonzero(nodes)
        if is_local and fingerprint(nodes) != listed.selection:
            raise InputError(f"{self._title} has a piece of a part's selection. {_IN_WHOLE_NUMBERS}")
        if is_local:
            return whole_nodes(mesh, nodes)
        return checked_indices(nodes, mesh.total_nodes, f"entry of a term of {self._title}")

    def _require_same_on_all_ranks(self, mesh: Mesh, terms: Sequence[tuple[Ints, Floats, Floats]]) -> None:
        digest = sha256(self._values.tobytes())
        for term in terms:
            for array in term:
                digest.update(array.astype(np.float64).tobytes())
        if len(set(mesh.communicator.allgather(digest.digest()))) > 1:
            raise InputError(f"{self._title} differs among the ranks. {_IN_WHOLE_NUMBERS}")


def _of_set(mesh: Mesh, name: str) -> Ints:
    return mesh.node_sets[name] if name in mesh.node_sets else mesh.nodes(name)
