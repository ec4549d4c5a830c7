"""CalculiX's rules. It knows a load by its place, whichever set or keyword gave it."""

import numpy as np

from numba_fem.deck.carry.cards import HELD, READERS, Acting, StepCards, is_perturbation, is_renewing
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.ledger import Ledger, Values, joined
from numba_fem.deck.step import FREQUENCY, HEAT, USED_IN, Kind
from numba_fem.formats.inp.cards import Card
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError

_LAST_COUNTS = *HELD, Kind.TEMPERATURE, Kind.FILM
# What OP=NEW removes. Keywords that remove the same count as one: only the first of their cards in a step can have it.
_CLEARS: dict[str, tuple[Kind, ...]] = {
    "BOUNDARY": HELD,
    "CLOAD": (Kind.FORCE, Kind.HEAT_FLOW),
    "CFLUX": (Kind.HEAT_FLOW,),
    "TEMPERATURE": (Kind.TEMPERATURE,),
    **dict.fromkeys(["DLOAD", "DSLOAD"], (Kind.PRESSURE, Kind.BODY)),
    **dict.fromkeys(["DFLUX", "DSFLUX"], (Kind.FLUX, Kind.SOURCE)),
    **dict.fromkeys(["FILM", "SFILM"], (Kind.FILM,)),
}


class CalculixRules:
    def __init__(self, cards: StepCards, dialect: Dialect) -> None:
        self._cards = cards
        self._dialect = dialect
        self._ledgers = {kind: Ledger(adds=kind not in _LAST_COUNTS) for kind in Kind}
        self._follows_heat = False

    def hold(self, card: Card) -> None:
        """For *BOUNDARY outside a step."""
        if not all(self._ledgers[kind].is_empty for kind in HELD):
            card.allow({"TYPE": None, "OP": {"MOD"}})
        self._read(card, None)

    def step(self, opening: Card, procedure: Card, cards: list[Card]) -> Acting:
        if is_perturbation(opening):
            self._require_empty(opening, Kind.FORCE, Kind.PRESSURE, Kind.BODY)
        self._take(cards, procedure)
        self._warn_of_double_films(procedure)
        new = {kind: ledger.settle() for kind, ledger in self._ledgers.items()}
        if procedure.keyword == FREQUENCY:
            if is_perturbation(opening):  # these have a stiffness of their own
                self._require_empty(opening, Kind.PRESSURE, Kind.BODY)
            message = "what this step adds stays for later steps, as in CalculiX; Abaqus would drop it"
            for kind, ledger in self._ledgers.items():
                ledger.doubt(new[kind], procedure, message)
        else:
            for kind in USED_IN[procedure.keyword]:
                self._ledgers[kind].voice_doubts(self._dialect)
        values = {kind: self._ledgers[kind].carried for kind in USED_IN[procedure.keyword]}
        if procedure.keyword == HEAT:
            self._follows_heat = True
            self._ledgers[Kind.TEMPERATURE].clear()
        return Acting(values=values, new_bodies=new[Kind.BODY], follows_heat=self._follows_heat)

    def _require_empty(self, opening: Card, *kinds: Kind) -> None:
        if not all(self._ledgers[kind].is_empty for kind in kinds):
            raise preload_error(opening)

    def _take(self, cards: list[Card], procedure: Card) -> None:
        renewed = {card.keyword for card in cards if card.keyword in READERS and is_renewing(card)}
        firsts: dict[tuple[Kind, ...], Card] = {}
        for card in cards:
            if card is procedure and card.keyword == FREQUENCY:
                self._zero_supports(card)
            if card.keyword not in READERS:
                continue
            first = firsts.setdefault(_CLEARS[card.keyword], card)
            if is_renewing(card) and first is card:
                self._clear(card, renewed)
            elif is_renewing(card) and not is_renewing(first):
                difference = f"OP=NEW is ignored, as in CalculiX, since the card at {first.where()} is without it"
                self._dialect.warn(card, difference)
            self._read(card, procedure)

    def _read(self, card: Card, procedure: Card | None) -> None:
        for kind, values in self._cards.read(card, procedure):
            self._ledgers[kind].add(card, values)

    def _clear(self, card: Card, renewed: set[str]) -> None:
        for kind in _CLEARS[card.keyword]:
            ledger = self._ledgers[kind]
            ledger.drop_doubts()
            for other in sorted(ledger.keywords - renewed):
                message = f"OP=NEW also removes those of *{other}, as in CalculiX but not Abaqus"
                ledger.doubt(ledger.places, card, message)
            ledger.clear()
        if card.keyword == "TEMPERATURE":
            self._follows_heat = False

    def _zero_supports(self, card: Card) -> None:
        message = "*FREQUENCY sets the values of *BOUNDARY to zero for later steps too, as in CalculiX but not Abaqus"
        for ledger in (self._ledgers[kind] for kind in HELD):
            ledger.settle()
            places, values = ledger.carried
            ledger.doubt(places[values != 0], card, message)
            ledger.carried = Values(places, np.zeros(len(places)))

    def _warn_of_double_films(self, procedure: Card) -> None:
        faces = joined(self._ledgers[Kind.FILM].given).places
        if len(distinct(faces)) < len(faces):
            difference = "this step gives a face more than one film; the last one counts, as in CalculiX"
            self._dialect.warn(procedure, difference)


def preload_error(opening: Card) -> InputError:
    return opening.error(
        "with PERTURBATION, CalculiX stiffens the model by the loads that act on it, which is not supported; remove "
        'the parameter to leave that out, or pass dialect="abaqus" (--dialect), where linear steps do not stiffen it'
    )
