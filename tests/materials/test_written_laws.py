"""Energies and updates as users write them, at one point."""

import functools
import math
import pickle
import sys
from math import log as ln

import numba
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import det
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import numba_fem as fem
from material_point import Point
from numba_fem import tensor

I = np.eye(3)  # noqa: E741
FIBRE = np.array([0.6, 0.8, 0.0])
STIFFENING = 1.0


def neo_hookean(F, p):
    mu, lam = p
    J = np.linalg.det(F)
    return STIFFENING * (mu / 2 * (np.trace(F.T @ F) - 3) - mu * math.log(J) + lam / 2 * np.log(J) ** 2)


def imported_names(F, p):
    import math as m

    return p[0] * (np.einsum("ij,ij", F, F) - 3 - 2 * ln(det(F))) + p[1] * m.log(det(F), 10) ** 2


@numba.njit
def volumetric(J):
    return (J - 1) * math.log(J)


def helpers(F, p):
    def isochoric(power):
        return np.sum(F**2) * math.pow(tensor.det(F), power) - 3

    return p[0] * isochoric(-2 / 3) + p[1] * volumetric(tensor.det(F))


def fibres(F, p):
    a = np.array([math.cos(p[1]), np.sin(p[1]), 0], dtype=float)
    tension = max(a @ F.T @ F @ a - 1, 0)
    shortening = np.minimum(np.linalg.norm(F @ FIBRE) - 1, 0)
    return neo_hookean(F, p) + np.expm1(tension**2) + abs(shortening) ** 3


def filled_in(F, p):
    E = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            E[i, j] = (sum(F[k][i] * F[k, j] for k in range(3)) - (i == j)) / 2
    S = np.eye(3)
    S *= p[1] * E.trace()
    S += 2 * p[0] * E
    return np.tensordot(S, E) / 2


def branches(F, p):
    J = tensor.det(F)
    if J > 1.05 and F[:, 0] @ F[:, 0] > 1:
        extra = (J - 1.05) ** 2.5 * (F[:, 0] @ F[:, 0] - 1) ** 2
    elif not J > 0.95:
        extra = math.sqrt(0.95 - J) ** 5
    else:
        extra = 0
    return neo_hookean(F, p) + extra


def hencky(F, p):
    strain = tensor.log(tensor.sqrt(F.T @ F))
    return p[0] * tensor.ddot(tensor.dev(strain), tensor.dev(strain)) + p[1] / 2 * tensor.trace(strain) ** 2


def tensor_functions(F, p):
    C = F.T @ F
    inverse = np.linalg.inv(C) @ scipy.linalg.expm(C - tensor.eye()) @ tensor.inv(C)
    strain = tensor.sym(inverse) - tensor.power(C, p[1] / 4)
    return neo_hookean(F, p) + (tensor.outer(FIBRE, FIBRE) * strain).sum() ** 2


def principal_stretches(F, p):
    stretches = np.sqrt(np.linalg.eigvalsh(F.T @ F))
    same = np.linalg.svd(F, compute_uv=False)
    return p[0] * sum(stretch ** p[1] - 1 - p[1] * math.log(stretch) for stretch in stretches) + (same.prod() - 1) ** 2


def inverse_langevin(F, p):
    x = math.sqrt(tensor.ddot(F, F) * tensor.det(F) ** (-2 / 3) / 3) / 4
    beta = tensor.root(lambda b: 1 / math.tanh(b) - 1 / b - x, 0.01, 100)
    return 16 * p[0] * (x * beta + math.log(beta / math.sinh(beta))) + p[1] * (tensor.det(F) - 1) ** 2


def tabulated(F, p):
    J = tensor.det(F)
    return neo_hookean(F, p) + (J - 1) ** 2 * (np.interp(J, [0.5, 2], [3, 1]) + np.interp(J, [0.2, 3], p))


def other_sizes(F, p):
    C = F.T @ F
    bordered = np.block([[np.zeros((1, 1)), FIBRE[None]], [FIBRE[:, None], C]])
    terms = np.linalg.det(C[:2, :2]) - 1, det(bordered) + 1, np.linalg.solve(bordered, np.eye(4)[0])[0] + 1
    return neo_hookean(F, p) + sum(term**2 for term in terms)


class Rubber:
    def __call__(self, F, p):
        return p[0] * (np.vdot(F, F) - 3 - 2 * math.log(np.linalg.det(F)))


