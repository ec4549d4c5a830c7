"""The dense solve on the coarsest level.

The inverse is built on the device by Gauss-Jordan sweeps, largest pivot first. LAPACK is not used: its threads go on
spinning after a call, and slow down everything else on the host for longer than a whole solve takes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import atomic_max
from numba_fem.runtime.lang.jit import Array, divide, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

# Of a scaled diagonal. Coarse functions can depend on one another where supports or a thin part leave few fine unknowns
# under them. A pivot below this is taken for such a dependence: inverting it would magnify the cycle's rounding.
_SMALLEST_PIVOT = {4: 1e-12, 8: 2e-15}  # by the size of a real
_SMALLEST_WHEN_SINGULAR = 1e-10  # a free motion's pivot is the rounding of all the products that led here
_INDEX_BITS = 11  # a pivot is packed in an integer: its value above its index
MOST_DENSE_UNKNOWNS = 1 << _INDEX_BITS


class DenseInverse:
    """The inverse of a symmetric `matrix`, in float64, for vectors of `dtype`. It is zero on dependent unknowns.

    A node's unknowns after its first `components` are rotations.
    """

    def __init__(self, matrix: BlockMatrix, components: int, dtype: np.dtype[Any], is_singular: bool = False) -> None:
        device = matrix.device
        self.matrix = matrix
        self.size = matrix.shape[0]
        self._components = components
        self._smallest = np.float64(_SMALLEST_WHEN_SINGULAR if is_singular else _SMALLEST_PIVOT[dtype.itemsize])
        self._kept_sweeps: _Sweeps | None = None
        self._device = device
        self._inverse = _Sweeps(device, self.size, self._smallest).inverse_of(matrix, components)
        threads_per_row = device.pick(cpu=1, gpu=32)
        vector = Placeholder(self.size, dtype)
        parts = device.empty(self.size * threads_per_row, np.float64)
        self._multiply = device.bind(_part_of_row, parts.size, self._inverse, threads_per_row, parts, vector)
        self._sum = device.bind(_sum_of_parts, self.size, threads_per_row, parts, vector)

    def take_values(self, other: "DenseInverse") -> None:
        """Copies another inverse of the same size into this one, so that a captured graph stays valid."""
        self.matrix = other.matrix
        copying(self._device, other._inverse, self._inverse)()

    def refill(self, matrix: BlockMatrix) -> None:
        """Inverts another matrix of the same size. It keeps two more dense arrays, and the sweeps as a graph."""
        if self._kept_sweeps is None:
            self._kept_sweeps = _Sweeps(self._device, self.size, self._smallest)
            self._kept_sweeps.run = self._device.capture(self._kept_sweeps.run)
        self.matrix = matrix
        copying(self._device, self._kept_sweeps.inverse_of(matrix, self._components), self._inverse)()

    def apply(self, x: Array, out: Array) -> None:
        self._multiply((x,))
        self._sum((out,))


class _Sweeps:
    """The work arrays of an inversion, and its launches: one for each pivot."""

    def __init__(self, device: Device, size: int, smallest: float) -> None:
        self._smallest = smallest
        self._dense = dense = device.empty(size * size, np.float64), device.empty(size * size, np.float64)
        self._pivots = pivots = device.empty(size + 1, np.int64)
        square = Placeholder(size * size, dense[0].dtype)
        pieces = device.pick(cpu=1, gpu=max(size // 2, 1))  # of a row
        sweep = device.bind(_sweep, size * pieces, size, pieces, smallest, square, square, Placeholder(2, pivots.dtype))

        def run() -> None:
            for step in range(size):
                sweep((dense[step % 2], dense[1 - step % 2], pivots[step:]))

        self.run: Callable[[], None] = run

    def inverse_of(self, matrix: BlockMatrix, components: int) -> Array:
        """The result is one of the work arrays."""
        device = matrix.device
        size = matrix.shape[0]
        scales = device.empty(size, np.float64)
        device.run(_choose_scale, size, matrix.diagonal(), matrix.width, components, scales)
        device.clear(self._dense[0])
        device.clear(self._pivots)
        blocks = matrix.pattern, matrix.values, matrix.width
        device.run(_scale_row, size, *blocks, scales, self._smallest, self._dense[0], self._pivots)
        self.run()
        inverse = self._dense[1 - size % 2]
        device.run(_unscale_entry, inverse.size, self._dense[size % 2], scales, inverse)
        return inverse


@jitable
def _offer(pivots: Array, step: int, value: float, index: int) -> None:
    atomic_max(pivots, step, int64(min(value, 1.5) * 2.0**51) << _INDEX_BITS | index)


@ForEach
def _choose_scale(row: int, diagonal: Array, width: int, components: int, scales: Array) -> None:
    """A row is scaled by the stiffest of its node's unknowns, since its own diagonal may be mere rounding.

    Rotations have other units, so they do not count for the translations.
    """
    first = row - row % width
    largest = 0.0
    for other in range(first, first + (components if row < first + components else width)):
        largest = max(largest, diagonal[other])
    scales[row] = largest**-0.5 if largest > 1e-60 else 0.0


@ForEach
def _scale_row(
    row: int, pattern: Pattern, values: Array, width: int, scales: Array, smallest: float, dense: Array, pivots: Array
) -> None:
    node = row // width
    size = scales.size
    for block in range(pattern.starts[node], pattern.starts[node + 1]):
        for component in range(width):
            column = int64(pattern.columns[block]) * width + component
            value = values[(block * width + row % width) * width + component]
            dense[row * size + column] = value * scales[row] * scales[column]
    if dense[row * size + row] > smallest:
        _offer(pivots, 0, dense[row * size + row], row)


@ForEach
def _sweep(item: int, size: int, pieces: int, smallest: float, before: Array, after: Array, pivots: Array) -> None:
    """Turns the pivot's row and column into those of minus the inverse, whose diagonal is then at most -1."""
    row, piece = divide(item, pieces)
    pivot = pivots[0] & (1 << _INDEX_BITS) - 1
    first = piece * size // pieces
    stop = (piece + 1) * size // pieces
    mine = row * size
    theirs = pivot * size
    inverse = 1 / before[theirs + pivot] if pivots[0] else 0.0
    link = before[theirs + row]
    for column in range(first, stop):  # the order of the products keeps the result symmetric
        after[np.uint64(mine + column)] = (
            before[np.uint64(mine + column)] - link * before[np.uint64(theirs + column)] * inverse
        )
    if pivots[0] and row == pivot:
        for column in range(first, stop):
            after[mine + column] = before[mine + column] * inverse
    if pivots[0] and first <= pivot < stop:
        after[mine + pivot] = -inverse if row == pivot else link * inverse
    if first <= row < stop and after[mine + row] > smallest:
        _offer(pivots, 1, after[mine + row], row)


@ForEach
def _unscale_entry(entry: int, swept: Array, scales: Array, inverse: Array) -> None:
    row, column = divide(entry, scales.size)
    is_kept = max(swept[row * (scales.size + 1)], swept[column * (scales.size + 1)]) < -0.5
    inverse[entry] = -swept[entry] * (scales[row] * scales[column]) if is_kept else 0.0


@ForEach
def _part_of_row(item: int, matrix: Array, threads_per_row: int, parts: Array, x: Array) -> None:
    first = item // threads_per_row * x.size
    total = 0.0
    for column in range(item % threads_per_row, x.size, threads_per_row):
        total += matrix[np.uint64(first + column)] * x[np.uint64(column)]
    parts[item] = total


@ForEach
def _sum_of_parts(row: int, threads_per_row: int, parts: Array, out: Array) -> None:
    total = 0.0
    for thread in range(threads_per_row):
        total += parts[np.uint64(row * threads_per_row + thread)]
    out[row] = total
