"""The decks that are compared with CalculiX: a warped block of 3 x 2 x 2 boxes, held at its low end in x."""

import itertools
from functools import cache

import numpy as np

import numba_fem as fem
from decks import heat, static
from element_meshes import CUTS, EDGES

_KINDS = {"4": "tet4", "6": "wedge6", "8": "hex8", "10": "tet10", "15": "wedge15", "20": "hex20"}
FACE_COUNTS = {4: 4, 6: 5, 8: 6, 10: 4, 15: 5, 20: 6}

YOUNG, POISSON, DENSITY, EXPANSION, CONDUCTIVITY = 210000.0, 0.3, 7.8e-6, 1.2e-5, 50.0
GRAVITY, SPIN, POINT, AXIS, SOURCE, FILM = 1e4, 4e5, (1.0, -1.0, 0.0), (0.0, 0.6, 0.8), 3.0, 30.0
MODES = "*STEP\n*FREQUENCY\n4\n*END STEP\n"


def line(*fields):
    return ", ".join(map(str, fields)) + "\n"


def lines(fields, width):
    return "".join(line(*fields[first : first + width]) for first in range(0, len(fields), width))


class Block:
    """`types` names the element of each slice along x, in turn. Slices of different types share only their corners."""

    def __init__(self, types):
        box, numbers, self.rows, self.types = fem.box((3, 2, 2), size=(6, 2, 3)), {}, [], []
        numbers.update({(node, node): node for node in range(box.node_count)})
        boxes = {}
        for (index, cell), name in zip(enumerate(box.cells), itertools.cycle((3 * types.split("+"))[:3])):
            kind = _KINDS[name.rpartition("D")[2].rstrip("RIH")]
            for corners in cell[CUTS[kind]].tolist():
                ends = [tuple(sorted((corners[a], corners[b]))) for a, b in EDGES.get(kind, ())]
                self.rows.append(np.array(corners + [numbers.setdefault(pair, len(numbers)) for pair in ends]))
                self.types.append(name)
                boxes.setdefault(index + 1, []).append(len(self.rows))
        flat = box.points[list(numbers)].mean(axis=1)
        self.points = (flat + 0.15 * np.sin(flat @ [[0.5, 0.9, 0.3], [0.8, 0.4, 0.9], [0.6, 0.7, 0.5]])).round(4)
        self.wall, self.end = np.flatnonzero(flat[:, 0] == 0), np.flatnonzero(flat[:, 0] == 6)
        self.temperatures = (self.points**2 @ [3, 10, -7]).round(2)
        # Each face number of each type, on a cell of its own.
        cells = [np.flatnonzero(np.array(self.types) == name) for name in dict.fromkeys(self.types)]
        self.faces = [
            (own[-n % len(own)], n) for own in cells for n in range(1, 1 + FACE_COUNTS[len(self.rows[own[0]])])
        ]
        self.text = "".join(
            [
                "*NODE, NSET=All\n",
                *(line(label, *point) for label, point in enumerate(self.points.tolist(), 1)),
                *(
                    f"*ELEMENT, TYPE={name}, ELSET=Block\n" + lines([label, *row + 1], 16)
                    for label, (name, row) in enumerate(zip(self.types, self.rows, strict=True), 1)
                ),
                *(f"*ELSET, ELSET=Box{number}\n{line(*labels)}" for number, labels in boxes.items()),
                f"*NSET, NSET=Wall\n{lines(self.wall + 1, 16)}*NSET, NSET=End\n{lines(self.end + 1, 16)}",
            ]
        )

    def on_faces(self, letter, *rest):
        """With the face's number as the value."""
        return "".join(line(cell + 1, f"{letter}{number}", float(number), *rest) for cell, number in self.faces)


block = cache(Block)


def material(name, elastic=f"\n{YOUNG}, {POISSON}\n", expansion=f"\n{EXPANSION}\n", conductivity=f"\n{CONDUCTIVITY}\n"):
    cards = f"*ELASTIC{elastic}*DENSITY\n{DENSITY}\n*EXPANSION{expansion}*CONDUCTIVITY{conductivity}"
    return f"*MATERIAL, NAME={name}\n{cards}"


STEEL = material("Steel") + "*SOLID SECTION, ELSET=Block, MATERIAL=Steel\n"


