"""The effective stiffness or conductivity of a periodic cell."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis.checks.locking import warn_of_locking
from numba_fem.analysis.method import GEOMETRIC, check_stopping, lattice_of, whole_box
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.effective import Effective, Effort
from numba_fem.analysis.system import DOUBLE, Setting, System
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.formulation import Formulation, numbered
from numba_fem.assembly.image_checks import require_harmless_when_repeated
from numba_fem.assembly.operators import checked_model
from numba_fem.assembly.unstored import Voxel
from numba_fem.elements.catalogue import FULL
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.multigrid.coarsest import dense_limit
from numba_fem.linalg.multigrid.cycle import Hierarchy, with_repeats
from numba_fem.linalg.multigrid.lattice import Triple, position
from numba_fem.linalg.multigrid.periodic import Wrapped, periodic_levels, periodic_links
from numba_fem.linalg.operator import Product
from numba_fem.linalg.refinement import Refinement
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.materials.voigt import PAIRS
from numba_fem.mesh.grid import Grid
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.progress import SETTING_UP, Progress

_MOST_ITERATIONS = 20_000
_BALANCE_SLACK = 1000  # a residual may be this much above rtol, against the forces on the cell's sides
_FLATTEST_FOR_SINGLE = 300


def homogenize(
    mesh: Mesh,
    material: Materials,
    rtol: float = 1e-8,
    *,
    formulation: Formulation = "full",
    max_iterations: int | None = None,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Effective:
    """The material that a `box` or a `voxels` image amounts to when it repeats along x, y and z. Voids count as volume.

    It gives `.stiffness` (6, 6; xx, yy, zz, xy, yz, xz, with engineering shear) or `.conductivity` (3, 3), engineering
    constants, and local fields. `rtol` and `max_iterations` are for each load case. The options are those of `solve`.

    >>> from numba_fem import Conductive, voxels
    >>> layers = homogenize(voxels([[[1, 2]]]), {1: Conductive(1), 2: Conductive(3)})
    >>> layers.conductivity.diagonal().round(9).tolist()
    [2.0, 2.0, 1.5]
    """
    started = time.perf_counter()
    with checked_model(mesh, material, "homogenize"):
        check_stopping(rtol, max_iterations)
        box, grid = whole_box(mesh, "homogenize")
        if isinstance(material, ElementMatrix):
            raise InputError("homogenize needs a material with strain or a gradient, which an ElementMatrix is not")
        model = Model.of(mesh, material, numbered(mesh, formulation, FULL), mesh.communicator.device(device))
    require_harmless_when_repeated(mesh)
    warn_of_locking(mesh, model.stiffness)
    with Progress(progress, SETTING_UP) as shown:
        cases = _LoadCases(model, box, grid, float_type(dtype))
        ready = time.perf_counter()
        efforts = [cases.solve(float(rtol), int(max_iterations or _MOST_ITERATIONS), shown) for _ in cases.gradients]
        tensor = cases.energies() / box.volume()
        fields = cases.downloaded()
        solver = cases.system.description
    return Effective(model, tensor, fields, efforts, solver, (ready - started, time.perf_counter() - ready))


class _PeriodicSystem(System):
    def _suits_single(self) -> bool:
        """Across a thin cell, a coarse level's large entries cancel."""
        extent = np.ptp(self._mesh.bounds, axis=0)
        return bool(extent.max() <= _FLATTEST_FOR_SINGLE * extent.min())

    def _geometric(self, exact: Product) -> Hierarchy:
        """An anisotropic material is preconditioned as an isotropic one."""
        device = self._device
        box = self._mesh
        isotropic = self._scaled.changed(law=0)
        rounded = Voxel(device, self._cycle_dtype, box, isotropic)
        source, scale = (exact, self._scale) if isinstance(exact, Voxel) else (Voxel(device, DOUBLE, box, isotropic), 1)
        first = Wrapped(Constrained(rounded, self._held, self._setting.links), rounded.periodic_diagonal())
        levels, last = periodic_levels(
            first,
            lattice_of(rounded.grid),
            lambda coarse, axes: source.coarse_rows(scale, self._held[:0], coarse, axes),
            dense_limit(self.size),
        )
        return with_repeats(levels, first=2), last


