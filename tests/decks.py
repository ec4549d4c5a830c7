"""Pieces of .inp files: a bar of two unit cubes along x, and a way to put text in a file."""

import numpy as np

import numba_fem as fem

NODES = "*NODE, NSET=All\n" + "".join(
    f"{1 + 4 * x + corner}, {x}., {y}., {z}.\n"
    for x in range(3)
    for corner, (y, z) in enumerate([(0, 0), (1, 0), (1, 1), (0, 1)])
)
# The cells' corners are in VTK's order along x, y and z, so that S6 is at the lower x and S4 at the higher.
ELEMENTS = "*ELEMENT, TYPE=C3D8, ELSET=Bar\n1, 1, 5, 6, 2, 4, 8, 7, 3\n2, 5, 9, 10, 6, 8, 12, 11, 7\n"
SETS = """*NSET, NSET=Left
1, 2, 3, 4
*NSET, NSET=Right, GENERATE
9, 12
*ELSET, ELSET=First
1
*ELSET, ELSET=Second
2
*SURFACE, NAME=Tip
Second, S4
"""
BAR = NODES + ELEMENTS + SETS


def written(folder, text, name="job.inp"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def line_of(text, marker):
    """For `pytest.raises`: the place of the last line that holds `marker`."""
    return rf"job\.inp, line {text[: text.rindex(marker)].count(chr(10)) + 1}: "


def _skewed():
    """2 x 2 x 2 cells, none of them a brick."""
    box = fem.box((2, 2, 2), size=(6, 2, 3))
    points = (box.points + 0.2 * np.sin(box.points @ [[1, 2, 3], [5, 1, 2], [2, 4, 1]])).round(3)
    nodes = "".join(f"{n}, {x}, {y}, {z}\n" for n, (x, y, z) in enumerate(points.tolist(), 1))
    cells = [f"{n}, {str(corners)[1:-1]}\n" for n, corners in enumerate((box.cells + 1).tolist(), 1)]
    return (
        f"*NODE, NSET=All\n{nodes}*ELEMENT, TYPE=C3D8, ELSET=Low\n{''.join(cells[:4])}"
        f"*ELEMENT, TYPE=C3D8I, ELSET=High\n{''.join(cells[4:])}"
    )


MODEL = f"""{_skewed()}*ELSET, ELSET=Both
Low, High
*ELSET, ELSET=Far, GENERATE
2, 8, 2
*NSET, NSET=Wall, GENERATE
1, 25, 3
*NSET, NSET=End, GENERATE
3, 27, 3
*SURFACE, NAME=Top
High, S2
*MATERIAL, NAME=Steel
*ELASTIC
210000., .3
*DENSITY
7.8e-6
*EXPANSION, ZERO=50.
1.2e-5
*CONDUCTIVITY
50.
*MATERIAL, NAME=Alloy
*ELASTIC, TYPE=ISO
70000., .33, 20.
*DENSITY
2.7e-6
*EXPANSION
2.3e-5
*CONDUCTIVITY
200.
*SOLID SECTION, ELSET=Both, MATERIAL=Steel
*SOLID SECTION, ELSET=Far, MATERIAL=Alloy
*INITIAL CONDITIONS, TYPE=TEMPERATURE
All, 20.
*BOUNDARY
Wall, 1, 3
"""
# Every load, on every face, over several steps.
JOB = f"""{MODEL}*STEP, NAME=Faces
*STATIC
*DLOAD
2, P1, 1.
8, P2, 2.
1, P3, 3.
Far, P4, 4.
7, P5, 5.
2, P6, 6.
*CLOAD
End, 2, .5
27, 3, -2.
*END STEP
*STEP
*STATIC
*DLOAD
Both, GRAV, 9.81e4, 1., 2., -2.
Far, CENTRIF, 4.e5, 1., -1., 0., 0., 1., 3.
*DSLOAD
Top, P, -3.
*END STEP
*STEP
*STATIC
*BOUNDARY
3, 1, 2, 1.e-3
*TEMPERATURE
All, 35.
*END STEP
*STEP
*HEAT TRANSFER, STEADY STATE
1., 1.
*BOUNDARY
Wall, 11, 11, 100.
*FILM
Far, F4, 10., 30.
1, F1, -5., 70.
*DFLUX
High, S2, 400.
Low, BF, 250.
*CFLUX
21, 11, -900.
*END STEP
*STEP
*HEAT TRANSFER, STEADY STATE
1., 1.
*FILM
2, F4, 50., 300.
*END STEP
*STEP
*FREQUENCY
3
*END STEP
"""


# The bar with unit properties and its left end held. A unit load at its tip moves or warms it by 2.
SOLID = f"""{BAR}*MATERIAL, NAME=Unit
*ELASTIC
1, 0
*DENSITY
1
*EXPANSION, ZERO=10
1
*CONDUCTIVITY
1
*SOLID SECTION, ELSET=Bar, MATERIAL=Unit
*INITIAL CONDITIONS, TYPE=TEMPERATURE
All, 1
*BOUNDARY
Left, 1, 3
Left, 11
"""


def static(cards):
    return f"*STEP\n*STATIC\n{cards}\n*END STEP\n"


def heat(cards):
    return f"*STEP\n*HEAT TRANSFER, STEADY STATE\n{cards}\n*END STEP\n"
