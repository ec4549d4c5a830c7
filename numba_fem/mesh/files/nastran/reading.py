"""The grid points and elements of Nastran bulk data."""

import re
from pathlib import Path

import numpy as np

from numba_fem.mesh.files.contents import Block, Contents, numbered_groups, rows_by_value
from numba_fem.mesh.files.nastran.cards import Cards, bulk_lines
from numba_fem.mesh.files.numbers import decoded
from numba_fem.mesh.grid import Floats
from numba_fem.runtime.errors import InputError

# The type, its corners, and its nodes with the optional ones on edges.
_ELEMENTS = {
    "CHEXA": ("hexahedron", 8, 20),
    "CTETRA": ("tetra", 4, 10),
    "CPENTA": ("wedge", 6, 15),
    "CPYRAM": ("pyramid", 5, 13),
    "CQUAD4": ("quad", 4, 4),
    "CTRIA3": ("triangle", 3, 3),
}
_UNSUPPORTED = re.compile(r"CI?HEX|CTET|CPEN|CPYR|CWEDGE|GRID.|EGRID|=")  # other solids, and cards that make nodes


def read_nastran(source: Path) -> Contents:
    lines = bulk_lines(source)
    if not lines:
        raise InputError("it has no bulk data")
    cards = Cards(lines)
    names = sorted(map(decoded, set(cards.names.tolist())))
    for name in names:
        if name not in _ELEMENTS and _UNSUPPORTED.match(name):
            raise InputError(f"it has a card {name!r}, which is not supported, or whose columns are out of line")
    points = cards.reals("GRID", 2, 3)
    default = int(cards.integers("GRDSET", 1).max(initial=0))
    for system, rows in rows_by_value(cards.integers("GRID", 1, blank=default)[:, 0]).items():
        points[rows] = _in_basic_system(cards, points[rows], system, ())
    blocks = [_block(cards, name) for name in names if name in _ELEMENTS]
    return Contents(points, blocks, cards.integers("GRID", 0)[:, 0], first_node=None)


def _block(cards: Cards, name: str) -> Block:
    kind, corners, most = _ELEMENTS[name]
    if (cards.fields(name, 2 + corners, most - corners) != b"").any() and cards.integers(name, 2, most)[
        :, corners:
    ].any():
        kind, corners = f"{kind}{most}", most
    rows = cards.integers(name, 0, 2 + corners)
    if kind == "hexahedron" and not rows[:, 2:].all():
        raise InputError(f"{name} {rows[~rows[:, 2:].all(axis=1)][0, 0]} has fewer than 8 nodes")
    return Block(kind, rows[:, 2:], rows[:, 0], numbered_groups("property", rows[:, 1]))


def _in_basic_system(cards: Cards, points: Floats, system: int, dependents: tuple[int, ...]) -> Floats:
    if system == 0:
        return points
    if system in dependents:
        raise InputError(f"coordinate system {system} is defined in terms of itself")
    for name in "CORD2R", "CORD2C", "CORD2S":
        for row in np.flatnonzero(cards.integers(name, 0)[:, 0] == system):
            given, parent = cards.reals(name, 2, 9)[row].reshape(3, 3), int(cards.integers(name, 1)[row, 0])
            origin, on_z, in_xz = _in_basic_system(cards, given, parent, (*dependents, system))
            y = np.cross(on_z - origin, in_xz - origin)
            if not y.any():
                raise InputError(f"the three points of coordinate system {system} are in line")
            axes = np.array([np.cross(y, on_z - origin), y, on_z - origin])
            return origin + _cartesian(points, name[-1]) @ (axes / np.linalg.norm(axes, axis=1, keepdims=True))
    raise InputError(f"it uses coordinate system {system}, which no CORD2R, CORD2C or CORD2S card defines")


def _cartesian(points: Floats, form: str) -> Floats:
    if form == "R":
        return points
    radius, theta, phi = points[:, 0], np.radians(points[:, 1]), np.radians(points[:, 2])
    if form == "C":
        return np.column_stack([radius * np.cos(theta), radius * np.sin(theta), points[:, 2]])
    across = radius * np.sin(theta)
    return np.column_stack([across * np.cos(phi), across * np.sin(phi), radius * np.cos(theta)])
