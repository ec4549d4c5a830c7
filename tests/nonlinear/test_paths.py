"""Newton's method and its increments: closed forms, unloading, limits, and what a failure leaves."""

import gc
import pickle
import weakref
from itertools import pairwise
from unittest.mock import patch

import meshio
import numpy as np
import pytest
from scipy.integrate import quad, solve_bvp
from scipy.optimize import brentq

import numba_fem as fem
from numba_fem.linalg.multigrid.options import multigrid_options
from numba_fem.solvers.divergence import DIVERGES, Diverged
from numba_fem.solvers.newton import Newton
from samples import assert_close

SOFT = fem.Elastic(1200, 0, density=1, expansion=1e-3)
STRIP = fem.box((20, 1, 1), (10, 0.1, 0.1))
EI = 1200 * 0.1**4 / 12
CUBE = fem.box((2, 2, 2))
SYMMETRY = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]
METAL = fem.Plastic(1000, 0.3, yield_stress=1, hardening=100)


@pytest.fixture
def solve(device):
    return lambda *args, **options: fem.solve(*args, device=device, **options)


@pytest.fixture
def pull(solve):
    def pulled(material, stress, **options):
        conditions = [*SYMMETRY, fem.Traction("xmax", (stress, 0, 0))]
        return solve(CUBE, material, conditions, **{"formulation": "full"} | options)

    return pulled


def elastica(load):
    """The tip of a cantilever under P L^2 / EI = load across it: (x, z) over L."""

    def integral(angle, of):
        def integrand(t):  # theta = angle - t^2 takes the singularity away
            theta = angle - t * t
            return 2 * t * of(theta) / np.sqrt(4 * load * np.cos(angle - t * t / 2) * np.sin(t * t / 2))

        return quad(integrand, 0, np.sqrt(angle))[0]

    angle = brentq(lambda angle: integral(angle, lambda theta: 1) - 1, 1e-3, 1.55)
    return integral(angle, np.cos), integral(angle, np.sin)


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
def test_the_elastica(solve, preconditioner):
    conditions = [fem.Fixed("xmin"), fem.Traction("xmax", (0, 0, 5 * EI))]
    mesh = fem.box((40, 1, 1), (10, 0.1, 0.1))
    result = solve(mesh, SOFT, conditions, nlgeom=True, preconditioner=preconditioner)
    tip = (mesh.points + result.displacement - [0, 0, 0.05])[mesh.nodes(x=10)].mean(axis=0) / 10
    assert tip[::2] == pytest.approx(elastica(5), abs=1e-3)
    assert_close(result.reaction.sum(axis=0), [0, 0, -0.05 * EI], 1e-6)
    assert ("algebraic" in result.solver) == (preconditioner == "multigrid")


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
def test_pressure_follows_the_surface(solve, preconditioner):
    """Its resultant is across the chord of the loaded face, whatever shape that has."""
    mesh = fem.box((12, 1, 2), (6, 1, 1))
    conditions = [fem.Fixed("xmin"), fem.Fixed(mesh.nodes(), y=0), fem.Pressure("zmin", 3)]
    with multigrid_options(dense_limit=30):
        result = solve(mesh, SOFT, conditions, nlgeom=True, preconditioner=preconditioner)
    x, _, z = (mesh.points + result.displacement)[mesh.nodes(x=6, y=0, z=0)[0]]
    assert z > 3
    assert_close(result.reaction.sum(axis=0)[::2], [3 * z, -3 * x], 1e-7)
    assert ("LU" if preconditioner == "auto" else "BiCGStab") in result.solver


def test_a_spinning_bar_gains_force_as_it_stretches(solve):
    """P' + rho omega^2 x = 0 at the present radius x, where P = E s (s^2 - 1) / 2 and s = x'."""
    mesh = fem.box((40, 1, 1), (1, 0.01, 0.01), origin=(0, -0.005, 0))
    conditions = [fem.Fixed("xmin"), fem.Fixed(mesh.nodes(), y=0, z=0), fem.Spin(1200**0.5)]
    result = solve(mesh, SOFT, conditions, nlgeom=True, formulation="full")
    X = np.linspace(0, 1, 20)
    exact = solve_bvp(
        lambda X, y: [y[1], -2 * y[0] / (3 * y[1] ** 2 - 1)], lambda a, b: [a[0], b[1] - 1], X, [X, X**0], tol=1e-7
    )
    assert result.displacement[:, 0].max() == pytest.approx(exact.sol(1)[0] - 1, rel=1e-3)


