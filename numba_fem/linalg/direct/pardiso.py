"""Intel MKL's PARDISO: supernodal factors in the order of a nested dissection, on all of the CPU's threads."""

import ctypes
import weakref
from typing import Any

import numpy as np

from numba_fem.linalg.direct.factors import Forecast, MatrixKind, Pivots, Rates
from numba_fem.linalg.direct.host import HostFactors
from numba_fem.linalg.host_blocks import of_blocks, rows_of
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.device import mkl
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

_TYPES = {MatrixKind.DEFINITE: 2, MatrixKind.INDEFINITE: -2, MatrixKind.UNSYMMETRIC: 11}
_ANALYSE, _FACTORISE, _SOLVE, _RELEASE = 11, 22, 33, -1
_ZERO_PIVOT = -4, -7, -13  # on one thread, it reports a negative pivot as an interruption
_NO_MEMORY = -2, -9

# Places in the array of settings and results, which MKL's manual calls iparm.
_HAS_SETTINGS = 0
_ORDERING = 1
_PERTURBATION = 9
_SCALING = 10
_TRANSPOSE = 11
_MATCHING = 12
_PERTURBED_PIVOTS = 13
_FACTOR_KILOBYTES = 16
_ENTRIES = 17
_MEGAFLOPS = 18
_TWO_BY_TWO_PIVOTS = 20
_REPEATABLE_ON_THREADS = 33
_FROM_ZERO = 34
_BLOCK_WIDTH = 36
_METIS = 2


class Pardiso(HostFactors):
    """A definite matrix goes in as blocks, which makes the analysis three times faster.

    The others go in entry by entry, since only then can it scale them, and match large entries with the diagonal.
    """

    NAME = "PARDISO"
    RATES = Rates(start=0.1, analysis=6e-8, entry=1.5e-8, operation=6e-11, least_solve=1e-4, solve=2e-9)
    BYTES_PER_NONZERO = 30
    BYTES_PER_ENTRY = 8

    def __init__(self, matrix: BlockMatrix, kind: MatrixKind) -> None:
        super().__init__(matrix, kind)
        is_definite = kind is MatrixKind.DEFINITE
        self._block = self._width if is_definite else 1
        self._threads = CPU.thread_count()
        self._handle = np.zeros(64, np.int64)
        weakref.finalize(self, _release, self._handle).atexit = False

        settings = self._settings = np.zeros(64, np.int64)
        settings[[_HAS_SETTINGS, _FROM_ZERO]] = 1
        settings[[_SCALING, _MATCHING, _TWO_BY_TWO_PIVOTS]] = not is_definite
        settings[[_ENTRIES, _MEGAFLOPS]] = -1  # asks for them
        settings[_ORDERING] = _METIS
        settings[_PERTURBATION] = 13  # pivots under 1e-13 are replaced, unless the matrix is definite
        settings[_REPEATABLE_ON_THREADS] = self._threads
        settings[_BLOCK_WIDTH] = self._block if self._block > 1 else 0
        self._arrays = self._stored()
        self._run(_ANALYSE)

        sides = 2 if kind is MatrixKind.UNSYMMETRIC else 1
        self._forecast = Forecast(
            entries=float(settings[_ENTRIES] * self._block**2 // sides),
            operations=1e6 * settings[_MEGAFLOPS] * self._block**3 / sides,
            bytes=1024.0 * settings[_FACTOR_KILOBYTES],
        )

    def forecast(self) -> Forecast:
        return self._forecast

    def refill(self, matrix: BlockMatrix) -> bool:
        if not super().refill(matrix):
            return False
        self._arrays[0][:] = self._stored()[0]
        return True

    def factorise(self) -> Pivots:
        if not self._run(_FACTORISE):
            return Pivots.FAILED
        is_perturbed = self.kind is not MatrixKind.DEFINITE and self._settings[_PERTURBED_PIVOTS] > 0
        return Pivots.PERTURBED if is_perturbed else Pivots.SOUND

    @property
    def entries(self) -> int:
        return int(self._forecast.entries)

    def _substitute(self, b: Floats, transpose: bool) -> Floats:
        x = np.empty_like(b)
        self._settings[_TRANSPOSE] = 2 if transpose and self.kind is MatrixKind.UNSYMMETRIC else 0
        is_solved = self._run(_SOLVE, b, x)
        self._settings[_TRANSPOSE] = 0
        return x if is_solved else np.zeros_like(b)

    def _stored(self) -> tuple[Any, Any, Any]:
        """The values, the row starts and the columns. Of a symmetric matrix, only the upper triangle."""
        matrix = self._matrix if self._block == self._width else self._matrix.tocsr()
        if self.kind is not MatrixKind.UNSYMMETRIC:
            rows = rows_of(matrix)
            upper = np.flatnonzero(matrix.indices >= rows)
            blocks = matrix.data.reshape(-1, self._block, self._block).take(upper, axis=0)
            matrix = of_blocks(blocks, rows[upper], matrix.indices[upper], len(matrix.indptr) - 1)
        return matrix.data.ravel(), matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)

    def _run(self, phase: int, b: Floats | None = None, x: Floats | None = None) -> bool:
        """False if it met a zero pivot."""
        rows = len(self._arrays[1]) - 1
        problem = _TYPES[self.kind], phase, rows, *self._arrays
        with mkl.threads(min(self._threads, CPU.thread_count())) as library:
            error = _pardiso(library, self._handle, problem, self._settings, b, x)
        if error in _NO_MEMORY:
            raise MemoryError
        if error and error not in _ZERO_PIVOT:
            raise InputError(f"PARDISO cannot solve this model here: phase {phase} gave error {error}")
        return not error


def _pardiso(library: ctypes.CDLL, handle: Any, problem: tuple[Any, ...], settings: Any, b: Any, x: Any) -> int:
    """One matrix and one right-hand side, with no given ordering and no messages. Fortran takes all by reference."""
    error = np.zeros(1, np.int64)
    arguments = handle, 1, 1, *problem, None, 1, settings, 0, b, x, error
    library.pardiso_64(*map(_reference, arguments))
    return int(error[0])


def _reference(argument: Any) -> Any:
    if isinstance(argument, int):
        return ctypes.byref(ctypes.c_int64(argument))
    return None if argument is None else ctypes.c_void_p(argument.ctypes.data)


def _release(handle: Any) -> None:
    if handle.any():
        nothing = _TYPES[MatrixKind.DEFINITE], _RELEASE, 0, None, None, None
        with mkl.threads(1) as library:
            _pardiso(library, handle, nothing, np.zeros(64, np.int64), None, None)
            library.MKL_Thread_Free_Buffers()