ENERGIES = [neo_hookean, imported_names, helpers, fibres, filled_in, branches, hencky, tensor_functions]
ENERGIES += [principal_stretches, inverse_langevin, tabulated, other_sizes, Rubber(), functools.partial(neo_hookean)]
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("energy", ENERGIES, ids=lambda energy: getattr(energy, "__name__", type(energy).__name__))
def test_the_law_has_the_derivatives_of_the_function_as_python_runs_it(energy, monkeypatch):
    p = [1.0, 3.0]
    point = Point(fem.Hyperelastic(energy, p), nlgeom=True)
    monkeypatch.setattr(sys.modules[__name__], "volumetric", volumetric.py_func)

    @settings(max_examples=4)
    @given(seed=seeds)
    def check(seed):
        random = np.random.default_rng(seed)
        H = 0.1 * random.normal(size=(3, 3))
        P, A, _ = point.tried(H)
        steps = 1e-5 * np.eye(9).reshape(9, 3, 3)
        differences = [(energy(I + H + dH, p) - energy(I + H - dH, p)) / 2e-5 for dH in steps]
        assert_allclose(P.ravel(), differences, atol=1e-7 * np.abs(A).max(), equal_nan=False)
        dH = 1e-6 * random.normal(size=(3, 3))
        change = (point.tried(H + dH)[0] - point.tried(H - dH)[0]) / 2
        assert_allclose(A @ dH.ravel(), change.ravel(), atol=1e-12 * np.abs(A).max(), equal_nan=False)

    check()


@pytest.mark.parametrize("H", [0 * I, 0.2 * I, np.diag([0.5, -0.2, -0.2]), np.diag([0.3, 0.3, -0.4])])
def test_eigenvalues_give_the_tangent_where_stretches_repeat(H):
    def ogden(F, p):
        J = tensor.det(F)
        return 2 / 9 * (sum((tensor.eigenvalues(F.T @ F) / J ** (2 / 3)) ** 1.5) - 3) + 5 * (J - 1) ** 2

    P, A, _ = Point(fem.Hyperelastic(ogden), nlgeom=True).tried(H)
    expected = Point(fem.Ogden(1, 3, 10), nlgeom=True).tried(H)
    assert_allclose(P, expected[0], atol=1e-11)
    assert_allclose(A, expected[1], atol=2e-5)


def test_tensor_functions_take_many_plain_tensors():
    F = I + 0.2 * np.random.default_rng(0).normal(size=(4, 3, 3))
    C = F.swapaxes(1, 2) @ F
    assert_allclose(tensor.det(F), np.linalg.det(F))
    assert_allclose(tensor.exp(tensor.log(C)), C)
    assert_allclose(tensor.power(C, -0.5) @ tensor.sqrt(C), [I] * 4, atol=1e-14)
    assert_allclose(tensor.trace(tensor.dev(F)), 0, atol=1e-15)
    assert_allclose(tensor.norm(F), np.linalg.norm(F, axis=(1, 2)))
    with pytest.raises(fem.InputError, match="symmetric"):
        tensor.log(F)


def test_other_parameters_share_the_law_and_an_edit_changes_it(monkeypatch):
    material = fem.Hyperelastic(neo_hookean, [1, 3])
    before = Point(material, nlgeom=True)
    assert Point(fem.Hyperelastic(neo_hookean, [2, 0]), nlgeom=True).law == before.law
    monkeypatch.setattr(sys.modules[__name__], "STIFFENING", 2.0)
    assert_allclose(Point(material, nlgeom=True).tried(0.1 * I)[0], 2 * before.tried(0.1 * I)[0])
    assert material.at_rest.young == pytest.approx(5.5)


def test_parameters_may_be_named_or_absent_or_differ_by_cell():
    named = fem.Hyperelastic(lambda F, p: neo_hookean(F, [p["mu"], p.lam]), {"mu": [1, 2, 1], "lam": 0})
    assert "parameters={'mu': (1.0, 2.0, 1.0), 'lam': 0.0}" in repr(named)
    assert_allclose(named.at_rest.young, [2, 4, 2])
    assert fem.Hyperelastic(lambda F: neo_hookean(F, [1, 0])).at_rest.young == pytest.approx(2)
    assert fem.Hyperelastic(lambda F, p: neo_hookean(F, [p[0], 0]), 3).at_rest.young == pytest.approx(6)


def test_fibres_make_the_material_at_rest_anisotropic():
    stiffness = fem.Hyperelastic(fibres, [1, [0, math.pi / 2]]).at_rest.stiffness
    assert_allclose(stiffness[:, 0, 0] - stiffness[:, 1, 1], [8, -8])


def asserts(F, p):
    assert tensor.det(F) < 2
    return neo_hookean(F, p)


def raises(F, p):
    if tensor.det(F) >= 2:
        raise ValueError("burst")
    return neo_hookean(F, p)


def gent(F, p):
    return -p[0] * math.log(1 - (tensor.ddot(F, F) - 3)) - 2 * p[0] * math.log(tensor.det(F))


