"""A limit on the von Mises stress at every integration point, as one constraint (Le et al., 2010).

The stress of a cell of density rho is sqrt(rho) times that of the solid at its strain. It is the true one in the solid,
and vanishes in voids, so that an overstressed cell can leave. With r = stress / limit at each point, the constraint is
the p-norm of r, times the factor that makes it the largest r. That factor is held in the derivative:

    value = max r,  d value = max r sum (r^p / sum r^p) d log r
"""

import math
from typing import Any

import numpy as np

from numba_fem.analysis.design.filtering import Densities, largest
from numba_fem.analysis.design.regions import laid_out
from numba_fem.analysis.design.responses import DesignResponse
from numba_fem.analysis.design.structure import Structure
from numba_fem.analysis.design.task import Task
from numba_fem.assembly.cell_values import flat_values
from numba_fem.assembly.sensitivity import DeviceCells, Needed
from numba_fem.linalg.vectors import VectorSpace, copying
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import total, vec

# A low power finds the layout, and a high one then sees the peaks alone.
_FIRST_POWER = 6.0
_LAST_POWER = 24.0
_STEPS_TO_DOUBLE = 30
_AIM = 0.99  # the peak moves from point to point, and so wavers about the aim


def checked_limits(task: Task, given: Any) -> Floats:
    """A number, or one for each cell of the mesh."""
    if not task.model.field.is_displacement:
        raise InputError("stress_limit is for solids, and this model conducts heat")
    limits = to_host(given)
    if limits.dtype.kind not in "fiu" or not (np.all(limits > 0) and np.isfinite(limits).any()):
        raise InputError("stress_limit must be a positive number, or one per cell, of which some may be inf")
    return np.asarray(flat_values(task.model.given, "stress_limit", limits), np.float64)


class StressLimit(DesignResponse):
    """Its value is the largest stress over its limit, in all load cases. `peak` is the largest that has a limit."""

    limit = 1.0

    def __init__(self, task: Task, structure: Structure, limits: Floats, void: float) -> None:
        self._structure = structure
        self._device = device = structure.device
        self._mesh = mesh = task.model.given
        self._void = np.float64(void)
        self._cells = DeviceCells(device, structure.stiffness)
        inverse_limits = laid_out(mesh, np.full(mesh.cell_count, 1 / limits))
        self._inverse_limits = structure.on_own_cells(device.upload(inverse_limits))
        self._points = VectorSpace(device, self._inverse_limits.size * self._cells.point_count, np.dtype(np.float64))
        self._adjoints = [structure.vectors.zeros() for _ in task.cases]
        self._ratios = [self._points.empty() for _ in task.cases]  # r, and then (r / max r)^(p / 2)
        self.slope = device.empty(task.kinds.size, np.float64)
        self.peak = 0.0
        self.power = _FIRST_POWER

    @property
    def aim(self) -> float:
        return _AIM

    @property
    def shortfall(self) -> str:
        mesh = self._mesh
        by_cell = np.max([self._device.download(ratios) for ratios in self._ratios], axis=0)
        by_cell = by_cell.reshape(-1, self._cells.point_count).max(axis=1)
        cell = by_cell[slice(None) if len(by_cell) == mesh.cell_count else mesh.image_cells()].argmax()
        place = ", ".join(f"{along:.4g}" for along in mesh.cell_centers[cell])
        return f"the von Mises stress reaches {self.value:.4g} times stress_limit, near ({place})"

    def evaluate(self, design: Densities, step: int) -> None:
        device = self._device
        structure = self._structure
        self.power = min(_FIRST_POWER * 2 ** min((step - 1) / _STEPS_TO_DOUBLE, 10), _LAST_POWER)
        density = device.empty(structure.density.size, np.float64)
        device.run(_lift, density.size, structure.density, self._void, density)

        stresses = [self._cells.gauss_stress(u) for u in structure.solutions]
        limited = self._points.empty()
        self.peak = 0.0
        for stress, ratios in zip(stresses, self._ratios, strict=True):
            device.run(_relax, limited.size, density, self._inverse_limits, stress, limited, ratios)
            self.peak = max(self.peak, largest(device, limited))
        self.value = max(largest(device, ratios) for ratios in self._ratios)
        device.clear(self.slope)
        if self.value:
            self._add_slope(density, stresses)

    def _add_slope(self, density: Array, stresses: list[Array]) -> None:
        device = self._device
        structure = self._structure
        for ratios in self._ratios:
            device.run(_raise_to_power, ratios.size, np.float64(1 / self.value), np.float64(self.power / 2), ratios)
        factor = np.float64(self.value / sum(self._points.inner(roots, roots) for roots in self._ratios))

        by_density = device.zeros(density.size, np.float64)
        loads = []
        for u, stress, roots in zip(structure.solutions, stresses, self._ratios, strict=True):
            device.run(_differentiate, density.size, density, factor, roots, stress, by_density)
            loads.append(self._cells.stress_derivatives(u, stress, Needed(u=True)).u)
        copying(device, by_density, by_density, 1 - self._void)()
        structure.add_from_own_cells(by_density, self.slope)
        structure.add_adjoint_slope(loads, self._adjoints, self.slope)


@jitable
def _half_gradient(stress: Vec) -> Vec:
    """Half the derivative of the squared von Mises stress. Its product with the stress is that square."""
    mean = (stress[0] + stress[1] + stress[2]) / 3
    return (stress - vec(mean, mean, mean, 0.0, 0.0, 0.0)) * vec(1.5, 1.5, 1.5, 3.0, 3.0, 3.0)


@ForEach
def _lift(cell: int, density: Array, void: float, out: Array) -> None:
    """A void that carries the load must not pass for free of stress."""
    out[cell] = void + (1 - void) * density[cell]


@ForEach
def _relax(point: int, density: Array, inverse_limits: Array, stresses: Array, limited: Array, ratios: Array) -> None:
    cell = point // (ratios.size // density.size)
    stress = load(stresses, point, 6)
    von_mises = 0.0
    if inverse_limits[cell] > 0:
        von_mises = math.sqrt(density[cell] * max(total(_half_gradient(stress) * stress), 0.0))
    limited[point] = von_mises
    ratios[point] = von_mises * inverse_limits[cell]


@ForEach
def _raise_to_power(point: int, factor: float, power: float, ratios: Array) -> None:
    ratio = factor * ratios[point]
    ratios[point] = ratio**power if ratio > 1e-3 else 0.0


@ForEach
def _differentiate(cell: int, density: Array, factor: float, roots: Array, stresses: Array, by_density: Array) -> None:
    """Each point adds factor root^2 d log r. The derivative by its stress replaces that stress."""
    count = roots.size // density.size
    for point in range(cell * count, (cell + 1) * count):
        weight = factor * roots[point] ** 2
        gradient = vec(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        if weight:
            stress = load(stresses, point, 6)
            gradient = _half_gradient(stress)
            gradient = gradient * (weight / total(gradient * stress))
            by_density[cell] += weight / (2 * density[cell])
        store(stresses, point, gradient)
