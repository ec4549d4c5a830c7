"""The grid points and elements of Nastran bulk data."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from numba_fem.formats.contents import Block, Contents, interleaved, numbered_groups, rows_by_value
from numba_fem.formats.nastran import cuts
from numba_fem.formats.nastran.bulk import read_bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.formats.nastran.replication import written_out
from numba_fem.formats.nastran.systems import Systems
from numba_fem.formats.solids import uprights_swapped
from numba_fem.runtime.errors import InputError, warn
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


def read_nastran(source: Path) -> Contents:
    bulk = read_bulk(source)
    cards = Cards(written_out(bulk.lines)) if bulk.lines else None
    if bulk.skipped_files and (cards is None or b"GRID" not in cards.names):
        raise InputError(f"it has no nodes, and includes {bulk.skipped_files[-1]}, which is missing")
    if cards is None or not len(cards.names):
        raise InputError("it has no bulk data")
    if bulk.has_end:
        return _contents(cards)

    _refuse_a_cut(cuts.sign_in_the_last_card(bulk, cards))
    try:
        contents = _contents(cards)
        sign = cuts.sign_in_the_mesh(bulk, cards, contents)
    except InputError as error:
        raise InputError(f"{error}. It has no ENDDATA, so it may be cut short") from error
    _refuse_a_cut(sign)
    warn(f"{source}: it has no ENDDATA, so it may have been cut short")
    return contents


def _refuse_a_cut(sign: str | None) -> None:
    if sign:
        raise InputError(f"it seems cut short: it has no ENDDATA, and {sign}. If it is whole, add that line")


def _contents(cards: Cards) -> Contents:
    names = sorted(map(text_of, set(cards.names.tolist())))
    for name in names:
        if name not in _ELEMENTS and _UNSUPPORTED.match(name):
            raise InputError(f"it has a card {name!r}, which is not supported, or whose columns are out of line")
    points = cards.reals("GRID", 2, 3)
    default = int(cards.integers("GRDSET", 1).max(initial=0))
    systems = Systems(cards)
    for system, rows in rows_by_value(cards.integers("GRID", 1, blank=default)[:, 0]).items():
        points[rows] = systems.to_basic(points[rows], system)
    blocks = interleaved([placed for name in names if name in _ELEMENTS for placed in _blocks(cards, name)])
    return Contents(points, blocks, cards.integers("GRID", 0)[:, 0], first_node=None)


def _blocks(cards: Cards, name: str) -> Iterator[tuple[Block, Ints]]:
    """The cards of that name without and with midside nodes, and their places among all cards."""
    kind, corners, most = _ELEMENTS[name]
    has_more = (cards.fields(name, 2 + corners, most - corners) != b"").any()
    rows = cards.integers(name, 0, 2 + (most if has_more else corners))
    places = np.flatnonzero(cards.names == name.encode())
    midside = np.count_nonzero(rows[:, 2 + corners :], axis=1)
    is_quadratic = (midside > 0) & (midside == most - corners)
    if kind not in ("quad", "triangle"):
        for label in rows[~rows[:, 2 : 2 + corners].all(axis=1), 0][:1]:
            raise InputError(f"{name} {label} has fewer than {corners} nodes")
        for label in rows[np.strings.isdigit(np.strings.lstrip(cards.fields(name, 2 + most, 1)[:, 0], b"0")), 0][:1]:
            raise InputError(f"{name} {label} has more than {most} nodes")
        for row in np.flatnonzero((midside > 0) & ~is_quadratic)[:1]:
            given = f"{midside[row]} of its {most - corners} midside nodes"
            raise InputError(f"{name} {rows[row, 0]} has {given}; only all or none are supported")
    for its_kind, width, chosen in (kind, corners, ~is_quadratic), (f"{kind}{most}", most, is_quadratic):
        if chosen.any():
            its = rows[chosen, : 2 + width]
            nodes = uprights_swapped(its_kind, its[:, 2:])
            yield Block(its_kind, nodes, its[:, 0], numbered_groups("property", its[:, 1])), places[chosen]
