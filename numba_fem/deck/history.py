"""Reads the history data: from the cards between *STEP and *END STEP to a `DeckStep`."""

from itertools import takewhile

import numpy as np

from numba_fem.deck.carry.abaqus import AbaqusRules
from numba_fem.deck.carry.calculix import CalculixRules, preload_error
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.equations import DeckMpcs
from numba_fem.deck.frequency import read_mode_request
from numba_fem.deck.loads import LoadReader
from numba_fem.deck.sections import Sections
from numba_fem.deck.step import (
    FREQUENCY,
    HEAT,
    MATERIAL_CARD,
    STATIC,
    USED_IN,
    ActiveLoads,
    DeckStep,
    Kind,
    is_perturbation,
)
from numba_fem.deck.transforms import LocalSystems
from numba_fem.deck.values import EMPTY, SparseValues, joined, last_wins, zeros_at
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.elements.cell_types import TET4, TRI3
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.fields import numbers
from numba_fem.mesh.files.inp_geometry import InpGeometry


def read_steps(geometry: InpGeometry, sections: Sections, dialect: Dialect) -> list[DeckStep]:
    reader = _StepReader(geometry, sections, dialect)
    cards = iter(geometry.model.cards)
    steps: list[DeckStep] = []
    unused_boundary = None
    for card in cards:
        if card.keyword == "BOUNDARY":
            reader.rules.add_model_boundary(card)
            unused_boundary = card
        elif card.keyword == "STEP":
            inside = list(takewhile(lambda card: card.keyword != "ENDSTEP", cards))
            steps.append(reader.read(len(steps) + 1, card, inside))
            unused_boundary = None
    if unused_boundary:
        raise unused_boundary.error("no step follows this *BOUNDARY; is the file cut short?")
    return steps


def _procedure_of(step_card: Card, cards: list[Card]) -> Card:
    """The one card that says what the step computes."""
    if len(step_card.lines) > 1:
        raise step_card.error("*STEP takes at most one data line, which describes it", 1)
    procedures = [card for card in cards if card.keyword in USED_IN]
    if len(procedures) != 1:
        blamed = procedures[1] if procedures else step_card
        raise blamed.error("a step needs exactly one of *STATIC, *FREQUENCY and *HEAT TRANSFER")

    procedure = procedures[0]
    if len(procedure.lines) > 1:
        raise procedure.error(f"{procedure.title} takes at most one data line", 1)
    numbers(procedure, procedure.lines, np.float64)  # increments are ignored, but they must be numbers
    return procedure


