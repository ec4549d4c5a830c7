"""Solving to a residual that is recomputed in float64. CG's own recurrence can read 1e-14 while the truth is 1e-3."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from numba_fem.linalg import cg
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.vectors import VectorSpace, add_at, add_multiple, copying, take
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach

_FRUITLESS_PASSES = 3  # not one: rounding a good correction to float32 can raise the residual for a pass
_BALANCE_SLACK = 1000  # leaves an even mesh alone: its first residual is about cells-across times its forces
_LOCAL_SLACK = 10
_ROUNDING = 1e-14  # the goal for a body that carries no force, such as one moved rigidly
_NOISE = 10 * 2.0**-53  # of |diag(K) u|: rounding u alone leaves a residual of about a tenth of this
_SETTLED = 1e-7  # of |u|: the largest last correction of an answer at rounding level
_BADLY_CONDITIONED = (
    "the model is too badly conditioned for float64; lower the contrast of its moduli or its slenderness"
)


class BadlyConditioned(ConvergenceError, InputError):
    """No option of the solver helps, so it is a refusal of the model too."""


class Inner(Protocol):
    """What solves for each correction: CG, or a factorisation."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def attainable(self) -> float: ...

    @property
    def spare(self) -> tuple[Array, ...]: ...

    def solve(
        self, b: Array, scale: float, target: float, limit: int, watch: cg.Watcher | None = None
    ) -> cg.Outcome: ...


class Equations(NamedTuple):
    exact: Constrained  # K, in float64
    inner: Inner
    inverse_diagonal: Array  # of K / scale, in any precision; zero at unknowns that are held or in no cell
    scale: float
    softest: float  # about the diagonal that K would have if every cell were the softest one
    fall_back: Callable[[], bool] = lambda: False  # to a safer preconditioner, if there is one


class Solved(NamedTuple):
    reaction: Array  # K u - f at `Constrained.watched`
    residual: float
    at_rounding_level: bool


