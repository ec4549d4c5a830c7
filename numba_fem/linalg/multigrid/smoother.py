"""Chebyshev smoothing (Adams, Brezina, Hu and Tuminaro, 2003): Jacobi steps whose weights come from its roots."""

import math

import numpy as np

from numba_fem.linalg.cg import ConjugateGradients
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.lang.jit import Array, scrambled
from numba_fem.runtime.lang.kernel import ForEach

_MARGIN = 1.1  # Lanczos estimates the largest eigenvalue from below, and a smoother diverges beyond its range
_RANGE = 10  # the largest eigenvalue that is damped, over the smallest


class Smoother:
    def __init__(self, operator: Program, jacobi: Jacobi, degree: int, communicator: Communicator = ALONE) -> None:
        self.operator = operator
        self.jacobi = jacobi
        self._communicator = communicator
        self.unknowns = sum(communicator.allgather(jacobi.size))
        self._lanczos: _Lanczos | None = None
        self._weights = weights = jacobi.device.empty(degree, jacobi.dtype)
        self._first = jacobi.relaxing(weights[:1], from_zero=True)
        self._steps = [jacobi.relaxing(weights[step : step + 1], from_zero=False) for step in range(degree)]
        self._fit(_Lanczos(operator, jacobi, communicator, self.unknowns))

    def refit(self) -> None:
        """After the values of the operator and of `jacobi` have changed. From now on it keeps four more vectors."""
        self._lanczos = self._lanczos or _Lanczos(self.operator, self.jacobi, self._communicator, self.unknowns)
        self._fit(self._lanczos)

    def _fit(self, lanczos: "_Lanczos") -> None:
        self.largest_eigenvalue, degree = lanczos.largest_eigenvalue(), self._weights.size
        high = _MARGIN * self.largest_eigenvalue
        low = high / _RANGE
        roots = (high + low) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
        self.jacobi.device.overwrite(self._weights, (1 / roots).astype(self.jacobi.dtype))

    def start(self, b: Array, work: Array, x: Array) -> None:
        """Sets x to the result of smoothing from zero."""
        self._first((b, work, x))
        self._relax(self._steps[1:], b, work, x)

    def improve(self, b: Array, work: Array, x: Array) -> None:
        self._relax(self._steps, b, work, x)

    def _relax(self, steps: list[Launch], b: Array, work: Array, x: Array) -> None:
        for step in steps:
            self.operator(x, work)
            step((b, work, x))


class _Lanczos:
    def __init__(self, operator: Program, jacobi: Jacobi, communicator: Communicator, unknowns: int) -> None:
        self._operator = operator
        self._jacobi = jacobi
        self._seed = communicator.rank
        self._scale = unknowns**-0.5
        self._count = max(12, 7 + int(math.log10(unknowns)))  # one stiff cell must show among all
        space = VectorSpace(jacobi.device, jacobi.size, jacobi.dtype, communicator)
        self._cg = ConjugateGradients(space, operator, jacobi.apply, self._count)

    def largest_eigenvalue(self) -> float:
        """Of the Jacobi-scaled operator, from the Lanczos matrix that CG's coefficients spell out."""
        jacobi = self._jacobi
        b, noise = self._cg.spare
        fill_with_noise(jacobi.device, jacobi.inverse, jacobi.width, self._seed, noise)
        self._operator(noise, b)
        steps = self._cg.solve(b, self._scale, 0, self._count).steps
        # Once the residual is rounding noise, the coefficients are too. r'z falls by beta at each step.
        _, alpha, beta = steps[np.minimum.accumulate(np.cumprod([1, *steps[1:, 2]])[: len(steps)]) > 1e-8].T
        if not (len(alpha) and np.isfinite(alpha).all()):  # the matrix is zero or indefinite, and CG will say so
            return 1.0
        diagonal = 1 / alpha + np.append(0, beta[1:] / alpha[:-1])
        return float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(np.sqrt(beta[1:]) / alpha[:-1], -1))[-1])


def fill_with_noise(device: Device, inverse: Array, width: int, seed: int, out: Array) -> None:
    """`inverse` and `width` are a `Jacobi`'s."""
    device.run(_scaled_noise, out.size, inverse, width, seed * 1_000_003, out)


@ForEach
def _scaled_noise(index: int, inverse: Array, width: int, shift: int, noise: Array) -> None:
    """Stiff and soft regions get the same energy, so that the estimate sees both."""
    noise[index] = (scrambled(index + shift) / 2**30 - 0.5) * math.sqrt(abs(inverse[index * width + index % width]))
