"""The mass, the loads and the cells' matrices, and a Solver's equations in SciPy's solvers."""

import numpy as np
import pytest
from scipy.sparse import linalg

import numba_fem as fem
from element_meshes import box_of, reference_cells, side_by_side
from reference import elements, solids
from samples import assert_close, assert_matches, model

STEEL = fem.Elastic(210, 0.3, density=7, expansion=1e-5)
BRICKS = box_of("hex8", (3, 2, 2), shift=0.15)
MIXED = side_by_side([box_of("hex8", (2, 1, 1), shift=0.1), box_of("tet10", (1, 1, 1))])
TETS = box_of("tet4", (3, 2, 2), shift=0.1)


def ends(mesh):
    return mesh.faces(x=0), mesh.faces(x=1)


@pytest.mark.parametrize("matrix_free", [False, True])
@pytest.mark.parametrize("mesh", [BRICKS, fem.box((3, 2, 2), (1, 2, 3))], ids=["general", "grid"])
def test_the_consistent_mass(device, mesh, matrix_free):
    density = np.arange(1.0, 13)
    M = fem.mass_matrix(mesh, fem.NeoHookean(1, 0.3, density=density), matrix_free=matrix_free, device=device)
    assert isinstance(M, fem.StoredOperator) != matrix_free
    assert_matches(M, elements.mass(mesh.points, mesh.cells, density))


def test_the_mass_of_a_mixed_mesh(device):
    cells = reference_cells(MIXED, solids.isotropic(1, 0))
    assert_matches(
        fem.mass_matrix(MIXED, STEEL, device=device), 7 * solids.summed(MIXED.node_count, cells, solids.Cell.mass)
    )

    def lumped(cell):
        M = cell.mass()
        return np.diag(M.sum(axis=1) if len(cell.nodes) == 8 else M.diagonal() * M.sum() / M.trace())

    M = fem.mass_matrix(MIXED, STEEL, lumped=True, device=device)
    assert_matches(M, 7 * solids.summed(MIXED.node_count, cells, lumped))
    assert M.to_scipy().nnz == M.shape[0] and M.diagonal().min() > 0


def test_a_lumped_capacity_and_a_ring(device):
    capacity = np.arange(12.0)
    C = fem.mass_matrix(BRICKS, fem.Conductive(1), density=capacity, lumped=True, device=device, dtype="float32")
    assert_close(C.diagonal(), elements.mass(BRICKS.points, BRICKS.cells, capacity, 1).sum(axis=1), 1e-6)
    disc = fem.mass_matrix(box_of("quad8", (2, 2), (3, 2)), fem.Axisymmetric(STEEL), lumped=True, device=device)
    assert disc.diagonal().min() > 0
    assert_close(disc.diagonal().reshape(-1, 2).sum(axis=0), [7 * np.pi * 3**2 * 2] * 2)


@pytest.mark.parametrize(
    ("material", "density", "message"),
    [(fem.Elastic(1, 0), None, "needs a density"), (STEEL, -1, "negative"), (STEEL, [1, 2], "one value per cell")],
)
def test_a_bad_density(material, density, message):
    with pytest.raises(fem.InputError, match=message):
        fem.mass_matrix(BRICKS, material, density=density)


def test_element_matrices_of_a_mixed_mesh(device):
    matrices = fem.element_matrices(MIXED, STEEL, device=device)
    for matrix, cell in zip(matrices, reference_cells(MIXED, solids.isotropic(210, 0.3)), strict=True):
        assert_close(matrix, np.pad(cell.stiffness(), (0, 30 - 3 * len(cell.nodes))))


def test_element_matrices_keep_rows_and_columns_apart(device):
    matrix, scale = np.random.default_rng(0).standard_normal((8, 8)), np.arange(1.0, 13)
    got = fem.element_matrices(fem.box((3, 2, 2)), fem.ElementMatrix(matrix, scale), device=device)
    assert_close(got, scale[:, None, None] * matrix)


