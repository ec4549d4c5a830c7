"""What acts on the body at each time of a nonlinear step: loads, temperatures and the values of the supports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.in_cells import Spin, ThermalStrain
from numba_fem.analysis.conditions.on_faces import Pressure
from numba_fem.analysis.conditions.remote import RemoteLoad
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.step import Amplitude, NonlinearStep
from numba_fem.analysis.results.spread import CellLoad, Spread, Spreads, scaled
from numba_fem.assembly.nonlinear.evaluation import Moment
from numba_fem.assembly.nonlinear.form import Action, Load, LoadSet
from numba_fem.dofs import dirichlet
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.solvers.newton import Loads


def load_set_of(model: Model, conditions: Sequence[Condition], nlgeom: bool) -> LoadSet:
    return _loads_of(model, conditions, nlgeom)[0]


def _loads_of(model: Model, conditions: Sequence[Condition], nlgeom: bool) -> tuple[LoadSet, list[Spread]]:
    """A pressure follows the body whole. A spin keeps its force at rest, and a follower adds to that."""
    thermal = [one for one in conditions if isinstance(one, ThermalStrain)]
    following = [one for one in conditions if nlgeom and isinstance(one, Pressure | Spin)]
    dead = [one for one in conditions if not isinstance(one, ThermalStrain | Pressure if nlgeom else ThermalStrain)]
    followers: list[Any] = [one.follower(model) for one in following]
    pairs = zip(following, followers, strict=True)
    spreads: list[Spread] = [one.spread_of(model, its) for one, its in pairs if isinstance(one, Pressure)]
    followers += [its for one in conditions if nlgeom and isinstance(one, RemoteLoad) for its in one.followers(model)]
    applied, _ = problem.load_vector(model, dead)
    spreads += [one._replace(follows=nlgeom) if isinstance(one, CellLoad) else one for one in applied.spreads]
    load = Load(dead=applied.loads, followers=tuple(followers))
    if not thermal:
        return LoadSet(load=load), spreads
    if not model.materials.nonlinear:  # a nonlinear one may only have constants that depend on the temperature
        model.cell_property("expansion", "ThermalStrain")
    change = np.sum([one.temperature_change(model) for one in thermal], axis=0)
    return LoadSet(
        load=load,
        is_heated=True,
        temperature_change=model.mesh.with_ghosts(change),
        reference_temperature=model.mesh.with_ghosts(thermal[0].at_nodes(model, "reference")),
    ), spreads


class Loading:
    """`end` has the Dirichlet values at the end, where no amplitude says otherwise. Loads may be added to `pieces`."""

    def __init__(
        self,
        model: Model,
        constraints: ConstraintHandler,
        step: NonlinearStep,
        end: Floats,
        start_time: float,
    ) -> None:
        self.pieces: list[tuple[Amplitude, LoadSet]] = []
        self.spreads: list[tuple[Amplitude, Spreads]] = []
        self.start_time = start_time if step.start_time is None else step.start_time
        self._step = step
        self._constraints = constraints
        self.end_at(end)
        self._start = np.zeros(len(constraints.eliminated))
        self._timed_values: list[tuple[Amplitude, Floats]] = []
        self._timed_rows: list[tuple[Amplitude, Floats]] = []  # the values of all inclined supports
        self._is_timed = np.zeros(len(end), np.bool_)
        for amplitude, conditions in step.loads:
            supports, with_terms, loads = problem.split(model.materials, conditions)
            if with_terms:
                raise InputError(f"{with_terms[0].name} changes the matrix, so it cannot have an amplitude")
            if loads:
                load_set, spreads = _loads_of(model, loads, step.nlgeom)
                constraints.require_carried(load_set.load.dead)
                self.pieces.append((amplitude, load_set))
                self.spreads.append((amplitude, tuple((1.0, spread) for spread in spreads)))
            supports = [one for one in supports if not isinstance(one, Constraint) or one.is_support]
            if supports:
                self._add_timed_values(model, amplitude, supports)

    def begin_at(self, eliminated_values: Floats) -> None:
        """Takes the values of the eliminated DoFs at the start, less what they follow of the free ones."""
        self._start = eliminated_values

    def end_at(self, dirichlet_values: Floats) -> None:
        self._end = self._constraints.eliminated_values(dirichlet_values) * self._step.moves_supports

    @property
    def is_heated(self) -> bool:
        return any(load_set.is_heated for _, load_set in self.pieces)

    @property
    def corners(self) -> list[float]:
        """The times within the step at which an amplitude bends."""
        amplitudes = [amplitude for amplitude, _ in (*self.pieces, *self._timed_values, *self._timed_rows)]
        return sorted({time for amplitude in amplitudes for time in amplitude.times if 0 < time < 1})

    def at(self, time: float, committed_time: float) -> Loads:
        step = self._step
        factors = tuple(self._factor(amplitude, time) for amplitude, _ in self.pieces)
        heated = [(factor, one) for factor, (_, one) in zip(factors, self.pieces, strict=True) if one.is_heated]
        is_timeless = step.incrementation.is_by_arc_length
        moment = Moment(
            time=self.start_time + (0.0 if is_timeless else time * step.duration),
            dt=(time - committed_time) * step.duration if step.creeps and not is_timeless else 0.0,
            temperature_change=sum((factor * one.temperature_change for factor, one in heated), 0 * _reference(heated)),
            reference_temperature=_reference(heated),
        )
        return Loads(action=Action(factors=factors, moment=moment), eliminated_values=self._eliminated_values(time))

    def conditions_at(self, time: float) -> tuple[tuple[float, Condition], ...]:
        """The step's own, each with its factor."""
        return tuple((self._factor(amplitude, time), one) for amplitude, listed in self._step.loads for one in listed)

    def spreads_at(self, time: float) -> Spreads:
        return tuple(one for amplitude, its in self.spreads for one in scaled(its, self._factor(amplitude, time)))

    def _factor(self, amplitude: Amplitude, time: float) -> float:
        """Along an arc, the load factor may leave the range from 0 to 1."""
        if self._step.incrementation.is_by_arc_length:
            return (1 - time) * amplitude.at(0) + time * amplitude.at(1)
        return amplitude.at(time)

    def _eliminated_values(self, time: float) -> Floats:
        values = (1 - time) * self._start + time * self._end
        if self._timed_rows:
            inclined = np.sum([self._factor(amplitude, time) * its for amplitude, its in self._timed_rows], axis=0)
            values = self._constraints.with_support_values(values, inclined)
        if not self._timed_values:
            return values
        ramped = values[: len(self._is_timed)]
        timed = sum(self._factor(amplitude, time) * its for amplitude, its in self._timed_values)
        return values + self._constraints.eliminated_change(np.where(self._is_timed, timed - ramped, 0))

    def _add_timed_values(self, model: Model, amplitude: Amplitude, supports: list[Condition]) -> None:
        rows = [one.rows(model).values for one in supports if isinstance(one, Constraint)]
        if rows:
            self._timed_rows.append((amplitude, np.concatenate(rows)))
        held = self._constraints.dirichlet
        changes = problem.dirichlet_values(model, [one for one in supports if not isinstance(one, Constraint)])
        zeros = held._replace(values=np.zeros(len(held.values)))
        self._timed_values.append(
            (amplitude, dirichlet.changed(model.mesh, model.dofs, zeros, changes, model.midsides))
        )
        self._is_timed |= np.isin(held.indices, changes.indices)


def _reference(heated: list[tuple[float, LoadSet]]) -> Floats:
    return heated[0][1].reference_temperature if heated else np.empty(0)
