"""The finite element model of a design by SIMP (Bendsoe and Sigmund, 2003), and derivatives by its densities.

K(rho) u = f + M(rho) b,  E(rho) = E_solid (void + (1 - void) ((1 - linear) rho^penalty + linear rho))

For a function J of the solution, K v = dJ/du gives dJ/drho = v'(M_cell b - (dE/drho) / E_solid K_cell u), where the
cells' matrices are those of the solid.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.design.options import Options
from numba_fem.analysis.design.systems import system_for
from numba_fem.analysis.design.task import LoadCase, Task, Weight
from numba_fem.assembly.terms.mass import Mass
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.refinement import Goal
from numba_fem.linalg.vectors import SparseVector, VectorSpace, add_at, add_multiple, copying, take
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.solvers.matrix import DOUBLE

# Weight falls as rho, and a stiffness that fell faster would let nearly empty cells sag without bound. A linear share
# keeps weight over stiffness below its inverse (Zhu, Zhang and Beckers, 2009).
_LINEAR_UNDER_WEIGHT = 1 / 16


class _Simp(NamedTuple):
    penalty: float
    void: float
    linear: float


class _DeviceWeight(NamedTuple):
    mass: Mass
    acceleration: Array
    add_work: Callable[[Array, Array, Array], None]


class _Case(NamedTuple):
    loads: SparseVector  # over the system's scale
    free_load: float  # the norm of those that are not at Dirichlet DoFs
    total_load: float
    weights: list[_DeviceWeight]
    u: Array  # from which the next solve starts


class Structure:
    """`analyse` solves every load case. It sets `compliance`, f'u, and `energy`, -2 times the potential energy.

    The two differ only if supports move, or by the task's `datum`. `iterations` counts those of CG since then.
    """

    def __init__(self, task: Task, options: Options, rtol: float, dtype: np.dtype[Any]) -> None:
        self.device = device = task.model.device
        self._task = task
        self._rtol = rtol
        self._simp = _Simp(
            penalty=np.float64(options.penalty),
            void=np.float64(options.void_modulus),
            linear=np.float64(_LINEAR_UNDER_WEIGHT if task.has_weight else 0),
        )
        self._system = system = system_for(task, options.void_modulus, rtol, dtype)
        self.stiffness = system.on_cells(task.form.bulk)
        self._add_work = self.stiffness.working(device, DOUBLE)
        self.vectors = VectorSpace(device, system.matrix.size, DOUBLE)
        filling = None if system.filling else task.model.given.filling
        self._own_cells = device.upload(filling.cells) if filling else None  # among those of the design
        self._cases = [self._case(case) for case in task.cases]

    @property
    def solutions(self) -> list[Array]:
        return [case.u for case in self._cases]

    def analyse(self, density: Array) -> None:
        device = self.device
        system = self._system
        held_values = self._task.held_values
        self.density = self.on_own_cells(density)
        device.run(_penalise, self.density.size, self.density, self._simp, system.solid_moduli, system.moduli)
        system.refresh()

        self.compliance = self.energy = 0.0
        self.iterations = 0
        for case in self._cases:
            solved = system.solve(self._loads(case), case.u, self._goal(case))
            self.iterations += len(solved.history)
            energy = solved.work - solved.imbalance  # whose error is that of u, squared
            self.compliance += system.scale * (solved.work if held_values.any() else energy)
            if held_values.any():
                energy -= device.download(solved.reactions)[: len(held_values)] @ held_values
            self.energy += system.scale * energy
            self.compliance += self._work_of_datum(case)

    def add_energy_slope(self, out: Array) -> None:
        """Adds d energy / d density. The energy is its own adjoint, and has the weight twice."""
        self._add_slope(self.solutions, 2, out)

    def add_adjoint_slope(self, by_solutions: list[Array], adjoints: list[Array], out: Array) -> None:
        """Adds what a function gains through the solutions. The `adjoints` are solved for, from their last values."""
        for b, v in zip(by_solutions, adjoints, strict=True):
            copying(self.device, b, b, 1 / self._system.scale)()
            if norm := self.vectors.norm(b):
                self.iterations += len(self._system.solve(b, v, _fixed_goal(self._rtol * norm)).history)
            else:
                self.device.clear(v)
        self._add_slope(adjoints, 1, out)

    def on_own_cells(self, values: Array) -> Array:
        """From a value for each cell of the design to one for each of `stiffness`."""
        return values if self._own_cells is None else take(self.device, values, self._own_cells)

    def add_from_own_cells(self, values: Array, out: Array) -> None:
        if self._own_cells is None:
            add_multiple(self.device, out, 1, values)
        else:
            add_at(self.device, out, self._own_cells, 1, values)

    def solutions_on_host(self) -> Floats:
        """A row for each load case, with the DoFs of the user's mesh."""
        places = self._given_places()
        return np.array([self.device.download(u)[places] for u in self.solutions]) + self._task.datum.level

    def from_given_nodes(self, values: Floats) -> Array:
        vector = np.zeros(self.vectors.size)
        vector[self._given_places()] = values
        return self.device.upload(vector)

    def _work_of_datum(self, case: _Case) -> float:
        """What f'u gains if the temperatures are not measured from the datum."""
        level, flows = self._task.datum
        if not level:
            return 0.0
        at_films = take(self.device, case.u, self.device.upload(self._system.places(flows.indices)))
        return float(flows.values @ (self.device.download(at_films) + level) + level * case.total_load)

    def _given_places(self) -> Any:
        model = self._task.model
        return self._system.places(np.arange(model.given.node_count * model.components))

    def _case(self, case: LoadCase) -> _Case:
        system = self._system
        indices, values = case.loads
        values = values / system.scale
        u = self.vectors.zeros()
        add_at(self.device, u, system.matrix.eliminated, 1, self.device.upload(self._task.held_values))
        return _Case(
            loads=system.matrix.upload(Entries(indices=system.places(indices), values=values)),
            free_load=float(np.linalg.norm(values[~np.isin(indices, self._task.constraints.dirichlet.indices)])),
            total_load=float(case.loads.values.sum()),
            weights=[self._weight(weight) for weight in case.weights],
            u=u,
        )

    def _weight(self, weight: Weight) -> _DeviceWeight:
        mass = self._system.on_cells(weight.mass)
        acceleration = np.zeros(self.vectors.size)
        acceleration[self._system.places(np.arange(weight.acceleration.size))] = weight.acceleration.ravel()
        return _DeviceWeight(
            mass=mass, acceleration=self.device.upload(acceleration), add_work=mass.working(self.device, DOUBLE)
        )

    def _loads(self, case: _Case) -> SparseVector | Array:
        if not case.weights:
            return case.loads
        f = self.vectors.zeros()
        add_at(self.device, f, case.loads.indices, 1, case.loads.values)
        for weight in case.weights:
            mass = replace(weight.mass, shares=self.density).scaled(1 / self._system.scale)
            mass.residual(self.device, weight.acceleration, f)
        return f

    def _goal(self, case: _Case) -> Goal:
        """Where the forces change with the design, it is a share of those that the body carries."""
        if case.weights or self._task.held_values.any():
            return lambda first, carried: self._rtol * (carried or first)
        return _fixed_goal(self._rtol * case.free_load)

    def _add_slope(self, adjoints: list[Array], times_weight: int, out: Array) -> None:
        device = self.device
        work = device.zeros(self.density.size, DOUBLE)
        for case, v in zip(self._cases, adjoints, strict=True):
            self._add_work(case.u, v, work)
        device.run(_by_density, work.size, self.density, self._simp, np.float64(-1 / times_weight), work)
        for case, v in zip(self._cases, adjoints, strict=True):
            for weight in case.weights:
                weight.add_work(weight.acceleration, v, work)
        copying(device, work, work, times_weight)()
        self.add_from_own_cells(work, out)


def _fixed_goal(norm: float) -> Goal:
    return lambda first, carried: norm


@ForEach
def _penalise(item: int, density: Array, simp: _Simp, solid: Array, modulus: Array) -> None:
    cell = np.uint64(item)
    rho = density[cell]
    share = (1 - simp.linear) * rho**simp.penalty + simp.linear * rho
    modulus[cell] = solid[np.uint64(min(item, solid.size - 1))] * (simp.void + (1 - simp.void) * share)


@ForEach
def _by_density(item: int, density: Array, simp: _Simp, factor: float, work: Array) -> None:
    """Multiplies each cell's work by factor (dE/drho) / E_solid."""
    cell = np.uint64(item)
    slope = (1 - simp.linear) * simp.penalty * density[cell] ** (simp.penalty - 1) + simp.linear
    work[cell] *= factor * (1 - simp.void) * slope
