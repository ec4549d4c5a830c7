"""Two unit cubes of plain hex8 cells. Each is clamped at x = 0, and its far end is pulled along x.

`python nonlinear_problems.py DEVICE` prints the seconds that a new energy takes to compile.
"""

import sys
import time
from typing import Any, NamedTuple

import numpy as np

import numba_fem as fem
import numba_nn as nn

YOUNG, POISSON, YIELD_STRESS, HARDENING = 1000.0, 0.3, 1.0, 100.0
MU = YOUNG / (2 + 2 * POISSON)
LAM = 2 * MU * POISSON / (1 - 2 * POISSON)


class Cube(NamedTuple):
    material: Any
    pull: float
    increments: int
    nlgeom: bool
    reactions: dict[int, float]  # torch-fem's, by the nodes along an edge

    def solve(self, mesh, device, preconditioner="auto"):
        conditions = [fem.Fixed(mesh.faces(x=0)), fem.Fixed(mesh.faces(x=1), x=self.pull)]
        options = {"nlgeom": self.nlgeom, "increments": self.increments, "formulation": "full", "device": device}
        return fem.solve(mesh, self.material, conditions, preconditioner=preconditioner, **options)


def cube_mesh(nodes):
    return fem.box((nodes - 1,) * 3)


def reaction(result):
    return float(result.reaction[result.mesh.nodes(x=1), 0].sum())


def neo_hookean(F, p):
    mu, lam = p
    log_J = fem.tensor.log(fem.tensor.det(F))
    return mu / 2 * (fem.tensor.ddot(F, F) - 3) - mu * log_J + lam / 2 * log_J**2


def gent(F, p):
    mu, bulk, limit = p
    J = fem.tensor.det(F)
    I1 = fem.tensor.trace(F.T @ F) * J ** (-2 / 3)
    return -mu * limit / 2 * fem.tensor.log(1 - (I1 - 3) / limit) + bulk / 2 * (J - 1) ** 2


def network_material():
    """A 2-32-32-1 network with random positive weights, so that it is convex, scaled to the shear modulus."""
    rng = np.random.default_rng(0)
    weights = [rng.random((32, 2)) * [0.2, 0.01], rng.random((32, 32)) / 16, rng.random((1, 32))]
    biases = [rng.normal(size=32), rng.normal(size=32), np.zeros(1)]
    options = {"activation": "softplus", "dtype": np.float64, "device": "cpu"}
    at_rest, sheared = nn.MLP(weights, biases, **options)([[0.0, 0.0], [1e-6, 1e-6]])[:, 0]
    weights[-1] *= MU / 2 * 1e-6 / (sheared - at_rest)
    return fem.NeuralMaterial(nn.MLP(weights, biases, **options), LAM + 2 * MU / 3)


def stretched(material, reactions=None):
    return Cube(material, pull=0.5, increments=5, nlgeom=True, reactions=reactions or {})


def rubber_cube():
    return stretched(fem.Hyperelastic(neo_hookean, [MU, LAM]), {5: 391.1846601, 13: 388.9884555, 60: 388.56956})


def plastic_cube():
    return Cube(
        fem.Plastic(YOUNG, POISSON, YIELD_STRESS, HARDENING),
        pull=5 * YIELD_STRESS / YOUNG,
        increments=10,
        nlgeom=False,
        reactions={5: 1.511284274, 13: 1.446710799, 60: 1.429608},
    )


CUBES = {"neo-Hookean cube": rubber_cube, "J2 cube": plastic_cube}


def seconds_for_a_new_energy(device):
    """Another energy has been solved, so all else is compiled. It is the first solve's time, less the second's."""
    mesh = cube_mesh(5)
    rubber_cube().solve(mesh, device)
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        stretched(fem.Hyperelastic(gent, [MU, LAM, 50.0])).solve(mesh, device)
        seconds.append(time.perf_counter() - started)
    return seconds[0] - seconds[1]


if __name__ == "__main__":
    print(seconds_for_a_new_energy(sys.argv[1]))
