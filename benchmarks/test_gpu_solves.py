"""Whole solves, from a mesh in host memory to the displacement there."""

from functools import partial
from importlib.util import find_spec

import pytest

import numba_fem as fem
import solve_problems
from numba_fem.runtime import get_device
from samples import assert_close
from solve_peers import torch_fem
from solve_problems import cantilever, in_form, measure_solve
from solve_targets import PEERED

SMALL = {"cube": 24, "beam": 9, "contrast": 18}  # with under a thirtieth of the unknowns
BYTES_AN_UNKNOWN = 113


@pytest.fixture(scope="module")
def hardware(gpu):
    return get_device(gpu).model


def measure_on_gpu(measure, name, problem, rounds, **options):
    pool = get_device("cuda").pool
    pool.take_peak()
    before = pool.bytes_in_use()
    figure, result = measure_solve(measure, name, problem, rounds, device="cuda", **options)
    figure["peak_bytes"] = pool.take_peak() - before
    return result


@pytest.mark.parametrize("size", ["small", "full"])
@pytest.mark.parametrize("form", ["voxel", "general", "shuffled"])
@pytest.mark.parametrize("name", PEERED)
def test_solve(measure, name, form, size):
    problem = in_form(getattr(solve_problems, name), form, *[SMALL[name]] * (size == "small"))
    result = measure_on_gpu(measure, f"{name}, {form}" + ", small" * (size == "small"), problem, rounds=7)
    assert result.residual <= 1e-8


@pytest.mark.skipif(not find_spec("torchfem"), reason="torch-fem is not installed")
@pytest.mark.parametrize("form", ["voxel", "general"])
@pytest.mark.parametrize("name", PEERED)
def test_torch_fem(measure, name, form):
    from torch import cuda

    problem = in_form(getattr(solve_problems, name), form)
    solve = torch_fem(problem)
    assert_close(problem.solve(problem.unused_mesh(), device="cuda").displacement, solve(), 1e-5)
    cuda.reset_peak_memory_stats()
    figure = measure(f"torch-fem: {name}, {form}", solve, rounds=3, warmup=0)
    figure |= {"unknowns": 3 * problem.mesh.node_count, "peak_bytes": cuda.max_memory_allocated()}
    cuda.empty_cache()


@pytest.mark.parametrize("name", ["rubber", "plate", "porous", "inclusions"])
def test_hard_problem(measure, name):
    rounds = {"rounds": 1, "warmup": 0} if name == "inclusions" else {"rounds": 3}
    measure_on_gpu(measure, name, getattr(solve_problems, name)(), **rounds)


@pytest.mark.parametrize("name", ["cantilever", "largest cantilever"])
def test_cantilever(measure, name):
    most_cells = int((get_device("cuda").memory()[0] / BYTES_AN_UNKNOWN / 12) ** (1 / 3)) - 1
    if most_cells < 256:
        pytest.skip("the card is too small")
    cells, rounds = (256, {"rounds": 3}) if name == "cantilever" else (most_cells, {"rounds": 1, "warmup": 0})
    result = measure_on_gpu(measure, name, cantilever(cells), rtol=1e-6, **rounds)
    assert result.displacement[-1, 2] == pytest.approx(-0.2644, rel=2e-3)  # Timoshenko's beam gives 0.268


@pytest.mark.parametrize("form", ["voxel", "general"])
@pytest.mark.parametrize("step", ["update", "load case"])
def test_kept_solver(measure, form, step):
    problem = in_form(solve_problems.contrast, form)
    mesh, material = problem.unused_mesh(), fem.Elastic(problem.young, problem.poisson)
    solver, tip = fem.Solver(mesh, material, fem.Fixed(mesh.faces(x=0)), device="cuda"), mesh.nodes(x=2)
    work = partial(solver.update, material) if step == "update" else partial(solver.solve, fem.Force(tip, (0, 0, -1)))
    measure(f"contrast, {form}: {step}", work)["unknowns"] = 3 * mesh.node_count
