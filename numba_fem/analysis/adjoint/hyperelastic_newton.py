"""Newton's method with its arrays, its launches and its preconditioner kept, for a model whose inputs change.

A solve goes from rest in increments, as `solve` does. It starts from an earlier answer only where that cannot lead to
another branch: the way from rest was smooth and stable, each load is much as it was then, and so is the new answer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.adjoint.equilibrium import point_count
from numba_fem.analysis.nonlinear.failure import stopped
from numba_fem.analysis.nonlinear.increments import Increments
from numba_fem.analysis.nonlinear.load_control import LoadControl
from numba_fem.analysis.nonlinear.path import Path
from numba_fem.analysis.nonlinear.statics import AtRest, Tolerances, begin_step
from numba_fem.analysis.nonlinear.step import RAMP, NonlinearStep
from numba_fem.assembly.nonlinear.adjustable import AdjustableMaterial, Setting
from numba_fem.assembly.nonlinear.followers import FollowerPressure
from numba_fem.assembly.nonlinear.form import Load, LoadSet
from numba_fem.assembly.nonlinear.reverse import SolidInReverse, made_adjustable
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.constrained import clear_at
from numba_fem.linalg.sparse_products import Transposition, mirroring, transpose
from numba_fem.linalg.vectors import add_multiple, copying, duplicate
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.divergence import Diverged

ROUNDING = 1e-14  # a tolerance that asks for as small a residual as the law allows
_ON_THE_WAY = 1e-8  # the tolerance of the increments. Only the last is then solved further.
_NEAR = 0.25  # of a load, or of the displacement
_MOST_STARTS = 8


class Reached(NamedTuple):
    """An equilibrium, with all that it takes to evaluate it again."""

    settings: Sequence[Setting]
    forces: Array | None
    unknowns: Array
    history: Array  # only the thinning of a sheet
    constraints: ConstraintHandler
    rtol: float


@dataclass(eq=False, kw_only=True)
class _EarlierAnswer:
    """The `loads` and the `u` of a solve from rest, and the `latest` equilibrium that has followed from it."""

    loads: Floats
    u: Array
    latest: Reached


class KeptNewton:
    """Its form is at one equilibrium at a time, and `restore` takes it back to another."""

    def __init__(
        self,
        at_rest: AtRest,
        step: NonlinearStep,
        materials: Sequence[AdjustableMaterial],
        tolerances: Tolerances,
        on_instability: Callable[[str], None],
    ) -> None:
        self._on_instability = on_instability
        self.model = model = at_rest.model
        self._at_rest = at_rest
        self._rules = step.incrementation
        self._device = model.device
        solid = made_adjustable(model.nonlinear_solid(step.nlgeom), materials)
        values = at_rest.constraints.dirichlet.values
        path = begin_step(at_rest, step, values, None, tolerances, Progress(False, ""), adjustable=solid)
        self._newton = path.newton
        self._form = form = path.form
        self._loading = path.loading
        self._loads_at = partial(path.loading.at, committed_time=0.0)
        self._require_no_pressure_on_sheets()

        load = Load(dead=Entries(indices=np.arange(form.size), values=np.ones(form.size)))
        self._uncarried = at_rest.constraints.uncarried(load.dead)  # in no cell and no equation, so they never move
        self._forces = form.add(load).values
        self._loading.pieces.append((RAMP, LoadSet(load=load)))
        self.reverse = SolidInReverse(form.solid, materials, point_count(model))
        self._present: Reached | None = None
        self._is_transposed = False
        self._answers: deque[_EarlierAnswer] = deque(maxlen=_MOST_STARTS)

    def solve(self, settings: Sequence[Setting], forces: Array | None, dirichlet: Floats, rtol: float) -> Reached:
        self._take(settings, forces)
        self._loading.end_at(dirichlet)
        on_host = self._device.download(self._forces)
        loads = np.append(dirichlet, on_host)
        self._at_rest.constraints.require_carried(Entries(indices=self._uncarried, values=on_host[self._uncarried]))

        earlier = self._nearest(loads)
        is_reached = earlier is not None and self._solve_from(earlier, rtol)
        if earlier:
            self._answers.remove(earlier)
        may_serve = is_reached or self._solve_from_rest(rtol)

        turning = self._newton.constraints.turning
        self._present = reached = Reached(
            settings=settings,
            forces=forces,
            unknowns=duplicate(self._device, self._form.unknowns),
            history=duplicate(self._device, self._form.solid.history),
            constraints=turning.linearised if turning else self._at_rest.constraints,
            rtol=rtol,
        )
        if earlier and is_reached:
            earlier.latest = reached
            self._answers.append(earlier)
        elif may_serve:
            self._answers.append(_EarlierAnswer(loads=loads, u=reached.unknowns[: self._form.size], latest=reached))
        return reached

    def restore(self, reached: Reached) -> None:
        if reached is not self._present:
            self._take(reached.settings, reached.forces)
            self._move_to(reached)
            self._linearise()
            self._present = reached

    # At the present equilibrium

    def residual(self) -> Array:
        residual = duplicate(self._device, self._form.internal)
        add_multiple(self._device, residual, -1, self._form.external)
        return residual

    def adjoint(self, by_u: Array, rtol: float) -> Array:
        solver = self._newton.solver
        self._transpose()
        b = duplicate(self._device, by_u)
        solver.operator.restrict(b)
        if len(self._uncarried):
            clear_at(self._device, self._device.upload(self._uncarried), b)
        v = solver.space.empty()
        if not solver.space.norm(b) < np.inf:  # it passes through, as it would through any layer
            copying(self._device, b, v, np.nan)()
        elif not solver.solve_fully(b, v, rtol):
            raise ConvergenceError(
                "the adjoint solve has not converged: the tangent is singular or nearly so, as at a limit or a "
                'buckling load, where there is no gradient. Otherwise give the Solver preconditioner="direct"',
                [],
            )
        return v

    def transposed_product(self, v: Array) -> Array:
        self._transpose()
        product = self._newton.space.empty()
        self._newton.solver.operator.unconstrained.program(v, product)
        return product

    def _transpose(self) -> None:
        """In place, so that the forward solver serves the adjoint too."""
        if not (self._is_transposed or self._form.is_symmetric):
            matrix = self._form.matrix
            copying(self._device, transpose(matrix, self._mirroring).values, matrix.values)()
            self._newton.solver.new_tangent()
            self._is_transposed = True

    @cached_property
    def _mirroring(self) -> Transposition:
        return mirroring(self._form.matrix)

    # Reaching one

    def _take(self, settings: Sequence[Setting], forces: Array | None) -> None:
        self._present = None
        self.reverse.take(settings)
        if forces is None:
            self._device.clear(self._forces)
        else:
            copying(self._device, forces, self._forces)()

    def _move_to(self, reached: Reached) -> None:
        copying(self._device, reached.unknowns, self._form.unknowns)()
        copying(self._device, reached.history, self._form.solid.history)()

    def _linearise(self) -> None:
        """The exact tangent, which depends on nothing but the equilibrium."""
        self._newton.forget()
        self._form.tightens_springs = False
        try:
            self._newton.evaluate(self._loads_at(1.0).action)
        finally:
            self._form.tightens_springs = True
        self._newton.solver.new_tangent()
        self._is_transposed = False

    def _converge(self, rtol: float) -> None:
        """At the whole load, from the unknowns as they are."""
        self._newton.rtol = rtol
        self._newton.stalled_rtol = _ON_THE_WAY if rtol <= ROUNDING else 0.0
        self._newton.solve(self._loads_at, 1.0, None)
        self._form.commit()
        self._linearise()

    def _nearest(self, loads: Floats) -> _EarlierAnswer | None:
        """Each load counts by itself, since a small one may decide which way a body buckles."""
        near = [one for one in self._answers if (np.abs(loads - one.loads) <= _NEAR * np.abs(one.loads)).all()]
        return min(near, key=lambda one: np.abs(loads - one.loads).sum(), default=None)

    def _solve_from(self, earlier: _EarlierAnswer, rtol: float) -> bool:
        newton = self._newton
        self._move_to(earlier.latest)
        newton.forget()
        newton.solver.is_last_resort = False
        with suppress(Diverged):
            self._converge(rtol)
            change = duplicate(self._device, newton.u)
            add_multiple(self._device, change, -1, earlier.u)
            is_near = newton.space.norm(change) <= _NEAR * newton.space.norm(earlier.u)
            return is_near and newton.solver.probe_stability()
        return False

    def _solve_from_rest(self, rtol: float) -> bool:
        """Returns whether the way was smooth and stable."""
        at_rest = self._at_rest
        newton = self._newton
        self._device.clear(self._form.unknowns)
        self._device.clear(self._form.solid.history)
        newton.forget()
        newton.rtol = max(rtol, _ON_THE_WAY)
        path = Path(self.model, at_rest.constraints, at_rest.fixtures, self._loading, newton, setup_seconds=0.0)
        increments = Increments(self._rules, path.corners, self._form.solid.solid)
        control = LoadControl(path, increments, self._on_instability)
        try:
            control.run(keeps_frames=False)
            self._converge(rtol)
        except Diverged as failure:
            raise stopped(self.model, path, self._rules, failure) from None
        return control.is_stable and not increments.cutbacks

    def _require_no_pressure_on_sheets(self) -> None:
        followers = [one for _, load_set in self._loading.pieces for one in load_set.load.followers]
        if self._form.solid.thinning.size and any(isinstance(one, FollowerPressure) for one in followers):
            raise InputError(
                "there is no gradient yet through a Pressure in PlaneStress at finite strain, since it acts on the "
                "thinned edge: give a Traction"
            )
