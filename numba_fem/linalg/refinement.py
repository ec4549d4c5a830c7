"""Solving to a residual that is recomputed in float64. CG's own recurrence can read 1e-14 while the truth is 1e-3."""

from typing import NamedTuple

from numba_fem.linalg import cg
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.vectors import VectorSpace, combine, take
from numba_fem.runtime.errors import ConvergenceError
from numba_fem.runtime.jit import Array

_FRUITLESS_PASSES = 3  # not one: rounding a good correction to float32 can raise the residual for a pass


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

    def recompute() -> tuple[Array, float]:
        exact.whole.program(u, residual)
        combine(device, 1, residual, -1, forces)
        reaction = take(device, residual, exact.held)
        exact.clear_held(residual)
        return reaction, space.norm(residual)

    reaction, first = recompute()
    if first == 0:
        return Solved(reaction, 0.0, [])
    history: list[float] = []
    relative = best = 1.0
    fruitless = 0
    while True:
        target = max(min(0.9 * rtol / relative, 0.25), inner.attainable)
        correction, norms, status = inner.solve(residual, -1 / (relative * first), target, limit - len(history))
        history += [relative * norm for norm in norms]
        combine(device, 1, u, relative * first, correction)
        reaction, norm = recompute()
        relative = norm / first
        if relative <= rtol:
            return Solved(reaction, relative, history)
        best, fruitless = (relative, 0) if relative < best / 2 else (best, fruitless + 1)
        if status == cg.BROKE_DOWN or not relative < float("inf"):
            cause = "the matrix is singular or not positive definite; is a part of the model free to move?"
        elif len(history) >= limit:
            cause = "it reached max_iterations"
        elif fruitless == _FRUITLESS_PASSES:
            cause = f"rounding in {inner.dtype} allows no smaller residual for this model"
        else:
            continue
        raise ConvergenceError(
            f"no convergence: the relative residual is {relative:.2e} after {len(history):,} iterations, "
            f"and rtol is {rtol:.2g}: {cause}",
            history,
        )
