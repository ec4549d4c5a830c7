"""Rubber and users' laws through `fem.solve`, against closed forms."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_fem as fem
import numba_nn as nn
from numba_fem import tensor

CUBE = fem.box((2, 2, 2))
SYMMETRY = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]
BULK = 1e6  # so that the closed forms of incompressible rubber hold to 1e-4


def by_invariants(slopes):
    """From dW/dI1 and dW/dI2, the Cauchy stress along the first stretch, if there is none along the last."""

    def stress(a, b, c):
        W1, W2 = slopes(a**2 + b**2 + c**2 - 3, a**-2 + b**-2 + c**-2 - 3)
        return 2 * (a**2 - c**2) * (W1 + b**2 * W2)

    return stress


def gent(F, p):
    J = np.linalg.det(F)
    I1 = np.trace(F.T @ F) * J ** (-2 / 3)
    return -p["mu"] * p["limit"] / 2 * math.log(1 - (I1 - 3) / p["limit"]) + p["bulk"] / 2 * (J - 1) ** 2


def network():
    return nn.MLP([[[0.1, 0.02], [0.2, 0]], [[3, 1]]], [[0.5, -1], None], "softplus", dtype=np.float64, device="cpu")


def network_slopes(x, y):
    first, second = 1 / (1 + np.exp([-0.1 * x - 0.02 * y - 0.5, 1 - 0.2 * x]))
    return 0.3 * first + 0.2 * second, 0.06 * first


RUBBERS = {
    "neo-Hookean": (lambda: fem.NeoHookean(3, 0.4999995), by_invariants(lambda x, y: (0.5, 0))),
    "Mooney-Rivlin": (lambda: fem.MooneyRivlin(0.4, 0.1, BULK), by_invariants(lambda x, y: (0.4, 0.1))),
    "Yeoh": (lambda: fem.Yeoh(0.5, -0.02, 0.01, BULK), by_invariants(lambda x, y: (0.5 - 0.04 * x + 0.03 * x**2, 0))),
    "Ogden": (
        lambda: fem.Ogden([1, 0.1], [1.3, -2], BULK),
        lambda a, b, c: 2 / 1.3 * (a**1.3 - c**1.3) - 0.1 * (a**-2 - c**-2),
    ),
    "Gent": (
        lambda: fem.Hyperelastic(gent, {"mu": 1, "limit": 20, "bulk": BULK}),
        by_invariants(lambda x, y: (0.5 / (1 - x / 20), 0)),
    ),
    "network": (lambda: fem.NeuralMaterial(network(), BULK), by_invariants(network_slopes)),
}


@pytest.mark.parametrize("name", RUBBERS)
@pytest.mark.parametrize("stretches", [(2.5, 2.5**-0.5, 2.5**-0.5), (1.8, 1.8, 1.8**-2)], ids=["uniaxial", "biaxial"])
def test_a_stretched_cube_has_the_stress_of_the_closed_form(name, stretches, device):
    make, stress = RUBBERS[name]
    pulls = [fem.Fixed("xmax", x=stretches[0] - 1), fem.Fixed("ymax", y=stretches[1] - 1)]
    result = fem.solve(CUBE, make(), SYMMETRY + pulls[: stretches.count(stretches[0])], device=device)
    assert_allclose(result.stress[:, 0], stress(*stretches), rtol=1e-4)
    assert_allclose(result.displacement, CUBE.points * (np.array(stretches) - 1), atol=1e-4)


def test_a_tiny_load_gives_the_linear_answer(device):
    conditions = [fem.Fixed("xmin"), fem.Traction("xmax", (0, 0, 1e-12))]
    linear = fem.solve(CUBE, fem.Elastic(3, 0.3), conditions, device=device).displacement
    found = fem.solve(CUBE, fem.NeoHookean(3, 0.3), conditions, device=device).displacement
    assert_allclose(found, linear, atol=1e-7 * np.abs(linear).max())


def fibres(F, p):
    C = F.T @ F
    return p[0] / 2 * (tensor.trace(C) - 3) - p[0] * tensor.log(tensor.det(F)) + (C[0, 0] - 1) ** 2


@pytest.mark.slow
def test_fibres_with_a_modulus_per_cell_expand_freely(device):
    material = fem.Hyperelastic(fibres, [np.arange(1.0, 9)], expansion=1e-3)
    result = fem.solve(CUBE, material, [*SYMMETRY, fem.ThermalStrain(100, 0)], device=device)
    assert_allclose(result.displacement, 0.1 * CUBE.points, atol=1e-9)


@pytest.mark.slow
def test_each_cell_has_its_own_parameters(device):
    """Two bars in series, each with P = mu (s - 1 / s) + 4 s (s^2 - 1)."""
    bar = fem.box((2, 1, 1), size=(2, 1, 1))
    mu = np.array([1.0, 6.0])
    result = fem.solve(bar, fem.Hyperelastic(fibres, [mu]), [*SYMMETRY, fem.Traction("xmax", (5, 0, 0))], device=device)
    s = 1 + np.diff([result.displacement[bar.points[:, 0] == x, 0].mean() for x in range(3)])
    assert_allclose(mu * (s - 1 / s) + 4 * s * (s**2 - 1), 5, rtol=1e-7)


def test_a_parameter_of_the_wrong_length_is_named():
    with pytest.raises(fem.InputError, match=r"parameters\[0\] must be a number or one value per cell"):
        fem.solve(CUBE, fem.Hyperelastic(fibres, [np.ones(5)]), SYMMETRY, device="cpu")


@pytest.mark.slow
def test_a_result_pickles_though_its_function_does_not():
    material = fem.Hyperelastic(lambda F, p: fibres(F, p), [1])
    result = fem.solve(CUBE, material, [*SYMMETRY, fem.Fixed("xmax", x=0.2)], device="cpu")
    assert_allclose(pickle.loads(pickle.dumps(result)).stress, result.stress)


def test_an_edited_function_takes_effect_in_the_next_solve():
    names = {"fibres": fibres}
    conditions = [*SYMMETRY, fem.Fixed("xmax", x=0.2)]
    stresses = []
    for factor in 1, 3:
        exec(f"def energy(F, p): return {factor} * fibres(F, p)", names)
        stresses.append(fem.solve(CUBE, fem.Hyperelastic(names["energy"], [1]), conditions, device="cpu").stress[:, 0])
    assert_allclose(stresses[1], 3 * stresses[0])


def maxwell(strain, state, p, point):
    decay = math.exp(-point.dt / p["time"])
    viscous = decay * state["viscous"] + (1 - decay) * strain
    return p["young"] * (2 * strain - viscous), {"viscous": viscous, "age": state["age"] + point.dt}


@pytest.mark.slow
def test_a_users_state_carries_on_from_step_to_step(device):
    material = fem.UserMaterial(maxwell, {"young": 10, "time": 2}, state={"viscous": np.zeros((3, 3)), "age": 7.0})
    conditions = [*SYMMETRY, fem.Fixed("xmax", x=0.01)]
    pulled = fem.solve(CUBE, material, conditions, nlgeom=False, duration=1e-9, device=device)
    relaxed = fem.solve(CUBE, material, conditions, nlgeom=False, duration=3, start=pulled, device=device)
    assert_allclose(relaxed.stress[:, 0], 0.1 * (1 + math.exp(-1.5)))
    assert_allclose(material.state_in(relaxed)["age"], 10)
    assert_allclose(material.state_in(relaxed)["viscous"][..., 0, 0], 0.01 * (1 - math.exp(-1.5)))
