"""A direct solve on the host: LAPACK's banded Cholesky factorisation, through SciPy."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from numba_fem.linalg import cg
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.blas import one_blas_thread
from numba_fem.runtime.lang.jit import Array

_WORTH_THREADS = 5e10  # floating-point operations


class Direct:
    """Stands in for CG. `matrix` is float64, and its rows and columns of zeros are left out."""

    dtype = np.dtype(np.float64)
    attainable = 0.0

    def __init__(self, matrix: BlockMatrix, scale: float, communicator: Communicator = ALONE) -> None:
        """The system's matrix is `scale` times `matrix`. Rank 0 takes every rank's rows, and does the work."""
        from scipy import sparse

        self._device = matrix.device
        self._scale = scale
        self._communicator = communicator
        self.spare = tuple(matrix.device.empty(matrix.shape[0], self.dtype) for _ in range(2))
        rows = communicator.gather(matrix.to_scipy())
        found = self._factorise(rows[0] if len(rows) == 1 else sparse.vstack(rows, "csr")) if rows else (0, False)
        self.bandwidth, self._failed = communicator.allgather(found)[0]

    def _factorise(self, whole: Any) -> tuple[int, bool]:
        """The bandwidth, and whether it failed."""
        from scipy.linalg import lapack
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        live = np.flatnonzero(whole.diagonal())
        part = whole[live][:, live]
        entries = part.tocoo()
        orders = [np.arange(len(live)), *([reverse_cuthill_mckee(part, symmetric_mode=True)] if len(live) else [])]
        places = [np.argsort(order) for order in orders]
        widths = [int((place[entries.row] - place[entries.col]).max(initial=0)) + 1 for place in places]
        best = int(np.argmin(widths))
        self._unknowns = live[orders[best]]
        bandwidth = widths[best]
        CPU.require(8 * bandwidth * len(live), f"a direct solve for {len(live):,} unknowns")
        rows = places[best][entries.row]
        columns = places[best][entries.col]
        band = np.zeros((bandwidth, len(live)), order="F")
        lower = rows >= columns
        band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
        if not len(live):
            return bandwidth, True
        with one_blas_thread() if band.size * bandwidth < _WORTH_THREADS else nullcontext():
            self._factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        return bandwidth, bool(failed)

    def apply(self, x: Array, out: Array) -> None:
        """As a preconditioner: the inverse of `matrix`. A graph cannot capture it."""
        copying(self._device, self.solve(x, self._scale, 0, 1).x, out)()

    def solve(self, b: Array, scale: float, target: float, limit: int, watch: cg.Watcher | None = None) -> cg.Outcome:
        """As CG's, in one step whose residual is not known."""
        from scipy.linalg import lapack

        if self._failed:
            return cg.Outcome(self._device.zeros(b.size, self.dtype), cg.BROKE_DOWN, np.empty((0, 3)))
        shares = self._communicator.gather(self._device.download(b))
        if shares:
            right = np.concatenate(shares)
            x = np.zeros_like(right)
            x[self._unknowns] = lapack.dpbtrs(self._factor, right[self._unknowns] * scale, lower=True)[0] / self._scale
            shares = np.split(x, np.cumsum([len(share) for share in shares[:-1]], dtype=int))
        return cg.Outcome(
            self._device.upload(self._communicator.scatter(shares)), cg.REACHED_TARGET, np.full((1, 3), np.nan)
        )
