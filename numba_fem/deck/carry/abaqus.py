"""Abaqus's rules. It identifies a load by its keyword and by the set or the surface that it names."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numba_fem.deck.amplitudes import StepTime
from numba_fem.deck.carry.schedule import indices_of, latest, left_after, together, without_zeros
from numba_fem.deck.loads import READERS, LoadReader
from numba_fem.deck.step import (
    BUCKLE,
    DIRICHLET,
    FREQUENCY,
    HEAT,
    PRESCRIBED,
    USED_IN,
    ActiveLoads,
    Kind,
    Schedule,
    has_op_new,
    is_perturbation,
)
from numba_fem.deck.values import joined, summed, zeros_at
from numba_fem.formats.inp.cards import Card, key_of
from numba_fem.formats.inp.members import NONE
from numba_fem.runtime.host.arrays import Ints


class _ValueSource(NamedTuple):
    """A later step replaces the values that come from the same source."""

    kind: Kind
    keyword: str
    region: str


_State = dict[_ValueSource, Schedule]


class AbaqusRules:
    """Keeps the base state, which general steps change and perturbation steps do not."""

    def __init__(self, reader: LoadReader) -> None:
        self._reader = reader
        self._base: _State = {}  # at the end of the last general step
        self._follows_heat = False
        self._has_base_step = False

    def add_model_boundary(self, card: Card) -> None:
        """Reads a *BOUNDARY that stands outside the steps."""
        if any(source.kind in DIRICHLET for source in self._base):
            card.allow({"TYPE": None, "OP": {"MOD"}})
        self._base = _updated(self._base, self._given([card], None))

    def step(self, step_card: Card, procedure: Card, cards: list[Card], time: StepTime) -> ActiveLoads:
        """Reads a step's cards, and returns what acts in it.

        A perturbation step, which *FREQUENCY and *BUCKLE always are, starts from the Dirichlet DoFs alone and leaves
        nothing behind.
        """
        is_general = not (is_perturbation(step_card) or procedure.keyword in (FREQUENCY, BUCKLE))
        loading = [card for card in cards if card.keyword in READERS]
        renewed = {card.keyword for card in loading if has_op_new(card)}
        timed = next((card for card in loading if "AMPLITUDE" in card.parameters), None)
        if timed and not is_general and procedure.keyword != FREQUENCY:
            raise timed.unsupported(
                "an amplitude in a perturbation step is not supported", hint="give the value itself"
            )

        start = self._base if is_general else self._dirichlet_of_base()
        given = self._given(loading, procedure)
        kept = {source: values for source, values in start.items() if source.keyword not in renewed}
        _refuse_overlaps(kept, given, loading)
        state = _updated(kept, given)

        if is_general:
            self._base = {source: left_after(source.kind, values, time) for source, values in state.items()}
            self._has_base_step = True
            if procedure.keyword == HEAT:
                self._follows_heat = True
                self._base = {source: kept for source, kept in self._base.items() if source.kind != Kind.TEMPERATURE}
            elif "TEMPERATURE" in renewed:
                self._follows_heat = False
        return ActiveLoads(
            schedules={kind: _total(state, kind) for kind in USED_IN[procedure.keyword]},
            new_bodies=indices_of(_total(given, Kind.BODY)),
            follows_heat=is_general and self._follows_heat,
        )

    def _dirichlet_of_base(self) -> _State:
        """The base state's Dirichlet DoFs. Their values are zero once a general step has applied them."""
        dirichlet = {source: values for source, values in self._base.items() if source.kind in DIRICHLET}
        if not self._has_base_step:
            return dirichlet
        return {source: {None: summed([zeros_at(indices_of(values))])} for source, values in dirichlet.items()}

    def _given(self, cards: list[Card], procedure: Card | None) -> _State:
        """The values that these cards give, by source."""
        parts: dict[_ValueSource, list[Schedule]] = {}
        for card in cards:
            amplitude = self._reader.amplitudes.of(card)
            for region, lines in _by_region(card):
                for kind, values in self._reader.read(lines, procedure):
                    if len(values.indices):
                        source = _ValueSource(kind=kind, keyword=card.keyword, region=region)
                        parts.setdefault(source, []).append({amplitude: values})
        return {source: together(source.kind, found) for source, found in parts.items()}


def _by_region(card: Card) -> Iterator[tuple[str, Card]]:
    """Splits a card by the set or surface that its lines load. Lines on single nodes or elements stay together."""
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
    """Refuses a load that overlaps an earlier step's under another name: it may be meant to replace it or add to it."""
    for kind, keyword in dict.fromkeys((source.kind, source.keyword) for source in given):
        if kind in (*PRESCRIBED, Kind.BODY):
            continue
        olds = [source for source in kept if source.kind == kind and source.keyword == keyword]
        news = [source for source in given if source.kind == kind and source.keyword == keyword]
        carried = np.concatenate([NONE, *(_untouched(kept[old], given.get(old, {})) for old in olds)])
        places = [indices_of(given[new]) for new in news]
        owners = np.repeat(np.arange(len(news)), [len(indices) for indices in places])
        is_shared = np.isin(np.concatenate(places), carried)
        if is_shared.any():
            culprit = news[owners[is_shared.argmax()]]
            parts = (part for card in cards if card.keyword == keyword for part in _by_region(card))
            lines = next(lines for region, lines in parts if region == culprit.region)
            raise lines.error(
                f"an earlier step's {lines.title} acts on some of these places through another set or label, and this "
                f"one may be meant to replace it or to add to it; use {lines.title}, OP=NEW and list all that act",
                0,
            )


def _untouched(old: Schedule, new: Schedule) -> Ints:
    """The indices at which an old value acts, and no new one replaces it."""
    indices, values = joined(list(old.values()))
    is_acting = values != 0 if values.ndim == 1 else values.any(axis=1)
    return np.setdiff1d(indices[is_acting], indices_of(new))


def _updated(state: _State, given: _State) -> _State:
    """The state with the given values. A body load replaces the one on its set, whatever the direction of either."""
    return state | {
        source: values if source.kind == Kind.BODY else latest([state.get(source, {}), values])
        for source, values in given.items()
    }


def _total(state: _State, kind: Kind) -> Schedule:
    """The values of one kind from all sources, without the loads that are zero."""
    total = together(kind, [values for source, values in state.items() if source.kind == kind])
    return total if kind in (*PRESCRIBED, Kind.FILM) else without_zeros(total)
