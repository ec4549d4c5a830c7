"""Textbook hex8: explicit B'DB at each Gauss point, summed as COO."""

import itertools

import numpy as np
from scipy import sparse

NATURAL = np.array(
    [[-1, -1, -1], [1, -1, -1], [1, 1, -1], [-1, 1, -1], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]], float
)


def shape_functions(point):
    return np.prod(1 + NATURAL * point, axis=1) / 8


def gauss_points(points, cells, order=2):
    """Yields shape functions (8,), their gradients (cells, 3, 8) and volumes (cells,)."""
    corners = points[cells] - points[cells[:, :1]]
    for rule in itertools.product(zip(*np.polynomial.legendre.leggauss(order), strict=True), repeat=3):
        point, weights = np.array(rule).T
        # Each shape function is linear in each coordinate, so a central difference is exact.
        natural = np.array([shape_functions(point + step) - shape_functions(point - step) for step in np.eye(3)]) / 2
        jacobian = natural @ corners
        yield shape_functions(point), np.linalg.inv(jacobian) @ natural, np.linalg.det(jacobian) * weights.prod()


def elasticity(points, cells, young, poisson):
    young, poisson = (np.broadcast_to(value, len(cells)) for value in (young, poisson))
    compliance = np.zeros((len(cells), 6, 6))
    compliance[:, :3, :3] = -(poisson / young)[:, None, None]
    for axis in range(3):
        compliance[:, axis, axis] = 1 / young
        compliance[:, 3 + axis, 3 + axis] = 2 * (1 + poisson) / young
    stiffness, matrices = np.linalg.inv(compliance), 0
    for _, gradients, volumes in gauss_points(points, cells):
        b = np.zeros((len(cells), 6, 24))
        for row, (i, j) in enumerate([(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2)]):
            b[:, row, i::3], b[:, row, j::3] = gradients[:, j], gradients[:, i]
        matrices = matrices + b.transpose(0, 2, 1) @ stiffness @ b * volumes[:, None, None]
    return summed(len(points), cells, matrices)


def conduction(points, cells, conductivity):
    terms = [g.transpose(0, 2, 1) @ g * (conductivity * v)[:, None, None] for _, g, v in gauss_points(points, cells)]
    return summed(len(points), cells, sum(terms))


def given(points, cells, matrix, scale=1.0):
    return summed(len(points), cells, np.broadcast_to(scale, len(cells))[:, None, None] * matrix)


def summed(node_count, cells, matrices):
    components = matrices.shape[1] // cells.shape[1]
    dofs = (components * cells[:, :, None].astype(np.int64) + np.arange(components)).reshape(len(cells), -1)
    rows, columns = np.broadcast_arrays(dofs[:, :, None], dofs[:, None, :])
    size = components * node_count
    return sparse.coo_array((matrices.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size)).tocsr()


def solved(matrix, forces, held, held_values):
    """A direct solve with the flat indices `held` prescribed."""
    from scipy.sparse.linalg import spsolve

    solution = np.zeros(matrix.shape[0])
    solution[held] = held_values
    free = np.setdiff1d(np.flatnonzero(matrix.diagonal()), held)
    solution[free] = spsolve(matrix[free][:, free].tocsc(), (forces.ravel() - matrix @ solution)[free])
    return solution
