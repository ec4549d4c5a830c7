"""One kind of load or support, as it is carried from step to step."""

from typing import NamedTuple

import numpy as np

from numba_fem.deck.dialect import Dialect
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.members import NONE
from numba_fem.runtime.host.arrays import Floats, Ints


class Values(NamedTuple):
    """A value, or a row of them, for each of some places."""

    places: Ints
    values: Floats

    def where(self, chosen: np.ndarray) -> "Values":
        return Values(self.places[chosen], self.values[chosen])

    def equals(self, other: "Values") -> bool:
        return all(np.array_equal(mine, theirs) for mine, theirs in zip(self, other, strict=True))


EMPTY = Values(NONE, np.empty(0))
_BEFORE_ALL = Values(np.array([-2]), np.zeros(1))


def joined(parts: list[Values]) -> Values:
    filled = [part for part in parts if len(part.places)] or [EMPTY]
    return Values(*(np.concatenate(arrays) for arrays in zip(*filled, strict=True)))


def latest(parts: list[Values]) -> Values:
    """The last value for each place, in increasing order of place."""
    whole = joined(parts)
    order = np.argsort(whole.places, kind="stable")
    return whole.where(order[np.diff(whole.places[order], append=-1) != 0])


def summed(parts: list[Values]) -> Values:
    whole = joined(parts)
    places, groups = np.unique(whole.places, return_inverse=True)
    return Values(places, np.bincount(groups, whole.values).astype(np.float64))


class Doubt(NamedTuple):
    """Places where CalculiX and Abaqus part ways. It matters once a step uses them without having set them again."""

    places: Ints
    card: Card
    message: str
    since: int  # how many times values had been set


class Ledger:
    """What a step gives for a place replaces what earlier steps gave. Within a step it adds up, or the last counts."""

    def __init__(self, adds: bool) -> None:
        self._adds = adds
        self.carried = EMPTY
        self.given: list[Values] = []
        self.keywords: set[str] = set()  # of the cards that its values come from
        self._doubts: list[Doubt] = []
        self._set: list[Values] = []  # the places of each `settle` since the first doubt, with its number

    @property
    def places(self) -> Ints:
        return joined([self.carried, *self.given]).places

    @property
    def is_empty(self) -> bool:
        return not (self.given or len(self.carried.places))

    def doubt(self, places: Ints, card: Card, message: str) -> None:
        if len(places):
            self._doubts.append(Doubt(places, card, message, len(self._set)))

    def add(self, card: Card, values: Values) -> None:
        if len(values.places):
            self.given.append(values)
            self.keywords.add(card.keyword)

    def clear(self) -> None:
        self.carried = EMPTY
        self.given = []
        self.keywords = set()

    def settle(self) -> Ints:
        """Takes in what was given since the last call, and returns its places."""
        if not self.given:
            return NONE
        new = (summed if self._adds else latest)(self.given)
        self.given = []
        self.carried = latest([self.carried, new])
        if self._doubts:
            self._set.append(Values(new.places, np.full(len(new.places), float(len(self._set)))))
        if self._adds:
            self.carried = self.carried.where(self.carried.values != 0)
        return new.places

    def voice_doubts(self, dialect: Dialect) -> None:
        last = latest([_BEFORE_ALL, *self._set])
        for doubt in self._doubts:
            found = last.where(np.searchsorted(last.places, doubt.places, "right") - 1)
            if ((found.places != doubt.places) | (found.values < doubt.since)).any():
                dialect.warn(doubt.card, doubt.message)
        self.drop_doubts()

    def drop_doubts(self) -> None:
        self._doubts = []
        self._set = []