def test_newton_converges_quadratically(solve):
    conditions = [fem.Fixed("xmin"), fem.Fixed("xmax", x=0.5, y=0.3)]
    history = solve(CUBE, fem.NeoHookean(10, 0.3), conditions, 1e-13, increments=1, formulation="full").history
    near = [(now, then) for now, then in pairwise(history) if now < 0.1 and then > 1e-14]
    assert len(near) >= 2
    assert all(then < 3 * now**2 for now, then in near)


def test_the_two_cubes_of_the_benchmarks(solve):
    """The reactions are torch-fem 0.14's."""

    def energy(F, p):
        log_J = fem.tensor.log(fem.tensor.det(F))
        return p[0] / 2 * (fem.tensor.trace(F.T @ F) - 3) - p[0] * log_J + p[1] / 2 * log_J**2

    mesh = fem.box((12, 12, 12))
    rubber = fem.Hyperelastic(energy, [1000 / 2.6, 300 / 0.52])
    for material, motion, count, wanted in (rubber, 0.5, 5, 388.9884555), (METAL, 0.005, 10, 1.446710799):
        conditions = [fem.Fixed("xmin"), fem.Fixed("xmax", x=motion)]
        result = solve(mesh, material, conditions, nlgeom=material is rubber, increments=count, formulation="full")
        assert result.reaction[mesh.nodes(x=1), 0].sum() == pytest.approx(wanted, rel=1e-7)
        assert "multigrid" in result.solver


def test_frames_are_the_increments_that_were_asked_for(pull):
    result = pull(METAL, 2, nlgeom=False, increments=[0.25, 0.75, 1], duration=8)
    assert [frame.time for frame in result.frames] == [2, 6, 8]
    assert [frame.stress[0, 0] for frame in result.frames] == pytest.approx([0.5, 1.5, 2])
    assert [frame.equivalent_plastic_strain[0] for frame in result.frames] == pytest.approx([0, 0.005, 0.01])
    assert result.plastic_strain[0] == pytest.approx([0.01, -0.005, -0.005, 0, 0, 0])
    assert result.strain[0, 0] == pytest.approx(0.012)
    assert result.frames[-1] is result
    assert len(pull(METAL, 2, nlgeom=False, frames=False).frames) == 1


def test_a_start_stays_as_it_is_and_its_loads_fade(pull):
    loaded = pull(METAL, 2, nlgeom=False)
    further = pull(METAL, 3, start=loaded)
    unloaded = pull(METAL, 0, start=loaded, increments=2)
    assert further.displacement.max() == pytest.approx(0.023)
    assert [frame.displacement.max() for frame in unloaded.frames] == pytest.approx([0.011, 0.01])
    assert loaded.stress[:, 0] == pytest.approx(2)
    assert unloaded.time == 2


def test_a_released_support_lets_go_gradually_and_a_new_one_starts_where_the_body_is(solve):
    options = {"formulation": "full", "nlgeom": False, "increments": 2}
    held = solve(CUBE, METAL, [*SYMMETRY, fem.Fixed("xmax", x=0.012)], **options)
    released = solve(CUBE, METAL, SYMMETRY, start=held, **options)
    assert [frame.stress[0, 0] for frame in released.frames] == pytest.approx([1, 0], abs=1e-7)
    pushed = solve(CUBE, METAL, [*SYMMETRY, fem.Roller("xmax", (1, 0, 0), 0.009)], start=released, **options)
    assert [frame.stress[0, 0] for frame in pushed.frames] == pytest.approx([-0.5, -1], abs=1e-7)


def test_a_solve_goes_on_from_a_linear_result_and_from_small_strain(solve, pull):
    conditions = [*SYMMETRY, fem.ThermalStrain(10), fem.Traction("xmax", (6, 0, 0))]
    linear = solve(CUBE, SOFT, conditions, nlgeom=False)
    back = solve(CUBE, SOFT, SYMMETRY, start=linear, increments=2, formulation="full")
    assert_close(back.frames[0].displacement, linear.displacement / 2, 1e-7)

    finite = pull(METAL, 0, nlgeom=True, start=pull(METAL, 2, nlgeom=False))
    assert finite.displacement.max() == pytest.approx(0.01, rel=0.011)  # the two theories differ by its square


