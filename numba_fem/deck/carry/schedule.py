"""Values of one kind with their amplitudes, and the ways to combine them."""

from collections.abc import Callable

import numpy as np

from numba_fem.deck.amplitudes import DeckAmplitude, StepTime
from numba_fem.deck.step import PRESCRIBED, Kind, Schedule
from numba_fem.deck.values import SparseValues, joined, last_wins, summed
from numba_fem.runtime.host.arrays import Ints


def indices_of(schedule: Schedule) -> Ints:
    return joined(list(schedule.values())).indices


def latest(schedules: list[Schedule]) -> Schedule:
    """Each index has the values of the last schedule that names it."""
    if len({amplitude for schedule in schedules for amplitude in schedule}) <= 1:
        return _by_amplitude(schedules, last_wins)
    listed = [indices_of(schedule) for schedule in schedules]
    owners = last_wins(
        [SparseValues(indices=indices, values=np.full(len(indices), float(n))) for n, indices in enumerate(listed)]
    )
    kept = [
        {
            amplitude: values.where(owners.values[np.searchsorted(owners.indices, values.indices)] == number)
            for amplitude, values in schedule.items()
        }
        for number, schedule in enumerate(schedules)
    ]
    return _by_amplitude(kept, last_wins)


def together(kind: Kind, schedules: list[Schedule]) -> Schedule:
    """Combines values that act at once: loads add up, and the last of several prescribed values wins."""
    if kind in PRESCRIBED:
        return latest(schedules)
    return _by_amplitude(schedules, _in_parallel if kind == Kind.FILM else summed)


def without_zeros(schedule: Schedule) -> Schedule:
    acting = {amplitude: values.where(values.values != 0) for amplitude, values in schedule.items()}
    return {amplitude: values for amplitude, values in acting.items() if len(values.indices)}


def at_end(kind: Kind, schedule: Schedule, time: StepTime) -> SparseValues:
    """The values at the end of a step, without the loads that are zero."""
    reached: list[Schedule] = [{None: _scaled(values, amplitude, time)} for amplitude, values in schedule.items()]
    if len(reached) > 1:
        reached = [together(kind, reached)]
    total = joined([values for part in reached for values in part.values()])
    return total if kind in (*PRESCRIBED, Kind.FILM) else total.where(total.values != 0)


def left_after(kind: Kind, schedule: Schedule, time: StepTime) -> Schedule:
    """What a step leaves to the next. An amplitude of the total time goes on, and any other stays at its last value."""
    if set(schedule) <= {None}:
        return schedule
    going_on: Schedule = {
        amplitude: values for amplitude, values in schedule.items() if amplitude and amplitude.is_by_total_time
    }
    ended = {amplitude: values for amplitude, values in schedule.items() if amplitude not in going_on}
    return {None: at_end(kind, ended, time), **going_on} if ended else schedule


def _scaled(values: SparseValues, amplitude: DeckAmplitude | None, time: StepTime) -> SparseValues:
    """Of a film, an amplitude multiplies the ambient temperature."""
    if amplitude is None:
        return values
    factor = amplitude.at_end(time)
    return values._replace(values=values.values * (factor if values.values.ndim == 1 else np.array([factor, 1])))


def _by_amplitude(schedules: list[Schedule], combine: Callable[[list[SparseValues]], SparseValues]) -> Schedule:
    groups: dict[DeckAmplitude | None, list[SparseValues]] = {}
    for schedule in schedules:
        for amplitude, values in schedule.items():
            if len(values.indices):
                groups.setdefault(amplitude, []).append(values)
    return {amplitude: combine(parts) for amplitude, parts in groups.items()}


def _in_parallel(parts: list[SparseValues]) -> SparseValues:
    """One film for each face, with h = sum(h_i) and the ambient temperature sum(h_i T_i) / h."""
    films = joined(parts)
    ambients, coefficients = films.values.T
    faces, total = summed([SparseValues(indices=films.indices, values=coefficients)])
    inflow = summed([SparseValues(indices=films.indices, values=coefficients * ambients)]).values
    ambient = np.divide(inflow, total, out=np.zeros(len(faces)), where=total > 0)
    return SparseValues(indices=faces, values=np.column_stack([ambient, total]))
