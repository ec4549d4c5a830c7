"""The public `box` and `rectangle`. They live above `mesh` and `parallel`, since they may distribute their meshes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from numba_fem.mesh.box import uniform_mesh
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
    return _shared("box", lambda: uniform_mesh(3, shape, size, origin), comm)


def rectangle(
    cells: ArrayLike, size: ArrayLike = (1.0, 1.0), origin: ArrayLike = (0.0, 0.0), *, comm: Any = None
) -> Mesh:
    """A plane mesh with so many quad4 `cells` along x and y, that reaches from `origin` to `origin + size`.

    Nodes and cells are numbered x fastest. Its edges are the face sets "xmin", "xmax", "ymin" and "ymax". With an
    mpi4py communicator, each rank gets its part, as from `distribute`.

    >>> rectangle((60, 20), size=(3, 1))
    <Mesh: 1,281 nodes, 1,200 quad4 cells>
    """
    return _shared("rectangle", lambda: uniform_mesh(2, cells, size, origin), comm)


def _shared(name: str, build: Callable[[], Mesh], comm: Any) -> Mesh:
    if comm is None:
        return build()
    communicator = communicator_of(comm)
    with communicator.together(name):
        whole = build()
        communicator.require_same(f"the {name}", whole.grid)
        return distribute(whole, comm)