def test_the_load_vector_solves_with_the_stored_matrix(device):
    near, far = ends(BRICKS)
    conditions = [fem.Fixed(near), fem.Pressure(far, 2), fem.Gravity((0, 0, -1)), fem.ThermalStrain(50)]
    f = fem.load_vector(BRICKS, STEEL, conditions, device=device)
    free = np.repeat(~np.isin(np.arange(BRICKS.node_count), near.nodes), 3)
    u = linalg.spsolve(fem.assemble(BRICKS, STEEL, device=device).to_scipy()[free][:, free], f.ravel()[free])
    want = fem.solve(BRICKS, STEEL, conditions, formulation="full", device=device).displacement
    assert_close(u, want.ravel()[free], 1e-9)
    weight = elements.mass(BRICKS.points, BRICKS.cells, 7) @ np.tile([0, 0, -1], BRICKS.node_count)
    assert_close(fem.load_vector(BRICKS, STEEL, conditions[2], device=device), weight.reshape(-1, 3))


def test_the_load_vector_refuses_what_would_not_go_with_the_matrix():
    with pytest.raises(fem.InputError, match="Film changes the matrix"):
        fem.load_vector(BRICKS, fem.Conductive(1), [fem.Film(BRICKS.faces(), 1, 20)])
    with pytest.raises(fem.InputError, match="adds nodes"):
        fem.load_vector(TETS, STEEL, [], formulation="auto")


@pytest.mark.parametrize("mesh", [BRICKS, TETS], ids=["as given", "raised"])
def test_an_array_of_loads_is_forces_at_the_nodes(device, mesh):
    near, far = ends(mesh)
    solver, f = fem.Solver(mesh, STEEL, [fem.Fixed(near)], device=device), np.zeros(mesh.points.shape)
    f[far.nodes] = np.random.default_rng(0).standard_normal((len(far.nodes), 3)) / 100
    want = solver.solve([fem.Force(far.nodes, f[far.nodes])])
    for loads in (
        f,
        f.ravel(),
        f.tolist(),
        [f / 2, f.ravel() / 2],
        {"half": f / 2, "rest": fem.Force(far.nodes, f[far.nodes] / 2)},
    ):
        result = solver.solve(loads)
        assert_close(result.displacement, want.displacement, 1e-9)
    assert_close(result.stress, want.stress, 1e-9)
    assert_close(result.support_force(near).force, -f.sum(axis=0), 1e-8)

    pull = [fem.Traction(far, (1, 0, 0))]
    assert_close(solver.solve(fem.load_vector(mesh, STEEL, pull)).displacement, solver.solve(pull).displacement, 1e-9)
    loads = [*pull, fem.Gravity((0, 0, -1)), fem.ThermalStrain(50)]
    assert solver.load_vector(loads).shape == solver.solved_mesh.points.shape
    assert_close(solver.solve(solver.load_vector(loads)).displacement, solver.solve(loads).displacement, 1e-9)
    with pytest.raises(fem.InputError, match=r"array of loads must have shape \(36, 3\) or \(108,\)"):
        solver.solve(f[1:])
    with pytest.raises(fem.InputError, match="must be finite"):
        solver.solve(f * np.nan)


def test_heat_loads_round_trip_beside_a_film(device):
    near, far = ends(BRICKS)
    solver = fem.Solver(BRICKS, fem.Conductive(2), [fem.Film(near, 3, 20)], device=device)
    loads = [fem.Flux(far, 5), fem.Source(1)]
    want, system = solver.solve(loads).temperature, solver.system(loads)
    assert_close(solver.solve(solver.load_vector(loads)).temperature, want, 1e-9)
    assert_close(system.expand(system.preconditioner @ system.rhs), want, 1e-9)
    assert_close(system.expand(system.preconditioner @ np.outer(system.rhs, [1, 1])), [want, want], 1e-9)
    with pytest.raises(AttributeError, match=r"fem\.assemble\(\.\.\.\)\.to_scipy"):
        system.operator.toarray()
    assert_close(system.operator @ np.stack([want, -want], axis=1), np.stack([system.rhs, -system.rhs], axis=1), 1e-9)


