"""Joining the pieces in which a file holds one mesh."""

from dataclasses import replace

import numpy as np

from numba_fem.formats.contents import Contents, united
from numba_fem.formats.references import resolved
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.coincidence import first_at_each_place, tolerances
from numba_fem.mesh.files.solids import cells_of_block
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats, Ints


def joined(pieces: list[Contents], source: str) -> Contents:
    """Pieces share the nodes that have the same global number or, without such numbers, the same position."""
    if not pieces:
        raise InputError("it has no cells")
    if len(pieces) == 1:
        return pieces[0]
    pieces = [resolved(piece) for piece in pieces]
    points = np.concatenate([piece.points for piece in pieces])
    counts = [len(piece.points) for piece in pieces]
    numbers = [piece.global_nodes for piece in pieces if piece.global_nodes is not None]

    indices: Ints
    kept: Ints
    if len(numbers) == len(pieces):
        _, kept, indices = np.unique(np.concatenate(numbers), return_index=True, return_inverse=True)
        if not np.array_equal(points[kept][indices], points):
            raise InputError("its pieces give different coordinates to nodes of the same number")
    else:
        kept, indices = _by_position(_rounded_alike(points, pieces), np.repeat(np.arange(len(pieces)), counts))
        shared = f"{len(points) - len(kept):,} nodes that coincide with one in another piece"
        warn(f"{source}: its {len(pieces)} pieces were joined at {shared}")

    placed = list(zip(pieces, np.split(indices, np.cumsum(counts)[:-1]), strict=True))
    ids = [piece.node_ids for piece in pieces if piece.node_ids is not None]
    return Contents(
        points=points[kept],
        blocks=[replace(block, nodes=new[block.nodes]) for piece, new in placed for block in piece.blocks],
        node_ids=np.concatenate(ids)[kept] if len(ids) == len(pieces) else None,
        node_sets=united((name, new[nodes]) for piece, new in placed for name, nodes in piece.node_sets.items()),
        face_sets=united((name, new[nodes]) for piece, new in placed for name, nodes in piece.face_sets.items()),
        are_plane_cells_in_space=pieces[0].are_plane_cells_in_space,
    )


def _rounded_alike(points: Floats, pieces: list[Contents]) -> Floats:
    """The points, made equal wherever they differ only by rounding, which would leave a crack between pieces."""
    starts = np.cumsum([0, *(len(piece.points) for piece in pieces)])
    parts = [
        cells_of_block(replace(block, nodes=block.nodes + start))
        for piece, start in zip(pieces, starts, strict=False)
        for block in piece.cells_and_others()[0]
        if block.is_supported
    ]
    if not (parts and np.isfinite(points).all()):  # the mesh is refused later, with the cause
        return points
    points = points.astype(np.float64)
    cells = TypedCells.concatenated(parts)
    largest = float(np.abs(points).max(axis=1)[cells.nodes].max())
    return points[first_at_each_place(points, tolerances(points, cells, largest))]


def _by_position(points: Floats, owners: Ints) -> tuple[Ints, Ints]:
    """The points to keep, and the new index of every point. Coincident nodes within one piece stay apart."""
    order = np.lexsort(points.T)
    same_place = (points[order[1:]] == points[order[:-1]]).all(axis=1)
    same_piece = owners[order[1:]] == owners[order[:-1]]
    places = np.cumsum(~same_place)
    unclear = np.intersect1d(places[same_place & same_piece], places[same_place & ~same_piece])
    if len(unclear):
        where = points[order[1 + np.searchsorted(places, unclear[0])]].tolist()
        raise InputError(f"its pieces cannot be joined: one has two nodes at {where}, where another has one too")
    is_new = np.append(True, ~same_place | same_piece)
    firsts = np.empty(len(points), np.int64)
    firsts[order] = order[is_new][np.cumsum(is_new) - 1]
    kept = np.sort(order[is_new])
    return kept, np.searchsorted(kept, firsts)
