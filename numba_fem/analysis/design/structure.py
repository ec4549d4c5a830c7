"""The compliance of a layout of densities by SIMP, and its derivative."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.conditions.condition import Entries
from numba_fem.analysis.design.hierarchy import ChangingLevels, Tier
from numba_fem.analysis.design.task import Task
from numba_fem.analysis.system import DOUBLE, cycle_dtype
from numba_fem.assembly.cell_work import add_brick_work
from numba_fem.linalg.cg import ConjugateGradients
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.multigrid.cycle import Cycle, falling_back
from numba_fem.linalg.refinement import Equations, Refinement
from numba_fem.linalg.vectors import VectorSpace, take
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach

_MOST_ITERATIONS = 5000


class Simp(NamedTuple):
    """A cell's modulus is that of the solid times void_modulus + (1 - void_modulus) density ^ penalty."""

    penalty: float
    void_modulus: float


class _Case:
    """It keeps its last solution, from which the next solve starts."""

    def __init__(self, device: Device, size: int, loads: Entries) -> None:
        self.loads = device.upload(loads.indices), device.upload(loads.values)
        self.norm = float(np.linalg.norm(loads.values))
        self.u = device.zeros(size, DOUBLE)
        self._at_loads = VectorSpace(device, len(loads.indices), DOUBLE)

    def work(self) -> float:
        return self._at_loads.inner(take(self._at_loads.device, self.u, self.loads[0]), self.loads[1])


class Structure:
    """It solves K / scale, whose entries are about 1. `benefit` is minus the derivative of log(compliance)."""

    def __init__(self, task: Task, simp: Simp, rtol: float, dtype: np.dtype[Any]) -> None:
        self._device = device = task.device
        modulus = task.material.modulus
        self._simp = Simp(*map(np.float64, simp))
        self._rtol = rtol
        largest = np.max(modulus)
        least = np.min(modulus, where=modulus > 0, initial=np.inf)
        self._scale = float(largest * task.material.brick_scaling(task.grid.spacing).factor)
        self._solid = device.upload(np.ravel(modulus / largest))
        real = cycle_dtype(least * simp.void_modulus, largest)
        self._fine = fine = Tier(device, task.grid, task.material, task.held, real)
        self._levels = ChangingLevels(fine)
        self._exact = Constrained(fine.exact, fine.held)
        self._iterated = Constrained(fine.rounded, fine.held) if dtype == real else self._exact
        self._cases = [_Case(device, fine.jacobi.size, loads) for loads in task.cases]
        self._solver: tuple[Cycle, ConjugateGradients] | None = None
        self.benefit = device.empty(fine.modulus.size, DOUBLE)

    def analyse(self, density: Array) -> tuple[float, int]:
        """The compliance and the iterations, each summed over the load cases. It sets `benefit`."""
        device = self._device
        fine = self._fine
        compliance = 0.0
        iterations = 0
        device.run(_penalise, density.size, density, self._simp, self._solid, fine.modulus)
        cycle, cg = self._refreshed_solver()
        equations = Equations(self._exact, cg, fine.jacobi.inverse, 1.0, 0.0, falling_back(cycle, cg))
        device.clear(self.benefit)
        for case in self._cases:
            history = list[float]()
            goal = self._rtol * case.norm
            refinement = Refinement(equations, case.loads, case.u, history)
            refinement.reduce(lambda *_, goal=goal: goal, _MOST_ITERATIONS, lambda *_: False)
            compliance += case.work() - refinement.imbalance()  # whose error is that of u, squared
            iterations += len(history)
            add_brick_work(fine.exact, case.u, case.u, self.benefit)
        device.run(_by_density, density.size, density, self._simp, np.float64(1 / compliance), self.benefit)
        return compliance / self._scale, iterations

    def _refreshed_solver(self) -> tuple[Cycle, ConjugateGradients]:
        hierarchy = self._levels.refresh()
        product = self._iterated.whole
        if self._solver:
            cycle, cg = self._solver
            if cycle.use(*hierarchy):
                cg.capture()
        else:
            cycle = Cycle(self._device, *hierarchy, self._fine.jacobi.dtype, product.dtype)
            space = VectorSpace(self._device, product.shape[0], product.dtype)
            self._solver = cycle, ConjugateGradients(space, self._iterated.apply, cycle.apply)
        return self._solver


@ForEach
def _penalise(item: int, density: Array, simp: Simp, solid: Array, modulus: Array) -> None:
    cell = np.uint64(item)
    penalty, void = simp
    modulus[cell] = solid[np.uint64(min(item, solid.size - 1))] * (void + (1 - void) * density[cell] ** penalty)


@ForEach
def _by_density(item: int, density: Array, simp: Simp, factor: float, energy: Array) -> None:
    cell = np.uint64(item)
    penalty, void = simp
    rising = (1 - void) * density[cell] ** (penalty - 1)
    energy[cell] *= factor * penalty * rising / (void + rising * density[cell])
