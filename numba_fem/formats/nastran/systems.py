"""The coordinate systems of CORD2R, CORD2C and CORD2S cards."""

from collections.abc import Container

import numpy as np

from numba_fem.formats.contents import rows_by_value
from numba_fem.formats.nastran.cards import Cards
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_Definitions = dict[int, tuple[str, int, Floats]]  # by system: its form, its parent, and three points in that


def convert_to_basic(cards: Cards, points: Floats, systems: Ints) -> None:
    """Converts each point in place from its system to the basic one, 0. Systems may be defined in terms of others."""
    definitions = _definitions(cards)
    frames: dict[int, tuple[Floats, Floats]] = {}  # by system: its origin and its axes, in the basic one

    def in_basic(coordinates: Floats, system: int) -> Floats:
        if system == 0:
            return coordinates
        origin, axes = frames[system]
        form, _, _ = definitions[system]
        return origin + _cartesian(coordinates, form) @ axes

    for system, rows in rows_by_value(systems).items():
        for unplaced in reversed(_unplaced_chain(system, definitions, frames)):
            _, parent, given = definitions[unplaced]
            frames[unplaced] = _frame(unplaced, in_basic(given, parent))
        points[rows] = in_basic(points[rows], system)


def _definitions(cards: Cards) -> _Definitions:
    definitions: _Definitions = {}
    for name in "CORD2R", "CORD2C", "CORD2S":
        rows = zip(cards.integers(name, 0, 2).tolist(), cards.reals(name, 2, 9), strict=True)
        for (system, parent), points in rows:
            definitions.setdefault(system, (name[-1], parent, points.reshape(3, 3)))
    return definitions


def _unplaced_chain(system: int, definitions: _Definitions, placed: Container[int]) -> list[int]:
    """This system and its parents, as far as their frames are not yet known."""
    chain: dict[int, None] = {}
    while system and system not in placed:
        if system in chain:
            raise InputError(f"coordinate system {system} is defined in terms of itself")
        if system not in definitions:
            raise InputError(f"it uses coordinate system {system}, which no CORD2R, CORD2C or CORD2S card defines")
        chain[system] = None
        _, system, _ = definitions[system]
    return list(chain)


def _frame(system: int, points: Floats) -> tuple[Floats, Floats]:
    """The origin and the axes that a card's three points define."""
    origin, on_z, in_xz = points
    y = np.cross(on_z - origin, in_xz - origin)
    if not y.any():
        raise InputError(f"the three points of coordinate system {system} are in line")
    axes = np.array([np.cross(y, on_z - origin), y, on_z - origin])
    return origin, axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _cartesian(points: Floats, form: str) -> Floats:
    if form == "R":
        return points
    radius = points[:, 0]
    theta = np.radians(points[:, 1])
    phi = np.radians(points[:, 2])
    if form == "C":
        return np.column_stack([radius * np.cos(theta), radius * np.sin(theta), points[:, 2]])
    across = radius * np.sin(theta)
    return np.column_stack([across * np.cos(phi), across * np.sin(phi), radius * np.cos(theta)])
