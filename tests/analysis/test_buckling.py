"""Buckling, and modes about a preloaded state: against closed forms and a dense solver."""

import pickle

import numpy as np
import pytest
from scipy import linalg, optimize

import numba_fem as fem
from element_meshes import box_of
from numba_fem.analysis import perturbation
from numba_fem.analysis.driver import Setup, SolverOptions, StepDriver
from reference import elements
from samples import CLAMP, assert_close, scrambled

YOUNG, DENSITY, WIDTH = 210e9, 7850, 0.01
STEEL = fem.Elastic(YOUNG, 0, density=DENSITY, expansion=1e-5)
BENDING = YOUNG * WIDTH**4 / 12
EULER = np.pi**2 * BENDING / 4  # of a cantilever of length 1
COLUMN = fem.box((32, 1, 1), (1, WIDTH, WIDTH))
slow = pytest.mark.slow


def push(force=EULER):
    return fem.Force("xmax", (-force, 0, 0))


def dense_factors(mesh, material, conditions, formulation):
    """All of them, for a mesh that is clamped at its first cell."""
    solid = elements.Solid(mesh.points, mesh.cells, material.young, material.poisson, formulation)
    u = fem.solve(mesh, material, conditions, formulation=formulation, nlgeom=False).displacement
    free = np.flatnonzero(np.repeat(~np.isin(np.arange(mesh.node_count), mesh.cells[0]), 3))
    matrices = solid.stress_stiffness(solid.stress(u, np.zeros(mesh.cells.shape))), solid.stiffness()
    return -1 / linalg.eigvalsh(*(matrix[free][:, free].toarray() for matrix in matrices))


@pytest.mark.parametrize("method", ["direct", "algebraic"])
def test_a_general_mesh_against_a_dense_solver(device, method):
    mesh = scrambled((8, 3, 2))
    material = fem.Elastic(np.linspace(1, 3, 48), np.linspace(-0.2, 0.45, 48))
    formulation = np.resize(["incompatible", "full", "incompatible"], 48)
    conditions = [fem.Fixed(mesh.cells[0]), fem.Force(mesh.cells[-1], (1, 2, -3))]
    found = fem.buckling(mesh, material, conditions, 6, formulation=formulation, preconditioner=method, device=device)
    factors = dense_factors(mesh, material, conditions, formulation)
    assert factors.min() < 0
    assert_close(found.factors, np.sort(factors[factors > 0])[:6], 1e-7)


@pytest.mark.parametrize("load", [1e-9, 1, 1e9])
def test_a_square_column_has_each_of_eulers_loads_twice_whatever_the_reference_load(device, load):
    found = fem.buckling(COLUMN, STEEL, [CLAMP, push(load * EULER)], 4, device=device)
    assert found.factors * load == pytest.approx([1, 1, 9, 9], rel=2e-3)
    across = np.linalg.norm(found.shapes[0, :, 1:], axis=1)
    assert_close(across / across.max(), 1 - np.cos(np.pi / 2 * COLUMN.points[:, 0]), 1e-3)
    assert found.shapes.max(axis=(1, 2)).tolist() == [1, 1, 1, 1]


def test_eight_default_cells_give_eulers_load_in_any_units():
    for length, young in (1e-6, 1e-3), (1e3, 1e12):
        column = fem.box((8, 1, 1), np.multiply((1, WIDTH, WIDTH), length))
        found = fem.buckling(column, fem.Elastic(young, 0), [CLAMP, push(EULER * young / YOUNG * length**2)], 1)
        assert found.factors[0] == pytest.approx(1, rel=4e-3)


def test_heat_and_a_prescribed_displacement_buckle_a_clamped_column(device):
    strain = 16 * EULER / (YOUNG * WIDTH**2)
    for loads in [fem.Fixed("xmax", x=-strain, y=0, z=0)], [fem.Fixed("xmax"), fem.ThermalStrain(strain / 1e-5)]:
        found = fem.buckling(fem.box((64, 1, 1), (1, WIDTH, WIDTH)), STEEL, [CLAMP, *loads], 1, device=device)
        assert found.factors[0] == pytest.approx(1, rel=3e-3)


