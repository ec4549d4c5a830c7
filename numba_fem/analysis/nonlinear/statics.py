"""A nonlinear static step, from its start to its end."""

import time
from typing import NamedTuple

from numba_fem.analysis.checks.hourglass import require_no_hourglass_modes
from numba_fem.analysis.conditions.fixtures import Fixtures
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.arc_length import ArcLength
from numba_fem.analysis.nonlinear.failure import halted, interrupted, stopped
from numba_fem.analysis.nonlinear.increments import Increments
from numba_fem.analysis.nonlinear.load_control import LoadControl
from numba_fem.analysis.nonlinear.loading import Loading
from numba_fem.analysis.nonlinear.path import Path
from numba_fem.analysis.nonlinear.start import Start
from numba_fem.analysis.nonlinear.step import FADE, NonlinearStep
from numba_fem.analysis.nonlinear.unbalanced import hold_initial_stress
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.analysis.results.result import Result
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.nonlinear.form import NonlinearForm
from numba_fem.assembly.nonlinear.solid import NonlinearSolid
from numba_fem.assembly.terms.levers import lever_term
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.turning import Turning
from numba_fem.materials.temperature import ByTemperature
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.progress import SETTING_UP, Progress
from numba_fem.solvers.divergence import Diverged
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.newton import Newton
from numba_fem.solvers.tangent import TangentSolver
from numba_fem.solvers.tangent_matrix import TangentMatrix


class AtRest(NamedTuple):
    """The linear model, which a nonlinear step builds on."""

    model: Model
    constraints: ConstraintHandler
    form: WeakForm
    fixtures: Fixtures
    solver: LinearSolver


class Tolerances(NamedTuple):
    rtol: float
    max_iterations: int | None  # of one linear solve
    preconditioner: str


def run_step(
    at_rest: AtRest,
    step: NonlinearStep,
    dirichlet_values: Floats,
    earlier: Result | None,
    tolerances: Tolerances,
    progress: bool | None,
) -> NonlinearResult:
    """A `ConvergenceError` carries the last equilibrium, which may be the `earlier` one."""
    model = at_rest.model
    rules = step.incrementation
    with Progress(progress, SETTING_UP) as shown:
        path = begin_step(at_rest, step, dirichlet_values, earlier, tolerances, shown)
        path.on_increment = step.on_increment
        try:
            if rules.is_by_arc_length:
                ArcLength(path, rules).run(step.keeps_frames)
            else:
                increments = Increments(rules, path.corners, path.form.solid.solid)
                LoadControl(path, increments).run(step.keeps_frames)
        except Diverged as failure:
            raise _carrying(stopped(model, path, rules, failure), path.result() or earlier) from None
        except (InputError, MemoryError) as error:  # such as a lack of memory
            if path.last is None:
                raise
            raise _carrying(halted(path, error), path.result()) from error
        except KeyboardInterrupt as interrupt:
            raise _carrying(interrupted(path), path.result() or earlier) from interrupt
    result = path.result()
    assert result
    return result


def _carrying(error: ConvergenceError, result: Result | None) -> ConvergenceError:
    error.result = result
    return error


def begin_step(
    at_rest: AtRest,
    step: NonlinearStep,
    dirichlet_values: Floats,
    earlier: Result | None,
    tolerances: Tolerances,
    shown: Progress,
    adjustable: NonlinearSolid | None = None,
) -> Path:
    """An `adjustable` solid stands in for the model's, and its stresses are kept."""
    started = time.perf_counter()
    model = at_rest.model
    constraints = at_rest.constraints
    rules = step.incrementation
    solid = adjustable or model.nonlinear_solid(step.nlgeom)
    start = Start(model, solid, earlier)
    loading = Loading(model, constraints, step, dirichlet_values, start.time)
    if step.fades_earlier_loads:
        loading.pieces += start.fading_loads()
        loading.spreads.append((FADE, earlier._supports.applied if earlier else ()))
    if not loading.is_heated and any(isinstance(one, ByTemperature) for one in model.materials.nonlinear):
        raise InputError("a ByTemperature material needs a temperature: add ThermalStrain(temperature, reference)")

    turning = Turning.of(constraints, model.mesh, model.components) if step.nlgeom or step.turns_finitely else None
    form = NonlinearForm(
        solid,
        at_rest.form + lever_term(model.mesh, model.components, turning.flat_curvatures) if turning else at_rest.form,
        [load_set.load for _, load_set in loading.pieces],
        model.device,
        is_heated=loading.is_heated,
        keeps_stresses=rules.checks_accuracy_of(solid) or adjustable is not None,
        tightens_springs=True,
    )
    matrix = TangentMatrix(form, at_rest.form, model.field, constraints.eliminated, constraints.mpcs)
    solver = TangentSolver(matrix, at_rest.solver, tolerances.preconditioner, tolerances.max_iterations)
    newton = Newton(solver, tolerances.rtol, rules.most_iterations, start.force, shown, turning)
    start.take_over(newton, loading, step.fades_released_supports)
    if model.materials.initial:
        require_no_hourglass_modes(model, at_rest.solver, len(constraints.eliminated))
        if earlier is None and model.materials.initial.is_ramped:
            hold_initial_stress(form, loading)

    setup_seconds = at_rest.solver.setup_seconds + time.perf_counter() - started
    at_rest.solver.setup_seconds = 0.0
    return Path(model, constraints, at_rest.fixtures, loading, newton, setup_seconds)
