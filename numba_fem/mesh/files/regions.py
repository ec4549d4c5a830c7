"""Sets from arrays with one integer per cell, which is how VTK, XDMF and meshio hold materials and boundaries."""

import re
from collections.abc import Iterator

import numpy as np

from numba_fem.formats.contents import FileBlock, by_kind, rows_by_value, stacked, united
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.side_lookup import SideLookup
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import warn
from numba_fem.runtime.host.arrays import Ints

MOST_REGIONS = 10_000
_FEW = 16  # so few values are regions even if each has one cell
_NUMBERING = re.compile(r"(?i)(global|pedigree|original)?[ _]?(cell|elem|element)?[ _]?(ids?|index|indices|numbers?)")
_STEM_BYTES = 48  # which leaves room for the rest of a name in every format
_PLACES = "_point", "_curve", "_surface"  # by dimension, below that of the cells


def regions_of(
    volume: FileBlock, lower: list[FileBlock], cells: TypedCells, node_count: int, source: str
) -> tuple[dict[str, Ints], dict[str, Ints], dict[str, Ints]]:
    """The sets of nodes, of faces and of cells that the blocks' tags give.

    `volume` is the block of the `cells`, and `lower` the blocks of fewer dimensions.
    """
    blocks = [volume, *map(stacked, by_kind(block for block in lower if block.tags))]
    stems = _stems([name for block in blocks for name in block.tags])
    cell_sets = dict(_groups(volume, "", stems, source))
    groups = [
        (name, block, rows)
        for block in blocks[1:]
        for name, rows in _groups(block, _PLACES[block.dimension], stems, source)
    ]
    side_dimensions = {kind.dimension - 1 for kind in cells.types}
    node_sets = united((name, block.nodes[rows].reshape(-1)) for name, block, rows in groups)
    sheets = united((name, block.corners(rows)) for name, block, rows in groups if block.dimension in side_dimensions)
    face_sets = {}
    if sheets:
        sides = SideLookup(cells, node_count, np.concatenate(list(sheets.values())))
        face_sets = {name: corners for name, corners in sheets.items() if not len(sides.matching(corners)[1])}
    node_sets = {name: distinct(nodes) for name, nodes in node_sets.items() if name not in face_sets}
    return node_sets, face_sets, cell_sets


def _stems(arrays: list[str]) -> dict[str, str]:
    """The start of the set names for each array. Every format can save them, and they differ in more than case."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(arrays):
        stem = "_".join(re.findall(r"\w+", name)) or "region"
        stem = stem[:_STEM_BYTES]
        while len(stem.encode()) > _STEM_BYTES:
            stem = stem[:-1]
        stems[name] = f"{stem}_array{len(stems) + 1}" if stem.casefold() in taken else stem
        taken.add(stem.casefold())
    return stems


def _groups(block: FileBlock, place: str, stems: dict[str, str], source: str) -> Iterator[tuple[str, Ints]]:
    """The name and rows of each region.

    `place` shows the dimension in the name, since Gmsh's surface 1 has nothing to do with its volume 1.
    """
    for name, tags in block.tags.items():
        rows, values = tags.T
        count = len(distinct(values))
        may_repeat = bool(place)  # a face may carry the number of its cell
        is_named_so = _NUMBERING.fullmatch(name) and (count == len(values) or may_repeat)
        is_numbering = is_named_so or count == len(values) > _FEW
        if is_numbering or count > max(MOST_REGIONS, len(values) // 2):
            continue
        if count > MOST_REGIONS:
            warn(f"{source}: array {name!r} gives no sets: it has {count:,} values, and the limit is {MOST_REGIONS:,}")
            continue
        for value, entries in rows_by_value(values).items():
            yield f"{stems[name]}{place}_{value}", rows[entries]
