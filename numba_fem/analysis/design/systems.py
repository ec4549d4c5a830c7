"""The linear system of a design, whose moduli are written on the device before each solve."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from numba_fem.analysis.design.task import Task
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.linalg.krylov import Monitor
from numba_fem.linalg.multigrid.options import current_options
from numba_fem.linalg.refinement import Goal, Solved
from numba_fem.linalg.vectors import SparseVector, copying, duplicate
from numba_fem.mesh.mesh import Filling
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.averaged import averaged, moduli_on_device, writable_matrix
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix, cycle_dtype_for
from numba_fem.solvers.method import GEOMETRIC, choose_method, whole_box

T = TypeVar("T", bound=CellTerm)

_MOST_ITERATIONS = 5000
_COST_OF_AGGREGATES = 15  # in iterations
_AGEING = 3  # iterations that each step is taken to lose, since a count may also fall for other reasons


class DesignSystem(ABC):
    """Its matrix is K / `scale`. The caller writes a share of `solid_moduli` into `moduli`, and then calls `refresh`.

    With a `filling`, its cells and nodes are those of the box around the mesh.
    """

    matrix: SystemMatrix
    moduli: Array
    solid_moduli: Array  # one for each cell, or one for all
    scale = 1.0
    filling: Filling | None = None

    def __init__(self, task: Task, void_modulus: float, dtype: np.dtype[Any]) -> None:
        self._width = task.model.components
        moduli = task.form.bulk.with_unit_thickness().moduli
        least = np.min(moduli, where=moduli > 0, initial=np.inf)
        self._multigrid = current_options()._replace(cycle_dtype=cycle_dtype_for(least * void_modulus, np.max(moduli)))
        self._dtype = dtype if dtype == self._multigrid.cycle_dtype else DOUBLE

    def on_cells(self, term: T) -> T:
        return term.spread(self.filling) if self.filling else term

    def places(self, dofs: Ints) -> Ints:
        """Where its vectors have these DoFs of the mesh."""
        if not self.filling:
            return dofs
        nodes, components = np.divmod(dofs, self._width)
        return self.filling.nodes[nodes] * self._width + components

    @abstractmethod
    def refresh(self) -> None: ...

    @abstractmethod
    def solve(self, b: SparseVector | Array, x: Array, goal: Goal) -> Solved: ...


def system_for(task: Task, void_modulus: float, rtol: float, dtype: np.dtype[Any]) -> DesignSystem:
    stiffness = task.form.bulk
    is_plain = not (task.form.others or task.constraints.mpcs or np.ndim(stiffness.formulation))
    if is_plain and task.model.mesh.image_shape and stiffness.suits_grids:
        return _GridSystem(task, void_modulus, dtype)
    return _MeshSystem(task, void_modulus, rtol, dtype)


class _GridSystem(DesignSystem):
    """The voxel product on the whole box, with averaged levels that are refilled in place."""

    def __init__(self, task: Task, void_modulus: float, dtype: np.dtype[Any]) -> None:
        super().__init__(task, void_modulus, dtype)
        model = task.model
        _, grid = whole_box(model.mesh, "optimize")
        self.filling = model.mesh.filling
        stiffness = self.on_cells(task.form.bulk.with_unit_thickness())
        largest = np.max(stiffness.moduli)
        dirichlet = self.places(task.constraints.eliminated)
        self.matrix = writable_matrix(model.device, grid, stiffness, model.field, dirichlet)
        self.moduli = moduli_on_device(self.matrix)
        self.solid_moduli = model.device.upload(np.ravel(stiffness.moduli / largest))
        self.scale = float(largest * stiffness.voxel_factor(grid.spacing))
        self._solver: LinearSolver | None = None

    def refresh(self) -> None:
        if self._solver:
            self._solver.refresh()
        else:
            self._solver = LinearSolver(
                self.matrix, GEOMETRIC, self._dtype, coarsening=averaged, options=self._multigrid
            )

    def solve(self, b: SparseVector | Array, x: Array, goal: Goal) -> Solved:
        assert self._solver
        return self._solver.solve(b, x, goal, max_iterations=_MOST_ITERATIONS)


class _MeshSystem(DesignSystem):
    """Any cells, terms and constraints, by the methods of `solve`.

    Aggregates that come to span solid and void can triple the iterations. So they are chosen anew once they have lost
    as much as that costs, against the first step that used them.
    """

    def __init__(self, task: Task, void_modulus: float, rtol: float, dtype: np.dtype[Any]) -> None:
        super().__init__(task, void_modulus, dtype)
        model = task.model
        device = model.device
        constraints = task.constraints
        self.moduli = device.empty(model.mesh.cell_count, DOUBLE)
        self.solid_moduli = device.upload(np.ones(1))
        form = WeakForm(replace(task.form.bulk, shares=self.moduli), task.form.others)
        self.matrix = SystemMatrix(form, model.field, constraints.eliminated, device=device, mpcs=constraints.mpcs)
        suits_grids = form.suits_grids and not (constraints.mpcs or model.mesh.filling)
        self._method = choose_method(model.mesh, model.components, "auto", suits_grids)
        self._rtol = rtol
        self._iterations: list[int] = []  # of each step with the present aggregates
        self._solver: LinearSolver | None = None

    def refresh(self) -> None:
        lost = sum(max(count - self._iterations[0], 0) + _AGEING for count in self._iterations)
        if self._solver and lost >= _COST_OF_AGGREGATES:
            self._solver.forget_aggregates()
            self._iterations = []
        self._iterations.append(0)
        if self._solver:
            self._solver.refresh(self.matrix.form)
        else:
            self._solver = LinearSolver(
                self.matrix, self._method, self._dtype, options=self._multigrid, may_factorise=True
            )

    def solve(self, b: SparseVector | Array, x: Array, goal: Goal) -> Solved:
        solver = self._solver
        assert solver
        device = self.matrix.device
        guess = duplicate(device, x)

        def attempt(monitor: Monitor, history: list[float]) -> Solved:
            copying(device, guess, x)()
            return solver.solve(b, x, goal, max_iterations=_MOST_ITERATIONS, monitor=monitor, history=history)

        with Progress(False, "") as unseen:
            solved = solver.by_best_method(attempt, self._rtol, None, unseen)
        self._iterations[-1] += len(solved.history)
        return solved
