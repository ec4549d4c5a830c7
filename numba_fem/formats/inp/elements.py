"""The element types that a file may name, and the data lines of *ELEMENT."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numba_fem.elements.cell_types import CELL_TYPES, HEX8, HEX20, TET4, TET10, WEDGE6, WEDGE15
from numba_fem.formats.inp.cards import Card, UnsupportedError, key_of
from numba_fem.formats.inp.fields import BLANK, Rows, numbers
from numba_fem.formats.solids import FOR_HEX20
from numba_fem.runtime.host.arrays import Ints


class Shape(NamedTuple):
    types: str  # a pattern for the names of its element types
    node_count: int  # 0 where only the labels are read
    is_solid: bool = False
    sheet_corners: int = 0  # of an element that can lie on the side of a cell


_TET = 3, 0, 1, 2, -1, -1
_WEDGE = 3, 4, 0, 1, 2, -1
_HEX = 4, 5, 2, 1, 3, 0
_SIDES = {TET4: _TET, WEDGE6: _WEDGE, HEX8: _HEX, TET10: _TET, WEDGE15: _WEDGE, HEX20: _HEX}
# By type number, the side that each face label names from S1 on, or -1. Nodes are in the same order as in a mesh.
LABELLED_SIDES = np.array([_SIDES[kind] for kind in CELL_TYPES])

_SOLIDS = r"(?:DC|DCC|AC|C|F)3D"
_SHEETS = r"(?:CPS|CPEG?|CG?AX|D?S|(?:SF)?M3D|R3D|[AD]C2D|DCAX|STRI)"
_WITHOUT_VOLUME = (
    rf"{_SHEETS}\d\w*",  # never the side of a cell
    r"(?:[A-Z]*(?:[12]D|AXA?)|CINP[ES]|GKP[ES]|US|LS|MCL|SFMCL)\d\w*",  # plane, axisymmetric, shells
    r"(?:T3D|B[23]|PIPE|ELBOW|RB3D|CONN3D|PSI|ITT|ISL|IRS|ASI|ACIN3D)\d\w*|GK3D\d+LN?|F3D3",  # lines and interfaces
    r"(?:SPRING|DASHPOT)[A12]|D?GAP\w*|MASS|ROTARYI|DCOUP3D|D",
)
_USER_ELEMENTS = r"(?:V?U|Z)\d+|U\w{1,4}"  # and substructures
ONLY_LABELS = Shape("|".join([*_WITHOUT_VOLUME, _USER_ELEMENTS]), 0)
_SHAPES = (
    *(Shape(f"{_SOLIDS}{kind.node_count}[A-Z]*", kind.node_count, is_solid=True) for kind in CELL_TYPES),
    *(
        Shape(f"{_SHEETS}{nodes}[A-Z]*5?", nodes, sheet_corners=3 if nodes in (3, 6) else 4)
        for nodes in (3, 4, 6, 8, 9)
    ),
    ONLY_LABELS,
)
_FULL_LINE = 16  # fields
_LEAST_NODES_OF_A_VOLUME = 4
SOLID_NAMES = ", ".join(f"C3D{kind.node_count}" for kind in CELL_TYPES)


def type_of(card: Card) -> str:
    return key_of(card.required("TYPE"))


def is_named_as_solid(name: str) -> bool:
    return bool(re.match(rf"{_SOLIDS}\d", name))


def shape_of(card: Card) -> Shape:
    """An unknown type is refused, unless its elements have too few nodes for a volume."""
    name = type_of(card)
    if shape := _shape_named(name):
        return shape
    has_few_nodes = not card.fault and all(line.count(",") < _LEAST_NODES_OF_A_VOLUME for line in card.lines)
    if has_few_nodes and not is_named_as_solid(name):
        return ONLY_LABELS
    remedy = f"; {FOR_HEX20}" if name == "C3D27" else ""
    raise unsupported_type(card, f"the solids are {SOLID_NAMES} and variants{remedy}")


def unsupported_type(card: Card, hint: str) -> UnsupportedError:
    return card.unsupported(f"elements of type {type_of(card)[:80]} are not supported", hint=hint)


@lru_cache(maxsize=256)
def _shape_named(name: str) -> Shape | None:
    return next((shape for shape in _SHAPES if re.fullmatch(shape.types, name)), None)


def user_node_counts(cards: list[Card]) -> dict[str, int]:
    """By type, from *USER ELEMENT."""
    declared = {card.value("TYPE"): card.value("NODES") for card in cards if card.keyword == "USERELEMENT"}
    return {name: int(count) for name, count in declared.items() if count.isdecimal() and len(count) < 10}


def label_records(card: Card, user_node_counts: Mapping[str, int]) -> tuple[Ints, Ints]:
    """For each element whose nodes are not read, the row that it starts on, and a record with only its label.

    Where their number is not known, an element goes on after a full line, and on a line with one field.
    """
    name = type_of(card)
    width = user_node_counts.get(name, -1) + 1
    rows: list[int] = []
    goes_on = False
    taken = 0
    for row, line in enumerate(card.lines):
        count = line.count(",") + 1
        if not rows or not (goes_on or count == 1):
            rows.append(row)
            taken = 0
        taken += count
        goes_on = taken < width if width else count == _FULL_LINE
    if rows and re.fullmatch(_USER_ELEMENTS, name) and taken > _LEAST_NODES_OF_A_VOLUME:
        card.warn(f"elements of type {name} are left out, though they have enough nodes for a volume")
    texts = [card.lines[row].partition(",")[0] for row in rows]
    labels = numbers(card, texts, np.int64, rows)[0]
    if labels.min(initial=0) == BLANK:
        raise card.error("an element's label is blank", rows[labels.argmin()])
    return np.array(rows, np.int64), labels[:, None]


def element_records(card: Card, shape: Shape) -> tuple[Ints, Ints]:
    """For each element, the row that it starts on, and its label followed by those of its nodes."""
    values, counts = numbers(card, card.lines, np.int64)
    width = shape.node_count + 1
    if (counts >= width).all():
        rows: Ints = np.arange(len(counts))
        _check_surplus_nodes(card, np.flatnonzero(counts > width), counts, width)
    else:
        rows = _first_rows(card, counts, width)
    starts = (np.cumsum(counts) - counts)[rows]
    is_dense = len(values) == width * len(rows)
    records = values.reshape(-1, width) if is_dense else values[starts[:, None] + np.arange(width)]
    if records.min(initial=0) == BLANK:
        raise card.error("an element's label or one of its nodes is blank", rows[records.min(axis=1).argmin()])
    return rows, records


def _first_rows(card: Card, counts: Ints, width: int) -> Ints:
    """An element goes on over the next lines until it has all its nodes."""
    rows = []
    missing = 0
    for row, count in enumerate(counts.tolist()):
        if not missing:
            rows.append(row)
            missing = max(width - count, 0)
        elif count <= missing:
            missing -= count
        else:
            break
    if missing:
        raise card.error(f"this element has {width - 1 - missing} of its {width - 1} nodes", rows[-1])
    _check_surplus_nodes(card, [row for row in rows if counts[row] > width], counts, width)
    return np.array(rows, np.int64)


def _check_surplus_nodes(card: Card, rows: Rows, counts: Ints, width: int) -> None:
    """People lower the order of a mesh by changing only its TYPE. That never leaves just the fields of two elements."""
    for row in np.compress(counts[rows] == 2 * width, rows)[:1]:
        raise card.error("this line has the fields of two elements, and the second would be lost; give it a line", row)
    if len(rows):
        others = f", here and on {len(rows) - 1:,} more lines" if len(rows) > 1 else ""
        card.warn(f"{card.title} takes {width} fields, so the rest are ignored{others}", rows[0])
