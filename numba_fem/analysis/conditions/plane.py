"""What plane cells imply: their nodes stay in their plane, and those on the axis of a ring stay on it."""

import numpy as np

from numba_fem.analysis.model import Model
from numba_fem.dofs.dof_map import Entries, describe_dof
from numba_fem.materials.sections import Axisymmetric
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_NOISE = 1e-5  # of the largest value


def with_implied_zeros(model: Model, dirichlet: Entries) -> Entries:
    """The Dirichlet values, in increasing order, with those that the user need not give."""
    mesh = model.mesh
    if not (mesh.has_plane_cells and model.field.is_displacement):
        return dirichlet
    implied = model.dofs.index(model.stiffness.depths.axis_nodes(mesh), component=0)
    if not any(isinstance(member, Axisymmetric) and member.holds_axis for member in model.materials.members):
        implied = implied[:0]
    if mesh.dimension == 3:
        implied = np.append(implied, model.dofs.index(_nodes_of(model, is_plane=True), component=2))
    implied = implied[implied < model.dofs.size]

    largest = max(mesh.communicator.allgather(np.abs(dirichlet.values).max(initial=0)))
    moved = np.intersect1d(dirichlet.indices[np.abs(dirichlet.values) > _NOISE * largest], implied)
    if len(moved):
        reason = "it is in a plane cell" if moved[0] % model.components else "it is on the axis of an Axisymmetric body"
        raise InputError(f"{describe_dof(mesh, model.field, moved[0])} can only be 0, since {reason}")

    indices = np.union1d(dirichlet.indices, implied)
    values = np.zeros(len(indices))
    values[np.searchsorted(indices, dirichlet.indices)] = dirichlet.values
    return Entries(indices=indices, values=values)


def require_in_plane(model: Model, sparse: Entries, dense: list[Floats]) -> None:
    """Refuses a load along z that only plane cells could carry."""
    if not (model.mesh.has_plane_cells and model.components == 3):
        return
    loads = np.bincount(sparse.indices, sparse.values, model.dofs.size) + sum(dense)
    nodes = np.setdiff1d(_nodes_of(model, is_plane=True), _nodes_of(model, is_plane=False))
    nodes = nodes[nodes < model.mesh.node_count]
    loaded = nodes[np.abs(loads[3 * nodes + 2]) > _NOISE * np.abs(loads).max(initial=0)]
    if len(loaded):
        raise InputError(
            f"node {model.mesh.node_labels(loaded)[0]} has a load along z, but it is only in plane cells, which carry "
            "loads within their plane: write 0 for the z component there"
        )


def _nodes_of(model: Model, is_plane: bool) -> Ints:
    mesh = model.mesh
    return distinct(mesh.cells[np.broadcast_to(mesh.is_plane == is_plane, mesh.cell_count)]).astype(np.int64)
