"""A sparse matrix of small dense blocks (block CSR) on a device."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.block_product import block_product
from numba_fem.linalg.vectors import converted
from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.sorting import find
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import ForEach


class Pattern(NamedTuple):
    """columns[starts[row]:starts[row + 1]] holds the block columns of a block row, in increasing order."""

    starts: Array  # int64: a matrix that fits on one card can pass 2^31 entries
    columns: Array  # uint32


@dataclass(frozen=True)
class BlockMatrix:
    """`values` holds one `height` x `width` block after another, each row by row. `columns` counts blocks."""

    device: Device
    pattern: Pattern
    values: Array
    height: int
    width: int
    columns: int

    @property
    def rows(self) -> int:
        return self.pattern.starts.size - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * self.height, self.columns * self.width

    def astype(self, dtype: np.dtype[Any]) -> "BlockMatrix":
        return replace(self, values=converted(self.device, self.values, dtype))

    def multiplying(self, adding: bool = False) -> Launch:
        """A launch of (x, out) that sets `out` to the product, or adds the product to it."""
        block_shape = self.height, self.width
        return block_product(self.device, *self.pattern, self.values, block_shape, self.columns, adding)

    def program(self) -> Program:
        launch = self.multiplying()
        return lambda x, out: launch((x, out))

    def diagonal(self) -> Array:
        diagonal = self.device.empty(self.shape[0], self.values.dtype)
        self.device.run(_diagonal_entry, diagonal.size, *self.pattern, self.values, self.height, diagonal)
        return diagonal

    def eliminate(self, dofs: Array) -> None:
        """Zeroes, in place, the rows and columns of these distinct `dofs`. The pattern must be symmetric."""
        self.device.run(_clear_row_and_column, dofs.size, dofs, *self.pattern, self.values, self.height)

    def to_bsr(self) -> Any:
        from scipy import sparse

        starts, columns, values = (self.device.download(array) for array in (*self.pattern, self.values))
        index = np.int32 if max(values.size, *self.shape) < 2**31 else np.int64
        blocks = values.reshape(-1, self.height, self.width)
        return sparse.bsr_array((blocks, columns.astype(index), starts.astype(index)), shape=self.shape)

    def to_scipy(self) -> Any:
        CPU.require(self.values.size * (2 * self.values.dtype.itemsize + 8), "a SciPy copy of the matrix")
        return self.to_bsr().tocsr()


@ForEach
def _diagonal_entry(index: int, starts: Array, columns: Array, values: Array, width: int, out: Array) -> None:
    row = index // width
    component = index % width
    block = find(columns, starts[row], starts[row + 1], row)
    out[index] = values[(block * width + component) * width + component] if block >= 0 else 0


@ForEach
def _clear_row_and_column(item: int, dofs: Array, starts: Array, columns: Array, values: Array, width: int) -> None:
    row = dofs[item] // width
    component = dofs[item] % width
    for block in range(starts[row], starts[row + 1]):
        other = int64(columns[block])
        mirror = find(columns, starts[other], starts[other + 1], row)
        for entry in range(width):
            values[(block * width + component) * width + entry] = 0
            values[(mirror * width + entry) * width + component] = 0
