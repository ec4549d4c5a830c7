"""Pressure, body loads, thermal strain and films, and the stress and flux that they give."""

import pickle

import numpy as np
import pytest
from hypothesis import given

import numba_fem as fem
from element_meshes import box_of
from reference import elements, hex8
from samples import CLAMP, assert_close, distorted, scrambled, seeds

ROLLERS = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]
BLOCK = fem.box((3, 3, 3), (1, 2, 3))
WARPED = BLOCK.mapped(lambda _: distorted((3, 3, 3), (1, 2, 3)).points)
both_meshes = pytest.mark.parametrize("mesh", [BLOCK, WARPED], ids=["grid", "general"])


def nodal_loads(mesh, material, load, device):
    """With every node held, the reactions are the loads."""
    held = fem.Fixed(mesh.nodes()) if load.field.is_displacement else fem.Temperature(mesh.nodes(), 0)
    return -fem.solve(mesh, material, [held, load], device=device).reaction


@given(seed=seeds)
def test_all_loads_and_formulations_together_against_the_reference(device, seed):
    rng, mesh = np.random.default_rng(seed), scrambled((3, 3, 2), seed)
    points, cells, count = mesh.points, mesh.cells, mesh.cell_count
    young, density, expansion = 10 ** rng.uniform(-1, 1, (3, count))
    poisson, names = rng.uniform(0, 0.45, count), rng.choice(["full", "bbar", "incompatible"], count)
    warmth, (weight, axis, origin), spinning = (
        rng.random(len(points)),
        rng.normal(size=(3, 3)),
        np.arange(count) % 3 > 0,
    )
    conditions = [
        fem.Fixed(cells[0]),
        fem.Gravity(weight),
        fem.Spin(0.7, axis, origin, where=spinning),
        fem.ThermalStrain(warmth, reference=0.25),
    ]
    result = fem.solve(
        mesh, fem.Elastic(young, poisson, density, expansion), conditions, formulation=names, device=device
    )

    solid, swelling = elements.Solid(points, cells, young, poisson, names), expansion[:, None] * (warmth[cells] - 0.25)
    outward = -(0.7**2) * np.cross(axis, np.cross(axis, points - origin)) / (axis @ axis)
    forces = solid.thermal_forces(swelling).ravel() + elements.mass(points, cells, density * spinning) @ outward.ravel()
    forces += elements.mass(points, cells, density) @ np.tile(weight, len(points))
    u = hex8.solved(solid.stiffness(), forces, (3 * cells[0, :, None] + np.arange(3)).ravel(), 0)
    stress = solid.stress(u.reshape(-1, 3), swelling)
    assert_close(result.displacement.ravel(), u, 1e-8)
    assert_close(result.reaction.ravel(), solid.stiffness() @ u - forces, 1e-8)
    assert_close(result.gauss_stress, stress, 1e-7)
    assert_close(result.corner_stress, np.linalg.solve(elements.SHAPE, stress), 1e-7)
    traits = np.column_stack([young / (1 + poisson), young / (1 - 2 * poisson), expansion])
    assert_close(result.stress, elements.at_worse_sides(len(points), cells, stress, traits), 1e-7)


@pytest.mark.parametrize("formulation", ["full", "bbar", "incompatible"])
def test_patch_test_with_every_stress_measure(device, formulation):
    turn = np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 2)[0]
    stress = turn @ np.diag([5.0, 2, -3]) @ turn.T
    strain = (1.25 * stress - 0.25 * np.trace(stress) * np.eye(3)) / 100
    moved = {axis: lambda p, row=row: p @ row for axis, row in zip("xyz", strain, strict=True)}
    result = fem.solve(
        WARPED, fem.Elastic(100, 0.25), fem.Fixed(WARPED.faces(), **moved), formulation=formulation, device=device
    )
    assert_close(result.stress, np.tile(stress[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]], (64, 1)), 1e-10)
    assert_close(result.principal_stress, np.tile([5.0, 2, -3], (64, 1)), 1e-10)
    assert_close(result.von_mises, np.full(64, 7.0), 1e-10)


def test_pressure_all_round_a_curved_body_is_hydrostatic(device):
    mesh = scrambled((2, 2, 2))
    shrunk = {axis: lambda p, k=k: -0.04 * p[:, k] for k, axis in enumerate("xyz")}
    conditions = [fem.Fixed(mesh.cells[0], **shrunk), fem.Pressure(mesh.faces(), 10)]
    result = fem.solve(mesh, fem.Elastic(100, 0.3), conditions, device=device)
    assert_close(result.stress, np.tile([-10.0, -10, -10, 0, 0, 0], (27, 1)), 1e-10)
    assert np.abs(result.reaction).max() < 1e-10


