"""Refusing a model that can move without strain, where linear constraints join its bodies and nodes in no cell."""

from typing import Any, NoReturn

import numpy as np

from numba_fem.dofs.dof_map import describe_dof
from numba_fem.dofs.free_motion import Linkage, least_resisted
from numba_fem.materials.fields import Field
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints


class LinkedMotion:
    """`matrix` has a row for each constraint, and a column for each of `unknowns`."""

    def __init__(self, mesh: Mesh, field: Field, unknowns: Ints, matrix: Any) -> None:
        self._mesh = mesh
        self._field = field
        self._unknowns = unknowns
        self._matrix = matrix
        self._in_cells = mesh.used[unknowns // field.components]

    def require_determined(self, dirichlet: Ints) -> None:
        """Refuses a node in no cell that can move while all the nodes of cells stand still."""
        loose, columns = self._loose(dirichlet)
        if not len(loose):
            return
        motion = least_resisted(_evened(columns, np.arange(len(loose))))
        if motion is not None:
            self._refuse_node(loose[np.abs(motion).argmax()])

    def require_held(self, bodies: Ints | None, dirichlet: Ints) -> None:
        from scipy import sparse

        pinned = np.union1d(
            dirichlet[self._mesh.used[dirichlet // self._field.components]], self._unknowns[self._in_cells]
        )
        linkage = Linkage(self._mesh, bodies, pinned, self._field)
        loose, columns = self._loose(dirichlet)
        unknowns = linkage.unknowns
        every_body = np.arange(linkage.count)
        moves = linkage.moves(np.arange(len(unknowns)), every_body)
        pairs = np.flatnonzero(np.diff(unknowns) == 0)
        in_cells = self._matrix[:, self._in_cells] @ moves[np.searchsorted(unknowns, self._unknowns[self._in_cells])]
        still = sparse.vstack([moves[np.isin(unknowns, dirichlet)], moves[pairs + 1] - moves[pairs]])
        gaps = sparse.block_array(
            [[still, sparse.csr_array((still.shape[0], len(loose)))], [in_cells, columns]], format="csr"
        )
        width = moves.shape[1] // linkage.count
        owners = np.append(every_body.repeat(width), linkage.count + np.arange(len(loose)))
        motion = least_resisted(_evened(gaps, owners, np.bincount(linkage.body, minlength=linkage.count)))
        if motion is not None:
            linkage.refuse_motion(every_body, motion[: moves.shape[1]])

    def _loose(self, dirichlet: Ints) -> tuple[Ints, Any]:
        is_loose = ~self._in_cells & ~np.isin(self._unknowns, dirichlet)
        return self._unknowns[is_loose], self._matrix[:, is_loose]

    def _refuse_node(self, index: int) -> NoReturn:
        raise InputError(
            f"{describe_dof(self._mesh, self._field, index)} is not determined: the node is in no cell, and its "
            "equations leave it free. Prescribe it, or add an equation"
        )


def _evened(gaps: Any, owners: Ints, pins: Any = ()) -> Any:
    """Scales a body by its count of pins, so that noise does not add up, and any other unknown by its coefficients."""
    from scipy import sparse

    weights = np.bincount(owners, gaps.power(2).sum(axis=0))
    weights[: len(pins)] = pins
    return gaps @ sparse.diags_array(np.where(weights > 0, weights, 1)[owners] ** -0.5)