def test_a_load_past_the_limit_gives_the_load_that_was_reached(pull):
    with pytest.raises(fem.ConvergenceError, match=r"beyond (49.99\d*|50)% of the load.*node \d+ at \(1, ") as caught:
        pull(fem.Plastic(1000, 0.3, yield_stress=1), 2, nlgeom=False)
    last = caught.value.result
    assert last.stress[:, 0] == pytest.approx(1, rel=1e-3)
    assert last.load_factor == pytest.approx(0.5, rel=1e-3)
    assert pull(METAL, 0, start=last).displacement == pytest.approx(0, abs=1e-9)


def test_an_inverted_cell_is_named(solve):
    mesh = fem.box((1, 1, 1))
    with pytest.raises(fem.ConvergenceError, match=r"cell 0 at \(0.5, 0.5, 0.5\) turns inside out") as caught:
        solve(mesh, SOFT, [fem.Fixed("xmin"), fem.Fixed("xmax", x=-2, y=0, z=0)], nlgeom=True, formulation="full")
    assert caught.value.result.load_factor == pytest.approx(0.5, abs=1e-3)


def test_a_law_that_gives_nan_is_named(solve):
    def energy(F, p):
        return -p[0] * fem.tensor.log(3.5 - fem.tensor.trace(F.T @ F)) - 4 * p[0] * fem.tensor.log(fem.tensor.det(F))

    def limited(F, p):
        return energy(F, p) + fem.tensor.sqrt(1.1 - F[0, 0]) * 1e-12

    conditions = [fem.Fixed("xmin"), fem.Fixed("xmax", x=0.2, y=0, z=0)]
    with pytest.raises(fem.ConvergenceError, match=r"cell 0 .* not finite") as caught:
        solve(fem.box((1, 1, 1)), fem.Hyperelastic(limited, [1.0]), conditions, formulation="full")
    assert caught.value.result.load_factor == pytest.approx(0.5, abs=1e-3)


def test_ctrl_c_keeps_what_was_reached(pull):
    solve_increment = Newton.solve

    def until_interrupted(newton, loads_at, time, *args, **options):
        found = solve_increment(newton, loads_at, time, *args, **options)
        if time > 0.8:
            raise KeyboardInterrupt
        return found

    with patch.object(Newton, "solve", until_interrupted), pytest.raises(fem.ConvergenceError, match="75%") as caught:
        pull(METAL, 2, nlgeom=False, increments=4)
    assert isinstance(caught.value, KeyboardInterrupt)
    assert len(caught.value.result.frames) == 3
    assert pull(METAL, 0, start=caught.value.result).displacement.max() == pytest.approx(0.005)


def test_a_failed_increment_leaves_no_trace(pull):
    solve_increment, tried = Newton.solve, []

    def failing_once(newton, loads_at, time, *args):
        tried.append(time)
        if len(tried) == 1:
            solve_increment(newton, loads_at, 5.0, *args)  # far into the plastic range
            raise Diverged(DIVERGES)
        return solve_increment(newton, loads_at, time, *args)

    with patch.object(Newton, "solve", failing_once):
        result = pull(METAL, 0.9, nlgeom=False, increments=1)
    assert tried[:2] == [1, 0.25]
    assert result.equivalent_plastic_strain.max() == 0
    assert len(result.frames) == 1


@pytest.mark.slow
def test_a_lack_of_memory_on_the_way_loses_nothing(solve):
    conditions = [fem.Fixed("xmin"), fem.Traction("xmax", (0, 0, 2 * EI))]
    wanted = solve(STRIP, SOFT, conditions, nlgeom=True).displacement
    with patch("numba_fem.solvers.tangent.LinearSolver", side_effect=MemoryError) as refreshing:
        result = solve(STRIP, SOFT, conditions, nlgeom=True, preconditioner="multigrid", max_iterations=5000)
    assert refreshing.call_count == 1
    assert_close(result.displacement, wanted, 1e-6)

    full = patch("numba_fem.analysis.nonlinear.path.make_room", side_effect=[None, MemoryError])
    with full, pytest.raises(fem.ConvergenceError, match="stopped at 10% of the load: MemoryError") as caught:
        solve(STRIP, SOFT, conditions, nlgeom=True)
    assert caught.value.result.load_factor == 0.1


@pytest.mark.parametrize("options", [{"dtype": "float32", "preconditioner": "multigrid"}, {"preconditioner": "jacobi"}])
def test_the_options_of_a_linear_solve_serve(pull, options):
    assert pull(METAL, 2, nlgeom=False, **options).displacement.max() == pytest.approx(0.012)


