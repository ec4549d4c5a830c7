"""Solving to a residual that is recomputed in float64. CG's own recurrence can read 1e-14 while the truth is 1e-3."""

from typing import NamedTuple

from numba_fem.linalg import cg
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.vectors import VectorSpace, combine, take
from numba_fem.runtime.errors import ConvergenceError
from numba_fem.runtime.jit import Array

_FRUITLESS_PASSES = 3  # not one: rounding a good correction to float32 can raise the residual for a pass
_BALANCE_SLACK = 1000  # leaves an even mesh alone: its first residual is about cells-across times its forces
_ROUNDING = 1e-14  # the goal for a body that carries no force, such as one moved rigidly


class Solved(NamedTuple):
    reaction: Array  # K u - f at the held unknowns
    residual: float
    history: list[float]


def refine(
    space: VectorSpace,
    exact: Constrained,
    inner: cg.ConjugateGradients,
    forces: Array,
    u: Array,
    rtol: float,
    limit: int,
) -> Solved:
    """Corrects `u`, which starts as the prescribed values, until |f - K u| on the free unknowns has fallen by `rtol`.

    `space` and `exact` are float64. `inner` may be float32: each pass then gains what that precision allows.
    """
    device, residual = space.device, space.zeros()

    def recompute() -> tuple[Array, float, float]:
        """The reactions, the norm of the residual, and the norm of all forces on the body."""
        exact.whole.program(u, residual)
        carried = space.norm(residual)
        combine(device, 1, residual, -1, forces)
        reaction = take(device, residual, exact.held)
        exact.clear_held(residual)
        return reaction, space.norm(residual), carried

    reaction, first, _ = recompute()
    if first == 0:
        return Solved(reaction, 0.0, [])
    history: list[float] = []
    relative = best = 1.0
    goal, fruitless = rtol, 0
    while True:
        target = max(min(0.9 * goal / relative, 0.25), inner.attainable)
        correction, norms, status = inner.solve(residual, -1 / (relative * first), target, limit - len(history))
        history += [relative * norm for norm in norms]
        combine(device, 1, u, relative * first, correction)
        reaction, norm, carried = recompute()
        relative = norm / first
        best, fruitless = (relative, 0) if relative < best / 2 else (best, fruitless + 1)
        # A value prescribed beside a stiff cell makes `first` dwarf the forces that the body ends up carrying, and
        # `rtol` alone would then be met with the rest of the body unsolved.
        balanced = min(_BALANCE_SLACK * rtol, rtol**0.5) * carried / first
        goal = min(rtol, max(balanced, _ROUNDING))
        stalled, in_float64 = fruitless == _FRUITLESS_PASSES, inner.dtype == space.dtype
        if relative <= goal or (stalled and in_float64 and relative <= rtol):
            return Solved(reaction, relative, history)
        if status == cg.BROKE_DOWN or not relative < float("inf"):
            cause = "the matrix is singular or not positive definite; is a part of the model free to move?"
        elif len(history) >= limit:
            cause = "it reached max_iterations"
        elif stalled:
            remedy = "a larger rtol" if in_float64 else "float64"
            cause = f"rounding in {inner.dtype} allows no smaller residual for this model; use {remedy}"
        else:
            continue
        needed = f"rtol is {rtol:.2g}" if goal == rtol else f"the forces balance only at {goal:.1e}"
        raise ConvergenceError(
            f"no convergence: the relative residual is {relative:.2e} after {len(history):,} iterations, "
            f"and {needed}: {cause}",
            history,
        )
