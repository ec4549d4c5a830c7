"""`optimize` beyond grids and compliance. benchmarks/design_checks.py has more types of cell and of support."""

import pickle
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest

import numba_fem as fem
from design_slopes import assert_slopes_match_differences, squares
from element_meshes import box_of
from numba_fem.analysis.design import systems
from numba_fem.analysis.design.crumbs import without_crumbs
from numba_fem.analysis.design.mma import Function, MovingAsymptotes, Stride
from numba_fem.analysis.design.smoothing import Diffusion
from numba_fem.cli import main
from numba_fem.linalg.multigrid import algebraic
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime import get_device
from numba_fem.solvers import switching
from numba_fem.solvers.method import ALGEBRAIC
from samples import assert_close

CPU = get_device("cpu")


def sheet(young=70, **properties):
    return fem.PlaneStress(fem.Elastic(young, 0.3, density=properties.pop("density", 0.2)), **properties)


def graded(cells=(16, 8), scale=1.0):
    """Triangles on 2 x 1, six times as long at one end as at the other."""
    mesh = box_of("tri3", cells, (2, 1), shift=0.2)
    return mesh.mapped(lambda p: scale * np.column_stack([p[:, 0] * (0.6 + 0.7 * p[:, 0]) / 2, p[:, 1]]))


MESH = graded()
CLAMP, END = fem.Fixed(MESH.nodes(x=0)), MESH.faces(lambda p: (p[:, 0] > 1.99) & (abs(p[:, 1] - 0.5) < 0.13))
DOWN = fem.Traction(END, (0, -4))


def smoothed(mesh, values, radius=2, length=0):
    out = np.empty(mesh.cell_count)
    Diffusion(CPU, mesh, radius, length).apply(values.astype(float), out)
    return out


def test_mma_finds_the_optimum_of_svanbergs_cantilever(device):
    """Minimise the sum of x with sum(c / x^3) <= 1. Then x is proportional to c^(1/4). Here x is in units of 10."""
    on, c = get_device(device), np.array([61.0, 37, 19, 7, 1, 0])
    method = MovingAsymptotes(VectorSpace(on, 6, np.dtype("f8")), on.upload(np.append(np.full(5, 0.2), 0)))
    x, state = np.full(6, 0.5), None
    for _ in range(40):
        functions = [
            Function(x.sum(), on.upload(np.ones(6))),
            Function(np.sum(c / (10 * x) ** 3) - 1, on.upload(-30 * c / (10 * x) ** 4)),
            Function(x[0] - 0.9, on.upload(np.eye(6)[0])),
        ]
        x, state = method.step(on.upload(x), functions, state, Stride(0.3, 1, 0.2, 0.5))
        x = on.download(x)
    assert_close(10 * x, [*(c[:5] ** 0.25 * np.sum(c**0.25) ** (1 / 3)), 5], 2e-3)
    assert (10 * x[:5].sum() * 0.0624, method.multipliers[1]) == pytest.approx((1.340, 0), abs=1e-3)


def test_a_bar_of_least_volume_is_fully_stressed():
    """Two cells in a row carry the forces 2 and 1. With no penalty, force / sqrt(density) is at the limit in each."""
    bar = fem.rectangle((2, 1), (2, 1))
    conditions = [fem.Fixed("xmin"), fem.Force(bar.nodes(x=1), (1, 0)), fem.Force("xmax", (1, 0))]
    plain = fem.PlaneStress(fem.Elastic(1, 0))
    design = fem.optimize(bar, plain, conditions, stress_limit=2.5, penalty=1, radius=1, tolerance=1e-4)
    assert design.peak_stress == pytest.approx(0.99 * 2.5, rel=1e-3)
    assert design.density == pytest.approx([(2 / 2.475) ** 2, (1 / 2.475) ** 2], rel=0.15)


