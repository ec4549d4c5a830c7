"""The solver for K x = b that every analysis uses.

Iterative refinement recomputes the residual in float64, and asks an inner solver for corrections. That is a direct
solver, or a preconditioned Krylov method: CG if K is symmetric, and BiCGStab if it is not. A preconditioner is always
built from the symmetric part of K, which must be positive definite, so it serves K and K' alike.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from numba_fem.assembly.form import WeakForm
from numba_fem.dofs.dof_map import Entries
from numba_fem.dofs.nodal_values import NodalValues, make_room
from numba_fem.linalg.constrained import ConstrainedOperator, Mpcs
from numba_fem.linalg.direct.solver import DirectSolver
from numba_fem.linalg.krylov import BiCgStab, ConjugateGradients, KrylovSolver, Monitor
from numba_fem.linalg.multigrid.algebraic import CoarseningPlan
from numba_fem.linalg.multigrid.cycle import Hierarchy
from numba_fem.linalg.multigrid.options import MultigridOptions, current_options
from numba_fem.linalg.refinement import Goal, InnerSolver, IterativeRefinement, Solved
from numba_fem.linalg.vectors import SparseVector, VectorSpace, add_at
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress
from numba_fem.solvers import preconditioners
from numba_fem.solvers.attempts import until_solved
from numba_fem.solvers.coarsening import Coarsening, default_coarsening
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix, Variant
from numba_fem.solvers.method import ALGEBRAIC, DIRECT, GEOMETRIC, JACOBI
from numba_fem.solvers.outer_dofs import split
from numba_fem.solvers.preconditioners import Preconditioner
from numba_fem.solvers.switching import Switch

T = TypeVar("T")

_DRIFT = 100  # the most by which moduli may change against each other before the aggregates are chosen again


class Aggregation(NamedTuple):
    """The plans of algebraic multigrid, and the moduli that they were chosen for."""

    plans: tuple[CoarseningPlan, ...]
    moduli: Floats


class LinearSolver:
    """Solves with a `matrix` by a `method`, for any number of right-hand sides and of new values of the matrix.

    `dtype` is the precision of the Krylov method. `coarsening` replaces the usual multigrid levels, and its caller then
    checks that they fit in memory. If it `may_switch`, geometric multigrid gives way to algebraic where it is slow.
    If it `may_factorise`, multigrid gives way to a direct solve where that is faster or it fails. A symmetric matrix
    must be positive definite, unless `is_definite` is False, which only the direct method allows. An `aggregation` is
    another solver's, for the same mesh, constraints and compressibility.

    `setup_seconds` adds up the time of all set-ups. On a part, every rank must make the same calls.
    """

    def __init__(
        self,
        matrix: SystemMatrix,
        method: str,
        dtype: np.dtype[Any] = DOUBLE,
        *,
        coarsening: Coarsening | None = None,
        options: MultigridOptions | None = None,
        may_switch: bool = False,
        may_factorise: bool = False,
        is_definite: bool = True,
        aggregation: Aggregation | None = None,
    ) -> None:
        assert is_definite or method == DIRECT
        self.matrix = matrix
        self.method = method
        self.dtype = dtype
        self.setup_seconds = 0.0
        self._coarsening = coarsening
        self.options = options or current_options()
        self._may_switch = may_switch
        self._may_factorise = may_factorise
        self._is_definite = is_definite
        self._switch = Switch(matrix, method, may_coarsen_again=may_switch, may_factorise=may_factorise)
        self._direct: DirectSolver | None = None  # whose analysis outlives its factors
        self._plans: list[CoarseningPlan] = []
        self._planned_moduli: Any = None
        if aggregation and method == ALGEBRAIC and _in_proportion(matrix.form.bulk.moduli, aggregation.moduli):
            self._plans = list(aggregation.plans)
            self._planned_moduli = aggregation.moduli
        self._planned_constraints = matrix.given_eliminated, matrix.mpcs
        self._preconditioner: Preconditioner | None = None
        self._inner: dict[bool, tuple[ConstrainedOperator, InnerSolver]] = {}  # with K in float64, by `transpose`
        if better := self._switch.at_start():
            self._switch_to(better)
        self._set_up_if_needed()

    def refresh(self, form: WeakForm | None = None) -> None:
        """Changes to a new `form`, or with none, to the moduli that were written into the operators on the device.

        Where the structure is unchanged, Jacobi and geometric levels keep their arrays and the captured iteration.
        Algebraic levels keep their aggregates and patterns, and a direct solver its analysis. Whatever is made anew is
        freed first. After a failure, the solver has the earlier form, and sets that up again when it is next used.
        """
        earlier = self.matrix.form
        try:
            with self._setting_up(waits=form is not None):
                if (method := self._switch.before_refresh(self.method)) != self.method:
                    self._change_method(method)
                if not self._can_refill():
                    self._free_preconditioner()
                if form is not None:
                    self._take_form(form)
                if self._preconditioner:
                    self._refill(self._preconditioner)
                if self._preconditioner is None:
                    self._build()
        except BaseException:
            self.matrix.reset(earlier)
            raise

    def stand_aside(self) -> Aggregation | None:
        """Frees its memory for another solver, which may take its aggregates. It sets up again when it is next used."""
        self._free_with_operators()
        has_plans = self.method == ALGEBRAIC and self._plans
        return Aggregation(tuple(self._plans), self._planned_moduli) if has_plans else None

    def forget_aggregates(self) -> None:
        """The next `refresh` chooses them anew. It cannot see how far moduli on the device have drifted."""
        self._plans.clear()

    def solve(
        self,
        b: SparseVector | Array,
        x: Array,
        rtol: float | Goal,
        transpose: bool = False,
        *,
        max_iterations: int | None = None,
        monitor: Monitor | None = None,
        history: list[float] | None = None,
    ) -> Solved:
        """Solves K x = b, or K' x = b, in place. The vectors are float64 device arrays, laid out as `matrix` says.

        `x` starts as a first guess that meets the constraints, and its Dirichlet values stay. `rtol` is relative to the
        residual of that guess. A `Goal` in its place sets the residual's norm itself, and allows a singular K.
        The iterations are appended to `history`, and those already there count towards a given `max_iterations`.
        """
        matrix = self.matrix
        preconditioner = self.preconditioner
        operator, inner = self._inner_solver(preconditioner, transpose and not matrix.is_symmetric)
        history = [] if history is None else history
        usual_limit = len(history) + min(1000 + 10 * matrix.given_size, 200_000)
        refinement = IterativeRefinement(
            space=self.space,
            operator=operator,
            inner=inner,
            inverse_diagonal=preconditioner.jacobi.inverse,
            scale=matrix.scale,
            f=b,
            u=x,
            max_iterations=min(int(max_iterations or usual_limit), 2**53),
            monitor=monitor,
            history=history,
        )
        if callable(rtol):
            return refinement.to_goal(rtol, self._fall_back_to_v_cycle)
        return refinement.to_tolerance(float(rtol), matrix.softest_diagonal)

    def solve_load_case(
        self,
        loads: Entries,
        eliminated_values: Floats,
        rtol: float,
        transpose: bool = False,
        *,
        max_iterations: int | None = None,
        progress: bool | None = False,
    ) -> tuple[NodalValues, Solved]:
        """`solve` by the best method, for loads and values from the host, starting from about zero at the free DoFs."""
        matrix = self.matrix
        device = matrix.device

        def attempt(monitor: Monitor, history: list[float]) -> tuple[NodalValues, Solved]:
            x = device.zeros(matrix.size, DOUBLE)
            add_at(device, x, matrix.eliminated, 1, device.upload(eliminated_values))
            self.operator.level(x)
            b = matrix.upload(loads)
            solved = self.solve(b, x, rtol, transpose, max_iterations=max_iterations, monitor=monitor, history=history)
            return matrix.nodal_values(x), solved

        make_room(device)
        with Progress(progress, "numba-fem: solving") as shown:
            return self.by_best_method(attempt, float(rtol), max_iterations, shown)

    def by_best_method(
        self,
        attempt: Callable[[Monitor, list[float]], T],
        rtol: float,
        max_iterations: int | None,
        shown: Progress,
        vectors: int = 1,
    ) -> T:
        """As `until_solved`. An iteration applies the preconditioner to each of `vectors`.

        A change of method may change the layout of the vectors too.
        """

        def set_up(better: str | None) -> str:
            if better:
                self._switch_to(better)
            self._set_up_if_needed()
            self._switch.begin(rtol, vectors)
            return self.method

        return until_solved(attempt, self._switch, self.method, set_up, rtol, max_iterations, shown)

    def with_form(self, form: WeakForm, options: MultigridOptions | None = None) -> "LinearSolver":
        """A second solver, by the same method."""
        return LinearSolver(
            self.matrix.with_form(form),
            self.method,
            self.dtype,
            coarsening=self._coarsening,
            options=options or self.options,
            may_switch=self._may_switch,
            may_factorise=self._may_factorise,
            is_definite=self._is_definite,
        )

    @property
    def preconditioner(self) -> Preconditioner:
        self._set_up_if_needed()
        assert self._preconditioner
        return self._preconditioner

    @property
    def operator(self) -> ConstrainedOperator:
        """K in float64, with its constraints."""
        return self._inner_solver(self.preconditioner, transpose=False)[0]

    @property
    def hierarchy(self) -> Hierarchy | None:
        """The multigrid levels, if there are any."""
        cycle = self.preconditioner.cycle
        return cycle.hierarchy if cycle else None

    @property
    def smoother_degree(self) -> int:
        """On the first multigrid level."""
        return self._switch.degree

    @property
    def description(self) -> str:
        preconditioner = self.preconditioner
        if preconditioner.direct:
            return f"direct solve ({preconditioner.direct.name}){self.takeover}"
        if preconditioner.cycle:
            return f"{self._krylov.NAME} in {self.dtype} with {preconditioner.name}"
        return f"Jacobi-{self._krylov.NAME} in {self.dtype}"

    @property
    def takeover(self) -> str:
        """The end of a description, if a count of iterations may include those of a method that was given up."""
        earlier = self._switch.iterative
        has_switched = self.method == DIRECT and earlier != DIRECT
        return f", which took over from {earlier}" if has_switched else ""

    @property
    def details(self) -> list[str]:
        """A line for each multigrid level, or for the factors."""
        preconditioner = self.preconditioner
        if preconditioner.direct:
            return [preconditioner.direct.summary]
        return preconditioner.cycle.table() if preconditioner.cycle else []

    # Setting up

    def _set_up_if_needed(self) -> None:
        if self._preconditioner is None:
            with self._setting_up():
                self._build()

    @contextmanager
    def _setting_up(self, waits: bool = True) -> Iterator[None]:
        """If the set-up fails on any rank, every rank frees what it has."""
        started = time.perf_counter()
        try:
            with self.matrix.mesh.communicator.together("the set-up of a solver"):
                make_room(self.matrix.device)
                yield
                if waits:  # for the device, so that `setup_seconds` has all the work
                    self.matrix.device.synchronize()
        except BaseException:
            self._free_all()
            raise
        self.setup_seconds += time.perf_counter() - started

    def _build(self) -> None:
        matrix = self.matrix
        matrix.use_box(self.method == GEOMETRIC)
        self._cycle_dtype = self._wanted_cycle_dtype()
        if self._coarsening is None:
            needed = preconditioners.bytes_needed(matrix, self.method, self._krylov, self.dtype, self._cycle_dtype)
            matrix.device.require(needed, f"solving for {matrix.size:,} unknowns by {self.method}")
        if not self._plans:
            self._planned_moduli = matrix.form.bulk.moduli

        matrix.operator(DOUBLE)  # first, since it checks the range of the moduli
        preconditioner = self._factorisation() if self.method == DIRECT else self._for_iterations()
        self._inner_solver(preconditioner, transpose=False)
        self.space = VectorSpace(matrix.device, matrix.size, DOUBLE, matrix.mesh.communicator)
        self._preconditioner = preconditioner

    def _factorisation(self) -> Preconditioner:
        analysis = self._switch.analysis or preconditioners.analysed(self.matrix, self._is_definite, self._direct)
        self._switch.analysis = None
        self._direct = analysis.direct
        factors = preconditioners.by_factors(self.matrix, analysis)
        if factors.is_in_doubt:
            indefinite = preconditioners.by_factors(self.matrix, preconditioners.analysed(self.matrix, False))
            return indefinite if preconditioners.seems_definite(self.matrix, indefinite) else factors
        return factors

    def _for_iterations(self) -> Preconditioner:
        whole = split(self.matrix, for_multigrid=self.method != JACOBI)
        if whole.outside and len(whole.outside.rows.rows):  # the border takes a difference of two large motions
            self._cycle_dtype = DOUBLE
        build = preconditioners.by_diagonal if self.method == JACOBI else self._multigrid
        if whole.outside is None:
            return build(whole.interior, self.dtype)
        return preconditioners.bordered(whole, build(whole.interior, DOUBLE), self.dtype)

    def _multigrid(self, matrix: SystemMatrix, dtype: np.dtype[Any]) -> Preconditioner:
        constraints = matrix.given_eliminated, matrix.mpcs
        if self._plans and not _are_alike(constraints, self._planned_constraints):
            self._plans.clear()
        self._planned_constraints = constraints
        coarsening = self._coarsening or default_coarsening(self.method, matrix)
        coarse_space = self._switch.deflation.coarse_space(matrix)  # first, since its set-up takes the most memory
        hierarchy = coarsening(matrix, self._cycle_dtype, self.options, self._plans)
        self._switch.degree = hierarchy.levels[0].smoother.degree
        if coarse_space:
            plain = preconditioners.by_multigrid(matrix, self.method, hierarchy, self._cycle_dtype, DOUBLE)
            return preconditioners.by_deflation(matrix, plain, coarse_space, dtype)
        return preconditioners.by_multigrid(matrix, self.method, hierarchy, self._cycle_dtype, dtype)

    def _inner_solver(self, preconditioner: Preconditioner, transpose: bool) -> tuple[ConstrainedOperator, InnerSolver]:
        """K or K' in float64, and the solver for its corrections. They are made when first asked for."""
        if transpose not in self._inner:
            matrix = self.matrix
            variant: Variant = "transposed" if transpose else "plain"
            exact = matrix.constrained(matrix.operator(DOUBLE, variant))
            inner: InnerSolver
            if preconditioner.substitution:
                inner = preconditioner.substitution(transpose)
            else:
                communicator = matrix.mesh.communicator
                iterated = exact if self.dtype == DOUBLE else matrix.constrained(matrix.operator(self.dtype, variant))
                space = VectorSpace(matrix.device, matrix.size, self.dtype, communicator)
                has_cheap_iterations = self.method == JACOBI and communicator.size == 1
                batch = matrix.device.pick(cpu=1, gpu=16 if has_cheap_iterations else 1)
                inner = self._krylov(space, iterated.apply, preconditioner.apply, batch)
            self._inner[transpose] = exact, inner
        return self._inner[transpose]

    @property
    def _krylov(self) -> type[KrylovSolver]:
        return ConjugateGradients if self.matrix.is_symmetric else BiCgStab

    def _wanted_cycle_dtype(self) -> np.dtype[Any]:
        return self.matrix.cycle_dtype if self.options.cycle_dtype is None else self.options.cycle_dtype

    # Changing what is set up

    def _can_refill(self) -> bool:
        if self._preconditioner is None or self._switch.deflation.is_on:
            return False
        if self._preconditioner.cycle:
            return self._preconditioner.cycle.hierarchy.refill is not None
        return self.method == JACOBI and not self.matrix.mpcs

    def _take_form(self, form: WeakForm) -> None:
        if self._plans and not _in_proportion(form.bulk.moduli, self._planned_moduli):
            self._plans.clear()
        is_refilled = self.matrix.refill(form)
        if not is_refilled or self._wanted_cycle_dtype() != self._cycle_dtype:
            self._free_with_operators()

    def _refill(self, preconditioner: Preconditioner) -> None:
        cycle = preconditioner.cycle
        if cycle is None:
            preconditioner.jacobi.invert(preconditioners.diagonal_of(self.matrix, self.dtype))
            return
        try:
            if cycle.refill():
                self._capture_again()
        except (InputError, MemoryError):  # there is no room beside the old levels, but there may be in their place
            self._free_preconditioner()

    def _fall_back_to_v_cycle(self) -> bool:
        cycle = self.preconditioner.cycle
        if cycle is None or not cycle.fall_back_to_v_cycle():
            return False
        self._capture_again()
        return True

    def _capture_again(self) -> None:
        for _, inner in self._inner.values():
            assert isinstance(inner, KrylovSolver)
            inner.capture()

    def _switch_to(self, method: str) -> None:
        earlier = self.method
        self._change_method(method)
        try:
            self._set_up_if_needed()
        except InputError:  # it did not fit after all
            self._change_method(earlier)
            if method == DIRECT:
                self._switch.note_no_room()

    def _change_method(self, method: str) -> None:
        self._free_with_operators()
        self._direct = None
        self._plans = []
        self.method = method
        if method != DIRECT:
            self._switch.iterative = method

    def _free_preconditioner(self) -> None:
        self._preconditioner = None
        self._inner = {}

    def _free_with_operators(self) -> None:
        self._free_preconditioner()
        self.matrix.free_operators()

    def _free_all(self) -> None:
        self._direct = self._switch.analysis = None
        self._free_preconditioner()
        self.matrix.reset(self.matrix.form)


def _are_alike(new: tuple[Ints, Mpcs | None], old: tuple[Ints, Mpcs | None]) -> bool:
    """Whether these eliminated DoFs and MPCs give the stored matrix one pattern."""
    if not (new[1] and old[1]):
        return True
    return np.array_equal(new[0], old[0]) and new[1].dependents.has_pattern_of(old[1].dependents)


def _in_proportion(new: Floats, old: Floats) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.divide(new, old)
    return bool(ratios.max() <= _DRIFT * ratios.min() and ratios.min() > 0)
