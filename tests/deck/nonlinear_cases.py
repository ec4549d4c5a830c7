"""The nonlinear decks that are compared with CalculiX: the block of `cases.py`, and a sheet like it."""

import numpy as np

from deck.cases import AXIS, EQUATIONS, POINT, block, line, lines, transformed

# CalculiX's own tolerances leave errors of about 1e-4.
TIGHT = (
    "*CONTROLS, PARAMETERS=FIELD\n1e-7, 1e-7, , , 1e-7\n*CONTROLS, PARAMETERS=TIME INCREMENTATION\n200, 200, 200, 200\n"
)
HOOKE = "*ELASTIC\n1000., .3\n"
ORTHO = "*ELASTIC, TYPE=ORTHO\n1500., 310., 600., 220., 270., 900., 400., 300.\n250.\n"
CURVE = "10., 0.\n18., .02\n130., .5\n"
AMPLITUDES = """*AMPLITUDE, NAME=Peak
0., 0., .5, 1.5, 1., .75
*AMPLITUDE, NAME=Slow, TIME=TOTAL TIME, SHIFTX=-.5, SHIFTY=.25
0., 0., 4., 1.
"""


def sheet(name):
    """6 x 5 warped squares, or twice as many triangles, from x = 1 to 7. `Wall` and `End` are as on the block."""
    count = int(name[3])
    numbers = {(corner, corner): corner for corner in range(42)}
    rows = []
    for first in (7 * y + x for y in range(5) for x in range(6)):
        a, b, c, d = first, first + 1, first + 8, first + 7
        for corners in [[a, b, c, d]] if count in (4, 8) else [[a, b, c], [a, c, d]]:
            edges = zip(corners, np.roll(corners, -1).tolist(), strict=True) if count > 4 else ()
            rows.append(corners + [numbers.setdefault(tuple(sorted(edge)), len(numbers)) for edge in edges])
    ends = np.array(list(numbers))
    flat = np.column_stack([1 + (ends % 7).mean(axis=1), 0.4 * (ends // 7).mean(axis=1)])
    points = (flat + 0.08 * np.sin(flat @ [[0.5, 0.9], [0.8, 0.4]])).round(4)
    return "".join(
        [
            "*NODE, NSET=All\n",
            *(line(label, *point) for label, point in enumerate(points.tolist(), 1)),
            f"*ELEMENT, TYPE={name}, ELSET=Block\n",
            *(line(label, *np.add(row, 1)) for label, row in enumerate(rows, 1)),
            f"*NSET, NSET=Wall\n{lines(np.flatnonzero(flat[:, 0] == 1) + 1, 16)}",
            f"*NSET, NSET=End\n{lines(np.flatnonzero(flat[:, 0] == 7) + 1, 16)}",
        ]
    )


def model(name="C3D8", material=HOOKE, expansion="*EXPANSION\n1e-3\n", before=""):
    is_solid = name.startswith("C3D")
    mesh = block(name).text if is_solid else sheet(name)
    return (
        f"{mesh}{before}*MATERIAL, NAME=M\n{material}*DENSITY\n1.\n{expansion}"
        f"*SOLID SECTION, ELSET=Block, MATERIAL=M\n{'' if is_solid else '.01'}\n{AMPLITUDES}"
        f"*INITIAL CONDITIONS, TYPE=TEMPERATURE\nAll, 20.\n*BOUNDARY\nWall, 1, {3 if is_solid else 2}\n"
    )


def step(cards="", parameters=", NLGEOM", procedure="*STATIC, DIRECT\n.1, 1."):
    return f"*STEP{parameters}\n{TIGHT}{procedure}\n{cards}\n*END STEP\n"


def linear(cards="", procedure="*STATIC"):
    return f"*STEP\n{procedure}\n{cards}\n*END STEP\n"


def perturbed(procedure, cards=""):
    return f"*STEP, PERTURBATION\n{procedure}\n{cards}\n*END STEP\n"


def visco(cards="", parameters=""):
    return step(cards, parameters, "*VISCO, CETOL=1., DIRECT\n.25, 2.")


def bend(size, parameters=""):
    return f"*CLOAD{parameters}\nEnd, 2, {size}\n"


def move(size, parameters="", dof=2):
    return f"*BOUNDARY{parameters}\nEnd, {dof}, {dof}, {size}\n"


def warm(value, parameters=""):
    return f"*TEMPERATURE{parameters}\nAll, {value}\n"


def press(size, parameters=""):
    return f"*DLOAD{parameters}\nBox3, P3, {size}\nBox6, P4, {-2 * size}\n"


def spin(size, parameters=""):
    return f"*DLOAD{parameters}\n" + line("Block", "CENTRIF", size, *POINT, *AXIS)


def weigh(size, parameters=""):
    return f"*DLOAD{parameters}\n" + line("Block", "GRAV", size, *AXIS)


NEW = ", OP=NEW"
PEAK = ", AMPLITUDE=Peak"
SLOW = ", AMPLITUDE=Slow"
RELEASE = "*BOUNDARY, OP=NEW\nWall, 1, 3\n"
MODES = "*FREQUENCY\n3"
BUCKLE = "*BUCKLE\n2, 1e-8"
PUSH = "*CLOAD\nEnd, 1, -3.\n"
LOOSE_NODES = "*NODE, NSET=All\n37, 7., 1., 1.\n38, 8., 3., 1.\n"
PLASTIC = f"{HOOKE}*PLASTIC\n{CURVE}"
CYCLIC = f"{ORTHO}*PLASTIC, HARDENING=COMBINED\n10., 0.\n160., .5\n*CYCLIC HARDENING\n12., 0.\n18., .02\n130., .5\n"
BY_TEMPERATURE = "*ELASTIC\n1000., .3, 0.\n800., .32, 50.\n300., .35, 200.\n"
SECANT = "*EXPANSION, ZERO=10.\n1e-3, 0.\n2e-3, 100.\n"
UNEVEN = "*TEMPERATURE\nAll, 60.\nEnd, 140.\n"
TURNED = transformed("1, 11, 34, 36")
SMALL = ""

RUBBERS = {
    "neo-Hooke with no D1": "*HYPERELASTIC, NEO HOOKE\n200., 0.",
    "polynomial": "*HYPERELASTIC, POLYNOMIAL, N=3\n150., 40., 20., 10., 5., 8., 6., 4.\n2., .002, .001, .0001",
    "Yeoh": "*HYPERELASTIC, YEOH\n200., -20., 10., .002, .001, .001",
    "Arruda-Boyce": "*HYPERELASTIC, ARRUDA-BOYCE\n400., 2., .002",
    "Ogden": "*HYPERELASTIC, OGDEN, N=3\n400., 1.3, 10., 5., 30., -2., .002, .001\n.001",
    "foam": "*HYPERFOAM, N=2\n400., 8., 20., -2., .1, .2",
}
# Each law and each element has kernels of its own, so most of these are for the slow tests.
QUICK = {
    "follower loads": model()
    + linear(bend(1) + warm(50))
    + step(bend(3))
    + step(bend(0) + press(10), "")
    + step(spin(0.4, NEW))
    + step(weigh(1, NEW) + "*TEMPERATURE, OP=NEW")
    + step(bend(1), ", NLGEOM=NO"),
    "amplitudes in linear steps": model()
    + linear(bend(1, PEAK) + press(2, SLOW) + warm(50, SLOW), "*STATIC\n.1, .75")
    + linear()
    + linear(move(0.1, f"{PEAK}, TIME DELAY=.3", dof=1), "*STATIC, TIME RESET")
    + linear(weigh(1, SLOW), "*STATIC, TOTAL TIME AT START=.5"),
    "plastic, with inclined supports": model(material=PLASTIC, before=TURNED)
    + step(move(0.3, PEAK) + move(0.02, dof=3), SMALL, "*STATIC, DIRECT\n.04, 1.")
    + step(move(0.1), ", AMPLITUDE=STEP")
    + step(RELEASE + warm(70), SMALL),
}
SLOW_DECKS = {
    "equations at finite strain": model(before=LOOSE_NODES + EQUATIONS)
    + "38, 3\n"
    + step("*CLOAD\n37, 1, 150.\n4, 2, -10.")
    + step(f"*BOUNDARY{PEAK}\n37, 1, 1, .3"),
    "automatic increments": model(material=PLASTIC) + step(move(0.8), procedure="*STATIC\n.1, 1.").replace(TIGHT, ""),
    "combined hardening": model(material=CYCLIC) + step(move(0.8), SMALL) + step(move(0.6, dof=3), SMALL),
    "creep": model(material=f"{HOOKE}*CREEP\n1e-6, 3., 0.\n")
    + step(bend(0.6), SMALL)
    + visco()
    + visco(move(0.5))
    + visco(RELEASE + bend(0.1), ", AMPLITUDE=RAMP"),
    "tables by temperature": model(material=BY_TEMPERATURE, expansion=SECANT)
    + linear(procedure=MODES)
    + linear(bend(1) + UNEVEN)
    + perturbed(MODES),
    "hardening by temperature": model(
        material=f"{HOOKE}*PLASTIC\n10., 0., 0.\n130., .5, 0.\n6., 0., 150.\n9., .02, 150.\n"
    )
    + step(move(0.8) + warm(70), SMALL),
    "creep by temperature": model(material=f"{BY_TEMPERATURE}*CREEP\n1e-6, 3., 0., 0.\n5e-6, 3.2, 0., 100.\n")
    + step(bend(0.5) + warm(120), SMALL)
    + visco(),
    "preloaded modes": model() + step(PUSH + spin(0.2)) + perturbed(MODES) + perturbed(MODES, "*DLOAD, OP=NEW"),
    "buckling": model() + linear(PUSH, BUCKLE) + step(PUSH + bend(1)) + perturbed(BUCKLE, PUSH),
    "static perturbation": model() + linear(PUSH) + perturbed("*STATIC", bend(0.1)),
    "plane strain": model("CPE8R") + step(move(1.5) + "*DLOAD\n5, P1, 10.\n" + warm(20)),
    **{name: model(material=f"{cards}\n") + step(move(2.5, dof=1) + move(1), "") for name, cards in RUBBERS.items()},
}
NONLINEAR_DECKS = QUICK | SLOW_DECKS