def test_the_filter_keeps_the_volume_and_stays_on_its_side_of_a_slit():
    upper = MESH.mapped(lambda p: p + [0, 1 + 1e-3])
    both = fem.join(MESH, upper)
    is_lower = np.arange(both.cell_count) < MESH.cell_count
    assert_close(smoothed(both, is_lower, length=0.5), is_lower, 1e-13)
    values = np.random.default_rng(0).random(MESH.cell_count)
    assert smoothed(MESH, values, 3) @ MESH.cell_volumes == pytest.approx(values @ MESH.cell_volumes, rel=1e-13)
    assert_close(smoothed(MESH, values, 1), values, 1e-15)


@pytest.mark.parametrize("x", [0.5, 1.5])
def test_a_filter_length_spreads_as_a_cone_does_among_small_cells_and_large(x):
    mesh = graded((64, 32))
    distances = np.linalg.norm(mesh.cell_centers - [x, 0.5], axis=1)
    weights = smoothed(mesh, distances == distances.min(), length=0.25) * mesh.cell_volumes
    assert weights @ distances**2 / weights.sum() == pytest.approx(0.3 * 0.25**2, rel=0.15)


def test_a_graded_mesh_gets_its_volume_and_the_compliance_of_a_solve_in_any_units(device):
    thickness = 1 + MESH.cell_centers[:, 1]
    design = fem.optimize(MESH, sheet(thickness=thickness), [CLAMP, DOWN], 0.4, steps=12, device=device)
    assert np.average(design.density, weights=MESH.cell_volumes * thickness) == pytest.approx(0.4)
    solved = fem.solve(
        MESH, sheet(70 * (1e-9 + design.density**3), thickness=thickness), [CLAMP, DOWN], formulation="full"
    )
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-6)
    assert design.compliance < 0.4 * design.history[0]

    tiny = graded(scale=1e-3)
    in_metres = fem.optimize(tiny, sheet(7e10, thickness=1e-3 * thickness), [CLAMP, DOWN], 0.4, steps=12, device=device)
    assert_close(in_metres.density, design.density, 1e-5)


def test_multigrid_follows_the_design_and_gets_new_aggregates_now_and_then(device):
    plans = Mock(wraps=algebraic._plan)
    with (
        patch.object(systems, "choose_method", return_value=ALGEBRAIC),
        patch.object(switching.Switch, "_can_factorise", return_value=False),
        patch.object(algebraic, "_plan", plans),
    ):
        iterated = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.4, steps=12, device=device)
    assert_close(iterated.history, fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.4, steps=12).history, 1e-5)
    assert 3 <= plans.call_count <= 6


def test_a_ring_counts_by_its_radius():
    conditions = [fem.Fixed(MESH.nodes(y=0)), fem.Pressure(MESH.faces(y=1), 1)]
    design = fem.optimize(MESH, fem.Axisymmetric(fem.Elastic(70, 0.3)), conditions, 0.4, steps=3)
    assert np.average(design.density, weights=MESH.cell_volumes * MESH.cell_centers[:, 0]) == pytest.approx(0.4)


def test_slopes_with_weight_cases_a_spring_a_remote_load_and_a_moved_support(device):
    conditions = [fem.Roller(MESH.nodes(x=0), (1, 0.2)), fem.Fixed(MESH.nodes(x=2, y=0), y=-0.1), fem.Spring(END, 3)]
    cases = [[fem.Gravity((0, -1)), fem.Spin(2)], [fem.RemoteLoad(MESH.faces(y=1), (1, 2), force=(1, -1))]]
    limits = np.where(MESH.cell_centers[:, 0] > 1.8, np.inf, 1e4 + 1e4 * MESH.cell_centers[:, 1])
    options = {"cases": cases, "stress_limit": limits, "solid": END, "filter_length": 0.3, "projection": 2}
    assert_slopes_match_differences(MESH, sheet(), conditions, device=device, **options)


@pytest.mark.parametrize("others", [[], [fem.Spring("xmax", 3)]])
def test_slopes_on_an_image_with_voids(others):
    image = fem.voxels(np.pad([[0], [0]], ((2, 2), (1, 2)), constant_values=1))
    conditions = [fem.Fixed("xmin"), fem.Fixed(image.nodes(x=6, y=4), x=0.1), fem.Gravity((0, -1)), *others]
    assert_slopes_match_differences(image, sheet(), conditions, stress_limit=1e4)


