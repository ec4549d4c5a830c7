"""Runs a deck's steps through the step driver."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from numba_fem.analysis import perturbation
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.gap import Gap
from numba_fem.analysis.conditions.in_cells import ThermalStrain
from numba_fem.analysis.driver import Setup, SolverOptions, StepDriver
from numba_fem.analysis.nonlinear.step import STEADY, Accepted, Incrementation, NonlinearStep, Timed
from numba_fem.analysis.results.buckling import Buckling
from numba_fem.analysis.results.modes import Modes
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.analysis.results.result import Result
from numba_fem.assembly.assignment import assign
from numba_fem.deck.conditions import (
    dirichlet_conditions,
    film_conditions,
    load_conditions,
    mpc_conditions,
    timed_conditions,
    timed_thermal_strains,
    with_frozen,
    with_values,
)
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.floating import WithoutDrift, may_float
from numba_fem.deck.frequency import modes_in
from numba_fem.deck.sections import Sections
from numba_fem.deck.step import BUCKLE, HEAT, MATERIAL_CARD, VISCO, Course, DeckLoads, DeckStep, Kind
from numba_fem.deck.values import EMPTY, zeros_at
from numba_fem.dofs.rows import ConstraintRows
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.solvers.method import DIRECT, choose_method

StepResult = Result | Modes | Buckling

_FILMS = Kind.FILM, Kind.FLAT_FILM


class RunOptions(NamedTuple):
    solver: SolverOptions
    rtol: float
    max_iterations: int | None
    keeps_frames: bool
    is_lenient: bool  # whether it accepts, as ccx does, a free body whose loads balance, and a rough equilibrium
    on_increment: Callable[[DeckStep, Accepted], None] | None


def run_steps(
    mesh: Mesh, sections: Sections, steps: list[DeckStep], dialect: Dialect, options: RunOptions
) -> Iterator[StepResult]:
    """Yields each step's result as soon as it is there."""
    with mesh.calling("run"):
        runner = _Runner(mesh, sections, dialect, options)
    going_on = [step.number for step in steps if step.course or step.is_preloaded or len(step.frozen)]
    last_to_need_state = max(going_on, default=0)

    for step in steps:
        try:
            with mesh.calling("run"):
                try:
                    result = runner.run(step, keeps_state=step.number < last_to_need_state)
                except ConvergenceError as error:
                    components = step.field.in_dimension(mesh.dimension).components
                    if step.course or choose_method(mesh, components, options.solver.preconditioner) != DIRECT:
                        raise
                    raise InputError(str(error)) from error  # where a factorisation fails, the fault is the model's
        except (InputError, ConvergenceError) as error:  # changed in place, since it knows the ranks that share it
            cause = str(error).replace("add Fixed supports", "add *BOUNDARY supports")
            error.args = (f"{step.procedure.where()}: {step.title}: {cause}",)
            raise
        yield result


def setup_of(mesh: Mesh, sections: Sections, step: DeckStep, others: list[Condition]) -> Setup:
    """The `others` are further supports, among them the step's ties. Bodies may touch unjoined, as a deck intends."""
    supports = dirichlet_conditions(mesh, step.loading) + mpc_conditions(step) + film_conditions(mesh, step.loading)
    material = sections.material(MATERIAL_CARD[step.kind], mesh)
    return Setup(
        material=replace(assign(mesh, material), initial=step.initial) if step.initial else material,
        formulation=sections.formulation(MATERIAL_CARD[step.kind]),
        supports=[*supports, *others, Gap()],
    )


