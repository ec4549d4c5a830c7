"""Dirichlet values: the DoFs whose values are prescribed. On a part, every rank must call these functions."""

import numpy as np

from numba_fem.dofs.dof_map import DofMap, Entries, describe_dof
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.raising import Midsides
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def merged(mesh: Mesh, dofs: DofMap, listed: Entries, given_nodes: int) -> Entries:
    """The `listed` values with each DoF once, in increasing order. Two values for one DoF must agree.

    Nodes from `given_nodes` on were added to raised cells. The user gave no value there, so the first one counts.
    """
    indices, firsts, groups = np.unique(listed.indices, return_index=True, return_inverse=True)
    values = listed.values[firsts]

    largest = max(mesh.communicator.allgather(np.abs(values).max(initial=0)))
    is_given = listed.indices < dofs.block_size * given_nodes
    clashes = np.flatnonzero(is_given & (np.abs(listed.values - values[groups]) > 1e-12 * largest))
    if len(clashes):
        clash = clashes[0]
        what = describe_dof(mesh, dofs.field, listed.indices[clash])
        raise InputError(f"{what} is prescribed as both {values[groups[clash]]:.15g} and {listed.values[clash]:.15g}")
    return Entries(indices=indices, values=values)


def changed(mesh: Mesh, dofs: DofMap, dirichlet: Entries, changes: Entries, midsides: Midsides | None) -> Floats:
    """The values of `dirichlet`, with the `changes`. A midside node that they do not name moves with its edge."""
    given_size = dofs.block_size * midsides.given_count if midsides else dofs.size
    is_dirichlet = np.isin(changes.indices, dirichlet.indices)
    new = changes.indices[~is_dirichlet & (changes.indices < given_size)]
    if len(new):
        raise InputError(
            f"{describe_dof(mesh, dofs.field, new[0])} is not held by this Solver's supports: "
            "a load case can change their values, but holding more takes a new Solver"
        )

    indices = changes.indices[is_dirichlet]
    new_values = changes.values[is_dirichlet]
    places = np.searchsorted(dirichlet.indices, indices)
    values = dirichlet.values.copy()
    if midsides:
        moves = np.zeros((mesh.node_count, dofs.block_size))
        moves.reshape(-1)[indices] = new_values - values[places]
        is_midside = dirichlet.indices >= given_size
        nodes, components = dofs.locate(dirichlet.indices[is_midside])
        values[is_midside] += mesh.with_ghosts(moves)[midsides.ends[nodes].T, components].mean(axis=0)
    values[places] = new_values
    return values