def test_heat_does_not_depend_on_the_zero_of_its_scale(device):
    def conditions(zero):
        sinks = [fem.Temperature(MESH.nodes(x=0, y=0), zero + 0.5), fem.Film(END, 5, ambient=zero)]
        return [*sinks, fem.Source(1), fem.Flux(MESH.faces(y=1), 0.3)]

    copper = fem.PlaneStress(fem.Conductive(4))
    celsius, kelvin = (fem.optimize(MESH, copper, conditions(zero), 0.3, steps=8, device=device) for zero in (0, 273))
    assert_close(kelvin.density, celsius.density, 1e-6)
    assert_close(kelvin.history, celsius.history, 1e-6)
    solved = fem.solve(MESH, fem.PlaneStress(fem.Conductive(4 * (1e-9 + kelvin.density**3))), conditions(273))
    assert kelvin.compliance == pytest.approx(solved.compliance, rel=1e-8)

    seen = []
    watch = [lambda rho, t: (seen.append(t) or -1, None, None)]
    fem.optimize(MESH, copper, conditions(273), 0.3, constraints=watch, start=kelvin.variables, steps=1, device=device)
    assert_close(seen[0] - 273, solved.temperature - 273, 1e-5)
    assert_slopes_match_differences(MESH, copper, conditions(3), device=device)


def test_a_rigid_remote_load_may_differ_from_case_to_case():
    cases = [[fem.RemoteLoad(END, (3, 0), force=force, rigid=True)] for force in [(0, 1), (2, 0)]]
    design = fem.optimize(MESH, sheet(), CLAMP, 0.5, cases=cases, penalty=1, steps=1)
    solved = [fem.solve(MESH, sheet(35), [CLAMP, *case], formulation="full").compliance for case in cases]
    assert design.compliance == pytest.approx(sum(solved))


def test_with_no_limit_at_all_the_stiffest_part_is_nearly_solid():
    design = fem.optimize(MESH, sheet(), [CLAMP, DOWN], objective="compliance", steps=10)
    assert design.compliance == pytest.approx(
        fem.solve(MESH, sheet(), [CLAMP, DOWN], formulation="full").compliance, 0.01
    )


def test_a_support_that_moves_meets_the_stiffest_part():
    conditions = [CLAMP, fem.Fixed(END, y=-0.1)]
    design = fem.optimize(MESH, sheet(), conditions, 0.4, steps=12)
    solved = fem.solve(MESH, sheet(70 * (1e-9 + design.density**3)), conditions, formulation="full")
    assert design.objective == pytest.approx(0.1 * solved.reaction[END.nodes, 1].sum(), rel=1e-6)
    assert design.objective < 2.5 * design.history[0] < 0


def test_weight_leaves_the_volume_unused_unless_there_is_no_other_load():
    mesh = fem.rectangle((20, 10), (2, 1))
    own_weight = [fem.Fixed(mesh.nodes(lambda p: (p[:, 1] == 0) & (abs(p[:, 0] - 1) > 0.85))), fem.Gravity((0, -1))]
    alone = fem.optimize(mesh, sheet(), own_weight, 0.6, steps=30)
    assert alone.volume == pytest.approx(0.6, abs=0.01)

    conditions = [*own_weight, fem.Force(mesh.nodes(x=1, y=1), (0, -0.02))]
    design = fem.optimize(mesh, sheet(), conditions, 0.6, steps=30)
    rho = design.density
    as_designed = sheet(70 * (1e-9 + (15 * rho**3 + rho) / 16), density=0.2 * rho)
    solved = fem.solve(mesh, as_designed, conditions, formulation="full")
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-6)
    assert design.volume < 0.35
    assert abs(solved.displacement).max() < 10 * abs(solved.displacement[mesh.nodes(x=1, y=1)]).max()


