"""Preconditioned Krylov methods for A x = b that stay on the device.

An iteration is one captured graph. Its scalars live in a small state array on the device, which the host reads only to
see whether to stop.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from numba_fem.linalg.vectors import VectorSpace, copying, entries_of
from numba_fem.runtime.device.base import Launch, Program
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

# Takes the number of iterations so far and the norm of the residual, and returns whether to give up.
Monitor = Callable[[int, float], bool]

RUNNING, REACHED_TARGET, REACHED_LIMIT, BROKE_DOWN, GIVEN_UP = range(5)

# The entries of the state array. A ring with the latest steps follows them.
_RHO, _NEXT_RHO, _SIGMA, _RR, _ALPHA, _MINUS_ALPHA, _BETA, _TARGET, _LIMIT, _COUNT, _STATUS = range(11)
_TR, _TT, _OMEGA, _MINUS_OMEGA, _SCALE, _STEPS = range(11, 17)

_DIVERGED = 1e12
_MOST_UNREAD = 8  # iterations that a GPU is given at once because they seem sure to be needed
_QUICK = 16  # iterations. A longer solve needs watching, since its method may have to change.
_SHORT = 100_000  # entries. An iteration on such vectors takes a GPU little longer than a reading does.


class KrylovSolver:
    """Keeps its work vectors and the graph of one iteration for any number of right-hand sides.

    The operator and the preconditioner must be fit to be captured in a graph. The host reads the state after `batch`
    iterations, or more while the target is far: reading makes a GPU wait, and not reading wastes the rest of a batch.
    With short vectors, a solve that the last one's pace shows to be quick is given at once.
    """

    NAME: str
    VECTORS: int

    def __init__(self, space: VectorSpace, operator: Program, preconditioner: Program, batch: int = 1) -> None:
        self.dtype = space.dtype
        self.attainable = 1e-4 if space.dtype == np.float32 else 1e-14  # below this, only the recurrence gains
        self._space = space
        self._operator = operator
        self._preconditioner = preconditioner
        self._batch = batch
        is_on_gpus = all(space.communicator.allgather(space.device.pick(cpu=False, gpu=True)))
        self._trusts_pace = is_on_gpus and space.communicator.size == 1 and space.size <= _SHORT
        self._longest_batch = max(batch, _MOST_UNREAD) if is_on_gpus else batch
        self._iterations_per_digit = 0.0
        self._state = space.device.empty(_STEPS + 3 * max(self._longest_batch, _QUICK), np.float64)
        self._vectors = [space.empty() for _ in range(self.VECTORS)]  # x, r, p, a product, and any others
        self._starts: dict[np.dtype[Any], Launch] = {}  # by the precision of b
        self.spare = self._vectors[1], self._vectors[3]  # idle between solves; the first may hold the next b
        self.capture()

    def capture(self) -> None:
        """Records an iteration. Call it again when the operator or the preconditioner has other launches."""
        self._iterate = self._space.communicator.capture(self._space.device, self._iteration())

    def solve(
        self, b: Array, scale: float, target: float, limit: int, monitor: Monitor | None = None
    ) -> tuple[Array, int, Floats]:
        """Solves A x = scale * b, which should have norm 1, until the recurrence puts the residual at `target`.

        Returns x, which the next solve overwrites, the reason for stopping, and a row per iteration with the norm of
        the residual after it, alpha and beta.
        """
        device = self._space.device
        state = np.zeros(self._state.size)
        state[_SCALE] = scale
        state[_TARGET] = target
        state[_LIMIT] = limit
        device.overwrite(self._state, state)
        self._start_vectors(b)

        digits = -math.log10(target) if target > 0 else 0.0
        expected = round(self._iterations_per_digit * digits)
        first_batch = expected if expected <= _QUICK else 0
        steps: list[list[float]] = []
        status = RUNNING
        while status == RUNNING:
            likely = min(_fewest_iterations_left(steps, target), self._longest_batch) if steps else first_batch
            needed = min(likely, limit - len(steps))
            for _ in range(max(needed, self._batch)):
                self._iterate()
            state = device.download(self._state)
            ring = state[_STEPS:].reshape(-1, 3).tolist()
            steps += [ring[step % len(ring)] for step in range(len(steps), int(state[_COUNT]))]
            status = int(state[_STATUS])
            if status == RUNNING and monitor and monitor(len(steps), steps[-1][0]):
                status = GIVEN_UP
        if self._trusts_pace and status == REACHED_TARGET and digits > 0:
            self._iterations_per_digit = len(steps) / digits
        return self._vectors[0], status, np.reshape(steps, (-1, 3))

    def _start_vectors(self, b: Array) -> None:
        if b.dtype not in self._starts:
            late = Placeholder(b.size, b.dtype)
            self._starts[b.dtype] = self._space.device.bind(_start, b.size, self._state, late, *self._vectors[:3])
        self._starts[b.dtype]((b,))

    def _scalars(self, *entries: int) -> list[Array]:
        return [self._state[entry : entry + 1] for entry in entries]

    def _iteration(self) -> Callable[[], None]:
        """The launches of one iteration. They must not refer to `self`, or only the collector could free it."""
        raise NotImplementedError


def _fewest_iterations_left(steps: list[list[float]], target: float) -> int:
    """If each gained as much as the best of the last few, and a little more."""
    norms = [1.0, *(step[0] for step in steps[-4:])][-4:]
    if not target > 0:
        return 0
    best_gain = max(1.0, *(before / after for before, after in pairwise(norms)))
    return int(math.log(norms[-1] / target, 1.5 * best_gain))


class ConjugateGradients(KrylovSolver):
    """CG (Hestenes and Stiefel, 1952), for a symmetric positive definite operator A and preconditioner M.

    z = M r,  rho = r'z,  p = z + (rho / last rho) p,  alpha = rho / p'A p,  x += alpha p,  r -= alpha A p
    """

    NAME = "CG"
    VECTORS = 4

    def _iteration(self) -> Callable[[], None]:
        space = self._space
        operator = self._operator
        preconditioner = self._preconditioner
        x, r, p, q = self._vectors
        z = q  # they are never needed at the same time
        next_rho, sigma, rr = self._scalars(_NEXT_RHO, _SIGMA, _RR)
        turn = space.device.bind(_cg_direction, space.runs, space.runs, self._state, z, p)
        advance = space.device.bind(_cg_step, space.runs, space.runs, self._state, p, q, x, r)
        check = space.device.bind(_cg_check, 1, self._state)

        def iterate() -> None:
            preconditioner(r, z)
            space.dot(r, z, next_rho)
            turn()

            operator(p, q)
            space.dot(p, q, sigma)
            advance()

            space.dot(r, r, rr)
            check()

        return iterate


class ConjugateResiduals(KrylovSolver):
    """Conjugate residuals (Stiefel, 1955), for a symmetric A that may be indefinite. Its iterates are those of MINRES.

    z = M r,  rho = z'A z,  p = z + (rho / last rho) p,  alpha = rho / (A p)'M A p,  x += alpha p,  r -= alpha A p
    """

    NAME = "conjugate residuals"
    VECTORS = 6

    def _start_vectors(self, b: Array) -> None:
        super()._start_vectors(b)
        _, r, _, _, z, Ap = self._vectors
        self._space.device.clear(Ap)
        self._preconditioner(r, z)

    def _iteration(self) -> Callable[[], None]:
        space = self._space
        operator = self._operator
        preconditioner = self._preconditioner
        x, r, p, work, z, Ap = self._vectors
        next_rho, sigma, rr = self._scalars(_NEXT_RHO, _SIGMA, _RR)
        alpha, minus_alpha, beta = self._scalars(_ALPHA, _MINUS_ALPHA, _BETA)
        choose_beta = space.device.bind(_residuals_beta, 1, self._state)
        choose_alpha = space.device.bind(_choose_alpha, 1, self._state)
        check_residual = space.device.bind(_check_residual, 1, self._state)

        def iterate() -> None:
            operator(z, work)
            space.dot(z, work, next_rho)
            choose_beta()
            space.scale_and_add(p, beta, z)
            space.scale_and_add(Ap, beta, work)

            preconditioner(Ap, work)
            space.dot(Ap, work, sigma)
            choose_alpha()
            space.add_scaled(x, alpha, p)
            space.add_scaled(r, minus_alpha, Ap)
            space.add_scaled(z, minus_alpha, work)

            space.dot(r, r, rr)
            check_residual()

        return iterate


class BiCgStab(KrylovSolver):
    """BiCGStab (van der Vorst, 1992) with right preconditioning, for an operator A that need not be symmetric.

    rho = r0'r,  p = r + (rho / last rho) (alpha / omega) (p - omega v)
    v = A M p,  alpha = rho / r0'v,  x += alpha M p,  r -= alpha v
    t = A M r,  omega = t'r / t't,   x += omega M r,  r -= omega t
    """

    NAME = "BiCGStab"
    VECTORS = 7

    def _start_vectors(self, b: Array) -> None:
        super()._start_vectors(b)
        _, r, _, _, v, r0, _ = self._vectors
        self._space.device.clear(v)
        copying(self._space.device, r, r0)()

    def _iteration(self) -> Callable[[], None]:
        space = self._space
        operator = self._operator
        preconditioner = self._preconditioner
        x, r, p, t, v, r0, z = self._vectors
        next_rho, sigma, tr, tt, rr = self._scalars(_NEXT_RHO, _SIGMA, _TR, _TT, _RR)
        alpha, minus_alpha, beta, omega, minus_omega = self._scalars(_ALPHA, _MINUS_ALPHA, _BETA, _OMEGA, _MINUS_OMEGA)
        choose_beta = space.device.bind(_bicgstab_beta, 1, self._state)
        choose_alpha = space.device.bind(_choose_alpha, 1, self._state)
        choose_omega = space.device.bind(_bicgstab_omega, 1, self._state)
        check_residual = space.device.bind(_check_residual, 1, self._state)

        def iterate() -> None:
            space.dot(r0, r, next_rho)
            choose_beta()
            space.add_scaled(p, minus_omega, v)
            space.scale_and_add(p, beta, r)

            preconditioner(p, z)
            operator(z, v)
            space.dot(r0, v, sigma)
            choose_alpha()
            space.add_scaled(x, alpha, z)
            space.add_scaled(r, minus_alpha, v)

            preconditioner(r, z)
            operator(z, t)
            space.dot(t, r, tr)
            space.dot(t, t, tt)
            choose_omega()
            space.add_scaled(x, omega, z)
            space.add_scaled(r, minus_omega, t)

            space.dot(r, r, rr)
            check_residual()

        return iterate


@ForEach
def _start(item: int, state: Array, b: Array, x: Array, r: Array, p: Array) -> None:
    index = np.uint64(item)
    r[index] = state[_SCALE] * b[index]
    x[index] = 0
    p[index] = 0


# Once a solve has stopped, these kernels make the rest of its batch take steps of length zero.


@jitable
def _cg_beta(state: Array) -> float:
    return state[_NEXT_RHO] / state[_RHO] if state[_COUNT] and state[_STATUS] == RUNNING else 0.0


@jitable
def _cg_alpha(state: Array) -> float:
    is_positive = state[_SIGMA] > 0 and state[_NEXT_RHO] > 0
    return state[_NEXT_RHO] / state[_SIGMA] if is_positive and state[_STATUS] == RUNNING else 0.0


@ForEach
def _cg_direction(run: int, runs: int, state: Array, z: Array, p: Array) -> None:
    beta = p.dtype.type(_cg_beta(state))
    for entry in entries_of(run, runs, p.size):
        index = np.uint64(entry)
        p[index] = z[index] + beta * p[index]


@ForEach
def _cg_step(run: int, runs: int, state: Array, p: Array, q: Array, x: Array, r: Array) -> None:
    alpha = p.dtype.type(_cg_alpha(state))
    for entry in entries_of(run, runs, p.size):
        index = np.uint64(entry)
        x[index], r[index] = x[index] + alpha * p[index], r[index] - alpha * q[index]


@ForEach
def _cg_check(_: int, state: Array) -> None:
    state[_ALPHA] = _cg_alpha(state)
    state[_BETA] = _cg_beta(state)
    state[_RHO] = state[_NEXT_RHO]
    if state[_STATUS] == RUNNING and not state[_ALPHA] > 0:
        state[_STATUS] = BROKE_DOWN
    _record_step(state)


@ForEach
def _residuals_beta(_: int, state: Array) -> None:
    state[_BETA] = _cg_beta(state)
    state[_RHO] = state[_NEXT_RHO]


@ForEach
def _bicgstab_beta(_: int, state: Array) -> None:
    state[_BETA] = 0
    if state[_COUNT] and state[_STATUS] == RUNNING:
        if state[_OMEGA] == 0:
            state[_STATUS] = BROKE_DOWN
        else:
            state[_BETA] = state[_NEXT_RHO] / state[_RHO] * (state[_ALPHA] / state[_OMEGA])
    state[_RHO] = state[_NEXT_RHO]


@ForEach
def _choose_alpha(_: int, state: Array) -> None:
    if state[_STATUS] == RUNNING and not (abs(state[_SIGMA]) > 0 and abs(state[_RHO]) > 0):
        state[_STATUS] = BROKE_DOWN
    state[_ALPHA] = state[_RHO] / state[_SIGMA] if state[_STATUS] == RUNNING else 0.0
    state[_MINUS_ALPHA] = -state[_ALPHA]


@ForEach
def _bicgstab_omega(_: int, state: Array) -> None:
    """t is zero if the first half of the iteration has solved the system exactly."""
    state[_OMEGA] = state[_TR] / state[_TT] if state[_STATUS] == RUNNING and state[_TT] > 0 else 0.0
    state[_MINUS_OMEGA] = -state[_OMEGA]


@ForEach
def _check_residual(_: int, state: Array) -> None:
    _record_step(state)


@jitable
def _record_step(state: Array) -> None:
    """Notes an iteration's residual and coefficients, and decides whether to stop."""
    if state[_STATUS] == RUNNING:
        norm = math.sqrt(state[_RR])
        step = _STEPS + 3 * int(state[_COUNT]) % (state.size - _STEPS)
        state[step] = norm
        state[step + 1] = state[_ALPHA]
        state[step + 2] = state[_BETA]
        state[_COUNT] += 1
        if norm <= state[_TARGET]:
            state[_STATUS] = REACHED_TARGET
        elif not norm < _DIVERGED:
            state[_STATUS] = BROKE_DOWN
        elif state[_COUNT] >= state[_LIMIT]:
            state[_STATUS] = REACHED_LIMIT
