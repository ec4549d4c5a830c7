"""The dense solve on the coarsest level: A^-1 = W'W, where W is the inverse of A's Cholesky factor.

Coarse functions can depend on one another where supports or a thin part leave few fine unknowns under them. So the
diagonal is shifted a little, which keeps the elimination stable without pivoting. Each row w of W has w'A w = 1, and a
row whose Rayleigh quotient 1 / w'w is at rounding level is dropped, since it would magnify the cycle's rounding.
"""

from typing import Any

import numpy as np

from numba_fem.linalg.dense_elimination import DenseElimination, folded
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import copying
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Placeholder
from numba_fem.runtime.lang.reductions import added
from numba_fem.runtime.lang.vec import total

# The least Rayleigh quotient that is kept, for a matrix whose diagonal is scaled to 1.
_LEAST_QUOTIENT = {4: 2e-14, 8: 2e-15}  # by the size of the cycle's reals
_LEAST_WHEN_SINGULAR = 1e-12  # a free motion's quotient is the rounding of all the products that led here
_SHIFT = 0.25  # of the least quotient

_GROUP = 16
_THREADS = _GROUP**2  # that share a row on a GPU


class DenseInverse:
    """The inverse of a symmetric `matrix`, in float64, for vectors of `dtype`. It is zero on dependent unknowns.

    A node's unknowns after its first `components` are rotations, and then curvatures or strains.
    """

    def __init__(self, matrix: BlockMatrix, components: int, dtype: np.dtype[Any], is_singular: bool = False) -> None:
        device = matrix.device
        self.matrix = matrix
        self.size = matrix.shape[0]
        self._components = components
        self._least = np.float64(_LEAST_WHEN_SINGULAR if is_singular else _LEAST_QUOTIENT[dtype.itemsize])
        self._kept_elimination: DenseElimination | None = None
        self._device = device
        elimination = self._elimination()
        self._order = elimination.order
        self._triangles = self._triangles_by(elimination)

        vector = Placeholder(self.size, dtype)
        between = device.empty(self.size, np.float64)
        self._times_w = self._triangular_product(vector, between, is_upper=False)
        self._times_transpose = self._triangular_product(between, vector, is_upper=True)

    def take_values(self, other: "DenseInverse") -> None:
        """Copies another inverse of the same size into this one, so that a captured graph stays valid."""
        self.matrix = other.matrix
        copying(self._device, other._triangles, self._triangles)()

    def refill(self, matrix: BlockMatrix) -> None:
        """Inverts another matrix of the same size. It keeps two more dense arrays, and the elimination as a graph."""
        if self._kept_elimination is None:
            self._kept_elimination = self._elimination()
            self._kept_elimination.run = self._device.capture(self._kept_elimination.run)
        self.matrix = matrix
        copying(self._device, self._triangles_by(self._kept_elimination), self._triangles)()

    def apply(self, x: Array, out: Array) -> None:
        self._times_w((x,))
        self._times_transpose((out,))

    def _elimination(self) -> DenseElimination:
        return DenseElimination(self._device, self.size, floor=_SHIFT * self._least / 4)

    def _triangles_by(self, elimination: DenseElimination) -> Array:
        """W in the lower triangle and W' in the upper one. The result is the elimination's work array."""
        device = self._device
        matrix = self.matrix
        order = elimination.order
        scales = device.empty(self.size, np.float64)
        device.run(_choose_scale, self.size, matrix.diagonal(), matrix.width, self._components, scales)
        device.clear(elimination.work)
        blocks = matrix.pattern, matrix.values, matrix.width
        device.run(_scale_row, self.size, *blocks, scales, np.float64(_SHIFT * self._least), order, elimination.work)
        elimination.run()
        device.run(_unscale_row, self.size, elimination.panels, scales, self._least, order, elimination.work)
        return elimination.work

    def _triangular_product(self, x: Array, out: Array, is_upper: bool) -> Launch:
        kernel: Any = self._device.pick(cpu=_row_on_cpu, gpu=_row_on_gpu)
        return self._device.bind(kernel, self.size, self._triangles, self._order, int(is_upper), x, out)


@ForEach
def _choose_scale(row: int, diagonal: Array, width: int, components: int, scales: Array) -> None:
    """A row is scaled by the stiffest of its node's unknowns, since its own diagonal may be mere rounding.

    Rotations have other units, so they do not count for the translations, and so on.
    """
    place = row % width
    largest = 0.0
    for other in range(min(place - place % components + components, width)):
        largest = max(largest, diagonal[row - place + other])
    scales[row] = largest**-0.5 if largest > 1e-60 else 0.0


@ForEach
def _scale_row(
    row: int, pattern: Pattern, values: Array, width: int, scales: Array, shift: float, order: int, dense: Array
) -> None:
    node = row // width
    for block in range(pattern.starts[node], pattern.starts[node + 1]):
        for component in range(width):
            column = int64(pattern.columns[block]) * width + component
            value = values[(block * width + row % width) * width + component]
            dense[row * order + column] = value * scales[row] * scales[column]
    dense[row * order + row] += shift


@ForEach
def _unscale_row(row: int, panels: Array, scales: Array, least_quotient: float, order: int, triangles: Array) -> None:
    w = tail(panels, row * order)
    squares = 0.0
    for column in range(row + 1):
        squares += load(w, column, 1)[0] ** 2
    is_kept = squares * least_quotient < 1
    for column in range(row + 1):
        entry = load(w, column, 1)[0] * load(scales, column, 1)[0] if is_kept else 0.0
        triangles[np.uint64(row * order + column)] = entry
        triangles[np.uint64(column * order + row)] = entry


@CpuForEach
def _row_on_cpu(item: int, triangles: Array, order: int, is_upper: int, x: Array, out: Array) -> None:
    row = folded(item, x.size)
    result = 0.0
    for column in range(row if is_upper else 0, x.size if is_upper else row + 1):
        result = added(result, load(triangles, row * order + column, 1)[0] * load(x, column, 1)[0])
    out[row] = result


@cuda.jit
def _triangle_row(triangles: Array, order: int, is_upper: int, x: Array, out: Array) -> None:
    sums = cuda.shared.array(_THREADS, np.float64)
    sums_of_groups = cuda.shared.array(_GROUP, np.float64)
    thread = cuda.threadIdx.x
    row = int64(cuda.blockIdx.x)
    result = 0.0
    for column in range(thread + (row if is_upper else 0), x.size if is_upper else row + 1, _THREADS):
        result += load(triangles, row * order + column, 1)[0] * load(x, column, 1)[0]
    sums[thread] = result
    cuda.syncthreads()
    if thread < _GROUP:
        result = 0.0
        for other in range(_GROUP):
            result += sums[other * _GROUP + thread]
        sums_of_groups[thread] = result
    cuda.syncthreads()
    if thread == 0:
        out[row] = total(load(sums_of_groups, 0, _GROUP))


_row_on_gpu = Blocks(_triangle_row, (_THREADS,))
