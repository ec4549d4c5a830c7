"""`LinearSolver` itself: unsymmetric matrices, transposes, and what `refresh` keeps."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.assembly.formulation import weak_form
from numba_fem.dofs.dof_map import Entries
from numba_fem.runtime import get_device
from reference import hex8
from samples import assert_close, linear_solver, scrambled

GRID = fem.box((9, 8, 7), (9, 8, 7))
CLAMPED = np.repeat(GRID.points[:, 0] == 0, 3)
TIP = Entries(3 * GRID.nodes("xmax") + 2, np.ones(72))


def unsymmetric(width, seed=0):
    """Its symmetric part is positive definite, and its skew part is a fifth as large."""
    root, other = np.random.default_rng(seed).standard_normal((2, 8 * width, 8 * width))
    symmetric, skew = root @ root.T, other - other.T
    return symmetric + 0.2 * skew * np.linalg.norm(symmetric) / np.linalg.norm(skew)


def graded(seed, contrast=10, factor=1.0):
    return fem.Elastic(factor * contrast ** np.random.default_rng(seed).random(GRID.cell_count), 0.3)


def bent(solver):
    u, solved = solver.solve_load_case(TIP, np.zeros(CLAMPED.sum()), 1e-10)
    return u.on_host(), len(solved.history)


def assert_solves_both_ways(solver, matrix, is_held):
    on, held = solver.matrix.device, np.flatnonzero(is_held)
    f, start = np.random.default_rng(1).standard_normal((2, len(is_held)))
    for transpose in False, True, False:
        u = on.upload(start.copy())
        solved = solver.solve(on.upload(f), u, 1e-10, transpose)
        applied = matrix.T if transpose else matrix
        forces = applied @ on.download(u) - f
        assert np.array_equal(on.download(u)[held], start[held])
        assert np.linalg.norm(forces[~is_held]) <= 1.01e-10 * np.linalg.norm((applied @ start - f)[~is_held])
        assert_close(on.download(solved.reactions), forces[held], 1e-10)
        assert solved.work == pytest.approx(f @ on.download(u))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    ("mesh", "method", "dtype"),
    [
        (GRID, "geometric", "float64"),
        (GRID, "geometric", "float32"),
        (GRID, "jacobi", "float64"),
        (GRID, "direct", "float64"),
        (scrambled((6, 5, 4)), "algebraic", "float64"),
    ],
)
def test_an_unsymmetric_matrix_and_its_transpose(device, mesh, method, dtype, width):
    element = unsymmetric(width)
    is_held = np.random.default_rng(0).random(width * mesh.node_count) < 0.05
    solver = linear_solver(mesh, fem.ElementMatrix(element), is_held, method, device, dtype, dense_limit=60)
    assert ("sparse LU" if method == "direct" else "BiCGStab") in solver.description
    assert_solves_both_ways(solver, hex8.given(mesh.points, mesh.cells, element, 1), is_held)


@pytest.mark.parametrize("method", ["geometric", "direct"])
def test_a_refresh_follows_the_symmetry_and_the_values_of_the_form(device, method):
    is_held, element = GRID.points[:, 0] == 0, unsymmetric(1)
    solver = linear_solver(GRID, fem.ElementMatrix(element + element.T), is_held, method, device)
    for matrix, scale in (element, 1.0), (element, 7.0), (unsymmetric(1, seed=1), 7.0), (element + element.T, 1.0):
        solver.refresh(weak_form(GRID, fem.ElementMatrix(matrix, scale)))
        assert_solves_both_ways(solver, hex8.given(GRID.points, GRID.cells, matrix, scale), is_held)
    assert ("Cholesky" if method == "direct" else "CG in") in solver.description


@pytest.mark.parametrize("method", ["jacobi", "direct"])
def test_a_singular_unsymmetric_matrix_does_not_converge(device, method):
    cube, on = fem.box((1, 1, 1)), get_device(device)
    solver = linear_solver(cube, fem.ElementMatrix(np.outer(np.arange(1, 9), np.ones(8))), np.zeros(8), method, device)
    with pytest.raises(fem.ConvergenceError):
        solver.solve(on.upload(np.eye(8)[0]), on.zeros(8, np.float64), 1e-8)


@pytest.mark.parametrize("method", ["geometric", "jacobi"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_refresh_keeps_the_arrays_and_the_captured_iteration(device, method, dtype):
    solver = linear_solver(GRID, graded(0), CLAMPED, method, device, dtype, dense_limit=60)
    preconditioner, operator = solver.preconditioner, solver.operator
    for material in graded(1), graded(2, 100, factor=2e11):
        solver.refresh(weak_form(GRID, material))
        assert solver.preconditioner is preconditioner and solver.operator is operator
        u, iterations = bent(solver)
        fresh_u, fresh_iterations = bent(linear_solver(GRID, material, CLAMPED, method, device, dtype, dense_limit=60))
        assert_close(u, fresh_u, 1e-8)
        assert abs(iterations - fresh_iterations) <= get_device(device).pick(cpu=0, gpu=1 + fresh_iterations // 10)


def test_a_refresh_with_no_room_beside_the_old_levels_builds_new_ones(device, monkeypatch):
    on, solver = get_device(device), linear_solver(GRID, graded(0), CLAMPED, "geometric", device, dense_limit=60)
    old_levels, empty = weakref.ref(solver.preconditioner.jacobi), on.empty

    def empty_if_there_is_room(size, dtype):
        if old_levels() and size > len(CLAMPED):
            raise MemoryError
        return empty(size, dtype)

    with monkeypatch.context() as patch:
        patch.setattr(on, "empty", empty_if_there_is_room)
        solver.refresh(weak_form(GRID, graded(1)))
    assert old_levels() is None
    assert_close(bent(solver)[0], bent(linear_solver(GRID, graded(1), CLAMPED, "direct", device))[0], 1e-8)


def test_a_refresh_changes_the_precision_of_the_cycle_with_the_contrast(device):
    solver = linear_solver(GRID, graded(0), CLAMPED, "geometric", device)
    for contrast, precision in (1e12, "float64)"), (10, "float32)"):
        solver.refresh(weak_form(GRID, graded(0, contrast)))
        assert solver.description.endswith(precision)


def test_a_refresh_keeps_the_aggregates_until_the_moduli_have_drifted(device):
    solver = linear_solver(GRID, fem.Elastic(1, 0.3), CLAMPED, "algebraic", device)
    for contrast, keeps in (5, True), (50, True), (500, False), (5000, True):
        before = solver.hierarchy.levels[0].prolongator.pattern
        solver.refresh(weak_form(GRID, graded(0, contrast)))
        assert (solver.hierarchy.levels[0].prolongator.pattern is before) == keeps


@pytest.mark.parametrize("method", ["geometric", "algebraic", "jacobi"])
def test_a_refresh_needs_no_more_memory_than_the_first_solve(method):
    mesh = fem.box((32, 32, 32))
    is_held = np.repeat(mesh.points[:, 0] == 0, 3)
    old, new = (fem.Elastic(1 + np.random.default_rng(seed).random(mesh.cell_count), 0.3) for seed in (0, 1))
    form = weak_form(mesh, new)
    linear_solver(mesh, old, is_held, method, "cpu", dense_limit=100).refresh(form)  # compiles, and warms the mesh

    tracemalloc.start()
    try:
        solver = linear_solver(mesh, old, is_held, method, "cpu", dense_limit=100)
        solver.solve_load_case(Entries(np.array([98]), np.ones(1)), np.zeros(is_held.sum()), 0.5)
        first_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        solver.refresh(form)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 1.05 * first_peak


@pytest.mark.parametrize("method", ["geometric", "algebraic", "jacobi", "direct"])
def test_a_solver_is_freed_without_the_garbage_collector(device, method):
    solver = linear_solver(GRID, graded(0), CLAMPED, method, device)
    solver.refresh(weak_form(GRID, graded(1)))
    bent(solver)
    parts = [weakref.ref(part) for part in (solver, solver.matrix, solver.operator, solver.preconditioner.jacobi)]
    gc.disable()
    try:
        del solver
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()
