"""The operators that store no matrix, on a whole mesh. Each sums the terms of its material."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly import described_gpu, general_cpu, general_gpu, rows, voxel, voxel_coarsening, voxel_entries
from numba_fem.assembly.described import Described, launches_on_cpu
from numba_fem.assembly.films import FilmMatrix
from numba_fem.assembly.groups import groups_of
from numba_fem.assembly.moduli import Moduli, upload_moduli
from numba_fem.elements.derived import Derived
from numba_fem.elements.physics import Physics
from numba_fem.linalg.listed_rows import ListedRows
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice
from numba_fem.linalg.operator import Operator
from numba_fem.linalg.vectors import summed
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder


class _Unstored(Operator):
    def __init__(self, device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Derived) -> None:
        self._terms = [(group, term) for group in groups_of(mesh, material) for term in group.material.terms()]
        self._mesh = mesh
        self._films = FilmMatrix.of(mesh, material)
        turns = None if all(group.is_tuned for group, _ in self._terms) else device.stream_lock()
        vector = Placeholder(mesh.node_count * material.physics.components, dtype)
        launches = self._launches(device, vector)
        if self._films:
            launches.append(ListedRows(self._films.nodes, *self._films).adding(device, vector))
        super().__init__(device, dtype, mesh.node_count, material.physics.components, device.program(launches, turns))

    def device_diagonal(self) -> Array:
        diagonal = summed(self.device, self._diagonals())
        if self._films:
            self._films.add_to_diagonal(self.device, diagonal)
        return diagonal

    def _launches(self, device: Device, vector: Placeholder) -> list[Launch]:
        raise NotImplementedError

    def _diagonals(self) -> list[Array]:
        raise NotImplementedError


class General(_Unstored):
    kind = "matrix-free"

    def _launches(self, device: Device, vector: Placeholder) -> list[Launch]:
        adding = device.pick(cpu=general_cpu.launches, gpu=general_gpu.launches)
        launches = [device.zeroing(vector, vector)]
        for group, term in self._terms:
            if group.is_tuned:
                launches += adding(device, vector.dtype, group.mesh, term)
            else:
                launches += device.pick(launches_on_cpu, described_gpu.launches)(device, Described(group, term), vector)
        return launches

    def _diagonals(self) -> list[Array]:
        return [rows.diagonal(self.device, self.dtype, group, term) for group, term in self._terms]


class Bricks(NamedTuple):
    """A term of a grid's matrix. The product follows what is written into its moduli."""

    moduli: Moduli
    physics: Physics
    table: Floats


class Voxel(_Unstored):
    kind = "voxel"

    def _launches(self, device: Device, vector: Placeholder) -> list[Launch]:
        grid = self._mesh.grid
        launches = list[Launch]()
        assert grid is not None
        self.grid = grid
        self.bricks = list[Bricks]()
        for _, term in self._terms:
            scaling = term.brick_scaling(grid.spacing)
            moduli = upload_moduli(device, vector.dtype, self._mesh, term, scaling)
            self.bricks.append(Bricks(moduli, term.physics, scaling.table))
            launches += voxel.launches(device, grid, term.physics, moduli, adding=bool(launches))
        self._terms = []  # the device has their moduli, and a large grid has no room for them twice
        return launches

    def _diagonals(self) -> list[Array]:
        return [voxel_entries.diagonal(self.device, cells) for cells in self._cells(1)]

    def refill(self, form: Derived) -> bool:
        if self._films or form.films or np.any(form.law):
            return False
        terms = form.terms()
        if [term.physics for term in terms] != [bricks.physics for bricks in self.bricks]:
            return False
        copies = []
        for term, bricks in zip(terms, self.bricks, strict=True):
            scaling = term.brick_scaling(self.grid.spacing)
            old = bricks.moduli
            new = upload_moduli(CPU, self.dtype, self._mesh, term, scaling)
            if (new.modulus_step, new.ratio_step) != (old.modulus_step, old.ratio_step):
                return False
            if not np.array_equal(scaling.table, bricks.table):
                return False
            if new.ratio_step and isinstance(old.ratio, np.ndarray):  # it may be the earlier form's own array
                if not np.array_equal(old.ratio, new.ratio):
                    return False
            else:
                copies.append((old.ratio, new.ratio))
            copies.append((old.modulus, new.modulus))
        for target, values in copies:
            self.device.overwrite(target, values)
        return True

    def periodic_diagonal(self) -> Array:
        """With a node's links to itself, across each axis that has one cell."""
        corners = np.arange(8)
        varying = sum(1 << axis for axis, count in enumerate(self.grid.shape) if count > 1)
        is_same = (corners ^ corners[:, None]) & varying == 0
        terms = (c._replace(element=np.einsum("ab...,bc->ac...", c.element, is_same)) for c in self._cells(1))
        return summed(self.device, [voxel_entries.diagonal(self.device, cells) for cells in terms])

    def coarse_rows(self, divisor: float, held: Array, coarse: Lattice, axes: Axes) -> Rows:
        """`voxel_coarsening.coarse_rows` of this matrix over `divisor`. It must be float64."""
        device = self.device
        terms = [voxel_coarsening.coarse_rows(device, cells, held, coarse, axes) for cells in self._cells(divisor)]

        def of_cells(layers: tuple[int, int]) -> Array:
            return summed(device, [term(layers) for term in terms])

        if not self._films:
            return of_cells
        films = self._films._replace(matrix=self._films.matrix / divisor)
        return films.added_to_coarse_rows(device, held, coarse, axes, of_cells)

    def _cells(self, divisor: float) -> list[voxel_entries.Cells]:
        pairs = zip(self.bricks, self._elements, strict=True)
        return [voxel_entries.Cells(self.grid.shape, term.moduli, element / divisor) for term, element in pairs]

    @cached_property
    def _elements(self) -> list[Floats]:
        return [voxel_entries.element_matrix(term.physics, term.table) for term in self.bricks]
