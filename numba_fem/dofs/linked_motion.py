"""Refusing a model that can move without strain, where linear constraints join its bodies and nodes in no cell.

`matrix` has a row per constraint, and a column for each of `dofs`. A DoF is loose if it is in no cell and is free.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.dofs.dof_map import describe_dof, dof_numbers, gathered_dofs
from numba_fem.dofs.free_motion import Linkage, least_resisted
from numba_fem.materials.fields import Field
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

NOISE_IN_A_DIRECTION = 1e-6  # the share of its row's largest coefficient below which a coefficient is noise


class Restraint(NamedTuple):
    """The entries of a matrix C, such that a motion u is resisted unless C u = 0. The largest of a row are about 1."""

    rows: Ints
    dofs: Ints
    coefficients: Floats

    def split(self) -> tuple[Ints, "Restraint"]:
        """The DoFs that are alone in a row, and so cannot move, and the other rows."""
        is_alone = np.bincount(self.rows)[self.rows] == 1
        is_held = is_alone & (np.abs(self.coefficients) > NOISE_IN_A_DIRECTION)
        return self.dofs[is_held], Restraint(*(column[~is_alone] for column in self))


def require_determined(mesh: Mesh, field: Field, matrix: Any, dofs: Ints, dirichlet: Ints) -> None:
    """Refuses a node in no cell that can move while all the nodes of cells stand still."""
    is_loose = ~mesh.used[dofs // field.components] & ~np.isin(dofs, dirichlet)
    loose = dofs[is_loose]
    if not len(loose):
        return
    motion = least_resisted(_evened(matrix[:, is_loose], np.arange(len(loose))))
    if motion is not None:
        raise InputError(
            f"{describe_dof(mesh, field, loose[np.abs(motion).argmax()])} is not determined: the node is in no cell, "
            "and its equations leave it free. Prescribe it, or add an equation"
        )


def require_restrained(mesh: Mesh, device: Device, field: Field, restraints: list[Restraint], dirichlet: Ints) -> None:
    """Refuses a rigid motion of the bodies that meets the Dirichlet values, the restraints and the joints of bodies.

    Of a part, rank 0 checks the whole mesh.
    """
    from scipy import sparse

    if isinstance(mesh, Part):
        renumbered = [each._replace(dofs=dof_numbers(mesh, each.dofs, field)) for each in restraints]
        restraints = [each for share in mesh.communicator.gather(renumbered) for each in share]
        dirichlet = gathered_dofs(mesh, dirichlet, field)
        if not mesh.whole:
            return
        mesh = mesh.whole

    dofs = distinct(np.concatenate([each.dofs for each in restraints]))
    matrix = sparse.vstack([_matrix(each, dofs) for each in restraints], format="csr")
    is_in_a_cell = mesh.used[dofs // field.components]
    is_loose = ~is_in_a_cell & ~np.isin(dofs, dirichlet)
    loose_count = np.count_nonzero(is_loose)
    pinned = np.union1d(dirichlet[mesh.used[dirichlet // field.components]], dofs[is_in_a_cell])
    linkage = Linkage(mesh, mesh.bodies(device), pinned, field)
    unknowns = linkage.unknowns
    every_body = np.arange(linkage.count)
    moves = linkage.moves(np.arange(len(unknowns)), every_body)

    # `gaps` has a row per condition, and a column per rigid-body mode and per loose DoF.
    pairs = np.flatnonzero(np.diff(unknowns) == 0)
    in_cells = matrix[:, is_in_a_cell] @ moves[np.searchsorted(unknowns, dofs[is_in_a_cell])]
    still = sparse.vstack([moves[np.isin(unknowns, dirichlet)], moves[pairs + 1] - moves[pairs]])
    gaps = sparse.block_array(
        [[still, sparse.csr_array((still.shape[0], loose_count))], [in_cells, matrix[:, is_loose]]], format="csr"
    )

    width = moves.shape[1] // linkage.count
    owners = np.append(every_body.repeat(width), linkage.count + np.arange(loose_count))
    motion = least_resisted(_evened(gaps, owners, np.bincount(linkage.body, minlength=linkage.count)))
    if motion is not None:
        linkage.refuse_motion(every_body, motion[: moves.shape[1]])


def _matrix(restraint: Restraint, dofs: Ints) -> Any:
    from scipy import sparse

    places = restraint.rows, np.searchsorted(dofs, restraint.dofs)
    return sparse.csr_array((restraint.coefficients, places), (restraint.rows.max() + 1, len(dofs)))


def _evened(gaps: Any, owners: Ints, pins: Any = ()) -> Any:
    """Scales a body by its count of pins, so that noise does not add up, and any other unknown by its coefficients."""
    from scipy import sparse

    weights = np.bincount(owners, gaps.power(2).sum(axis=0))
    weights[: len(pins)] = pins
    return gaps @ sparse.diags_array(np.where(weights > 0, weights, 1)[owners] ** -0.5)
