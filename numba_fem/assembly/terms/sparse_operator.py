"""A matrix that has entries at only a few DoFs, as an operator and as a part of larger matrices."""

from typing import Any, Self

import numpy as np

from numba_fem.assembly.term import TermOperator
from numba_fem.linalg.listed_rows import add_row_product
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, Triple, position
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import add_at
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.sorting import find
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array, wide_divide
from numba_fem.runtime.lang.kernel import ForEach, Placeholder


class SparseOperator(TermOperator):
    """`matrix` is SciPy's CSR among the `dofs`."""

    def __init__(
        self, device: Device, dtype: np.dtype[Any], node_count: int, components: int, dofs: Ints, matrix: Any
    ) -> None:
        self.device = device
        self._dtype = dtype
        self._size = node_count * components
        self._components = components
        self._dofs = dofs
        self._matrix = matrix
        self.structure = components
        pattern = (device.upload(indices.astype(np.int64)) for indices in (dofs, matrix.indptr, dofs[matrix.indices]))
        self.arguments = *pattern, device.upload(matrix.data.astype(dtype))

    def launches(self, vector: Placeholder, adding: bool) -> list[Launch]:
        return [self.device.bind(add_row_product, len(self._dofs), *self.arguments, vector, vector)]

    def diagonal(self) -> Array:
        diagonal = self.device.zeros(self._size, self._dtype)
        add_at(self.device, diagonal, self.arguments[0], 1, self.device.upload(self._matrix.diagonal()))
        return diagonal

    def refill(self, other: Self) -> None:
        super().refill(other)
        self._dofs = other._dofs
        self._matrix = other._matrix

    def coarse_rows(self, divisor: float, dirichlet: Array, coarse: Lattice, axes: Axes) -> Rows:
        device = self.device
        width = self._components
        is_free = ~np.isin(self._dofs, device.download(dirichlet))
        P = self._interpolation(coarse, axes).multiply(is_free[:, None])
        entries = (P.T @ (self._matrix / divisor) @ P).tocoo()
        listed = [
            device.upload(array) for array in (entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data)
        ]

        def rows(layers: tuple[int, int]) -> Array:
            first, stop = (stencil.blocks_before(coarse, layer) for layer in layers)
            out = device.zeros((stop - first) * width**2, np.float64)
            device.run(_set_stencil_entry, entries.nnz, *listed, width, coarse.shape, first, out)
            return out

        return rows

    def _interpolation(self, coarse: Lattice, axes: Axes) -> Any:
        """The rows of the trilinear prolongator at these DoFs."""
        from scipy import sparse

        nodes, components = np.divmod(self._dofs, self._components)
        planes = np.unravel_index(nodes, [axis.below.size for axis in axes], order="F")
        coarse_nodes = np.zeros((len(nodes), 1), np.int64)
        weights = np.ones((len(nodes), 1))
        for axis, plane, count in reversed(list(zip(axes, planes, coarse.shape, strict=True))):
            below = self.device.download(axis.below)[plane, None]
            share = self.device.download(axis.share)[plane, None]
            coarse_nodes = np.hstack([coarse_nodes * count + below, coarse_nodes * count + below + (share > 0)])
            weights = np.hstack([weights * (1 - share), weights * share])
        rows = np.arange(len(nodes)).repeat(8)
        columns = coarse_nodes * self._components + components[:, None]
        shape = len(nodes), coarse.nodes * self._components
        return sparse.csr_array((weights.ravel(), (rows, columns.ravel())), shape=shape)


def add_entries(stored: BlockMatrix, dofs: Ints, matrix: Any) -> None:
    """The stored matrix's pattern must have them."""
    device = stored.device
    entries = matrix.tocoo()
    listed = [device.upload(array) for array in (dofs[entries.row], dofs[entries.col], entries.data)]
    device.run(_add_entry, entries.nnz, *listed, stored.height, stored.pattern, stored.values)


@ForEach
def _add_entry(
    item: int, rows: Array, columns: Array, entries: Array, width: int, pattern: Pattern, values: Array
) -> None:
    row, i = wide_divide(rows[item], width)
    column, j = wide_divide(columns[item], width)
    block = find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], column)
    values[(block * width + i) * width + j] += entries[item]


@ForEach
def _set_stencil_entry(
    item: int, rows: Array, columns: Array, entries: Array, width: int, shape: Triple, first: int, out: Array
) -> None:
    row, i = wide_divide(rows[item], width)
    column, j = wide_divide(columns[item], width)
    block = stencil.block_at(position(row, shape[0], shape[1]), position(column, shape[0], shape[1]), shape) - first
    index = (block * width + i) * width + j
    if 0 <= index < out.size:
        out[index] = entries[item]
