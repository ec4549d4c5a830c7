"""The laws that flow, at one point: tangents, objectivity, closed forms, and bad input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import numba_fem as fem
from material_point import Point
from numba_fem.materials.calculix import as_in_calculix
from numba_fem.materials.nonlinear import EQUIVALENT_CREEP_STRAIN, EQUIVALENT_PLASTIC_STRAIN

E, NU, YIELD = 200e3, 0.3, 400.0
MU, BULK = E / (2 + 2 * NU), E / (3 - 6 * NU)
I = np.eye(3)  # noqa: E741
CURVE = [(0, YIELD), (0.002, 500), (0.01, 480), (0.05, 700), (0.5, 900)]
RISING = [(0, YIELD), (0.002, 500), (0.5, 900)]
STEEL = fem.Elastic(E, NU, expansion=1e-5)
PLY = (200e3, 60e3, 30e3), (0.3, 0.25, 0.4), (20e3, 50e3, 10e3)
CRYSTAL = fem.Orthotropic(*PLY, expansion=(1e-5, 3e-5, -1e-5), axes=fem.Cylindrical((1, 2, 3)))
ISOTROPIC_CRYSTAL = fem.Orthotropic([E] * 3, [NU] * 3, [MU] * 3, expansion=1e-5, axes=[(1, 2, 3), (0, 1, 0)])


def flowing(elastic):
    return {
        "perfect": fem.Plastic(elastic, yield_stress=YIELD),
        "mixed": fem.Plastic(elastic, yield_stress=YIELD, hardening=CURVE, kinematic=3e3),
        "creep": fem.Creep(elastic, 1e-15, 5, -0.5),
        "creep and yield": fem.Creep(fem.Plastic(elastic, yield_stress=YIELD, hardening=RISING), 1e-17, 5),
        "overstress": as_in_calculix(fem.Creep(fem.Plastic(elastic, yield_stress=YIELD, kinematic=RISING), 1e-12, 4)),
    }


MATERIALS = {
    **flowing(STEEL),
    **{f"crystal, {name}": material for name, material in flowing(CRYSTAL).items()},
    "Ramberg-Osgood": fem.RambergOsgood(E, NU, YIELD, 7, 0.5, expansion=1e-5),
    "elastic": STEEL,
    "crystal": CRYSTAL,
}
every_material = pytest.mark.parametrize("name", MATERIALS)
both_theories = pytest.mark.parametrize("nlgeom", [False, True])
seeds = st.integers(0, 2**32)


def von_mises(stress):
    return np.sqrt(1.5) * np.linalg.norm(stress - np.trace(stress) / 3 * I)


def distortion(rng, size):
    """It keeps the volume, but for about the strain at yield."""
    L = rng.normal(size=(3, 3))
    return expm(size * (L - np.trace(L) / 3 * I) + 1e-3 * rng.normal() * I)


@every_material
@both_theories
@settings(max_examples=3)
@given(seed=seeds, size=st.sampled_from([0.2, 0.003, 0.03]))
def test_the_tangent_is_the_derivative_of_the_stress(name, nlgeom, seed, size):
    rng = np.random.default_rng(seed)
    point = Point(MATERIALS[name], nlgeom)
    F = distortion(rng, size)
    point.moved(F - I, dt=0.5, temperature=50)
    H = distortion(rng, size / 2) @ F - I
    A = point.tried(H, dt=0.7, temperature=90)[1]
    assert_allclose(A, point.differences(H, dt=0.7, temperature=90), atol=3e-8 * np.abs(A).max())
    if point.law.is_symmetric:
        assert_allclose(A, A.T, atol=1e-12 * np.abs(A).max())


@pytest.mark.parametrize("gap", [0, 1e-12, 3e-6, 2e-5])
@pytest.mark.parametrize("stretches", [(1.2, 0.9, 0.9), (1, 1, 1)])
def test_the_tangent_holds_where_principal_stretches_meet(stretches, gap):
    Q = Rotation.from_rotvec([0.3, 0.5, 0.9]).as_matrix()
    H = Q @ np.diag(np.add(stretches, [0, gap, -gap])) @ Q.T - I
    point = Point(fem.Plastic(CRYSTAL, yield_stress=1e9), nlgeom=True)
    A = point.tried(H + 1e-2 * I)[1]
    assert_allclose(A, point.differences(H + 1e-2 * I, step=1e-6), atol=1e-9 * np.abs(A).max())


@every_material
@settings(max_examples=3)
@given(seed=seeds)
def test_turning_the_body_turns_the_stress(name, seed):
    rng = np.random.default_rng(seed)
    still, turning = Point(MATERIALS[name], True), Point(MATERIALS[name], True)
    for R in Rotation.from_rotvec(rng.normal(size=(3, 3))).as_matrix():
        F = distortion(rng, 0.1)
        stress = still.moved(F - I, dt=1.0, temperature=50)
        assert_allclose(turning.moved(R @ F - I, dt=1.0, temperature=50), R @ stress @ R.T, atol=1e-6)
        assert_allclose(stress, stress.T, atol=1e-8)


@pytest.mark.parametrize(
    "name", [name for name in MATERIALS if "perfect" in name or "mixed" in name or "creep" in name]
)
@both_theories
def test_a_converged_point_has_its_stress_and_the_tangent_for_unloading(name, nlgeom):
    point = Point(MATERIALS[name], nlgeom)
    at_rest = point.tried(0 * I)[1]
    rng = np.random.default_rng(0)
    for _ in range(3):
        H = distortion(rng, 0.004) - I
        stress = point.moved(H, dt=1.0)
        _, A, state = point.tried(H)
        assert_allclose(A, at_rest, atol=0.06 * np.abs(A).max())
        assert_allclose(state, point.state, rtol=1e-9, atol=1e-12)
        assert_allclose(point.moved(H), stress, atol=1e-4 * np.abs(stress).max())


@every_material
@pytest.mark.parametrize("size", [0, 1e-12])
def test_tiny_strains_lose_no_digits(name, size):
    H = size * np.random.default_rng(0).normal(size=(3, 3))
    material = MATERIALS[name]
    P, A, _ = Point(material, nlgeom=True).tried(H, dt=1.0)
    linear_P, linear_A, _ = Point(getattr(material, "at_rest", material), nlgeom=False).tried(H)
    assert_allclose(P, linear_P, atol=1e-10 * np.abs(linear_P).max())
    assert_allclose(A, linear_A, atol=1e-10 * E)


@every_material
@both_theories
def test_free_expansion_gives_no_stress(name, nlgeom):
    X = np.array([0.3, 0.5, 0.7])
    alpha = 1e-5 * I
    if "crystal" in name:
        axial = np.array(CRYSTAL.axes.axis)
        around = np.cross(axial, X) / np.linalg.norm(np.cross(axial, X))
        Q = np.array([np.cross(around, axial), around, axial])
        alpha = Q.T @ np.diag(CRYSTAL.expansion) @ Q
    stress = Point(MATERIALS[name], nlgeom, X).moved(alpha * 1e4, dt=1.0, temperature=1e4 + 20, reference=20)
    assert np.abs(stress).max() < 1e-14 * E


@pytest.mark.parametrize("name", list(flowing(STEEL))[:-1])
@both_theories
def test_the_anisotropic_return_agrees_with_the_radial_one(name, nlgeom):
    radial, general = Point(flowing(STEEL)[name], nlgeom), Point(flowing(ISOTROPIC_CRYSTAL)[name], nlgeom)
    rng = np.random.default_rng(1)
    for _ in range(4):
        H = distortion(rng, 0.02) - I
        assert_allclose(general.moved(H, dt=1.0), radial.moved(H, dt=1.0), atol=1e-7)


@settings(max_examples=20)
@given(seed=seeds, yield_stress=st.sampled_from([0, 1e-3, YIELD]))
def test_an_anisotropic_point_returns_to_the_yield_surface_along_its_normal(seed, yield_stress):
    rng = np.random.default_rng(seed)
    Q = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    elastic = fem.Anisotropic(Q @ np.diag(E * np.logspace(-3, 0, 6)) @ Q.T)
    point = Point(fem.Plastic(elastic, yield_stress=yield_stress, hardening=100), nlgeom=False)
    stress = point.moved(rng.normal(size=(3, 3)))
    p = point.state[EQUIVALENT_PLASTIC_STRAIN]
    normal = 1.5 * (stress - np.trace(stress) / 3 * I) / von_mises(stress)
    assert von_mises(stress) == pytest.approx(yield_stress + 100 * p, rel=1e-9)
    assert_allclose(point.state[:6], p * normal[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]], atol=1e-9)


@pytest.mark.parametrize("increments", [1, 7])
@pytest.mark.parametrize("kind", ["hardening", "kinematic"])
def test_a_bar_follows_its_table_to_twice_its_length(kind, increments):
    point = Point(fem.Plastic(E, NU, YIELD, **{kind: CURVE}), nlgeom=True)
    for strain in np.geomspace(1, 0.004, increments)[::-1]:
        kirchhoff = point.pulled(strain) * np.linalg.det(I + point.H)
        p = np.log1p(strain) - kirchhoff / E
        assert kirchhoff == pytest.approx(np.interp(p, *np.transpose(CURVE)), rel=1e-9)
        assert point.state[EQUIVALENT_PLASTIC_STRAIN] == pytest.approx(p, rel=1e-9)
        assert np.log(np.linalg.det(I + point.H)) == pytest.approx(kirchhoff / (3 * BULK), rel=1e-9)


def test_a_curve_that_falls_steeply_is_jumped_over():
    point = Point(fem.Plastic(E, NU, YIELD, [(0, YIELD), (1e-6, 300), (1, 300)]), nlgeom=False)
    assert point.pulled(1.01 * YIELD / E) == pytest.approx(300)


def test_the_stress_stays_at_yield_through_a_large_simple_shear():
    point = Point(fem.Plastic(E, NU, YIELD), nlgeom=True)
    for shear in np.linspace(0, 5, 101)[1:]:
        stress = point.moved(shear * np.outer(I[0], I[1]))
        assert stress[0, 1] == pytest.approx(YIELD / np.sqrt(3), rel=1e-3)
    assert abs(np.trace(stress)) < 1e-9 * YIELD
    assert point.state[EQUIVALENT_PLASTIC_STRAIN] == pytest.approx(5 / np.sqrt(3), rel=1e-3)


def test_a_state_at_small_strain_goes_on_at_finite_strain():
    small, finite = Point(MATERIALS["mixed"], False), Point(MATERIALS["mixed"], True)
    stress = small.pulled(0.004)
    finite.state[: len(small.state)] = small.state
    assert finite.moved(small.H)[0, 0] == pytest.approx(stress, rel=0.01)


@pytest.mark.parametrize("exponent", [1, 3.5, 20])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("dt", [1e-12, 1, 1e12])
@pytest.mark.parametrize("isotropic", [True, False])
def test_backward_creep_solves_its_equation_in_any_units(exponent, unit, dt, isotropic):
    elastic = fem.Elastic(E * unit, NU) if isotropic else fem.Anisotropic(CRYSTAL.stiffness * unit)
    material = fem.Creep(elastic, 1e-4 / (YIELD * unit) ** exponent, exponent, -0.5)
    point = Point(as_in_calculix(material), nlgeom=False)
    point.time = dt
    q = von_mises(point.moved(np.diag([0.004, -0.003, -0.001]), dt=dt))
    integral = dt / np.sqrt(2 * dt)
    assert point.state[EQUIVALENT_CREEP_STRAIN] == pytest.approx(1e-4 * integral * (q / YIELD / unit) ** exponent, 1e-8)


@both_theories
def test_relaxation_converges_at_second_order(nlgeom):
    errors = []
    for count in 20, 40:
        point = Point(fem.Creep(STEEL, 1 / (3 * MU * 20.0**4), 5, -0.5), nlgeom)
        H = np.diag([1, -1, 0]) * 20 / (2 * np.sqrt(3) * MU)
        first = von_mises(point.moved(H))
        for dt in np.diff(np.linspace(0, 1, count + 1) ** 2):
            q = von_mises(point.moved(H, dt=dt))
        errors.append(q / first - (1 + 8 * (first / 20) ** 4) ** -0.25)
    assert 3.5 < errors[0] / errors[1] < 4.5


@pytest.mark.parametrize("exponent", [1, 5, 20])
@pytest.mark.parametrize("dt", [1, 1e3, 1e12])
def test_a_long_increment_relaxes_the_stress_and_never_reverses_it(exponent, dt):
    point = Point(fem.Creep(STEEL, 1e-3 / 200.0**exponent, exponent), nlgeom=False)
    H = np.diag([1e-3, -5e-4, -5e-4])
    stresses = [point.moved(H)[0, 0], *(point.moved(H, dt=dt)[0, 0] for _ in range(4))]
    assert (np.diff(stresses) < 1e-12).all()
    assert stresses[-1] > -1e-12


def test_creep_and_plastic_strain_add_up():
    hardening, rate = 20e3, 0.01
    point = Point(fem.Creep(fem.Plastic(E, NU, YIELD, hardening), 1e-16, 5), nlgeom=False)
    for time in np.linspace(0, 1, 201)[1:]:
        stress = point.pulled(rate * time, dt=0.005)

    def stress_rate(time, stress):
        return (rate - 1e-16 * stress**5) / (1 / E + (stress > YIELD) / hardening)

    assert stress == pytest.approx(solve_ivp(stress_rate, (0, 1), [0], rtol=1e-9).y[0, -1], rel=1e-4)
    assert stress == pytest.approx(YIELD + hardening * point.state[EQUIVALENT_PLASTIC_STRAIN])


@both_theories
def test_ramberg_osgood_loads_and_unloads_along_its_curve(nlgeom):
    point = Point(MATERIALS["Ramberg-Osgood"], nlgeom)
    for strain in 0.001, 0.3, 0.01, -0.01:
        stress = point.pulled(strain)
        expected = stress * (1 + 0.5 * (stress / YIELD) ** 6) / E
        assert (np.log1p(strain) if nlgeom else strain) == pytest.approx(expected, rel=1e-9)


def test_calculix_s_form_gives_the_stresses_of_calculix():
    """From CalculiX 2.23: one cell is stretched at constant volume in one increment, and pushed back in another."""
    curve = [(0, 800), (0.1, 1600)]
    point = Point(as_in_calculix(fem.Plastic(210e3, 0.3, 800, curve, curve)), nlgeom=True)
    for stretch, expected in (1.05, 1500.69), (1.0, -1391.66):
        stress = point.moved(np.diag([stretch, stretch**-0.5, stretch**-0.5]) - I)
        assert stress[0, 0] - stress[1, 1] == pytest.approx(expected, abs=0.01)


def test_a_table_may_be_laid_out_in_any_way():
    table = np.array(CURVE)
    for form in table, table[:, ::-1], table.T, table.T[::-1]:
        assert np.array_equal(fem.Plastic(E, NU, YIELD, form).hardening, table)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.Plastic(E, NU), "needs a yield_stress"),
        (lambda: fem.Plastic(E, yield_stress=1), "needs poisson"),
        (lambda: fem.Plastic(E, NU, -1), "yield_stress must be zero or positive"),
        (lambda: fem.Plastic(E, NU, 0), "use Creep"),
        (lambda: fem.Plastic(E, NU, 1, -1), "hardening must be zero or positive"),
        (lambda: fem.Plastic(E, NU, 1, kinematic=np.nan), "kinematic is nan"),
        (lambda: fem.Plastic(E, NU, YIELD, [(0.002, YIELD), (0.1, 500)]), r"starts at \(0, 400\).*total strain"),
        (lambda: fem.Plastic(E, NU, YIELD, [(0, YIELD), (0.1, 500), (0.1, 600)]), "must rise, but 0.1 follows 0.1"),
        (lambda: fem.Plastic(E, NU, YIELD, [(0, YIELD), (0.1, -5)]), "go down to -5"),
        (lambda: fem.Plastic(E, NU, [YIELD] * 3, CURVE), "must be one number"),
        (lambda: fem.Plastic(STEEL, YIELD), "give the rest by name"),
        (lambda: fem.Plastic(fem.PlaneStress(STEEL), yield_stress=1), r"write PlaneStress\(Plastic"),
        (lambda: fem.Creep(fem.Conductive(1), 1, 1), "or a Plastic, not Conductive"),
        (lambda: fem.Creep(STEEL, 1, 0.5), "exponent must be at least 1"),
        (lambda: fem.Creep(STEEL, 1, 2, -1), "time_exponent must be above -1"),
        (lambda: Point(fem.Creep(MATERIALS["mixed"], 1, 2), True), "no kinematic"),
        (lambda: fem.RambergOsgood(E, NU, 0, 5, 1), "yield_stress must be positive"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(fem.InputError, match=message):
        make()