@pytest.mark.parametrize(
    "energy", [asserts, raises, gent, lambda F, p: neo_hookean(F, p) + np.where(tensor.det(F) < 2, 0, np.inf)]
)
def test_there_is_no_stress_where_there_is_no_energy(energy):
    point = Point(fem.Hyperelastic(energy, [1, 3]), nlgeom=True)
    assert np.isfinite(point.tried(0.1 * I)[0]).all()
    assert np.isnan(point.tried(0.5 * I)[0]).all()


def test_a_material_pickles_with_its_function():
    material = fem.Hyperelastic(neo_hookean, [1, 3], density=2)
    copy = pickle.loads(pickle.dumps(material))
    assert repr(copy) == "Hyperelastic(energy=<function neo_hookean>, parameters=[1.0, 3.0], density=2.0)"
    assert Point(copy, nlgeom=True).law == Point(material, nlgeom=True).law


def plastic(strain, state, p):
    """Radial return, with linear hardening."""
    elastic = strain - state["plastic_strain"]
    deviator = 2 * p["mu"] * tensor.dev(elastic)
    von_mises = math.sqrt(1.5) * tensor.norm(deviator)
    excess = von_mises - p["yield"] - p["hardening"] * state["slip"]
    if excess > 0:
        slip = excess / (3 * p["mu"] + p["hardening"])
        state["slip"] += slip
        state["plastic_strain"] += 1.5 * slip * deviator / von_mises
        deviator *= 1 - 3 * p["mu"] * slip / von_mises
    return deviator + p["bulk"] * np.trace(elastic) * np.eye(3), state


STEEL = {"mu": 80e3, "bulk": 400e3 / 3, "yield": 400, "hardening": 2e3}
PLASTIC = fem.UserMaterial(plastic, STEEL, {"plastic_strain": 0 * I, "slip": 0.0}, expansion=1e-5)


@settings(max_examples=4)
@given(seed=seeds)
def test_a_users_plasticity_follows_the_built_in_law(seed):
    built_in = Point(fem.Plastic(200e3, 0.25, 400, hardening=2e3, expansion=1e-5), nlgeom=False)
    written = Point(PLASTIC, nlgeom=False)
    assert written.law.is_symmetric
    for H in 3e-3 * np.random.default_rng(seed).normal(size=(4, 3, 3)):
        assert_allclose(written.tried(H, temperature=50)[1], built_in.tried(H, temperature=50)[1], atol=1e-6)
        assert_allclose(written.moved(H, temperature=50), built_in.moved(H, temperature=50), atol=1e-9)
        assert_allclose(written.state[:8], built_in.state[:8], atol=1e-14)


@settings(max_examples=4)
@given(seed=seeds)
def test_at_finite_strain_an_update_is_objective_and_has_its_tangent(seed):
    point = Point(PLASTIC, nlgeom=True)
    first, H = 0.05 * np.random.default_rng(seed).normal(size=(2, 3, 3))
    point.moved(first)
    Q = Rotation.random(rng=seed).as_matrix()
    P, A, _ = point.tried(H, temperature=900)
    assert_allclose(point.tried(Q @ (I + H) - I, temperature=900)[0], Q @ P, atol=1e-8)
    assert_allclose(A, point.differences(H, temperature=900), atol=1e-7 * np.abs(A).max())


def test_an_update_can_read_the_deformation_gradient():
    def update(strain, state, p, point):
        inverse = tensor.inv(point.F.T @ point.F)
        return p[0] * (I - inverse) + p[1] * math.log(tensor.det(point.F)) * inverse, state

    material = fem.UserMaterial(update, [1, 3], expansion=1e-3)
    H = 0.2 * np.random.default_rng(0).normal(size=(3, 3))
    expected = Point(fem.Hyperelastic(neo_hookean, [1, 3], expansion=1e-3), nlgeom=True).tried(H, temperature=80)
    for found, exact in zip(Point(material, nlgeom=True).tried(H, temperature=80), expected, strict=True):
        assert_allclose(found, exact, atol=1e-13)
    with pytest.raises(fem.InputError, match=r"reads point\.F"):
        Point(material, nlgeom=False)


def test_an_update_reads_its_point_and_a_state_that_starts_as_given():
    def update(strain, state, p, point):
        return state[0] * math.log(point.temperature) * strain + (point.time + point.X[2]) * I, state + point.dt

    point = Point(fem.UserMaterial(update, state=[2, 5]), nlgeom=False)
    assert point.law.is_rate_dependent
    assert_allclose(point.moved(I, dt=1.0, temperature=math.e), (2 + 1 + 0.7) * I)
    assert_allclose(point.moved(I, dt=0.5, temperature=math.e), (3 + 1.5 + 0.7) * I)


