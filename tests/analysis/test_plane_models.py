"""Plane models as users build them: sections, loads on edges, results, and what is refused."""

import pickle

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from samples import assert_close

SOFT = fem.Elastic(7, 0.25, density=2, expansion=0.01)
SHEET, SLICE, RING = fem.PlaneStress(SOFT, 0.1), fem.PlaneStrain(SOFT), fem.Axisymmetric(SOFT)


@pytest.fixture(scope="module")
def strip():
    return box_of("quad4", (4, 2), (2, 1), shift=0.1)


def rollers(mesh):
    return [fem.Fixed(mesh.faces(x=0), x=0), fem.Fixed(mesh.faces(y=0), y=0)]


def in_space(mesh):
    return mesh.mapped(lambda p: np.column_stack([p, np.zeros(len(p))]))


@pytest.mark.parametrize("kind", ["quad4", "tri3"])
@pytest.mark.parametrize("is_on_nodes", [False, True])
def test_a_force_is_for_the_whole_thickness(device, kind, is_on_nodes):
    mesh = box_of(kind, (4, 2), (2, 1), shift=0.1)
    pull = (
        fem.Force(mesh.nodes(x=2), np.outer([1, 2, 1], [0.75, 0]))
        if is_on_nodes
        else fem.Force(mesh.faces(x=2), (3, 0))
    )
    result = fem.solve(mesh, SHEET, [*rollers(mesh), pull], device=device)
    assert_close(result.displacement, mesh.points * [1, -0.25] * 30 / 7, 1e-9)
    assert_close(result.von_mises, np.full(mesh.node_count, 30.0), 1e-9)
    assert_close(result.reaction.sum(axis=0), np.array([-3.0, 0]), 1e-9)


def test_thermal_strain_in_each_section(device, strip):
    for section, stretch, across in (SHEET, 1, 0), (SLICE, 1.25, -7), (RING, 1, 0):
        result = fem.solve(strip, section, [*rollers(strip), fem.ThermalStrain(100)], device=device)
        assert_close(result.displacement, stretch * strip.points, 1e-9)
        assert np.abs(result.stress - [0, 0, across, 0, 0, 0]).max() < 1e-9


def test_a_ring_is_held_by_its_hoops_and_weighs_as_a_whole(device, strip):
    result = fem.solve(strip, RING, [fem.Fixed(strip.faces(y=0), y=0), fem.Gravity((0, -3))], device=device)
    assert result.reaction[:, 1].sum() == pytest.approx(2 * 3 * np.pi * 2**2)
    assert not result.displacement[strip.nodes(x=0), 0].any()


def test_a_spinning_disc_in_both_sections(device):
    """The stress at the centre of a thin disc is (3 + nu) rho omega^2 R^2 / 8."""
    side = box_of("tri6", (8, 1), (1, 0.02))
    square = box_of("tri6", (6, 6))
    quarter = square.mapped(lambda p: p * np.sqrt(1 - p[:, ::-1] ** 2 * 0.4))
    quarter = quarter.mapped(lambda p: _pushed_to_the_circle(p, square.points.max(axis=1)))
    models = [
        (side, RING, [fem.Fixed(side.faces(y=0), y=0), fem.Spin(3, axis=(0, 1))]),
        (quarter, SHEET, [*rollers(quarter), fem.Spin(3)]),
    ]
    for model in models:
        assert fem.solve(*model, device=device).stress[0, 0] == pytest.approx(3.25 * 2 * 9 / 8, rel=0.01)


def _pushed_to_the_circle(points, levels):
    radii = np.maximum(np.linalg.norm(points, axis=1), 1e-9)
    return points * (1 + levels**2 * (levels / radii - 1))[:, None]


def test_the_centre_of_a_round_plate_one_cell_thick(device):
    """Kirchhoff's clamped plate has w = p R^4 / (64 D), and the stress 3 (1 + nu) p R^2 / (8 t^2) there."""
    mesh = box_of("quad4", (10, 1), (1, 0.02))
    result = fem.solve(mesh, RING, [fem.Fixed(mesh.faces(x=1)), fem.Pressure(mesh.faces(y=0.02), 1)], device=device)
    assert -result.displacement[0, 1] == pytest.approx(12 * (1 - 0.25**2) / (64 * 7 * 0.02**3), rel=0.01)
    assert result.stress[0, [0, 2]] == pytest.approx([3 * 1.25 / 8 / 0.02**2] * 2, rel=0.01)


def test_heat_through_the_wall_of_a_pipe(device):
    mesh = box_of("tri6", (12, 1)).mapped(lambda p: p + [1, 0])
    conditions = [fem.HeatFlow(mesh.faces(x=1), 6 * np.pi), fem.Film(mesh.faces(x=2), 5, 20)]
    result = fem.solve(mesh, fem.Axisymmetric(fem.Conductive(2)), conditions, device=device)
    radii = mesh.points[:, 0]
    assert_close(result.temperature, 20 + 3 / (2 * 5) + 1.5 * np.log(2 / radii), 1e-5)
    assert_close(result.heat_flux, np.outer(3 / radii, [1, 0]), 2e-3)


