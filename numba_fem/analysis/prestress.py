"""The stiffness that a state under load adds: that of its stress, and that of loads which change as the body moves.

A pressure follows its faces. Where those are closed, or held at their rim, it has a potential and a symmetric
stiffness. Otherwise it may do work around a cycle, as one on the free end of a column does, and no eigenproblem with
symmetric matrices describes it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.in_cells import Spin
from numba_fem.analysis.conditions.on_faces import Pressure
from numba_fem.analysis.eigenproblem import vectors_of
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.result import Result
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.prestress import PressureStiffness, StressStiffness
from numba_fem.linalg.eigen import Eigenpairs
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.host.arrays import Floats
from numba_fem.solvers.linear import LinearSolver

FIXED_PRESSURE = "pressure keeps its direction: on faces with a free rim, one that follows them is not conservative"
_MOST_SKEW = 0.1  # in the energy norm of a mode. An eigenvalue changes by about its square.


class LoadStiffness(NamedTuple):
    of_spins: tuple[Term, ...] = ()
    of_pressure: PressureStiffness | None = None

    @classmethod
    def of(cls, model: Model, loads: Sequence[tuple[float, Condition]]) -> "LoadStiffness":
        """Each load comes after its factor."""
        spins = [load.load_stiffness(model).scaled(factor) for factor, load in loads if isinstance(load, Spin)]
        pressures = [load.load_stiffness(model).scaled(factor) for factor, load in loads if isinstance(load, Pressure)]
        return cls(of_spins=tuple(spins), of_pressure=PressureStiffness.joined(pressures) if pressures else None)

    @property
    def terms(self) -> tuple[Term, ...]:
        """With the symmetric part of the pressure's."""
        return (*self.of_spins, self.of_pressure.symmetric_part()) if self.of_pressure else self.of_spins

    def is_conservative(self, solver: LinearSolver, pairs: Eigenpairs, factors: Floats | float = 1.0) -> bool:
        """Whether the skew part of the pressure's stiffness, times each mode's factor, hardly changes that mode."""
        if self.of_pressure is None:
            return True
        matrix = solver.matrix
        device = matrix.device
        skew = matrix.constrained_form(WeakForm(matrix.form.bulk.scaled(0), (self.of_pressure.skew_part(),)))
        forces = solver.space.empty()
        motion = solver.space.empty()
        energies = device.zeros(max(len(pairs.values), 1), np.float64)
        weights = np.broadcast_to(factors, len(pairs.values)) * matrix.scale**-0.5
        for mode, vector in enumerate(vectors_of(solver, pairs)):
            skew.apply(vector, motion)
            copying(device, motion, forces, weights[mode])()
            solver.preconditioner.apply(forces, motion)
            solver.space.dot(forces, motion, energies[mode : mode + 1])
        return bool(np.abs(device.download(energies)).max() <= _MOST_SKEW**2)


class Prestress(NamedTuple):
    of_stress: StressStiffness
    of_loads: LoadStiffness

    @classmethod
    def of(cls, model: Model, result: Result, of_loads: LoadStiffness) -> "Prestress":
        """From a linear result on the model's mesh."""
        solution = result._trusted_solution
        stiffness = replace(solution.stiffness, mesh=model.mesh)
        return cls(of_stress=StressStiffness.of(stiffness, solution.equilibrium_stress()), of_loads=of_loads)

    @property
    def form(self) -> WeakForm:
        return WeakForm(self.of_stress, self.of_loads.terms)

    def with_fixed_pressure(self) -> "Prestress":
        return self._replace(of_loads=self.of_loads._replace(of_pressure=None))
