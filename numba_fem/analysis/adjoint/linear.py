"""The differentiable solve of a linear model: R = K u - f.

Its `material` inputs are each cell's modulus (mu, the conductivity, or an anisotropic law's own) and lambda / mu.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numba_fem.analysis.adjoint import placement
from numba_fem.analysis.adjoint.equilibrium import DifferentiableModel, SolvedState, SolveInputs
from numba_fem.analysis.adjoint.following import CellParameters, FollowingSolver, Nominal
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.in_cells import ThermalStrain
from numba_fem.analysis.driver import Discretisation, SolverOptions
from numba_fem.analysis.model import Model
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import stiffness_term
from numba_fem.assembly.sensitivity import Derivatives, DeviceCells, Needed
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.constrained import clear_at
from numba_fem.linalg.multigrid.options import current_options
from numba_fem.linalg.vectors import add_at, add_multiple, duplicate, take
from numba_fem.runtime.errors import ConvergenceError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix
from numba_fem.solvers.method import choose_method


@dataclass(frozen=True, eq=False, kw_only=True)
class _Placed:
    """What depends on where the nodes are, but not on the material."""

    points: Floats | None  # None for the mesh's own
    model: Model
    terms: tuple[Term, ...]  # beside the stiffness
    loads: Array  # without the thermal forces


@dataclass(frozen=True, eq=False, kw_only=True)
class _Baseline:
    """A shape with the material that a preconditioner is built for."""

    shape: _Placed
    nominal: Nominal
    cells: DeviceCells


class LinearModel(DifferentiableModel):
    """It has a linear solver of its own, for which that of `current` stands aside. `loads` include those of films."""

    def __init__(self, current: Discretisation, options: SolverOptions, loads: Sequence[Condition]) -> None:
        self.model = model = current.model
        self.constraints = constraints = current.constraints
        self.loads = list(loads)
        self._current = current
        self._options = options
        self._aggregation = current.solver.stand_aside()
        self._heating = problem.heating_of(model, self.loads)
        self._own_shape = self._shape_of(None, model, current.form.others)

        device = model.device
        self._uncarried_dofs = constraints.uncarried_dofs()
        self._uncarried = device.upload(self._uncarried_dofs)
        self._eliminated_values = device.upload(constraints.eliminated_values(constraints.dirichlet.values))
        self._baseline: _Baseline | None = None
        self._solver: FollowingSolver | None = None

    @property
    def iterations(self) -> int:
        """Of the last forward or adjoint solve."""
        return self._solver.iterations if self._solver else 0

    def solve(self, inputs: SolveInputs, rtol: float) -> LinearState:
        self._require_carried(inputs.forces)
        moduli, ratios = inputs.material or (None, None)
        parameters = moduli, ratios
        shape = self._shape_for(inputs.points)
        baseline = self._baseline
        if not (baseline and baseline.shape is shape and self._solver and self._solver.can_follow(parameters)):
            baseline = self._baseline_of(shape, parameters)
        state = LinearState(self, inputs, parameters, baseline, rtol)
        state.u = self.solved(state, state.loads(), self._values_for(inputs.dirichlet))
        return state

    def solved(self, state: LinearState, b: Array, values: Array | None, transpose: bool = False) -> Array:
        """With the state's matrix. If an older preconditioner does not serve it after all, it gets its own."""
        if state.baseline.nominal.iteration_limit:
            with suppress(ConvergenceError):
                return self.solver_for(state).solve(b, values, state.rtol, transpose)
            if not np.isfinite(self.model.device.download(b)).all():  # a backward pass hands on a NaN that it is given
                return self.model.device.upload(np.full(b.size, np.nan))
            state.baseline = self._baseline_of(state.baseline.shape, state.parameters)
        return self.solver_for(state).solve(b, values, state.rtol, transpose)

    def solver_for(self, state: LinearState) -> FollowingSolver:
        """With the state's matrix, and the preconditioner that the state was solved with."""
        baseline = state.baseline
        if self._baseline is not baseline:
            has_same_mesh = self._baseline and self._baseline.shape is baseline.shape
            self._baseline = None
            if self._solver and has_same_mesh:
                self._solver.refresh(baseline.nominal)
            else:
                self._solver = None  # frees its memory before the next set-up
                self._solver = FollowingSolver(self._linear_solver(baseline), baseline.nominal)
            self._baseline = baseline
        assert self._solver
        self._solver.follow(state.parameters)
        return self._solver

    def carried(self, forces: Array) -> Array:
        """Without those on DoFs that are in no cell and no equation, since these never move."""
        if self._uncarried.size:
            forces = duplicate(self.model.device, forces)
            clear_at(self.model.device, self._uncarried, forces)
        return forces

    @property
    def is_heated(self) -> bool:
        return self._heating is not None

    def _require_carried(self, forces: Array | None) -> None:
        if forces is not None and self._uncarried.size:
            device = self.model.device
            values = device.download(take(device, forces, self._uncarried))
            self.constraints.require_carried(Entries(indices=self._uncarried_dofs, values=values))

    def _values_for(self, dirichlet: Array | None) -> Array:
        """At the eliminated DoFs."""
        if dirichlet is None:
            return self._eliminated_values
        if not self.constraints.mpcs:
            return dirichlet
        device = self.model.device
        return device.upload(self.constraints.eliminated_values(device.download(dirichlet)))

    def _shape_for(self, points: Array | None) -> _Placed:
        if points is None:
            return self._own_shape
        on_host = self.model.device.download(points)
        last = self._baseline and self._baseline.shape
        if last and last.points is not None and np.array_equal(last.points, on_host):
            return last
        model = placement.moved(self.model, self.loads, on_host)
        terms = problem.weak_form(model, self._current.with_terms).others
        return self._shape_of(on_host, model, tuple(replace(term, mesh=model.stiffness.mesh) for term in terms))

    def _shape_of(self, points: Floats | None, model: Model, terms: tuple[Term, ...]) -> _Placed:
        (f, _), _ = problem.load_vector(model, [load for load in self.loads if not isinstance(load, ThermalStrain)])
        self.constraints.require_carried(f)
        device = model.device
        loads = device.zeros(model.dofs.size, DOUBLE)
        add_at(device, loads, device.upload(f.indices), 1, device.upload(f.values))
        return _Placed(points=points, model=model, terms=terms, loads=loads)

    def _baseline_of(self, shape: _Placed, parameters: CellParameters) -> _Baseline:
        """The host chooses the formulations and the multigrid levels, so it takes a copy of the parameters."""
        model = shape.model
        stiffness = model.stiffness
        given = [None if values is None else model.device.download(values) for values in parameters]
        changed = tuple(own if new is None else new for own, new in zip(stiffness.parameters, given, strict=False))
        changed += stiffness.parameters[len(changed) :]
        if parameters[1] is None:
            stiffness = replace(stiffness, parameters=changed)
        else:
            materials = replace(model.materials, parameters=changed)
            stiffness = replace(
                stiffness_term(model.given, model.raised, materials, model.formulation), mesh=stiffness.mesh
            )
        heated = replace(stiffness, heating=self._heating) if isinstance(stiffness, Continuum) else stiffness
        return _Baseline(
            shape=shape,
            nominal=Nominal(form=WeakForm(stiffness, shape.terms), parameters=parameters),
            cells=DeviceCells(model.device, heated),
        )

    def _linear_solver(self, baseline: _Baseline) -> LinearSolver:
        model = self.model
        form = baseline.nominal.form
        constraints = self.constraints
        preconditioner = self._options.preconditioner
        changes_only_moduli = baseline.shape is self._own_shape and baseline.nominal.parameters[1] is None
        with model.fitting():
            return LinearSolver(
                SystemMatrix(form, model.field, constraints.eliminated, device=model.device, mpcs=constraints.mpcs),
                choose_method(form.mesh, model.components, preconditioner, form.suits_grids and not constraints.mpcs),
                self._current.solver.dtype,
                options=current_options().for_many_solves(model.device),
                may_switch=preconditioner != "geometric",
                may_factorise=preconditioner == "auto",
                aggregation=self._aggregation if changes_only_moduli else None,
            )