def test_the_default_increments_follow_a_path_that_turns(solve):
    """Tension, and then shear."""
    mesh, metal = fem.box((1, 1, 1)), fem.Plastic(1000, 0.3, yield_stress=1)
    options = {"formulation": "full", "nlgeom": False}

    def strained(shear):
        return fem.Fixed(mesh.nodes(), x=lambda p: 0.01 * p[:, 0] + shear * p[:, 1], y=0, z=0)

    start = solve(mesh, metal, strained(0), **options)
    stresses = [
        solve(mesh, metal, strained(0.004), start=start, increments=n, **options).stress[0, 3] for n in (1, None)
    ]
    exact = np.tanh(1000 / 2.6 * 0.004 * 3**0.5) / 3**0.5
    assert stresses[1] == pytest.approx(exact, rel=0.01)
    assert stresses[0] != pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
def test_arc_length_follows_a_snap_through(solve, preconditioner):
    bar = fem.box((1, 1, 1), (10, 1, 1))
    mesh = bar.mapped(lambda points: points + points[:, :1] * [0, 0, 0.1])
    apex = bar.nodes(x=10, z=0)
    supports = [fem.Fixed(bar.nodes(x=0, z=0)), fem.Fixed(bar.nodes(), y=0), fem.Fixed(apex, x=0)]
    limit = 1200 * 10 / 101**2 / 27**0.5  # of F = E V w (h^2 - w^2) / (2 L^4), at the height w
    conditions = [*supports, fem.Force(apex, (0, 0, -3 * limit))]
    options = {"nlgeom": True, "formulation": "full", "preconditioner": preconditioner}

    frames = solve(mesh, SOFT, conditions, arc_length=True, **options).frames
    heights = np.array([1 + frame.displacement[apex[0], 2] for frame in frames])
    forces = np.array([3 * limit * frame.load_factor for frame in frames])
    shape = heights * (1 - heights**2)
    assert_close(forces, shape * forces[0] / shape[0], 5e-3)
    assert forces.min() < -0.2 * limit
    assert frames[-1].load_factor == 1
    assert heights[-1] < -1

    with pytest.raises(fem.ConvergenceError, match="arc_length=True") as caught:
        solve(mesh, SOFT, conditions, **options)
    assert caught.value.result.load_factor == pytest.approx(forces[0] / shape[0] * 2 / 27**0.5 / (3 * limit), rel=5e-3)


def test_an_arc_that_is_lost_beyond_a_peak_gives_that_peak(solve):
    softening = fem.Plastic(1000, 0.3, yield_stress=1, hardening=[(0, 1), (0.002, 0)])
    cell = fem.box((1, 1, 1))
    with pytest.raises(fem.ConvergenceError, match=r"the load has peaked at (49\.9\d*|50)%"):
        solve(cell, softening, [*SYMMETRY, fem.Traction("xmax", (2, 0, 0))], nlgeom=False, arc_length=True)


def test_a_column_with_an_imperfection_buckles_to_its_side(solve):
    """Beyond Euler's load, a tip angle of 60 degrees takes 1.1517 times that, and a sway of 0.5932 L."""
    load = 1.1517 * np.pi**2 * EI / 400 / 0.01
    conditions = [fem.Fixed("xmin"), fem.Fixed(STRIP.nodes(), y=0), fem.Traction("xmax", (-load, 0, 1e-3 * load))]
    result = solve(STRIP, SOFT, conditions, nlgeom=True)
    assert result.displacement[STRIP.nodes(x=10), 2].mean() == pytest.approx(5.932, rel=0.01)


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
def test_a_perfect_column_says_that_it_is_unstable(solve, preconditioner):
    conditions = [fem.Fixed("xmin"), fem.Traction("xmax", (-2 * np.pi**2 * EI / 400 / 0.01, 0, 0))]
    with pytest.warns(UserWarning, match="unstable"):
        result = solve(STRIP, SOFT, conditions, nlgeom=True, preconditioner=preconditioner)
    assert abs(result.displacement[:, 2]).max() < 1e-3


@pytest.mark.parametrize(
    ("length", "modulus", "strain"), [(1e-6, 1e11, 1e-2), (1e3, 1e-4, 1e-2), (1, 1, 1e-11), (1, 1, 0)]
)
def test_units_and_tiny_loads_do_not_matter(solve, length, modulus, strain):
    mesh = fem.box((2, 2, 2), (length,) * 3)
    conditions = [*SYMMETRY, fem.Traction("xmax", (modulus * (1 + strain) * (strain + strain**2 / 2), 0, 0))]
    result = solve(mesh, fem.Elastic(modulus, 0), conditions, nlgeom=True, formulation="full")
    assert result.displacement[:, 0].max() == pytest.approx(strain * length, rel=1e-6, abs=0)


