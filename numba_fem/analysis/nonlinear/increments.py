"""The sizes of the increments of a step."""

from bisect import bisect_right
from collections.abc import Sequence

from numba_fem.analysis.nonlinear.step import Incrementation
from numba_fem.assembly.nonlinear.solid import NonlinearSolid

_EASY = 6  # iterations of Newton's method, up to which the next increment is larger
_GROWTH = 1.5
_CUTBACK = 0.25
_SAME_TIME = 1e-9
_BRIEFEST = 1e-13  # of creep, which can relax a stress within any share of a long step
_MOST_SMALL = 1000  # increments beyond the limit, where those count as shares
_SAFETY = 0.85  # on the size that the error would allow


class Increments:
    """`corners` are times at which an increment must end, beside the `rules`' own stops."""

    def __init__(self, rules: Incrementation, corners: Sequence[float], solid: NonlinearSolid) -> None:
        self.rules = rules
        self.time = 0.0
        self.count = 0
        self.cutbacks = 0
        self._shares = 0.0
        self._largest = min(rules.largest, rules.largest_with_history) if solid.has_history else rules.largest
        self._finest = _BRIEFEST if solid.is_rate_dependent else rules.least
        self.size = rules.first if rules.is_fixed else min(rules.first, self._largest)
        self._corners = [] if rules.is_fixed else list(corners)
        self._stops = sorted({*rules.stops, *self._corners, 1.0})
        self._may_grow = not rules.repeats_first

    @property
    def is_done(self) -> bool:
        return self.time >= 1

    @property
    def are_spent(self) -> bool:
        rules = self.rules
        if not rules.counts_shares:
            return self.count >= rules.most
        return self._shares >= rules.most - _SAME_TIME or self.count >= rules.most + len(self._stops) + _MOST_SMALL

    @property
    def is_at_a_stop(self) -> bool:
        return self.time in self.rules.stops

    @property
    def is_at_a_corner(self) -> bool:
        return self.time in self._corners

    @property
    def target(self) -> float:
        """The end of the next increment. Two that share what is left before a stop are better than one and a sliver."""
        stop = self._stops[min(bisect_right(self._stops, self.time + _SAME_TIME), len(self._stops) - 1)]
        left = stop - self.time
        if left <= self.size * (1 + 1e-6):
            return stop
        return self.time + (left / 2 if left < 1.2 * self.size and not self.rules.is_fixed else self.size)

    def can_shrink(self, least: float = 0.0) -> bool:
        return not self.rules.is_fixed and self.target - self.time > max(self.rules.least, least) * (1 + 1e-6)

    @property
    def can_refine(self) -> bool:
        """For the sake of accuracy."""
        return not self.rules.is_fixed and self.target - self.time > 1.01 * self._finest

    def cut_back(self, error: float | None = None) -> None:
        """After a failure, or to bring down an `error` that is relative to its tolerance."""
        factor = _CUTBACK if error is None else max(_SAFETY / error**0.5, 0.1)
        self.size = max((self.target - self.time) * factor, self.rules.least if error is None else self._finest)
        self.cutbacks += 1
        self._may_grow = False

    def advance(self, iterations: int, error: float) -> None:
        """The error of backward Euler in an increment goes with the square of its size."""
        target = self.target
        taken = target - self.time
        self.time = target
        self.count += 1
        self._shares += min(taken / self.rules.first, 1)
        if self.rules.is_fixed:
            return
        if iterations <= _EASY and self._may_grow:
            self.size = min(self.size * _GROWTH, self._largest)
        if error:
            self.size = max(min(self.size, taken * _SAFETY / error**0.5), self._finest)
        self._may_grow = True