def every_load(types, sections=STEEL):
    """One load a step. Heat has a deck of its own, since CalculiX would solve it on the deformed mesh."""
    mesh = block(types)
    if types.startswith("D"):
        loads = [
            f"*DFLUX\n{mesh.on_faces('S')}",
            f"*DFLUX, OP=NEW\nBlock, BF, {SOURCE}",
            f"*DFLUX, OP=NEW\n*FILM\n{mesh.on_faces('F', FILM)}",
        ]
        start = "*INITIAL CONDITIONS, TYPE=TEMPERATURE\nAll, 0.\n*BOUNDARY\nWall, 11, 11\n"
        return mesh.text + sections + start + "".join(map(heat, loads))
    loads = [
        "*TEMPERATURE\n" + "".join(line(*pair) for pair in enumerate(mesh.temperatures, 1)),
        f"*TEMPERATURE\nAll, 0.\n*DLOAD\n{mesh.on_faces('P')}",
        "*DLOAD, OP=NEW\n" + line("Block", "GRAV", GRAVITY, *AXIS),
        "*DLOAD, OP=NEW\n" + line("Block", "CENTRIF", SPIN, *POINT, *AXIS),
    ]
    start = "*INITIAL CONDITIONS, TYPE=TEMPERATURE\nAll, 0.\n*BOUNDARY\nWall, 1, 3\n"
    return mesh.text + sections + start + "".join(map(static, loads)) + MODES


_COUPLED = [90, 21, 70, 17, 25, 50, 5, -4, 3, 19, -6, 2, 7, 1.5, 14, 8, -3, -2.5, 3.5, -1, 11]
_ORTHO_HEAT = {"expansion": ", TYPE=ORTHO\n1e-5, 2e-5, 4e-5\n", "conductivity": ", TYPE=ORTHO\n20., 50., 130.\n"}
MATERIALS = "".join(
    [
        material(
            "M1", ", TYPE=ORTHO\n" + lines([1e3 * n for n in (150, 31, 60, 22, 27, 45, 17, 12, 8)], 8), **_ORTHO_HEAT
        ),
        material("M2", ", TYPE=ENGINEERING CONSTANTS\n14e4, 3e4, 2e4, .3, .2, .4, 9e3, 7e3\n5e3, 20.\n"),
        material(
            "M3",
            ", TYPE=ANISO\n" + lines([1e3 * n for n in _COUPLED], 8),
            ", TYPE=ANISO\n1e-5, 2e-5, 4e-5, 7e-6, -3e-6, 5e-6\n",
            ", TYPE=ANISO\n40., 60., 90., 11., -7., 19.\n",
        ),
        material("M4", conductivity=_ORTHO_HEAT["conductivity"]),
    ]
)
_PLANE = "1., 2., .5, -1., 1., 2.\n"
ORIENTATIONS = f"""*ORIENTATION, NAME=Plain
{_PLANE}*ORIENTATION, NAME=About1, SYSTEM=RECTANGULAR
{_PLANE}1, 25.
*ORIENTATION, NAME=About2
{_PLANE}2, -40.
*ORIENTATION, NAME=About3
{_PLANE}3, 110.
*ORIENTATION, NAME=Round, SYSTEM=CYLINDRICAL
1., -2., -1., 4., -1.5, -2.
"""
# Every material with no axes, with fixed ones and with cylindrical ones, each in a box of its own.
_AXES = [""] * 4 + [f", ORIENTATION={name}" for name in ["About1", "About2", "About3", "Plain"] + ["Round"] * 4]
PATCHWORK = "".join(
    [MATERIALS, ORIENTATIONS]
    + [f"*SOLID SECTION, ELSET=Box{n + 1}, MATERIAL=M{n % 4 + 1}{axes}\n" for n, axes in enumerate(_AXES)]
)
WOUND = f"{MATERIALS}{ORIENTATIONS}*SOLID SECTION, ELSET=Block, MATERIAL=M3, ORIENTATION=Round\n"

