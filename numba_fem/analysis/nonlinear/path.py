"""The states of equilibrium that a nonlinear step has reached, and the results that they give."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from numba_fem.analysis.checks.turned_springs import TurnedSprings
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.fixtures import Fixtures
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.loading import Loading
from numba_fem.analysis.nonlinear.step import Accepted
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.analysis.results.nonlinear_solution import NonlinearSolution, SolidState, kept
from numba_fem.analysis.results.points import Balance, reports_of
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.dof_map import Entries
from numba_fem.dofs.nodal_values import NodalValues, make_room
from numba_fem.linalg.vectors import add_multiple, copying, duplicate, take
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import bar
from numba_fem.solvers.newton import Converged, Loads, Newton


class Path:
    """It commits each increment that is accepted, and undoes any other."""

    def __init__(
        self,
        model: Model,
        constraints: ConstraintHandler,
        fixtures: Fixtures,
        loading: Loading,
        newton: Newton,
        setup_seconds: float,
    ) -> None:
        self.newton = newton
        self.form = newton.form
        self.device = newton.form.device
        self.time = 0.0  # or the load factor
        self.peak = 0.0  # its largest so far
        self.unknowns = duplicate(self.device, self.form.unknowns)
        self.chord = self.device.zeros(self.unknowns.size, np.float64)  # the last increment's change of them
        self.chord_time = 0.0
        self.corners = loading.corners
        self.frames: list[NonlinearResult] = []
        self.last: NonlinearResult | None = None
        self.attempts = 0  # at the next increment
        self.on_increment: Callable[[Accepted], None] | None = None
        self._model = model
        self.constraints = constraints
        self._fixtures = fixtures
        self.loading = loading
        self._history = kept(self.device, self.form.solid.history)
        self.residuals: list[float] = []
        self._increments = 0
        self._setup_seconds = setup_seconds
        self._started = time.perf_counter()
        self._show()

    def loads_at(self, time: float) -> Loads:
        return self.loading.at(time, self.time)

    def move(self, share: float, direction: Array) -> None:
        """Sets the form's unknowns to those of the last equilibrium, plus a `share` of a `direction`."""
        copying(self.device, self.unknowns, self.form.unknowns)()
        add_multiple(self.device, self.form.unknowns, share, direction)

    def change(self) -> Array:
        """Of the form's unknowns, since the last equilibrium."""
        change = duplicate(self.device, self.form.unknowns)
        add_multiple(self.device, change, -1, self.unknowns)
        return change

    def restore_history(self) -> None:
        copying(self.device, self._history.on_device(), self.form.solid.history)()

    def accept(self, converged: Converged, is_frame: bool) -> None:
        """The form must have been evaluated last at this equilibrium."""
        make_room(self.device)
        self.form.commit()
        self.residuals += converged.history
        self._increments += 1
        history = kept(self.device, self.form.solid.history)
        result = self._result(converged, history)

        self.chord = self.change()
        self.chord_time = converged.time - self.time
        copying(self.device, self.form.unknowns, self.unknowns)()
        self.time = converged.time
        self.peak = max(self.peak, self.time)
        self._history = history
        self.last = result
        self._show()
        if is_frame:
            self.frames.append(result)
        if self.on_increment:
            motion = self.newton.space.norm(self.chord[: self.form.size])
            corrections = [correction / (motion or correction or 1) for correction in converged.corrections]
            self.on_increment(Accepted(result=result, attempts=self.attempts, corrections=corrections))
        self.attempts = 0

    def result(self) -> NonlinearResult | None:
        """The last equilibrium, with the frames before it."""
        if self.last is None:
            return None
        earlier = tuple(frame for frame in self.frames if frame is not self.last)
        return replace(self.last, history=list(self.residuals), _earlier=earlier)

    def _show(self) -> None:
        self.newton.title = f"numba-fem: {bar(min(max(self.time, 0), 1))} {100 * self.time:.1f}% of the load"

    def _result(self, converged: Converged, history: NodalValues) -> NonlinearResult:
        model = self._model
        device = self.device
        newton = self.newton
        solid = self.form.solid.solid
        action = self.loads_at(converged.time).action
        residual = device.download(newton.reactions)
        reaction_dofs, firsts = np.unique(device.download(newton.solver.operator.reaction_dofs), return_index=True)
        pieces = zip(action.factors, self.loading.pieces, strict=True)
        state = SolidState(
            layout=solid.layout,
            is_finite=solid.is_finite,
            modes=kept(device, self.form.unknowns[solid.dof_count :]),
            earlier_history=self._history,
            history=history,
            moment=action.moment,
            loads=tuple((factor, load_set) for factor, (_, load_set) in pieces if factor or load_set.is_heated),
            constraint_forces=Entries(indices=reaction_dofs, values=residual[firsts]),
            force=newton.force,
        )
        u = NodalValues.from_device(device, model.field, duplicate(device, self.form.unknowns[: solid.dof_count]))
        solution = NonlinearSolution.of_solid(model, u, solid, state)
        turning = newton.constraints.turning
        constraints = turning.linearised if turning else self.constraints
        reactions = constraints.reactions(residual)
        reactions = problem.with_spring_forces(newton.solver.matrix.form, reactions, u, is_linear=False)
        acting = self.loading.conditions_at(converged.time)
        balance = Balance(
            model=model,
            values=u,
            loads=self._loads_on_added_nodes(),
            reactions=reactions,
            curvatures=turning.curvatures(constraints.multipliers(residual)) if turning else (),
            is_finite=solid.is_finite,
            springs=problem.springs_between(newton.solver.matrix.form),
        )
        supports = self._fixtures.supports(balance, constraints, residual, is_linear=False)
        return NonlinearResult(
            mesh=model.given,
            residual=converged.residual,
            at_rounding_level=converged.at_rounding_level,
            history=converged.history,
            device=device.name,
            solver=f"Newton's method, {newton.solver.description}",
            setup_seconds=self._setup_seconds,
            solve_seconds=time.perf_counter() - self._started,
            compliance=newton.space.inner(self.form.external, newton.u),
            load_factor=converged.time,
            time=action.moment.time,
            increments=self._increments,
            linear_iterations=newton.solver.iterations,
            _loads=acting,
            _supports=supports._replace(applied=self.loading.spreads_at(converged.time)),
            _amendments=model.amendments,
            _reports=reports_of(balance, acting),
            _turned_springs=TurnedSprings.of(balance),
            _solved_mesh=model.mesh,
            _solution=solution.with_recovered_pressure(model.mesh),
            _reactions=problem.on_given_nodes(model, reactions),
        )

    def _loads_on_added_nodes(self) -> Entries:
        model = self._model
        dofs = np.arange(model.raised.node_count * model.components, model.dofs.size)
        return Entries(
            indices=dofs, values=self.device.download(take(self.device, self.form.external, self.device.upload(dofs)))
        )