def test_pressure_on_an_inner_face_pushes_on_the_cell_that_it_is_listed_for():
    bar = fem.box((2, 1, 1))
    for quad, sign in ([1, 4, 10, 7], -1), ([7, 10, 4, 1], 1):
        mesh = fem.Mesh(bar.points, bar.cells, face_sets={"cut": [quad]})
        assert_close(nodal_loads(mesh, fem.Elastic(1, 0), fem.Pressure("cut", 2), None).sum(axis=0), [2 * sign, 0, 0])


@pytest.mark.parametrize("kind", ["hex8", "tet4", "wedge6", "tet10", "hex20"])
def test_a_total_on_graded_faces_is_spread_by_area(device, kind):
    bar = box_of(kind, (3, 4, 2), (3, 2, 1)).mapped(lambda p: p + p**2 * (0, 0.5, 0))  # a section of 4
    named = fem.Mesh(bar.points, bar.cells, face_sets={"end": bar.faces(x=3)})
    for end in named.faces(x=3), "end":
        pulled = [fem.Fixed(named.faces(x=0)), fem.Force(end, (20, 0, 0))]
        assert fem.solve(named, fem.Elastic(1000, 0), pulled, device=device).von_mises == pytest.approx(5)
        heated = [fem.Temperature(named.faces(x=0), 0), fem.HeatFlow(end, 20)]
        assert_close(fem.solve(named, fem.Conductive(1), heated, device=device).temperature, 5 * bar.points[:, 0], 1e-7)


def test_a_total_on_the_nodes_of_graded_faces_is_shared_equally():
    bar = fem.box((1, 4, 1)).mapped(lambda p: p ** (1, 2, 1))
    end = bar.nodes(x=1)
    assert_close(nodal_loads(bar, fem.Elastic(1, 0), fem.Force(end, (20, 0, 0)), None)[end, 0], np.full(10, 2))
    assert_close(nodal_loads(bar, fem.Conductive(1), fem.HeatFlow(end, 20), None)[end], np.full(10, 2))


@both_meshes
def test_body_loads_are_consistent(device, mesh):
    x, some = mesh.points, np.arange(27) < 10
    weight = nodal_loads(mesh, fem.Elastic(1, 0, density=5), fem.Gravity((0, 0, -2), where=np.arange(10)), device)
    assert_close(weight, np.outer(elements.mass(x, mesh.cells, 5 * some, 1).sum(axis=1), [0, 0, -2]))
    heat = nodal_loads(mesh, fem.Conductive(1), fem.Source(lambda p: p[:, 1]), device)
    assert_close(heat, elements.mass(x, mesh.cells, np.ones(27), 1) @ x[:, 1])
    assert heat.sum() == pytest.approx(6)


def test_a_heat_solve_bends_a_single_layer_without_stress(device):
    strip = fem.box((8, 1, 1), (8, 1, 0.5))
    heat = fem.solve(strip, fem.Conductive(3), [fem.Temperature("zmin", 20), fem.Flux("zmax", 60)], device=device)
    assert_close(heat.heat_flux, np.tile([0.0, 0, -60], (36, 1)), 1e-10)
    pins = [fem.Fixed([0]), fem.Fixed([8], y=0, z=0), fem.Fixed([9], z=0)]
    material, warmed = fem.Elastic(1, 0.3, expansion=1e-3), fem.ThermalStrain(heat, reference=20)
    bent = fem.solve(strip, material, [*pins, warmed], formulation="incompatible", device=device)
    assert bent.displacement[4, 2] == pytest.approx(1e-3 * 20 * 8**2 / 8)
    assert np.abs(bent.stress).max() < 1e-11


def test_stress_jumps_between_materials():
    mesh, materials = fem.voxels([[[1, 2]]]), {1: fem.Elastic(10, 0), 2: fem.Elastic(30, 0, expansion=1)}
    result = fem.solve(mesh, materials, [*ROLLERS, fem.Fixed("xmax", x=0.1)])
    assert_close(result.corner_stress[:, :, 0], np.repeat([[1.0], [3]], 8, axis=1))
    assert_close(result.stress[:, 0], np.repeat([1.0, 3, 3], 4))
    assert_close(
        pickle.loads(pickle.dumps(fem.solve(mesh, materials, [*ROLLERS, fem.Fixed("xmax", x=0.1)]))).stress,
        result.stress,
    )


