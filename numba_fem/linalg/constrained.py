"""Eliminating prescribed and dependent unknowns, symmetrically and without renumbering."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.listed_rows import ListedRows
from numba_fem.linalg.multigrid.galerkin import galerkin, galerkin_layouts
from numba_fem.linalg.operator import Product
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Layout
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Placeholder


class Links(NamedTuple):
    """The map T from the free unknowns to all. It is the identity but in the rows of `dependents`."""

    dependents: ListedRows
    unknowns: NDArray[np.int64]  # all that are in any constraint

    def reduced(self, matrix: BlockMatrix) -> BlockMatrix:
        """T'K T, but for the rows and columns of the dependent unknowns, which are left to be cleared."""
        device = matrix.device
        width = matrix.width
        nodes = matrix.rows
        entries = self.dependents.matrix.tocoo()
        whole = np.arange(nodes * width)
        rows, columns = (
            np.append(whole, listed[at]) for listed, at in zip(self.dependents, entries.coords, strict=False)
        )
        keys, blocks = np.unique(rows // width * nodes + columns // width, return_inverse=True)
        values = np.zeros((len(keys), width, width))
        values[blocks, rows % width, columns % width] = np.append(np.ones(len(whole)), entries.data)
        starts = np.searchsorted(keys, np.arange(nodes + 1) * nodes)
        block_rows, block_columns = np.divmod(keys, nodes)
        pattern = Pattern(device.upload(starts), device.upload(block_columns.astype(np.uint32)))
        layouts = galerkin_layouts(
            device, matrix.pattern, Layout(pattern, device.upload(block_rows.astype(np.uint32))), nodes
        )
        return galerkin(matrix, BlockMatrix(device, pattern, device.upload(values), width, width, nodes), layouts)


class Constrained:
    """The operator on the free unknowns. Its vectors keep their full size, with zeros at the indices `held`.

    Those include the dependent unknowns of the `links`. Reactions are taken at `watched`.
    """

    def __init__(self, whole: Product, held: Array, links: Links | None = None) -> None:
        device = whole.device
        vector = Placeholder(whole.shape[0], whole.dtype)
        self.whole = whole
        self.held = held
        self.watched = held
        self._clear = device.bind(_clear, held.size, held, vector)
        self._expand: Any = None
        if links:
            self.watched = device.upload(np.append(device.download(held), links.unknowns))
        if links and links.dependents.matrix.nnz:
            rows, columns, matrix = links.dependents
            self._expand = links.dependents.adding(device, vector)
            self._fold = ListedRows(columns, rows, matrix.T.tocsr()).adding(device, vector)

    def apply(self, x: Array, out: Array) -> None:
        self.expand(x)
        self.whole.program(x, out)
        self.restrict(out)
        if self._expand:
            self._clear((x,))

    def expand(self, vector: Array) -> None:
        """Sets the dependent unknowns, which must be zero."""
        if self._expand:
            self._expand((vector, vector))

    def restrict(self, forces: Array) -> None:
        """Leaves what acts on the free unknowns."""
        if self._expand:
            self._fold((forces, forces))
        self._clear((forces,))


def clear_at(device: Device, indices: Array, vector: Array) -> None:
    device.run(_clear, indices.size, indices, vector)


@ForEach
def _clear(item: int, indices: Array, vector: Array) -> None:
    vector[indices[item]] = 0
