"""The grid points and elements of Nastran bulk data."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import Contents, FileBlock, interleaved, numbered_groups
from numba_fem.formats.nastran.bulk import Bulk, read_bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.formats.nastran.replication import written_out
from numba_fem.formats.nastran.systems import convert_to_basic
from numba_fem.formats.orders import EXODUS, GMSH, in_fitting_order
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints

# The type, its corners, and its nodes with the optional ones on edges.
_SOLIDS = {
    "CHEXA": ("hexahedron", 8, 20),
    "CTETRA": ("tetra", 4, 10),
    "CPENTA": ("wedge", 6, 15),
    "CPYRAM": ("pyramid", 5, 13),
    "CPYRA": ("pyramid", 5, 13),
}
_SHEETS = {
    "CQUAD4": ("quad", 4, 4),
    "CQUAD8": ("quad", 4, 8),
    "CQUAD9": ("quad", 4, 9),
    "CTRIA3": ("triangle", 3, 3),
    "CTRIA6": ("triangle", 3, 6),
}
_OF_GMSH = {"CHEXA": 27, "CPENTA": 18, "CPYRAM": 14}  # it also lists the centres of faces, in its own order
# These are read only where there are no solids.
_IN_THE_PLANE = {
    "CQUADR": ("quad", 4, 4),
    "CTRIAR": ("triangle", 3, 3),
    **dict.fromkeys(("CBAR", "CBEAM", "CROD"), ("line", 2, 2)),
}
_ELEMENTS = _SOLIDS | _SHEETS | _IN_THE_PLANE
_OTHER_SHEETS = re.compile(r"CQU?A?D|CTRI?A|CTRPL|CPLST|CSHEAR")
_UNSUPPORTED = re.compile(r"CI?HEX|CTET|CPEN|CPYR|CWEDGE|GRID.|EGRID")  # other solids, and cards that make nodes


def read_bulk_cards(source: Path) -> tuple[Bulk, Cards]:
    bulk = read_bulk(source)
    cards = Cards(written_out(bulk.lines)) if bulk.lines else None
    if bulk.skipped_files and (cards is None or b"GRID" not in cards.names):
        raise InputError(f"it has no nodes, and includes {bulk.skipped_files[-1]}, which is missing")
    if cards is None or not len(cards.names):
        raise InputError("it has no bulk data")
    return bulk, cards


def bulk_contents(cards: Cards) -> Contents:
    names = sorted(map(text_of, set(cards.names.tolist())))
    is_plane = _SOLIDS.keys().isdisjoint(names)
    for name in names:
        if name not in _ELEMENTS and (_UNSUPPORTED.match(name) or (is_plane and _OTHER_SHEETS.match(name))):
            raise InputError(f"it has a card {name!r}, which is not supported, or whose columns are out of line")
    points = cards.reals("GRID", 2, 3)
    default = int(cards.integers("GRDSET", 1).max(initial=0))
    convert_to_basic(cards, points, systems=cards.integers("GRID", 1, blank=default)[:, 0])
    elements = [name for name in names if name in (_ELEMENTS if is_plane else _SOLIDS | _SHEETS)]
    placed = [pair for name in elements for pair in _blocks(cards, name, is_plane)]
    node_ids = cards.integers("GRID", 0)[:, 0]
    for block, _ in placed:
        if block.kind == "pyramid13":
            block.nodes = _pyramids_in_our_order(block.nodes, node_ids, points)
    blocks = interleaved(placed)
    return Contents(points=points, blocks=blocks, node_ids=node_ids, first_node=None)


def _pyramids_in_our_order(nodes: Ints, node_ids: Ints, points: Floats) -> Ints:
    """Gmsh lists the 13 nodes of a CPYRAM in its own order."""
    if not len(node_ids):
        return nodes
    by_label = np.argsort(node_ids)
    labels, indices = np.unique(nodes, return_inverse=True)
    theirs = points[by_label.take(np.searchsorted(node_ids, labels, sorter=by_label), mode="clip")]
    return labels[in_fitting_order("pyramid13", indices.reshape(nodes.shape), theirs, [EXODUS, GMSH])]


def _blocks(cards: Cards, name: str, is_plane: bool) -> Iterator[tuple[FileBlock, Ints]]:
    """The cards of that name without and with midside nodes, and their places among all cards."""
    kind, corners, most = _ELEMENTS[name]
    has_centres = name in _OF_GMSH and _are_labels(cards.fields(name, 1 + _OF_GMSH[name], 1)).all()
    most = _OF_GMSH[name] if has_centres else most
    has_more = (cards.fields(name, 2 + corners, most - corners) != b"").any()
    rows = cards.integers(name, 0, 2 + (most if has_more else corners))
    places = np.flatnonzero(cards.names == name.encode())
    midside = np.count_nonzero(rows[:, 2 + corners :], axis=1)
    is_quadratic = (midside > 0) & (midside == most - corners)
    if name in _SOLIDS or (is_plane and kind != "line"):
        labels = rows[:, 0]
        has_too_few = ~rows[:, 2 : 2 + corners].all(axis=1)
        if has_too_few.any():
            raise InputError(f"{name} {labels[has_too_few][0]} has fewer than {corners} nodes")
        has_too_many = _are_labels(cards.fields(name, 2 + most, 1))[:, 0]
        if name in _SOLIDS and has_too_many.any():  # a shell has a coordinate system there
            raise InputError(f"{name} {labels[has_too_many][0]} has more than {most} nodes")
        is_partial = (midside > 0) & ~is_quadratic
        if is_partial.any():
            row = is_partial.argmax()
            given = f"{midside[row]} of its {most - corners} midside nodes"
            raise InputError(f"{name} {rows[row, 0]} has {given}; only all or none are supported")
    for its_kind, width, chosen in (kind, corners, ~is_quadratic), (f"{kind}{most}", most, is_quadratic):
        if chosen.any():
            its = rows[chosen, : 2 + width]
            nodes = (GMSH if has_centres else EXODUS).to_ours(its_kind, its[:, 2:])
            groups = numbered_groups("property", its[:, 1])
            yield FileBlock(kind=its_kind, nodes=nodes, ids=its[:, 0], groups=groups), places[chosen]


def _are_labels(fields: NDArray[np.bytes_]) -> NDArray[np.bool_]:
    return np.strings.isdigit(np.strings.lstrip(fields, b"0"))
