"""Linear terms that act on few nodes, so that the host builds their matrices: films, foundations and springs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from numba_fem.assembly.cell_values import at_cells
from numba_fem.assembly.term import Term, TermOperator
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.assembly.terms.sparse_operator import SparseOperator, add_entries
from numba_fem.dofs.linked_motion import Restraint
from numba_fem.elements.plane_basis import TURN
from numba_fem.elements.sides import SidePoints
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints


def points_on(bulk: CellTerm, faces: Faces, displacement: Floats | None = None) -> SidePoints:
    """The Gauss points of faces, for the formulations and the depths of this term's cells."""
    mesh = bulk.mesh
    types = np.broadcast_to(mesh.type_numbers, mesh.cell_count)[faces.cells]
    formulations = np.broadcast_to(bulk.formulation, mesh.cell_count)[faces.cells]
    depths = bulk.depths.at_faces(mesh, faces)
    places = mesh.coordinates(faces.connectivity)
    if displacement is not None:
        u = displacement[faces.connectivity]
        places = places + u
        depths = depths + TURN * np.reshape(at_cells(bulk.depths.is_ring, faces.cells), (-1, 1)) * u[:, :, 0]
    return SidePoints(places, types, faces.sides, formulations, depths)


class LocalForces(NamedTuple):
    """The forces on each row of nodes, [which, node, component], and their derivatives by the displacement."""

    forces: Floats
    matrices: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalTerm(Term):
    """K is a sum of small matrices, one for each row of `nodes()`."""

    matrices: Floats  # [which, row's node, row's component, column's node, column's component]
    is_support: bool = False  # whether it ties nodes to the ground, so that its forces count as reactions

    @abstractmethod
    def nodes(self) -> Ints: ...

    @property
    def components(self) -> int:
        return self.matrices.shape[2]

    @property
    def is_symmetric(self) -> bool:
        asymmetry = np.abs(self.matrices - self.transposed().matrices).max(initial=0)
        return bool(asymmetry <= 1e-10 * np.abs(self.matrices).max(initial=0))

    def transposed(self) -> Self:
        return replace(self, matrices=self.matrices.transpose(0, 3, 4, 1, 2))

    def restraints(self) -> list[Restraint]:
        """The rows of K. Those of a node share one scale, so that rounding in one direction stays negligible."""
        if not len(self.matrices):
            return []
        dofs, matrix = self._sparse
        strengths = abs(matrix).sum(axis=1).reshape(-1, self.components).max(axis=1).repeat(self.components)
        entries = matrix.tocoo()
        is_kept = np.abs(entries.data) > 1e-12 * strengths[entries.row]
        rows = entries.row[is_kept]
        coefficients = entries.data[is_kept] / strengths[rows]
        return [Restraint(rows=rows, dofs=dofs[entries.col[is_kept]], coefficients=coefficients)]

    def operators(self, device: Device, dtype: np.dtype[Any]) -> list[TermOperator]:
        if not len(self.matrices):
            return []
        return [SparseOperator(device, dtype, self.mesh.node_count, self.components, *self._sparse)]

    def add_to(self, matrix: BlockMatrix, is_first: bool) -> None:
        if is_first:
            matrix.device.clear(matrix.values)
        if len(self.matrices):
            add_entries(matrix, *self._sparse)

    def forces(self, u: Floats) -> Floats:
        """K u, for u at its rows of nodes."""
        return np.asarray(self.scale * np.einsum("raibj,rbj->rai", self.matrices, u))

    def diagonals(self) -> Floats:
        """Of each matrix: [which, node, component]."""
        return np.asarray(self.scale * np.einsum("raiai->rai", self.matrices))

    def dofs(self) -> Ints:
        """[which, node, component]."""
        return self.components * self.nodes().astype(np.int64)[:, :, None] + np.arange(self.components)

    def entries(self) -> tuple[Ints, Ints, Floats]:
        """The rows, the columns and the values of K."""
        dofs, matrix = self._sparse
        entries = matrix.tocoo()
        return dofs[entries.row], dofs[entries.col], entries.data

    @cached_property
    def _sparse(self) -> tuple[Ints, Any]:
        """The DoFs that it acts on, and K among them as SciPy's CSR."""
        from scipy import sparse

        dofs, places = np.unique(self.dofs(), return_inverse=True)
        places = places.reshape(len(self.matrices), -1)
        size = places.shape[1]
        rows = places.repeat(size)
        columns = np.tile(places, size).ravel()
        return dofs, sparse.csr_array((self.scale * self.matrices.ravel(), (rows, columns)))


