"""The matrix of heat transfer through faces. It has rows only on a surface, so the host builds it."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.elements.derived import Derived
from numba_fem.elements.sides import SidePoints
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, Triple, position
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import add_at
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.ordering import distinct, find
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach


def points_on(mesh: Mesh, faces: Faces, material: Derived) -> SidePoints:
    types, formulations = (
        np.broadcast_to(values, mesh.cell_count)[faces.cells] for values in (mesh.type_numbers, material.formulation)
    )
    return SidePoints(mesh.coordinates(faces.connectivity), types, faces.sides, formulations)


class FilmMatrix(NamedTuple):
    nodes: Ints
    matrix: Any  # SciPy's CSR, among those nodes

    @classmethod
    def of(cls, mesh: Mesh, material: Derived) -> "FilmMatrix | None":
        films = material.films
        if films is None or not len(films.cells):
            return None
        from scipy import sparse

        faces = mesh.sides_of(films.cells, films.sides)
        entries = points_on(mesh, faces, material).matrices(films.coefficients)
        nodes = distinct(faces.connectivity).astype(np.int64)
        width = entries.shape[1]
        places = np.searchsorted(nodes, faces.connectivity)
        return cls(nodes, sparse.csr_array((entries.ravel(), (places.repeat(width), np.tile(places, width).ravel()))))

    def add_to_diagonal(self, device: Device, diagonal: Array) -> None:
        add_at(device, diagonal, device.upload(self.nodes), 1, device.upload(self.matrix.diagonal()))

    def add_to(self, stored: BlockMatrix) -> None:
        entries = self.matrix.tocoo()
        device = stored.device
        listed = map(device.upload, (self.nodes[entries.row], self.nodes[entries.col], entries.data))
        device.run(_add_entry, entries.nnz, *listed, stored.pattern, stored.values)

    def added_to_coarse_rows(self, device: Device, held: Array, coarse: Lattice, axes: Axes, others: Rows) -> Rows:
        """As `voxel_coarsening.coarse_rows`, for a grid's films."""
        up = self._interpolation(device, coarse, axes).multiply(~np.isin(self.nodes, device.download(held))[:, None])
        entries = (up.T @ self.matrix @ up).tocoo()
        listed = [device.upload(a) for a in (entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data)]

        def rows(layers: tuple[int, int]) -> Array:
            out = others(layers)
            first = stencil.blocks_before(coarse, layers[0])
            device.run(_add_stencil_entry, entries.nnz, *listed, coarse.shape, first, out)
            return out

        return rows

    def _interpolation(self, device: Device, coarse: Lattice, axes: Axes) -> Any:
        from scipy import sparse

        planes = np.unravel_index(self.nodes, [axis.below.size for axis in axes], order="F")
        columns = np.zeros((len(self.nodes), 1), np.int64)
        weights = np.ones((len(self.nodes), 1))
        for axis, plane, count in list(zip(axes, planes, coarse.shape, strict=True))[::-1]:
            below = device.download(axis.below)[plane, None]
            share = device.download(axis.share)[plane, None]
            columns = np.hstack([columns * count + below, columns * count + below + (share > 0)])
            weights = np.hstack([weights * (1 - share), weights * share])
        places = np.arange(len(self.nodes)).repeat(8), columns.ravel()
        return sparse.csr_array((weights.ravel(), places), shape=(len(self.nodes), coarse.nodes))


@ForEach
def _add_entry(item: int, rows: Array, columns: Array, entries: Array, pattern: Pattern, values: Array) -> None:
    row = rows[item]
    values[find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], columns[item])] += entries[item]


@ForEach
def _add_stencil_entry(
    item: int, rows: Array, columns: Array, entries: Array, shape: Triple, first: int, out: Array
) -> None:
    row = position(rows[item], shape[0], shape[1])
    column = position(columns[item], shape[0], shape[1])
    index = stencil.block_at(row, column, shape) - first
    if 0 <= index < out.size:
        out[index] += entries[item]