class _StepReader:
    """Reads the steps in order, and remembers what each leaves to the next."""

    def __init__(self, geometry: InpGeometry, sections: Sections, dialect: Dialect) -> None:
        self._mesh = geometry.mesh
        self._sections = sections
        self._dialect = dialect
        self._systems = LocalSystems(geometry, sections.planes.lacks_z)
        self._mpcs = DeckMpcs(geometry, self._systems, sections.planes)
        self._loads = LoadReader(geometry, self._mpcs, sections.planes, dialect, sections.expands)
        self.rules = AbaqusRules(self._loads) if dialect.is_abaqus else CalculixRules(self._loads, dialect)
        self._is_preloaded = False  # by the last static step

        initial = []
        for card in geometry.model.cards:
            if card.keyword == "INITIALCONDITIONS":
                card.required("TYPE")
                initial += [values for _, values in self._loads.temperatures(card)]
        self._initial_temperatures = last_wins(initial)

    def read(self, number: int, step_card: Card, cards: list[Card]) -> DeckStep:
        procedure = _procedure_of(step_card, cards)
        active = self.rules.step(step_card, procedure, cards)
        values = active.values

        self._sections.require(MATERIAL_CARD[procedure.keyword], procedure)
        if procedure.keyword == FREQUENCY:
            self._sections.require_mass(slice(None), procedure)
        bodies = self._loads.bodies.active(values[Kind.BODY], active.new_bodies) if Kind.BODY in values else []
        for body, _ in bodies:
            self._sections.require_mass(body.cells, body.card)
            self._sections.planes.check_body_load(body)
        self._warn_of_one_point_rules(procedure, values, spins=any(body.origin for body, _ in bodies))
        if procedure.keyword == HEAT:
            self._sections.planes.spread_over_thickness(values)

        reference = self._reference_temperatures(procedure, active) if procedure.keyword == STATIC else None
        if is_perturbation(step_card):
            self._check_perturbation(step_card, procedure, has_thermal_strain=reference is not None)
        if procedure.keyword == STATIC:
            self._is_preloaded = self._is_loaded(active)

        equations = self._mpcs.thermal if procedure.keyword == HEAT else self._mpcs.elastic
        inclined = self._to_global_axes(values)
        request = None
        if procedure.keyword == FREQUENCY:
            request = read_mode_request(procedure, self._dialect, self._free_dofs(values, equations, inclined))

        return DeckStep(
            number=number,
            name=step_card.parameters.get("NAME", ""),
            procedure=procedure,
            values=values,
            bodies=bodies,
            reference_temperatures=reference,
            follows_heat=active.follows_heat,
            mode_request=request,
            equations=equations,
            inclined=inclined,
        )

    def _check_perturbation(self, step_card: Card, procedure: Card, has_thermal_strain: bool) -> None:
        """Abaqus adds a preload's stress stiffness only after NLGEOM, which is refused. CalculiX always adds it."""
        if procedure.keyword == HEAT or has_thermal_strain:
            feature = "PERTURBATION is not supported in a step with temperatures"
            raise step_card.unsupported(feature, hint="remove the parameter")
        if self._is_preloaded and not self._dialect.is_abaqus:
            raise preload_error(step_card)

    def _is_loaded(self, active: ActiveLoads) -> bool:
        """Whether a static step has any load, prescribed motion or thermal strain."""
        if any(values.values.any() for kind, values in active.values.items() if kind != Kind.TEMPERATURE):
            return True
        nodes, temperatures = active.values[Kind.TEMPERATURE]
        initial = self._initial_temperatures.dense(self._mesh.node_count)
        is_heated = active.follows_heat or bool((temperatures != initial[nodes]).any())
        return self._sections.expands and is_heated

    def _free_dofs(
        self, values: dict[Kind, SparseValues], equations: ConstraintRows | None, inclined: ConstraintRows | None
    ) -> int:
        """A lower bound on the number of free DoFs, since some constraints may be redundant."""
        dirichlet_count = len(values[Kind.DIRICHLET_DISPLACEMENT].indices)
        mpc_count = sum(len(rows.values) for rows in (equations, inclined) if rows)
        used = self._mesh.used
        return 3 * int(used.sum()) - int(self._sections.planes.lacks_z[used].sum()) - dirichlet_count - mpc_count

    def _to_global_axes(self, values: dict[Kind, SparseValues]) -> ConstraintRows | None:
        """Rotates forces and Dirichlet values in place, and returns the MPCs for inclined supports."""
        if Kind.FORCE in values:
            values[Kind.FORCE] = self._systems.global_forces(values[Kind.FORCE])
        if Kind.DIRICHLET_DISPLACEMENT not in values:
            return None
        dirichlet = joined([values[Kind.DIRICHLET_DISPLACEMENT], zeros_at(self._mpcs.unused_dofs)])
        values[Kind.DIRICHLET_DISPLACEMENT], inclined = self._systems.global_dirichlet(dirichlet)
        return inclined

    def _warn_of_one_point_rules(self, procedure: Card, values: dict[Kind, SparseValues], spins: bool) -> None:
        has_films = len(values.get(Kind.FILM, EMPTY).indices) > 0
        differs = procedure.keyword == FREQUENCY or spins or has_films
        names = [name for kind, name in ((TET4, "C3D4"), (TRI3, "linear triangles")) if kind in self._mesh.types]
        if differs and names and not self._dialect.is_abaqus:
            procedure.warn(
                f"CalculiX takes mass, spin and films on {names[0]} at one point, so it differs on a coarse mesh"
            )

    def _reference_temperatures(self, procedure: Card, active: ActiveLoads) -> SparseValues | None:
        """The strain-free temperatures of a static step, or None if it has no thermal strain."""
        if not self._sections.expands:
            return None
        given = active.values[Kind.TEMPERATURE]
        initial = self._initial_temperatures

        if self._mpcs.thermal:
            field = np.full(self._mesh.node_count, np.nan if active.follows_heat else 0.0)
            nodes, temperatures = given if active.follows_heat else last_wins([initial, given])
            field[nodes] = temperatures
            self._mpcs.require_satisfied(field, procedure)
        if not active.follows_heat and not len(given.indices):
            return None

        lacks_initial = self._mesh.used.copy()
        lacks_initial[initial.indices] = False
        if lacks_initial.any():
            is_given = active.follows_heat | (np.bincount(given.indices, minlength=len(lacks_initial)) > 0)
            cells = np.flatnonzero((lacks_initial & is_given)[self._mesh.cells].any(axis=1))
            for material in self._sections.materials_of(cells):
                material.refuse_zero(procedure)
            procedure.warn("nodes without a temperature in *INITIAL CONDITIONS are taken as free of strain at 0")
        return initial
