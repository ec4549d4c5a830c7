"""One kind of load or Dirichlet value, as CalculiX carries it from step to step."""

from typing import NamedTuple

import numpy as np

from numba_fem.deck.amplitudes import DeckAmplitude
from numba_fem.deck.carry.schedule import indices_of, latest, together, without_zeros
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.step import PRESCRIBED, Kind, Schedule
from numba_fem.deck.values import SparseValues, last_wins
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.members import NONE
from numba_fem.runtime.host.arrays import Ints

_SENTINEL = SparseValues(indices=np.array([-2]), values=np.zeros(1))  # below every index, so a search always finds one


class _PendingWarning(NamedTuple):
    """Indices at which Abaqus would have other values. That matters only if a step uses them before they are reset."""

    indices: Ints
    card: Card
    message: str
    since: int  # the number of commits that had been recorded


class Ledger:
    """A step's value at an index replaces that of earlier steps. Within a step, values add up or the last wins."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._adds = kind not in (*PRESCRIBED, Kind.FILM)
        self.carried: Schedule = {}
        self.given: list[Schedule] = []  # since the last commit
        self.keywords: set[str] = set()  # of the cards that the values come from
        self._warnings: list[_PendingWarning] = []
        self._commits: list[SparseValues] = []  # the indices of each commit since the first warning, with its number

    @property
    def indices(self) -> Ints:
        return np.concatenate([indices_of(schedule) for schedule in (self.carried, *self.given)])

    @property
    def is_empty(self) -> bool:
        return not len(self.indices)

    def add(self, card: Card, values: SparseValues, amplitude: DeckAmplitude | None) -> None:
        if len(values.indices):
            self.given.append({amplitude: values})
            self.keywords.add(card.keyword)

    def clear(self) -> None:
        self.carried = {}
        self.given = []
        self.keywords = set()

    def commit(self) -> Ints:
        """Merges the values given since the last commit into those carried, and returns their indices."""
        if not self.given:
            return NONE
        new = together(self._kind, self.given) if self._adds else latest(self.given)
        self.given = []
        self.carried = latest([self.carried, new])
        if self._adds:
            self.carried = without_zeros(self.carried)
        indices = indices_of(new)
        if self._warnings:
            numbers = np.full(len(indices), float(len(self._commits)))
            self._commits.append(SparseValues(indices=indices, values=numbers))
        return indices

    def warn_if_used(self, indices: Ints, card: Card, message: str) -> None:
        if len(indices):
            warning = _PendingWarning(indices=indices, card=card, message=message, since=len(self._commits))
            self._warnings.append(warning)

    def issue_warnings(self, dialect: Dialect) -> None:
        """Issues each pending warning that has an index which no later commit has set."""
        last_commit = last_wins([_SENTINEL, *self._commits])
        for warning in self._warnings:
            found = last_commit.where(np.searchsorted(last_commit.indices, warning.indices, "right") - 1)
            is_reset = (found.indices == warning.indices) & (found.values >= warning.since)
            if not is_reset.all():
                dialect.warn(warning.card, warning.message)
        self.drop_warnings()

    def drop_warnings(self) -> None:
        self._warnings = []
        self._commits = []
