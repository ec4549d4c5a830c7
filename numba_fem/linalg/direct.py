"""A direct solve on the host, through SciPy: LAPACK's banded Cholesky factorisation, or SuperLU if unsymmetric."""

from contextlib import nullcontext
from copy import copy
from typing import Any

import numpy as np

from numba_fem.linalg import krylov
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.host.blas import one_blas_thread
from numba_fem.runtime.lang.jit import Array

_WORTH_THREADS = 5e10  # floating-point operations


class DirectSolver:
    """Takes the place of a Krylov solver for A = `scale` * `matrix`. Rank 0 gathers all rows and does the work.

    `matrix` is float64. Its rows and columns of zeros are left out.
    """

    dtype = np.dtype(np.float64)
    attainable = 0.0

    def __init__(
        self, matrix: BlockMatrix, scale: float, communicator: Communicator = ALONE, is_symmetric: bool = True
    ) -> None:
        from scipy import sparse

        self.name = "banded Cholesky" if is_symmetric else "sparse LU"
        self.spare = tuple(matrix.device.empty(matrix.shape[0], self.dtype) for _ in range(2))
        self._device = matrix.device
        self._scale = scale
        self._communicator = communicator
        self._is_symmetric = is_symmetric
        self._is_transposed = False
        self._factor: Any = None

        summary = ""
        if rows := communicator.gather(matrix.to_scipy()):
            whole = rows[0] if len(rows) == 1 else sparse.vstack(rows, "csr")
            summary = self._factorise_cholesky(whole) if is_symmetric else self._factorise_lu(whole)
        self.summary, self._has_failed = communicator.allgather((summary, self._factor is None))[0]

    def transposed(self) -> "DirectSolver":
        """The solver for A', which shares the factors."""
        other = copy(self)
        other._is_transposed = not self._is_transposed
        return other

    def apply(self, x: Array, out: Array) -> None:
        """Applies the inverse of `matrix`, as a preconditioner. A graph cannot capture it."""
        solution, _, _ = self.solve(x, self._scale, target=0, limit=1)
        copying(self._device, solution, out)()

    def solve(
        self, b: Array, scale: float, target: float, limit: int, monitor: krylov.Monitor | None = None
    ) -> tuple[Array, int, Floats]:
        """As `KrylovSolver.solve`, in one step whose residual is not known."""
        device = self._device
        if self._has_failed:
            return device.zeros(b.size, self.dtype), krylov.BROKE_DOWN, np.empty((0, 3))
        shares = self._communicator.gather(device.download(b))
        if shares:
            whole_b = np.concatenate(shares)
            whole_x = np.zeros_like(whole_b)
            whole_x[self._order] = self._substitute(whole_b[self._order] * scale) / self._scale
            shares = np.split(whole_x, np.cumsum([len(share) for share in shares[:-1]], dtype=int))
        x = device.upload(self._communicator.scatter(shares))
        return x, krylov.REACHED_TARGET, np.full((1, 3), np.nan)

    def _factorise_cholesky(self, whole: Any) -> str:
        """It takes the given order or reverse Cuthill-McKee's, whichever has the narrower band."""
        from scipy.linalg import lapack
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        free = np.flatnonzero(whole.diagonal())
        if not len(free):
            return "bandwidth 1"
        reduced = whole[free][:, free]
        entries = reduced.tocoo()
        orders = [np.arange(len(free)), reverse_cuthill_mckee(reduced, symmetric_mode=True)]
        places = [np.argsort(order) for order in orders]
        bandwidths = [int((place[entries.row] - place[entries.col]).max(initial=0)) + 1 for place in places]
        best = int(np.argmin(bandwidths))
        bandwidth = bandwidths[best]
        self._order = free[orders[best]]

        CPU.require(8 * bandwidth * len(free), f"a direct solve for {len(free):,} unknowns")
        rows = places[best][entries.row]
        columns = places[best][entries.col]
        is_lower = rows >= columns
        band = np.zeros((bandwidth, len(free)), order="F")
        band[(rows - columns)[is_lower], columns[is_lower]] = entries.data[is_lower]
        with one_blas_thread() if band.size * bandwidth < _WORTH_THREADS else nullcontext():
            factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if not failed:
            self._factor = factor
        return f"bandwidth {bandwidth:,}"

    def _factorise_lu(self, whole: Any) -> str:
        from scipy.sparse.linalg import splu

        self._order = np.flatnonzero(abs(whole).sum(axis=1))
        try:
            self._factor = splu(whole[self._order][:, self._order].tocsc())
        except RuntimeError:  # which is how SuperLU reports a zero pivot
            return "singular"
        return f"{self._factor.nnz:,} entries in the factors"

    def _substitute(self, b: Floats) -> Floats:
        from scipy.linalg import lapack

        if self._is_symmetric:
            return np.asarray(lapack.dpbtrs(self._factor, b, lower=True)[0])
        return np.asarray(self._factor.solve(b, trans="T" if self._is_transposed else "N"))
