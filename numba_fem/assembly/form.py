"""A weak form: the sum of its terms. It gives K as an operator or as a stored matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from numba_fem.assembly.kernels.sparsity import build_pattern, least_blocks
from numba_fem.assembly.term import Term, TermOperator
from numba_fem.assembly.terms.cell_operators import VoxelOperator
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.dofs.linked_motion import Restraint
from numba_fem.linalg.columns import VECTOR, ColumnLayout
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice
from numba_fem.linalg.operator import DeviceOperator
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.vectors import summed
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder


@dataclass(frozen=True, eq=False)
class WeakForm:
    """`bulk` is the term that every cell has. Its moduli tell a solver the size and the contrast of the matrix."""

    bulk: CellTerm
    others: tuple[Term, ...] = ()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.bulk, *self.others

    @property
    def mesh(self) -> Mesh:
        return self.bulk.mesh

    @property
    def components(self) -> int:
        return self.bulk.components

    @cached_property
    def is_symmetric(self) -> bool:
        return all(term.is_symmetric for term in self.terms)

    @property
    def suits_grids(self) -> bool:
        """On a part, every rank must ask, since their cells may differ in this."""
        return all(self.mesh.communicator.allgather(all(term.suits_grids for term in self.terms)))

    def restraints(self) -> list[Restraint]:
        return [restraint for term in self.terms for restraint in term.restraints()]

    def __add__(self, term: Term) -> WeakForm:
        return WeakForm(self.bulk, (*self.others, term))

    def scaled(self, factor: float) -> WeakForm:
        return self._with_each(lambda term: term.scaled(factor))

    def transposed(self) -> WeakForm:
        return self._with_each(lambda term: term.transposed())

    def symmetric_part(self) -> WeakForm:
        """(K + K^T) / 2."""
        halved = self._with_each(lambda term: term if term.is_symmetric else term.scaled(0.5))
        mirrored = tuple(term.transposed() for term in halved.terms if not term.is_symmetric)
        return WeakForm(halved.bulk, halved.others + mirrored)

    def on(self, mesh: Mesh) -> WeakForm:
        """On a mesh with the same cells, such as a part's local one."""
        return self if mesh is self.mesh else self._with_each(lambda term: replace(term, mesh=mesh))

    def among(self, mesh: Mesh, cells: Callable[[], Ints]) -> WeakForm:
        return self._with_each(lambda term: term.among(mesh, cells))

    def spread(self, filling: Filling) -> WeakForm:
        return self._with_each(lambda term: term.spread(filling))

    def matrix_free(self, device: Device, dtype: np.dtype[Any]) -> MatrixFree:
        purpose = f"the product on {self.mesh.node_count:,} nodes"
        own_bytes = self.matrix_free_bytes(device, dtype)
        vector_bytes = self.mesh.node_count * self.components * dtype.itemsize
        device.require(own_bytes, purpose)
        device.require(own_bytes + 2 * vector_bytes, purpose, may_exist=True)
        return MatrixFree(self, device, dtype)

    def matrix_free_bytes(self, device: Device, dtype: np.dtype[Any]) -> int:
        return sum(term.operator_bytes(device, dtype) for term in self.terms)

    def assemble(self, device: Device, dtype: np.dtype[Any]) -> BlockMatrix:
        matrix = self.empty_matrix(device, dtype)
        for term in self.terms:
            term.add_to(matrix, is_first=term is self.bulk)
        return matrix

    def empty_matrix(self, device: Device, dtype: np.dtype[Any]) -> BlockMatrix:
        """It has the form's pattern, and uninitialised values."""
        mesh = self.mesh
        width = self.components
        purpose = f"the matrix of {mesh.node_count:,} nodes"
        block_bytes = width**2 * dtype.itemsize
        if not mesh.has_kept(("pattern", device)):
            adjacency_bytes = 8 * mesh.width * mesh.cell_count + 40 * mesh.node_count
            device.require(least_blocks(mesh) * (block_bytes + 4) + adjacency_bytes, purpose)
        pattern = self._pattern(device)
        device.require(pattern.columns.size * block_bytes, purpose)
        values = device.empty(pattern.columns.size * width**2, dtype)
        return BlockMatrix(
            device=device, pattern=pattern, values=values, height=width, width=width, columns=mesh.node_count
        )

    def _pattern(self, device: Device) -> Pattern:
        """The mesh keeps that of its cells alone."""
        couplings = [nodes for term in self.terms if (nodes := term.connectivity()) is not None]
        if couplings:
            return build_pattern(device, self.mesh, couplings)
        return self.mesh.kept(("pattern", device), lambda: build_pattern(device, self.mesh))

    def _with_each(self, change: Callable[[Any], Any]) -> WeakForm:
        return WeakForm(change(self.bulk), tuple(map(change, self.others)))


class MatrixFree(DeviceOperator):
    """The sum of the terms' operators, on a whole mesh."""

    def __init__(self, form: WeakForm, device: Device, dtype: np.dtype[Any]) -> None:
        self.parts = _operators_of(form, device, dtype)
        self.kind = "voxel" if form.bulk.is_on_voxels else "matrix-free"
        self.pays_to_interleave = all(part.pays_to_interleave for part in self.parts)
        launches = _launches_of(device, self.parts, Placeholder(form.mesh.node_count * form.components, dtype))
        assert launches
        super().__init__(device, dtype, form.mesh.node_count, form.components, device.program(launches))

    def launches(self, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        x = Placeholder(self.shape[0] * columns.width, self.dtype)
        return _launches_of(self.device, self.parts, x, columns, adding)

    @property
    def voxels(self) -> VoxelOperator:
        """The bulk term's part, on a grid."""
        assert isinstance(self.parts[0], VoxelOperator)
        return self.parts[0]

    def device_diagonal(self) -> Array:
        return summed(self.device, (part.diagonal() for part in self.parts))

    def coarse_rows(self, divisor: float, dirichlet: Array, coarse: Lattice, axes: Axes) -> Rows:
        """As `TermOperator.coarse_rows`. The operator must be float64."""
        of_parts = [part.coarse_rows(divisor, dirichlet, coarse, axes) for part in self.parts]
        return lambda layers: summed(self.device, (rows(layers) for rows in of_parts))

    def refill(self, form: WeakForm) -> bool:
        """Becomes the operator of another form, in place. If their structures differ, it changes nothing: False."""
        new_parts = _operators_of(form, self.device, self.dtype)
        if len(new_parts) != len(self.parts):
            return False
        pairs = list(zip(self.parts, new_parts, strict=True))
        if not all(old.can_refill(new) for old, new in pairs):
            return False
        for old, new in pairs:
            old.refill(new)
        return True


def _launches_of(
    device: Device, parts: list[TermOperator], x: Placeholder, columns: ColumnLayout = VECTOR, adding: bool = False
) -> list[Launch] | None:
    launches = [] if adding or (parts and parts[0].overwrites) else [device.zeroing(x, x)]
    for part in parts:
        adds = adding or bool(launches)
        own = part.launches(x, adds) if columns == VECTOR else part.column_launches(x, columns, adds)
        if own is None:
            return None
        launches += own
    return launches


def _operators_of(form: WeakForm, device: Device, dtype: np.dtype[Any]) -> list[TermOperator]:
    return [operator for term in form.terms for operator in term.operators(device, dtype)]