@dataclass(frozen=True, eq=False, kw_only=True)
class SurfaceTerm(LocalTerm):
    """On sides of cells. Their nodes share those cells, so it works with every solver, and on any number of ranks."""

    cells: Ints
    sides: Ints

    @classmethod
    def of(cls, mesh: Mesh, faces: Faces, points: SidePoints, coefficients: Floats) -> Self:
        """The integral of v_i k_ij u_j over the faces. The coefficients k are [face, point, i, j]."""
        if not np.isfinite(coefficients).all():
            raise InputError("the coefficients of a term on faces must be finite")
        is_active = coefficients.any(axis=(1, 2, 3))
        matrices = points.matrices(coefficients)[is_active]
        return cls(mesh=mesh, cells=faces.cells[is_active], sides=faces.sides[is_active], matrices=matrices)

    @classmethod
    def joined(cls, terms: Sequence[SurfaceTerm]) -> Self:
        """Their sum, which takes one launch in a product."""
        return cls(
            mesh=terms[0].mesh,
            cells=np.concatenate([term.cells for term in terms]),
            sides=np.concatenate([term.sides for term in terms]),
            matrices=np.concatenate([term.scale * term.matrices for term in terms]),
        )

    @property
    def suits_grids(self) -> bool:
        return True

    def restraints(self) -> list[Restraint]:
        """A film has no direction, so it holds each of its DoFs by itself. Such rows are the quickest to check."""
        if self.components > 1 or not len(self.matrices):
            return super().restraints()
        dofs = np.unique(self.dofs())
        return [Restraint(rows=np.arange(len(dofs)), dofs=dofs, coefficients=np.ones(len(dofs)))]

    def nodes(self) -> Ints:
        return self.mesh.sides_of(self.cells, self.sides).connectivity

    def among(self, mesh: Mesh, cells: Callable[[], Ints]) -> Self:
        listed = cells()
        places = np.searchsorted(listed, self.cells)
        is_kept = np.append(listed, -1)[places] == self.cells
        return replace(
            self, mesh=mesh, cells=places[is_kept], sides=self.sides[is_kept], matrices=self.matrices[is_kept]
        )

    def spread(self, filling: Filling) -> Self:
        return replace(self, mesh=filling.box, cells=filling.cells[self.cells])


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscreteTerm(LocalTerm):
    """Between any nodes, such as the ends of springs. The pattern of the stored matrix grows to hold it.

    On a part, it has each row with a node that the rank owns. The other nodes of those rows must be ghosts.
    """

    node_sets: Ints  # with a row for each matrix

    @property
    def suits_grids(self) -> bool:
        """A rank's geometric levels are sums over its cells."""
        return self.node_sets.shape[1] == 1 and not isinstance(self.mesh, Part)

    def nodes(self) -> Ints:
        return self.node_sets

    def connectivity(self) -> Ints:
        return self.node_sets

    def among(self, mesh: Mesh, cells: Callable[[], Ints]) -> Self:
        raise NotImplementedError("a term between nodes belongs to no cell")

    def among_nodes(self, mesh: Mesh, nodes: Ints) -> Self:
        return replace(self, mesh=mesh, node_sets=np.searchsorted(nodes, self.node_sets))

    def spread(self, filling: Filling) -> Self:
        return replace(self, mesh=filling.box, node_sets=filling.nodes[self.node_sets])
