"""Building a model's operators and its preconditioner."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from numba_fem.analysis.conditions.restraints import Restraints
from numba_fem.analysis.method import ALGEBRAIC, DIRECT, GEOMETRIC, JACOBI, choose_method, lattice_of
from numba_fem.analysis.model import Model
from numba_fem.assembly.operators import least_blocks, matrix_free, matrix_free_bytes, stored_matrix
from numba_fem.assembly.unstored import Voxel
from numba_fem.elements.derived import Derived
from numba_fem.linalg.cg import ConjugateGradients
from numba_fem.linalg.constrained import Constrained, Links, clear_at
from numba_fem.linalg.direct import Direct
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.algebraic import Plan, algebraic_levels
from numba_fem.linalg.multigrid.coarsest import dense_limit
from numba_fem.linalg.multigrid.cycle import Cycle, Hierarchy, falling_back
from numba_fem.linalg.multigrid.geometric import geometric_levels
from numba_fem.linalg.operator import Operator, Product
from numba_fem.linalg.refinement import Equations, Inner
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import VectorSpace, copying
from numba_fem.materials.anisotropic import Composite
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array

SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)

_DIAGONAL = 50  # roughly, of a grid of cubes with modulus 1, over their `Scaling.factor`
_MOST_CONTRAST_FOR_SINGLE = 1e10  # beyond it, a float32 cycle loses the soft cells in the rounding of the stiff ones


def cycle_dtype(least_modulus: float, largest: float) -> np.dtype[Any]:
    return SINGLE if largest / _MOST_CONTRAST_FOR_SINGLE <= least_modulus else DOUBLE


@dataclass
class Setting:
    """What stays the same when the moduli change."""

    mesh: Mesh
    held: Ints
    device: Device
    method: str
    dtype: np.dtype[Any]  # of CG
    links: Links | None = None
    plans: list[Plan] = field(default_factory=list)

    @classmethod
    def of(cls, model: Model, restraints: Restraints, preconditioner: str, dtype: np.dtype[Any]) -> "Setting":
        mesh = model.mesh
        suits_grids = not (restraints.links or isinstance(model.material, Composite))
        method = choose_method(mesh, model.components, preconditioner, suits_grids)
        if isinstance(mesh, Part) and mesh.whole and mesh.communicator.size == 1:  # it has the same numbers
            mesh = mesh.whole
        return cls(mesh, restraints.eliminated, model.device, method, dtype, restraints.links)


class System:
    """Its unknowns are those of the mesh or, for geometric multigrid on an image with voids, those of the whole box.

    `precondition` applies about the inverse of K / `equations.scale`.
    """

    precondition: Program

    def __init__(self, setting: Setting, material: Derived) -> None:
        self._setting = setting
        self._device = setting.device
        self.components = material.physics.components
        self._filling = setting.mesh.filling if setting.method == GEOMETRIC else None
        self._mesh = mesh = self._filling.box if self._filling else setting.mesh
        self.size, self.total_size = mesh.node_count * self.components, mesh.total_nodes * self.components
        largest = max(mesh.communicator.allgather(float(np.abs(material.modulus).max(initial=0))))
        least = min(mesh.communicator.allgather(np.min(material.modulus, where=material.modulus > 0, initial=largest)))
        self._cycle_dtype = cycle_dtype(least, largest) if self._suits_single() else DOUBLE
        true = self._on_all_cells(material)
        self._device.require(self._bytes_needed(true), f"solving for {self.size:,} unknowns by {setting.method}")
        self._held = self._device.upload(self.indices(setting.held))
        exact = self._constrained(true, DOUBLE)
        # The preconditioner sees a matrix of size about 1, so that neither units nor the range of float32 matter.
        self._scale = float(largest * material.cell_scaling(mesh.length_unit).factor) or 1.0
        self._scaled = true.over(self._scale)
        self._cycle: Cycle | None = None
        inner, jacobi = self._direct() if setting.method == DIRECT else self._iterative(exact, true)
        softest = float(least * _DIAGONAL * material.brick_scaling(np.full(3, mesh.length_unit)).factor)
        self.equations = Equations(exact, inner, jacobi.inverse, self._scale, softest)
        if self._cycle and isinstance(inner, ConjugateGradients):
            self.equations = self.equations._replace(fall_back=falling_back(self._cycle, inner))

    def operator(self, material: Derived) -> Constrained:
        """Another matrix on the same unknowns."""
        return self._constrained(self._on_all_cells(material), DOUBLE)

    def indices(self, of_mesh: Ints) -> Ints:
        if not self._filling:
            return of_mesh
        nodes, components = np.divmod(of_mesh, self.components)
        return self._filling.nodes[nodes] * self.components + components

    def by_node(self, vector: Any) -> Any:
        """From a host copy of a vector, the rows of the mesh's nodes."""
        rows = vector.reshape(-1, self.components) if self.components > 1 else vector
        return rows[self._filling.nodes] if self._filling else rows

    def _suits_single(self) -> bool:
        return True

    def _constrained(self, material: Derived, dtype: np.dtype[Any]) -> Constrained:
        whole = matrix_free(self._mesh, material, device=self._device, dtype=dtype)
        return Constrained(whole, self._held, self._setting.links)

    def _on_all_cells(self, material: Derived) -> Derived:
        return material.spread(self._filling.cells, self._mesh.cell_count) if self._filling else material

    def _bytes_needed(self, material: Derived) -> int:
        """A little under the peak, so that nothing that fits is refused."""
        setting = self._setting
        width = self.components
        vectors = 8 + ConjugateGradients.VECTORS * setting.dtype.itemsize + 16 * (setting.dtype == SINGLE)
        real = self._cycle_dtype.itemsize
        blocks = least_blocks(self._mesh) / max(self._mesh.node_count, 1)
        an_unknown = {
            DIRECT: blocks * 8 * width,
            JACOBI: vectors + setting.dtype.itemsize,
            GEOMETRIC: vectors + 4 * real + 27 * (width * real + 4 / width) / 7,
            ALGEBRAIC: blocks * 12 * width,
        }[setting.method]
        return int(self.size * an_unknown) + matrix_free_bytes(self._device, DOUBLE, self._mesh, material)

    def _direct(self) -> tuple[Inner, Jacobi]:
        matrix = self._eliminated_matrix()
        direct = Direct(self._with_shared_columns(matrix), self._scale, self._mesh.communicator)
        self.description = "direct solve (banded Cholesky)"
        self.levels = [f"bandwidth {direct.bandwidth:,}"]
        self.precondition = direct.apply
        self.preconditioner = "a banded Cholesky factorisation"
        return direct, Jacobi.from_diagonal(self._device, matrix.diagonal(), DOUBLE)

    def _iterative(self, exact: Constrained, true: Derived) -> tuple[Inner, Jacobi]:
        setting = self._setting
        device = self._device
        dtype = self._setting.dtype
        if setting.method == JACOBI:
            if setting.links:
                jacobi = Jacobi.from_diagonal(device, self._eliminated_matrix().diagonal(), dtype)
            else:
                jacobi = self._jacobi(self._scaled_operator(dtype))
            self.precondition = jacobi.apply
            self.preconditioner = "the diagonal"
            self.description = f"Jacobi-CG in {dtype}"
            self.levels = []
        else:
            levels, last = self._geometric(exact.whole) if setting.method == GEOMETRIC else self._algebraic()
            cycle = Cycle(device, levels, last, self._cycle_dtype, dtype)
            jacobi = levels[0].smoother.jacobi
            self._cycle = cycle
            self.precondition = cycle.apply
            self.levels = cycle.table()
            self.preconditioner = f"{setting.method} ({len(self.levels)} levels, {self._cycle_dtype})"
            self.description = f"CG in {dtype} with {self.preconditioner}"
        if dtype != DOUBLE:
            exact = self._constrained(true, dtype)
        batch = device.pick(cpu=1, gpu=16 if setting.method == JACOBI and self._mesh.communicator.size == 1 else 1)
        return ConjugateGradients(
            VectorSpace(device, self.size, dtype, self._mesh.communicator), exact.apply, self.precondition, batch
        ), jacobi

    def _geometric(self, exact: Product) -> Hierarchy:
        assert isinstance(exact, Voxel) and self._mesh.grid
        operator = self._scaled_operator(self._cycle_dtype)
        second_level = partial(exact.coarse_rows, self._scale, self._held)
        first_level = operator.program, self._jacobi(operator), lattice_of(self._mesh.grid)
        return geometric_levels(*first_level, second_level, dense_limit(self.size), self._setting.plans)

    def _algebraic(self) -> Hierarchy:
        dtype = self._cycle_dtype
        limit = dense_limit(self.size)
        operator = (
            self._constrained(self._scaled, dtype).apply
            if self._setting.links
            else self._scaled_operator(dtype).program
        )
        points = self._points_in_cells(self._mesh)
        return algebraic_levels(self._eliminated_matrix(), points, dtype, limit, self._setting.plans, operator)

    def _points_in_cells(self, mesh: Mesh) -> Array:
        points = self._device.empty(3 * mesh.node_count, DOUBLE)
        copying(self._device, mesh.points_on(self._device), points, 1 / mesh.length_unit)()
        return points

    def _scaled_operator(self, dtype: np.dtype[Any]) -> Operator:
        return matrix_free(self._mesh, self._scaled, device=self._device, dtype=dtype)

    def _jacobi(self, operator: Operator) -> Jacobi:
        diagonal = operator.device_diagonal()
        clear_at(self._device, self._held, diagonal)
        return Jacobi.from_diagonal(self._device, diagonal, operator.dtype)

    def _eliminated_matrix(self) -> BlockMatrix:
        matrix = stored_matrix(self._device, DOUBLE, self._mesh, self._scaled)
        matrix = self._setting.links.reduced(matrix) if self._setting.links else matrix
        matrix.eliminate(self._held)
        return matrix

    def _with_shared_columns(self, matrix: BlockMatrix) -> BlockMatrix:
        """Numbered alike on every rank."""
        return matrix
