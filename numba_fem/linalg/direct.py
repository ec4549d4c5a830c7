"""A direct solve on the host: LAPACK's banded Cholesky factorisation, through SciPy."""

from contextlib import nullcontext

import numpy as np

from numba_fem.linalg import cg
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.blas import one_blas_thread
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.jit import Array

_WORTH_THREADS = 5e10  # floating-point operations


class Direct:
    """Stands in for CG. `matrix` is float64, and its rows and columns of zeros are left out."""

    dtype, attainable = np.dtype(np.float64), 0.0

    def __init__(self, matrix: BlockMatrix, scale: float) -> None:
        """The system's matrix is `scale` times `matrix`."""
        from scipy.linalg import lapack
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        self._device, self._scale, whole = matrix.device, scale, matrix.to_scipy()
        self.spare = tuple(matrix.device.empty(matrix.shape[0], self.dtype) for _ in range(2))
        live = np.flatnonzero(whole.diagonal())
        part = whole[live][:, live]
        entries = part.tocoo()
        orders = [np.arange(len(live)), *([reverse_cuthill_mckee(part, symmetric_mode=True)] if len(live) else [])]
        places = [np.argsort(order) for order in orders]
        widths = [int((place[entries.row] - place[entries.col]).max(initial=0)) + 1 for place in places]
        best = int(np.argmin(widths))
        self._unknowns, self.bandwidth = live[orders[best]], widths[best]
        CPU.require(8 * self.bandwidth * len(live), f"a direct solve for {len(live):,} unknowns")
        rows, columns = places[best][entries.row], places[best][entries.col]
        band, lower = np.zeros((self.bandwidth, len(live)), order="F"), rows >= columns
        band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
        self._factor, self._failed = band, True
        if len(live):
            with one_blas_thread() if band.size * self.bandwidth < _WORTH_THREADS else nullcontext():
                self._factor, self._failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)

    def solve(self, b: Array, scale: float, target: float, limit: int, watch: cg.Watcher | None = None) -> cg.Outcome:
        """As CG's, in one step whose residual is not known."""
        from scipy.linalg import lapack

        x = np.zeros(b.size)
        if self._failed:
            return cg.Outcome(self._device.upload(x), cg.BROKE_DOWN, np.empty((0, 3)))
        right = self._device.download(b)[self._unknowns] * scale
        x[self._unknowns] = lapack.dpbtrs(self._factor, right, lower=True)[0] / self._scale
        return cg.Outcome(self._device.upload(x), cg.REACHED_TARGET, np.full((1, 3), np.nan))
