"""Reading Nastran bulk data. Where ENDDATA is missing, the mesh's shape shows whether the file was cut short."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import MOST_SIDES, TET4
from numba_fem.formats.contents import Contents, FileBlock, stacked
from numba_fem.formats.nastran import cuts
from numba_fem.formats.nastran.bulk import Bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.formats.nastran.reading import bulk_contents, read_bulk_cards
from numba_fem.formats.references import resolved
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.files.gaps import node_at_a_gap
from numba_fem.mesh.files.solids import cells_of_block
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats, Ints

_MOST_TRIED = 1000  # of the unused nodes


_NEAREST_CELLS = 32


def read_nastran(source: Path) -> Contents:
    bulk, cards = read_bulk_cards(source)
    if bulk.has_end:
        return bulk_contents(cards)

    _refuse_a_cut(cuts.sign_in_the_last_card(bulk, cards))
    try:
        contents = bulk_contents(cards)
        sign = _sign_in_the_mesh(bulk, cards, contents)
    except InputError as error:
        raise InputError(f"{error}. It has no ENDDATA, so it may be cut short") from error
    _refuse_a_cut(sign)
    warn(f"{source}: it has no ENDDATA, so it may have been cut short")
    return contents


def _refuse_a_cut(sign: str | None) -> None:
    if sign:
        raise InputError(f"it seems cut short: it has no ENDDATA, and {sign}. If it is whole, add that line")


def _sign_in_the_mesh(bulk: Bulk, cards: Cards, contents: Contents) -> str | None:
    """Elements that were cut off leave their nodes behind, or gaps among the other elements."""
    blocks = resolved(contents).blocks
    solids = [block for block in blocks if block.dimension == 3]
    points = contents.points
    if not (solids and np.isfinite(points).all() and cuts.may_stop_within_the_mesh(bulk, cards)):
        return None
    labels = contents.node_ids
    assert labels is not None
    cells = cells_of_block(stacked(solids)).as_int32()
    is_unused = np.ones(len(points), np.bool_)
    is_unused[cells.nodes] = False

    node = _node_of_an_empty_skin(blocks, is_unused)
    if node is not None:
        return f"the faces at GRID {labels[node]} enclose a body that has no cells"

    unused = np.flatnonzero(is_unused)
    unused = unused[~cuts.are_used_by_other_elements(cards, labels[unused])]
    node = _node_of_a_lost_cell(points, cells, unused)
    if node is not None:
        return f"no card uses GRID {labels[node]}, which lies where a further cell would"

    node = None if cards.names[-1] == b"GRID" else node_at_a_gap(points, cells)
    if node is not None:
        return f"its cells leave a gap at GRID {labels[node]}"
    return None


def _node_of_an_empty_skin(blocks: list[FileBlock], is_unused: NDArray[np.bool_]) -> int | None:
    """A node of a closed surface that has no cells.

    Gmsh lists each body's faces before any cell. Unlike a shell, those of a lost body have no free edge.
    """
    edges: list[Ints] = [np.empty((0, 2), np.int64)]
    for block in blocks:
        if block.dimension == 2:
            corners = block.corners(np.arange(len(block.nodes)))
            edges.append(np.dstack([corners, np.roll(corners, 1, axis=1)]).reshape(-1, 2))
    listed = np.sort(np.concatenate(edges), axis=1)
    listed = listed[listed[:, 0] != listed[:, 1]]  # a triangle repeats a corner
    off_the_cells, uses = np.unique(listed[is_unused[listed].any(axis=1)], axis=0, return_counts=True)
    if not len(uses) or uses.min() < 2:
        return None
    return int(off_the_cells[is_unused[off_the_cells]][0])


def _node_of_a_lost_cell(points: Floats, cells: TypedCells, unused: Ints) -> int | None:
    """An unused node outside the cells that has enough nodes within a cell's reach to make up another cell."""
    from scipy.spatial import KDTree

    if not len(unused):
        return None
    tried = unused[:: -(-len(unused) // _MOST_TRIED)]
    centres = points[cells.nodes[:, :4]].mean(axis=1)
    ranks = range(1, min(_NEAREST_CELLS, len(cells)) + 1)
    _, nearest = KDTree(centres).query(points[tried], ranks)
    all_nodes = KDTree(points)
    spare_nodes = KDTree(points[unused])
    fewest_corners = min(kind.corner_count for kind in cells.types)
    for node, near in zip(tried.tolist(), nearest, strict=True):
        corners = points[cells.nodes[near[0]]]
        reach = 1.2 * np.linalg.norm(corners[:, None] - corners, axis=2).max()
        is_alone = spare_nodes.query_ball_point(points[node], reach, return_length=True) == 1
        needed = fewest_corners if is_alone else TET4.node_count
        has_company = all_nodes.query_ball_point(points[node], reach, return_length=True) >= needed
        if has_company and not _is_in_any(points[node], points, cells[near]):
            return int(node)
    return None


def _is_in_any(point: Floats, points: Floats, cells: TypedCells) -> bool:
    """Whether the point is in one of the cells, or within a tenth of its depth.

    A leftover midside node on a curved face is that near.
    """
    sides = cells.all_side_nodes()
    a, b, c, d = points[sides[:, :4].T].reshape(4, len(cells), MOST_SIDES, 3)
    normals = np.cross(c - a, d - b)
    depths = np.einsum("csi,csni->csn", normals, points[cells.nodes][:, None] - a[:, :, None])
    heights = np.einsum("csi,csi->cs", normals, point - a)
    slack = 0.1 * np.ptp(depths, axis=2)
    is_within = (heights >= depths.min(axis=2) - slack) & (heights <= depths.max(axis=2) + slack)
    return bool(is_within.all(axis=1).any())
