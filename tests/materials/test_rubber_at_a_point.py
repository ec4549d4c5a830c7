"""The built-in rubbers at one point, against their energies in the principal stretches."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import numba_fem as fem
from material_point import Point
from numba_fem.materials.rubber import ArrudaBoyce, Hyperfoam, Polynomial, PolynomialOgden

I = np.eye(3)  # noqa: E741


def of_stretches(energy):
    """`energy` takes I1 - 3, I2 - 3, J and the isochoric stretches."""

    def of_whole(stretches):
        J = stretches.prod()
        isochoric = stretches / J ** (1 / 3)
        return energy((isochoric**2).sum() - 3, (isochoric**-2).sum() - 3, J, isochoric)

    return of_whole


def ogden(stretches, *terms):
    return sum(2 * mu / alpha**2 * ((stretches**alpha).sum() - 3) for mu, alpha in terms)


def eight_chains(I1):
    return I1 / 2 + I1**2 / 20 / 4 + 11 * I1**3 / 1050 / 16 + 19 * I1**4 / 7000 / 64 + 519 * I1**5 / 673750 / 256


RUBBERS = {
    "neo-Hookean": (fem.NeoHookean(2.8, 0.4), of_stretches(lambda a, b, J, _: a / 2 + 7 / 3 * (J - 1) ** 2)),
    "Mooney-Rivlin": (fem.MooneyRivlin(1, 0.2, 8), of_stretches(lambda a, b, J, _: a + 0.2 * b + 4 * (J - 1) ** 2)),
    "Yeoh": (
        fem.Yeoh(1, -0.1, 0.05, 8),
        of_stretches(lambda a, b, J, _: a - 0.1 * a**2 + 0.05 * a**3 + 4 * (J - 1) ** 2),
    ),
    "Ogden": (
        fem.Ogden([0.6, 0.01, 0.1], [1.3, 5, -2], 8),
        of_stretches(lambda a, b, J, s: ogden(s, (0.6, 1.3), (0.01, 5), (0.1, -2)) + 4 * (J - 1) ** 2),
    ),
    "polynomial": (
        Polynomial({(1, 0): 1, (1, 1): 0.1, (0, 3): 0.02}, [0.5, 0, 0.1]),
        of_stretches(lambda a, b, J, _: a + 0.1 * a * b + 0.02 * b**3 + 2 * (J - 1) ** 2 + 10 * (J - 1) ** 6),
    ),
    "a deck's Ogden": (
        PolynomialOgden([1, 0.2], [2, 4], [0.5, 0.25]),
        of_stretches(lambda a, b, J, s: ogden(s, (1, 2), (0.2, 4)) + 2 * (J - 1) ** 2 + 4 * (J - 1) ** 4),
    ),
    "Arruda-Boyce": (
        ArrudaBoyce(1, 2, 0.5),
        of_stretches(lambda a, b, J, _: eight_chains(a + 3) + J**2 - 1 - 2 * np.log(J)),
    ),
    "foam": (
        Hyperfoam([1, 0.5], [4, -2], [0, 0.25]),
        lambda s: ogden(s, (1, 4), (0.5, -2)) - np.log(s.prod()) / 2 + (s.prod() - 1) / 2,
    ),
}
every_rubber = pytest.mark.parametrize("name", RUBBERS)
stretches = st.tuples(*3 * [st.sampled_from([1.0, 1 + 1e-9, 1.0005, 0.6, 1.7])]).map(np.array)
rotations = st.integers(0, 2**32).map(lambda seed: Rotation.random(rng=seed).as_matrix())


@every_rubber
@given(stretches=stretches, Q=rotations, R=rotations)
def test_the_stress_is_the_energys_derivative_in_any_axes(name, stretches, Q, R):
    material, energy = RUBBERS[name]
    principal = [energy(stretches + 1e-30j * e).imag / 1e-30 for e in I]
    P = Point(material, nlgeom=True).tried(Q @ np.diag(stretches) @ R - I)[0]
    assert_allclose(P, Q @ np.diag(principal) @ R, atol=1e-12 * (1 + np.abs(principal).max()))


@every_rubber
@settings(max_examples=5)
@given(stretches=stretches, Q=rotations, R=rotations)
def test_the_tangent_is_the_derivative_of_the_stress(name, stretches, Q, R):
    point = Point(RUBBERS[name][0], nlgeom=True)
    H = Q @ np.diag(stretches) @ R - I
    A = point.tried(H)[1]
    assert_allclose(A, point.differences(H, step=1e-5), atol=1e-7 * np.abs(A).max(), equal_nan=False)


@every_rubber
@pytest.mark.parametrize("size", [1e-14, 1e-11, 1e-8])
def test_a_tiny_strain_gives_the_stress_of_the_material_at_rest(name, size):
    material = RUBBERS[name][0]
    H = size * np.random.default_rng(0).normal(size=(3, 3))
    expected = Point(material.at_rest, nlgeom=False).tried(H)[0]
    assert_allclose(Point(material, nlgeom=True).tried(H)[0], expected, atol=(1e-13 + 10 * size) * abs(expected).max())


def test_the_stress_does_not_jump_where_a_strain_stops_being_tiny():
    point = Point(RUBBERS["Ogden"][0], nlgeom=True)
    H = 1e-5 * np.array([[0.6, 0.8, 0], [0, 0, 0], [0, 0, 0]])
    assert_allclose(point.tried(H * (1 - 1e-12))[0], point.tried(H * (1 + 1e-12))[0], atol=1e-14)


def test_heat_stretches_rubber_without_stress_and_leaves_its_cauchy_stress():
    point = Point(fem.MooneyRivlin(1, 0.2, 8, expansion=1e-3), nlgeom=True)
    F = np.array([[1.3, 0.2, 0], [0, 0.8, 0.1], [0.1, 0, 1]])
    assert_allclose(point.moved(0.25 * I, temperature=250), 0, atol=1e-15)
    assert_allclose(point.moved(1.25 * F - I, temperature=250), point.moved(F - I), atol=1e-13)
    A = point.tried(F - I, temperature=250)[1]
    assert_allclose(A, point.differences(F - I, step=1e-5, temperature=250), atol=1e-7)


def test_the_material_at_rest_has_each_cells_moduli():
    young = np.array([[3.0, 0.0], [1.0, 3.0]])  # an image, with a void
    at_rest = fem.NeoHookean(young, 0.499, density=2, expansion=1e-4).at_rest
    assert_allclose(at_rest.young, young)
    assert_allclose(at_rest.poisson[young > 0], 0.499)
    assert (at_rest.density, at_rest.expansion) == (2, 1e-4)


@every_rubber
def test_a_copy_has_the_same_law(name):
    material = RUBBERS[name][0]
    copy = pickle.loads(pickle.dumps(material))
    assert repr(copy) == repr(material)
    assert Point(copy, nlgeom=True).law == Point(material, nlgeom=True).law


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.NeoHookean(1, 0.5), "below 0.5"),
        (lambda: fem.MooneyRivlin(1, [0, 1, -2], 5), "unstable at rest in cell 2: its shear modulus .* is -2"),
        (lambda: fem.MooneyRivlin([1, 2], [1, 2, 3], 5), "one shape"),
        (lambda: fem.Yeoh(1, 0, 0, 0), "bulk .* must be positive"),
        (lambda: fem.Yeoh(1, np.nan, 0, 1), "c20 is nan"),
        (lambda: fem.Ogden([1, 2], [2], 5), "an entry for each term, but have 2 and 1"),
        (lambda: fem.Ogden([1, 2], [2, 0], 5), "alpha2 must not be zero"),
        (lambda: Point(fem.NeoHookean(1, 0.3), nlgeom=False), "NeoHookean .* nlgeom=False"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(fem.InputError, match=message):
        make()
