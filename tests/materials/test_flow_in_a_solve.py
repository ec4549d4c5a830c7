"""Plasticity, creep and temperature through `solve`, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_fem as fem
from element_meshes import box_of

E, NU, YIELD = 200e3, 0.3, 400.0
HELD = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]


@pytest.fixture
def solve(device):
    bar = fem.box((2, 1, 1))

    def solve(material, *conditions, nlgeom=False, **options):
        return fem.solve(bar, material, [*HELD, *conditions], nlgeom=nlgeom, device=device, **options)

    return solve


def stretched(strain):
    return fem.Fixed("xmax", x=strain)


def pulled(stress):
    return fem.Traction("xmax", (stress, 0, 0))


@pytest.mark.parametrize(("hardening", "kinematic"), [(5e3, 0), (0, 5e3), (2e3, 3e3)])
def test_a_bar_goes_round_its_hysteresis_loop(solve, hardening, kinematic):
    material = fem.Plastic(E, NU, YIELD, hardening, kinematic)
    plastic = accumulated = 0.0
    result = None
    for strain in 0.01, -0.01, 0.02:
        result = solve(material, stretched(strain), start=result)
        relative = E * (strain - plastic) - kinematic * plastic
        slip = (abs(relative) - YIELD - hardening * accumulated) / (E + hardening + kinematic)
        plastic += np.sign(relative) * slip
        accumulated += slip
        assert_allclose(result.stress[:, 0], E * (strain - plastic), rtol=1e-6)
        assert_allclose(result.plastic_strain[:, 0], plastic, rtol=1e-6)
        assert_allclose(result.equivalent_plastic_strain, accumulated, rtol=1e-6)


def test_cells_with_their_own_constants_stay_stretched_when_the_load_is_gone(solve):
    material = fem.Plastic(E, NU, yield_stress=300, hardening=[1e4, 2e3], kinematic=[0, 8e3])
    released = solve(material, start=solve(material, pulled(500)))
    assert released.displacement[:, 0].max() == pytest.approx(0.02, rel=1e-6)
    assert np.abs(released.stress).max() < 1e-5 * YIELD


def test_a_bar_follows_its_true_curve_to_twice_its_length(solve):
    curve = [(0, YIELD), (0.05, 700), (1, 2000)]
    result = solve(fem.Plastic(E, NU, YIELD, curve), stretched(1.0), nlgeom=None)
    p = result.equivalent_plastic_strain.mean()
    kirchhoff = np.interp(p, *np.transpose(curve))
    assert p + kirchhoff / E == pytest.approx(np.log(2), rel=1e-6)
    assert_allclose(result.stress[:, 0], kirchhoff / np.exp(kirchhoff * (1 - 2 * NU) / E), rtol=1e-6)


def test_a_history_at_small_strain_goes_on_at_finite_strain(solve):
    material = fem.Plastic(E, NU, YIELD, 2000)
    yielded = solve(material, stretched(0.004))
    released = solve(material, nlgeom=True, start=yielded)
    assert released.displacement[:, 0].max() == pytest.approx(0.002 / 1.01, rel=0.01)
    with pytest.raises(fem.InputError, match="leave nlgeom on"):
        solve(material, start=released)


def test_constants_by_temperature_need_a_temperature(solve):
    with pytest.raises(fem.InputError, match="add ThermalStrain"):
        solve(fem.ByTemperature(lambda T: fem.Elastic(E - T, NU), [0, 100]), pulled(1))


@pytest.mark.parametrize("time_exponent", [0, -0.5])
def test_a_bar_creeps_under_a_steady_load(solve, time_exponent):
    material = fem.Creep(fem.Elastic(E, NU), 1e-15, 5, time_exponent)
    loaded = solve(material, pulled(100), duration=1e-12)
    result = solve(material, pulled(100), duration=900, start=loaded)
    creep = 1e-5 * 900 ** (1 + time_exponent) / (1 + time_exponent)
    assert result.displacement[:, 0].max() == pytest.approx(100 / E + creep, rel=1e-5)


@pytest.mark.parametrize(("exponent", "duration"), [(1, 2), (5, 1), (5, 1e3), (12, 1e5)])
def test_a_bar_relaxes_with_the_default_increments(solve, exponent, duration):
    material = fem.Creep(fem.Elastic(E, NU), 1e-3 / 200.0**exponent, exponent)
    loaded = solve(material, stretched(1e-3), duration=1e-12)
    result = solve(material, stretched(1e-3), duration=duration, start=loaded)
    share = np.exp(-duration) if exponent == 1 else (1 + (exponent - 1) * duration) ** (1 / (1 - exponent))
    assert_allclose(result.stress[:, 0], 200 * share, rtol=0.01)


@pytest.mark.parametrize(("duration", "increments"), [(1e8, None), (1e3, 3), (1e4, [1e-4, 1e-2, 1])])
def test_each_frame_of_a_relaxation_is_accurate(solve, duration, increments):
    material = fem.Creep(fem.Elastic(E, NU), 1e-3 / 200.0**5, 5)
    loaded = solve(material, stretched(1e-3), duration=0)
    frames = solve(material, stretched(1e-3), duration=duration, start=loaded, increments=increments).frames
    exact = [200 * (1 + 4 * frame.time) ** -0.25 for frame in frames]
    assert_allclose([frame.stress[0, 0] for frame in frames], exact, rtol=0.02)
    assert increments is None or len(frames) == 3


def test_a_table_may_come_from_nominal_values(solve):
    e, s = np.array([(250 / E, 250), (0.02, 330)]).T
    table = np.column_stack([np.log1p(e) - s * (1 + e) / E, s * (1 + e)])
    result = solve(fem.Plastic(E, NU, table[0, 1], table), stretched(np.log1p(e[1])))
    assert_allclose(result.stress[:, 0], table[1, 1], rtol=1e-6)


def test_a_bar_creeps_under_a_growing_load_with_the_default_increments(solve):
    result = solve(fem.Creep(fem.Elastic(E, NU), 1e-15, 5), pulled(100), duration=600)
    assert result.displacement[:, 0].max() == pytest.approx(100 / E + 1e-5 * 600 / 6, rel=0.01)


@pytest.mark.slow
def test_each_cell_has_its_own_axes_at_any_temperature(solve):
    def material_at(T):
        axes = np.array([[(1, 0, 0), (0, 1, 0)], [(0, 1, 0), (0, 0, 1)]])
        young = (2e5 - 100 * T, 1e5, 1e5)
        return fem.Orthotropic(young, (0, 0, 0), [4e4] * 3, expansion=(1e-8 * T, 0, 0), axes=axes)

    result = solve(fem.ByTemperature(material_at, [0, 1000]), pulled(100), fem.ThermalStrain(500))
    middle = result.displacement[result.mesh.nodes(x=0.5), 0].mean()
    assert middle == pytest.approx(0.5 * (100 / 1.5e5 + 1e-8 * 500**2), rel=1e-4)


def widened_cylinder(kind, device, cells=12):
    """The pressures in a quarter of a long pipe with the radii 1 and 2, at 20 and at 40 times the strain at yield."""
    block = box_of(kind, (4, cells, 1)[: 2 if kind.startswith(("quad", "tri")) else 3])
    radius, angle = 1 + block.points[:, 0], np.pi / 2 * block.points[:, 1]
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), block.points[:, 2:]])
    mesh = fem.Mesh(points, block.cells)
    bore = np.flatnonzero(radius < 1 + 1e-9)
    material = fem.Plastic(E, NU, YIELD)
    held = [fem.Fixed(np.flatnonzero(angle < 1e-9), y=0), fem.Fixed(np.flatnonzero(angle > np.pi / 2 - 1e-9), x=0)]
    if mesh.dimension == 2:
        material = fem.PlaneStrain(material)
    else:
        held.append(fem.Fixed(np.flatnonzero(points[:, 2] % 1 == 0), z=0))
    result = None
    for u in 20 * YIELD / E, 40 * YIELD / E:
        x, y = u * points[bore, :2].T.round(12)
        result = fem.solve(
            mesh, material, [*held, fem.Fixed(bore, x=x, y=y)], nlgeom=False, start=result, device=device
        )
        yield np.sum(result.reaction[bore, :2] * points[bore, :2]) / (np.pi / 2)


@pytest.mark.parametrize("kind", ["hex8", pytest.param("tet10", marks=pytest.mark.slow)])
def test_a_thick_cylinder_levels_off_at_its_limit_pressure(device, kind):
    first, second = widened_cylinder(kind, device)
    assert second == pytest.approx(2 / np.sqrt(3) * YIELD * np.log(2), rel=0.005)
    assert second == pytest.approx(first, rel=0.001)
