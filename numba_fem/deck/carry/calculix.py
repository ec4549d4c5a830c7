"""CalculiX's rules. It identifies a load by its DoF, face or cell, whichever set or keyword gave it."""

import numpy as np

from numba_fem.deck.amplitudes import FROZEN, StepTime
from numba_fem.deck.carry.ledger import Ledger
from numba_fem.deck.carry.schedule import indices_of, left_after
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.loads import READERS, LoadReader
from numba_fem.deck.step import (
    BUCKLE,
    DIRICHLET,
    FREQUENCY,
    HEAT,
    MECHANICAL_LOADS,
    STATIC,
    USED_IN,
    ActiveLoads,
    Kind,
    has_op_new,
    is_perturbation,
)
from numba_fem.deck.values import joined, summed, zeros_at
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.members import NONE
from numba_fem.runtime.device.sorting import distinct

# What OP=NEW removes. Keywords that remove the same count as one: only the first of their cards in a step can have it.
_CLEARS: dict[str, tuple[Kind, ...]] = {
    "BOUNDARY": DIRICHLET,
    "CLOAD": (Kind.FORCE, Kind.HEAT_FLOW),
    "CFLUX": (Kind.HEAT_FLOW,),
    "TEMPERATURE": (Kind.TEMPERATURE,),
    **dict.fromkeys(["DLOAD", "DSLOAD"], (Kind.PRESSURE, Kind.BODY)),
    **dict.fromkeys(["DFLUX", "DSFLUX"], (Kind.FLUX, Kind.SOURCE)),
    **dict.fromkeys(["FILM", "SFILM"], (Kind.FILM,)),
}


