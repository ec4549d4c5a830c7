"""The derivative of a function of the solution by each cell's modulus, from an adjoint field."""

from typing import Any

import numpy as np

from numba_fem.analysis.results.state import State
from numba_fem.assembly.cell_work import cell_work
from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def by_modulus(state: State, adjoint: Floats, is_compliance: bool) -> Floats:
    """`adjoint` has rows as `state.field` does. A cell's matrix and its thermal forces are linear in its modulus."""
    material = state.material
    moduli = _moduli(state)
    if isinstance(material.original, ElementMatrix):  # whose scale may be zero
        material = material.changed(modulus=1.0)
    work = -cell_work(state.device, state.mesh, material, state.field, adjoint)
    if state.heating:
        restrained = state.with_field(np.zeros_like(state.field)).gauss_values()
        work -= restrained.work_on(adjoint + state.field if is_compliance else adjoint)
    return work / moduli


def _moduli(state: State) -> Any:
    """What the user gave, from the moduli of the kernels. An anisotropic cell has none, so its factor is 1."""
    material = state.material
    if isinstance(material.original, ElementMatrix):
        return 1.0
    shear = material.modulus
    ratio = material.ratio
    isotropic = shear * (3 * ratio + 2) / (ratio + 1) if material.physics.components == 3 else shear
    return np.where(np.asarray(material.law) > 0, 1.0, isotropic)


def checked_derivative(given: Floats, nodes: int, components: int) -> Floats:
    shapes = dict.fromkeys([(nodes, components) if components > 1 else (nodes,), (nodes * components,)])
    if given.shape not in shapes:
        raise InputError(
            f"derivative must have the solution's shape, {' or '.join(map(str, shapes))}, not {given.shape}"
        )
    return given.reshape(-1)
