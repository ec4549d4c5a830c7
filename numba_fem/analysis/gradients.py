"""The derivative of a function J of the solution by each cell's modulus E, by the adjoint method.

With K' v = dJ/du, dJ/dE = v'(df/dE - dK/dE u). A cell's matrix and its thermal forces are linear in its modulus.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_fem.analysis.results.solution import Solution
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.materials.fields import TEMPERATURE, Field
from numba_fem.materials.fourier import FOURIER
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.plane_stress import PLANE_STRESS_HOOKE
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def by_modulus(solution: Solution, adjoint: Solution, is_compliance: bool) -> Floats:
    """dJ/dE per cell. The compliance f'u also depends on E through the thermal forces in f."""
    device = solution.device
    stiffness = replace(solution.stiffness, mesh=solution.mesh)
    u = solution.values.on_device()
    v = u if adjoint is solution else adjoint.values.on_device()
    if not isinstance(stiffness, Continuum):  # the scale of an ElementMatrix may be zero
        return -stiffness.with_moduli(1.0).work(device, u, v)

    work = -stiffness.work(device, u, v)
    if solution.heating:
        work -= solution.continuum.thermal_work(device, v)
        if is_compliance:
            work -= solution.continuum.thermal_work(device, u)
    return work / _given_moduli(stiffness)


def _given_moduli(stiffness: Continuum) -> Any:
    """Young's modulus or the conductivity, from the laws' parameters. A cell with any other law has the factor 1."""
    if stiffness.field == TEMPERATURE:
        return np.where(stiffness.has_law(FOURIER), stiffness.moduli, 1.0)
    lam_over_mu = stiffness.lam_over_mu
    young = stiffness.moduli * (3 * lam_over_mu + 2) / (lam_over_mu + 1)  # mu (3 lambda + 2 mu) / (lambda + mu)
    in_plane_stress = stiffness.moduli * (4 * lam_over_mu + 4) / (lam_over_mu + 2)
    return np.where(
        stiffness.has_law(HOOKE), young, np.where(stiffness.has_law(PLANE_STRESS_HOOKE), in_plane_stress, 1)
    )


def checked_derivative(given: Floats, nodes: int, field: Field) -> Floats:
    shapes = dict.fromkeys([(nodes, *field.row_shape), (nodes * field.components,)])
    if given.shape not in shapes:
        raise InputError(
            f"derivative must have the solution's shape, {' or '.join(map(str, shapes))}, not {given.shape}"
        )
    return given.reshape(-1)