def test_a_column_under_its_own_weight():
    found = fem.buckling(COLUMN, STEEL, [CLAMP, fem.Gravity((-1, 0, 0))], 1)
    assert found.factors[0] == pytest.approx(7.837 * BENDING / (DENSITY * WIDTH**2), rel=2e-3)


def test_a_roller_and_equations_guide_the_end():
    end = COLUMN.nodes(x=1)
    level = [fem.Equation([(node, "x", 1), (end[0], "x", -1)]) for node in end[1:]]
    found = fem.buckling(COLUMN, STEEL, [CLAMP, fem.Roller("zmin", (0, 0, 1)), *level, push()], 1)
    assert found.factors[0] == pytest.approx(4, rel=2e-3)


@pytest.mark.parametrize("method", ["direct", "geometric"])
def test_a_simply_supported_plate(device, method):
    plate = fem.box((24, 24, 1), (1, 1, 0.004))
    edges = [fem.Fixed(side, z=0) for side in ("ymin", "ymax", "xmax")]
    held = [*edges, fem.Fixed(plate.nodes(x=0, y=0), y=0), fem.Fixed("xmin", z=0), fem.Fixed(plate.nodes(x=0.5), x=0)]
    stress = 4 * np.pi**2 * YOUNG * 0.004**2 / 12 / (1 - 0.3**2)
    loads = [fem.Traction("xmin", (stress, 0, 0)), fem.Traction("xmax", (-stress, 0, 0))]
    found = fem.buckling(
        plate, fem.Elastic(YOUNG, 0.3), held + loads, 1, preconditioner=method, dtype="float32", device=device
    )
    assert found.factors[0] == pytest.approx(1, rel=1e-2)


@pytest.mark.parametrize("pull", [10, 1e3, 1e6])
def test_tension_elsewhere_hides_no_factor(device, pull):
    """A second column, in tension, has negative factors that are `pull` times nearer to zero."""
    mesh = fem.join(COLUMN, COLUMN.mapped(lambda points: points + [0, 1, 0]))
    tips = mesh.nodes(x=1)
    loads = [fem.Force(tips[:4], (-EULER, 0, 0)), fem.Force(tips[4:], (pull * EULER, 0, 0))]
    found = fem.buckling(mesh, STEEL, [fem.Fixed(mesh.nodes(x=0)), *loads], 3, device=device)
    assert found.factors == pytest.approx([1, 1, 9], rel=2e-3)
    assert found.iterations < 60
    assert ("mostly tension" in repr(found)) == (pull > 10)


def test_loads_that_cannot_buckle_the_model_are_refused():
    with pytest.raises(fem.InputError, match=r"cannot buckle the model.*tension"):
        fem.buckling(fem.box((6, 2, 2), (3, 1, 1)), fem.Elastic(YOUNG, 0.3), [CLAMP, push(-1)])
    free_to_grow = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0), fem.ThermalStrain(10)]
    for conditions in [CLAMP], free_to_grow:
        with pytest.raises(fem.InputError, match="cause no stress"):
            fem.buckling(COLUMN, STEEL, conditions)


def test_a_model_with_fewer_factors_says_so():
    with pytest.warns(UserWarning, match=r"only \d+ buckling factors, not 50"):
        found = fem.buckling(fem.box((1, 1, 1)), STEEL, [CLAMP, push()], 50)
    assert 0 < len(found.factors) == len(found.shapes) <= 12


def test_bad_input_names_its_cause():
    with pytest.raises(fem.InputError, match="count must be a positive integer"):
        fem.buckling(COLUMN, STEEL, [CLAMP, push()], 0)
    with pytest.raises(fem.InputError, match="needs a material that has a stress"):
        fem.buckling(COLUMN, fem.Conductive(1), [fem.Temperature("xmin", 0)])
    with pytest.raises(fem.InputError, match="start must be the result of a solve"):
        fem.buckling(COLUMN, STEEL, [CLAMP, push()], start=1)
    start = fem.solve(COLUMN, STEEL, [CLAMP, push(1)])
    with pytest.raises(fem.InputError, match="another mesh"):
        fem.modes(fem.box((2, 1, 1)), STEEL, [CLAMP], start=start)
    with pytest.raises(fem.InputError, match="supports of start carry load"):
        fem.modes(COLUMN, STEEL, start=start)
    with pytest.raises(fem.InputError, match="pass the result as start="):
        fem.modes(COLUMN, STEEL, [CLAMP, push(2)], start=start)


