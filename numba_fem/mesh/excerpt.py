"""A mesh of some of another's cells."""

import numpy as np

from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.side_lookup import SideLookup
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Ints


def excerpt(mesh: Mesh, cells: Ints) -> Mesh:
    """These cells, in increasing order, with their nodes and labels, and what they have of each set."""
    chosen = mesh.take_cells(cells)
    taken = TypedCells.numbered(chosen.nodes, chosen.types, chosen.type_indices)
    nodes = distinct(taken.nodes)
    numbers = np.full(mesh.node_count, -1)
    numbers[nodes] = np.arange(len(nodes))
    node_sets = {name: numbers[members][numbers[members] >= 0] for name, members in mesh.node_sets.items()}
    face_sets = {
        name: numbers[SideLookup(chosen, mesh.node_count, rows).matching(rows)[0].connectivity]
        for name, rows in mesh.face_sets.items()
    }
    tags = mesh.tags.taken(nodes, cells)
    return Mesh(
        mesh.coordinates(nodes),
        taken.with_nodes(numbers[taken.nodes]),
        node_sets={name: members for name, members in node_sets.items() if len(members)},
        face_sets={name: rows for name, rows in face_sets.items() if len(rows)},
        cell_sets=tags.cell_sets,
        node_ids=tags.node_ids,
        cell_ids=tags.cell_ids,
    )