def test_the_least_volume_meets_its_stress_limit():
    design = fem.optimize(MESH, sheet(), [CLAMP, DOWN], stress_limit=25)
    rho = 1e-9 + design.density
    solved = fem.solve(MESH, sheet(70 * (1e-9 + design.density**3)), [CLAMP, DOWN], formulation="full")
    X, u = MESH.points[MESH.cells], solved.displacement[MESH.cells]
    H = np.linalg.solve(X[:, 1:] - X[:, :1], u[:, 1:] - u[:, :1])
    xx, yy, xy = (
        70
        / 0.91
        * np.array([H[:, 0, 0] + 0.3 * H[:, 1, 1], H[:, 1, 1] + 0.3 * H[:, 0, 0], 0.35 * (H[:, 0, 1] + H[:, 1, 0])])
    )
    peak = np.sqrt(rho * (xx**2 + yy**2 - xx * yy + 3 * xy**2)).max()
    assert design.peak_stress == pytest.approx(peak, rel=1e-5)
    assert 0.97 * 25 < peak <= 25
    assert design.objective == design.volume < 0.5


def sag_beyond(limit):
    def sag(density, u):
        by_solution = np.zeros_like(u)
        by_solution[END.nodes, 1] = -1 / len(END.nodes)
        return np.vdot(by_solution, u) - limit, None, by_solution

    return sag


def test_the_least_volume_for_a_deflection_is_the_stiffest_layout_of_that_volume():
    stiffest = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.5)
    lightest = fem.optimize(MESH, sheet(), [CLAMP, DOWN], constraints=[sag_beyond(stiffest.compliance)])
    assert lightest.volume == pytest.approx(0.5, abs=0.02)
    assert lightest.constraints == [pytest.approx(0, abs=1e-3 * stiffest.compliance)]


def test_limits_that_cannot_be_met_are_named():
    message = r"times stress_limit, near \(.*\) and constraints\[0\] is [\d.]+, above 0"
    with pytest.warns(UserWarning, match=message):
        design = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.3, stress_limit=1, constraints=[sag_beyond(0)], steps=5)
    assert design.status == "infeasible"
    assert design.volume <= 0.3


def test_a_last_step_that_misses_a_limit_is_given_up():
    seen = []
    from_step_4 = [lambda density, u: (len(seen) - 2.5, None, None)]
    design = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.3, constraints=from_step_4, steps=5, callback=seen.append)
    assert (design.status, design.history) == ("out of steps", seen[2].history)


def test_a_wrong_derivative_is_pointed_out():
    def halved(density, u):
        value, by_density, by_solution = squares(density, u)
        return value, by_density, by_solution / 2

    with pytest.warns(UserWarning, match="derivative of the objective by the solution seems wrong"):
        fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.5, objective=halved, steps=1)


def test_mma_goes_on_from_a_design_or_its_files(device, tmp_path):
    def run(steps, start=None):
        return fem.optimize(MESH, sheet(), [CLAMP, DOWN], stress_limit=1e3, steps=steps, start=start, device=device)

    whole, first = run(8), run(5)
    first.save(tmp_path / "first.npz")
    first.save(tmp_path / "first.vtu")
    for start in tmp_path / "first.npz", pickle.loads(pickle.dumps(first)):
        rest = run(3, start)
        assert_close(rest.density, whole.density, 1e-6)
        assert_close(rest.history, whole.history, 1e-6)
    same = run(0, tmp_path / "first.npz")
    assert (same.history, same.peak_stress) == (first.history, pytest.approx(first.peak_stress))
    assert np.array_equal(same.density, first.density)
    assert run(1, tmp_path / "first.vtu").compliance == pytest.approx(first.compliance)


def compliance_of(design, conditions, penalty=3, void=1e-9):
    material = sheet(70 * (void + (1 - void) * design.density**penalty))
    return fem.solve(MESH, material, conditions, formulation="full").compliance


