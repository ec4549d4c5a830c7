"""Pieces of .inp files: a bar of two unit cubes along x, and a way to put text in a file."""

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