class _Runner:
    """Keeps what a step leaves to the next: its set-up, and the state and the temperatures of the solid."""

    def __init__(self, mesh: Mesh, sections: Sections, dialect: Dialect, options: RunOptions) -> None:
        self._driver = StepDriver(mesh, options.solver)
        self._mesh = mesh
        self._sections = sections
        self._dialect = dialect
        self._rtol = options.rtol
        self._max_iterations = options.max_iterations
        self._keeps_frames = options.keeps_frames
        self._on_increment = options.on_increment
        self._is_lenient = options.is_lenient
        self._ties: list[Condition] = []  # the same in all steps, so that their search is done once
        self._floating: WithoutDrift | None = None  # if the current set-up needs it
        self._previous: DeckStep | None = None
        self._state: Result | None = None  # after the last static step
        self._temperatures: Floats | None = None  # in that step

    def run(self, step: DeckStep, keeps_state: bool) -> StepResult:
        if len(step.frozen) and self._state and not step.is_perturbation:
            step = step._replace(loading=with_frozen(self._mesh, step, self._state))
        is_same = self._previous and has_same_matrix(step, self._previous) and not (self._floating and step.course)
        setup = self._driver.current.setup if is_same else self._setup(step)
        self._previous = step
        dirichlet = dirichlet_conditions(self._mesh, step.loading)
        if step.is_perturbation:
            return self._perturb(step, setup, dirichlet + load_conditions(self._mesh, step.loading))

        if not is_same:
            self._prepare(step, setup)
        course = step.course
        result = self._run_nonlinear(step, course, dirichlet) if course else self._run_linear(step, dirichlet)
        if not (course and course.nlgeom):
            result = result._checked_for_large_motion(f"Add NLGEOM to the *STEP of {step.procedure.where()}")
        if step.kind != HEAT:
            self._state = result if keeps_state else None
        return result

    def _prepare(self, step: DeckStep, setup: Setup) -> None:
        self._floating = None
        try:
            with self._mesh.calling("the set-up"):
                self._driver.prepare(setup)
        except InputError as error:
            if not (self._is_lenient and may_float(step, error)):
                raise
            self._floating = WithoutDrift(str(error))
            try:
                self._driver.prepare(self._setup(step, self._floating))
            except InputError:
                raise error from None

    def _setup(self, step: DeckStep, *others: Condition) -> Setup:
        self._ties = self._ties or [tie_on(self._mesh) for tie_on in step.joints.ties]
        return setup_of(self._mesh, self._sections, step, [*self._ties, *others])

    def _run_linear(self, step: DeckStep, dirichlet: list[Condition]) -> Result:
        loads = load_conditions(self._mesh, step.loading)
        reference = self._reference(step)
        if reference is not None:
            self._temperatures = self._temperatures_at_end(step, reference)
            loads.append(ThermalStrain(self._temperatures, reference))
        if self._floating:
            self._floating.check_balance(self._driver.current.model, loads, step.procedure)
        return self._driver.run_static(dirichlet + loads, self._rtol, self._max_iterations)

    def _run_nonlinear(self, step: DeckStep, course: Course, dirichlet: list[Condition]) -> Result:
        loads = timed_conditions(self._mesh, course)
        reference = self._reference(step)
        if reference is not None:
            before = reference if self._temperatures is None else self._temperatures
            self._temperatures = self._temperatures_at_end(step, reference)
            loads += timed_thermal_strains(self._mesh, course, reference, before, self._temperatures)
        nonlinear = NonlinearStep(
            loads=loads,
            nlgeom=course.nlgeom,
            incrementation=course.incrementation._replace(may_be_rough=self._is_lenient),
            duration=course.time.period,
            start_time=course.time.start,
            creeps=step.kind == VISCO,
            fades_earlier_loads=False,
            # After a linear step, all that is out of balance would fade, also a load that is meant to come at once.
            fades_released_supports=course.fades_released_supports and isinstance(self._state, NonlinearResult),
            turns_finitely=not (self._dialect.is_abaqus or self._sections.is_hookean),
            keeps_frames=self._keeps_frames,
            on_increment=partial(self._on_increment, step) if self._on_increment else None,
        )
        return self._driver.run_nonlinear(nonlinear, dirichlet, self._rtol, self._max_iterations, self._state)

    def _perturb(self, step: DeckStep, setup: Setup, conditions: list[Condition]) -> StepResult:
        driver = self._driver
        start = self._state if step.is_preloaded else self._unloaded(step)
        most = self._max_iterations
        as_calculix = not self._dialect.is_abaqus
        if step.mode_request:
            lowest_modes = partial(
                perturbation.run_modes,
                driver,
                setup,
                max_iterations=most,
                start=start,
                as_calculix=as_calculix,
                has_load_stiffness=step.has_load_stiffness,
            )
            return modes_in(step.mode_request, step.procedure, lowest_modes)
        if step.kind == BUCKLE:
            return perturbation.run_buckling(driver, setup, conditions, step.factor_count, most, start, as_calculix)
        return perturbation.run_static(driver, setup, conditions, self._rtol, most, start, as_calculix)

    def _unloaded(self, step: DeckStep) -> Result | None:
        """A state at rest, if the step has an initial stress, or constants that depend on the temperatures.

        Those are the initial ones in CalculiX, and those of the last static step in Abaqus.
        """
        temperatures = self._reference(step)
        if temperatures is None and not step.initial:
            return None
        if self._dialect.is_abaqus and self._temperatures is not None:
            temperatures = self._temperatures
        self._driver.prepare(self._setup(step._replace(loading=_held_at_zero(step.loading), initial=None)))
        thermal = [] if temperatures is None else [ThermalStrain(temperatures, temperatures)]
        resting = NonlinearStep(
            loads=[Timed(amplitude=STEADY, conditions=thermal)],
            nlgeom=False,
            incrementation=Incrementation(first=1.0, is_fixed=True),
            creeps=False,
        )
        return self._driver.run_nonlinear(resting, [], self._rtol, self._max_iterations, None)

    def _reference(self, step: DeckStep) -> Floats | None:
        given = step.reference_temperatures
        return None if given is None else with_values(self._mesh, np.zeros(self._mesh.node_count), given)

    def _temperatures_at_end(self, step: DeckStep, reference: Floats) -> Floats:
        solved = self._driver.last_values(TEMPERATURE) if step.follows_heat else None
        return with_values(self._mesh, reference if solved is None else solved, step.loading.values[Kind.TEMPERATURE])


def _held_at_zero(loading: DeckLoads) -> DeckLoads:
    kind = Kind.DIRICHLET_DISPLACEMENT
    inclined = loading.inclined
    return DeckLoads(
        values={kind: zeros_at(loading.values[kind].indices)},
        bodies=[],
        inclined=inclined._replace(values=0 * inclined.values) if inclined else None,
    )


def has_same_matrix(step: DeckStep, previous: DeckStep) -> bool:
    """Whether a static or heat step differs from the one before only in its loads and its Dirichlet values."""
    if step.is_perturbation or previous.is_perturbation or step.field != previous.field:
        return False
    if step.initial is not previous.initial:
        return False
    values = step.loading.values
    earlier = previous.loading.values
    if not _are_same(step.loading.inclined, previous.loading.inclined):
        return False
    if not all(values.get(kind, EMPTY).equals(earlier.get(kind, EMPTY)) for kind in _FILMS):
        return False
    dirichlet = Kind.DIRICHLET_TEMPERATURE if step.kind == HEAT else Kind.DIRICHLET_DISPLACEMENT
    return np.array_equal(values[dirichlet].indices, earlier[dirichlet].indices)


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
