"""A step's supports and loads as conditions, on the whole mesh or on a rank's part of it."""

from typing import Any

import numpy as np

from numba_fem.analysis.conditions.at_nodes import Fixed, Force, HeatFlow, Temperature
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.in_cells import Gravity, Source, Spin, ThermalStrain
from numba_fem.analysis.conditions.on_faces import Film, Flux, Pressure
from numba_fem.analysis.model import Model
from numba_fem.deck.ledger import EMPTY, Values
from numba_fem.deck.step import DeckStep, Kind
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.materials.fields import DISPLACEMENT, Field
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats


class _DeckConstraint(Constraint):
    """ConstraintRows in the whole mesh's numbers."""

    def __init__(self, title: str, rows: ConstraintRows, field: Field, is_support: bool) -> None:
        self.where = None
        self._title = title
        self._listed = rows
        self.field = field
        self.is_support = is_support

    @property
    def name(self) -> str:
        return self._title

    def rows(self, model: Model) -> ConstraintRows:
        mesh = model.given
        nodes, axes = np.divmod(self._listed.unknowns, self.components)
        local = np.argsort(mesh.node_numbers(np.arange(mesh.node_count)))  # constraints are for one rank, which has all
        return self._listed._replace(unknowns=self.components * local[nodes] + axes)


class StepConditions:
    """Whether a condition is made depends only on the step, so that all ranks list the same ones."""

    def __init__(self, mesh: Mesh, step: DeckStep) -> None:
        self._mesh = mesh
        self._step = step
        self._values = {kind: values for kind, values in step.values.items() if len(values.places)}
        self._owned = mesh.node_numbers(np.arange(mesh.node_count))

    def supports(self) -> list[Condition]:
        found: list[Condition] = []
        held = self._values.get(Kind.DISPLACEMENT, EMPTY)
        for axis, name in enumerate("xyz"):
            places, values = held.where(held.places % 3 == axis)
            if len(places):
                nodes, values = self._at_nodes(Values(places // 3, values))
                found.append(Fixed(nodes, **{name: values}))
        if Kind.HELD_TEMPERATURE in self._values:
            found.append(Temperature(*self._at_nodes(self._values[Kind.HELD_TEMPERATURE])))
        return found

    def constraints(self) -> list[Condition]:
        """Equations come first, so that a contradiction names one of their lines."""
        step = self._step
        found: list[Condition] = []
        if step.equations:
            found.append(_DeckConstraint("*EQUATION", step.equations, step.field, is_support=False))
        if step.inclined:
            found.append(
                _DeckConstraint("a *BOUNDARY that *TRANSFORM inclines", step.inclined, DISPLACEMENT, is_support=True)
            )
        return found

    def films(self) -> list[Condition]:
        if Kind.FILM not in self._values:
            return []
        faces, values = self._on_faces(self._values[Kind.FILM])
        return [Film(faces, coefficient=values[:, 1], ambient=values[:, 0])]

    def loads(self, temperatures: Floats | None) -> list[Condition]:
        """`temperatures` are those of the last heat step, if this one follows it."""
        given = self._values
        mesh = self._mesh
        found: list[Condition] = []
        if Kind.FORCE in given:
            forces = _dense(given[Kind.FORCE], 3 * mesh.total_nodes).reshape(-1, 3)[self._owned]
            found.append(Force(forces.any(axis=1), forces[forces.any(axis=1)]))
        if Kind.HEAT_FLOW in given:
            found.append(HeatFlow(*self._at_nodes(given[Kind.HEAT_FLOW])))
        for kind, condition in (Kind.PRESSURE, Pressure), (Kind.FLUX, Flux):
            if kind in given:
                found.append(condition(*self._on_faces(given[kind])))
        if Kind.SOURCE in given:
            found.append(Source(_dense(given[Kind.SOURCE], mesh.total_cells)))
        for body, size in self._step.bodies:
            cells = np.bincount(body.cells, minlength=mesh.total_cells) > 0
            if body.origin is None:
                found.append(Gravity(size * np.array(body.direction), cells))
            else:
                found.append(Spin(size**0.5, body.direction, body.origin, cells))
        if self._step.initial is not None:
            reference = _dense(self._step.initial, mesh.total_nodes)[self._owned]
            now = (reference if temperatures is None else temperatures).copy()
            nodes, values = self._at_nodes(given.get(Kind.TEMPERATURE, EMPTY))
            now[nodes] = values
            found.append(ThermalStrain(now, reference))
        return found

    def _at_nodes(self, given: Values) -> tuple[Mask, Floats]:
        is_given = (np.bincount(given.places, minlength=self._mesh.total_nodes) > 0)[self._owned]
        return is_given, given.values[np.searchsorted(given.places, self._owned[is_given])]

    def _on_faces(self, given: Values) -> tuple[Faces, Floats]:
        mesh = self._mesh
        local = np.full(mesh.total_cells, -1)
        local[mesh.cell_numbers(np.arange(mesh.cell_count))] = np.arange(mesh.cell_count)
        places, values = given.where(local[given.places // 6] >= 0)
        faces = mesh.sides_of(local[places // 6], places % 6)
        has_owned_node = (faces.connectivity < mesh.node_count).any(axis=1)
        return faces[has_owned_node], values[has_owned_node]


def _dense(given: Values, size: int) -> Any:
    return np.bincount(given.places, given.values, size).astype(np.float64)
