"""The lowest eigenpairs of A x = lambda M x, by LOBPCG (Knyazev, 2001). Only small matrices reach the host.

The basis is orthonormal in A, and the largest 1 / lambda are sought. So M may be singular or indefinite, only positive
eigenvalues are found, and the stiffest directions of the basis do not round away the softest. The last step's
directions are made orthogonal among the coefficients, as Hetmaniuk and Lehoucq (2006) do.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from numba_fem.linalg.blocks import BlockSpace
from numba_fem.linalg.krylov import Monitor
from numba_fem.linalg.refinement import GivenUp
from numba_fem.linalg.vectors import add_multiple, copying
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.communicator import Numbers
from numba_fem.runtime.errors import ConvergenceError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.host.blas import one_blas_thread
from numba_fem.runtime.lang.jit import Array

T = TypeVar("T")

_DEPENDENT = 1e-13  # the square of the share of a new direction that the basis lacks
_PATIENCE = 20
_RISES = 5
_GOOD_ENOUGH = 1e-3
_NEGATIVE = -1e-2  # a squared length in A, over its size before orthogonalising, that is not from rounding
_SETTLED = 1e-3  # the error at which a Ritz value above the ceiling is taken to stay there


class IndefiniteError(ArithmeticError):
    """There is a vector with x'A x < 0."""


class Pencil(NamedTuple):
    """The two matrices of an eigenproblem, and a preconditioner. All give zeros at the eliminated DoFs."""

    stiffness: Program
    mass: Program
    shift: float  # A, which must be positive definite, is the stiffness plus this times the mass
    precondition: Program  # about the inverse of A / scale
    can_capture: bool  # whether a graph can hold that
    scale: float
    noise: Callable[[int, Array], None]  # fills a vector, from a seed
    is_in_doubt: bool = False  # whether A may be indefinite after all, which is then an `IndefiniteError`


class Wanted(NamedTuple):
    """The `size` lowest eigenvalues, or as many as lie below the `ceiling`.

    A vector's error is in the energy norm, relative to the larger of its eigenvalue and `floor`. After each iteration,
    `watch` is given their number, an upper bound on the last wanted eigenvalue, and the least 1 / lambda seen.
    """

    size: int
    rtol: float
    floor: float = 0.0
    ceiling: float = np.inf
    watch: Callable[[int, float, float], None] | None = None


class Eigenpairs(NamedTuple):
    values: Floats
    vectors: Array  # one after another, each with x'A x = 1
    history: list[float]  # the largest error after each iteration
    at_rounding_level: bool


