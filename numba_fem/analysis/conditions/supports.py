"""From a list of supports to the Dirichlet values and the multi-point constraints that they amount to."""

import numpy as np

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.face_centres import centre_rows
from numba_fem.analysis.conditions.midside_constraints import midside_rows
from numba_fem.analysis.conditions.plane import with_implied_zeros
from numba_fem.analysis.model import Model
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError


def constraints_of(model: Model, supports: list[Condition]) -> ConstraintHandler:
    communicator = model.mesh.communicator
    constraints = [support for support in supports if isinstance(support, Constraint)]
    if any(communicator.allgather(len(constraints))) and communicator.size > 1:
        what = constraints[0].name if constraints else "another rank's constraint"
        raise InputError(f"{what} is not supported on a mesh that is shared among ranks: solve it in one process")

    # Equations are read first, since a support may name a node that is in no cell but in an equation.
    equations = {id(one): one.rows(model) for one in constraints if not one.is_support}
    tied_dofs = np.concatenate([np.empty(0, np.int64), *(rows.unknowns for rows in equations.values())])
    tied_nodes, _ = model.dofs.locate(distinct(tied_dofs))
    model = model._replace(tied_nodes=tied_nodes)

    dirichlet = problem.dirichlet_values(model, [one for one in supports if not isinstance(one, Constraint)])
    dirichlet = with_implied_zeros(model, dirichlet)
    groups = [equations.get(id(one)) or one.rows(model) for one in constraints]
    are_supports = [one.is_support for one in constraints]
    if model.midsides:
        rollers = [group for group, is_support in zip(groups, are_supports, strict=True) if is_support]
        groups += midside_rows(model.midsides, model.components, [*equations.values()], rollers, dirichlet.indices)
    groups += centre_rows(model, dirichlet.indices)
    are_supports += [False] * (len(groups) - len(constraints))
    return ConstraintHandler(
        model.mesh, model.dofs, dirichlet, groups=groups, are_supports=are_supports, tied_nodes=tied_nodes
    )