@pytest.mark.parametrize("method", ["direct", "jacobi", "geometric", "algebraic"])
@pytest.mark.parametrize("is_held", [False, True])
def test_films_against_the_reference(device, method, is_held):
    labels = np.ones((15, 12, 9), int)
    labels[4:7, 3:, 2:] = 0
    mesh = fem.voxels(labels, (1, 1.5, 1.2))
    faces, held = mesh.faces(lambda p: p[:, 0] < 9), mesh.nodes(y=0)[: 40 * is_held]
    coefficients, points, cells = np.random.default_rng(0).uniform(0, 3, len(faces)), mesh.points, mesh.cells
    conditions = [
        fem.Film(faces, coefficients, 20),
        fem.Film("xmin", 50, -5),
        fem.Source(2),
        fem.HeatFlow([100, 7], 30),
    ]
    conditions += [fem.Temperature(held, 3)] if is_held else []
    result = fem.solve(mesh, fem.Conductive(4), conditions, preconditioner=method, device=device)

    films = (
        elements.face_mass(points, faces.corners, coefficients),
        elements.face_mass(points, mesh.faces("xmin").corners, 50),
    )
    heat = (20 * films[0] - 5 * films[1] + elements.mass(points, cells, np.full(len(cells), 2), 1)).sum(axis=1)
    heat[[100, 7]] += 15
    matrix = hex8.conduction(points, cells, 4) + films[0] + films[1]
    wanted = hex8.solved(matrix, heat, held, 3)
    assert_close(result.temperature, wanted, 1e-6)
    assert np.abs(result.reaction - (matrix @ wanted - heat)).max() < 1e-4
    assert result.iterations < (150 if method == "jacobi" else 20)
    gradients = elements.geometry(points, cells)[0] @ wanted[cells][:, None, :, None]
    assert_close(result.gauss_heat_flux, -4 * gradients[..., 0], 1e-5)


@pytest.mark.parametrize("method", ["geometric", "algebraic"])
@pytest.mark.parametrize("coefficient", [1e-7, 1e12])
def test_very_weak_and_very_strong_films(device, method, coefficient):
    bar = fem.box((30, 10, 10), (3, 1, 1))
    conditions = [fem.Film("xmin", coefficient, 20), fem.Flux("xmax", 5)]
    result = fem.solve(bar, fem.Conductive(2), conditions, preconditioner=method, device=device)
    assert_close(result.temperature, 20 + 5 / coefficient + 2.5 * bar.points[:, 0], 1e-6)


def test_a_solver_keeps_its_films_through_an_update():
    solver = fem.Solver(BLOCK, fem.Conductive(1), fem.Film("xmin", 2, 10))
    solver.update(fem.Conductive(4))
    assert_close(solver.solve(fem.Flux("xmax", 8)).temperature, 14 + 2 * BLOCK.points[:, 0])
    with pytest.raises(fem.InputError, match="Film changes the matrix"):
        solver.solve(fem.Film("xmax", 1, 0))


STEEL, COPPER = fem.Elastic(1, 0.3, density=1, expansion=1), fem.Conductive(1)


@pytest.mark.parametrize(
    ("material", "conditions", "message"),
    [
        (fem.Elastic(1, 0.3), lambda: [CLAMP, fem.Gravity((0, 0, 1))], "Gravity needs the material's density"),
        (fem.Elastic(1, 0.3), lambda: [CLAMP, fem.ThermalStrain(1)], "ThermalStrain needs the material's expansion"),
        ({1: STEEL, 2: fem.Elastic(1, 0)}, lambda: [CLAMP, fem.Spin(1)], "density of every .* cell 1 has none"),
        ({1: STEEL}, lambda: [CLAMP], r"cell 1 \(label 2\) has no material"),
        (STEEL, lambda: [CLAMP, fem.Gravity(9.81)], "acceleration must be 3 numbers"),
        (STEEL, lambda: [CLAMP, fem.Gravity((0, 0, 1), where=3)], "Gravity: empty selection"),
        (STEEL, lambda: [CLAMP, fem.Gravity((0, 0, 1), where=[2])], "there is no cell 2"),
        (STEEL, lambda: [CLAMP, fem.Gravity((0, 0, 1), where=BLOCK.faces())], "acts on cells"),
        (STEEL, lambda: [CLAMP, fem.Spin((0, 0, 5))], "speed must be one number"),
        (STEEL, lambda: [CLAMP, fem.Spin(5, axis=(0, 0, 0))], "axis must not be zero"),
        (STEEL, lambda: [CLAMP, fem.Spin(1e200)], "Spin: the acceleration"),
        (STEEL, lambda: [CLAMP, fem.ThermalStrain([1, 2])], r"shape \(12,\) for one per node"),
        (STEEL, lambda: [CLAMP, fem.ThermalStrain(fem.solve(BLOCK, STEEL, CLAMP))], "has displacements"),
        (STEEL, lambda: [CLAMP, fem.ThermalStrain(fem.solve(BLOCK, COPPER, fem.Film("xmin", 1, 1)))], "other nodes"),
        (STEEL, lambda: [CLAMP, fem.Pressure("xmax", (1, 0, 0))], "Pressure takes a number"),
        (STEEL, lambda: [CLAMP, fem.Source(1)], "Source is for 1 unknown"),
        (COPPER, lambda: [fem.Film("xmin", -1, 0)], "coefficient must be zero or positive"),
        (COPPER, lambda: [fem.Film("xmin", 0, 20)], "no Film acts"),
        (COPPER, lambda: [fem.Film("xmin", 1, 0), fem.Source("core", 5)], "takes the power first"),
    ],
)
def test_refusals(material, conditions, message):
    with pytest.raises(fem.InputError, match=message):
        fem.solve(fem.voxels([[[1]], [[2]]]), material, conditions())
