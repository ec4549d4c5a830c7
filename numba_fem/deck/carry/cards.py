"""What both programs' rules share: the cards that give loads and supports, and what is left acting in a step."""

from collections.abc import Callable
from typing import NamedTuple

from numba_fem.deck.ledger import Values
from numba_fem.deck.loads import Found, LoadReader
from numba_fem.deck.step import FREQUENCY, HEAT, STATIC, USED_IN, Kind
from numba_fem.formats.inp.cards import Card
from numba_fem.runtime.host.arrays import Ints

HELD = Kind.DISPLACEMENT, Kind.HELD_TEMPERATURE
READERS: dict[str, Callable[[LoadReader, Card], Found]] = {
    "BOUNDARY": LoadReader.boundary,
    "CLOAD": LoadReader.forces,
    "CFLUX": LoadReader.heat_flows,
    "TEMPERATURE": LoadReader.temperatures,
    **dict.fromkeys(["DLOAD", "DSLOAD"], LoadReader.distributed_loads),
    **dict.fromkeys(["DFLUX", "DSFLUX"], LoadReader.fluxes),
    **dict.fromkeys(["FILM", "SFILM"], LoadReader.films),
}


class Acting(NamedTuple):
    values: dict[Kind, Values]  # for each kind that the step's procedure uses, in the nodes' own axes
    new_bodies: Ints  # the body loads that the step itself gave
    follows_heat: bool  # whether the solid has the last heat step's temperatures, where `values` gives none


class StepCards:
    """Reads a card of loads or supports, and checks that it suits its step."""

    def __init__(self, reader: LoadReader, deck: list[Card], expands: bool) -> None:
        self._reader = reader
        self._expands = expands
        procedures = [card for card in deck if card.keyword in USED_IN]
        last_heat = max((index for index, card in enumerate(procedures) if card.keyword == HEAT), default=-1)
        self._after_all_heat = set(procedures[last_heat + 1 :])

    def read(self, card: Card, procedure: Card | None) -> Found:
        """`procedure` is None outside the steps."""
        if not card.lines:
            return
        if card.keyword == "TEMPERATURE" and procedure and procedure.keyword == HEAT:
            raise card.error("*TEMPERATURE has no place in a *HEAT TRANSFER step; *BOUNDARY holds a temperature")
        for kind, values in READERS[card.keyword](self._reader, card):
            if procedure and kind not in USED_IN[procedure.keyword] and values.values.any():
                self._check_unused(card, procedure)
            yield kind, values

    def _check_unused(self, card: Card, procedure: Card) -> None:
        if procedure.keyword == STATIC and self._expands and procedure in self._after_all_heat:
            raise card.error(
                f"{card.title} gives thermal values that a *STATIC step does not use, so their strain would be lost; "
                "give them in a *HEAT TRANSFER step before it, or use *TEMPERATURE"
            )
        if procedure.keyword != FREQUENCY:
            card.warn(f"{card.title} gives values that have no effect in this {procedure.title} step")


def is_renewing(card: Card) -> bool:
    return card.value("OP") == "NEW"


def is_perturbation(opening: Card) -> bool:
    return "PERTURBATION" in opening.parameters
