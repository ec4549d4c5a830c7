"""Iterative refinement (Wilkinson, 1963): r = K u - f in float64, K d = -r by an inner solver, u += d.

The residual is recomputed because a Krylov method's own recurrence can read 1e-14 while the truth is 1e-3.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numba_fem.linalg import krylov
from numba_fem.linalg.border import BorderedSolver
from numba_fem.linalg.constrained import ConstrainedOperator
from numba_fem.linalg.direct.solver import NOT_DEFINITE, DirectSolver, TransposedSolver
from numba_fem.linalg.vectors import SparseVector, Tally, VectorSpace, add_at, copying
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach

# Takes the first norm of the residual and the norm of K u, and returns the norm that the residual must reach.
Goal = Callable[[float, float], float]
InnerSolver = krylov.KrylovSolver | DirectSolver | TransposedSolver | BorderedSolver

_FRUITLESS_PASSES = 3  # not one: rounding a good correction to float32 can raise the residual for a pass
_BALANCE_SLACK = 1000  # leaves a uniform mesh alone: its first residual is about its forces times the cells across it
_LOCAL_SLACK = 10
_ROUNDING = 1e-14  # the goal for a body that carries no force, such as one that is moved rigidly
_NOISE = 10 * 2.0**-53  # of |diag(K) u|: rounding u alone leaves a residual of about a tenth of this
_SETTLED = 1e-7  # of |u|: the largest last correction of an answer at rounding level
_BADLY_CONDITIONED = (
    "the model is too badly conditioned for float64; lower the contrast of its moduli or its slenderness"
)


class BadlyConditioned(ConvergenceError, InputError):
    """No option of the solver helps, so it is also a refusal of the model."""


class GivenUp(Exception):
    """The monitor has asked to stop."""


class Solved(NamedTuple):
    reactions: Array  # K u - f at `ConstrainedOperator.reaction_dofs`
    residual: float  # the norm of the residual over its first norm
    at_rounding_level: bool
    history: list[float]  # the inner solver's estimate of `residual` after each iteration
    work: float  # f'u
    imbalance: float = math.nan  # u'(K u - f) on the free DoFs, which only `to_goal` measures


class _Norms(NamedTuple):
    """Of the present u."""

    reactions: Array
    residual: float  # its norm
    carried: float  # the norm of K u, which is all forces on the body
    size: float = math.nan  # |u|
    local: float = math.nan  # |diag(K)^-1 r|: how far the residual would move each DoF alone
    work: float = math.nan  # f'u
    correction: float = math.nan  # the norm of the last one


@dataclass
class IterativeRefinement:
    """One solve of K u = f. It corrects `u` in place, and leaves its Dirichlet values as they are.

    The inner solver may work in float32: each pass then gains what that precision allows.
    """

    space: VectorSpace  # in float64
    operator: ConstrainedOperator  # K, in float64
    inner: InnerSolver
    inverse_diagonal: Array  # of K / scale, in any precision; zero at DoFs that are eliminated or in no cell
    scale: float
    f: SparseVector | Array
    u: Array
    max_iterations: int
    monitor: krylov.Monitor | None
    history: list[float]  # which it extends

    def __post_init__(self) -> None:
        self._tally = Tally(self.space)
        if self.inner.dtype == self.space.dtype:
            self._residual, self._work = self.inner.spare
        else:
            self._residual = self.space.empty()
            self._work = self.space.empty()

    def to_tolerance(self, rtol: float, softest_diagonal: float) -> Solved:
        """Refines until the residual has fallen by `rtol`, and every region of the body is in equilibrium.

        `softest_diagonal` is about the diagonal that K would have if every cell were the softest one.
        """
        history = self.history
        now = self._measure_guess()
        first = now.residual
        if first <= self.operator.rounding(now.reactions) < math.inf:
            return self._solved(now, 0.0, at_rounding_level=False)

        relative = least = least_change = 1.0
        shortfall = rtol  # the factor by which the residual has yet to fall
        fruitless = 0
        deepest = math.inf  # the least residual by the recurrence, which goes on below rounding level
        while True:
            target = max(min(0.9 * shortfall, 1e-3 if fruitless else 0.25), self.inner.attainable)
            status = self._correct(relative, first, target)
            if status == krylov.REACHED_TARGET:
                deepest = min(deepest, target * relative * first)
            now = self._measure_corrected()
            norm = now.residual
            relative = norm / first
            size = now.size or math.nan
            if history and math.isnan(history[-1]):  # a direct solver has no estimate
                history[-1] = relative

            # `rtol` alone can leave three things unsolved. A Dirichlet value beside a stiff cell makes `first` dwarf
            # the forces that the body ends up carrying. A soft region adds next to nothing to the residual. And so
            # does a stiff part that is out of place, if only soft cells hold it.
            goal = min(rtol, max(min(_BALANCE_SLACK * rtol, rtol**0.5) * now.carried / first, _ROUNDING))
            allowed_move = size * max(_LOCAL_SLACK * rtol, _ROUNDING)
            local = now.local / allowed_move
            harmless = allowed_move * softest_diagonal
            if relative <= goal and local <= 1 and norm <= harmless:
                return self._solved(now, relative, at_rounding_level=False)

            change = now.correction / size
            noise = _NOISE * self._diagonal_forces()
            is_settled = status == krylov.REACHED_TARGET and change <= _SETTLED and local <= 1 and deepest <= harmless
            is_lost_in_mpcs = noise < norm <= self.operator.rounding(now.reactions)
            if relative > least / 2 and (is_lost_in_mpcs or (is_settled and norm <= noise)):
                return self._solved(now, relative, at_rounding_level=relative > rtol)

            # Rounding can break the inner solver down after it has gained much. Another pass then goes on from there.
            has_broken_down = not relative < (least / 2 if status == krylov.BROKE_DOWN else math.inf)
            fruitless = 0 if relative < least / 2 or change < least_change / 2 else fruitless + 1
            least = min(least, relative)
            least_change = min(least_change, change)
            wanted = max(harmless, noise) if deepest <= harmless else harmless
            shortfall = 1 / max(relative / goal, local, norm / (wanted or math.nan))
            if cause := self._cause_to_stop(has_broken_down, fruitless):
                needed = "a soft region is not yet in balance" if relative <= rtol else f"rtol is {rtol:.2g}"
                error = BadlyConditioned if cause == _BADLY_CONDITIONED else ConvergenceError
                raise error(
                    f"no convergence: the relative residual is {relative:.2e} after {len(history):,} iterations, "
                    f"and {needed}: {cause}",
                    history,
                )

    def to_goal(self, goal: Goal, fall_back: Callable[[], bool]) -> Solved:
        """Refines until the norm of the residual meets `goal`, with no further tests.

        It stops at rounding level and never iterates on noise, so K may be singular. After a breakdown it calls
        `fall_back`, which returns whether it has changed to a safer preconditioner.
        """
        history = self.history
        first = 0.0
        least = math.inf
        fruitless = 0
        status = krylov.RUNNING
        now = self._measure_guess()
        while True:
            norm = now.residual
            first = first or norm
            wanted = asked = goal(first, now.carried)
            if not norm <= asked:
                wanted = max(asked, _NOISE * (now.carried + self._diagonal_forces()))
            if norm <= wanted:
                solved = self._solved(now, norm / first if history else 0.0, at_rounding_level=norm > asked)
                return solved._replace(imbalance=self.space.inner(self.u, self._residual))

            has_broken_down = not norm < (least / 2 if status == krylov.BROKE_DOWN else math.inf)
            fruitless = 0 if norm < least / 2 else fruitless + 1
            least = min(least, norm)
            if cause := self._cause_to_stop(has_broken_down, fruitless):
                raise ConvergenceError(
                    f"no convergence: the residual is {norm / wanted:.3g} times too large after "
                    f"{len(history):,} iterations: {cause}",
                    history,
                )

            target = max(min(0.9 * wanted / norm, 0.25), self.inner.attainable)
            status = self._correct(norm / first, first, target)
            now = self._measure_corrected()
            if status == krylov.BROKE_DOWN and fall_back():
                least = math.inf
                status = krylov.RUNNING

    def _solved(self, now: _Norms, residual: float, at_rounding_level: bool) -> Solved:
        work = now.work
        if math.isnan(work):  # the guess was good enough
            self._tally.add(self._dense_loads(), self.u)
            (work,) = self._tally.read()
        return Solved(
            reactions=now.reactions,
            residual=residual,
            at_rounding_level=at_rounding_level,
            history=self.history,
            work=work,
        )

    def _measure_guess(self) -> _Norms:
        reactions = self._compute_residual()
        carried, residual = map(math.sqrt, self._tally.read())
        return _Norms(reactions=reactions, residual=residual, carried=carried)

    def _measure_corrected(self) -> _Norms:
        """The work vector must still have the correction."""
        tally = self._tally
        tally.add(self._work, self._work)
        reactions = self._compute_residual()
        tally.add(self.u, self.u)
        self._tally_weighted(self._residual, -1)
        tally.add(self._dense_loads(), self.u)
        *squares, work = tally.read()
        correction, carried, residual, size, local = map(math.sqrt, squares)
        return _Norms(
            reactions=reactions,
            residual=residual,
            carried=carried,
            size=size,
            local=local,
            work=work,
            correction=correction,
        )

    def _compute_residual(self) -> Array:
        """Returns the reactions, and tallies the squares of K u and of the residual."""
        device = self.space.device
        residual = self._residual
        self.operator.unconstrained.program(self.u, residual)
        self._tally.add(residual, residual)
        if isinstance(self.f, SparseVector):
            add_at(device, residual, self.f.indices, -1, self.f.values)
        else:
            self.space.add(residual, -1, self.f)
        reactions = self.operator.at_reaction_dofs(residual)
        self.operator.restrict(residual)
        self._tally.add(residual, residual)
        return reactions

    def _correct(self, relative: float, first: float, target: float) -> int:
        """Adds a correction to u, and leaves it in the work vector. Returns why the inner solver stopped."""
        space = self.space
        norm = relative * first
        done = len(self.history)

        def monitor(count: int, left: float) -> bool:
            return self.monitor is not None and self.monitor(done + count, relative * left)

        correction, status, steps = self.inner.solve(
            self._residual, -1 / norm, target, self.max_iterations - done, monitor
        )
        self.history += (relative * steps[:, 0]).tolist()
        if status == krylov.GIVEN_UP:
            raise GivenUp
        copying(space.device, correction, self._work, norm)()  # which is float64, as the operator needs
        self.operator.expand(self._work)
        space.add(self.u, 1, self._work)
        return status

    def _dense_loads(self) -> Array:
        """f, which may be in the work vector."""
        if not isinstance(self.f, SparseVector):
            return self.f
        self.space.device.clear(self._work)
        add_at(self.space.device, self._work, self.f.indices, 1, self.f.values)
        return self._work

    def _diagonal_forces(self) -> float:
        """|diag(K) u| on the free DoFs."""
        self._tally_weighted(self.u, 1)
        return math.sqrt(*self._tally.read())

    def _tally_weighted(self, vector: Array, power: int) -> None:
        """The square of diag(K)^power vector on the free DoFs, for a power of 1 or -1."""
        scale = np.float64(self.scale)
        self.space.device.run(_weigh, vector.size, vector, self.inverse_diagonal, scale, power, self._work)
        self._tally.add(self._work, self._work)

    def _cause_to_stop(self, has_broken_down: bool, fruitless: int) -> str | None:
        is_single = self.inner.dtype == np.float32
        remedy = "; float64 may help" if is_single else ""
        if has_broken_down:
            return NOT_DEFINITE + remedy
        if len(self.history) >= self.max_iterations:
            return "it reached max_iterations" + remedy
        if fruitless < _FRUITLESS_PASSES:
            return None
        if is_single:
            return "rounding in float32 allows no smaller residual for this model; use float64"
        return _BADLY_CONDITIONED


@ForEach
def _weigh(item: int, vector: Array, inverse: Array, scale: float, power: int, out: Array) -> None:
    index = np.uint64(item)
    factor = inverse[index] / scale
    out[index] = vector[index] / factor if power > 0 and factor else vector[index] * factor
