"""Solving a deck's steps one after the other."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from numba_fem.analysis.conditions.constraints import Rows
from numba_fem.analysis.conditions.gap import Gap
from numba_fem.analysis.method import DIRECT, choose_method
from numba_fem.analysis.modal import modes
from numba_fem.analysis.results.modes import Modes
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.solver import Solver
from numba_fem.deck.conditions import StepConditions
from numba_fem.deck.sections import Sections
from numba_fem.deck.spectrum import modes_in
from numba_fem.deck.step import HEAT, LAWS, Kind, Step
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats

Stopping = tuple[float, int | None]  # rtol and max_iterations


def run_steps(
    mesh: Mesh, sections: Sections, steps: list[Step], stopping: Stopping, options: dict[str, Any]
) -> Iterator[Result | Modes]:
    """`options` go to `Solver` and `modes`."""
    runner = _Runner(mesh, sections, stopping, options)
    for step in steps:
        try:
            with mesh.calling("run"):
                result = runner.result(step)
        except (InputError, ConvergenceError) as error:  # changed in place, since it knows the ranks that share it
            error.args = (f"{step.procedure.where()}: {step.title}: {error}",)
            raise
        yield result


class _Runner:
    def __init__(self, mesh: Mesh, sections: Sections, stopping: Stopping, options: dict[str, Any]) -> None:
        self._mesh = mesh
        self._sections = sections
        self._options = options
        self._rtol, self._max_iterations = stopping
        self._kept: tuple[Step, Solver] | None = None
        self._temperatures: Floats | None = None

    def result(self, step: Step) -> Result | Modes:
        try:
            return self._solved(step)
        except ConvergenceError as error:
            if choose_method(self._mesh, 1 if step.kind == HEAT else 3, self._options["preconditioner"]) != DIRECT:
                raise
            raise InputError(str(error)) from error  # where a factorisation fails, the fault is the model's

    def _solved(self, step: Step) -> Result | Modes:
        mesh = self._mesh
        sections = self._sections
        conditions = StepConditions(self._mesh, step)
        if self._kept and not _has_same_matrix(step, self._kept[0]):
            self._kept = None  # frees its memory before the next set-up
        material = sections.material(LAWS[step.kind], mesh)
        options: dict[str, Any] = {**self._options, "formulation": sections.formulation(LAWS[step.kind])}
        supports = conditions.supports()
        restraints = supports + conditions.constraints() + conditions.films() + [Gap()]  # a deck means what it says
        if step.spectrum:
            lowest_modes = partial(modes, mesh, material, restraints, max_iterations=self._max_iterations, **options)
            return modes_in(step.spectrum, step.procedure, lowest_modes)
        self._kept = self._kept or (step, Solver(mesh, material, restraints, **options))
        loads = conditions.loads(self._temperatures if step.follows_heat else None)
        result = self._kept[1].solve(supports + loads, self._rtol, max_iterations=self._max_iterations)
        if step.kind == HEAT:
            self._temperatures = result.temperature
        return result


def _has_same_matrix(step: Step, other: Step) -> bool:
    if step.kind != other.kind or not _are_same(step.inclined, other.inclined):
        return False
    held = Kind.HELD_TEMPERATURE if step.kind == HEAT else Kind.DISPLACEMENT
    has_same_films = step.kind != HEAT or step.values[Kind.FILM].equals(other.values[Kind.FILM])
    return has_same_films and np.array_equal(step.values[held].places, other.values[held].places)


def _are_same(rows: Rows | None, others: Rows | None) -> bool:
    """Their values too, which a Solver cannot change."""
    return all(map(np.array_equal, rows[:-1], others[:-1])) if rows and others else rows is others
