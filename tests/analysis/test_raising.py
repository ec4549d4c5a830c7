"""Linear cells that are raised to second order inside, with conditions and results on the user's nodes."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of, rows_of
from numba_fem.runtime.device.cpu import CPU
from samples import assert_close

SOLID = fem.Elastic(1000, 0, density=2, expansion=1e-3)
raised = pytest.mark.parametrize("kind", ["tet4", "wedge6", "mixed"])


def bar(kind, shape=(4, 2, 2)):
    return box_of(kind, shape, (4, 1, 1), shift=0.15)


def corner_loads(mesh, load):
    """Those of the linear cells, as a deck or another program would list them."""
    return -fem.solve(mesh, SOLID, [fem.Fixed(mesh.nodes()), load], formulation="full").reaction


@pytest.mark.parametrize(("kind", "quadratic"), [("tet4", "tet10"), ("wedge6", "wedge15")])
def test_the_answer_is_that_of_the_quadratic_mesh(device, kind, quadratic):
    def solved(mesh):
        loads = [fem.Pressure(mesh.faces(z=1), lambda p: p[:, 0]), fem.Gravity((0, 1, 0)), fem.Spin(0.5)]
        loads += [fem.Force(mesh.faces(x=4), (1, 2, 3)), fem.ThermalStrain(lambda p: p[:, 0] ** 2)]
        support = fem.Fixed(mesh.nodes(x=0), x=lambda p: 0.1 * p[:, 1] ** 2, y=0, z=0)
        return fem.solve(mesh, SOLID, [support, *loads], device=device)

    mesh = bar(kind)
    result, wanted = solved(mesh), solved(bar(quadratic))
    assert result.mesh is mesh
    assert_close(result.displacement, wanted.displacement[: mesh.node_count], 1e-9)
    assert_close(result.stress, wanted.stress[: mesh.node_count], 1e-8)
    assert_close(result.corner_stress, wanted.corner_stress[:, : mesh.width], 1e-8)
    assert result.compliance == pytest.approx(wanted.compliance)
    assert_close(result.reaction.sum(axis=0), wanted.reaction.sum(axis=0), 1e-9)
    moments = [np.cross(one.mesh.points, one.reaction).sum(axis=0) for one in (result, wanted)]
    assert_close(*moments, 1e-9)
    assert not result.reaction[mesh.points[:, 0] > 0].any()
    assert f"{kind} cells raised to second order ({quadratic})" in repr(result)
    assert f"{wanted.displacement.size:,} unknowns" in repr(result)


@raised
def test_the_corner_loads_of_a_traction_act_as_that_traction(device, kind):
    mesh = bar(kind)
    end, clamp = mesh.nodes(x=4), fem.Fixed(mesh.nodes(x=0))
    forces = corner_loads(mesh, fem.Traction(mesh.faces(x=4), (5, 0, 0)))
    for load in fem.Force(end, forces[end]), fem.Force(mesh.nodes(), forces):
        result = fem.solve(mesh, SOLID, [clamp, load], device=device)
        assert_close(result.stress[:, 0], np.full(mesh.node_count, 5), 1e-8)
        pushed = corner_loads(mesh, fem.Traction(mesh.faces(x=0), (-5, 0, 0)))
        assert_close(result.reaction, pushed, 1e-8)


@raised
def test_equal_shares_on_a_face_leave_no_false_peak(kind):
    """They are no even load: a corner of the face has a quarter of the area of an inner node, or less."""
    mesh = box_of(kind, (8, 4, 4), (4, 1, 1))
    result = fem.solve(mesh, SOLID, [fem.Fixed(mesh.nodes(x=0)), fem.Force(mesh.nodes(x=4), (1, 0, 0))])
    assert result.von_mises.max() < 4  # which is how far the shares overload a corner with one triangle
    assert_close(result.von_mises[mesh.nodes(x=2)], np.ones(25), 0.01)


@raised
def test_loads_on_an_edge_and_a_node_keep_their_resultant_and_moment(kind):
    mesh = bar(kind)
    for nodes in mesh.nodes(y=1, z=1), mesh.nodes(x=4, y=1, z=0):
        forces = np.random.default_rng(0).random((len(nodes), 3))
        result = fem.solve(mesh, SOLID, [fem.Fixed(mesh.nodes(x=0)), fem.Force(nodes, forces)])
        assert_close(result.reaction.sum(axis=0), -forces.sum(axis=0), 1e-9)
        moment = np.cross(mesh.points[nodes], forces).sum(axis=0)
        assert_close(np.cross(mesh.points, result.reaction).sum(axis=0), -moment, 1e-9)


@pytest.mark.parametrize("kind", ["tet4", "wedge6"])
def test_supports_on_both_faces_of_a_plate_leave_its_inside_free(kind):
    mesh = box_of(kind, (2, 2, 1))
    both = np.append(mesh.nodes(z=0), mesh.nodes(z=1))
    inner = box_of(kind, (2, 2, 2))
    on_faces = [fem.Fixed(mesh.faces(z=0)), fem.Fixed(mesh.faces(z=1)), fem.Gravity((0, 0, 1))]
    assert fem.solve(mesh, SOLID, on_faces).compliance == pytest.approx(4 / 12 / 1000)
    assert fem.solve(mesh, SOLID, [fem.Fixed(both), fem.Gravity((0, 0, 1))]).compliance == 0  # these are all its nodes
    by_nodes = [fem.Fixed(np.append(inner.nodes(z=0), inner.nodes(z=1))), fem.Gravity((0, 0, 1))]
    assert fem.solve(inner, SOLID, by_nodes).compliance == pytest.approx(4 / 12 / 1000)


@raised
def test_a_solver_takes_new_values_and_moduli(device, kind):
    mesh = bar(kind)
    left, right = mesh.nodes(x=0), mesh.nodes(x=4)
    solver = fem.Solver(mesh, SOLID, [fem.Fixed(left), fem.Fixed(right, x=0)], device=device)
    solver.update(fem.Elastic(np.full(mesh.cell_count, 500), 0))
    result = solver.solve([fem.Fixed(right, x=np.full(len(right), 0.04))])
    assert_close(result.stress[:, 0], np.full(mesh.node_count, 5), 1e-8)
    assert solver.mesh is mesh


@pytest.mark.parametrize("kind", ["tet4", "hex8"])
def test_a_solver_gives_the_operator_that_it_solved(device, kind):
    mesh = bar(kind)
    solver = fem.Solver(mesh, SOLID, [fem.Fixed(mesh.faces(x=0))], device=device)
    result = solver.solve([fem.Traction(mesh.faces(x=4), (0, 0, 1))])
    forces, points = (solver.operator @ result.solution).reshape(-1, 3), solver.solved_mesh.points
    assert np.array_equal(result.solution[: 3 * mesh.node_count], result.displacement.ravel())
    assert np.abs(forces[(points[:, 0] > 0) & (points[:, 0] < 4)]).max() < 1e-9
    assert_close(forces[points[:, 0] == 4].sum(axis=0), [0, 0, 1], 1e-9)
    stored = fem.assemble(solver.solved_mesh, SOLID, formulation="auto", device=device)
    assert_close(stored @ result.solution, forces.ravel(), 1e-9)


@raised
def test_a_free_body_has_six_rigid_modes_and_then_bends(device, kind):
    found = fem.modes(box_of(kind, (20, 1, 1), (20, 1, 1)), fem.Elastic(1, 0.3, 1), [], 7, device=device)
    assert found.frequencies[5] < 1e-3 * found.frequencies[6]
    assert found.frequencies[6] == pytest.approx(4.730**2 / (2 * np.pi * 400 * 12**0.5), rel=0.02)


def test_a_hinge_is_named_by_the_users_nodes():
    points = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 0], [0, 0, -1]]
    mesh = fem.Mesh(points, [[0, 1, 2, 3], [0, 1, 4, 5]], node_ids=np.arange(10, 16))
    with pytest.raises(fem.InputError, match=r"hangs on nodes 10, 11\)"):
        fem.Solver(mesh, SOLID, [fem.Fixed([0, 1, 2, 3])])


def test_the_solved_mesh_is_a_mesh_like_any_other(tmp_path):
    mesh = bar("tet4")
    solved = fem.Solver(mesh, SOLID, [fem.Fixed(mesh.faces(x=0))]).solved_mesh
    assert solved.volume() == pytest.approx(4)
    assert len(solved.faces(x=4).nodes) == len(solved.nodes(x=4)) == 25
    assert solved.mapped(lambda p: 2 * p).volume() == pytest.approx(32)
    assert len(set(solved.node_ids)) == solved.node_count
    for name in "solved.vtu", "solved.inp":
        solved.save(tmp_path / name)
        assert np.array_equal(fem.read_mesh(tmp_path / name).cells, solved.cells)


def test_an_operator_has_only_the_nodes_of_its_mesh():
    with pytest.raises(fem.InputError, match="make a Solver"):
        fem.assemble(bar("tet4"), SOLID, formulation="auto")


@pytest.mark.parametrize("poisson", [0.3, 0.499])
def test_gradients_match_finite_differences(device, poisson):
    mesh = bar("tet4", (2, 1, 1))
    young, weights = np.linspace(1, 2, mesh.cell_count), np.random.default_rng(0).random((mesh.node_count, 3))
    loads = [fem.Force(mesh.nodes(x=4), (0, 1, 1)), fem.ThermalStrain(mesh.points[:, 1])]
    solver = fem.Solver(mesh, fem.Elastic(young, poisson, expansion=2), [fem.Fixed(mesh.nodes(x=0))], device=device)
    result = solver.solve(loads, 1e-11)
    found = solver.gradient(result)[3], solver.gradient(result, weights)[3]
    values = []
    for step in 1e-4, -1e-4:
        solver.update(fem.Elastic(young + step * (np.arange(len(young)) == 3), poisson, expansion=2))
        moved = solver.solve(loads, 1e-11)
        values.append(np.array([moved.compliance, np.sum(weights * moved.displacement)]))
    assert found == pytest.approx((values[0] - values[1]) / 2e-4, rel=1e-4)


@raised
def test_inclined_rollers_hold_the_whole_face(device, kind):
    turn = np.linalg.qr(np.random.default_rng(0).random((3, 3)))[0]
    turn *= np.linalg.det(turn)
    flat = bar(kind)
    mesh = fem.Mesh(flat.points @ turn, rows_of(flat), face_sets={"end": flat.faces(x=4)})
    rollers = [fem.Roller(flat.nodes(**{axis: 0}), normal) for axis, normal in zip("xyz", turn, strict=True)]
    result = fem.solve(mesh, fem.Elastic(1000, 0.3), [*rollers, fem.Pressure("end", 5)], device=device)
    assert_close(result.von_mises, np.full(mesh.node_count, 5), 1e-7)


@pytest.mark.parametrize("kind", ["tet4", "wedge6"])
def test_equations_join_faces_and_keep_them_flat(device, kind):
    whole, half = box_of(kind, (4, 2, 2), (4, 1, 1)), box_of(kind, (2, 2, 2), (2, 1, 1))
    count = half.node_count
    mesh = fem.Mesh(np.vstack([half.points, half.points + np.array([2, 0, 0])]), [*half.cells, *half.cells + count])
    seam = [fem.Equation([(half.nodes(x=2), axis, 1), (half.nodes(x=0) + count, axis, -1)]) for axis in "xyz"]
    tips = []
    for on, ties in (whole, []), (mesh, seam):
        conditions = [fem.Fixed(on.faces(x=0)), fem.Traction(on.faces(x=4), (0, 0, 1)), *ties]
        tips.append(fem.solve(on, SOLID, conditions, device=device).displacement[on.nodes(x=4)])
    assert_close(*tips, 1e-8)

    leader, *others = whole.nodes(x=4)
    platen = fem.Equation([(others, "x", 1), ([leader], "x", -1)])
    conditions = [fem.Fixed(whole.nodes(x=0)), platen, fem.Force([leader], (5, 0, 0))]
    assert_close(fem.solve(whole, SOLID, conditions, device=device).von_mises, np.full(whole.node_count, 5), 1e-8)


def test_linear_cells_conform_to_quadratic_ones_and_to_those_that_stay_linear():
    quadratic = bar("hex20")
    rows = [row if quadratic.points[row[0], 0] < 1.5 else row[:8] for row in quadratic.cells]
    orders = fem.Mesh(quadratic.points, rows)
    mixed = bar("mixed")
    for mesh, formulation in (orders, "auto"), (mixed, np.where(mixed.cell_types == "hex8", "full", "auto")):
        conditions = [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=4), (5, 0, 0))]
        result = fem.solve(mesh, SOLID, conditions, formulation=formulation)
        used = np.unique(mesh.cells)
        assert_close(result.von_mises[used], np.full(len(used), 5), 1e-8)


def test_heat_needs_no_raising_and_feeds_a_raised_solve():
    mesh = bar("tet4")
    heat = fem.solve(mesh, fem.Conductive(1), [fem.Temperature(mesh.nodes(x=x), 10 * x) for x in (0, 4)])
    assert "raised" not in repr(heat)
    result = fem.solve(mesh, SOLID, [fem.Fixed(mesh.nodes()), fem.ThermalStrain(heat)])
    assert_close(result.stress[:, 0], -10 * mesh.points[:, 0], 1e-9)


def test_a_raised_result_is_saved_and_pickled_on_the_users_mesh(tmp_path):
    import meshio

    mesh = bar("tet4")
    result = fem.solve(mesh, SOLID, [fem.Fixed(mesh.faces(x=0)), fem.Gravity((0, 0, 1))])
    result.save(tmp_path / "bar.vtu")
    saved = meshio.read(tmp_path / "bar.vtu")
    assert saved.cells[0].type == "tetra"
    assert np.array_equal(saved.point_data["von_mises"], result.von_mises)
    assert_close(pickle.loads(pickle.dumps(result)).corner_stress, result.corner_stress)  # on the CPU, after a GPU


@pytest.mark.parametrize("analyse", [fem.Solver, fem.modes])
def test_what_does_not_fit_names_the_plain_cells(analyse):
    mesh = box_of("tet4", (24, 24, 24))
    with (
        patch.object(type(CPU), "memory", return_value=(100e6, 100e6)),
        pytest.raises(fem.InputError, match=r'not enough memory.*raised to second order.*formulation="full"'),
    ):
        analyse(mesh, SOLID, [fem.Fixed(mesh.faces(x=0))], device="cpu")
