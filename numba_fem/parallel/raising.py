"""Raising a rank's part to second order. Rank 0 raises the whole mesh, and each rank keeps its nodes and cells."""

from typing import Any

import numpy as np

from numba_fem.mesh.local import Fragment
from numba_fem.mesh.part import Part
from numba_fem.mesh.raising import raised_mesh
from numba_fem.parallel.communicator import MpiCommunicator
from numba_fem.parallel.distribute import listed_part, share_tags
from numba_fem.parallel.owners import with_midsides_at_their_ends
from numba_fem.parallel.partition import subdomains


def raised_part(part: Part, chosen: Any) -> Part:
    """As `raised_mesh`. A rank's added nodes follow those that it had."""
    communicator = part.communicator
    assert isinstance(communicator, MpiCommunicator)
    chosen = part.gather_cells(np.broadcast_to(chosen, part.cell_count).copy())
    owners = part.gather(np.full(part.node_count, communicator.rank, np.int32))
    whole = raised_mesh(part.whole, chosen) if part.whole else None
    outline = communicator.allgather(whole.outline if isinstance(whole, Fragment) else None)[0]
    assert outline is not None
    shares = []
    if whole and owners is not None:
        owners = with_midsides_at_their_ends(whole, np.resize(owners, whole.node_count), len(owners))
        shares = subdomains(whole.cells, owners, communicator.size)
    raised = listed_part(communicator, whole, shares, outline)
    share_tags(raised)
    return raised
