"""The matrix of heat transfer through faces. It has rows only on a surface, so the host builds it."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.elements import quad4
from numba_fem.elements.derived import Films
from numba_fem.elements.hex8 import SIDES
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, Triple, position
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import add_at
from numba_fem.mesh.grid import Ints
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Late
from numba_fem.runtime.ordering import distinct, find


class FilmMatrix(NamedTuple):
    nodes: Ints
    matrix: Any  # SciPy's CSR, among those nodes

    @classmethod
    def of(cls, mesh: Mesh, films: Films | None) -> "FilmMatrix | None":
        if films is None or not len(films.cells):
            return None
        from scipy import sparse

        corners = np.take_along_axis(mesh.corner_nodes(films.cells), SIDES[films.sides], axis=1)
        weights = films.coefficients * quad4.point_areas(mesh.coordinates(corners))
        entries = np.einsum("fp,pab->fab", weights, quad4.SHAPE[:, :, None] * quad4.SHAPE[:, None])
        nodes = distinct(corners).astype(np.int64)
        places = np.searchsorted(nodes, corners)
        return cls(nodes, sparse.csr_array((entries.ravel(), (places.repeat(4), np.tile(places, 4).ravel()))))

    def adding_product(self, device: Device, vector: Late) -> Launch:
        rows = self.nodes, self.matrix.indptr.astype(np.int64), self.nodes[self.matrix.indices]
        values = device.upload(self.matrix.data.astype(vector.dtype))
        return device.bind(_add_row_product, len(self.nodes), *map(device.upload, rows), values, vector, vector)

    def add_to_diagonal(self, device: Device, diagonal: Array) -> None:
        add_at(device, diagonal, device.upload(self.nodes), 1, device.upload(self.matrix.diagonal()))

    def add_to(self, stored: BlockMatrix) -> None:
        entries, device = self.matrix.tocoo(), stored.device
        listed = map(device.upload, (self.nodes[entries.row], self.nodes[entries.col], entries.data))
        device.run(_add_entry, entries.nnz, *listed, stored.pattern, stored.values)

    def added_to_coarse_rows(self, device: Device, held: Array, coarse: Lattice, axes: Axes, others: Rows) -> Rows:
        """As `voxel_entries.coarse_rows`, for a grid's films."""
        up = self._interpolation(device, coarse, axes).multiply(~np.isin(self.nodes, device.download(held))[:, None])
        entries = (up.T @ self.matrix @ up).tocoo()
        listed = [device.upload(a) for a in (entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data)]

        def rows(layers: tuple[int, int]) -> Array:
            out, first = others(layers), stencil.blocks_before(coarse, layers[0])
            device.run(_add_stencil_entry, entries.nnz, *listed, coarse.shape, first, out)
            return out

        return rows

    def _interpolation(self, device: Device, coarse: Lattice, axes: Axes) -> Any:
        from scipy import sparse

        planes = np.unravel_index(self.nodes, [axis.below.size for axis in axes], order="F")
        columns, weights = np.zeros((len(self.nodes), 1), np.int64), np.ones((len(self.nodes), 1))
        for axis, plane, count in list(zip(axes, planes, coarse.shape, strict=True))[::-1]:
            below, share = device.download(axis.below)[plane, None], device.download(axis.share)[plane, None]
            columns = np.hstack([columns * count + below, columns * count + below + (share > 0)])
            weights = np.hstack([weights * (1 - share), weights * share])
        places = np.arange(len(self.nodes)).repeat(8), columns.ravel()
        return sparse.csr_array((weights.ravel(), places), shape=(len(self.nodes), coarse.nodes))


@ForEach
def _add_row_product(
    row: int, nodes: Array, starts: Array, columns: Array, values: Array, x: Array, out: Array
) -> None:
    total = out[nodes[row]]
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    out[nodes[row]] = total


@ForEach
def _add_entry(item: int, rows: Array, columns: Array, entries: Array, pattern: Pattern, values: Array) -> None:
    row = rows[item]
    values[find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], columns[item])] += entries[item]


@ForEach
def _add_stencil_entry(
    item: int, rows: Array, columns: Array, entries: Array, shape: Triple, first: int, out: Array
) -> None:
    row, column = position(rows[item], shape[0], shape[1]), position(columns[item], shape[0], shape[1])
    index = stencil.block_at(row, column, shape) - first
    if 0 <= index < out.size:
        out[index] += entries[item]