def test_a_conductivity_tensor_may_be_two_by_two():
    mesh = box_of("tri3", (2, 3), shift=0.1)
    held = fem.Temperature(mesh.faces(), lambda p: p[:, 0])
    result = fem.solve(mesh, fem.PlaneStress(fem.Conductive([[2, -0.5], [-0.5, 1]])), held)
    assert_close(result.heat_flux, np.tile([-2, 0.5], (mesh.node_count, 1)), 1e-9)


def test_a_bar_that_tapers_in_thickness(device):
    """The triangles are raised, so their added nodes need a thickness too."""
    mesh = box_of("tri3", (16, 1), (1, 0.1))
    thickness = 2 - mesh.points[:, 0]
    sheet = fem.PlaneStress(fem.Elastic(7, 0), nodal_thickness=thickness)
    result = fem.solve(mesh, sheet, [*rollers(mesh), fem.Traction(mesh.faces(x=1), (3, 0))], device=device)
    assert_close(result.displacement[:, 0], 3 / 7 * np.log(2 / thickness), 1e-5)
    assert_close(result.stress[:, 0], 3 / thickness, 1e-3)


def test_a_step_in_thickness_shows_the_larger_stress(strip):
    mesh = fem.Mesh(
        box_of("quad4", (4, 2), (2, 1)).points, strip.cells, cell_sets={"a": [0, 1, 4, 5], "b": [2, 3, 6, 7]}
    )
    bare = fem.Elastic(7, 0)
    sections = {"a": fem.PlaneStress(bare, 2), "b": fem.PlaneStress(bare, 1)}
    result = fem.solve(mesh, sections, [*rollers(mesh), fem.Force(mesh.faces(x=2), (4, 0))])
    assert_close(result.stress[:, 0], np.where(mesh.points[:, 0] < 1, 2.0, 4.0), 1e-9)


@pytest.mark.parametrize("method", ["direct", "algebraic"])
def test_a_sheet_on_a_solid(device, method):
    """They share an edge, and the sheet pulls on the solid with its whole load."""
    sheet = in_space(box_of("quad4", (3, 2))).mapped(lambda p: p + [1, 0, 0])
    both = fem.join(fem.box((2, 2, 2), (1, 1, 2), (0, 0, -1)), sheet, merge=True)
    mesh = fem.Mesh(both.points, both.typed_cells, cell_sets={"solid": range(8), "sheet": range(8, 14)})
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=2), (30, 0, 0))]
    materials = {"solid": fem.Elastic(1e8, 0), "sheet": fem.PlaneStress(fem.Elastic(7, 0), 0.1)}
    result = fem.solve(mesh, materials, conditions, 1e-11, preconditioner=method, device=device)
    assert_close(result.displacement, np.outer(np.maximum(mesh.points[:, 0] - 1, 0), [30 / 7, 0, 0]), 1e-6)
    assert_close(result.reaction.sum(axis=0), np.array([-3.0, 0, 0]), 1e-8)


def test_rollers_and_equations_in_a_plane(strip):
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    mesh = strip.mapped(lambda p: p @ turn)
    end = strip.nodes(x=2)
    conditions = [
        fem.Roller(strip.faces(x=0), turn[0]),
        fem.Roller(strip.faces(y=0), turn[1]),
        fem.Equation([(end[1:], turn[0], 1), (end[0], turn[0], -1)]),
        fem.Force(end[:1], 3 * turn[0]),
    ]
    assert_close(fem.solve(mesh, SHEET, conditions).displacement, strip.points * [1, -0.25] * 30 / 7 @ turn, 1e-9)


def test_a_solver_follows_the_modulus_and_the_thickness(strip):
    solver = fem.Solver(strip, SHEET, rollers(strip))
    solver.update(pickle.loads(pickle.dumps(fem.PlaneStress(fem.Elastic(5, 0.25), np.full(8, 0.3)))))
    result = solver.solve(fem.Traction(strip.faces(x=2), (10, 0)))
    assert result.compliance == pytest.approx(10**2 * 2 * 0.3 / 5)
    assert solver.gradient(result).sum() == pytest.approx(-result.compliance / 5)


def test_clockwise_cells_are_turned_unless_they_are_folded(strip):
    flipped = strip.mapped(lambda p: p * [1, -1])
    result = fem.solve(flipped, SHEET, [*rollers(flipped), fem.Pressure(flipped.faces(x=2), 5)])
    assert_close(result.stress[:, 0], np.full(strip.node_count, -5.0), 1e-9)
    with pytest.raises(fem.InputError, match="inverted"):
        fem.Mesh([[0, 0], [1, 0], [0, 1], [0.2, 0.2]], [[0, 1, 2], [1, 3, 2]])