class CalculixRules:
    """Keeps a ledger per kind of load, and updates them step by step."""

    def __init__(self, reader: LoadReader, dialect: Dialect) -> None:
        self._reader = reader
        self._dialect = dialect
        self._ledgers = {kind: Ledger(kind) for kind in Kind}
        self._follows_heat = False

    def add_model_boundary(self, card: Card) -> None:
        """Reads a *BOUNDARY that stands outside the steps."""
        if not all(self._ledgers[kind].is_empty for kind in DIRICHLET):
            card.allow({"TYPE": None, "OP": {"MOD"}})
        self._read(card, None)

    def step(self, step_card: Card, procedure: Card, cards: list[Card], time: StepTime) -> ActiveLoads:
        """Reads a step's cards, and returns what acts in it."""
        if is_perturbation(step_card):
            self._remove(step_card, "PERTURBATION", Kind.FORCE, Kind.TEMPERATURE)
        if is_perturbation(step_card) and procedure.keyword == STATIC:
            self._warn_of_carried(step_card, Kind.DIRICHLET_DISPLACEMENT, Kind.PRESSURE, Kind.BODY)
        if procedure.keyword == BUCKLE:
            self._warn_of_carried(procedure, Kind.DIRICHLET_DISPLACEMENT)
        self._enter(cards, procedure)
        self._warn_of_double_films(procedure)
        new = {kind: ledger.commit() for kind, ledger in self._ledgers.items()}

        if procedure.keyword in (FREQUENCY, BUCKLE):
            message = "what this step adds stays for later steps, as in CalculiX; Abaqus would drop it"
            for kind, ledger in self._ledgers.items():
                ledger.warn_if_used(new[kind], procedure, message)
        elif not is_perturbation(step_card):
            for kind in USED_IN[procedure.keyword]:
                self._ledgers[kind].issue_warnings(self._dialect)

        kinds = USED_IN[procedure.keyword]
        if procedure.keyword == FREQUENCY and is_perturbation(step_card):  # these have a load stiffness
            kinds = *kinds, Kind.PRESSURE, Kind.BODY
        schedules = {kind: self._ledgers[kind].carried for kind in kinds}
        for kind, ledger in self._ledgers.items():
            ledger.carried = left_after(kind, ledger.carried, time)
        if procedure.keyword == BUCKLE and is_perturbation(step_card):
            self._remove(procedure, "*BUCKLE", *MECHANICAL_LOADS)
        if procedure.keyword == HEAT:
            self._follows_heat = True
            self._ledgers[Kind.TEMPERATURE].clear()
        return ActiveLoads(schedules=schedules, new_bodies=new[Kind.BODY], follows_heat=self._follows_heat)

    def _remove(self, card: Card, cause: str, *kinds: Kind) -> None:
        for kind in kinds:
            ledger = self._ledgers[kind]
            message = f"{cause} removes each {kind.value} for later steps too, as in CalculiX but not Abaqus"
            ledger.warn_if_used(ledger.indices, card, message)
            ledger.clear()
        if Kind.TEMPERATURE in kinds:
            self._follows_heat = False

    def _warn_of_carried(self, card: Card, *kinds: Kind) -> None:
        if any(values.values.any() for kind in kinds for values in self._ledgers[kind].carried.values()):
            self._dialect.warn(
                card, "values from before this step count among its loads, as in CalculiX but not Abaqus"
            )

    def _enter(self, cards: list[Card], procedure: Card) -> None:
        """Enters a step's cards into the ledgers, in their order."""
        renewed = {card.keyword for card in cards if card.keyword in READERS and has_op_new(card)}
        firsts: dict[tuple[Kind, ...], Card] = {}
        for card in cards:
            if card is procedure and card.keyword == FREQUENCY:
                self._zero_dirichlet_values(card)
            if card is procedure and card.keyword == BUCKLE:
                self._remove(card, "*BUCKLE", *MECHANICAL_LOADS, Kind.TEMPERATURE)
            if card.keyword not in READERS:
                continue
            first = firsts.setdefault(_CLEARS[card.keyword], card)
            if has_op_new(card) and first is card:
                self._clear(card, renewed)
            elif has_op_new(card) and not has_op_new(first):
                difference = f"OP=NEW is ignored, as in CalculiX, since the card at {first.where()} is without it"
                self._dialect.warn(card, difference)
            self._read(card, procedure)

    def _read(self, card: Card, procedure: Card | None) -> None:
        amplitude = self._reader.amplitudes.of(card)
        if amplitude not in (None, FROZEN) and procedure and procedure.keyword in (FREQUENCY, BUCKLE):
            card.warn(f"no time passes in a {procedure.title} step, so the amplitude is left out, as in CalculiX")
            amplitude = None
        for kind, values in self._reader.read(card, procedure):
            self._ledgers[kind].add(card, values, amplitude)

    def _clear(self, card: Card, renewed: set[str]) -> None:
        """Applies a card's OP=NEW. `renewed` has the keywords that have OP=NEW in this step."""
        for kind in _CLEARS[card.keyword]:
            ledger = self._ledgers[kind]
            ledger.drop_warnings()
            for other in sorted(ledger.keywords - renewed):
                message = f"OP=NEW also removes those of *{other}, as in CalculiX but not Abaqus"
                ledger.warn_if_used(ledger.indices, card, message)
            ledger.clear()
        if card.keyword == "TEMPERATURE":
            self._follows_heat = False

    def _zero_dirichlet_values(self, card: Card) -> None:
        message = "*FREQUENCY sets the values of *BOUNDARY to zero for later steps too, as in CalculiX but not Abaqus"
        for kind in DIRICHLET:
            ledger = self._ledgers[kind]
            ledger.commit()
            indices, values = joined(list(ledger.carried.values()))
            ledger.warn_if_used(indices[values != 0], card, message)
            ledger.carried = {None: summed([zeros_at(indices)])}

    def _warn_of_double_films(self, procedure: Card) -> None:
        faces = np.concatenate([NONE, *map(indices_of, self._ledgers[Kind.FILM].given)])
        if len(distinct(faces)) < len(faces):
            difference = "this step gives a face more than one film; the last one counts, as in CalculiX"
            self._dialect.warn(procedure, difference)
