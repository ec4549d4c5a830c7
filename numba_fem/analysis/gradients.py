"""The derivative of a function J of the solution by each cell's modulus E, by the adjoint method.

With K' v = dJ/du, dJ/dE = v'(df/dE - dK/dE u). A cell's matrix and its thermal forces are linear in its modulus.
"""

from typing import Any

import numpy as np

from numba_fem.analysis.results.solution import Solution
from numba_fem.assembly.cell_work import cell_work
from numba_fem.dofs.dof_map import DISPLACEMENT, Field
from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def by_modulus(solution: Solution, adjoint: Solution, is_compliance: bool) -> Floats:
    """dJ/dE per cell. The compliance f'u also depends on E through the thermal forces in f."""
    form = solution.form
    if isinstance(form.original, ElementMatrix):  # whose scale may be zero
        form = form.changed(modulus=1.0)
    u = solution.values.on_device()
    v = u if adjoint is solution else adjoint.values.on_device()
    work = -cell_work(solution.device, solution.mesh, form, u, v)

    if solution.heating:
        weights = adjoint.values.on_host()
        if is_compliance:
            weights = weights + solution.values.on_host()
        work -= solution.at_rest().gauss_values().work_on(weights)
    return work / _given_moduli(solution)


def _given_moduli(solution: Solution) -> Any:
    """Young's modulus or the conductivity, from the moduli of the kernels. An anisotropic cell has the factor 1."""
    form = solution.form
    if isinstance(form.original, ElementMatrix):
        return 1.0
    isotropic = form.modulus
    if solution.field == DISPLACEMENT:  # E = mu (3 lambda + 2 mu) / (lambda + mu)
        isotropic = form.modulus * (3 * form.ratio + 2) / (form.ratio + 1)
    return np.where(np.asarray(form.law) > 0, 1.0, isotropic)


def checked_derivative(given: Floats, nodes: int, field: Field) -> Floats:
    shapes = dict.fromkeys([(nodes, *field.row_shape), (nodes * field.components,)])
    if given.shape not in shapes:
        raise InputError(
            f"derivative must have the solution's shape, {' or '.join(map(str, shapes))}, not {given.shape}"
        )
    return given.reshape(-1)
