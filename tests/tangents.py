"""The tangent of a nonlinear model, beside the central differences of its residual."""

from typing import NamedTuple

import numpy as np

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.loading import load_set_of
from numba_fem.assembly.nonlinear.evaluation import Moment
from numba_fem.assembly.nonlinear.form import Action, NonlinearForm
from numba_fem.runtime import get_device

AT_ONCE = Action(factors=(1.0,), moment=Moment(0.0, 0.0, np.empty(0), np.empty(0)))


class Equations:
    """Of a body that nothing holds."""

    def __init__(self, mesh, material, device, formulation="auto", nlgeom=True, loads=()):
        self.device = get_device(device)
        self.model = Model.of(mesh, material, formulation, self.device)
        self.at_rest = problem.weak_form(self.model, [])
        load = load_set_of(self.model, list(loads), nlgeom).load
        self.form = NonlinearForm(self.model.nonlinear_solid(nlgeom), self.at_rest, [load], self.device, False)

    def residual(self, unknowns, with_tangent=False):
        """At the nodes, and then on the modes."""
        device, form = self.device, self.form
        residual = device.empty(form.size, np.float64)
        device.overwrite(form.unknowns, unknowns)
        form.evaluate(AT_ONCE, residual, with_tangent)
        return np.append(device.download(residual), device.download(form.solid.mode_forces))

    def tangent(self, unknowns):
        self.residual(unknowns, with_tangent=True)
        return self.form.matrix.to_scipy().copy()

    def with_modes(self, du):
        """The step that keeps the forces on the modes, by the last tangent."""
        step = self.device.upload(np.pad(du, (0, self.form.unknowns.size - len(du))))
        self.form.complete(step, share=0.0)
        return self.device.download(step)


class Compared(NamedTuple):
    tangent: object
    error: float


def compare_with_differences(equations, size=0.02, seed=0):
    """At a random displacement of about this `size`."""
    form, random = equations.form, np.random.default_rng(seed)
    unknowns = (
        size * random.standard_normal(form.unknowns.size) * np.where(np.arange(form.unknowns.size) < form.size, 1, 0.1)
    )
    du = random.standard_normal(form.size)
    K = equations.tangent(unknowns)
    step = 1e-6 * size * equations.with_modes(du)
    slope = (equations.residual(unknowns + step) - equations.residual(unknowns - step)) / (2e-6 * size)
    wanted = np.pad(K @ du, (0, len(slope) - len(du)))
    return Compared(tangent=K, error=np.abs(slope - wanted).max() / np.abs(wanted).max())
