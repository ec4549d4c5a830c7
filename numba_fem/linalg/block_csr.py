"""The stored matrix as an operator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numba_fem.linalg import host_blocks
from numba_fem.linalg.block_product import product_with_columns
from numba_fem.linalg.columns import VECTOR, ColumnLayout
from numba_fem.linalg.operator import DeviceOperator
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import add_multiple
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.lang.jit import Array


class BlockCsr(DeviceOperator):
    """A node has as many `components` as a block has rows, unless they are given."""

    kind = "block CSR"
    pays_to_interleave = True

    def __init__(self, matrix: BlockMatrix, components: int | None = None) -> None:
        self.matrix = matrix
        components = components or matrix.height
        program = matrix.device.program([matrix.multiplying()])
        super().__init__(matrix.device, matrix.values.dtype, matrix.shape[0] // components, components, program)

    def launches(self, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        matrix = self.matrix
        if columns == VECTOR:
            return [matrix.multiplying(adding)]
        launch = product_with_columns(self.device, *matrix.pattern, matrix.values, matrix.height, columns, adding)
        return [launch] if launch else None

    def device_diagonal(self) -> Array:
        return self.matrix.diagonal()

    def to_scipy(self) -> Any:
        return self.matrix.to_scipy()


def stored_sum(multiples: Sequence[tuple[float, BlockCsr]]) -> BlockCsr:
    """The matrices of one mesh share a pattern, and are added on the device. SciPy adds any others."""
    _, first = multiples[0]
    like = first.matrix
    device = like.device
    if all(other.matrix.pattern is like.pattern for _, other in multiples):
        device.require(like.values.nbytes, "a sum or a multiple of stored matrices")
        values = device.zeros(like.values.size, like.values.dtype)
        for factor, other in multiples:
            add_multiple(device, values, factor, other.matrix.values)
        return BlockCsr(replace(like, values=values), first.components)
    side = max(other.matrix.height for _, other in multiples)
    total = sum(factor * other.to_scipy() for factor, other in multiples)
    return BlockCsr(host_blocks.on_device(device, total.tobsr((side, side))), first.components)  # type: ignore[union-attr]