def test_loads_in_a_device_array(library, gpu):
    near, far = ends(BRICKS)
    solver, loads = fem.Solver(BRICKS, STEEL, [fem.Fixed(near)], device=gpu), [fem.Pressure(far, 1)]
    want, system = solver.solve(loads).displacement, solver.system(loads)
    assert_close(solver.solve(library.send(solver.load_vector(loads))).displacement, want, 1e-9)
    with library.side_stream():
        v = system.preconditioner @ library.send(system.rhs)
        assert_close(library.fetch(system.operator @ v), system.rhs, 1e-9)
        assert_close(system.expand(v), want, 1e-9)


def porous():
    labels = np.ones((12, 8, 8), int)
    labels[3:9, 2:6, 3:] = 0
    return fem.voxels(labels, 1 / 12)


@pytest.mark.parametrize(
    ("build", "method", "young"),
    [
        (porous, "geometric", 1e-42),
        (lambda: box_of("hex8", (12, 6, 6), shift=0.15), "algebraic", 2e11),
        (lambda: BRICKS, "jacobi", 1),
    ],
)
def test_scipys_cg_takes_our_iterations(device, build, method, young):
    mesh = build()
    near, far = ends(mesh)
    solver = fem.Solver(
        mesh, fem.Elastic(young, 0.3), [fem.Fixed(near, x=0.01, y=0, z=0)], preconditioner=method, device=device
    )
    loads, iterates = [fem.Traction(far, (0, 0, -1e-4 * young))], []
    want, system = solver.solve(loads), solver.system(loads)
    v, _ = linalg.cg(system.operator, system.rhs, M=system.preconditioner, rtol=1e-8, callback=iterates.append)
    assert abs(len(iterates) - want.iterations) <= 2
    assert_close(system.expand(v), want.displacement, 1e-6)
    assert_close(v, want.displacement.ravel()[system.free_dofs], 1e-6)


def test_the_system_has_constraints_and_point_masses_and_leaves_out_loose_nodes(device):
    mesh = fem.Mesh(np.vstack([BRICKS.points, [9, 9, 9]]), BRICKS.cells)
    near, far = ends(mesh)
    supports = [fem.Fixed(near), fem.Roller(far, (1, 1, 0), 0.01), fem.PointMass(far, 3.0)]
    solver = fem.Solver(mesh, STEEL, supports, device=device)
    loads = [fem.Gravity((0, 0, -1)), fem.Fixed(near, z=0.02)]
    system = solver.system(loads)
    v, _ = linalg.cg(system.operator, system.rhs, rtol=1e-12)
    assert_close(system.expand(v)[:-1], solver.solve(loads).displacement[:-1], 1e-8)

    start = np.random.default_rng(0).standard_normal((len(v), 3))
    squares, _ = linalg.lobpcg(system.operator, start, system.mass, system.preconditioner, largest=False, maxiter=99)
    assert_close(np.sqrt(squares) / (2 * np.pi), fem.modes(mesh, STEEL, supports, 3, device=device).frequencies, 1e-6)
    assert_close((system.operator - 2 * system.mass) @ v, system.operator @ v - 2 * (system.mass @ v))
    with pytest.raises(fem.InputError, match="diagonal is not known"):
        system.operator.diagonal()


def test_a_system_keeps_its_matrix_after_an_update(device):
    near, _ = ends(BRICKS)
    material, reference = model(BRICKS, "elastic")
    solver = fem.Solver(BRICKS, material, [fem.Fixed(near)], formulation="full", device=device)
    system = solver.system()
    solver.update(STEEL)
    assert_matches(system.operator, reference.tocsr()[system.free_dofs][:, system.free_dofs])
    assert_close(
        solver.system().operator @ (system.preconditioner @ np.ones(len(system.rhs))), np.ones(len(system.rhs)), 1e-9
    )
