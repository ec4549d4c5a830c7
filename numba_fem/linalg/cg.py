"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), resident on the device."""

import math
from typing import Protocol

import numpy as np

from numba_fem.linalg.vectors import VectorSpace, combine
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach


class LinearMap(Protocol):
    """An operator or a preconditioner: symmetric, positive definite, and fit to be captured in a graph."""

    def apply(self, x: Array, out: Array) -> None: ...


# The entries of the state array. The norms of the residuals since the host last looked follow them.
_RZ, _NEXT_RZ, _PQ, _RR, _ALPHA, _MINUS_ALPHA, _BETA, _TARGET, _LIMIT, _COUNT, _STATUS, _NORMS = range(12)
RUNNING, REACHED_TARGET, REACHED_LIMIT, BROKE_DOWN = range(4)

_DIVERGED = 1e12


class ConjugateGradients:
    """Keeps its work vectors and the graph of one iteration for any number of right-hand sides."""

    VECTORS = 5

    def __init__(self, space: VectorSpace, operator: LinearMap, preconditioner: LinearMap) -> None:
        device = space.device
        self._space, self.dtype = space, space.dtype
        self.attainable = 1e-4 if space.dtype == np.float32 else 1e-14  # past this, only the recurrence gains
        self._batch = device.pick(cpu=1, gpu=16)  # iterations between looks at the state, which make a GPU wait
        self._state = state = device.empty(_NORMS + self._batch, np.float64)
        self._vectors = x, r, z, p, q = [space.zeros() for _ in range(self.VECTORS)]
        next_rz, pq, rr, alpha, minus_alpha, beta = (state[entry : entry + 1] for entry in range(_NEXT_RZ, _TARGET))
        choose_direction, choose_step, judge = (
            device.bind(k, 1, state) for k in (_choose_direction, _choose_step, _judge)
        )

        def iterate() -> None:
            preconditioner.apply(r, z)
            space.dot(r, z, next_rz)
            choose_direction()
            space.scale_and_add(p, beta, z)
            operator.apply(p, q)
            space.dot(p, q, pq)
            choose_step()
            space.add_scaled(x, alpha, p)
            space.add_scaled(r, minus_alpha, q)
            space.dot(r, r, rr)
            judge()

        self._iterate = device.capture(iterate)

    def solve(self, b: Array, scale: float, target: float, limit: int) -> tuple[Array, list[float], int]:
        """Solves A x = scale * b, which should have norm 1, until the recurrence says that the residual is `target`.

        Returns x, which the next call overwrites; the residual after each iteration; and why it stopped.
        """
        device, (x, r, *_) = self._space.device, self._vectors
        combine(device, 0, x, 0, b)
        combine(device, 0, r, scale, b)
        device.run(_start, 1, self._state, np.float64(target), limit)
        norms: list[float] = []
        while True:
            for _ in range(self._batch):
                self._iterate()
            state = device.download(self._state)
            norms += state[_NORMS : _NORMS + int(state[_COUNT]) - len(norms)].tolist()
            if state[_STATUS] != RUNNING:
                return x, norms, int(state[_STATUS])


@ForEach
def _start(_: int, state: Array, target: float, limit: int) -> None:
    for entry in range(state.size):
        state[entry] = 0
    state[_TARGET], state[_LIMIT] = target, limit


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
        state[_NORMS + int(state[_COUNT]) % (state.size - _NORMS)] = norm
        state[_COUNT] += 1
        if norm <= state[_TARGET]:
            state[_STATUS] = REACHED_TARGET
        elif not norm < _DIVERGED:
            state[_STATUS] = BROKE_DOWN
        elif state[_COUNT] >= state[_LIMIT]:
            state[_STATUS] = REACHED_LIMIT
