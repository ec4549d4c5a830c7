"""From the cards of the steps to what acts in each."""

from itertools import takewhile

import numpy as np

from numba_fem.deck.carry.abaqus import AbaqusRules
from numba_fem.deck.carry.calculix import CalculixRules, preload_error
from numba_fem.deck.carry.cards import Acting, StepCards, is_perturbation
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.equations import Equations
from numba_fem.deck.ledger import EMPTY, Values, joined, latest
from numba_fem.deck.loads import LoadReader
from numba_fem.deck.procedures import procedure_of
from numba_fem.deck.sections import Sections
from numba_fem.deck.spectrum import spectrum_of
from numba_fem.deck.step import FREQUENCY, HEAT, LAWS, STATIC, DeckStep, Kind
from numba_fem.deck.transforms import Transforms
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.elements.cell_types import TET4
from numba_fem.formats.inp.cards import Card
from numba_fem.mesh.files.inp_geometry import InpGeometry


def read_steps(geometry: InpGeometry, sections: Sections, dialect: Dialect) -> list[DeckStep]:
    history = _History(geometry, sections, dialect)
    cards = iter(geometry.model.cards)
    steps: list[DeckStep] = []
    waiting = None
    for card in cards:
        if card.keyword == "BOUNDARY":
            history.rules.hold(waiting := card)
        elif card.keyword == "STEP":
            inside = list(takewhile(lambda card: card.keyword != "ENDSTEP", cards))
            steps.append(history.step(len(steps) + 1, card, inside))
            waiting = None
    if waiting:
        raise waiting.error("no step follows this *BOUNDARY; is the file cut short?")
    return steps


class _History:
    def __init__(self, geometry: InpGeometry, sections: Sections, dialect: Dialect) -> None:
        self._mesh = geometry.mesh
        self._sections = sections
        self._dialect = dialect
        self._transforms = Transforms(geometry)
        self._equations = Equations(geometry, self._transforms)
        self._reader = LoadReader(geometry, self._equations, dialect)
        cards = StepCards(self._reader, geometry.model.cards, sections.expands)
        self.rules = AbaqusRules(cards) if dialect.is_abaqus else CalculixRules(cards, dialect)
        self._is_preloaded = False  # by the last static step
        initial = []
        for card in (card for card in geometry.model.cards if card.keyword == "INITIALCONDITIONS"):
            card.required("TYPE")
            initial += [values for _, values in self._reader.temperatures(card)]
        self._initial = latest(initial)

    def step(self, number: int, opening: Card, cards: list[Card]) -> DeckStep:
        procedure = procedure_of(opening, cards)
        acting = self.rules.step(opening, procedure, cards)
        values = acting.values
        self._sections.require(LAWS[procedure.keyword], procedure)
        if procedure.keyword == FREQUENCY:
            self._sections.require_mass(slice(None), procedure)
        bodies = self._reader.bodies.acting(values[Kind.BODY], acting.new_bodies) if Kind.BODY in values else []
        for body, _ in bodies:
            self._sections.require_mass(body.cells, body.card)
        self._warn_of_one_point_rules(procedure, values, any(body.origin for body, _ in bodies))
        initial = self._strain_free(procedure, acting) if procedure.keyword == STATIC else None
        if is_perturbation(opening):
            self._check_perturbation(opening, procedure, has_thermal_strain=initial is not None)
        if procedure.keyword == STATIC:
            self._is_preloaded = self._strains(acting)
        equations = self._equations.thermal if procedure.keyword == HEAT else self._equations.elastic
        inclined = self._to_global_axes(values)
        spectrum = None
        if procedure.keyword == FREQUENCY:
            spectrum = spectrum_of(procedure, self._dialect, self._free_count(values, equations, inclined))
        return DeckStep(
            number=number,
            name=opening.parameters.get("NAME", ""),
            procedure=procedure,
            values=values,
            bodies=bodies,
            initial=initial,
            follows_heat=acting.follows_heat,
            spectrum=spectrum,
            equations=equations,
            inclined=inclined,
        )

    def _check_perturbation(self, opening: Card, procedure: Card, has_thermal_strain: bool) -> None:
        """Abaqus takes stiffness from a preload only after NLGEOM, which is refused. CalculiX always does."""
        if procedure.keyword == HEAT or has_thermal_strain:
            raise opening.unsupported(
                "PERTURBATION is not supported in a step with temperatures", hint="remove the parameter"
            )
        if self._is_preloaded and not self._dialect.is_abaqus:
            raise preload_error(opening)

    def _strains(self, acting: Acting) -> bool:
        """Whether a static step has any load, motion or change of temperature."""
        if any(values.values.any() for kind, values in acting.values.items() if kind != Kind.TEMPERATURE):
            return True
        places, temperatures = acting.values[Kind.TEMPERATURE]
        initial = np.bincount(*self._initial, self._mesh.node_count)
        return self._sections.expands and (acting.follows_heat or bool((temperatures != initial[places]).any()))

    def _free_count(
        self, values: dict[Kind, Values], equations: ConstraintRows | None, inclined: ConstraintRows | None
    ) -> int:
        """The model has at least as many degrees of freedom."""
        rows = sum(len(found.values) for found in (equations, inclined) if found)
        return 3 * int(self._mesh.used.sum()) - len(values[Kind.DISPLACEMENT].places) - rows

    def _to_global_axes(self, values: dict[Kind, Values]) -> ConstraintRows | None:
        """In place. It returns the supports that no global freedom can stand for."""
        inclined = None
        idle = self._equations.idle
        if Kind.FORCE in values:
            values[Kind.FORCE] = self._transforms.forces(values[Kind.FORCE])
        if Kind.DISPLACEMENT in values:
            held = joined([values[Kind.DISPLACEMENT], Values(idle, np.zeros(len(idle)))])
            values[Kind.DISPLACEMENT], inclined = self._transforms.supports(held)
        return inclined

    def _warn_of_one_point_rules(self, procedure: Card, values: dict[Kind, Values], spins: bool) -> None:
        has_films = len(values.get(Kind.FILM, EMPTY).places) > 0
        differs = procedure.keyword == FREQUENCY or spins or has_films
        if differs and TET4 in self._mesh.types and not self._dialect.is_abaqus:
            procedure.warn("CalculiX takes mass, spin and films on C3D4 at one point, so it differs on a coarse mesh")

    def _strain_free(self, procedure: Card, acting: Acting) -> Values | None:
        given = acting.values[Kind.TEMPERATURE]
        if self._sections.expands and self._equations.thermal:
            field = np.full(self._mesh.node_count, np.nan if acting.follows_heat else 0.0)
            places, values = given if acting.follows_heat else latest([self._initial, given])
            field[places] = values
            self._equations.require_met(field, procedure)
        if not (self._sections.expands and (acting.follows_heat or len(given.places))):
            return None
        lacks_initial = self._mesh.used.copy()
        lacks_initial[self._initial.places] = False
        if lacks_initial.any():
            is_given = acting.follows_heat | (np.bincount(given.places, minlength=len(lacks_initial)) > 0)
            cells = np.flatnonzero((lacks_initial & is_given)[self._mesh.cells].any(axis=1))
            for material in self._sections.materials_of(cells):
                material.refuse_zero(procedure)
            procedure.warn("nodes without a temperature in *INITIAL CONDITIONS are taken as free of strain at 0")
        return self._initial