def test_a_set_of_edges_keeps_its_side():
    mesh = fem.Mesh(
        box_of("tri6", (1, 1)).points, box_of("tri6", (1, 1)).cells, face_sets={"a": [[0, 3]], "b": [[3, 0]]}
    )
    assert [mesh.faces(name).cells.tolist() for name in "ab"] == [[1], [0]]
    assert len(mesh.faces("a").nodes) == 3


@pytest.mark.parametrize(
    ("material", "conditions", "message"),
    [
        (SOFT, [], r"is a quad4, and a plane cell needs a section: write PlaneStress\(Elastic\(...\), thickness\)"),
        (fem.Conductive(1), [], "needs a section"),
        (SHEET, [fem.Traction("end", (1, 0, 0))], r"Traction has three components.*write only \(x, y\)"),
        (SHEET, [fem.Force("end", (1, 0, 0))], "Force has three components"),
        (SHEET, [fem.Roller("end", (1, 0, 0))], "Roller has three components"),
        (SHEET, [fem.Gravity((0, 0, -1))], r"write \(x, y\)"),
        (SHEET, [fem.Fixed("end", z=0)], "no z displacement"),
        (SHEET, [fem.Equation([(1, "z", 1)])], "no z"),
        (SHEET, [fem.Spin(1, axis=(1, 0, 1))], "out of its plane"),
        (RING, [fem.Spin(1)], r"write Spin\(speed, axis=\(0, 1\)\)"),
        (RING, [fem.Gravity((1, 0))], "along its axis"),
        (RING, [fem.Fixed([5], x=1)], "node 5 can only be 0, since it is on the axis"),
        (fem.PlaneStress(SOFT, nodal_thickness=np.ones(3)), [], r"one value per node, shape \(15,\)"),
        (fem.PlaneStress(SOFT, nodal_thickness=np.zeros(15)), [], "must be positive"),
        (fem.PlaneStress(SOFT, np.ones(15)), [], "thickness must be a number or one value per cell"),
    ],
)
def test_what_a_plane_model_cannot_have_is_refused(strip, material, conditions, message):
    mesh = fem.Mesh(strip.points, strip.cells, face_sets={"end": strip.faces(x=2)})
    held = [] if isinstance(material, fem.Conductive) else [fem.Fixed([0, 1])]
    with pytest.raises(fem.InputError, match=message):
        fem.solve(mesh, material, held + conditions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: fem.solve(m.mapped(lambda p: p - 1), RING, []), "negative radius x = -1.*mesh only the half"),
        (lambda m: fem.solve(fem.box((1, 1, 1)), SHEET, []), "PlaneStress is for plane cells, but cell 0 is a hex8"),
        (lambda m: fem.solve(m, SHEET, fem.Fixed([0])), r"free to rotate about \(0, 0\)"),
        (lambda m: fem.solve(m, SHEET, fem.Fixed(m.faces(x=0), x=0)), "free to move along y"),
        (lambda m: fem.solve(m, RING, []), "free to move along y:"),
        (lambda m: fem.solve(fem.join(m, m.mapped(lambda p: p + [2, 0.2])), SHEET, []), "two bodies touch"),
        (lambda m: fem.solve(in_space(m), SHEET, [fem.Fixed([0, 1]), fem.Force([4], (0, 0, 1))]), "load along z"),
        (lambda m: fem.solve(m, SHEET, [], formulation="bbar"), "not for PlaneStress"),
        (lambda m: fem.solve(m, SHEET, rollers(m)).plot("displacement_z"), "has no displacement_z"),
        (lambda m: m.nodes(z=0), "has no z"),
        (lambda m: in_space(m).mapped(lambda p: p[:, [0, 2, 1]]), "does not lie in a plane z = const"),
        (lambda m: fem.Mesh(in_space(m).points, m.cells), r"give points\[:, :2\]"),
        (lambda m: fem.Mesh(m.points, {"tet4": m.cells}), "tet4 cells need points of shape"),
        (lambda m: fem.join(m, fem.box((1, 1, 1))), "same number of coordinates"),
        (lambda m: fem.Mesh(in_space(m).points, m.cells[:, :3]), r"give points\[:, :2\]"),
        (lambda m: fem.solve(m, fem.PlaneStress, []), "the class PlaneStress itself"),
        (lambda m: fem.solve(fem.box((1, 1, 1)), fem.Conductive(np.eye(2)), []), "2 x 2 conductivity is for a plane"),
        (lambda m: fem.solve(fem.rectangle((2, 2)), fem.PlaneStress(fem.Conductive(np.eye(2) + 1)), []), "may be one"),
        (lambda m: fem.solve(fem.voxels(np.uint8([[0, 255]]) + 1), {1: SHEET, 256: SLICE}, []), "255 became 0"),
        (lambda m: fem.PlaneStress(SOFT, 0), "thickness must be positive"),
        (lambda m: fem.PlaneStress({"a": SOFT}), "takes one material"),
        (lambda m: fem.Axisymmetric(SHEET), "takes a solid or a conductive material"),
    ],
)
def test_bad_plane_input_names_its_cause(strip, call, message):
    with pytest.raises(fem.InputError, match=message):
        call(strip)