# The corners are 1 to 36, x fastest, so that those of the end are the multiples of 4. 37 and 38 are in no element.
LOOSE = block("C3D8").text + "*NODE, NSET=All\n37, 7., 1., 1.\n38, 8., 3., 1.\n" + STEEL
EQUATIONS = """*NSET, NSET=Edge
12, 24, 36
*EQUATION
2
Edge, 1, 1., 37, 1, -1.
2
4, 2, 2., 8, 2, -1.
3
8, 2, 1., 16, 3, .5
20, 2, -1.
6
28, 3, 3., 32, 3, -1., 27, 1, .4, 31, 2, -.7
38, 3, -1., 1, 1, 2.
*EQUATION
1
18, 2, 1.
3
38, 1, 1., 3, 3, -2., 35, 3, 1.
"""
_TIED_STEPS = [
    "*CLOAD\n37, 1, 50.\n4, 2, -3.\n38, 1, 2.",
    "*BOUNDARY\n38, 3, 3, 2e-3\n1, 1, 1, -1e-4",
    "*BOUNDARY\n37, 1, 1, 1e-3\n*CLOAD, OP=NEW\n20, 2, 9.",
]
TIED = EQUATIONS + "*BOUNDARY\nWall, 1, 3\n38, 3\n" + "".join(map(static, _TIED_STEPS)) + MODES
_TIED_HEAT = """*EQUATION
2
4, 11, 1., 37, 11, -1.
3
36, 11, 2., 4, 11, -1., 18, 11, -1.
2
15, 11, 1., 38, 11, -.5
*INITIAL CONDITIONS, TYPE=TEMPERATURE
All, 0.
*BOUNDARY
Wall, 11, 11, 10.
38, 11, 11, 70.
"""
_TIED_HEAT += heat("*CFLUX\n37, 11, 900.") + heat("*BOUNDARY\n38, 11, 11, -20.\n*FILM\n12, F4, 5., 30.")


def transformed(nodes):
    """The later card counts at a node that is in both sets."""
    return (
        f"*NSET, NSET=Slanted\n{nodes}\n*TRANSFORM, NSET=End, TYPE=C\n1., -2., -1., 4., -1.5, -2.\n"
        f"*TRANSFORM, NSET=Slanted, TYPE=R\n{_PLANE}"
    )


_TURNED_STEPS = [
    "*BOUNDARY\n4, 1\n11, 2, 3\n*CLOAD\nEnd, 2, 3.\n34, 1, -8.\n34, 3, 5.",
    "*BOUNDARY\n4, 1, 1, 1e-3\n11, 2, 2, -4e-4\n1, 1, 1, 2e-4\n*CLOAD\n34, 1, 6.",
    "*BOUNDARY, OP=NEW\nWall, 1, 3\nEnd, 3, 3, 5e-4\n*CLOAD, OP=NEW\n11, 3, 40.",
]
_TURNED = "*BOUNDARY\nWall, 1, 3\n" + "".join(map(static, _TURNED_STEPS)) + MODES
_TIED_AND_TURNED = "*EQUATION\n2\n3, 2, 1., 27, 1, 1.\n2\n8, 1, 1., 8, 2, 2.\n*BOUNDARY\nWall, 1, 3\n3, 3\n"
_TIED_AND_TURNED += transformed("3, 27")  # it counts for the cards before it too
_TIED_AND_TURNED += static("*BOUNDARY\n27, 1, 1, 1e-3") + static("*BOUNDARY\n27, 1, 1, 2e-3\n*CLOAD\n3, 1, 5.")

DECKS = {
    **{
        types: every_load(types)
        for solid in ("C3D4", "C3D6", "C3D10", "C3D20", "C3D20R", "C3D20+C3D20R", "C3D8+C3D6", "C3D10+C3D8+C3D4")
        for types in (solid, solid.replace("C3D", "DC3D"))
    },
    **{f"{types} patchwork": every_load(types, PATCHWORK) for types in ("C3D8", "DC3D8", "C3D20R")},
    **{f"{types} wound": every_load(types, WOUND) for types in ("C3D8", "DC3D8")},
    "equations": LOOSE + TIED,
    "equations in heat": LOOSE + transformed("15, 36") + _TIED_HEAT,
    "transforms": block("C3D8").text + STEEL + transformed("1, 11, 34, 36") + _TURNED,
    "equations with transforms": LOOSE + transformed("3, 27, 35") + TIED,
    "equations on inclined supports": block("C3D8").text + STEEL + _TIED_AND_TURNED,
}
