"""The linear solves of Newton's method: K du = b, for a tangent K that changes with each iteration.

A preconditioner need not follow K. That of the body at rest serves first, since it is matrix-free. It is refreshed from
K, with its aggregates kept, whenever the iterations that it has lost would have paid for that. A factorisation takes
over where it is cheaper than those iterations. Where they fail, a smaller increment is usually the cheaper remedy. So a
factorisation then waits until the failures have cost as much, or until it is the last resort.

    K                        by iteration           by factors
    positive definite        CG                     Cholesky
    indefinite               conjugate residuals    LDL'
    unsymmetric              BiCGStab               LU
"""

import math

import numpy as np

from numba_fem.linalg import krylov
from numba_fem.linalg.constrained import Mpcs
from numba_fem.linalg.direct.factors import Forecast, Pivots
from numba_fem.linalg.direct.solver import DirectSolver
from numba_fem.linalg.krylov import BiCgStab, ConjugateGradients, ConjugateResiduals, KrylovSolver
from numba_fem.linalg.multigrid.smoother import fill_with_noise
from numba_fem.linalg.vectors import VectorSpace, add_multiple, copying, duplicate
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.solvers import preconditioners
from numba_fem.solvers.costs import CostModel, Usage
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE
from numba_fem.solvers.method import ALGEBRAIC, DIRECT, GEOMETRIC, JACOBI, has_room_for_algebraic
from numba_fem.solvers.preconditioners import Preconditioner
from numba_fem.solvers.tangent_matrix import TangentMatrix

_LEAST_RATE = 3.0  # iterations for each digit, that a refreshed multigrid is expected to take
_MOST_ITERATIONS = 1000  # of multigrid in one solve
_LONG_WAIT = 60.0  # seconds, which a factorisation may cost as the last resort
_USEFUL = 0.5  # a correction that leaves this share of the residual is still worth a try
_PROBED = 1e-5  # so far a random residual must fall, for CG to have met any negative eigenvalue
_MOST_REFINEMENTS = 4
_TIGHTEST = 1e-13  # of one solve by iteration
_NOISE = 1e-14  # of |diag(K) x|
_NEWTON_STEPS = 4  # in a usual increment