class LinearState(SolvedState):
    def __init__(
        self, owner: LinearModel, inputs: SolveInputs, parameters: CellParameters, baseline: _Baseline, rtol: float
    ) -> None:
        self.model = baseline.shape.model
        self.constraints: ConstraintHandler = owner.constraints
        self.inputs = inputs
        self.parameters = parameters
        self.baseline = baseline
        self.rtol = rtol
        self._owner = owner

    def loads(self) -> Array:
        """f, which the caller must not write to."""
        device = self.model.device
        f = self.baseline.shape.loads
        if self.inputs.forces is None and not self._owner.is_heated:
            return f
        f = duplicate(device, f)
        if self.inputs.forces is not None:
            add_multiple(device, f, 1, self.inputs.forces)
        if self._owner.is_heated:
            self._cells.add_forces(device.zeros(f.size, DOUBLE), -1, f)
        return f

    def at_rest(self) -> LinearState:
        state = LinearState(self._owner, self.inputs, self.parameters, self.baseline, self.rtol)
        state.u = self.model.device.zeros(self.u.size, DOUBLE)
        return state

    def adjoint(self, by_u: Array) -> Array:
        return self._owner.solved(self, self._owner.carried(by_u), None, transpose=True)

    def residual(self) -> Array:
        forces = self._owner.solver_for(self).product(self.u)
        add_multiple(self.model.device, forces, -1, self.loads())
        return forces

    def residual_derivatives(self, v: Array, needed: Needed) -> Derivatives:
        device = self.model.device
        found = self._cells.work_derivatives(self.u, v, needed._replace(u=False))
        if needed.points and self._owner.loads:
            u_and_v = device.download(self.u), device.download(v)
            of_loads = placement.work_by_points(self.model, self._owner.loads, *u_and_v)
            add_multiple(device, found.points, -1, device.upload(of_loads))
        return found._replace(u=self._owner.solver_for(self).product(v, transpose=True) if needed.u else None)

    def gauss_stress(self) -> Array:
        return self._cells.gauss_stress(self.u)

    def stress_derivatives(self, weights: Array, needed: Needed) -> Derivatives:
        return self._cells.stress_derivatives(self.u, weights, needed)

    @cached_property
    def _cells(self) -> DeviceCells:
        return self.baseline.cells.with_parameters(self.parameters)
