"""The dense solve on the last level."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Late

# Of a unit diagonal. Coarse functions can depend on one another where supports or a thin part leave few fine unknowns
# under them. A pivot below this is taken for such a dependence: inverting it would magnify the cycle's rounding.
_SMALLEST_PIVOT = {4: 1e-12, 8: 2e-15}  # by the size of a real


def dense_limit(unknowns: int) -> int:
    """The most unknowns of the last level, so that inverting it is a small part of the set-up."""
    return int(np.clip(0.3 * unknowns**0.5, 400, 2000))


class DenseInverse:
    """Inverted on the host and applied on the device, in float64, to vectors of type `dtype`."""

    def __init__(self, matrix: BlockMatrix, dtype: np.dtype[Any]) -> None:
        device, self.size = matrix.device, matrix.shape[0]
        inverse = device.upload(_inverse(_dense(matrix), _SMALLEST_PIVOT[dtype.itemsize]))
        hands, vector = device.pick(cpu=1, gpu=32), Late(self.size, dtype)
        parts = device.empty(self.size * hands, np.float64)
        self._multiply = device.bind(_part_of_row, parts.size, inverse, hands, parts, vector)
        self._sum = device.bind(_sum_of_parts, self.size, hands, parts, vector)

    def apply(self, x: Array, out: Array) -> None:
        self._multiply((x,))
        self._sum((out,))


def _dense(matrix: BlockMatrix) -> NDArray[np.float64]:
    starts, columns, values = (matrix.device.download(array) for array in (*matrix.pattern, matrix.values))
    dense = np.zeros((matrix.rows, matrix.height, matrix.rows, matrix.height))
    rows = np.repeat(np.arange(matrix.rows), np.diff(starts))
    dense[rows, :, columns, :] = values.reshape(-1, matrix.height, matrix.height)
    return dense.reshape(matrix.shape)


def _inverse(matrix: NDArray[np.float64], smallest_pivot: float) -> NDArray[np.float64]:
    """On the independent unknowns that a pivoted Cholesky factorisation finds, and zero on the rest."""
    from scipy.linalg import lapack

    inverse, diagonal = np.zeros_like(matrix), matrix.diagonal()
    live = np.flatnonzero(diagonal > 1e-50 * np.abs(diagonal).max(initial=0))
    if len(live):
        scale = diagonal[live] ** -0.5
        scaled = matrix[np.ix_(live, live)] * scale * scale[:, None]
        factor, pivots, rank, _ = lapack.dpstrf(scaled, tol=smallest_pivot)
        upper, kept = np.triu(lapack.dpotri(factor[:rank, :rank])[0]), pivots[:rank] - 1
        inverse[np.ix_(live[kept], live[kept])] = (upper + np.triu(upper, 1).T) * scale[kept] * scale[kept, None]
    return inverse


@ForEach
def _part_of_row(item: int, matrix: Array, hands: int, parts: Array, x: Array) -> None:
    first, total = item // hands * x.size, 0.0
    for column in range(item % hands, x.size, hands):
        total += matrix[np.uint64(first + column)] * x[np.uint64(column)]
    parts[item] = total


@ForEach
def _sum_of_parts(row: int, hands: int, parts: Array, out: Array) -> None:
    total = 0.0
    for hand in range(hands):
        total += parts[np.uint64(row * hands + hand)]
    out[row] = total
