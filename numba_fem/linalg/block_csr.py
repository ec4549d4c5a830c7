"""The stored matrix as users see it."""

from typing import Any

from numba_fem.linalg.operator import StoredOperator
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.lang.jit import Array


class BlockCsr(StoredOperator):
    kind = "block CSR"

    def __init__(self, matrix: BlockMatrix) -> None:
        self.matrix = matrix
        self.pattern = matrix.pattern
        self.values = matrix.values
        program = matrix.device.program([matrix.multiplying()])
        super().__init__(matrix.device, matrix.values.dtype, matrix.rows, matrix.height, program)

    def device_diagonal(self) -> Array:
        return self.matrix.diagonal()

    def to_scipy(self) -> Any:
        return self.matrix.to_scipy()
