"""What the terms that are integrated over cells share: values per cell, sorted into blocks that one kernel can take."""

from __future__ import annotations

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np

from numba_fem.assembly.cell_values import one_if_equal
from numba_fem.assembly.depths import SOLID, Depths
from numba_fem.assembly.kernels import group_product, patch_product, rows
from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.kernels.internal_forces import work_of_matrix
from numba_fem.assembly.term import Term, TermOperator
from numba_fem.assembly.terms.cell_operators import BlockOperator, VoxelBlock, VoxelOperator
from numba_fem.elements.catalogue import APPLIED, ELEMENTS, FULL, REDUCED, Element
from numba_fem.elements.cell_types import CELL_TYPES, HEX8, QUAD4, CellType
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import add_at, add_multiple, take
from numba_fem.mesh.local import Fragment, Outline
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array

ALL_CELLS = slice(None)
_SUBSETS_KEPT = 32


class SortedCells(NamedTuple):
    """The cells of a term that one kernel can take."""

    element: Element
    law_number: int
    is_ring: bool
    mesh: Mesh  # it has only these cells
    cells: Any  # an index that takes them from the term's
    depths: tuple[Any, ...]  # as `Depths.for_kernels` gives them


@dataclass(frozen=True, eq=False, kw_only=True)
class CellTerm(Term):
    """Each parameter, and the formulation, is a number or has one value per cell.

    `shares` is a device array that multiplies the cells' matrices, as it is when an operator or a matrix is made. It
    counts in those and in the `work`, but not in stresses, and does not follow the term to other cells.
    """

    parameters: tuple[Any, ...]  # the cell's matrix is proportional to the first
    formulation: Any = FULL  # counts in FORMULATIONS
    depths: Depths = SOLID
    shares: Array | None = None

    @property
    def moduli(self) -> Any:
        return self.parameters[0]

    @property
    def lam_over_mu(self) -> Any:
        """Zero where the law is not Hooke's."""
        return 0.0

    def with_moduli(self, moduli: Any) -> Self:
        return replace(self, parameters=(moduli, *self.parameters[1:]))

    def with_unit_thickness(self) -> Self:
        """The same matrix. On a plane mesh whose depths are even, each cell's thickness becomes part of its modulus."""
        if self.mesh.dimension == 3 or not self.depths.is_even:
            return self
        (thickness,) = self.depths.thickness
        return replace(self, depths=Depths(thickness=(1.0,))).with_moduli(self.moduli * thickness)

    def per_cell(self) -> tuple[Any, ...]:
        """With `constants_as_bytes`, all that the cells' matrices depend on but their shapes. The moduli are first."""
        return *self.parameters, self.formulation, *self.depths.per_cell()

    def constants_as_bytes(self) -> bytes:
        return b""

    @abstractmethod
    def blocks(self) -> list[CellBlock]: ...

    @abstractmethod
    def voxel_block(self, spacing: Floats) -> VoxelBlock:
        """For a grid with these edges, if the term `suits_grids` and has unit thickness."""

    def voxel_factor(self, spacing: Floats) -> float:
        """The `factor` of that block."""
        return self.voxel_block(spacing).factor

    @property
    def entry_size(self) -> float:
        """About the size of the entries of this rank's deepest cell, for a modulus of 1."""
        return self.voxel_factor(np.full(3, self.mesh.length_unit)) * self.depths.largest(self.mesh)

    @property
    def has_voxel_cells(self) -> bool:
        """Whether the voxel formulas know its depths and its formulations."""
        is_one_point = self.mesh.types in ((HEX8,), (QUAD4,)) and np.any(self.formulation == REDUCED)
        return self.depths.is_even and not is_one_point

    @property
    def is_on_voxels(self) -> bool:
        return self.suits_grids and self.mesh.grid is not None

    def operators(self, device: Device, dtype: np.dtype[Any]) -> list[TermOperator]:
        if not self.mesh.cell_count:
            return []
        if self.is_on_voxels:
            return [self._voxel_operator(device, dtype)]
        return [BlockOperator(device, dtype, block) for block in self._shared_blocks(device)]

    def operator_bytes(self, device: Device, dtype: np.dtype[Any]) -> int:
        per_cell = dtype.itemsize * sum(map(np.ndim, self.parameters))
        if not self.is_on_voxels:
            product = device.pick(cpu=group_product, gpu=patch_product)
            per_cell += product.bytes_per_cell(self.mesh.types[0].node_count, dtype)
        return int(per_cell * self.mesh.cell_count)

    def add_to(self, matrix: BlockMatrix, is_first: bool) -> None:
        for number, block in enumerate(self.transposed()._shared_blocks(matrix.device)):
            rows.add_block(matrix, block, is_first and number == 0)

    def work(self, device: Device, u: Array, v: Array) -> Floats:
        """v^T K_e u, for each cell."""
        out = device.zeros(self.mesh.cell_count, u.dtype)
        self.working(device, u.dtype)(u, v, out)
        return device.download(out)

    def working(self, device: Device, dtype: np.dtype[Any]) -> Callable[[Array, Array, Array], None]:
        """A function of (u, v, out) that adds the `work` to each cell's entry, on the device."""
        if self.is_on_voxels:
            return self._voxel_operator(device, dtype).add_work
        blocks = [
            (block, block.on(device, dtype), None if block.cells is ALL_CELLS else device.upload(block.cells))
            for block in self._shared_blocks(device)
        ]

        def add_work(u: Array, v: Array, out: Array) -> None:
            for block, arrays, cells in blocks:
                work = device.empty(block.mesh.cell_count, dtype)
                device.run(work_of_matrix(block.formulas, block.reader), work.size, arrays, u, v, work)
                if cells is None:
                    add_multiple(device, out, 1, work)
                else:
                    add_at(device, out, cells, 1, work)

        return add_work

    def among(self, mesh: Mesh, cells: Callable[[], Ints]) -> Self:
        return self.with_cells(mesh, lambda values: values[cells()] if np.ndim(values) else values)

    def spread(self, filling: Filling) -> Self:
        def on_box(values: Any, in_voids: Any) -> Any:
            result = np.full(filling.box.cell_count, in_voids)
            result[filling.cells] = values
            return result

        without_moduli = self.with_moduli(0.0)
        on_all_cells = without_moduli.with_cells(filling.box, lambda v: on_box(v, v[0]) if np.ndim(v) else v)
        return on_all_cells.with_moduli(on_box(self.moduli, 0.0))

    def with_cells(self, mesh: Mesh, change: Callable[[Any], Any]) -> Self:
        """On another mesh, with `change` applied to each of `per_cell()` in turn."""
        parameters = tuple(map(change, self.parameters))
        formulation = one_if_equal(change(self.formulation))
        depths = self.depths.changed(change)
        return replace(self, mesh=mesh, parameters=parameters, formulation=formulation, depths=depths)

    def _voxel_operator(self, device: Device, dtype: np.dtype[Any]) -> VoxelOperator:
        grid = self.mesh.grid
        assert grid is not None
        block = self.with_unit_thickness().voxel_block(grid.spacing)
        return VoxelOperator(device, dtype, grid, block._replace(shares=self.shares))

    def _shared_blocks(self, device: Device) -> list[CellBlock]:
        if self.shares is None:
            return self.blocks()

        def at(cells: Any) -> Array:
            return self.shares if cells is ALL_CELLS else take(device, self.shares, device.upload(cells))

        return [replace(block, shares=at(block.cells)) for block in self.blocks()]

    def sorted_cells(self, law_numbers: Any = 0) -> Iterator[SortedCells]:
        mesh = self.mesh
        types = mesh.type_numbers
        shape = *APPLIED.shape, int(np.max(law_numbers, initial=0)) + 1, 2
        keys = np.ravel_multi_index((types, APPLIED[types, self.formulation], law_numbers, self.depths.is_ring), shape)
        found = np.flatnonzero(np.bincount(keys)).tolist()
        for key in found:
            type_number, formulation, law_number, is_ring = map(int, np.unravel_index(key, shape))
            kind = CELL_TYPES[type_number]
            cells: Any = ALL_CELLS if len(found) == 1 and mesh.types == (kind,) else np.flatnonzero(keys == key)
            its_mesh = mesh if cells is ALL_CELLS else subset(mesh, kind, cells)
            yield SortedCells(
                element=ELEMENTS[kind, formulation],
                law_number=law_number,
                is_ring=bool(is_ring),
                mesh=its_mesh,
                cells=cells,
                depths=self.depths.for_kernels(its_mesh, kind, cells, bool(is_ring)),
            )


def mean_edge(spacing: Floats) -> float:
    return float(np.prod(np.cbrt(spacing) if len(spacing) == 3 else np.sqrt(spacing)))


def subset(mesh: Mesh, kind: CellType, cells: Ints) -> Mesh:
    """Some cells of one type, as a mesh that has all the nodes. The mesh keeps the last few, with their set-up."""
    recent: OrderedDict[bytes, Mesh] = mesh.kept("subsets", OrderedDict)
    key = sha256(cells.tobytes()).digest()
    found = recent.pop(key, None)
    if found is None:
        outline = mesh.outline if isinstance(mesh, Fragment) else Outline.of(mesh)
        found = Fragment(mesh.points, mesh.corner_nodes(cells)[:, : kind.node_count], outline._replace(types=(kind,)))
    recent[key] = found
    if len(recent) > _SUBSETS_KEPT:
        recent.popitem(last=False)
    return found
