"""The warning for reduced hex20 cells that can hourglass, since their neighbours do not brace them.

One such cell has six zero-energy modes, with no strain at its eight Gauss points. Four cells around an edge have none.
"""

import numpy as np

from numba_fem.analysis.model import Model
from numba_fem.elements.catalogue import REDUCED
from numba_fem.elements.cell_types import CELL_TYPES, HEX20
from numba_fem.runtime.errors import warn


def warn_of_hourglassing(model: Model) -> None:
    mesh = model.mesh
    if not model.materials.is_elastic or HEX20 not in mesh.types:
        return
    is_hex20 = np.broadcast_to(mesh.type_numbers == CELL_TYPES.index(HEX20), mesh.cell_count)
    cells = np.flatnonzero(is_hex20 & (model.stiffness.formulation == REDUCED))
    on_edges = mesh.corner_nodes(cells)[:, 8:]
    uses = np.bincount(mesh.corner_nodes(np.flatnonzero(is_hex20))[:, 8:].ravel())
    # A rank knows all the cells only at the nodes that it owns.
    loose = cells[((uses[on_edges] < 4) & (on_edges < mesh.node_count)).all(axis=1)]
    labels = [label for some in mesh.communicator.allgather(mesh.cell_labels(loose[:1]).tolist()) for label in some]
    if labels and mesh.communicator.rank == 0:
        warn(
            f"the mesh is one cell across at cell {min(labels)}, where reduced hex20 cells can hourglass: unless "
            "supports prevent that, the solve fails or the displacements have a false pattern. "
            'Use formulation="full" (C3D20 in a deck), or two cells across'
        )
