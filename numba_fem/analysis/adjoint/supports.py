"""The linear maps between a state and its supports, and their transposes.

With MPCs, which the host has solved for, the values at the constrained DoFs pass through it.
"""

import numpy as np

from numba_fem.analysis.adjoint.equilibrium import SolvedState
from numba_fem.assembly.sensitivity import Needed
from numba_fem.dofs.constraints import ConstraintHandler, stacked
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.vectors import add_at, add_multiple, duplicate, take
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array


def by_dirichlet_values(state: SolvedState, by_u: Array, v: Array) -> Array:
    """dJ/dg is the force dJ/du - K'v at the Dirichlet DoFs, with what the MPCs pass on to them."""
    device = state.model.device
    constraints = state.constraints
    forces = duplicate(device, by_u)
    add_multiple(device, forces, -1, state.residual_derivatives(v, Needed(u=True)).u)
    if constraints.mpcs:
        multipliers = constraints.multipliers(_at_reaction_dofs(device, constraints, forces))
        (of_mpcs,) = constraints.forces_by_owner(multipliers, [None] * len(constraints.groups)).values()
        add_at(device, forces, device.upload(of_mpcs.indices), -1, device.upload(of_mpcs.values))
    return take(device, forces, device.upload(constraints.dirichlet.indices))


def reactions(device: Device, constraints: ConstraintHandler, residual: Array) -> Array:
    """The forces of the supports at every DoF, from the residual there."""
    if not constraints.mpcs:
        return _only_at_dirichlet_dofs(device, constraints, residual)
    return _dense(device, constraints.reactions(_at_reaction_dofs(device, constraints, residual)), residual.size)


def virtual_motion(device: Device, constraints: ConstraintHandler, weights: Array) -> Array:
    """The transpose of `reactions`: the motion w in which the supports move by the `weights`, so w'R = weights'r."""
    if not constraints.mpcs:
        return _only_at_dirichlet_dofs(device, constraints, weights)
    moves = device.download(weights)
    rows = stacked(constraints.groups)
    is_support = np.repeat(constraints.are_supports, [len(group.values) for group in constraints.groups])
    row_moves = np.bincount(rows.row, rows.coefficients * moves[rows.unknowns], len(rows.values)) * is_support
    values = constraints.eliminated_values(moves[constraints.dirichlet.indices], row_moves)
    return _dense(device, Entries(indices=constraints.eliminated, values=values), weights.size)


def _at_reaction_dofs(device: Device, constraints: ConstraintHandler, forces: Array) -> Floats:
    assert constraints.mpcs
    dofs = np.append(constraints.eliminated, constraints.mpcs.reaction_dofs)
    return device.download(take(device, forces, device.upload(dofs)))


def _only_at_dirichlet_dofs(device: Device, constraints: ConstraintHandler, vector: Array) -> Array:
    dofs = device.upload(constraints.dirichlet.indices)
    kept = device.zeros(vector.size, vector.dtype)
    add_at(device, kept, dofs, 1, take(device, vector, dofs))
    return kept


def _dense(device: Device, entries: Entries, size: int) -> Array:
    vector = device.zeros(size, np.float64)
    add_at(device, vector, device.upload(entries.indices), 1, device.upload(entries.values))
    return vector
