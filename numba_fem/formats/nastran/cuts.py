"""Telling bulk data that was cut short from data that only lacks ENDDATA."""

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CORNER_COUNTS, MOST_SIDES, TET4, side_nodes, type_numbers
from numba_fem.formats.contents import SHEET_CORNERS, Block, Contents, stacked
from numba_fem.formats.nastran.bulk import Bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.formats.nastran.gaps import node_at_a_gap
from numba_fem.formats.references import resolved
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints

_FIELDS_READ = {"GRID": 5, "CORD2R": 11, "CORD2C": 11, "CORD2S": 11}
_SOLIDS = "CTETRA", "CPENTA", "CHEXA"
_MOST_TRIED = 1000  # of the unused nodes
_NEAREST_CELLS = 32


def sign_in_the_last_card(bulk: Bulk, cards: Cards) -> str | None:
    name = text_of(cards.names[-1])
    fields = cards.last_fields()
    given = max((place + 1 for place, field in enumerate(fields) if field), default=0)
    is_unfinished = bulk.stops_within_a_line and _stops_within_a_field(bulk.lines[-1])
    if name in _FIELDS_READ:
        needed = _FIELDS_READ[name]
        is_cut = len(fields) < needed or (bulk.stops_within_a_line and given < needed + is_unfinished)
    elif name in _SOLIDS:
        sizes = np.count_nonzero(cards.fields(name, 0, 22)[-2:], axis=1)
        labels = cards.fields("GRID", 0, 1)[:, 0]
        could_go_on = (
            bool(given) and np.strings.startswith(labels[labels != fields[given - 1]], fields[given - 1]).any()
        )
        is_cut = given < 6 or sizes[-1] < sizes[0] or (is_unfinished and bool(could_go_on))
    else:
        is_cut = bulk.stops_within_a_line and not given
    return f"its last card, {name}, may be incomplete" if is_cut else None


def _stops_within_a_field(line: bytes) -> bool:
    if line.endswith((b",", b" ")):
        return False
    width = 16 if b"*" in line[:8] else 8
    return b"," in line or (len(line) - 8) % width > 0


def sign_in_the_mesh(bulk: Bulk, cards: Cards, contents: Contents) -> str | None:
    """Elements that were cut off leave their nodes behind, or gaps among the others."""
    blocks = resolved(contents).blocks
    solids = [block for block in blocks if block.is_supported_solid]
    if not (solids and np.isfinite(contents.points).all() and _may_stop_within_the_mesh(bulk, cards)):
        return None
    assert contents.node_ids is not None
    points = contents.points
    cells = np.ascontiguousarray(stacked(solids).nodes, np.int32)
    is_unused = np.ones(len(points), np.bool_)
    is_unused[cells] = False
    if (node := _node_of_an_empty_skin(blocks, is_unused)) is not None:
        return f"the faces at GRID {contents.node_ids[node]} enclose a body that has no cells"
    unused = np.flatnonzero(is_unused)
    for name in map(text_of, set(cards.names.tolist())):
        if name.startswith(("C", "R", "MPC", "PLOTEL")) and name not in (*_SOLIDS, *_FIELDS_READ):  # other elements
            unused = unused[~np.isin(contents.node_ids[unused].astype("S"), cards.every_field(name))]
    if (node := _node_of_a_lost_cell(points, cells, unused)) is not None:
        return f"no card uses GRID {contents.node_ids[node]}, which lies where a further cell would"
    if cards.names[-1] != b"GRID" and (node := node_at_a_gap(points, cells)) is not None:
        return f"its cells leave a gap at GRID {contents.node_ids[node]}"
    return None


def _may_stop_within_the_mesh(bulk: Bulk, cards: Cards) -> bool:
    """Not if it goes on to whole cards of another kind, with elements for all its solid properties."""
    if bulk.stops_within_a_line or cards.names[-1].startswith((b"C", b"GRID", b"RB", b"PSHELL")):
        return True
    used = np.concatenate([cards.fields(name, 1, 1) for name in _SOLIDS])
    return not np.isin(cards.fields("PSOLID", 0, 1), used).all()


def _node_of_an_empty_skin(blocks: list[Block], is_unused: NDArray[np.bool_]) -> int | None:
    """Gmsh lists each body's faces before any cell. Unlike a shell, those of a lost body have no free edge."""
    edges: list[Ints] = [np.empty((0, 2), np.int64)]
    for block in blocks:
        if block.dimension == 2:
            corners = block.nodes[:, : SHEET_CORNERS[block.kind]]
            edges.append(np.dstack([corners, np.roll(corners, 1, axis=1)]).reshape(-1, 2))
    listed = np.sort(np.concatenate(edges), axis=1)
    off_the_cells, uses = np.unique(listed[is_unused[listed].any(axis=1)], axis=0, return_counts=True)
    if not len(uses) or uses.min() < 2:
        return None
    return int(off_the_cells[is_unused[off_the_cells]][0])


def _node_of_a_lost_cell(points: Floats, cells: Ints, unused: Ints) -> int | None:
    """One that is outside the cells, and has enough nodes within a cell's reach to make up another."""
    from scipy.spatial import KDTree

    if not len(unused):
        return None
    tried = unused[:: -(-len(unused) // _MOST_TRIED)]
    centres = points[cells[:, :4]].mean(axis=1)
    ranks = range(1, min(_NEAREST_CELLS, len(cells)) + 1)
    _, nearest = KDTree(centres).query(points[tried], ranks)
    all_nodes = KDTree(points)
    spare_nodes = KDTree(points[unused])
    fewest_corners = CORNER_COUNTS[type_numbers(cells)].min()
    for node, near in zip(tried.tolist(), nearest, strict=True):
        corners = points[cells[near[0]]]
        reach = 1.2 * np.linalg.norm(corners[:, None] - corners, axis=2).max()
        is_alone = spare_nodes.query_ball_point(points[node], reach, return_length=True) == 1
        needed = fewest_corners if is_alone else TET4.node_count
        has_company = all_nodes.query_ball_point(points[node], reach, return_length=True) >= needed
        if has_company and not _is_in_any(points[node], points, cells[near]):
            return int(node)
    return None


def _is_in_any(point: Floats, points: Floats, cells: Ints) -> bool:
    """Or within a tenth of a cell's depth of one, as a leftover midside node on a curved face is."""
    sides = side_nodes(cells.repeat(MOST_SIDES, axis=0), np.tile(np.arange(MOST_SIDES), len(cells)))
    a, b, c, d = points[sides[:, :4].T].reshape(4, len(cells), MOST_SIDES, 3)
    normals = np.cross(c - a, d - b)
    depths = np.einsum("csi,csni->csn", normals, points[cells][:, None] - a[:, :, None])
    heights = np.einsum("csi,csi->cs", normals, point - a)
    slack = 0.1 * np.ptp(depths, axis=2)
    is_within = (heights >= depths.min(axis=2) - slack) & (heights <= depths.max(axis=2) + slack)
    return bool(is_within.all(axis=1).any())
