"""The diagonal preconditioner."""

import numpy as np

from numba_fem.linalg.operator import Operator
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Late


class Jacobi:
    name = "Jacobi"

    def __init__(self, operator: Operator) -> None:
        vector = Late(operator.shape[0], operator.dtype)
        self._divide = operator.device.bind(_divide, vector.size, operator.device_diagonal(), vector, vector)

    def apply(self, x: Array, out: Array) -> None:
        self._divide((x, out))


@ForEach
def _divide(item: int, diagonal: Array, x: Array, out: Array) -> None:
    index = np.uint64(item)
    out[index] = x[index] / diagonal[index] if diagonal[index] else diagonal[index]  # 0 at a node in no cell