def test_a_body_that_is_only_turned_or_warmed_has_no_stress(solve):
    turn = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    held = fem.Fixed("xmin", x=lambda p: -p[:, 1], y=lambda p: -p[:, 1], z=0)
    turned = solve(CUBE, SOFT, [held], nlgeom=True, formulation="full")
    assert_close(CUBE.points + turned.displacement, CUBE.points @ turn.T, 1e-9)
    warmed = solve(CUBE, SOFT, [*SYMMETRY, fem.ThermalStrain(320, reference=20)], nlgeom=True, formulation="full")
    assert_close(warmed.displacement, 0.3 * CUBE.points, 1e-9)
    assert abs(turned.stress).max() + abs(warmed.stress).max() < 1e-6


def test_an_image_with_voids_and_two_metals(solve):
    """The metals are alike at rest, and yet no stress is averaged between them."""
    image = np.ones((2, 3, 2), int)
    image[:, 1], image[:, 2] = 2, 0
    mesh = fem.voxels(image)
    metals = {1: fem.Plastic(1000, 0, yield_stress=1), 2: fem.Plastic(1000, 0, yield_stress=2)}
    conditions = [fem.Fixed(mesh.nodes(x=0), x=0), fem.Fixed(mesh.nodes(y=0), y=0), fem.Fixed(mesh.nodes(z=0), z=0)]
    conditions.append(fem.Fixed(mesh.nodes(x=2), x=0.2))
    result = solve(mesh, metals, conditions, nlgeom=False, formulation="full", preconditioner="multigrid")
    assert result.von_mises[mesh.nodes(y=0)] == pytest.approx(1, rel=1e-3)
    assert result.von_mises[mesh.nodes(y=1)] == pytest.approx(2, rel=1e-3)


def test_a_result_is_saved_and_pickled_with_its_strains(pull, tmp_path):
    result = pull(METAL, 2, nlgeom=False, increments=2)
    result.save(tmp_path / "pulled.vtu")
    assert meshio.read(tmp_path / "pulled.vtu").point_data["equivalent_plastic_strain"] == pytest.approx(0.01)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.frames[0].stress[0, 0] == pytest.approx(1)
    assert pull(METAL, 0, start=copy).displacement.max() == pytest.approx(0.01)
    assert "2 increments" in repr(copy)


def test_the_tangent_is_freed_without_the_garbage_collector(pull):
    made = []
    start = Newton.__init__

    def noting(newton, *args):
        start(newton, *args)
        made.append(weakref.ref(newton.form))

    pull(METAL, 2, nlgeom=False)
    gc.disable()
    try:
        with patch.object(Newton, "__init__", noting):
            result = pull(METAL, 2, nlgeom=False)
        assert made[0]() is None
        assert result.frames
    finally:
        gc.enable()


def test_progress_is_shown(pull, capsys):
    with patch.multiple("numba_fem.runtime.progress", DELAY=0, INTERVAL=1e-3):
        pull(METAL, 2, nlgeom=False, increments=30, progress=True)
    assert "% of the load, iteration" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increments": 0}, "increments must be a positive integer"),
        ({"increments": 2.5}, "increments must be"),
        ({"increments": [0.5, 1, 0]}, "To unload, solve again with start="),
        ({"increments": 10**9}, "at most 100,000"),
        ({"increments": [1], "arc_length": True}, "give increments as a number"),
        ({"nlgeom": "yes"}, "nlgeom must be True or False"),
        ({"duration": -1}, "duration must be"),
        ({"start": "last"}, "start must be the result of an earlier solve"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(fem.InputError, match=message):
        fem.solve(CUBE, METAL, SYMMETRY, **options)


def test_what_cannot_be_done_is_refused(pull):
    yielded = pull(METAL, 2, nlgeom=False)
    for call, message in [
        (lambda: pull(SOFT, 0, start=yielded), "a history that this model cannot take over"),
        (lambda: fem.solve(fem.box((1, 1, 1)), METAL, SYMMETRY, start=yielded), "another mesh"),
        (lambda: fem.solve(CUBE, fem.Conductive(1), fem.Temperature("xmin", 1), nlgeom=True), "are for solids"),
        (lambda: fem.assemble(CUBE, METAL), "this call is linear, and Plastic is not"),
        (lambda: fem.homogenize(CUBE, METAL), "this call is linear"),
        (lambda: pull(fem.ByTemperature(lambda T: fem.Elastic(T, 0), [1, 2]), 1), "add ThermalStrain"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call()
