"""Repeating a solve by each method that a `Switch` prefers, until one attempt reaches its end."""

from collections.abc import Callable
from typing import TypeVar

from numba_fem.linalg.direct.solver import NOT_DEFINITE
from numba_fem.linalg.krylov import Monitor
from numba_fem.linalg.refinement import GivenUp
from numba_fem.runtime.errors import ConvergenceError
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.method import DIRECT
from numba_fem.solvers.switching import Switch

T = TypeVar("T")


def until_solved(
    attempt: Callable[[Monitor, list[float]], T],
    switch: Switch,
    method: str,
    set_up: Callable[[str | None], str],
    rtol: float,
    max_iterations: int | None,
    shown: Progress,
) -> T:
    """Calls `attempt` by the solver's present `method`, and again after each change.

    It must append its residuals to the history, report to the monitor, and raise `GivenUp` if that says so. An attempt
    that reaches `max_iterations` is the last. `set_up` takes a better method or None, and gives the one that is ready.
    """
    better = None if method == DIRECT else switch.before_solve()
    is_hopeless = False
    failed = set[str]()
    history = list[float]()

    def monitor(iterations: int, residual: float) -> bool:
        nonlocal better, is_hopeless
        shown.text = f"numba-fem: iteration {iterations:,}, residual {residual:.1e}, aiming for {rtol:.1e}"
        better = None if method == DIRECT else switch.during_solve(iterations - earlier, residual)
        is_hopeless = better is None and switch.is_hopeless(iterations - earlier, residual)
        return is_hopeless or better is not None

    while True:
        if better:
            shown.text = f"numba-fem: changing to {'a direct solve' if better == DIRECT else better}"
        method = set_up(better)
        earlier = len(history)
        try:
            found = attempt(monitor, history)
        except GivenUp:
            if is_hopeless:
                message = f"no convergence by a factorisation, nor in {len(history):,} iterations: {NOT_DEFINITE}"
                raise ConvergenceError(message, history) from None
        except ConvergenceError:
            if max_iterations and len(history) >= max_iterations:
                raise
            failed.add(method)
            better = switch.after_failure(method, len(history) - earlier)
            if better is None or better in failed:
                raise
        else:
            switch.after_solve(method, len(history) - earlier)
            return found
