"""The grid points and elements of Nastran bulk data."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock, interleaved, numbered_groups, rows_by_value
from numba_fem.formats.nastran.bulk import Bulk, read_bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.formats.nastran.replication import written_out
from numba_fem.formats.nastran.systems import NastranSystems
from numba_fem.formats.solids import uprights_swapped
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Ints

# The type, its corners, and its nodes with the optional ones on edges.
_ELEMENTS = {
    "CHEXA": ("hexahedron", 8, 20),
    "CTETRA": ("tetra", 4, 10),
    "CPENTA": ("wedge", 6, 15),
    "CPYRAM": ("pyramid", 5, 13),
    "CQUAD4": ("quad", 4, 4),
    "CQUAD8": ("quad", 4, 8),
    "CTRIA3": ("triangle", 3, 3),
    "CTRIA6": ("triangle", 3, 6),
}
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
    for name in names:
        if name not in _ELEMENTS and _UNSUPPORTED.match(name):
            raise InputError(f"it has a card {name!r}, which is not supported, or whose columns are out of line")
    points = cards.reals("GRID", 2, 3)
    default = int(cards.integers("GRDSET", 1).max(initial=0))
    systems = NastranSystems(cards)
    for system, rows in rows_by_value(cards.integers("GRID", 1, blank=default)[:, 0]).items():
        points[rows] = systems.to_basic(points[rows], system)
    blocks = interleaved([placed for name in names if name in _ELEMENTS for placed in _blocks(cards, name)])
    return Contents(points=points, blocks=blocks, node_ids=cards.integers("GRID", 0)[:, 0], first_node=None)


def _blocks(cards: Cards, name: str) -> Iterator[tuple[FileBlock, Ints]]:
    """The cards of that name without and with midside nodes, and their places among all cards."""
    kind, corners, most = _ELEMENTS[name]
    has_more = (cards.fields(name, 2 + corners, most - corners) != b"").any()
    rows = cards.integers(name, 0, 2 + (most if has_more else corners))
    places = np.flatnonzero(cards.names == name.encode())
    midside = np.count_nonzero(rows[:, 2 + corners :], axis=1)
    is_quadratic = (midside > 0) & (midside == most - corners)
    if kind not in ("quad", "triangle"):
        labels = rows[:, 0]
        has_too_few = ~rows[:, 2 : 2 + corners].all(axis=1)
        if has_too_few.any():
            raise InputError(f"{name} {labels[has_too_few][0]} has fewer than {corners} nodes")
        next_fields = cards.fields(name, 2 + most, 1)[:, 0]
        has_too_many = np.strings.isdigit(np.strings.lstrip(next_fields, b"0"))
        if has_too_many.any():
            raise InputError(f"{name} {labels[has_too_many][0]} has more than {most} nodes")
        is_partial = (midside > 0) & ~is_quadratic
        if is_partial.any():
            row = is_partial.argmax()
            given = f"{midside[row]} of its {most - corners} midside nodes"
            raise InputError(f"{name} {rows[row, 0]} has {given}; only all or none are supported")
    for its_kind, width, chosen in (kind, corners, ~is_quadratic), (f"{kind}{most}", most, is_quadratic):
        if chosen.any():
            its = rows[chosen, : 2 + width]
            nodes = uprights_swapped(its_kind, its[:, 2:])
            groups = numbered_groups("property", its[:, 1])
            yield FileBlock(kind=its_kind, nodes=nodes, ids=its[:, 0], groups=groups), places[chosen]
