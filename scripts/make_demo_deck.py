"""Writes the demonstration's deck, a pillow block in mm, N and MPa: python scripts/make_demo_deck.py [FOLDER]

Half of it is meshed as flat patches, which are extruded, mirrored and merged.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.runtime.host.arrays import Floats, Ints

BORE, COLLAR, HOUSING = 20.0, 25.0, 30.0  # radii
HOLE, PAD, EAR = 6.5, 12.0, 18.0  # radii; an ear is as wide as the housing
BASE = 20.0
FILLET = 14.0
RAISED = 3.0
TOE, NECK = HOUSING + FILLET, BASE + FILLET  # the x and the z at which the fillet ends
AXIS, BOLT = NECK + HOUSING, TOE + EAR  # the bore's z, and the bolt's x
PULL, CONTACT = 135.0, 60.0  # degrees: from x to the load, and from there to each end of the loaded arc
FACES = [[0, 1, 2, 3], [4, 7, 6, 5], [0, 4, 5, 1], [1, 5, 6, 2], [2, 6, 7, 3], [3, 7, 4, 0]]  # S1 to S6

DECK = """\
** A steel pillow block, 160 x 42 x 94 mm, with a 40 mm bore and two 13 mm bolt holes. Units: mm, N, MPa, tonne.
** The shaft pulls at 45 degrees between -x and z, and presses on a third of the bore.
** Written by scripts/make_demo_deck.py.
*INCLUDE, INPUT=bracket_mesh.inp
*MATERIAL, NAME=STEEL
*ELASTIC
210000., 0.3
*DENSITY
7.85E-9
*SOLID SECTION, ELSET=BRACKET, MATERIAL=STEEL
*STEP
*STATIC
*BOUNDARY
BOLT_HOLES, 1, 3
*DSLOAD
BEARING, P, 20.
*NODE FILE
U, RF
*EL FILE
S
*NODE PRINT, NSET=BOLT_HOLES, TOTALS=ONLY
RF
*END STEP
"""


def line(start: ArrayLike, end: ArrayLike, cells: int) -> Floats:
    return np.linspace(np.asarray(start, float), np.asarray(end, float), cells + 1)


def arc(centre: ArrayLike, radius: float, start: float, end: float, cells: int) -> Floats:
    angles = np.radians(np.linspace(start, end, cells + 1))
    return np.add(centre, radius * np.column_stack([np.cos(angles), np.sin(angles)]))


def chain(*curves: Floats) -> Floats:
    return np.vstack([curves[0], *(curve[1:] for curve in curves[1:])])


def extruded(patch: Floats, axis: int, levels: ArrayLike) -> Floats:
    """The corners (cells, 8, 3) of a patch (m, n, 2), swept along an axis."""
    nodes = np.array([np.insert(patch, axis, level, axis=2) for level in np.asarray(levels)])
    around = nodes[:, :-1, :-1], nodes[:, 1:, :-1], nodes[:, 1:, 1:], nodes[:, :-1, 1:]
    return np.stack([*(at[:-1] for at in around), *(at[1:] for at in around)], axis=3).reshape(-1, 8, 3)


def housing() -> list[Floats]:
    """Patches in x and z. Two layers of cells follow the fillet."""
    centre = 0, AXIS
    depth = BASE / 2
    bore, collar = (arc(centre, radius, -90, 90, 24) for radius in (BORE, COLLAR))
    fillet, under = (arc((TOE, NECK), radius, 180, 270, 8) for radius in (FILLET, FILLET + depth))
    neck = line((0, NECK), under[0], 4)
    waist = line((0, BASE), under[4], 4)
    side = line(fillet[0], (HOUSING, AXIS), 6)
    outside = chain(neck, line(under[0], fillet[0], 2), side, arc(centre, HOUSING, 0, 90, 12))
    heel = under[4, 0] - depth / 2, 0
    ring = line(bore, collar, 2)
    patches = [
        ring,
        line(collar, outside, 2),
        line(fillet, under, 2),
        line(line(neck[0], waist[0], 4), under[:5], 4),
        line(waist, line((0, 0), heel, 4), 2),
        line(under[4:], line(heel, (TOE, 0), 4), 2),
    ]
    collars = [extruded(ring, 1, [end * EAR, end * (EAR + RAISED)]) for end in (-1, 1)]
    return [extruded(patch, 1, np.linspace(-EAR, EAR, 7)) for patch in patches] + collars


def ear() -> list[Floats]:
    """Patches in x and y, around the bolt."""
    centre = BOLT, 0
    hole, pad = (arc(centre, radius, -90, 270, 24) for radius in (HOLE, PAD))
    corners = (BOLT, EAR), (TOE, EAR), (TOE, -EAR), (BOLT, -EAR)
    outside = chain(arc(centre, EAR, -90, 90, 12), *map(line, corners, corners[1:], (3, 6, 3)))
    levels = np.linspace(0, BASE, 5)
    return [extruded(line(hole, pad, 2), 2, [*levels, BASE + RAISED]), extruded(line(pad, outside, 2), 2, levels)]


def pillow_block() -> tuple[Floats, Ints]:
    half = np.concatenate(housing() + ear())
    corners = np.concatenate([half, half * [-1, 1, 1]])
    is_inverted = np.linalg.det(corners[:, [1, 3, 4]] - corners[:, :1]) < 0
    corners[is_inverted] = np.roll(corners[is_inverted], 4, axis=1)
    points, cells = np.unique(corners.reshape(-1, 3).round(4) + 0.0, axis=0, return_inverse=True)
    return points, cells.reshape(-1, 8)


def rows(items: Iterable[Iterable[float]]) -> list[str]:
    return [", ".join(f"{number:.7g}" for number in row) for row in items]


def members(is_member: NDArray[np.bool_]) -> list[str]:
    labels = np.flatnonzero(is_member) + 1
    return rows(labels[start : start + 16] for start in range(0, len(labels), 16))


def mesh_cards(points: Floats, cells: Ints) -> list[str]:
    x, y, z = points.T
    in_a_hole = np.hypot(np.abs(x) - BOLT, y) < HOLE + 0.01
    in_the_bore = np.hypot(x, z - AXIS) < BORE + 0.01
    is_pressed = in_the_bore & (np.abs(np.degrees(np.arctan2(z - AXIS, x)) % 360 - PULL) < CONTACT + 0.01)
    return [
        "** The mesh of bracket.inp. Written by scripts/make_demo_deck.py.",
        "*NODE, NSET=NALL",
        *rows([label, *point] for label, point in enumerate(points, 1)),
        "*ELEMENT, TYPE=C3D8I, ELSET=BRACKET",
        *rows([label, *cell] for label, cell in enumerate(cells + 1, 1)),
        "*NSET, NSET=BOLT_HOLES",
        *members(in_a_hole),
        "*NSET, NSET=BORE",
        *members(in_the_bore),
        "*SURFACE, NAME=BEARING, TYPE=ELEMENT",
        *(f"{cell}, S{face}" for cell, face in np.argwhere(is_pressed[cells[:, FACES]].all(axis=2)) + 1),
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "numba_fem" / "deck"
    folder.mkdir(exist_ok=True)
    (folder / "bracket.inp").write_text(DECK)
    (folder / "bracket_mesh.inp").write_text("\n".join(mesh_cards(*pillow_block())) + "\n")
