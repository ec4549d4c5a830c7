"""Two cubes side by side, from which the tests of file formats write their files."""

import numpy as np

import numba_fem as fem

PAIR = fem.box((2, 1, 1), size=(2, 1, 1))
LEFT, MIDDLE = [0, 6, 9, 3], [1, 4, 10, 7]  # sides of cell 0, turning outwards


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
