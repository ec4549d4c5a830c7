"""A sparse matrix that has entries in only a few rows and columns, so that the host can build it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Placeholder


class ListedRows(NamedTuple):
    rows: NDArray[Any]  # distinct indices of the vector
    columns: NDArray[Any]
    matrix: Any  # SciPy's CSR, between those

    def transposed(self) -> "ListedRows":
        return ListedRows(rows=self.columns, columns=self.rows, matrix=self.matrix.T.tocsr())

    def adding(self, device: Device, vector: Placeholder) -> Launch:
        """A launch of (x, out) that adds the product to `out`. They may be one array, if no column is a row too."""
        rows = device.upload(self.rows.astype(np.int64))
        starts = device.upload(self.matrix.indptr.astype(np.int64))
        columns = device.upload(self.columns[self.matrix.indices].astype(np.int64))
        values = device.upload(self.matrix.data.astype(vector.dtype))
        return device.bind(add_row_product, len(self.rows), rows, starts, columns, values, vector, vector)


@ForEach
def add_row_product(row: int, rows: Array, starts: Array, columns: Array, values: Array, x: Array, out: Array) -> None:
    total = out[rows[row]]
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    out[rows[row]] = total