def test_the_result_prints_saves_and_pickles(tmp_path):
    found = fem.buckling(COLUMN, STEEL, [CLAMP, push(EULER / 2)], 2)
    assert repr(found).startswith("Buckling: 132 nodes") and "factors: 2.000" in repr(found)
    found.save(tmp_path / "shapes.vtu")
    assert f"mode_2 (factor {found.factors[1]:.6g})" in (tmp_path / "shapes.vtu").read_text(errors="ignore")
    copy = pickle.loads(pickle.dumps(found))
    assert np.array_equal(copy.shapes, found.shapes) and not copy.factors.flags.writeable
    assert found.gather() is found


@pytest.mark.parametrize(
    ("kind", "formulation", "cells"),
    [
        ("quad4", "auto", (20, 1)),
        pytest.param("tri3", "auto", (20, 1), marks=slow),
        pytest.param("tet10", "auto", (20, 1, 1), marks=slow),
        pytest.param("hex20", "reduced", (10, 2, 2), marks=slow),
        pytest.param("hex8", "reduced", (200, 4, 4), marks=slow),
    ],
)
def test_other_cells(device, kind, formulation, cells):
    dimension = len(cells)
    mesh = box_of(kind, cells, (1, 0.02, 0.02)[:dimension])
    material = STEEL if dimension == 3 else fem.PlaneStress(STEEL, 0.02)
    conditions = [fem.Fixed(mesh.nodes(x=0)), fem.Force(mesh.faces(x=1), (-16 * EULER, 0, 0)[:dimension])]
    found = fem.buckling(mesh, material, conditions, 1, formulation=formulation, device=device)
    wanted = pytest.approx(15 / 16, rel=3e-2) if kind == "hex8" else pytest.approx(1, rel=2e-3)  # four points across
    assert found.factors[0] == wanted


def arc(cells, turn, thickness):
    def polar(points):
        radii, angles = 1 + points[:, 0] - thickness / 2, turn * points[:, 1] + np.pi / 2 - turn
        return np.column_stack([np.abs(radii * np.cos(angles)), radii * np.sin(angles)])

    return fem.rectangle((1, cells), (thickness, 1)).mapped(polar)


def test_a_ring_buckles_under_a_pressure_that_follows_it(device):
    held = [fem.Fixed("ymin", y=0), fem.Fixed("ymax", x=0)]
    unit = fem.Pressure("xmax", YOUNG * 0.01**3 / 12)
    found = fem.buckling(arc(100, np.pi / 2, 0.01), fem.PlaneStress(STEEL, 0.3), [*held, unit], 2, device=device)
    assert found.factors == pytest.approx([3, 15], rel=1e-2)  # n^2 - 1; a pressure of fixed direction gives n^2


def test_calculix_overrates_that_ring_and_the_deck_says_so():
    driver = StepDriver(arc(100, np.pi / 2, 0.01), SolverOptions("auto", device=None, dtype=None, progress=False))
    setup = Setup(fem.PlaneStress(STEEL), "auto", [fem.Fixed("ymin", y=0), fem.Fixed("ymax", x=0)])
    with pytest.warns(match=r"the factor would be 3(\.0\d)? or less, not (3\.9\d|4)"):
        perturbation.run_buckling(driver, setup, [fem.Pressure("xmax", YOUNG * 0.01**3 / 12)], 1, None)


@slow
def test_a_sphere_under_pressure(device):
    sphere = arc(400, np.pi, 0.01)
    classical = fem.Pressure("xmax", 2 * YOUNG * 0.01**2 / np.sqrt(3))
    conditions = [fem.Fixed(sphere.nodes(y=0), y=0), classical]
    assert fem.buckling(sphere, fem.Axisymmetric(STEEL), conditions, 1, device=device).factors[0] == pytest.approx(
        1, rel=2e-2
    )


def test_a_pressure_on_the_free_end_of_a_column_keeps_its_direction():
    conditions = [CLAMP, fem.Pressure("xmax", EULER / WIDTH**2 / 2)]
    found = fem.buckling(COLUMN, STEEL, conditions, 1)
    assert found.factors[0] == pytest.approx(2, rel=1e-3)
    vibrating = fem.modes(COLUMN, STEEL, conditions, 1, start=fem.solve(COLUMN, STEEL, conditions))
    assert vibrating.frequencies[0] == pytest.approx(cantilever_frequency(EULER / 2), rel=1e-3)
    assert "pressure keeps its direction" in repr(found) and "pressure keeps its direction" in repr(vibrating)