class _LoadCases:
    """Each field starts as one unit of uniform strain or gradient, and gains a periodic part."""

    def __init__(self, model: Model, box: Mesh, grid: Grid, dtype: np.dtype[Any]) -> None:
        device = model.device
        width = model.components
        filling = model.mesh.filling
        self._model = model
        self._grid = grid
        self._fields = list[Array]()
        self.gradients = np.eye(3)[:, None] if width == 1 else _unit_strains()
        size = box.node_count * width
        device.require((8 * len(self.gradients) + 70) * size, f"homogenising {size:,} unknowns")
        links = periodic_links(grid.node_shape, width)
        modulus = model.stiffness.modulus
        material = model.stiffness.spread(filling.cells, box.cell_count) if filling else model.stiffness
        self.system = _PeriodicSystem(Setting(box, links.dependents.rows, device, GEOMETRIC, dtype, links), material)
        self._space = VectorSpace(device, size, DOUBLE)
        self._softest_share = float(np.min(modulus) / np.max(modulus))

    def solve(self, rtol: float, limit: int, progress: Progress) -> Effort:
        """The next case."""
        device = self._model.device
        case = len(self._fields)
        history = list[float]()
        u = self._space.empty()
        steps = device.upload(self.gradients[case] * self._grid.spacing)
        device.run(_uniform_field, u.size // self._model.components, self._grid.node_shape, steps, u)

        def goal(first: float, carried: float) -> float:
            """Stiff grains make the first residual dwarf the forces that the cell ends up carrying."""
            return rtol * min(first, min(_BALANCE_SLACK, rtol**-0.5) * max(carried, first * self._softest_share))

        def watch(iterations: int, _: float) -> bool:
            progress.text = f"numba-fem: load case {case + 1} of {len(self.gradients)}, iteration {iterations:,}"
            return False

        no_loads = device.empty(0, np.int64), device.empty(0, DOUBLE)
        residual = Refinement(self.system.equations, no_loads, u, history).reduce(goal, limit, watch).residual
        self._fields.append(u)
        return Effort(residual, history)

    def energies(self) -> Floats:
        """u'K v for each pair. Unlike a mean stress, it is symmetric, and its error is that of a field squared."""
        forces = self._space.empty()
        products = np.empty((len(self._fields),) * 2)
        for row, u in enumerate(self._fields):
            self.system.equations.exact.whole.program(u, forces)
            products[row, : row + 1] = [self._space.inner(v, forces) for v in self._fields[: row + 1]]
            products[:row, row] = products[row, :row]
        return products

    def downloaded(self) -> list[Floats]:
        """With a row for each of the mesh's nodes."""
        model = self._model
        fields = []
        while self._fields:
            rows = model.device.download(self._fields.pop(0)).reshape((-1, 3) if model.components == 3 else -1)
            fields.append(rows[model.mesh.filling.nodes] if model.mesh.filling else rows)
        return fields


def _unit_strains() -> Floats:
    strains = np.zeros((6, 3, 3))
    for case, (i, j) in enumerate(PAIRS):
        strains[case, i, j] = strains[case, j, i] = 1 if i == j else 0.5
    return strains


@ForEach
def _uniform_field(node: int, shape: Triple, steps: Array, out: Array) -> None:
    """Zero at the centre, where it rounds least. `steps` has each component's change along each edge of a cell."""
    i, j, k = position(node, shape[0], shape[1])
    width = steps.size // 3
    x = i - (shape[0] - 1) / 2
    y = j - (shape[1] - 1) / 2
    z = k - (shape[2] - 1) / 2
    for c in range(width):
        out[np.uint64(node * width + c)] = steps[3 * c] * x + steps[3 * c + 1] * y + steps[3 * c + 2] * z
