"""*SYSTEM and `*NODE, SYSTEM=`: from the coordinates on a node's line to those of its part or model.

They change how nodes are typed, and nothing else. Loads, supports and other cards' points stay in global axes.
"""

import re
from typing import NamedTuple

import numpy as np

from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.fields import real_rows
from numba_fem.formats.inp.surplus import refuse_comma_in_number
from numba_fem.runtime.host.arrays import Floats

COORDINATES = {"R", "RECTANGULAR", "C", "CYLINDRICAL", "S", "SPHERICAL"}

_THREE_DECIMAL_COMMAS = re.compile(r"\s*[+-]?\d+,\d+(?:,\s+[+-]?\d+,\d+){2}")


class NodeSystem(NamedTuple):
    """The local axes that a *SYSTEM card defines."""

    origin: Floats
    axes: Floats  # unit vectors, as rows
    card: Card


def node_systems(cards: list[Card]) -> dict[Card, NodeSystem]:
    """The system of each *NODE card that has one. One that starts in a part or an instance ends with it."""
    systems = {}
    current = outer = None
    is_inside = False
    for card in cards:
        if card.keyword == "SYSTEM":
            current = _system(card)
        elif card.keyword in ("PART", "INSTANCE"):
            outer = current
            is_inside = True
        elif card.keyword in ("ENDPART", "ENDINSTANCE"):
            current = outer
            is_inside = False
        elif card.keyword == "NODE" and current:
            if is_inside and current is outer:
                raise current.card.error(
                    f"this *SYSTEM is outside the part of the nodes at {card.where()}, so it may not be meant for "
                    "them; move it into the part, or end it with an empty *SYSTEM"
                )
            systems[card] = current
    return systems


def positions(card: Card, coordinates: Floats, system: NodeSystem | None) -> Floats:
    """The positions of the nodes of one *NODE card."""
    kind = card.value("SYSTEM", "R")[0]
    points = coordinates if kind == "R" else _rectangular(coordinates, is_spherical=kind == "S")
    return points if system is None else system.origin + points @ system.axes


def _rectangular(coordinates: Floats, is_spherical: bool) -> Floats:
    """Convert (r, theta, z) or (R, theta, phi), in degrees.

    theta turns about z from x, and phi rises from the plane of x and y.
    """
    from scipy.special import cosdg, sindg  # they are exact at right angles

    radius, theta, z = coordinates.T
    if is_spherical:
        phi = coordinates[:, 2]
        z = radius * sindg(phi)
        radius = radius * cosdg(phi)
    return np.column_stack([radius * cosdg(theta), radius * sindg(theta), z])


def _system(card: Card) -> NodeSystem | None:
    """The system with origin a, a point b on its x axis, and a point c in its xy plane. None if it is global."""
    if not card.lines:
        return None
    if len(card.lines) > 2:
        raise card.error("*SYSTEM takes a line with one or two points, and may have another with a third", 2)
    field_count = card.lines[0].count(",") + 1
    if field_count in (4, 5) or _THREE_DECIMAL_COMMAS.fullmatch(card.lines[0]):
        refuse_comma_in_number(card, 0)
    a, b = np.nan_to_num(real_rows(card.only([0]), 6)).reshape(2, 3)
    if len(card.lines) == 2:
        if field_count <= 3:
            raise card.error("the second line of *SYSTEM needs a point on the x axis, after the origin on the first", 1)
        c = np.nan_to_num(real_rows(card.only([1]), 3)[0])
        axes = _axes(card, b - a, c - a, "the three points of *SYSTEM lie on one line")
    elif field_count > 3 and (a.any() or b.any()):
        x, y, _ = b - a  # z keeps its direction
        fault = "the two points of *SYSTEM differ in neither x nor y, so they need a third"
        axes = _axes(card, np.array([x, y, 0]), np.array([-y, x, 0]), fault)
    else:
        axes = np.eye(3)
    is_global = not a.any() and np.array_equal(axes, np.eye(3))
    return None if is_global else NodeSystem(origin=a, axes=axes, card=card)


def _axes(card: Card, along_x: Floats, in_plane: Floats, fault: str) -> Floats:
    """Orthonormal axes as rows, from a vector along x and one in the plane of x and y."""
    vectors = np.array([along_x, in_plane])
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    if not largest.all():
        raise card.error(fault, 0)
    scaled = vectors / largest  # so that no square underflows
    x, other = scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
    z = np.cross(x, other)
    if np.linalg.norm(z) < 1e-6:
        raise card.error(fault, 0)
    z /= np.linalg.norm(z)
    return np.array([x, np.cross(z, x), z])
