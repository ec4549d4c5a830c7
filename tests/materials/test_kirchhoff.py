"""Linear materials at finite strain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_fem as fem
from laws import UNSYMMETRIC, Custom
from material_point import Point

I = np.eye(3)  # noqa: E741
H = 0.2 * np.random.default_rng(0).normal(size=(3, 3))


@pytest.mark.parametrize("alpha", [1e-4, (1e-4, 3e-4, -1e-4)])
def test_the_true_stress_is_that_of_the_stretch_that_heat_leaves(alpha):
    if np.ndim(alpha):
        material = fem.Orthotropic([5, 5, 5], [0.25] * 3, [2, 2, 2], expansion=alpha)
    else:
        material = fem.Elastic(5, 0.25, expansion=alpha)
    F = (I + H) / (1 + 1000 * np.array(alpha))
    E = (F.T @ F - I) / 2
    S = 4 * E + 2 * np.trace(E) * I
    assert_allclose(Point(material, nlgeom=True).moved(H, temperature=1000), F @ S @ F.T / np.linalg.det(F))


def test_any_linear_law_acts_on_green_s_strain():
    C = np.random.default_rng(1).normal(size=(3, 3, 3, 3))
    C = C + C.swapaxes(0, 1)
    point = Point(Custom(UNSYMMETRIC, 2.0, C.ravel()), nlgeom=True)
    P, A, _ = point.tried(H)
    assert_allclose(P, (I + H) @ np.tensordot(C, H + H.T + H.T @ H))
    assert_allclose(A, point.differences(H), atol=1e-6)