class Lobpcg:
    """It iterates `width` vectors. Those beyond the wanted ones speed up the last of them, and keep clusters whole."""

    def __init__(self, blocks: BlockSpace, pencil: Pencil, width: int) -> None:
        self._blocks = blocks
        self._pencil = pencil
        self._width = width
        self._basis = blocks.empty(3 * width)  # the Ritz vectors, their last steps, and the new directions
        self._work = blocks.empty(2 * width)
        self._stiffness = self._mass = np.empty((0, 0))  # in the basis
        self._least = 0.0  # of 1 / lambda
        self._residual = blocks.empty(1)
        self._correction = blocks.empty(1)
        work = partial(pencil.precondition, self._residual, self._correction)
        self._precondition = blocks.space.communicator.capture(blocks.device, work) if pencil.can_capture else work

    @staticmethod
    def bytes_needed(size: int, width: int) -> int:
        return 8 * size * (5 * width + 2)

    def run(self, wanted: Wanted, limit: int, monitor: Monitor, history: list[float]) -> Eigenpairs:
        """The iterations are appended to `history`, and those already there count towards the `limit`."""
        count = wanted.size
        rtol = wanted.rtol
        for seed in range(self._width):
            self._pencil.noise(seed + 1, self._blocks.rows(self._basis, seed))
        added = self._width
        active = np.empty(0, np.int64)
        errors = np.full(self._width, np.inf)
        earlier = len(history)
        sums = list[float]()
        while True:
            self._extend(added)
            reciprocals = self._rayleigh_ritz(active)
            found = len(reciprocals)
            errors = errors[:found]
            active = np.flatnonzero((errors > rtol) | (np.arange(found) >= count))
            errors[active] = self._correct(active, reciprocals, wanted)
            if errors[:count].max() <= rtol and len(active) < found:  # those at rest have moved a little too
                active = np.arange(found)
                errors[active] = self._correct(active, reciprocals, wanted)
            added = len(active)

            values = 1 / reciprocals[:count][reciprocals[:count] > 1 / wanted.ceiling]
            history.append(float(errors[:count].max()))
            sums.append(float(values.sum()) if len(values) == count else -float(reciprocals[:count].sum()))
            is_stuck = _is_stuck(history[earlier:], sums)
            has_looked = len(values) == count or len(history) - earlier >= _PATIENCE  # before it gives fewer
            if found >= count and has_looked and (history[-1] <= rtol or is_stuck):
                vectors = self._blocks.rows(self._basis, 0, len(values))
                return Eigenpairs(values=values, vectors=vectors, history=history, at_rounding_level=is_stuck)
            if len(history) >= limit or found < count or not np.isfinite(history[-1]):
                cause = "it reached max_iterations" if len(history) >= limit else "the matrix is too badly conditioned"
                raise ConvergenceError(
                    f"no convergence: the error of the modes is {history[-1]:.2e} after {len(history):,} iterations, "
                    f"and rtol is {rtol:.2g}: {cause}",
                    history,
                )
            if wanted.watch:
                wanted.watch(
                    len(history) - earlier, values[-1] if len(values) == count else wanted.ceiling, self._least
                )
            if monitor(len(history), history[-1]):
                raise GivenUp

    def _products(self, first: int, count: int, with_mass: bool = True) -> tuple[Floats, Floats]:
        """Leaves A and then M times these vectors in `work`, and gives their dot products with the basis up to them."""
        blocks = self._blocks
        pencil = self._pencil
        shift = pencil.shift
        programs = [pencil.stiffness, pencil.mass] if with_mass or shift else [pencil.stiffness]
        for which, program in enumerate(programs):
            for index in range(count):
                program(blocks.rows(self._basis, first + index), blocks.rows(self._work, which * count + index))
        if shift:
            add_multiple(blocks.device, blocks.rows(self._work, 0, count), shift, blocks.rows(self._work, count, count))
        gram = blocks.gram(self._basis, max(first + count, len(self._stiffness)), self._work, (1 + with_mass) * count)
        return gram[:, :count], gram[:, count:]

    def _replace(self, first: int, coefficients: Floats) -> None:
        """Replaces the basis from `first` on by these linear combinations of the whole basis."""
        blocks = self._blocks
        count = coefficients.shape[1]
        blocks.combine(self._basis, coefficients, self._work)
        copying(blocks.device, blocks.rows(self._work, 0, count), blocks.rows(self._basis, first, count))()

    def _agreed(self, compute: Callable[[], T]) -> T:
        """Rank 0's result, since an eigenvector's sign may differ between hosts."""
        with one_blas_thread():
            return self._blocks.space.communicator.allgather(compute())[0]

    def _extend(self, added: int) -> None:
        """Orthonormalises the `added` directions against the basis, and appends those that are independent."""
        kept = len(self._stiffness)
        dots, _ = self._products(len(self._stiffness), added, with_mass=False)

        def orthonormalising() -> Floats | None:
            lengths = np.sqrt(np.abs(dots[kept:].diagonal()))
            scales = np.divide(1, lengths, out=np.zeros(added), where=lengths > 0)
            old = _orthonormal(self._stiffness, _DEPENDENT)
            known = old.T @ dots[:kept] * scales
            rest = dots[kept:] * scales * scales[:, None] - known.T @ known
            if self._pencil.is_in_doubt and np.linalg.eigvalsh(rest).min(initial=0) < _NEGATIVE:
                return None
            return np.vstack([-old @ known, np.diag(scales)]) @ _orthonormal(rest, _DEPENDENT)

        coefficients = self._agreed(orthonormalising)
        if coefficients is None:
            raise IndefiniteError
        if count := coefficients.shape[1]:
            self._replace(kept, coefficients)
            self._stiffness = np.pad(self._stiffness, (0, count))
            self._mass = np.pad(self._mass, (0, count))
            self._measure(kept, count)

    def _measure(self, first: int, count: int) -> None:
        """Fills in the rows and columns of these basis vectors in the projected matrices."""
        for matrix, dots in zip((self._stiffness, self._mass), self._products(first, count), strict=True):
            matrix[:, first : first + count] = dots
            matrix[first : first + count] = dots.T

    def _rayleigh_ritz(self, active: Numbers) -> Floats:
        """Cuts the basis down to the Ritz vectors and the steps of the `active` ones. Returns their 1 / lambda."""
        from scipy import linalg

        def best() -> tuple[Floats, float]:
            frame = _orthonormal(self._stiffness, 1e-4)
            reciprocals, axes = linalg.eigh(frame.T @ self._mass @ frame, check_finite=False)
            ritz = frame @ axes[:, ::-1]
            vectors = ritz[:, : self._width]
            others = ritz[:, self._width :]
            steps = linalg.qr(others.T @ self._stiffness[:, active], mode="economic", check_finite=False)[0]
            return np.hstack([vectors, others @ steps]), reciprocals.min(initial=self._least)

        coefficients, self._least = self._agreed(best)
        self._replace(0, coefficients)
        self._stiffness = coefficients.T @ self._stiffness @ coefficients
        self._mass = coefficients.T @ self._mass @ coefficients
        found = min(self._width, len(self._mass))
        self._measure(0, found)  # anew, so that rounding does not add up
        return (self._mass.diagonal() / self._stiffness.diagonal())[:found]

    def _correct(self, active: Numbers, reciprocals: Floats, wanted: Wanted) -> Floats:
        """Puts the preconditioned residuals after the basis, and gives the errors that they imply."""
        blocks = self._blocks
        device = self._blocks.device
        space = self._blocks.space
        squares = device.empty(len(active), np.float64)
        factor = self._pencil.scale**-0.5
        sizes = np.maximum(np.abs(reciprocals), max(1 / wanted.ceiling, 1e-300))
        for place, index in enumerate(active.tolist()):
            weight = factor / sizes[index]
            copying(device, blocks.rows(self._work, index), self._residual, weight * reciprocals[index])()
            add_multiple(device, self._residual, -weight, blocks.rows(self._work, len(reciprocals) + index))
            self._precondition()
            space.dot(self._residual, self._correction, squares[place : place + 1])
            copying(device, self._correction, blocks.rows(self._basis, len(self._stiffness) + place))()
        errors = np.sqrt(np.abs(device.download(squares)) / np.maximum(1, wanted.floor * sizes[active]))
        is_unwanted = reciprocals[active] * wanted.ceiling <= 1 if np.isfinite(wanted.ceiling) else False
        return np.where(is_unwanted, errors * min(wanted.rtol / _SETTLED, 1), errors)


def _orthonormal(gram: Floats, least: float) -> Floats:
    """Coefficients that orthonormalise vectors with this Gram matrix. Squared lengths under `least` are dropped."""
    from scipy import linalg

    squares, vectors = linalg.eigh((gram + gram.T) / 2, check_finite=False)
    return vectors[:, squares > least] / np.sqrt(squares[squares > least])


def _is_stuck(history: list[float], sums: list[float]) -> bool:
    """Whether rounding has stalled the error. In exact arithmetic, the Ritz values never rise."""
    recent = history[-_PATIENCE:]
    earlier = history[:-_PATIENCE]
    has_stalled = bool(earlier) and min(earlier) <= min(recent) and history[-1] <= _GOOD_ENOUGH
    return has_stalled and int(np.count_nonzero(np.diff(sums[-_PATIENCE:]) >= 0)) >= _RISES
