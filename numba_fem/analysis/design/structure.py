"""The compliance of a field of densities by SIMP (Bendsoe and Sigmund, 2003), and its sensitivity.

E(rho) = E_solid (void + (1 - void) rho^penalty),  c = f'u,  dc/drho = -(dE/drho) / E u'K_cell u
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.design.options import Options
from numba_fem.analysis.design.task import Task
from numba_fem.linalg.multigrid.options import current_options
from numba_fem.linalg.refinement import Goal
from numba_fem.linalg.vectors import SparseVector
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.solvers.averaged import averaged, moduli_on_device, voxel_operator, writable_matrix
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE, cycle_dtype_for
from numba_fem.solvers.method import GEOMETRIC

_MOST_ITERATIONS = 5000


class _LoadCase(NamedTuple):
    f: SparseVector
    goal: Goal
    u: Array  # the last solution, from which the next solve starts


class Structure:
    """It solves with K / scale, whose entries are about 1. `sensitivity` is -d log(compliance) / d density."""

    def __init__(self, task: Task, options: Options, rtol: float, dtype: np.dtype[Any]) -> None:
        device = task.device
        modulus = task.stiffness.moduli
        largest = np.max(modulus)
        least = np.min(modulus, where=modulus > 0, initial=np.inf)
        self._simp = np.float64(options.penalty), np.float64(options.void_modulus)
        self._scale = float(largest * task.stiffness.voxel_factor(task.grid.spacing))
        self._solid_moduli = device.upload(np.ravel(modulus / largest))

        cycle_dtype = cycle_dtype_for(least * options.void_modulus, largest)
        self._multigrid = current_options()._replace(cycle_dtype=cycle_dtype)
        self._dtype = dtype if dtype == cycle_dtype else DOUBLE  # only these two operators get the new moduli
        self._matrix = matrix = writable_matrix(device, task.grid, task.stiffness, task.field, task.dirichlet)
        self._solver: LinearSolver | None = None

        self._cases = [
            _LoadCase(
                f=matrix.upload(loads),
                goal=_fixed_goal(rtol * float(np.linalg.norm(loads.values))),
                u=device.zeros(matrix.size, DOUBLE),
            )
            for loads in task.cases
        ]
        self.sensitivity = device.empty(matrix.mesh.cell_count, DOUBLE)

    def analyse(self, density: Array) -> tuple[float, int]:
        """Returns the compliance and the iterations, each summed over the load cases, and sets `sensitivity`."""
        matrix = self._matrix
        device = matrix.device
        device.run(_penalise, density.size, density, self._simp, self._solid_moduli, moduli_on_device(matrix))
        if self._solver:
            self._solver.refresh()
        else:
            self._solver = LinearSolver(matrix, GEOMETRIC, self._dtype, coarsening=averaged, options=self._multigrid)

        compliance = 0.0
        iterations = 0
        device.clear(self.sensitivity)
        for case in self._cases:
            solved = self._solver.solve(case.f, case.u, case.goal, max_iterations=_MOST_ITERATIONS)
            compliance += solved.work - solved.imbalance  # whose error is that of u, squared
            iterations += len(solved.history)
            voxel_operator(matrix).add_work(case.u, case.u, self.sensitivity)
        device.run(_by_density, density.size, density, self._simp, np.float64(1 / compliance), self.sensitivity)
        return compliance / self._scale, iterations


def _fixed_goal(norm: float) -> Goal:
    return lambda first, carried: norm


@ForEach
def _penalise(item: int, density: Array, simp: tuple[float, float], solid: Array, modulus: Array) -> None:
    cell = np.uint64(item)
    penalty, void = simp
    modulus[cell] = solid[np.uint64(min(item, solid.size - 1))] * (void + (1 - void) * density[cell] ** penalty)


@ForEach
def _by_density(item: int, density: Array, simp: tuple[float, float], factor: float, energy: Array) -> None:
    """Multiplies each cell's u'K u by factor (dE/drho) / E."""
    cell = np.uint64(item)
    penalty, void = simp
    rising = (1 - void) * density[cell] ** (penalty - 1)
    energy[cell] *= factor * penalty * rising / (void + rising * density[cell])
