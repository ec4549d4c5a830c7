"""Two cubes side by side, and cells of every type, from which the tests of file formats write their files."""

import numpy as np

import numba_fem as fem

PAIR = fem.box((2, 1, 1), size=(2, 1, 1))
LEFT, MIDDLE = [0, 6, 9, 3], [1, 4, 10, 7]  # sides of cell 0, turning outwards

_TET, _WEDGE = np.eye(4, 3, -1), np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (0, 1))])
_HEX = PAIR.points[PAIR.cells[0]]


def with_middles(corners, edges):
    """`edges` is like "12 23", with corners counted from 1. "1234" is the centre of a face."""
    return np.array([*corners, *(corners[[int(end) - 1 for end in edge]].mean(axis=0) for edge in edges.split())])


UNIT_CELLS = {
    "hex20": with_middles(_HEX, "12 23 34 41 56 67 78 85 15 26 37 48"),
    "tet4": _TET,
    "wedge6": _WEDGE,
    "tet10": with_middles(_TET, "12 23 31 14 24 34"),
    "hex8": _HEX,
    "wedge15": with_middles(_WEDGE, "12 23 31 45 56 64 14 25 36"),
}
_PYRAMID = np.array([*_HEX[:4], [0.5, 0.5, 1]])
FURTHER_SOLIDS = {
    "pyramid5": _PYRAMID,
    "pyramid13": with_middles(_PYRAMID, "12 23 34 41 15 25 35 45"),
    "pyramid14": with_middles(_PYRAMID, "12 23 34 41 15 25 35 45 1234"),
    "wedge18": with_middles(_WEDGE, "12 23 31 45 56 64 14 25 36 1254 2365 3146"),
    "hex27": with_middles(_HEX, "12 23 34 41 56 67 78 85 15 26 37 48 1485 2376 1265 3487 1234 5678 12345678"),
}
PLANE_CELLS = {
    "tri3": _TET[:3, :2],
    "quad4": _HEX[:4, :2],
    "tri6": with_middles(_TET[:3, :2], "12 23 31"),
    "quad8": with_middles(_HEX[:4, :2], "12 23 34 41"),
    "quad9": with_middles(_HEX[:4, :2], "12 23 34 41 1234"),
}
ANY_CELL = UNIT_CELLS | FURTHER_SOLIDS | PLANE_CELLS


def in_a_row(shapes):
    """The points of cells that stand apart along x, and the nodes of each."""
    points = np.vstack([shape + 2.0 * cell * np.eye(shape.shape[1])[0] for cell, shape in enumerate(shapes)])
    return points, np.split(np.arange(len(points)), np.cumsum([len(shape) for shape in shapes])[:-1])


EVERY_TYPE = fem.Mesh(*in_a_row(list(UNIT_CELLS.values())))


def words(values, separator=" "):
    return separator.join(map(str, np.ravel(values).tolist()))


def lines(*columns, separator=" "):
    return "".join(separator.join(words(part, separator) for part in row) + "\n" for row in zip(*columns, strict=True))


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def listed(sets):
    return {name: members.tolist() for name, members in sets.items()}


def assert_is_the_pair(mesh):
    assert np.array_equal(mesh.points, PAIR.points)
    assert np.array_equal(mesh.cells, PAIR.cells)