def test_a_saved_design_opens_as_it_was_and_its_figures_follow_any_change(device, tmp_path):
    def opened(conditions=(CLAMP, DOWN), steps=0, **options):
        return fem.optimize(MESH, sheet(), conditions, steps=steps, start=path, device=device, **options)

    path, hole = tmp_path / "first.npz", np.linalg.norm(MESH.cell_centers - [1, 0.5], axis=1) < 0.15
    options = {"solid": END, "void": hole, "radius": 3, "projection": 2, "penalty": 4, "void_modulus": 1e-3}
    first = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.5, steps=7, device=device, **options)
    first.save(path)
    for same in opened(), opened(volume=0.5, **options):
        assert (same.steps, same.history) == (first.steps, first.history)
        same.save(tmp_path / "same.npz")
        with np.load(path) as before, np.load(tmp_path / "same.npz") as after:
            assert sorted(before) == sorted(after) and all(np.array_equal(before[key], after[key]) for key in before)

    pull = [CLAMP, fem.Traction(END, (4, 0))]
    assert opened(pull).compliance == pytest.approx(compliance_of(first, pull, 4, 1e-3))
    for change in {"radius": 1.5}, {"projection": 8}, {"solid": MESH.faces(y=0)}, {"penalty": 2}:
        other = opened(volume=0.9, objective=lambda rho, u: (rho.sum(), 1, None), **change)
        assert other.compliance != pytest.approx(first.compliance, rel=1e-3)
        assert other.compliance == pytest.approx(compliance_of(other, [CLAMP, DOWN], change.get("penalty", 4), 1e-3))
        assert other.volume == pytest.approx(np.average(other.density, weights=MESH.cell_volumes))
        assert other.objective == pytest.approx(other.density.sum())

    with pytest.warns(UserWarning, match=f"start had {hole.sum()} cells kept void, which may now change"):
        freed = opened(steps=2, volume=0.5, solid=END)
    assert freed.density[hole].min() > 0
    assert freed.compliance == pytest.approx(compliance_of(freed, [CLAMP, DOWN]))


def test_a_volume_is_met_or_refused_with_the_bounds_that_the_filter_leaves():
    solid, void = MESH.cell_centers[:, 1] < 0.1, MESH.cell_centers[:, 1] > 0.9
    least, largest = (
        np.average(np.where(solid | void, solid, smoothed(MESH, full)), weights=MESH.cell_volumes)
        for full in (solid, ~void)
    )

    def run(volume):
        return fem.optimize(MESH, sheet(), [CLAMP, DOWN], volume, solid=solid, void=void, steps=3)

    for volume in least - 1e-3, largest + 1e-3:
        with pytest.raises(fem.InputError, match=f"between {least:.4g} and {largest:.4g} since the filter spreads"):
            run(volume)
    for volume in least + 1e-3, largest - 1e-3:
        assert run(volume).volume == pytest.approx(volume)


def test_the_cells_at_faces_hold_together():
    wall = MESH.faces(x=0)
    design = fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.4, solid=wall, steps=1)
    assert design.to_mesh(1).bodies(CPU) is None
    assert np.array_equal(design.density == 1, np.isin(MESH.cells, wall.nodes).any(axis=1))


def test_a_designs_mesh_is_solved_without_its_crumbs_but_keeps_those_that_are_loaded_or_solid():
    is_bar = abs(MESH.cell_centers[:, 1] - 0.5) < 0.25
    touches = np.isin(MESH.cells, MESH.cells[is_bar]).sum(axis=1)
    hanging, island = np.flatnonzero(touches == 1)[0], np.flatnonzero(touches == 0)[-1]
    start = is_bar | np.isin(np.arange(MESH.cell_count), [hanging, island])

    def part(*loads, **options):
        options |= {"objective": "compliance", "radius": 1, "void_modulus": 1e-3, "steps": 1}
        return fem.optimize(MESH, sheet(), [CLAMP, DOWN, *loads], start=1.0 * start, **options).to_mesh()

    bar = part()
    assert_close(bar.cell_centers, MESH.cell_centers[is_bar], 1e-14)
    pulled = fem.solve(bar, sheet(), [fem.Fixed(bar.nodes(x=0)), fem.Force(bar.nodes(x=2), (1, 0))], formulation="full")
    assert pulled.compliance == pytest.approx(2 / (70 * 0.5), rel=0.1)
    for whole in part(solid=[island]), part(fem.Force(MESH.cells[hanging], (1, 0))):
        assert whole.cell_count == bar.cell_count + 1


