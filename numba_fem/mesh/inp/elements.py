"""The element types that a file may name, and the data lines of *ELEMENT."""

import re
from typing import NamedTuple

import numpy as np

from numba_fem.mesh.grid import Ints
from numba_fem.mesh.inp.cards import Card, key_of
from numba_fem.mesh.inp.fields import BLANK, numbers, warn_of_extras


class Shape(NamedTuple):
    types: str  # a pattern for the names of its element types
    node_count: int  # 0 where the nodes are not read, and each line is one element
    sides: tuple[int, ...] = ()  # of a solid: the side in VTK's order that each face label names, from S1 on


HEXAHEDRON = Shape(r"(?:DC|DCC|AC|C|F)3D8[A-Z]*", 8, (4, 5, 2, 1, 3, 0))
_SHEETS = r"(?:CPS|CPEG?|CG?AX|D?S|(?:SF)?M3D|R3D|[AD]C2D|DCAX|STRI)"
QUADRILATERAL = Shape(_SHEETS + r"4[A-Z]*5?", 4)
_LINES_AND_POINTS = r"(?:T[23]D|B[23]|PIPE|DC1D|RB?[23]D|CONN[23]D)\d\w*|(?:SPRING|DASHPOT)[A12]|MASS|ROTARYI|DCOUP3D"
OTHER = Shape(rf"{_SHEETS}\d\w*|{_LINES_AND_POINTS}", 0)  # without volume, and never the side of a cell
SHAPES = HEXAHEDRON, QUADRILATERAL, OTHER


def type_of(card: Card) -> str:
    return key_of(card.required("TYPE"))


def shape_of(card: Card) -> Shape:
    name = type_of(card)
    for shape in SHAPES:
        if re.fullmatch(shape.types, name):
            return shape
    raise card.error(f"elements of type {name} are not supported; only 8-node hexahedra are")


def element_records(card: Card, shape: Shape) -> tuple[Ints, Ints]:
    """For each element, the row that it starts on, and its label followed by those of its nodes."""
    texts = card.lines if shape.node_count else [line.partition(",")[0] for line in card.lines]
    (values, counts), width = numbers(card, texts, np.int64), shape.node_count + 1
    if (counts >= width).all():
        rows: Ints = np.arange(len(counts))
        warn_of_extras(card, np.flatnonzero(counts > width), width)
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
    rows, missing = [], 0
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
    warn_of_extras(card, [row for row in rows if counts[row] > width], width)
    return np.array(rows, np.int64)
