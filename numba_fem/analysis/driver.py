"""The step driver, which `solve`, `Solver` and decks all go through.

An analysis is a sequence of steps. A step has a `Setup`, which determines the matrix, and the loads and Dirichlet
values that act at its end. A linear step reaches those in one increment, and a nonlinear one in several.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis.checks.hourglass import warn_of_hourglassing
from numba_fem.analysis.checks.rounding import Lost, lost_to_rounding, softened_moduli
from numba_fem.analysis.checks.slack import Held, held
from numba_fem.analysis.checks.turned_springs import TurnedSprings
from numba_fem.analysis.checks.unjoined import require_joined
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.fixtures import Fixtures
from numba_fem.analysis.conditions.remote import couplings_of
from numba_fem.analysis.conditions.supports import constraints_of
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.statics import AtRest, Tolerances, run_step
from numba_fem.analysis.nonlinear.step import NonlinearStep
from numba_fem.analysis.preload import LoadedState
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.analysis.results.points import Balance, reports_of
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.results.solution import Solution
from numba_fem.analysis.results.supports import Supports
from numba_fem.assembly.assignment import Materials, assign
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import Formulation
from numba_fem.assembly.operators import checked_model, require_model
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.dofs import dirichlet
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.dof_map import Entries
from numba_fem.dofs.turning import Turning
from numba_fem.linalg.refinement import Solved
from numba_fem.materials.fields import Field
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.progress import SETTING_UP, Progress
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import SystemMatrix
from numba_fem.solvers.method import check_stopping, choose_method

_SAME_MOTION = 1e-4  # of the largest displacement


class SolverOptions(NamedTuple):
    """The options of `solve` that hold for all steps."""

    preconditioner: str
    device: DeviceLike
    dtype: DTypeLike | None
    progress: bool | None


class Setup(NamedTuple):
    """What determines the matrix. Consecutive steps with the same object share one linear solver."""

    material: Materials
    formulation: Formulation
    supports: problem.Conditions
    preload: LoadedState | None = None  # for a linear step about a loaded state


class Discretisation(NamedTuple):
    """A `Setup`, ready to be solved."""

    setup: Setup
    model: Model
    constraints: ConstraintHandler
    with_terms: list[Condition]  # such as films, which also have loads
    form: WeakForm
    fixtures: Fixtures
    solver: LinearSolver
    at_rest: Held
    turning: Turning | None  # which has the `constraints`, if any are not linear
    preload: LoadedState | None  # that of the `setup`, on the model's nodes


class _Equilibrium(NamedTuple):
    """The end of an increment."""

    solution: Solution
    balance: Balance
    reactions: Entries  # at the user's nodes
    supports: Supports
    solved: Solved
    lost: Lost | None


class StepDriver:
    """Runs steps on one mesh. It keeps the linear solver while the `Setup` stays, and each field's last solution.

    On a part, every rank must make the same calls.
    """

    def __init__(self, mesh: Mesh, options: SolverOptions) -> None:
        self.mesh = mesh
        self._options = options
        self._progress = options.progress if mesh.communicator.rank == 0 else False
        self._serial = mesh.communicator.next_serial()
        self._current: Discretisation | None = None
        self._solutions: dict[Field, Solution] = {}

    @property
    def current(self) -> Discretisation:
        assert self._current
        return self._current

    @property
    def options(self) -> SolverOptions:
        return self._options

    def release(self) -> None:
        """Frees the linear solver."""
        self._current = None

    def calling(self, name: str) -> AbstractContextManager[None]:
        """Wraps a call. On a part, an error inside is raised on every rank."""
        return self.mesh.communicator.together(f"{name} of Solver #{self._serial}")

    def last_values(self, field: Field) -> Floats | None:
        """The values at the mesh's nodes from the last step that solved for `field`."""
        solution = self._solutions.get(field)
        return solution.values.on_host()[: self.mesh.node_count] if solution else None

    def prepare(self, setup: Setup) -> None:
        """Checks a `Setup` and builds its linear solver, unless it is the current one."""
        if self._current and self._current.setup is setup:
            return
        started = time.perf_counter()
        self._current = None  # frees its memory before the next set-up
        with checked_model(self.mesh, setup.material, "Solver", may_be_nonlinear=True):
            current = self._discretise(setup)
        current.solver.setup_seconds = time.perf_counter() - started
        self._current = current

    def prepare_for(
        self, material: Materials, formulation: Formulation, conditions: problem.Conditions, turns_finitely: bool
    ) -> list[Condition]:
        """`prepare` for the supports among the conditions. Returns the loads."""
        supports, with_terms, loads = problem.split(material, conditions)
        points = couplings_of(loads) if turns_finitely else []
        self.prepare(Setup(material=material, formulation=formulation, supports=[*supports, *points, *with_terms]))
        return loads

    def update(self, material: Materials) -> None:
        """Changes the current `Setup` to a material of the same kind, and refreshes its linear solver in place."""
        current = self.current
        with self.calling("update"):
            require_model(self.mesh, material, may_be_nonlinear=True)
            old = current.model.materials
            new = assign(self.mesh, material)
            if new.kind != old.kind:
                raise InputError(f"this Solver was made for {old}, and cannot change to {new}: make a new one")
            model = Model.of(self.mesh, new, current.setup.formulation, current.model.device)
            model = model._replace(tied_nodes=current.constraints.tied_nodes, conditions=current.model.conditions)
            model = model.with_amendments(current.model.amendments)
            form = WeakForm(model.stiffness, current.form.others)
            updated = current._replace(setup=current.setup._replace(material=material), model=model, form=form)

            self._solutions.pop(model.field, None)
            with Progress(self._progress, SETTING_UP), model.fitting():
                current.solver.refresh(form)
                self._current = updated

    @property
    def supports_move(self) -> bool:
        constraints = self.current.constraints
        values = constraints.eliminated_values(constraints.dirichlet.values)
        return any(self.mesh.communicator.allgather(bool(values.any())))

    def run_static(
        self, conditions: problem.Conditions, rtol: float, max_iterations: int | None, moves_supports: bool = True
    ) -> Result:
        """A step with the current `Setup`. `conditions` are its loads, and any changes to the Dirichlet values."""
        model = self.current.model
        solver = self.current.solver
        with self.calling("solve"), model.fitting():
            started = time.perf_counter()
            earlier_setup = solver.setup_seconds
            self._solutions.pop(model.field, None)  # frees its memory, unless a result has it

            check_stopping(rtol, max_iterations)
            self.current.at_rest.require_held_at_rest()
            supports, loads = self.split(conditions)
            self.mesh.communicator.require_same(
                "rtol, max_iterations and the supports changed", (rtol, max_iterations, len(supports))
            )
            values = self.current.constraints.eliminated_values(self.dirichlet_values(supports)) * moves_supports
            solve = partial(self._solve_increment, values=values, loads=loads, rtol=rtol, max_iterations=max_iterations)
            found = solve(model, solver)
            softened = self._solve_with_softer_platens(solve, found) if found.lost else None
            supports_move = any(self.mesh.communicator.allgather(bool(values.any())))
            self._solutions[model.field] = found.solution

            acting = tuple((1.0, load) for load in loads)
            reports = reports_of(found.balance, acting)
            turned_springs = TurnedSprings.of(found.balance)
            description = solver.description
            setup_seconds = solver.setup_seconds
            solver.setup_seconds = 0.0
        return Result(
            mesh=model.given,
            residual=found.solved.residual,
            at_rounding_level=found.solved.at_rounding_level,
            history=found.solved.history,
            device=model.device.name,
            solver=description,
            setup_seconds=setup_seconds,
            solve_seconds=time.perf_counter() - started - (setup_seconds - earlier_setup),
            compliance=found.solved.work,
            _solved_mesh=model.mesh,
            _solution=found.solution,
            _softened_solution=softened.solution if softened else None,
            _reactions=(softened or found).reactions,
            _adjoint_loads=found.balance.loads if supports_move else None,
            _loads=acting,
            _supports=(softened or found).supports,
            _amendments=model.amendments,
            _reports=reports,
            _turned_springs=turned_springs,
            _lost=None if softened else found.lost,
        )

    def run_nonlinear(
        self,
        step: NonlinearStep,
        supports: problem.Conditions,
        rtol: float,
        max_iterations: int | None,
        start: Result | None,
    ) -> NonlinearResult:
        """A nonlinear step with the current `Setup`. `supports` change its Dirichlet values at the step's end."""
        current = self.current
        model = current.model
        with self.calling("solve"), model.fitting():
            check_stopping(rtol, max_iterations)
            self.mesh.communicator.require_same(
                "rtol, nlgeom, the increments and whether there is a start",
                (rtol, max_iterations, step._replace(loads=(), on_increment=None), start is None),
            )
            if not step.nlgeom:
                current.at_rest.require_held_at_rest()
            return run_step(
                AtRest(
                    model=model,
                    constraints=current.constraints,
                    form=current.form,
                    fixtures=current.fixtures,
                    solver=current.solver,
                ),
                step,
                self.dirichlet_values(self.split(supports)[0]),
                start,
                Tolerances(
                    rtol=float(rtol), max_iterations=max_iterations, preconditioner=self._options.preconditioner
                ),
                self._progress,
            )

    def load_case(self, conditions: problem.Conditions) -> tuple[list[Condition], Floats]:
        """The loads that `run_static` would apply, those of films first, and u at the eliminated DoFs."""
        supports, loads = self.split(conditions)
        return loads, self.current.constraints.eliminated_values(self.dirichlet_values(supports))

    def solve_adjoint(self, stiffness: CellTerm, loads: Entries, rtol: float, max_iterations: int | None) -> Solution:
        """Solves K' v = loads, where v is zero at the Dirichlet DoFs. An earlier `stiffness` takes a second solver."""
        current = self.current
        solver = current.solver
        if stiffness is not current.model.stiffness:
            solver = solver.with_form(WeakForm(stiffness, current.form.others))
        zeros = np.zeros(len(current.constraints.eliminated))
        values, _ = solver.solve_load_case(
            loads, zeros, rtol, transpose=True, max_iterations=max_iterations, progress=self._progress
        )
        return Solution.of(current.model._replace(stiffness=stiffness), values)

    def _discretise(self, setup: Setup) -> Discretisation:
        communicator = self.mesh.communicator
        preconditioner = self._options.preconditioner
        model = Model.of(self.mesh, setup.material, setup.formulation, communicator.device(self._options.device))
        device = model.device
        dtype = float_type(self._options.dtype)
        communicator.require_same(
            "the preconditioner, the dtype and the kind of material",
            (repr(preconditioner), dtype.name, model.materials.kind),
        )
        choose_method(model.mesh, model.components, preconditioner)  # refuses a wrong name before any work
        supports, with_terms, loads = problem.split(model.materials, setup.supports)
        if loads:
            raise InputError(f"{loads[0].name} is a load, not a support: pass it to the Solver's solve")

        with Progress(self._progress, SETTING_UP), model.fitting():
            model, supports = problem.amended(model, supports, with_terms)
            unknowns = model.dofs.size
            device.require(16 * unknowns, f"solving for {unknowns:,} unknowns")
            constraints = constraints_of(model, supports)
            require_joined(model, constraints)
            terms = problem.terms_of(model, with_terms)
            form = problem.form_with(model, terms)
            suits_grids = form.suits_grids and not (constraints.mpcs or setup.preload)
            method = choose_method(model.mesh, model.components, preconditioner, suits_grids)
            at_rest = held(model, form, constraints) if model.materials.has_laws else Held(form)
            if setup.preload and setup.preload.is_finite:  # its tangent has the springs' own tension
                at_rest = Held(form)
            form = at_rest.form
            warn_of_hourglassing(model)
            fixtures = Fixtures(model._replace(tied_nodes=constraints.tied_nodes), constraints, terms)

            turning = Turning.of(constraints, model.mesh, model.components)
            preload = setup.preload and setup.preload.on(model)
            matrix = SystemMatrix(form, model.field, constraints.eliminated, device=device, mpcs=constraints.mpcs)
            if preload:
                constraints = preload.turned(turning) if turning else constraints
                matrix = preload.matrix(model, form, constraints)
            solver = LinearSolver(
                matrix, method, dtype, may_switch=preconditioner != "geometric", may_factorise=preconditioner == "auto"
            )
        return Discretisation(
            setup=setup,
            model=model._replace(tied_nodes=constraints.tied_nodes),
            constraints=constraints,
            with_terms=with_terms,
            form=form,
            fixtures=fixtures,
            solver=solver,
            at_rest=at_rest,
            turning=turning,
            preload=preload,
        )

    def split(self, conditions: problem.Conditions) -> tuple[list[Condition], list[Condition]]:
        """A step's changes to the Dirichlet values, and all its loads, including those of films."""
        supports, with_terms, loads = problem.split(self.current.model.materials, conditions)
        model = self.current.model
        constraints = [support for support in supports if isinstance(support, Constraint)]
        known = {condition.key(model) for condition in model.conditions} if constraints else set()
        supports = [support for support in supports if not isinstance(support, Constraint)]
        misplaced = [*with_terms, *(constraint for constraint in constraints if constraint.key(model) not in known)]
        if misplaced:
            name = misplaced[0].name
            raise InputError(f"{name} changes the matrix, so it belongs with the supports of a new Solver")
        return supports, [*self.current.with_terms, *loads]

    def dirichlet_values(self, supports: list[Condition]) -> Floats:
        """Those of the current `Setup`, after these `supports` have changed some."""
        model = self.current.model
        constraints = self.current.constraints
        values = constraints.dirichlet.values
        if supports:
            changes = problem.dirichlet_values(model, supports)
            values = dirichlet.changed(
                model.mesh, model.dofs, constraints.dirichlet, changes, model.midsides, model.amended
            )
        return values

    def _solve_increment(
        self,
        model: Model,
        solver: LinearSolver,
        values: Floats,
        loads: list[Condition],
        rtol: float,
        max_iterations: int | None,
    ) -> _Equilibrium:
        """Solves K u = f, where u has these `values` at the eliminated DoFs."""
        constraints = self.current.constraints
        (f, spreads), heating = problem.load_vector(model, loads)
        constraints.require_carried(f)
        u, solved = solver.solve_load_case(f, values, rtol, max_iterations=max_iterations, progress=self._progress)

        solution = Solution.of(model, u, heating).with_recovered_pressure(model.mesh)
        residual = model.device.download(solved.reactions)
        turning = self.current.turning
        curvatures = turning.curvatures(constraints.multipliers(residual)) if turning else ()
        forces = constraints.reactions(residual)
        forces = problem.with_spring_forces(self.current.form, forces, solution.values, is_linear=True)
        balance = Balance(
            model=model,
            values=solution.values,
            loads=f,
            reactions=forces,
            curvatures=curvatures,
            springs=problem.springs_between(self.current.form),
        )
        supports = self.current.fixtures.supports(balance, constraints, residual, is_linear=True)._replace(
            loads=f, applied=tuple((1.0, spread) for spread in spreads), is_change=self.current.preload is not None
        )
        reactions = problem.on_given_nodes(model, forces)
        lost = lost_to_rounding(model.mesh, solution, reactions)
        return _Equilibrium(
            solution=solution, balance=balance, reactions=reactions, supports=supports, solved=solved, lost=lost
        )

    def _solve_with_softer_platens(
        self, solve: Callable[[Model, LinearSolver], _Equilibrium], first: _Equilibrium
    ) -> _Equilibrium | None:
        """Makes the stiffest parts softer but still rigid, so that rounding keeps their stress. None if that fails."""
        current = self.current
        communicator = self.mesh.communicator
        moduli = softened_moduli(current.model.stiffness.moduli, communicator)
        if moduli is None:
            return None
        with suppress(InputError, ConvergenceError), communicator.together("the solve with softer platens"):
            model = current.model._replace(stiffness=current.model.stiffness.with_moduli(moduli))
            solver = current.solver.with_form(WeakForm(model.stiffness, current.form.others))
            second = solve(model, solver)

            u = first.solution.values.on_host()
            change = max(communicator.allgather(np.abs(second.solution.values.on_host() - u).max(initial=0)))
            largest = max(communicator.allgather(np.abs(u).max(initial=0)))
            if change <= _SAME_MOTION * largest and not second.lost:
                return second
        return None
