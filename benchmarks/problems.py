"""The benchmark meshes. Sizes count nodes along an edge of the unit cube."""

from functools import cache

import numpy as np

import numba_fem as fem
from samples import ROTATIONS, TOLERANCE

MATERIAL = fem.Elastic(1000, 0.3)


@cache
def voxel(nodes):
    return fem.box((nodes - 1,) * 3)


def distorted(box):
    """Inner nodes moved at random by up to 0.2 of a cell along each axis."""
    shift = np.random.default_rng(0).uniform(-0.2, 0.2, box.points.shape) * box.grid.spacing
    shift[box.faces().nodes] = 0
    return fem.Mesh(box.points + shift, box.cells)


@cache
def general(nodes):
    return distorted(voxel(nodes))


@cache
def shuffled(nodes):
    """The general mesh with nodes and cells in random order, and the general mesh's node at each place."""
    mesh, rng = general(nodes), np.random.default_rng(1)
    order = rng.permutation(mesh.node_count)
    return fem.Mesh(mesh.points[order], np.argsort(order)[mesh.cells][rng.permutation(mesh.cell_count)]), order


@cache
def turned(nodes):
    """The general mesh with each cell's corners listed from a random one of its 24 orientations."""
    mesh = general(nodes)
    orientations = ROTATIONS[np.random.default_rng(1).integers(24, size=mesh.cell_count)]
    return fem.Mesh(mesh.points, np.take_along_axis(mesh.cells, orientations, axis=1))


def unused_copy(mesh):
    """A mesh that has kept no set-up."""
    return fem.Mesh(mesh.points, mesh.cells)


def random_field(nodes, dtype="float64"):
    return np.random.default_rng(2).standard_normal((nodes**3, 3)).astype(dtype)


def check(got, want):
    error = abs(got.ravel() - want.ravel()).max() / abs(want).max()
    assert error < TOLERANCE[got.dtype.name]


def eight_columns(operator, way, library):
    """A call that multiplies eight vectors: each in an array of its own, or as a matrix in "C order" or "F order"."""
    vectors = library.asarray(np.random.default_rng(3).standard_normal((8, operator.shape[0])))
    singles = list(vectors)
    if way == "8 products":
        return lambda: [operator @ x for x in singles]
    X = library.array(vectors.T, order=way[0])
    check(operator @ X, library.stack([operator @ x for x in singles], axis=1))
    return lambda: operator @ X
