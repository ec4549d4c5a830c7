"""Whole solves on two threads. Sizes count nodes along an edge."""

import tracemalloc

import pytest

from samples import assert_close
from solve_peers import pyamg_with_rigid_motions, sheet_in_scikit_fem
from solve_problems import Sheet, cube, in_form, measure_solve

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize(("form", "nodes"), [("general", 30), ("general", 65), ("voxel", 80)])
def test_solve(measure, form, nodes):
    problem = in_form(cube, form, nodes - 1)
    figure, _ = measure_solve(measure, f"{nodes}^3 cube, {form}", problem, 21 if nodes == 30 else 5, device="cpu")
    mesh = problem.unused_mesh()
    tracemalloc.start()
    problem.solve(mesh, device="cpu")
    figure["peak_bytes"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_pyamg(measure):
    problem = in_form(cube, "general", 29)
    solve = pyamg_with_rigid_motions(problem)
    assert_close(problem.solve(device="cpu").displacement, solve(), 1e-6)
    measure("30^3 cube, general: pyamg", solve, rounds=5, warmup=0)["unknowns"] = 3 * problem.mesh.node_count


def test_sheet(measure):
    measure_solve(measure, "sheet", Sheet(224), rounds=5, device="cpu")


def test_sheet_in_scikit_fem(measure):
    problem, found = Sheet(224), []
    mesh = problem.unused_mesh()
    figure = measure(
        "sheet: scikit-fem with pyamg", lambda: found.append(sheet_in_scikit_fem(mesh)), rounds=3, warmup=0
    )
    figure["unknowns"] = found[0].size
    assert_close(problem.solve(mesh, formulation="full", device="cpu").displacement, found[0], 1e-6)