def test_a_crumb_that_braces_a_hinge_stays():
    """Two large triangles share a corner. A small one joins their far corners, and another hangs from one."""
    points = [[0, 0], [-0.1, 9], [-9, 0], [9, 0], [0.1, 9], [0, 9.1], [9.1, 0], [9.1, 0.1]]
    mesh = fem.Mesh(points, [[0, 1, 2], [0, 3, 4], [1, 4, 5], [3, 6, 7]])
    with patch.object(fem.Mesh, "bodies", side_effect=[np.arange(4), None]):  # as if all were cut from one body
        part = without_crumbs(mesh, np.arange(4), np.zeros(4, bool), np.array([3]))
    assert np.array_equal(part.cells, mesh.cells[:3])


def test_a_design_gives_a_mesh_with_its_sets(tmp_path):
    named = fem.Mesh(MESH.points, MESH.cells, face_sets={"end": END}, node_sets={"wall": CLAMP.where})
    design = fem.optimize(named, sheet(), [CLAMP, fem.Traction("end", (0, -4))], 0.5, solid="end", steps=12)
    part = design.to_mesh()
    assert part.volume() == pytest.approx(MESH.cell_volumes[design.density >= 0.5].sum())
    assert (part.faces("end").areas.sum(), part.points[part.nodes("wall"), 0].max()) == (pytest.approx(0.25), 0)
    design.plot(tmp_path / "design.png")
    assert "256 cells, 12 steps" in repr(design)
    with pytest.raises(fem.InputError, match="only a design on a box"):
        design.image  # noqa: B018
    with pytest.raises(fem.InputError, match="void cuts the load at"):
        fem.optimize(MESH, sheet(), [CLAMP, DOWN], 0.3, void=lambda p: abs(p[:, 0] - 1) < 0.2)


def test_the_command_takes_a_decks_steps_as_load_cases(tmp_path, monkeypatch, capsys):
    def lines(rows):
        return "\n".join(", ".join(map(str, [number + 1, *row])) for number, row in enumerate(rows.tolist()))

    monkeypatch.chdir(tmp_path)
    tip, held = END.nodes[:1], "\n".join(f"{node + 1}, 1, 2" for node in CLAMP.where)
    deck = (
        f"*NODE\n{lines(MESH.points)}\n*ELEMENT, TYPE=CPS3, ELSET=ALL\n{lines(MESH.cells + 1)}\n"
        f"*NSET, NSET=TIP\n{tip[0] + 1}\n*MATERIAL, NAME=M\n*ELASTIC\n70, 0.3\n"
        "*SOLID SECTION, ELSET=ALL, MATERIAL=M\n1\n"
        f"*BOUNDARY\n{held}\n*STEP\n*STATIC\n*CLOAD\nTIP, 2, -1\n*END STEP\n"
        "*STEP\n*STATIC\n*CLOAD, OP=NEW\nTIP, 1, 3\n*END STEP\n"
    )
    Path("part.inp").write_text(deck)
    with patch.object(fem.Design, "plot"):
        assert main(["optimize", "part.inp", "--volume", "0.4", "--solid", "TIP", "--steps", "2"]) == 0
        assert main(["optimize", "part.inp", "--start", "design.npz", "--steps", "0"]) == 0
        assert main(["optimize", "part.inp", "--start", "design.npz", "--steps", "2"]) == 0
        assert main(["optimize", "--start", "design.npz"]) == 1
        assert "the deck is missing: design.npz has the densities of 256 cells" in capsys.readouterr().err
        cases = [[fem.Force(tip, (0, -1))], [fem.Force(tip, (3, 0))]]
        wanted = fem.optimize(MESH, sheet(), CLAMP, 0.4, cases=cases, solid=(MESH.cells == tip).any(axis=1), steps=4)
        with np.load("design.npz") as saved:
            assert_close(saved["density"], wanted.density, 1e-5)
        assert main(["optimize", "part.inp", "--stress-limit", "0.1", "--steps", "2"]) == 1

    Path("part.inp").write_text(deck + "*STEP\n*STATIC\n*BOUNDARY\nTIP, 1, 1\n*END STEP\n")
    assert main(["optimize", "part.inp"]) == 1
    assert "step 3 (static) cannot be a load case of a design: its supports" in capsys.readouterr().err
