"""CalculiX's rules. It identifies a load by its DoF, face or cell, whichever set or keyword gave it."""

from numba_fem.deck.carry.ledger import Ledger
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.loads import READERS, LoadReader
from numba_fem.deck.step import DIRICHLET, FREQUENCY, HEAT, USED_IN, ActiveLoads, Kind, has_op_new, is_perturbation
from numba_fem.deck.values import joined, zeros_at
from numba_fem.formats.inp.cards import Card
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError

_LAST_WINS = *DIRICHLET, Kind.TEMPERATURE, Kind.FILM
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
        self._ledgers = {kind: Ledger(adds=kind not in _LAST_WINS) for kind in Kind}
        self._follows_heat = False

    def add_model_boundary(self, card: Card) -> None:
        """Reads a *BOUNDARY that stands outside the steps."""
        if not all(self._ledgers[kind].is_empty for kind in DIRICHLET):
            card.allow({"TYPE": None, "OP": {"MOD"}})
        self._read(card, None)

    def step(self, step_card: Card, procedure: Card, cards: list[Card]) -> ActiveLoads:
        """Reads a step's cards, and returns what acts in it."""
        if is_perturbation(step_card):
            self._require_empty(step_card, Kind.FORCE, Kind.PRESSURE, Kind.BODY)
        self._enter(cards, procedure)
        self._warn_of_double_films(procedure)
        new = {kind: ledger.commit() for kind, ledger in self._ledgers.items()}

        if procedure.keyword == FREQUENCY:
            if is_perturbation(step_card):  # pressures and body loads have a load stiffness
                self._require_empty(step_card, Kind.PRESSURE, Kind.BODY)
            message = "what this step adds stays for later steps, as in CalculiX; Abaqus would drop it"
            for kind, ledger in self._ledgers.items():
                ledger.warn_if_used(new[kind], procedure, message)
        else:
            for kind in USED_IN[procedure.keyword]:
                self._ledgers[kind].issue_warnings(self._dialect)

        values = {kind: self._ledgers[kind].carried for kind in USED_IN[procedure.keyword]}
        if procedure.keyword == HEAT:
            self._follows_heat = True
            self._ledgers[Kind.TEMPERATURE].clear()
        return ActiveLoads(values=values, new_bodies=new[Kind.BODY], follows_heat=self._follows_heat)

    def _require_empty(self, step_card: Card, *kinds: Kind) -> None:
        if not all(self._ledgers[kind].is_empty for kind in kinds):
            raise preload_error(step_card)

    def _enter(self, cards: list[Card], procedure: Card) -> None:
        """Enters a step's cards into the ledgers, in their order."""
        renewed = {card.keyword for card in cards if card.keyword in READERS and has_op_new(card)}
        firsts: dict[tuple[Kind, ...], Card] = {}
        for card in cards:
            if card is procedure and card.keyword == FREQUENCY:
                self._zero_dirichlet_values(card)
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
        for kind, values in self._reader.read(card, procedure):
            self._ledgers[kind].add(card, values)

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
            indices, values = ledger.carried
            ledger.warn_if_used(indices[values != 0], card, message)
            ledger.carried = zeros_at(indices)

    def _warn_of_double_films(self, procedure: Card) -> None:
        faces = joined(self._ledgers[Kind.FILM].given).indices
        if len(distinct(faces)) < len(faces):
            difference = "this step gives a face more than one film; the last one counts, as in CalculiX"
            self._dialect.warn(procedure, difference)


def preload_error(step_card: Card) -> InputError:
    return step_card.error(
        "with PERTURBATION, CalculiX stiffens the model by the loads that act on it, which is not supported; remove "
        'the parameter to leave that out, or pass dialect="abaqus" (--dialect), where linear steps do not stiffen it'
    )
