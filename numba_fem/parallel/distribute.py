"""Giving each rank its part of a mesh."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.linalg.tiling import bisected
from numba_fem.mesh.box import Box
from numba_fem.mesh.files.reading import read_mesh
from numba_fem.mesh.grid import SIDE_NAMES, Grid
from numba_fem.mesh.local import ListedLocal, Local, Numbering, Outline
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.parallel.block import GridBlock
from numba_fem.parallel.communicator import MpiCommunicator, communicator_of
from numba_fem.parallel.halo import MpiHalo
from numba_fem.parallel.partition import Subdomain, partition, require_whole
from numba_fem.runtime.host.arrays import Ints

Source = Mesh | str | os.PathLike[str] | Callable[[], Mesh] | None

_NONE = np.empty(0, np.int64)


def distribute(mesh: Source, comm: Any, method: str | None = None) -> Part:
    """This rank's part of rank 0's `mesh`, which every call accepts as a mesh. The other ranks may pass None.

    `mesh` may also be a file to read or a function that makes the mesh. Rank 0 then does that here, so that a fault
    in it is raised on every rank. `method` is that of `partition`. By default it is "rcb", but a uniform grid of solids
    is cut into boxes, which keep the voxel kernel.

    >>> from mpi4py import MPI  # doctest: +SKIP
    >>> part = distribute("bracket.msh", MPI.COMM_WORLD)  # doctest: +SKIP
    """
    communicator = communicator_of(comm)
    with communicator.together("distribute"):
        whole = _made(mesh) if communicator.rank == 0 else None
        grid = whole.grid if whole and whole.dimension == 3 and not method else None
        plan = (Outline.of(whole), grid, isinstance(whole, Box)) if whole else None
        outline, grid, is_box = communicator.allgather(plan)[0]  # type: ignore[misc]
        if grid:
            part = _in_blocks(communicator, whole, grid, outline, is_box)
        else:
            parts = list(partition(whole, communicator.size, "rcb" if method is None else method)) if whole else []
            part = listed_part(communicator, whole, parts, outline)
        if not (grid and is_box):
            part.local.take_sets(*communicator.allgather((whole.node_sets, whole.face_sets) if whole else ({}, {}))[0])
        share_tags(part)
        return part


def listed_part(communicator: MpiCommunicator, whole: Mesh | None, parts: list[Subdomain], outline: Outline) -> Part:
    """`whole` and its `parts` are given on rank 0."""
    shares = _shares(whole, parts) if whole else []
    points, cells, types, owned, numbering, offsets, ghosts, sent = communicator.scatter(shares)
    halo = MpiHalo(communicator, communicator.comm, offsets=offsets, ghosts=ghosts, sent=sent)
    return Part(ListedLocal(points, cells, outline, owned, numbering, types), halo, whole)


def share_tags(part: Part) -> None:
    communicator = part.communicator
    whole = part.whole
    if communicator.allgather(whole and not whole.tags.is_empty)[0]:
        wanted = communicator.gather((part.node_numbers(np.arange(part.local.node_count)), part.global_cells))
        part.tags = part.local.tags = communicator.scatter(
            [whole.tags.taken(*rows) for rows in wanted] if whole else []
        )


def _made(source: Source) -> Mesh:
    mesh: Any = source
    if isinstance(source, str | os.PathLike):
        mesh = read_mesh(source)
    elif callable(source):
        mesh = source()
    require_whole(mesh)
    return mesh


def _shares(mesh: Mesh, parts: list[Subdomain]) -> list[Any]:
    offsets = np.cumsum([0, *(len(part.owned) for part in parts)])
    numbers = np.empty(mesh.node_count, np.int64)
    numbers[np.concatenate([part.owned for part in parts])] = np.arange(mesh.node_count)
    shares = []
    for part in parts:
        nodes = np.append(part.owned, part.ghosts)
        cells = part.global_cells
        numbering = Numbering(nodes, cells, mesh.filling.cells[cells] if mesh.filling else cells)
        sent = [part.send.get(rank, _NONE) for rank in range(len(parts))]
        local = mesh.points[nodes], part.cells, mesh.type_indices_of(cells), len(part.owned), numbering
        shares.append((*local, offsets, numbers[part.ghosts], sent))
    return shares


def _in_blocks(
    communicator: MpiCommunicator, whole: Mesh | None, grid: Grid, outline: Outline, has_sides: bool
) -> Part:
    tiles = bisected(grid.shape, communicator.size)
    wanted = _NONE
    local: Local
    if tiles[communicator.rank].size:
        local = block = GridBlock(grid, tiles, communicator.rank, outline, has_sides)
        firsts = np.cumsum([0, *(tile.size for tile in tiles)])
        wanted = np.concatenate(
            [first + near.places_in(tile) for first, near, tile in zip(firsts, block.borrowed, tiles, strict=False)]
        )
    else:
        local = ListedLocal(np.empty((0, 3)), _NONE.reshape(0, 8), outline, 0, Numbering(_NONE, _NONE, _NONE))
        sides: dict[str, Ints] = dict.fromkeys(SIDE_NAMES if has_sides else (), _NONE.reshape(0, 4))
        local.take_sets({}, sides)
    return Part(local, communicator.halo(local.owned, wanted), whole, grid)
