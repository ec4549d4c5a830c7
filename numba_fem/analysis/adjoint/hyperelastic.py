"""A differentiable solve of a nonlinear solid with no history, by the adjoint method at its equilibrium.

The answer does not depend on the increments that have led to it, so they need no derivatives.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numba_fem.analysis.adjoint.equilibrium import DifferentiableModel, SolvedState, SolveInputs
from numba_fem.analysis.adjoint.hyperelastic_newton import ROUNDING, KeptNewton, Reached
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.driver import StepDriver
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.statics import AtRest, Tolerances
from numba_fem.analysis.nonlinear.step import RAMP, NonlinearStep, Timed
from numba_fem.assembly.formulation import stiffness_term
from numba_fem.assembly.nonlinear.adjustable import WEIGHTS, AdjustableMaterial, Setting, with_rest_moduli
from numba_fem.assembly.nonlinear.solid import NonlinearSolid
from numba_fem.assembly.sensitivity import Derivatives, Needed
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.elements.catalogue import AUTO
from numba_fem.linalg.vectors import duplicate
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array


class HyperelasticModel(DifferentiableModel):
    """`step` is that of a nonlinear `Solver`, and `dirichlet` has the values that hold unless a solve gives others.

    The `material` of its inputs has an entry for each of the `names` of each of its `materials`, in turn.
    """

    usual_rtol = ROUNDING  # so that differences of its answers are not noise

    def __init__(self, driver: StepDriver, step: NonlinearStep, loads: list[Condition], dirichlet: Floats) -> None:
        current = driver.current
        self.model = model = current.model
        self.constraints = current.constraints
        if step.nlgeom:
            _require_exact_curvatures(current.constraints)
        _require_no_history(model, model.nonlinear_solid(step.nlgeom))
        self.materials = AdjustableMaterial.all_of(model.given, model.materials, step.nlgeom, model.device)
        self._step = step._replace(
            loads=[Timed(amplitude=RAMP, conditions=loads)],
            incrementation=step.incrementation._replace(may_crawl_unstably=False),
            keeps_frames=False,
        )
        self._dirichlet = dirichlet
        self._preconditioner = driver.options.preconditioner
        self._at_rest = AtRest(
            model=model,
            constraints=current.constraints,
            form=current.form,
            fixtures=current.fixtures,
            solver=current.solver.with_form(current.form, current.solver.options.for_many_solves(model.device)),
        )
        self._warn = _WarningOnce()
        self._newton = self._set_up(model)

    def solve(self, inputs: SolveInputs, rtol: float) -> HyperelasticState:
        if inputs.points is not None:
            raise InputError("a nonlinear solve has no gradient by the points yet: leave out points=")
        device = self.model.device
        given = (None if array is None else device.download(array).copy() for array in inputs.material)
        by_material = zip(self.materials, _by_material(self.materials, given), strict=True)
        settings = [material.setting(its) for material, its in by_material]
        self._follow_formulation(settings)
        dirichlet = self._dirichlet if inputs.dirichlet is None else device.download(inputs.dirichlet).copy()
        reached = self._newton.solve(settings, inputs.forces, dirichlet, rtol)
        return HyperelasticState(
            model=self.model,
            constraints=reached.constraints,
            inputs=inputs,
            u=duplicate(device, reached.unknowns[: self.model.dofs.size]),
            _materials=self.materials,
            _newton=self._newton,
            _reached=reached,
        )

    def _follow_formulation(self, settings: list[Setting]) -> None:
        """Cells become mixed, or plain again, as they would in a solve with this material."""
        model = self._newton.model
        if not (np.any(model.formulation == AUTO) and any(one.may_be_mixed for one in self.materials)):
            return
        materials = with_rest_moduli(self.model.materials, model.given.cell_count, self.materials, settings)
        wanted = stiffness_term(model.given, model.raised, materials, model.formulation).formulation
        if np.any(wanted != model.stiffness.formulation):
            self._newton = self._set_up(model._replace(stiffness=replace(model.stiffness, formulation=wanted)))

    def _set_up(self, model: Model) -> KeptNewton:
        tolerances = Tolerances(rtol=0.0, max_iterations=None, preconditioner=self._preconditioner)
        with model.fitting():
            return KeptNewton(self._at_rest._replace(model=model), self._step, self.materials, tolerances, self._warn)


class _WarningOnce:
    """A fit solves many times, and would give much the same warning in each."""

    def __init__(self) -> None:
        self._has_warned = False

    def __call__(self, message: str) -> None:
        if not self._has_warned:
            warn(f"{message}. This layer will not say so again")
            self._has_warned = True


@dataclass(eq=False, kw_only=True)
class HyperelasticState(SolvedState):
    model: Model
    constraints: ConstraintHandler
    inputs: SolveInputs
    u: Array
    _materials: Sequence[AdjustableMaterial]
    _newton: KeptNewton
    _reached: Reached

    def adjoint(self, by_u: Array) -> Array:
        return self._restored().adjoint(by_u, self._reached.rtol)

    def residual(self) -> Array:
        return self._restored().residual()

    def residual_derivatives(self, v: Array, needed: Needed) -> Derivatives:
        newton = self._restored()
        if any(needed.material):
            newton.reverse.weigh_work(v)
        by_u = newton.transposed_product(v) if needed.u else None
        return Derivatives(u=by_u, points=None, material=self._by_inputs(needed))

    def gauss_stress(self) -> Array:
        return self._restored().reverse.stress()

    def stress_derivatives(self, weights: Array, needed: Needed) -> Derivatives:
        by_u = self._restored().reverse.weigh_stress(weights)
        return Derivatives(u=by_u if needed.u else None, points=None, material=self._by_inputs(needed))

    def _restored(self) -> KeptNewton:
        self._newton.restore(self._reached)
        return self._newton

    def _by_inputs(self, needed: Needed) -> tuple[Array | None, ...]:
        """The derivatives of what was last weighed."""
        materials = self._materials
        found: list[Array | None] = []
        flags = _by_material(materials, iter(needed.material))
        for number, given in enumerate(_by_material(materials, iter(self.inputs.material))):
            material = materials[number]
            setting = self._reached.settings[number]
            if not any(flags[number]):
                found += [None] * len(given)
                continue
            derivatives = material.derivatives(setting, self._newton.reverse.on_setting(number, setting))
            for name, array, is_needed, by in zip(material.names, given, flags[number], derivatives, strict=True):
                if is_needed and name != WEIGHTS:  # it has an entry for each cell of the mesh, or one for all
                    by = np.asarray(np.bincount(material.cells * (array.size > 1), by, array.size), np.float64)
                found.append(self.model.device.upload(by) if is_needed else None)
        return tuple(found[: len(needed.material)])


def _by_material(materials: Sequence[AdjustableMaterial], entries: Iterator[Any]) -> list[list[Any]]:
    """Splits them among the materials' `names`. Any that are missing at the end are None."""
    return [[next(entries, None) for _ in material.names] for material in materials]


def _require_exact_curvatures(constraints: ConstraintHandler) -> None:
    """Newton's method can do without them, but the adjoint cannot."""
    for group, source in zip(constraints.groups, constraints.sources, strict=True):
        if group.finite and not group.finite.has_all_curvatures:
            raise InputError(
                f"there is no gradient yet through this {source.name} at finite strain: give a remote point "
                "rigid=True, and in place of a Preload shrink the shank by a ThermalStrain"
            )


def _require_no_history(model: Model, solid: NonlinearSolid) -> None:
    for block in solid.blocks:
        if block.law.state_size or block.law.is_rate_dependent:
            phases = np.broadcast_to(model.materials.phases, model.given.cell_count)[block.cells]
            material = model.materials.given[phases[0]]
            raise InputError(
                f"there is no gradient yet through a law with history, and {material} has one: give an elastic or a "
                "hyperelastic material"
            )
