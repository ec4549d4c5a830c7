"""The check for bodies that touch with nothing joining them: they look like one piece, and would act as two."""

from typing import Any

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.gap import Gap
from numba_fem.analysis.model import Model
from numba_fem.dofs.constraints import ConstraintRows, stacked
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.touching import Surfaces, position
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

_IF_MEANT = "If they are meant to stay apart, add Gap() to the supports"


def require_joined(model: Model, supports: list[Condition]) -> None:
    """Refuses such bodies, on every rank of a part. `constraints_of` must have accepted the supports."""
    with model.given.calling("the search for bodies that touch"):
        _require_joined(model, supports)


def _require_joined(model: Model, supports: list[Condition]) -> None:
    """On a part, rank 0 checks the whole mesh."""
    mesh = model.given
    gaps = [one.nodes(model) for one in supports if isinstance(one, Gap)]
    places = [nodes for nodes in gaps if nodes is not None]
    if len(places) < len(gaps):
        return
    open_nodes = np.concatenate([np.empty(0, np.int64), *places])
    if isinstance(mesh, Part):
        if mesh.is_surely_one_body(model.device):
            return
        shares = mesh.communicator.gather(mesh.node_numbers(open_nodes))
        if not mesh.whole:
            return
        mesh = mesh.whole
        open_nodes = np.concatenate(shares)
    bodies = None if mesh.filling else mesh.bodies(model.device)  # an image has one node at each place
    if bodies is None:
        return
    is_open = np.zeros(mesh.node_count, np.bool_)
    is_open[open_nodes] = True
    equations = [one.rows(model) for one in supports if isinstance(one, Constraint) and not one.is_support]
    surfaces = Surfaces(mesh, bodies)
    # [node, body]: whether the node is on that body, or on one that equations join to it
    joined_to = surfaces.membership @ _joined_bodies(mesh, bodies, equations, model.components)
    # Bodies that share a node are a hinge or a crack. That does not excuse hanging nodes, which merging leaves behind.
    sharing = surfaces.membership.T @ surfaces.membership
    _refuse_hanging_nodes(mesh, surfaces, joined_to, is_open, bodies)  # first, since merging does not mend them
    _refuse_coincident_nodes(mesh, surfaces, joined_to + surfaces.membership @ sharing, is_open)


def _joined_bodies(mesh: Mesh, bodies: Ints, equations: list[ConstraintRows], components: int) -> Any:
    """[body, body]: whether they are the same, or a chain of equations links a node of each."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = int(bodies.max()) + 1
    same = sparse.eye_array(count, dtype=np.bool_, format="csr")
    if not equations:
        return same
    terms = _nodes_of_each(stacked(equations), mesh.node_count, components)
    _, chains = connected_components(sparse.block_array([[None, terms.T], [terms, None]]), directed=False)
    is_linked = terms.sum(axis=0) > 0
    cells, corners = np.nonzero(is_linked[mesh.cells])
    reached = _marks(chains[mesh.cells[cells, corners]], bodies[cells], (len(chains), count))
    return same + reached.T @ reached


def _nodes_of_each(rows: ConstraintRows, node_count: int, components: int) -> Any:
    """[equation, node]: whether the node is in the equation."""
    is_term = rows.coefficients != 0
    return _marks(rows.row[is_term], rows.unknowns[is_term] // components, (len(rows.values), node_count))


def _marks(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows), np.bool_), (rows, columns)), shape=shape)


def _refuse_coincident_nodes(mesh: Mesh, surfaces: Surfaces, joined_to: Any, is_open: Mask) -> None:
    pairs = surfaces.coincident()
    are_joined = joined_to[pairs[:, 0]].multiply(surfaces.membership[pairs[:, 1]]).sum(axis=1) > 0
    loose = pairs[~are_joined & ~is_open[pairs].any(axis=1)]
    if len(loose):
        first, second = mesh.node_labels(loose[0])
        more = f", like {len(loose) - 1:,} more pairs" if len(loose) > 2 else ""
        raise InputError(
            f"two bodies touch at {position(mesh, loose[0, 0])}, but nothing joins them: nodes {first} and {second} "
            f"coincide there{more}. If they are one piece, use join(mesh, merge=True). {_IF_MEANT}"
        )


def _refuse_hanging_nodes(mesh: Mesh, surfaces: Surfaces, joined_to: Any, is_open: Mask, bodies: Ints) -> None:
    for hanging in surfaces.hanging():
        is_meant = is_open[hanging.nodes] | is_open[hanging.between].all(axis=1)
        loose = np.flatnonzero(~is_meant & ~joined_to[hanging.nodes, bodies[hanging.hosts]])
        if len(loose):
            node = hanging.nodes[loose[0]]
            raise InputError(
                f"two bodies touch at {position(mesh, node)}, but nothing joins them there: node "
                f"{mesh.node_labels(hanging.nodes[loose])[0]} lies on a face of cell "
                f"{mesh.cell_labels(hanging.hosts[loose])[0]}, between its nodes, so join(mesh, merge=True) cannot "
                f"join them. If they are one piece, mesh them together or tie them with Equations. {_IF_MEANT}"
            )
