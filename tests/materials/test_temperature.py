"""Constants that depend on temperature, at one point."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_fem as fem
from material_point import Point

TEMPERATURES = [20, 300, 800]


def between(temperature, *values):
    return np.interp(temperature, TEMPERATURES, values)


def elastic(T):
    return fem.Elastic(between(T, 210e3, 180e3, 30e3), between(T, 0.3, 0.3, 0.42))


def crystal(T):
    young = between(T, 200e3, 150e3, 20e3), 60e3, between(T, 30e3, 30e3, 10e3)
    return fem.Orthotropic(
        young, (0.3, 0.25, 0.2), (20e3, between(T, 50e3, 9e3, 8e3), 10e3), axes=[(1, 2, 3), (0, 1, 0)]
    )


def plastic(T):
    stress = between(T, 400, 300, 50)
    return fem.Plastic(crystal(T), yield_stress=stress, hardening=[(0, stress), (0.002, between(T, 500, 450, 60))])


def creeping(T):
    return fem.Creep(elastic(20), 1e-8 * np.exp(-8000 / (273 + T)), 4)


@pytest.mark.parametrize("material_at", [elastic, crystal, plastic, creeping])
def test_a_point_has_the_constants_of_its_temperature(material_at):
    material = fem.ByTemperature(material_at, TEMPERATURES)
    assert material.is_linear == (material_at in (elastic, crystal))
    H = 0.003 * np.random.default_rng(0).normal(size=(3, 3))
    for nlgeom in False, True:
        point = Point(material, nlgeom)
        for T in -50, 20, 133, 300, 512.3, 799, 800, 2000:
            expected = Point(material_at(np.clip(T, 20, 800)), nlgeom).tried(H, dt=1.0)
            for found, exact in zip(point.tried(H, dt=1.0, temperature=T), expected, strict=True):
                assert_allclose(found, exact, atol=3e-5 * np.abs(exact).max())


@pytest.mark.parametrize("zero", [None, -30])
@pytest.mark.parametrize("nlgeom", [False, True])
@pytest.mark.parametrize("shares", [1, np.array([1, 2, -1])])
def test_expansion_is_a_secant_about_its_zero(zero, nlgeom, shares):
    def alpha(T):
        return between(T, 1e-5, 1.5e-5, 1.7e-5) * shares

    def material_at(T):
        if np.ndim(shares):
            return fem.Anisotropic(crystal(T).stiffness, expansion=alpha(T))
        return fem.Plastic(200e3, 0.3, 400, expansion=alpha(T))

    about = 100 if zero is None else zero
    strain = alpha(600) * (600 - about) - alpha(100) * (100 - about)
    point = Point(fem.ByTemperature(material_at, TEMPERATURES, zero), nlgeom)
    assert np.abs(point.moved(np.eye(3) * strain, temperature=600, reference=100)).max() < 1e-9


def test_the_function_is_not_kept():
    material = pickle.loads(pickle.dumps(fem.ByTemperature(lambda T: fem.Elastic(100 - T, 0), [0, 50])))
    assert Point(material, nlgeom=False).pulled(0.01, temperature=25) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("material_at", "temperatures", "message"),
    [
        ({20: elastic(20)}, [20], "takes a function"),
        (elastic, [300, 20], "rising"),
        (elastic, [], "rising"),
        (lambda T: None, [0, 1], "must give a solid material"),
        (lambda T: fem.Elastic(1 - T, 0.3), [0, 2], "at 2: young"),
        (lambda T: fem.Elastic([1, 2], 0.3), [0, 2], "young must be the same in all cells"),
        (lambda T: fem.Elastic(1, 0.3, density=1 + T), [0, 2], "density must not vary"),
        (lambda T: fem.PlaneStrain(elastic(T)), [0, 2], r"PlaneStrain\(ByTemperature"),
        (lambda T: plastic(T) if T else crystal(T), [0, 2], "same kind as at 0"),
        (lambda T: fem.Anisotropic(np.eye(6), axes=[(1, T, 0), (0, 0, 1)]), [0, 2], "axes must be those at 0"),
        (lambda T: fem.Plastic(9, 0.3, 1, [(0, 1), (1, 2), (2, 3)][: 2 + int(T)]), [0, 1], "as many rows"),
    ],
)
def test_bad_input_is_named(material_at, temperatures, message):
    with pytest.raises(fem.InputError, match=message):
        fem.ByTemperature(material_at, temperatures)
