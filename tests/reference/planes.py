"""Plane cells by explicit strain matrices, with the textbook's shape functions. Strains are xx, yy, zz, xy, yz, xz."""

import numpy as np

from reference import solids

SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [0, -1], [1, 0], [0, 1], [-1, 0], [0, 0]])


def shape_functions(count, p):
    """Triangles lie on the unit simplex, and quadrilaterals run from -1 to 1."""
    area = np.array([1 - p.sum(), *p])
    linear = (1 + SQUARE[:4] * p).prod(axis=1) / 4
    if count in (3, 4):
        return area if count == 3 else linear
    if count == 6:
        return np.append(area * (2 * area - 1), 4 * area * np.roll(area, -1))
    if count == 9:
        return solids.lagrange(SQUARE, p)
    sides = np.where(SQUARE[4:8] == 0, 1 - p**2, 1 + SQUARE[4:8] * p).prod(axis=1) / 2
    return np.append(linear * (SQUARE[:4] @ p - 1), sides)


def slopes(count, p):
    return np.array([shape_functions(count, p + 1e-30j * step).imag / 1e-30 for step in np.eye(2)])


def _square(order):
    x, w = np.polynomial.legendre.leggauss(order)
    return np.array([[a, b] for b in x for a in x]), np.outer(w, w).ravel()


RULES = {3: ([[1 / 3, 1 / 3]], [0.5]), 6: (solids.TRIANGLE, [1 / 6] * 3), 4: _square(2), 8: _square(3), 9: _square(3)}


class Cell:
    """`section` is "stress", "strain" or "ring". `thickness` is a number, or has one value per node."""

    def __init__(self, nodes, places, tensor, section, thickness=1.0, formulation="full"):
        self.nodes = np.asarray(nodes)
        self.places = places
        self.depths = 2 * np.pi * places[:, 0] if section == "ring" else np.broadcast_to(thickness, len(nodes))
        self.components = 2 if len(tensor) == 6 else 1
        count = len(nodes)
        self.rule = _square(2) if (count, formulation) == (8, "reduced") else RULES[count]
        self.points = np.array(self.rule[0])
        shapes, gradients, self.volumes = self.at(*self.rule)
        self.b = self.strains(gradients)
        if section == "ring" and self.components == 2:
            self.b[:, 2, ::2] = shapes / (shapes @ places[:, :1])

        self.d = tensor
        if section == "stress":
            within = [0, 1, 3] if self.components == 2 else [0, 1]
            self.d = np.zeros_like(tensor)
            self.d[np.ix_(within, within)] = np.linalg.inv(np.linalg.inv(tensor)[np.ix_(within, within)])

        self.extra = self.hourglass = None
        if count == 4 and self.components == 2 and formulation == "incompatible":
            depths = shapes @ self.depths
            centred = self.points - np.average(self.points, axis=0, weights=depths)
            bubbles = np.linalg.inv(slopes(4, np.zeros(2)) @ (places - places[0])) * centred[:, None]
            self.extra = self.strains(bubbles * (depths / self.volumes)[:, None, None])
        if count == 4 and self.components == 2 and formulation == "bbar":
            dilatation = self.b[:, :3].sum(axis=1)
            self.b[:, :3] += (np.average(dilatation, axis=0, weights=self.volumes) - dilatation)[:, None] / 3
        if count == 4 and self.components == 2 and formulation == "reduced":
            self.b[:] = np.average(self.b, axis=0, weights=self.volumes)
            patterns = SQUARE[:4].prod(axis=1)[None]
            self.hourglass = solids.hourglass(patterns, places - places[0], gradients, self.volumes, self.d)

    def at(self, points, weights):
        """The shape functions, their gradients and the volumes at the points of a rule."""
        count = len(self.nodes)
        shapes = np.array([shape_functions(count, np.array(p)) for p in points])
        natural = np.array([slopes(count, np.array(p)) for p in points])
        jacobians = natural @ (self.places - self.places[0])
        return shapes, np.linalg.inv(jacobians) @ natural, np.linalg.det(jacobians) * weights * (shapes @ self.depths)

    def strains(self, gradients):
        if self.components == 1:
            return np.pad(gradients, ((0, 0), (0, 1), (0, 0)))
        b = np.zeros((len(gradients), 6, 2 * gradients.shape[2]))
        b[:, 0, ::2] = b[:, 3, 1::2] = gradients[:, 0]
        b[:, 1, 1::2] = b[:, 3, ::2] = gradients[:, 1]
        return b

    integral = solids.Cell.integral
    relaxed = solids.Cell.relaxed

    def stiffness(self):
        b = self.relaxed(self.b)
        return self.integral(b, b) + (0 if self.hourglass is None else self.hourglass)

    def mass(self):
        shapes, _, volumes = self.at(*(solids.radon() if len(self.nodes) in (3, 6) else self.rule))
        if self.hourglass is not None:
            shapes = np.full_like(shapes, 1 / 4)
        return np.kron(shapes.T * volumes @ shapes, np.eye(self.components))

    def stress(self, field):
        return (self.d @ self.relaxed(self.b) @ field[self.nodes].reshape(-1, 1))[..., 0]
