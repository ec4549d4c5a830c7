"""One point of a material, run as Python, which needs no compiling."""

import numpy as np

from numba_fem.materials.kirchhoff import of_linear
from numba_fem.materials.nonlinear import Elasticity, IntegrationPoint, NonlinearMaterial
from numba_fem.runtime.lang.vec import as_vec


class Point:
    def __init__(self, material, nlgeom, X=(0.3, 0.5, 0.7)):
        is_nonlinear = isinstance(material, NonlinearMaterial)
        linear = material.at_rest if is_nonlinear else material
        row = np.zeros(1) if linear.constants is None else linear.constants
        elasticity = Elasticity(linear.law, linear.parameters(linear.cell_properties()), row)
        if is_nonlinear:
            self.constitutive = material.constitutive(material.cell_properties(), elasticity, nlgeom)
        else:
            self.constitutive = of_linear(elasticity, nlgeom)
        self.law = self.constitutive.law
        self.nlgeom = nlgeom
        self.expansion = linear.cell_properties().get("expansion", 0.0)
        self.X = as_vec(np.array(X))
        self.state = np.zeros(max(self.law.state_size, 1))
        self.H = np.zeros((3, 3))
        self.time = 0.0

    def arguments(self, H, dt=0.0, temperature=0.0, reference=0.0):
        numbers = np.array([temperature, reference, self.expansion * (temperature - reference), self.time + dt, dt])
        values = np.array(self.constitutive.values, float)
        point = IntegrationPoint(self.X, *numbers)
        return as_vec(np.ravel(H).astype(float)), as_vec(self.state), as_vec(values), self.constitutive.row, point

    def tried(self, H, **when):
        """P, A and the new state. The point stays as it was."""
        P, A, state = map(np.asarray, self.law.update(*self.arguments(H, **when)))
        return P.reshape(3, 3), A.reshape(9, 9), state

    def moved(self, H, **when):
        """Cauchy's stress, after an increment to H."""
        P, _, self.state = self.tried(H, **when)
        self.H = np.array(H, float)
        self.time += when.get("dt", 0.0)
        F = np.eye(3) + H
        return P @ F.T / np.linalg.det(F) if self.nlgeom else P

    def pulled(self, strain, **when):
        """The stress of a bar along x, which is free to contract."""
        H = self.H.copy()
        if self.nlgeom:
            H[1:, 1:] = (np.eye(2) + H[1:, 1:]) * np.sqrt((1 + H[0, 0]) / (1 + strain)) - np.eye(2)
        H[0, 0] = strain
        for _ in range(30):
            P, A, _ = self.tried(H, **when)
            step = np.linalg.solve(A[np.ix_([4, 8], [4, 8])], [P[1, 1], P[2, 2]])
            H[[1, 2], [1, 2]] -= step
            if np.abs(step).max() < 1e-13:
                return self.moved(H, **when)[0, 0]
        raise AssertionError("Newton's method found no lateral strain")

    def differences(self, H, step=1e-7, **when):
        """A, by central differences."""
        steps = step * np.eye(9).reshape(9, 3, 3)
        columns = [self.tried(H + dH, **when)[0] - self.tried(H - dH, **when)[0] for dH in steps]
        return np.reshape(columns, (9, 9)).T / (2 * step)
