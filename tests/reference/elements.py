"""Hex8 formulations by explicit strain matrices and static condensation, with their loads and their mass."""

import numpy as np

from reference import hex8

PAIRS = [(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2)]
# x fastest
POINTS = np.array([[x, y, z] for z in (-1, 1) for y in (-1, 1) for x in (-1, 1)]) / np.sqrt(3)
SHAPE = np.array([hex8.shape_functions(point) for point in POINTS])
SWELLING = np.array([1.0, 1, 1, 0, 0, 0])


def _natural_slopes(point):
    return np.array([hex8.shape_functions(point + step) - hex8.shape_functions(point - step) for step in np.eye(3)]) / 2


def strain_matrix(gradients):
    b = np.zeros((*gradients.shape[:-2], 6, 3 * gradients.shape[-1]))
    for row, (i, j) in enumerate(PAIRS):
        b[..., row, i::3], b[..., row, j::3] = gradients[..., j, :], gradients[..., i, :]
    return b


def geometry(points, cells):
    """The shape functions' gradients (cells, points, 3, 8), and each point's volume."""
    natural = np.array([_natural_slopes(point) for point in POINTS])
    jacobians = natural @ (points[cells] - points[cells[:, :1]])[:, None]
    return np.linalg.inv(jacobians) @ natural, np.linalg.det(jacobians)


class Solid:
    """`formulation` is a name, or one a cell."""

    def __init__(self, points, cells, young, poisson, formulation):
        self.points, self.cells = points, cells
        young, poisson, names = (np.broadcast_to(value, len(cells)) for value in (young, poisson, formulation))
        shear, lame = young / (2 + 2 * poisson), young * poisson / (1 + poisson) / (1 - 2 * poisson)
        self.d = (lame[:, None, None] * np.outer(SWELLING, SWELLING) + shear[:, None, None] * np.diag(1 + SWELLING))[
            :, None
        ]
        gradients, self.volumes = geometry(points, cells)
        b = strain_matrix(gradients)
        dilatation = SWELLING @ b
        mean = np.einsum("cp,cpi->ci", self.volumes, dilatation) / self.volumes.sum(axis=1)[:, None]
        b += (names == "bbar")[:, None, None, None] * SWELLING[:, None] * (mean[:, None] - dilatation)[:, :, None] / 3
        centre = _natural_slopes(np.zeros(3)) @ points[cells]
        bubbles = np.linalg.inv(centre)[:, None] * (-2 * POINTS)[:, None]
        bubbles *= (np.linalg.det(centre)[:, None] / self.volumes)[:, :, None, None]
        self.extra, self.gradients, self.bubbles = strain_matrix(bubbles), gradients, bubbles
        self.has_bubbles = (names == "incompatible")[:, None, None, None]
        self.plain, self.b = b, self._relaxed(b)

    def _integral(self, left, right):
        return (left.mT @ self.d @ right * self.volumes[:, :, None, None]).sum(axis=1)

    def _amplitudes(self, strains):
        stiffness = self._integral(self.extra, self.extra)
        return -np.linalg.solve(stiffness, self._integral(self.extra, strains))[:, None] * self.has_bubbles

    def _relaxed(self, strains):
        return strains + self.extra @ self._amplitudes(strains)

    def mass(self, density):
        nodal, bubbles = (np.kron(values[:, None], np.eye(3)) for values in (SHAPE, 1 - POINTS**2))
        motion, weights = nodal + bubbles @ self._amplitudes(self.plain), self.volumes * np.reshape(density, (-1, 1))
        return hex8.summed(len(self.points), self.cells, (motion.mT @ motion * weights[:, :, None, None]).sum(axis=1))

    def stiffness(self):
        return hex8.summed(len(self.points), self.cells, self._integral(self.b, self.b))

    def stress_stiffness(self, stress):
        """`stress` is (cells, points, 6)."""
        gradients = np.kron(self.gradients, np.eye(3)) + np.kron(self.bubbles, np.eye(3)) @ self._amplitudes(self.plain)
        tensors = np.kron(stress[:, :, [[0, 3, 5], [3, 1, 4], [5, 4, 2]]], np.eye(3))
        matrices = (gradients.mT @ tensors @ gradients * self.volumes[:, :, None, None]).sum(axis=1)
        return hex8.summed(len(self.points), self.cells, matrices)

    def _thermal(self, at_corners):
        pointwise, mean = at_corners @ SHAPE.T, at_corners.mean(axis=1, keepdims=True)
        strain = np.where(self.has_bubbles[:, :, 0, 0], pointwise, mean)
        return self._relaxed(strain[:, :, None, None] * SWELLING[:, None])

    def thermal_forces(self, at_corners):
        """`at_corners` is the thermal strain, (cells, 8)."""
        forces = np.zeros((len(self.points), 3))
        np.add.at(forces, self.cells, self._integral(self.b, self._thermal(at_corners)).reshape(-1, 8, 3))
        return forces

    def stress(self, displacement, at_corners):
        strains = self.b @ displacement[self.cells].reshape(-1, 1, 24, 1) - self._thermal(at_corners)
        return (self.d @ strains)[..., 0]


def at_nodes(node_count, cells, at_points):
    sums = np.zeros((node_count, at_points.shape[2]))
    np.add.at(sums, cells, np.linalg.solve(SHAPE, at_points))
    return sums / np.maximum(np.bincount(cells.ravel(), minlength=node_count), 1)[:, None]


def at_worse_sides(node_count, cells, at_points, traits):
    """Cells are alike if each of their positive `traits` is within a ratio of 1.2."""
    at_corners, shown = np.linalg.solve(SHAPE, at_points), np.zeros((node_count, 6))
    for node in np.unique(cells):
        around, corners = np.nonzero(cells == node)
        are_alike = (np.abs(np.log(traits[around, None] / traits[around])) <= np.log(1.2)).all(axis=2)
        are_alike |= are_alike.all(axis=1).any()
        means = are_alike @ at_corners[around, corners] / are_alike.sum(axis=1, keepdims=True)
        deviators = means - means[:, :3].mean(axis=1, keepdims=True) * SWELLING
        shown[node] = means[(deviators**2 @ (2 - SWELLING)).argmax()]
    return shown


def mass(points, cells, density, components=3):
    weights = geometry(points, cells)[1] * np.reshape(density, (-1, 1))
    matrices = np.einsum("cp,pa,pb->cab", weights, SHAPE, SHAPE)
    return hex8.summed(len(points), cells, np.kron(matrices, np.eye(components)))


def face_mass(points, quads, weight):
    """The integral of weight N N' over quadrilaterals, with 2 x 2 points."""
    from scipy import sparse

    signs, matrices = hex8.NATURAL[:4, :2], 0
    for point in POINTS[:4, :2]:
        factors = 1 + signs * point
        tangents = (signs * factors[:, ::-1] / 4).T @ points[quads]
        areas, shape = np.linalg.norm(np.cross(tangents[:, 0], tangents[:, 1]), axis=1), factors.prod(axis=1) / 4
        matrices = matrices + (weight * areas)[:, None, None] * np.outer(shape, shape)
    places = quads.repeat(4), np.tile(quads, 4).ravel()
    return sparse.coo_array((matrices.ravel(), places), shape=(len(points),) * 2).tocsr()