class Refinement:
    """Corrects `u`, which starts as the prescribed values. `loads` is the distinct indices of f, and its values.

    The inner solver may be float32: each pass then gains what that precision allows. `history` is extended.
    """

    def __init__(self, equations: Equations, loads: tuple[Array, Array], u: Array, history: list[float]) -> None:
        whole = equations.exact.whole
        inner = equations.inner
        self._equations = equations
        self._loads = loads
        self._u = u
        self._history = history
        self._space = space = VectorSpace(whole.device, u.size, whole.dtype, whole.communicator)
        self._residual, self._work = inner.spare if inner.dtype == space.dtype else (space.empty(), space.empty())

    def run(self, rtol: float, limit: int, watch: cg.Watcher) -> Solved | None:
        """None if `watch` gives up."""
        space = self._space
        inner = self._equations.inner
        history = self._history
        reaction, first, _ = self._recompute()
        if first == 0:
            return Solved(reaction, 0.0, False)
        relative = least = least_change = 1.0
        shortfall, fruitless = rtol, 0  # the factor that the residual has yet to fall by
        deepest = math.inf  # of the residual by CG's recurrence, which goes on below rounding level
        while True:
            target = max(min(0.9 * shortfall, 1e-3 if fruitless else 0.25), inner.attainable)
            status, change = self._correct(relative, first, target, limit, watch)
            if status == cg.GIVEN_UP:
                return None
            if status == cg.REACHED_TARGET:
                deepest = min(deepest, target * relative * first)
            reaction, norm, carried = self._recompute()
            relative = norm / first
            size = space.norm(self._u) or math.nan
            if math.isnan(history[-1] if history else 0):
                history[-1] = relative
            # `rtol` alone can leave three things unsolved. A value prescribed beside a stiff cell makes `first` dwarf
            # the forces that the body ends up carrying. A soft region adds next to nothing to the residual. And so
            # does a stiff part that is out of place, if only soft cells hold it.
            goal = min(rtol, max(min(_BALANCE_SLACK * rtol, rtol**0.5) * carried / first, _ROUNDING))
            allowed_move = size * max(_LOCAL_SLACK * rtol, _ROUNDING)
            local = self._weighted_norm(self._residual, -1) / allowed_move
            harmless = allowed_move * self._equations.softest
            if relative <= goal and local <= 1 and norm <= harmless:
                return Solved(reaction, relative, False)
            change = change / size
            noise = _NOISE * self._weighted_norm(self._u, 1)
            is_settled = status == cg.REACHED_TARGET and change <= _SETTLED and local <= 1 and deepest <= harmless
            if is_settled and relative > least / 2 and norm <= noise:
                return Solved(reaction, relative, relative > rtol)
            # Rounding can break CG down after it has gained much. Another pass then goes on from there.
            has_broken_down = not relative < (least / 2 if status == cg.BROKE_DOWN else math.inf)
            fruitless = 0 if relative < least / 2 or change < least_change / 2 else fruitless + 1
            least = min(least, relative)
            least_change = min(least_change, change)
            wanted = max(harmless, noise) if deepest <= harmless else harmless
            shortfall = 1 / max(relative / goal, local, norm / (wanted or math.nan))
            if cause := self._cause_to_stop(has_broken_down, limit, fruitless):
                needed = "a soft region is not yet in balance" if relative <= rtol else f"rtol is {rtol:.2g}"
                raise (BadlyConditioned if cause == _BADLY_CONDITIONED else ConvergenceError)(
                    f"no convergence: the relative residual is {relative:.2e} after {len(history):,} iterations, "
                    f"and {needed}: {cause}",
                    history,
                )

    def reduce(self, goal: Callable[[float, float], float], limit: int, watch: cg.Watcher) -> Solved:
        """From any `u`, until the residual's norm is goal(its first norm, the norm of K u), with no further tests.

        It stops at rounding level, and never iterates on noise, so K may be singular.
        """
        first = 0.0
        least = math.inf
        fruitless = 0
        status = cg.RUNNING
        while True:
            reaction, norm, carried = self._recompute()
            first = first or norm
            wanted = asked = goal(first, carried)
            if norm <= wanted or norm <= (wanted := max(asked, _NOISE * (carried + self._weighted_norm(self._u, 1)))):
                return Solved(reaction, norm / first if self._history else 0.0, norm > asked)
            has_broken_down = not norm < (least / 2 if status == cg.BROKE_DOWN else math.inf)
            least, fruitless = min(least, norm), 0 if norm < least / 2 else fruitless + 1
            if cause := self._cause_to_stop(has_broken_down, limit, fruitless):
                raise ConvergenceError(
                    f"no convergence: the residual is {norm / wanted:.3g} times too large after "
                    f"{len(self._history):,} iterations: {cause}",
                    self._history,
                )
            target = max(min(0.9 * wanted / norm, 0.25), self._equations.inner.attainable)
            status, _ = self._correct(norm / first, first, target, limit, watch)
            if status == cg.BROKE_DOWN and self._equations.fall_back():
                least = math.inf
                status = cg.RUNNING

    def imbalance(self) -> float:
        """u . (K u - f), for the u that `reduce` left."""
        return self._space.inner(self._u, self._residual)

    def _recompute(self) -> tuple[Array, float, float]:
        """The reactions, the norm of the residual, and the norm of all forces on the body."""
        space = self._space
        exact = self._equations.exact
        residual = self._residual
        exact.whole.program(self._u, residual)
        carried = space.norm(residual)
        add_at(space.device, residual, self._loads[0], -1, self._loads[1])
        reaction = take(space.device, residual, exact.watched)
        exact.restrict(residual)
        return reaction, space.norm(residual), carried

    def _correct(
        self, relative: float, first: float, target: float, limit: int, watch: cg.Watcher
    ) -> tuple[int, float]:
        """Why the inner solver stopped, and the norm of its correction."""
        space = self._space
        norm = relative * first
        done = len(self._history)
        correction, status, steps = self._equations.inner.solve(
            self._residual, -1 / norm, target, limit - done, lambda count, left: watch(done + count, relative * left)
        )
        self._history += (relative * steps[:, 0]).tolist()
        copying(space.device, correction, self._work, norm)()  # which is float64, as `exact` needs
        self._equations.exact.expand(self._work)
        add_multiple(space.device, self._u, 1, self._work)
        return status, space.norm(self._work)

    def _weighted_norm(self, vector: Array, power: int) -> float:
        """Of diag(K) ** power * vector, on the free unknowns."""
        inverse = self._equations.inverse_diagonal
        scale = self._equations.scale
        self._space.device.run(_weigh, vector.size, vector, inverse, np.float64(scale), power, self._work)
        return self._space.norm(self._work)

    def _cause_to_stop(self, has_broken_down: bool, limit: int, fruitless: int) -> str | None:
        is_single = self._equations.inner.dtype == np.float32
        remedy = "; float64 may help" if is_single else ""
        if has_broken_down:
            return "the matrix is not positive definite, or is singular as far as rounding can tell" + remedy
        if len(self._history) >= limit:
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
