"""Runs a deck's steps through the step driver."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from numba_fem.analysis.conditions.gap import Gap
from numba_fem.analysis.driver import Setup, SolverOptions, StepDriver
from numba_fem.analysis.results.modes import Modes
from numba_fem.analysis.results.result import Result
from numba_fem.deck.conditions import dirichlet_conditions, film_conditions, load_conditions, mpc_conditions
from numba_fem.deck.frequency import modes_in
from numba_fem.deck.sections import Sections
from numba_fem.deck.step import HEAT, MATERIAL_CARD, DeckStep, Kind
from numba_fem.deck.values import EMPTY
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.solvers.method import DIRECT, choose_method

_FILMS = Kind.FILM, Kind.FLAT_FILM


def run_steps(
    mesh: Mesh,
    sections: Sections,
    steps: list[DeckStep],
    options: SolverOptions,
    rtol: float,
    max_iterations: int | None,
) -> Iterator[Result | Modes]:
    """Yields each step's result as soon as it is there."""
    with mesh.calling("run"):
        driver = StepDriver(mesh, options)

    def run(step: DeckStep, previous: DeckStep | None) -> Result | Modes:
        dirichlet = dirichlet_conditions(mesh, step)
        if previous and _has_same_matrix(step, previous):
            setup = driver.current.setup
        else:
            setup = Setup(
                material=sections.material(MATERIAL_CARD[step.kind], mesh),
                formulation=sections.formulation(MATERIAL_CARD[step.kind]),
                # Gap() allows bodies that touch without being joined: in a deck, that is intended.
                supports=[*dirichlet, *mpc_conditions(step), *film_conditions(mesh, step), Gap()],
            )

        if step.mode_request:
            lowest_modes = partial(driver.run_frequency, setup, max_iterations=max_iterations)
            return modes_in(step.mode_request, step.procedure, lowest_modes)

        driver.prepare(setup)
        temperatures = driver.last_values(TEMPERATURE) if step.follows_heat else None
        loads = load_conditions(mesh, step, temperatures)
        return driver.run_static(dirichlet + loads, rtol, max_iterations)

    for step, previous in zip(steps, [None, *steps], strict=False):
        try:
            with mesh.calling("run"):
                try:
                    result = run(step, previous)
                except ConvergenceError as error:
                    components = step.field.in_dimension(mesh.dimension).components
                    if choose_method(mesh, components, options.preconditioner) != DIRECT:
                        raise
                    raise InputError(str(error)) from error  # where a factorisation fails, the fault is the model's
        except (InputError, ConvergenceError) as error:  # changed in place, since it knows the ranks that share it
            cause = str(error).replace("add Fixed supports", "add *BOUNDARY supports")
            error.args = (f"{step.procedure.where()}: {step.title}: {cause}",)
            raise
        yield result


def _has_same_matrix(step: DeckStep, previous: DeckStep) -> bool:
    """Whether a static or heat step differs from the one before only in its loads and its Dirichlet values."""
    if step.mode_request or step.kind != previous.kind or not _are_same(step.inclined, previous.inclined):
        return False
    if not all(step.values.get(kind, EMPTY).equals(previous.values.get(kind, EMPTY)) for kind in _FILMS):
        return False
    dirichlet = Kind.DIRICHLET_TEMPERATURE if step.kind == HEAT else Kind.DIRICHLET_DISPLACEMENT
    return np.array_equal(step.values[dirichlet].indices, previous.values[dirichlet].indices)


def _are_same(rows: ConstraintRows | None, others: ConstraintRows | None) -> bool:
    """Whether two sets of MPCs are equal. Their right-hand sides count, since a step cannot change a `Setup`'s."""
    if rows is None or others is None:
        return rows is others
    return (
        np.array_equal(rows.row, others.row)
        and np.array_equal(rows.unknowns, others.unknowns)
        and np.array_equal(rows.coefficients, others.coefficients)
        and np.array_equal(rows.values, others.values)
    )