def test_an_unsymmetric_tangent_is_noticed_and_kept():
    def pressure_dependent(strain, state, p):
        return (1 + max(-np.trace(strain) - 0.01, 0)) * strain, state

    point = Point(fem.UserMaterial(pressure_dependent), nlgeom=False)
    H = np.diag([-0.3, 0.1, 0.0])
    assert not point.law.is_symmetric
    assert_allclose(point.tried(H)[1], point.differences(H), atol=1e-8)


def misspelt(F, p):
    return p[0] * tensor.trace(G)  # noqa: F821


def uses_a_helper(F, p):
    return 2 * misspelt(F, p)


def divides_by_zero(F, p):
    C = F.T @ F
    direction = tensor.dev(C) / tensor.norm(tensor.dev(C))
    return tensor.ddot(direction, C)


@pytest.mark.parametrize(
    ("energy", "message", "source"),
    [
        (uses_a_helper, "NameError: name 'G' is not defined", "in misspelt\n    return p[0] * tensor.trace(G)"),
        (divides_by_zero, "no finite stress", "direction = tensor.dev(C) / tensor.norm"),
        (lambda F, p: p[2], "IndexError", "p[2]"),
        (lambda F, p: float(F[0, 0]), "cannot become a plain float", "float(F[0, 0])"),
        (lambda F, p: sum(range(p[0])), "cannot be a count", "range(p[0])"),
        (lambda F, p: np.linalg.eigh(F.T @ F)[0][0], "eigenvectors have no derivative", "eigh"),
        (lambda F, p: tensor.det(F[0]), r"3 x 3 tensor is needed here, not shape \(3,\)", "det(F[0])"),
        (lambda F, p: F.T @ F, r"one number, not shape \(3, 3\)", "in <lambda>"),
        (lambda F, p: None, "one number, not None", "in <lambda>"),
    ],
)
def test_an_error_points_at_the_users_line(energy, message, source):
    with pytest.raises(fem.InputError, match=message) as caught:
        fem.Hyperelastic(energy, [1, 3])
    assert f'File "{__file__}", line ' in str(caught.value)
    assert source in str(caught.value)


def dashpot(strain, state, p, point):
    return strain + (strain - state) / point.dt, strain


def first_piola(strain, state, p, point):
    return point.F @ strain, state


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.Hyperelastic(3, [1]), "must be a function"),
        (lambda: fem.Hyperelastic(lambda F, mu, lam: 0, [1, 2]), r"must be energy\(F, p\), but takes \(F, mu, lam\)"),
        (lambda: fem.Hyperelastic(neo_hookean, [1, math.nan]), r"parameters\[1\] is nan"),
        (lambda: fem.Hyperelastic(neo_hookean, [1, -1]), "its bulk modulus must be positive, but is -0.333"),
        (lambda: fem.Hyperelastic(lambda F: (tensor.det(F) - 1) ** 2), "shear modulus must be positive, but is zero"),
        (lambda: fem.Hyperelastic(lambda F: (F[:, 0] @ F[:, 0] - 1) ** 2), "positive definite"),
        (lambda: fem.Hyperelastic(lambda F, p: p[0] @ F, [FIBRE]), "give a vector as three parameters"),
        (lambda: Point(fem.Hyperelastic(neo_hookean, [1, 1]), nlgeom=False), "nlgeom=False"),
        (lambda: fem.UserMaterial(lambda strain, state, p: strain), "two things"),
        (lambda: fem.UserMaterial(lambda strain, state, p: (strain[0], state)), r"stress of shape \(3, 3\)"),
        (lambda: fem.UserMaterial(lambda e, state, p: (e, {"b": 0}), state={"a": 0.0}), r"a dict of \['a'\]"),
        (lambda: fem.UserMaterial(lambda e, state, p: (e, e), state=[0, 0]), r"shape \(3, 3\), but state= gave \(2,\)"),
        (lambda: fem.UserMaterial(dashpot, state=0 * I), r"(?s)and dt = 0.*/ point\.dt"),
        (lambda: fem.UserMaterial(lambda F, state, p: (tensor.sym(F) - I, state)), "given zero strain .* is unstable"),
        (lambda: fem.UserMaterial(first_piola), "symmetric stress"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(fem.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        (lambda F: tensor.ddot(F, F) + 9 * (tensor.det(F) - 1) ** 2, "has a stress at F = I"),
        (lambda F: ((tensor.sym(F) - I) ** 2).sum(), "changes when the body is rotated"),
        (lambda F: (tensor.log(F) ** 2).sum(), r"(?s)NaN at a strain.*tensor\.log\(F\)"),
    ],
)
def test_a_likely_mistake_gets_a_warning(energy, message):
    with pytest.warns(UserWarning, match=message):
        fem.Hyperelastic(energy)