def cantilever_frequency(force):
    """The lowest root of the frequency equation of a cantilever that a force of fixed direction compresses."""
    p = force / BENDING

    def determinant(w):
        root = np.sqrt(p * p / 4 + w * w)
        a, b = np.sqrt(root - p / 2), np.sqrt(root + p / 2)
        return 2 * w * w + (2 * w * w + p * p) * np.cosh(a) * np.cos(b) - p * w * np.sinh(a) * np.sin(b)

    return optimize.brentq(determinant, 1e-3, 15) * np.sqrt(BENDING / (DENSITY * WIDTH**2)) / (2 * np.pi)


@pytest.mark.parametrize("method", ["direct", "multigrid"])
@pytest.mark.parametrize("share", [-10, 0.5, 0.98])
def test_a_preload_changes_the_frequency_and_uses_up_the_factor(device, method, share):
    options = {"start": fem.solve(COLUMN, STEEL, [CLAMP, push(share * EULER)]), "preconditioner": method}
    found = fem.modes(COLUMN, STEEL, [CLAMP], 2, device=device, **options)
    assert found.frequencies == pytest.approx(cantilever_frequency(share * EULER), rel=6e-3)
    found = fem.buckling(COLUMN, STEEL, [CLAMP, push()], 1, device=device, **options)
    assert found.factors[0] == pytest.approx(1 - share, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("method", ["direct", "multigrid"])
@pytest.mark.parametrize("share", [1.001, 3, 100])
def test_a_state_beyond_its_buckling_load_is_refused(device, method, share):
    bar = fem.box((24, 3, 2), (1, 0.1, 0.05))
    critical = fem.buckling(bar, STEEL, [CLAMP, push(1)], 1).factors[0]
    start = fem.solve(bar, STEEL, [CLAMP, push(share * critical)], nlgeom=False)
    options = {"start": start, "preconditioner": method, "device": device}
    with pytest.raises(fem.InputError, match=r"not stable.*beyond a buckling load"):
        fem.modes(bar, STEEL, [CLAMP], 2, **options)
    with pytest.raises(fem.InputError, match=r"not stable.*beyond a buckling load"):
        fem.buckling(bar, STEEL, [CLAMP, push(1)], 2, **options)


def test_a_taut_string():
    wire = fem.box((200, 1, 1), (1, 1e-4, 1e-4))
    ends = [CLAMP, fem.Fixed("xmax", x=2e-3, y=0, z=0)]
    found = fem.modes(wire, STEEL, ends, 6, start=fem.solve(wire, STEEL, ends))
    assert found.frequencies == pytest.approx(np.repeat([1, 2, 3], 2) / 2 * np.sqrt(YOUNG * 2e-3 / DENSITY), rel=1e-2)


def test_a_spinning_shaft_softens_until_it_whirls(device):
    at_rest = fem.modes(COLUMN, STEEL, [CLAMP], 1).frequencies[0]
    conditions = [CLAMP, fem.Spin(2 * np.pi * 0.6 * at_rest, axis=(1, 0, 0), origin=(0, WIDTH / 2, WIDTH / 2))]
    found = fem.modes(COLUMN, STEEL, conditions, 1, start=fem.solve(COLUMN, STEEL, conditions), device=device)
    assert found.frequencies[0] == pytest.approx(0.8 * at_rest, rel=1e-3)
    assert fem.buckling(COLUMN, STEEL, conditions, 1, device=device).factors[0] == pytest.approx(0.6**-2, rel=1e-3)


def test_a_free_body_keeps_its_rigid_modes_under_a_thermal_stress():
    bar = fem.box((8, 2, 2), (1, 0.1, 0.1))
    held = [fem.Fixed(bar.nodes(x=0, y=0, z=0)), fem.Fixed(bar.nodes(x=1, y=0, z=0), y=0, z=0)]
    held.append(fem.Fixed(bar.nodes(x=0, y=0.1, z=0), z=0))
    start = fem.solve(bar, STEEL, [*held, fem.ThermalStrain(lambda points: 100 * np.cos(60 * points[:, 1]))])
    found = fem.modes(bar, STEEL, count=7, start=start).frequencies
    assert found[5] < 1e-2 * found[6]
    assert found[6] == pytest.approx(fem.modes(bar, STEEL, count=7).frequencies[6], rel=1e-2)


@pytest.mark.parametrize("nlgeom", [True, pytest.param(False, marks=slow)])
def test_about_a_nonlinear_state(device, nlgeom):
    conditions = [CLAMP, fem.Pressure("xmax", EULER / WIDTH**2 / 2)]
    start = fem.solve(COLUMN, STEEL, conditions, nlgeom=nlgeom, increments=1, device=device)
    found = fem.modes(COLUMN, STEEL, conditions, 1, start=start, device=device)
    assert found.frequencies[0] == pytest.approx(cantilever_frequency(EULER / 2), rel=1e-3)
    found = fem.buckling(COLUMN, STEEL, [CLAMP, push()], 1, start=start, device=device)
    assert found.factors[0] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("method", ["direct", "multigrid"])
def test_a_column_that_has_been_turned_buckles_and_vibrates_as_before(device, method):
    turn = np.array([[np.cos(1), -np.sin(1), 0], [np.sin(1), np.cos(1), 0], [0, 0, 1]])
    moved = (COLUMN.points @ turn.T - COLUMN.points)[COLUMN.nodes(x=0)]
    turned = fem.Fixed(COLUMN.nodes(x=0), x=moved[:, 0], y=moved[:, 1], z=0)
    options = {"start": fem.solve(COLUMN, STEEL, [turned], nlgeom=True), "preconditioner": method, "device": device}
    for load in fem.Force("xmax", -EULER * turn[:, 0]), fem.Pressure("xmax", EULER / WIDTH**2):
        assert fem.buckling(COLUMN, STEEL, [CLAMP, load], 2, **options).factors == pytest.approx([1, 1], rel=1e-3)
    assert fem.modes(COLUMN, STEEL, [CLAMP], 2, **options).frequencies == pytest.approx(
        cantilever_frequency(0), rel=2e-3
    )


@slow
def test_a_yielded_bar_vibrates_elastically(device):
    plastic = fem.Plastic(YOUNG, 0, yield_stress=1e5, hardening=YOUNG / 100, density=DENSITY)
    pulled = [fem.Fixed("xmin", x=0), fem.Roller("ymin", (0, 1, 0)), fem.Fixed("zmin", z=0), push(-EULER)]
    start = fem.solve(COLUMN, plastic, pulled, nlgeom=False, device=device)
    assert start.equivalent_plastic_strain.min() > 1e-3
    found = fem.modes(COLUMN, plastic, [CLAMP], 1, start=start, device=device)
    assert found.frequencies[0] == pytest.approx(cantilever_frequency(-EULER), rel=2e-3)


def test_a_copy_that_has_lost_its_pressure_is_refused():
    start = fem.solve(COLUMN, STEEL, [CLAMP, fem.Pressure("xmax", lambda points: points[:, 0])])
    with pytest.raises(fem.InputError, match="start is a copy"):
        fem.modes(COLUMN, STEEL, [CLAMP], start=pickle.loads(pickle.dumps(start)))


@slow
def test_stretched_rubber_vibrates_with_its_tangent_modulus(device):
    """In uniaxial strain, W = mu / 2 (s^(4/3) + 2 s^(-2/3) - 3) + bulk / 2 (s - 1)^2, and the modulus is W''(s)."""
    bar, stretch, mu, bulk = fem.box((40, 1, 1)), 1.5, 3.0, 2.0
    rubber = fem.MooneyRivlin(mu / 2, 0, bulk, density=1)
    held = [fem.Fixed(np.arange(bar.node_count), y=0, z=0), fem.Fixed("xmin", x=0), fem.Fixed("xmax", x=stretch - 1)]
    options = {"formulation": "full", "device": device}
    found = fem.modes(bar, rubber, held, 1, start=fem.solve(bar, rubber, held, **options), **options)
    modulus = mu / 2 * (4 / 9 * stretch ** (-2 / 3) + 20 / 9 * stretch ** (-8 / 3)) + bulk
    assert found.frequencies[0] == pytest.approx(np.sqrt(modulus) / 2, rel=1e-3)
