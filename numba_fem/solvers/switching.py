"""When a solver leaves the method that it began with: for deflation, algebraic multigrid or a factorisation, or back.

Multigrid always goes first, since nothing tells as well how it will do. A factorisation is analysed only once a low
estimate of its cost is under what multigrid is about to cost, and is made only if the analysis bears that out.
"""

from dataclasses import replace

from numba_fem.linalg.direct.factors import Forecast
from numba_fem.runtime.errors import InputError
from numba_fem.solvers.costs import CostModel, Usage
from numba_fem.solvers.grains import GrainDeflation
from numba_fem.solvers.matrix import SystemMatrix
from numba_fem.solvers.method import ALGEBRAIC, DIRECT, GEOMETRIC, Pace, has_room_for_algebraic
from numba_fem.solvers.preconditioners import Analysed, analysed
from numba_fem.solvers.tangles import is_tangled

_FIRST_JUDGED = 150  # cycles of multigrid: no solve that takes fewer is interrupted, and no reuse either
_SOLVES_PER_VECTOR = 6  # of an eigensolver with factors: about nine steps, which need no refinement

# From this many iterations on, multigrid is not to be trusted, and a factorisation may cost more than it seems to save.
_TOO_MANY = 800
_DISTRUST = 10  # times the cost of the iterations so far
_SHORT_WAIT = 10.0  # seconds, which it may cost in any case
_LONG_WAIT = 300.0  # seconds, which it may cost once multigrid has failed


class Switch:
    """Keeps account of a solver's work by a `method`, and says which method should go on. All ranks get one answer.

    If it `may_coarsen_again`, geometric multigrid may give way to algebraic. If it `may_factorise`, either may give
    way to a direct solve, whose `analysis` it then has made. Either may also start again with a `deflation`.
    """

    def __init__(self, matrix: SystemMatrix, method: str, may_coarsen_again: bool, may_factorise: bool) -> None:
        self.iterative = method  # the method to go back to
        self.degree = 0  # of that method's first smoother, once it is set up
        self.analysis: Analysed | None = None
        self.deflation = GrainDeflation(matrix, method)
        self._matrix = matrix
        self._costs = CostModel(matrix.given_mesh, matrix.field.components, matrix.device)
        self._may_coarsen_again = may_coarsen_again and method == GEOMETRIC
        self._may_factorise = may_factorise and method in (GEOMETRIC, ALGEBRAIC)
        self._are_factors_useless = False  # for these values of the matrix
        self._has_no_room = False
        self._forecast: Forecast | None = None  # from an analysis
        self._in_all = Usage()
        self._since_setup = Usage()
        self._iterations_per_solve = 0.0  # that multigrid took, or was going to
        self.begin(rtol=0.5, vectors=1)

    def at_start(self) -> str | None:
        """Algebraic multigrid, if the image shows that the geometric one would be slow. Heat flows well in foams."""
        if self._may_coarsen_again and self._matrix.field.components > 1 and is_tangled(self._matrix.given_mesh):
            return ALGEBRAIC if self._can_coarsen_again() else None
        return None

    def begin(self, rtol: float, vectors: int) -> None:
        """Starts to follow a solve, each iteration of which takes a cycle for each of these `vectors`."""
        self._pace = Pace(rtol)
        self._vectors = vectors

    def before_solve(self) -> str | None:
        """A direct solve, if it would have saved its cost on the solves so far. As many are likely to follow."""
        for usage in self._since_setup, self._in_all:
            if self._may_factorise and usage.iterations >= _FIRST_JUDGED and usage.solves > 1:
                budget = self._costs.multigrid(self.iterative, self.degree, usage)
                if self._can_factorise(replace(usage, setups=usage.setups + 1), budget):
                    return DIRECT
        return None

    def during_solve(self, done: int, residual: float) -> str | None:
        """After `done` iterations: a method that is likely to finish sooner, though it must start again."""
        is_slow = self._pace.is_slow(done, residual)
        has_grains = self.deflation.turns_on(self._pace, done)
        if (is_slow or has_grains) and self._may_coarsen_again and self._can_coarsen_again():
            return ALGEBRAIC
        if has_grains:
            return self.iterative
        if not self._may_factorise or done * self._vectors < _FIRST_JUDGED:
            return None

        ahead = self._pace.iterations_ahead(done)
        budget = self._cost_of(ahead)
        if done >= _TOO_MANY:
            budget = max(_DISTRUST * self._cost_of(done), _SHORT_WAIT)
        if not self._can_factorise(self._one_solve, budget):
            return None
        self._iterations_per_solve = done + ahead
        return DIRECT

    def is_hopeless(self, done: int, residual: float) -> bool:
        """Whether a factorisation has failed, and multigrid has then gained nothing in many iterations."""
        return self._are_factors_useless and done >= _TOO_MANY and residual > 1

    def after_solve(self, method: str, iterations: int) -> None:
        if method != DIRECT:
            self._iterations_per_solve = iterations
        for usage in self._since_setup, self._in_all:
            usage.solves += 1
            usage.iterations += self._iterations_per_solve

    def after_failure(self, method: str, iterations: int) -> str | None:
        """Another method to try. Multigrid may yet solve a singular model, if its loads are in balance."""
        if not self._may_factorise:
            return None
        if method == DIRECT:
            self._are_factors_useless = True
            return self.iterative
        budget = max(_DISTRUST * self._cost_of(max(iterations, _TOO_MANY)), _LONG_WAIT)
        if not self._can_factorise(self._one_solve, budget):
            return None
        self._iterations_per_solve = max(iterations, _TOO_MANY)
        return DIRECT

    def before_refresh(self, method: str) -> str:
        """Multigrid again, if the last factors were used too little to pay for themselves."""
        last = replace(self._since_setup, setups=1)
        self.analysis = None
        self.deflation.forget_grains()
        self._since_setup = Usage()
        self._in_all.setups += 1
        self._are_factors_useless = False
        if method != DIRECT or not self._forecast or not last.solves or self._iterations_per_solve >= _TOO_MANY:
            return method
        if self._costs.direct(self._forecast, last) <= self._costs.multigrid(self.iterative, self.degree, last):
            return method
        self._in_all = Usage()
        return self.iterative

    def note_no_room(self) -> None:
        """The factors did not fit."""
        self._has_no_room = True

    @property
    def _one_solve(self) -> Usage:
        return Usage(setups=1, solves=1 if self._vectors == 1 else _SOLVES_PER_VECTOR * self._vectors)

    def _cost_of(self, iterations: float) -> float:
        return self._costs.multigrid(self.iterative, self.degree, Usage(iterations=iterations * self._vectors))

    def _can_coarsen_again(self) -> bool:
        """It is asked only once."""
        self._may_coarsen_again = False
        matrix = self._matrix
        return has_room_for_algebraic(matrix.given_mesh, matrix.field.components, matrix.device)

    def _can_factorise(self, usage: Usage, budget: float) -> bool:
        """Whether a direct solver fits, and does this work within the `budget`. If so, it is analysed."""
        if self._has_no_room or self._are_factors_useless:
            return False
        costs = self._costs
        if costs.analysis() > budget:
            return False
        if costs.analysis() + costs.direct(self._forecast or costs.least_forecast, usage) > budget:
            return False

        matrix = self._matrix
        try:
            with matrix.mesh.communicator.together("the analysis for a direct solve"):
                analysis = analysed(matrix.with_form(matrix.form), is_definite=True)
                self._forecast = analysis.direct.forecast()
        except (InputError, MemoryError):
            self.note_no_room()
            return False
        if costs.direct(self._forecast, usage) > budget:
            return False
        self.analysis = analysis
        return True
