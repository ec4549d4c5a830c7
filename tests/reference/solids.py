"""Any element by explicit strain matrices, from the textbook's shape functions and complex-step derivatives."""

import numpy as np
from scipy import sparse, special

from reference import hex8
from reference.elements import PAIRS, strain_matrix

TET_EDGES = [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)]
WEDGE_EDGES = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3), (0, 3), (1, 4), (2, 5)]
HEX_EDGES = [(0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)]
PYRAMID_EDGES = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (1, 4), (2, 4), (3, 4)]
# The corners of the sides that have a node at their centre, and then those of a cell that has one.
CENTRES = {
    14: [(0, 1, 2, 3)],
    18: [(0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    27: [(0, 3, 7, 4), (1, 2, 6, 5), (0, 1, 5, 4), (3, 2, 6, 7), (0, 1, 2, 3), (4, 5, 6, 7), tuple(range(8))],
}


def lagrange(nodes, p):
    """Products of parabolas, for nodes whose coordinates are -1, 0 or 1."""
    return np.where(nodes == 0, 1 - p**2, p * (p + nodes) / 2).prod(axis=1)


def _pyramid(count, p):
    """Bedrosian's (1992), with the base at z = 0 and the apex at z = 1."""
    base = hex8.NATURAL[:4, :2]
    flat, z = p[:2], p[2]
    linear = (1 - z + base * flat).prod(axis=1) / (4 * (1 - z))
    if count == 5:
        return np.append(linear, z)
    middles = (base + np.roll(base, -1, axis=0)) / 2
    around = np.where(middles == 0, (1 - z) ** 2 - flat**2, 1 - z + middles * flat).prod(axis=1) / (2 * (1 - z))
    bubble = ((1 - z) ** 2 - flat**2).prod() / (1 - z) ** 2 * (count == 14)
    corners = linear * (base @ flat - 1) + bubble / 4
    return np.array([*corners, z * (2 * z - 1), *around - bubble / 2, *4 * z * linear, bubble])[:count]


def shape_functions(count, p):
    """Tetrahedra lie on the unit simplex. Hexahedra, and a wedge's axis, run from -1 to 1."""
    if count in (5, 13, 14):
        return _pyramid(count, p)
    if count == 18:
        area = np.array([1 - p[0] - p[1], p[0], p[1]])
        corners, sides = area * (2 * area - 1), 4 * area * np.roll(area, -1)
        low, middle, high = lagrange(np.array([[-1], [0], [1]]), p[2:])
        return np.concatenate(
            [corners * low, corners * high, sides * low, sides * high, corners * middle, sides * middle]
        )
    if count == 27:
        groups = [*([corner] for corner in range(8)), *HEX_EDGES, *CENTRES[27]]
        return lagrange(np.array([hex8.NATURAL[list(group)].mean(axis=0) for group in groups]), p)
    volume = np.array([1 - p.sum(), *p])
    if count == 4:
        return volume
    if count == 10:
        return np.array([*volume * (2 * volume - 1), *(4 * volume[a] * volume[b] for a, b in TET_EDGES)])
    if count == 6:
        return np.outer([1 - p[2], 1 + p[2]], [1 - p[0] - p[1], p[0], p[1]]).ravel() / 2
    if count == 15:
        area, z = np.array([1 - p[0] - p[1], p[0], p[1]]), p[2]
        corners = [area * (1 + end * z) * (2 * area - 2 + end * z) / 2 for end in (-1, 1)]
        around = [2 * area * np.roll(area, -1) * (1 + end * z) for end in (-1, 1)]
        return np.concatenate([*corners, *around, area * (1 - z**2)])
    linear = (1 + hex8.NATURAL * p).prod(axis=1) / 8
    if count == 8:
        return linear
    middles = hex8.NATURAL[HEX_EDGES].mean(axis=1)
    sides = np.where(middles == 0, 1 - p**2, 1 + middles * p).prod(axis=1) / 4
    return np.append(linear * (hex8.NATURAL @ p - 2), sides)


def slopes(count, p):
    return np.array([shape_functions(count, p + 1e-30j * step).imag / 1e-30 for step in np.eye(3)])


def _cube(order):
    x, w = np.polynomial.legendre.leggauss(order)
    return np.array([[a, b, c] for c in x for b in x for a in x]), np.einsum("i,j,k->ijk", w, w, w).ravel()


def _collapsed_cube():
    (a, u), (b, v), (c, w) = (special.roots_sh_jacobi(4, power + 1, 1) for power in range(3))
    points = [[x * (1 - y) * (1 - z), y * (1 - z), z] for x in a for y in b for z in c]
    return np.array(points), np.einsum("i,j,k->ijk", u, v, w).ravel()


def _cone(order):
    x, w = np.polynomial.legendre.leggauss(order)
    heights, weights = special.roots_sh_jacobi(order, 3, 1)
    points = [[a * (1 - z), b * (1 - z), z] for z in heights for b in x for a in x]
    return np.array(points), np.einsum("i,j,k->ijk", weights, w, w).ravel()


def _prism(flat_points, flat_weights):
    heights, weights = np.polynomial.legendre.leggauss(3)
    return np.array([[*flat, z] for z in heights for flat in flat_points]), np.outer(weights, flat_weights).ravel()


def radon():
    """Seven points of degree five, on the triangle."""
    points, weights = [[1 / 3, 1 / 3]], [9 / 80]
    for root in 15**0.5, -(15**0.5):
        a = (6 + root) / 21
        points += [[a, a], [1 - 2 * a, a], [a, 1 - 2 * a]]
        weights += [(155 + root) / 2400] * 3
    return points, weights


_FAR, _NEAR = 0.1381966011250105, 0.5854101966249685
TRIANGLE = [[1 / 6, 1 / 6], [2 / 3, 1 / 6], [1 / 6, 2 / 3]]
RULES = {
    4: (np.full((1, 3), 0.25), np.array([1 / 6])),
    10: (_FAR + (_NEAR - _FAR) * np.eye(4, 3, -1), np.full(4, 1 / 24)),
    6: (np.array([[*flat, z / 3**0.5] for z in (-1, 1) for flat in TRIANGLE]), np.full(6, 1 / 6)),
    15: _prism(TRIANGLE, np.full(3, 1 / 6)),
    8: _cube(2),
    20: _cube(3),
    27: _cube(3),
    18: _prism(*radon()),
    5: _cone(2),
    13: _cone(3),
    14: _cone(3),
}


def hourglass(patterns, places, gradients, volumes, d):
    """Flanagan and Belytschko's stiffness of the hourglass modes, with CalculiX's factor and modulus."""
    is_isotropic = np.allclose(np.diag(d), np.repeat([d[0, 0], (d[0, 0] - d[0, 1]) / 2], 3), rtol=1e-9, atol=0)
    modulus = 1 / np.linalg.inv(d)[0, 0] if is_isotropic else d[0, 0]
    mean = np.average(gradients, axis=0, weights=volumes)
    gamma = patterns - patterns @ places @ mean
    return 0.005 * modulus * volumes.sum() * (mean**2).sum() * np.kron(gamma.T @ gamma, np.eye(len(mean)))


def isotropic(young, poisson):
    lame, shear = young * poisson / (1 + poisson) / (1 - 2 * poisson), young / (2 + 2 * poisson)
    return lame * np.outer(*[[1, 1, 1, 0, 0, 0]] * 2) + shear * np.diag([2, 2, 2, 1, 1, 1])


def strain_rotation(frame):
    """From engineering strains in x, y and z to those in the axes that are the rows of `frame`."""
    rows = [[frame[a, i] * frame[b, j] + frame[a, j] * frame[b, i] for i, j in PAIRS] for a, b in PAIRS]
    return np.array(rows) * np.array([0.5, 0.5, 0.5, 1, 1, 1])[:, None]


def cylindrical(axis, origin):
    def frame(point):
        along = np.divide(axis, np.linalg.norm(axis))
        radius = point - origin - along * ((point - origin) @ along)
        radius /= np.linalg.norm(radius)
        return np.array([radius, np.cross(along, radius), along])

    return frame


class Cell:
    """`tensor` is 6 x 6 or 3 x 3, in the axes `frame(position)`."""

    def __init__(self, nodes, places, tensor, formulation="full", frame=lambda _: np.eye(3)):
        self.nodes, self.places, count = np.asarray(nodes), places - places[0], len(nodes)
        self.rule = _cube(2) if (count, formulation) == (20, "reduced") else RULES[count]
        self.components = 3 if len(tensor) == 6 else 1
        to_strain, turn = (strain_matrix, strain_rotation) if self.components == 3 else (np.array, np.array)
        natural = np.array([slopes(count, p) for p in self.rule[0]])
        jacobians = natural @ self.places
        self.volumes = np.linalg.det(jacobians) * self.rule[1]
        self.b = to_strain(np.linalg.inv(jacobians) @ natural)
        self.turns = np.array([turn(frame(shape_functions(count, p) @ places)) for p in self.rule[0]])
        self.d, self.extra = self.turns.mT @ tensor @ self.turns, None
        if (count, formulation, self.components) == (8, "incompatible", 3):
            bubbles = np.linalg.inv(slopes(8, np.zeros(3)) @ self.places) * self.rule[0][:, None]
            self.extra = strain_matrix(bubbles / self.volumes[:, None, None])
        self.b, self.hourglass = self.relaxed(self.b), 0
        if (count, formulation, self.components) == (8, "reduced", 3):
            x, y, z = hex8.NATURAL.T
            patterns, gradients = np.array([x * y, y * z, z * x, x * y * z]), np.linalg.inv(jacobians) @ natural
            self.b[:] = np.average(self.b, axis=0, weights=self.volumes)
            self.hourglass = hourglass(patterns, self.places, gradients, self.volumes, self.d[0])

    def integral(self, left, right):
        return (left.mT @ self.d @ right * self.volumes[:, None, None]).sum(axis=0)

    def relaxed(self, strains):
        if self.extra is None:
            return strains
        return strains - self.extra @ np.linalg.solve(*(self.integral(self.extra, s) for s in (self.extra, strains)))

    def stiffness(self):
        return self.integral(self.b, self.b) + self.hourglass

    def mass(self):
        count = len(self.nodes)
        points, weights = _collapsed_cube() if count in (4, 10) else _prism(*radon()) if count == 15 else self.rule
        shapes = np.array([shape_functions(count, p) for p in points])
        if np.ndim(self.hourglass):
            shapes[:] = 1 / 8
        volumes = weights * [np.linalg.det(slopes(count, p) @ self.places) for p in points]
        return np.kron(shapes.T * volumes @ shapes, np.eye(self.components))

    def free_strain(self, expansion):
        """Of a uniform rise of 1. `expansion` is a 3 x 3 tensor in the material's axes."""
        local = np.array([expansion[i, j] * (1 + (i != j)) for i, j in PAIRS])
        return self.relaxed(np.linalg.solve(self.turns, local[:, None]))

    def stress(self, field, expansion=None):
        strains = self.b @ field[self.nodes].reshape(-1, 1)
        return (self.d @ (strains if expansion is None else strains - self.free_strain(expansion)))[..., 0]


def mixed_stiffness(nodes, places, young, poisson):
    """Of an "auto" cell above Poisson's ratio 0.45, with its pressure unknowns condensed. The cell must be affine."""
    shear, ratio = young / (2 + 2 * poisson), 2 * poisson / (1 - 2 * poisson)
    at_points = 2 + 77 / (ratio + 2)
    softer = at_points / (2 * at_points + 2)
    cell = Cell(nodes, places, isotropic(2 * shear * (1 + softer), softer), "incompatible")
    b = cell.b if cell.extra is None else np.concatenate([cell.b, cell.extra], axis=2)
    axes = {10: [], 13: [], 14: [], 15: [2], 18: [2]}.get(len(nodes), [0, 1, 2])
    pressures = np.column_stack([np.ones(len(cell.volumes)), cell.rule[0][:, axes]])
    coupling = pressures.T * cell.volumes @ b[:, :3].sum(axis=1)
    gram = pressures.T * cell.volumes @ pressures
    k = cell.integral(b, b) + shear * (ratio - at_points) * coupling.T @ np.linalg.solve(gram, coupling)
    n = 3 * len(nodes)
    return k[:n, :n] - k[:n, n:] @ np.linalg.solve(k[n:, n:], k[n:, :n])


def summed(node_count, cells, matrix_of):
    width = cells[0].components
    unknowns = [(width * cell.nodes[:, None] + np.arange(width)).ravel() for cell in cells]
    rows = np.concatenate([own.repeat(len(own)) for own in unknowns])
    columns = np.concatenate([np.tile(own, len(own)) for own in unknowns])
    values = np.concatenate([matrix_of(cell).ravel() for cell in cells])
    return sparse.coo_array((values, (rows, columns)), shape=(width * node_count,) * 2).tocsr()
