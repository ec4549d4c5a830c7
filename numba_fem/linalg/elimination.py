"""Solving linear constraints C u = b for some of their DoFs, by Gaussian elimination on the host.

Each round eliminates, all at once, rows that do not have each other's pivots. So chains of any order and length take
few rounds, and a row that others imply comes to nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.host.arrays import Floats, Ints

Mask = NDArray[np.bool_]

_CANCELLED = 1e-6  # of the terms that were summed: files give coefficients and coordinates to about seven digits
_DOUBTFUL = 5e-3  # what is left of a row that others would imply, had its coefficients more than two or three digits
_DOUBTFUL_DIRECTION = 1.2e-2  # the same for a unit vector, each of whose components is rounded to two decimals
_PIVOT = 0.5  # of its row's largest coefficient


class Elimination:
    """`matrix` is SciPy's CSR, and each row's largest coefficient is 1. A coefficient under its row's `floor` is noise.

    `expansion` takes the DoFs that are neither Dirichlet DoFs nor `pivots` to all, with C u = 0.
    `nearly_implied` lists the kept rows of which the others leave little.
    A row `is_direction` if all its coefficients have one unit.
    """

    def __init__(self, matrix: Any, is_dirichlet: Mask, floors: Floats, is_direction: Mask) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self.matrix = matrix
        self.expansion = sparse.diags_array((~is_dirichlet).astype(np.float64), format="csr")
        left = matrix
        numbers = np.arange(matrix.shape[0])
        kept = [numbers[:0]]
        pivots = [numbers[:0]]
        step = self.expansion
        rng = np.random.default_rng(0)
        remains = np.ones(len(numbers))
        while True:
            summed = _largest(abs(left) @ abs(step))
            left = _substituted(left, step, floors[numbers])
            sizes = _largest(left)
            remains[numbers] = np.where(
                is_direction[numbers], sizes, remains[numbers] * sizes / (summed + (summed == 0))
            )
            has_terms = np.diff(left.indptr) > 0
            left = left[has_terms]
            numbers = numbers[has_terms]
            if not len(numbers):
                break
            entries = _pivot_entries(left)
            chosen = _independent(left, left.indices[entries], rng.permutation(len(numbers)))
            step = _substitution(left[chosen], left.indices[entries[chosen]], left.data[entries[chosen]])
            kept.append(numbers[chosen])
            pivots.append(left.indices[entries[chosen]])
            self.expansion = _substituted(self.expansion, step, np.zeros(len(is_dirichlet)))
            left = left[~chosen]
            numbers = numbers[~chosen]
        self.kept = np.concatenate(kept)
        self.pivots = np.concatenate(pivots)
        is_doubtful = remains < np.where(is_direction, _DOUBTFUL_DIRECTION, _DOUBTFUL)
        self.nearly_implied = self.kept[is_doubtful[self.kept]]
        self._factor = splu(matrix[self.kept][:, self.pivots].tocsc()) if len(self.kept) else None

    def at_pivots(self, known: Floats, right_side: Floats) -> Floats:
        """The pivots' values that meet the kept rows, given the `known` Dirichlet values and zeros elsewhere."""
        gaps: Floats = (right_side - self.matrix @ known)[self.kept]
        return self._factor.solve(gaps) if self._factor else gaps

    def multipliers(self, forces: Floats) -> Floats:
        """The Lagrange multipliers: lambda such that C' lambda equals `forces` at the pivots."""
        shares = np.zeros(self.matrix.shape[0])
        if self._factor:
            shares[self.kept] = self._factor.solve(forces[self.pivots], trans="T")
        return shares

    def violated(self, u: Floats, right_side: Floats) -> Ints:
        sizes = self.matrix.astype(np.bool_) @ np.abs(u) + np.abs(right_side)
        return np.flatnonzero(np.abs(self.matrix @ u - right_side) > _CANCELLED * sizes + 1e-12 * np.abs(u).max())


def _largest(rows: Any) -> Floats:
    return np.asarray(abs(rows).max(axis=1).toarray().ravel())


def _substituted(rows: Any, step: Any, floors: Floats) -> Any:
    product = rows @ step
    result = product.multiply(abs(product) > _CANCELLED * (abs(rows) @ abs(step))).tocsr()
    result.data[np.abs(result.data) <= floors.repeat(np.diff(result.indptr))] = 0
    result.eliminate_zeros()
    return result


def _pivot_entries(rows: Any) -> Ints:
    """Of each row's large entries, one whose column is in the fewest rows, so that a master node stays free."""
    sizes = np.abs(rows.data)
    row_of = np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
    is_small = sizes < _PIVOT * np.maximum.reduceat(sizes, rows.indptr[:-1])[row_of]
    return np.lexsort((-sizes, np.bincount(rows.indices)[rows.indices], is_small, row_of))[rows.indptr[:-1]]


def _independent(rows: Any, pivots: Ints, ranks: Ints) -> Mask:
    """The rows that rank above every row that has their pivot, or whose pivot they have."""
    having, pivoting = np.full((2, rows.shape[1]), -1)
    np.maximum.at(having, rows.indices, ranks.repeat(np.diff(rows.indptr)))
    np.maximum.at(pivoting, pivots, ranks)
    return np.asarray(
        (having[pivots] == ranks) & (np.maximum.reduceat(pivoting[rows.indices], rows.indptr[:-1]) == ranks)
    )


def _substitution(rows: Any, pivots: Ints, coefficients: Floats) -> Any:
    """The identity, with each pivot's row in terms of the others."""
    from scipy import sparse

    entries = rows.tocoo()
    stays = np.delete(np.arange(rows.shape[1]), pivots)
    is_other = entries.col != pivots[entries.row]
    row = entries.row[is_other]
    column = entries.col[is_other]
    values = entries.data[is_other]
    places = np.append(pivots[row], stays), np.append(column, stays)
    return sparse.csr_array((np.append(-values / coefficients[row], np.ones(len(stays))), places), (rows.shape[1],) * 2)
