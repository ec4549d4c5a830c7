"""A nonlinear step as plain data. Times within it are shares of the step, from 0 to 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.assembly.nonlinear.solid import NonlinearSolid


class Amplitude(NamedTuple):
    """A factor that is linear between its points, and constant beyond them."""

    times: tuple[float, ...]
    factors: tuple[float, ...]

    def at(self, time: float) -> float:
        return float(np.interp(time, self.times, self.factors))


RAMP = Amplitude(times=(0.0, 1.0), factors=(0.0, 1.0))
FADE = Amplitude(times=(0.0, 1.0), factors=(1.0, 0.0))
STEADY = Amplitude(times=(0.0,), factors=(1.0,))


class Timed(NamedTuple):
    """Conditions whose values are multiplied by an amplitude. Those of several add up.

    Of a `ThermalStrain` it multiplies the change from the reference temperature, which must be the same in all, and of
    a `Spin` the square of the speed. A Dirichlet DoF that none names goes linearly to the value of the `Setup`. So
    do the inclined supports, unless each `Timed` that has any lists all those of the `Setup`, in their order.
    """

    amplitude: Amplitude
    conditions: Sequence[Condition]


class Wording(NamedTuple):
    """How an error names the options that its reader can change."""

    arc_length: str | None = "arc_length=True"  # None if there is no such option
    limit: str = "The limit"
    fixed: str = "The increments are fixed"


class Incrementation(NamedTuple):
    """The sizes of the increments. One that fails is cut back, and easy ones make the next larger."""

    first: float = 0.1
    least: float = 1e-5
    largest: float = 1.0
    largest_with_history: float = 1.0  # where a law has one
    stops: tuple[float, ...] = ()  # at which an increment ends; so does one at each corner of an amplitude
    has_frames_at_stops: bool = False  # only
    is_fixed: bool = False  # all have the size `first`, and one that fails ends the step
    most: int = 1000
    counts_shares: bool = False  # whether one that is smaller than the first counts only as its share of that
    most_iterations: int = 25  # of Newton's method, in one increment
    checks_accuracy: bool = True  # whether the error of a law with a history limits their size
    checks_creep: bool = False  # whether it does so in any case for a law that depends on time
    slack: float = 1.0  # a factor on the error that they may then have
    repeats_first: bool = False  # whether the second increment is no larger than the first
    may_be_rough: bool = False  # whether one that fails under follower loads may end as CalculiX's would
    may_crawl_unstably: bool = True  # whether an unstable path is followed at a pace that would not reach the end
    is_by_arc_length: bool = False
    wording: Wording = Wording()

    def checks_accuracy_of(self, solid: NonlinearSolid) -> bool:
        is_wanted = self.checks_accuracy or (self.checks_creep and solid.is_rate_dependent)
        return is_wanted and solid.has_history and not self.is_by_arc_length


class Accepted(NamedTuple):
    """An increment that has just converged."""

    result: NonlinearResult
    attempts: int  # its cutbacks, and one
    corrections: list[float]  # the norm of du in each iteration, over that of the increment's whole motion


class NonlinearStep(NamedTuple):
    loads: Sequence[Timed]
    nlgeom: bool
    incrementation: Incrementation = Incrementation()
    duration: float = 1.0
    start_time: float | None = None  # by default, the time at which the step before it ended
    creeps: bool = True  # if not, the laws are given dt = 0
    fades_earlier_loads: bool = True  # if not, `loads` must have all that acts, also at the start
    fades_released_supports: bool = True  # if not, their forces end at once
    turns_finitely: bool = False  # whether rigid bodies do so even without nlgeom
    moves_supports: bool = True  # if not, they stay at zero
    keeps_frames: bool = True
    on_increment: Callable[[Accepted], None] | None = None
