"""Abaqus's rules. It knows a load by its keyword and by the set or the surface that it names."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numba_fem.deck.carry.cards import HELD, READERS, Acting, StepCards, is_perturbation, is_renewing
from numba_fem.deck.ledger import EMPTY, Values, joined, latest, summed
from numba_fem.deck.step import FREQUENCY, HEAT, USED_IN, Kind
from numba_fem.formats.inp.cards import Card, key_of
from numba_fem.formats.inp.members import NONE
from numba_fem.runtime.host.arrays import Ints


class _ValueSource(NamedTuple):
    """A later step replaces the values that come from the same source."""

    kind: Kind
    keyword: str
    region: str


_State = dict[_ValueSource, Values]


class AbaqusRules:
    def __init__(self, cards: StepCards) -> None:
        self._cards = cards
        self._base: _State = {}  # at the end of the last general step
        self._follows_heat = False
        self._has_base_step = False

    def hold(self, card: Card) -> None:
        """For *BOUNDARY outside a step."""
        if any(source.kind in HELD for source in self._base):
            card.allow({"TYPE": None, "OP": {"MOD"}})
        self._base = _updated(self._base, self._given([card], None))

    def step(self, opening: Card, procedure: Card, cards: list[Card]) -> Acting:
        """A perturbation, which *FREQUENCY always is, starts from the supports alone and leaves nothing behind."""
        is_general = not (is_perturbation(opening) or procedure.keyword == FREQUENCY)
        loading = [card for card in cards if card.keyword in READERS]
        renewed = {card.keyword for card in loading if is_renewing(card)}
        start = self._base if is_general else self._supports()
        given = self._given(loading, procedure)
        kept = {source: values for source, values in start.items() if source.keyword not in renewed}
        _refuse_overlaps(kept, given, loading)
        state = _updated(kept, given)
        if is_general:
            self._base = state
            self._has_base_step = True
            if procedure.keyword == HEAT:
                self._follows_heat = True
                self._base = {source: values for source, values in state.items() if source.kind != Kind.TEMPERATURE}
            elif "TEMPERATURE" in renewed:
                self._follows_heat = False
        return Acting(
            values={kind: _total(state, kind) for kind in USED_IN[procedure.keyword]},
            new_bodies=_total(given, Kind.BODY).places,
            follows_heat=is_general and self._follows_heat,
        )

    def _supports(self) -> _State:
        """Without the values that earlier steps have already moved them by."""
        held = {source: values for source, values in self._base.items() if source.kind in HELD}
        if not self._has_base_step:
            return held
        return {source: Values(places, np.zeros(len(places))) for source, (places, _) in held.items()}

    def _given(self, cards: list[Card], procedure: Card | None) -> _State:
        parts: dict[_ValueSource, list[Values]] = {}
        for card in cards:
            for region, lines in _by_region(card):
                for kind, values in self._cards.read(lines, procedure):
                    if len(values.places):
                        parts.setdefault(_ValueSource(kind=kind, keyword=card.keyword, region=region), []).append(
                            values
                        )
        return {source: _combined(source.kind, found) for source, found in parts.items()}


def _by_region(card: Card) -> Iterator[tuple[str, Card]]:
    """Its lines, by the name that they load. Lines on single nodes or elements go together: their places differ."""
    if card.keyword in ("BOUNDARY", "TEMPERATURE"):
        yield "", card
        return
    rows: dict[str, list[int]] = {}
    for row, line in enumerate(card.lines):
        name, label, *_ = (key_of(line) + ",").split(",", 2)
        if label in ("GRAV", "CENTRIF"):
            region = f"{name},{label}"
        else:
            region = "" if name.rpartition(".")[2].lstrip("+").isdecimal() else name
        rows.setdefault(region, []).append(row)
    for region, its_rows in rows.items():
        yield region, card.only(its_rows)


def _refuse_overlaps(kept: _State, given: _State, cards: list[Card]) -> None:
    """A load that reaches an earlier step's places through another name may be meant to replace it or to add to it."""
    for kind, keyword in dict.fromkeys((source.kind, source.keyword) for source in given):
        if kind in (*HELD, Kind.TEMPERATURE, Kind.BODY):
            continue
        olds, news = ([one for one in state if (one.kind, one.keyword) == (kind, keyword)] for state in (kept, given))
        carried = np.concatenate([NONE, *(_untouched(kept[old], given.get(old, EMPTY)) for old in olds)])
        owners = np.repeat(np.arange(len(news)), [len(given[new].places) for new in news])
        is_shared = np.isin(joined([given[new] for new in news]).places, carried)
        for owner in owners[is_shared][:1]:
            parts = (part for card in cards if card.keyword == keyword for part in _by_region(card))
            lines = next(lines for region, lines in parts if region == news[owner].region)
            raise lines.error(
                f"an earlier step's {lines.title} acts on some of these places through another set or label, and this "
                f"one may be meant to replace it or to add to it; use {lines.title}, OP=NEW and list all that act",
                0,
            )


def _untouched(old: Values, new: Values) -> Ints:
    """The places where an old value acts, and no new one replaces it."""
    is_acting = old.values.reshape(len(old.places), -1).any(axis=1)
    return np.setdiff1d(old.places[is_acting], new.places)


def _updated(state: _State, given: _State) -> _State:
    """A body load replaces the one on its set, whatever the direction of either."""
    return state | {
        source: values if source.kind == Kind.BODY else latest([state.get(source, EMPTY), values])
        for source, values in given.items()
    }


def _total(state: _State, kind: Kind) -> Values:
    total = _combined(kind, [values for source, values in state.items() if source.kind == kind])
    return total if kind in (*HELD, Kind.TEMPERATURE, Kind.FILM) else total.where(total.values != 0)


def _combined(kind: Kind, parts: list[Values]) -> Values:
    """Of values that act at once: loads add up, and of prescribed values the last counts."""
    if kind in (*HELD, Kind.TEMPERATURE):
        return latest(parts)
    return _in_parallel(joined(parts)) if kind == Kind.FILM and parts else summed(parts)


def _in_parallel(films: Values) -> Values:
    """One film for each face, with h = sum(h_i) and the ambient temperature sum(h_i T_i) / h."""
    ambients, coefficients = films.values.T
    faces, total = summed([Values(films.places, coefficients)])
    inflow = summed([Values(films.places, coefficients * ambients)]).values
    ambient = np.divide(inflow, total, out=np.zeros(len(faces)), where=total > 0)
    return Values(faces, np.column_stack([ambient, total]))