class TangentSolver:
    """`at_rest` solves the linear problem with the same constraints. `preconditioner` is the user's choice.

    After a solve, `is_definite` is False if it has shown that K is not positive definite.
    `is_last_resort` says that no smaller increment can follow a failure.
    """

    def __init__(
        self, matrix: TangentMatrix, at_rest: LinearSolver, preconditioner: str, max_iterations: int | None
    ) -> None:
        if at_rest.dtype != DOUBLE:
            at_rest = LinearSolver(
                at_rest.matrix.with_form(at_rest.matrix.form), at_rest.method, options=at_rest.options
            )
        self.matrix = matrix
        self.space = VectorSpace(matrix.device, matrix.size, DOUBLE, matrix.mesh.communicator)
        self.operator = matrix.constrained(matrix.operator(DOUBLE))
        self.iterations = 0
        self.is_definite = True
        self.is_last_resort = True
        self.description = at_rest.description
        self._at_rest = at_rest
        self._refreshed: LinearSolver | None = None
        self._krylov: KrylovSolver | None = None
        self._factors: dict[bool, DirectSolver] = {}  # by whether they are Cholesky's
        self._factorised: Preconditioner | None = None  # for the present tangent
        self._is_direct = at_rest.method == DIRECT
        self._may_factorise = preconditioner == "auto"
        self._max_iterations = max_iterations
        self._costs = CostModel(matrix.mesh, matrix.field.components, matrix.device)
        self._forecast: Forecast | None = None
        self._rate: float | None = None  # the iterations for each digit, when the preconditioner was new
        self._lost = 0.0  # seconds since then, by the cost model
        self._spent = 0.0
        self._adapts = True  # whether a solve's count of iterations may change the method
        self._wasted = 0.0  # seconds in iterations that missed their target

        # Geometric levels fill an image's voids.
        self._has_other_layout = any(matrix.mesh.communicator.allgather(at_rest.matrix.size != matrix.size))
        self._is_stale = self._has_other_layout
        self._may_refresh = at_rest.method != GEOMETRIC or (
            preconditioner != "geometric"
            and has_room_for_algebraic(matrix.mesh, matrix.field.components, matrix.device)
        )

    def new_tangent(self) -> None:
        """Call it once the form has been evaluated, before the solves with that tangent."""
        self.matrix.measure_symmetry()
        self._factorised = None
        self.is_definite = True

    def follow(self, mpcs: Mpcs, eliminated: Ints) -> None:
        """Changes to other coefficients. An old preconditioner keeps its own, and serves if the same DoFs are free."""
        self._krylov = self._factorised = None
        if any(self.matrix.mesh.communicator.allgather(not np.array_equal(eliminated, self.matrix.given_eliminated))):
            self._refreshed = None
            self._is_stale = self._has_other_layout = True
        self.matrix.follow(mpcs, eliminated)
        self.operator = self.matrix.constrained(self.operator.unconstrained)

    def solve(self, b: Array, x: Array, rtol: float) -> bool:
        """Sets x to T K^-1 b, where b is zero at the eliminated DoFs. False if that has failed."""
        norm = self.space.norm(b)
        if not norm:
            self.matrix.device.clear(x)
            return True
        is_solved = not self._is_direct and self._iterate(b, norm, x, rtol)
        if not is_solved and (self._is_direct or self._can_fall_back()):
            self._is_direct = True
            is_solved = self._substitute(b, norm, x, rtol)
        self.operator.expand(x)
        return is_solved

    def solve_fully(self, b: Array, x: Array, rtol: float) -> bool:
        """As `solve`, until the true residual meets `rtol` or is rounding. A repeated call gives the same x."""
        device = self.matrix.device
        residual = duplicate(device, b)
        change = self.space.empty()
        device.clear(x)
        left = self.space.norm(b)
        wanted = rtol * left
        self._adapts = False
        self.is_last_resort = True
        try:
            for _ in range(_MOST_REFINEMENTS):
                if left <= wanted or not self.solve(residual, change, max(wanted / left / 2, _TIGHTEST)):
                    break
                add_multiple(device, x, 1, change)
                self.operator.unconstrained.program(x, change)
                self.operator.restrict(change)
                copying(device, b, residual)()
                add_multiple(device, residual, -1, change)
                left = self.space.norm(residual)
                wanted = max(wanted, _NOISE * self.matrix.typical_diagonal(self.space) * self.space.norm(x))
        finally:
            self._adapts = True
        return left <= wanted

    def probe_stability(self) -> bool:
        """Whether K is positive definite, as far as a solve for a random load can tell."""
        if not self.matrix.is_symmetric:
            return True
        if self._is_direct:
            factors = self._factorise()
            return self.is_definite or (factors.is_in_doubt and preconditioners.seems_definite(self.matrix, factors))
        if self._is_stale:
            self._refresh()
        b = self.space.empty()
        inverse = self._preconditioning.preconditioner.jacobi.inverse
        fill_with_noise(self.matrix.device, inverse, 1, self.matrix.mesh.communicator.rank, b)
        self.operator.restrict(b)
        norm = self.space.norm(b)
        return not norm or self._run(ConjugateGradients, b, norm, _PROBED, self._limit(_PROBED))[1] != krylov.BROKE_DOWN

    # By iteration

    @property
    def _preconditioning(self) -> LinearSolver:
        return self._refreshed or self._at_rest

    def _iterate(self, b: Array, norm: float, x: Array, rtol: float) -> bool:
        """A solve that is far slower than usual starts again with a refreshed preconditioner.

        BiCGStab can blow up on an indefinite K, whose multigrid is useless too. Most such K are nearly symmetric, so
        conjugate residuals, which cannot, then have a last try with the preconditioner at rest.
        """
        if self._is_stale:
            self._refresh()
        is_last_try = False
        while True:
            is_new = self._rate is None and self._refreshed is not None
            may_restart = self._may_refresh and not (is_new or is_last_try)
            limit = self._limit(rtol) if may_restart and self._adapts else self._most_iterations
            solution, status, steps = self._run(self._method(is_last_try), b, norm, rtol, limit)
            left = float(steps[-1, 0]) if len(steps) else 1.0
            if status != krylov.REACHED_TARGET:
                self._wasted += self._cost(self._preconditioning.method, Usage(iterations=len(steps)))

            if status == krylov.BROKE_DOWN and self.matrix.is_symmetric and self.is_definite:
                self.is_definite = False
            elif status == krylov.REACHED_TARGET:
                if self._adapts:
                    self._account(len(steps), left)
                break
            elif may_restart and self.is_definite:
                self._refresh()
            elif left <= _USEFUL and not self._can_fall_back():
                break
            elif self._may_go_back() and not self._can_fall_back():
                self._refreshed = self._krylov = self._rate = None
                is_last_try = True
            else:
                self._forget_refreshed()
                return False
        copying(self.matrix.device, solution, x, norm)()
        return True

    def _method(self, is_last_try: bool) -> type[KrylovSolver]:
        if self.matrix.is_symmetric:
            return ConjugateGradients if self.is_definite else ConjugateResiduals
        return ConjugateResiduals if is_last_try else BiCgStab

    def _run(
        self, method: type[KrylovSolver], b: Array, norm: float, rtol: float, limit: int
    ) -> tuple[Array, int, np.typing.NDArray[np.float64]]:
        preconditioner = self._preconditioning.preconditioner
        if type(self._krylov) is not method:
            self._krylov = None  # frees its vectors first
            self._krylov = method(self.space, self.operator.apply, preconditioner.apply)
            self.description = f"{method.NAME} with {preconditioner.name}"
        assert self._krylov
        solution, status, steps = self._krylov.solve(b, 1 / norm, rtol, limit)
        self.iterations += len(steps)
        return solution, status, steps

    @property
    def _most_iterations(self) -> int:
        usual = 1000 + 10 * self.matrix.given_size if self._at_rest.method == JACOBI else _MOST_ITERATIONS
        return self._max_iterations or usual

    def _limit(self, rtol: float) -> int:
        """The iterations after which starting again is likely to be faster."""
        if self._at_rest.method == JACOBI:
            return self._most_iterations
        expected = (self._rate or 10 * _LEAST_RATE) * -math.log10(rtol)
        afresh = self._cost(ALGEBRAIC, Usage(setups=2, iterations=2 * expected))
        return min(int(afresh / self._cost(self._preconditioning.method, Usage(iterations=1))), self._most_iterations)

    def _account(self, iterations: int, left: float) -> None:
        """Decides what the next solve uses."""
        method = self._preconditioning.method
        if method == JACOBI:
            self._is_stale = self._may_refresh and self.is_definite
            return
        digits = max(-math.log10(max(left, 1e-16)), 1)
        is_new = self._rate is None
        self._rate = max(min(self._rate or math.inf, iterations / digits), _LEAST_RATE)
        cost = self._cost(method, Usage(iterations=iterations))
        self._spent += cost
        self._lost += max(cost - self._cost(ALGEBRAIC, Usage(iterations=self._rate * digits)), 0)
        if is_new:
            self._is_direct = self._spent > self._costs.analysis() and self._can_factorise(cost)
        elif self._lost > self._cost(ALGEBRAIC, Usage(setups=1)):
            self._is_stale = self._may_refresh and self.is_definite
        elif self._spent > 2 * self._costs.analysis():
            self._is_direct = self._can_factorise(self._cost(method, Usage(iterations=self._rate * digits)))

    def _cost(self, method: str, usage: Usage) -> float:
        return self._costs.multigrid(method, self._preconditioning.smoother_degree, usage)

    def _refresh(self) -> None:
        self._krylov = None
        self._rate = None
        self._lost = 0.0
        self._is_stale = False
        self.matrix.free_operators()
        try:
            if self._refreshed:
                self._refreshed.refresh()
            else:
                method = JACOBI if self._at_rest.method == JACOBI else ALGEBRAIC
                self._refreshed = LinearSolver(self.matrix, method, options=self._at_rest.options)
        except (InputError, MemoryError):  # there is no room, so that at rest must do
            if self._has_other_layout:
                raise
            self._refreshed = None
            self._may_refresh = False

    def _may_go_back(self) -> bool:
        """To the preconditioner at rest."""
        return self._refreshed is not None and not (self.matrix.is_symmetric or self._has_other_layout)

    def _forget_refreshed(self) -> None:
        """It may have been built from an indefinite K."""
        self._is_stale = self._refreshed is not None

    # By factors

    def _can_fall_back(self) -> bool:
        """Every later iteration would need its own factors too."""
        return self._can_factorise(_LONG_WAIT if self.is_last_resort else self._wasted / _NEWTON_STEPS)

    def _can_factorise(self, budget: float) -> bool:
        """Whether factors fit, and a solve with new ones takes less than the `budget`."""
        once = Usage(setups=1, solves=1)
        if not self._may_factorise or self._costs.direct(self._forecast or self._costs.least_forecast, once) > budget:
            return False
        if self._forecast is None:
            try:
                with self.matrix.mesh.communicator.together("the analysis for a direct solve"):
                    self._factors[True] = preconditioners.analysed(self.matrix, is_definite=True).direct
                    self._forecast = self._factors[True].forecast()
            except (InputError, MemoryError):
                self._may_factorise = False
        if self._forecast is None or self._costs.direct(self._forecast, once) > budget:
            self._factors.clear()
            return False
        return True

    def _factorise(self) -> Preconditioner:
        """Cholesky's method goes first, since it alone tells whether K is definite. Each kind keeps its analysis."""
        if self._factorised is None:
            self._krylov = None
            is_symmetric = self.matrix.is_symmetric
            self._factorised = self._factors_of(is_symmetric)
            self.is_definite = not is_symmetric or self._factors[True].pivots is Pivots.SOUND
            if not self.is_definite:
                self._factorised = self._factors_of(False)._replace(is_in_doubt=self._factorised.is_in_doubt)
        return self._factorised

    def _factors_of(self, is_definite: bool) -> Preconditioner:
        analysis = preconditioners.analysed(self.matrix, is_definite, self._factors.get(is_definite))
        self._factors[is_definite] = analysis.direct
        return preconditioners.by_factors(self.matrix, analysis)

    def _substitute(self, b: Array, norm: float, x: Array, rtol: float) -> bool:
        """Pivots may have been perturbed, so only the residual vouches for x."""
        device = self.matrix.device
        factors = self._factorise()
        assert factors.direct and factors.substitution
        direct = factors.substitution(False)
        self.description = f"direct solves ({factors.direct.name})"
        residual, product = direct.spare
        copying(device, b, residual)()
        device.clear(x)
        left = 1.0
        for _ in range(_MOST_REFINEMENTS):
            self.iterations += 1
            add_multiple(device, x, left * norm, direct.solve(residual, 1 / (left * norm), target=0, limit=1)[0])
            self.operator.apply(x, product)
            copying(device, b, residual)()
            add_multiple(device, residual, -1, product)
            before, left = left, self.space.norm(residual) / norm
            if not rtol < left < _USEFUL * before:
                break
        return left <= _USEFUL
