"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), resident on the device."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.vectors import VectorSpace, copying
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach


class Outcome(NamedTuple):
    x: Array  # the next solve overwrites it
    status: int
    steps: NDArray[np.float64]  # a row an iteration: the norm of the residual after it, its alpha and its beta


Watcher = Callable[[int, float], bool]  # from the iterations so far and the norm of the residual: whether to give up

# The entries of the state array. The steps since the host last looked follow them.
_RZ, _NEXT_RZ, _PQ, _RR, _ALPHA, _MINUS_ALPHA, _BETA, _TARGET, _LIMIT, _COUNT, _STATUS, _STEPS = range(12)
RUNNING, REACHED_TARGET, REACHED_LIMIT, BROKE_DOWN, GIVEN_UP = range(5)

_DIVERGED = 1e12


class ConjugateGradients:
    """Keeps its work vectors and the graph of one iteration for any number of right-hand sides.

    The operator and the preconditioner must be symmetric, positive definite, and fit to be captured in a graph.
    The host looks at the state every `batch` iterations. Looking makes a GPU wait; not looking wastes the rest of
    the last batch.
    """

    VECTORS = 4

    def __init__(self, space: VectorSpace, operator: Program, preconditioner: Program, batch: int = 1) -> None:
        device = space.device
        self._space = space
        self.dtype = space.dtype
        self._batch = batch
        self.attainable = 1e-4 if space.dtype == np.float32 else 1e-14  # past this, only the recurrence gains
        self._state = device.empty(_STEPS + 3 * batch, np.float64)
        self._vectors = _, r, _, q = [space.empty() for _ in range(self.VECTORS)]
        self.spare = r, q  # free between solves; the first may hold the next right-hand side
        self._programs = operator, preconditioner
        self.capture()

    def capture(self) -> None:
        """Call it again when the launches of the operator or of the preconditioner have changed."""
        operator, preconditioner = self._programs
        space = self._space
        device = self._space.device
        state = self._state
        x, r, p, q = self._vectors
        z = q  # one is dead before the other is born
        next_rz, pq, rr, alpha, minus_alpha, beta = (state[entry : entry + 1] for entry in range(_NEXT_RZ, _TARGET))
        choose_direction, choose_step, judge = (
            device.bind(k, 1, state) for k in (_choose_direction, _choose_step, _judge)
        )

        def iterate() -> None:
            preconditioner(r, z)
            space.dot(r, z, next_rz)
            choose_direction()
            space.scale_and_add(p, beta, z)
            operator(p, q)
            space.dot(p, q, pq)
            choose_step()
            space.add_scaled(x, alpha, p)
            space.add_scaled(r, minus_alpha, q)
            space.dot(r, r, rr)
            judge()

        self._iterate = space.communicator.capture(device, iterate)

    def solve(self, b: Array, scale: float, target: float, limit: int, watch: Watcher | None = None) -> Outcome:
        """Solves A x = scale * b, which should have norm 1, until the recurrence says that the residual is `target`."""
        device = self._space.device
        x, r, p, _ = self._vectors
        device.clear(x)
        device.clear(p)
        copying(device, b, r, scale)()
        device.run(_start, 1, self._state, np.float64(target), limit)
        steps: list[list[float]] = []
        while True:
            for _ in range(self._batch):
                self._iterate()
            state = device.download(self._state)
            steps += state[_STEPS:].reshape(-1, 3)[: int(state[_COUNT]) - len(steps)].tolist()
            status = int(state[_STATUS])
            if status == RUNNING and watch and watch(len(steps), steps[-1][0]):
                status = GIVEN_UP
            if status != RUNNING:
                return Outcome(x, status, np.reshape(steps, (-1, 3)))


@ForEach
def _start(_: int, state: Array, target: float, limit: int) -> None:
    for entry in range(state.size):
        state[entry] = 0
    state[_TARGET] = target
    state[_LIMIT] = limit


@ForEach
def _choose_direction(_: int, state: Array) -> None:
    state[_BETA] = state[_NEXT_RZ] / state[_RZ] if state[_COUNT] and state[_STATUS] == RUNNING else 0.0
    state[_RZ] = state[_NEXT_RZ]


@ForEach
def _choose_step(_: int, state: Array) -> None:
    """Once the solve has stopped, the rest of a batch takes steps of length zero."""
    if state[_STATUS] == RUNNING and not (state[_PQ] > 0 and state[_RZ] > 0):
        state[_STATUS] = BROKE_DOWN
    state[_ALPHA] = state[_RZ] / state[_PQ] if state[_STATUS] == RUNNING else 0.0
    state[_MINUS_ALPHA] = -state[_ALPHA]


@ForEach
def _judge(_: int, state: Array) -> None:
    if state[_STATUS] == RUNNING:
        norm = math.sqrt(state[_RR])
        step = _STEPS + 3 * int(state[_COUNT]) % (state.size - _STEPS)
        state[step], state[step + 1], state[step + 2] = norm, state[_ALPHA], state[_BETA]
        state[_COUNT] += 1
        if norm <= state[_TARGET]:
            state[_STATUS] = REACHED_TARGET
        elif not norm < _DIVERGED:
            state[_STATUS] = BROKE_DOWN
        elif state[_COUNT] >= state[_LIMIT]:
            state[_STATUS] = REACHED_LIMIT
