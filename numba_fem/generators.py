"""The public `box`. It lives above `mesh` and `parallel`, since it may distribute what it builds."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from numba_fem.mesh.box import box as whole_box
from numba_fem.mesh.mesh import Mesh
from numba_fem.parallel.communicator import communicator_of
from numba_fem.parallel.distribute import distribute


def box(
    shape: ArrayLike, size: ArrayLike = (1.0, 1.0, 1.0), origin: ArrayLike = (0.0, 0.0, 0.0), *, comm: Any = None
) -> Mesh:
    """A box with `shape` cells along x, y and z, that reaches from `origin` to `origin + size`.

    Nodes and cells are numbered x fastest. Its sides are the face sets "xmin", "xmax", ... "zmax". With an mpi4py
    communicator, each rank builds only its own part.

    >>> box((80, 8, 8), size=(1.0, 0.1, 0.1))
    <Mesh: 6,561 nodes, 5,120 hex8 cells>
    """
    if comm is None:
        return whole_box(shape, size, origin)
    communicator = communicator_of(comm)
    with communicator.together("box"):
        whole = whole_box(shape, size, origin)
        communicator.require_same("the box", whole.grid)
        return distribute(whole, comm)
