"""Nonlinear solves and buckling, from a mesh in host memory to the answer there."""

from functools import partial

import numpy as np
import pytest

import bracket
import numba_fem as fem
from nonlinear_problems import CUBES, POISSON, YOUNG, cube_mesh, network_material, reaction, stretched
from numba_fem.runtime import get_device
from solve_peers import cube_in_torch_fem
from whole_process import measure_new_energy

NODES, BRACKET, DEVICE = 60, "2M", "cuda"
pytestmark = pytest.mark.usefixtures("gpu")


def measure_steps(measure, name, new_mesh, solve, rounds=3):
    """Each round starts from a mesh that has kept no set-up. Gives the last result."""
    pool, last = get_device("cuda").pool, []

    def setup():
        last.clear()
        return (new_mesh(),)

    def work(mesh):
        last.append(solve(mesh, device=DEVICE))
        assert last[0].displacement.size  # asking for it copies it to the host, which counts

    pool.take_peak()
    before = pool.bytes_in_use()
    figure = measure(name, work, setup=setup, rounds=rounds)
    (result,) = last
    figure |= {"unknowns": result.solution.size, "peak_bytes": pool.take_peak() - before}
    figure |= {"newton_iterations": result.iterations, "iterations": result.linear_iterations}
    return result


@pytest.mark.parametrize("form", ["voxel", "general"])
@pytest.mark.parametrize("name", CUBES)
def test_cube(measure, name, form):
    """The general form has the same cells, but takes the multigrid of a mesh that is no grid."""
    cube = CUBES[name]()
    solve = partial(cube.solve, preconditioner="algebraic" if form == "general" else "auto")
    result = measure_steps(measure, f"{name}, {form}", partial(cube_mesh, NODES), solve)
    assert reaction(result) == pytest.approx(cube.reactions[NODES], rel=1e-6)


@pytest.mark.parametrize("law", ["a 2-32-32-1 network", "NeoHookean"])
def test_law(measure, law):
    """Both only resemble the cube's own law, in which the change of volume has another energy."""
    cube = stretched(fem.NeoHookean(YOUNG, POISSON) if law == "NeoHookean" else network_material())
    result = measure_steps(measure, f"neo-Hookean cube: {law}", partial(cube_mesh, NODES), cube.solve)
    assert reaction(result) == pytest.approx(CUBES["neo-Hookean cube"]().reactions[NODES], rel=0.15)


def test_bracket(measure):
    mesh = bracket.bracket(BRACKET)
    result = measure_steps(
        measure, "yielding tet10 bracket", partial(bracket.unused_copy, mesh), bracket.solve_yielding
    )
    assert len(result.frames) == bracket.INCREMENTS
    assert result.reaction[:, 0].sum() == pytest.approx(-bracket.YIELDING_FORCE, rel=1e-6)
    worst = mesh.points[result.equivalent_plastic_strain.argmax()]
    assert np.linalg.norm(mesh.points[mesh.nodes("bolts")] - worst, axis=1).min() < 4


def test_buckling(measure):
    """A clamped column, whose two lowest factors are Euler's."""
    found = []

    def buckle(mesh):
        conditions = [fem.Fixed(mesh.faces(x=0)), fem.Force(mesh.faces(x=20), (-1, 0, 0))]
        found[:] = [fem.buckling(mesh, fem.Elastic(YOUNG, 0), conditions, 5, device=DEVICE)]

    shape = 20 * (NODES // 3), NODES // 3, NODES // 3
    figure = measure("five buckling factors", buckle, setup=lambda: (fem.box(shape, (20, 1, 1)),), rounds=3)
    figure |= {"unknowns": found[0].shapes[0].size, "iterations": found[0].iterations}
    assert found[0].factors[:2] == pytest.approx(np.pi**2 * YOUNG / 12 / 40**2, rel=5e-3)


@pytest.mark.unrehearsed
def test_new_energy(measure, tmp_path):
    measure_new_energy(measure, tmp_path, DEVICE)


@pytest.mark.unrehearsed
@pytest.mark.parametrize("name", CUBES)
def test_torch_fem(measure, torch_fem, name):
    from torch import cuda

    cube = CUBES[name]()
    assert cube_in_torch_fem(cube, 13, DEVICE)() == pytest.approx(cube.reactions[13], rel=1e-6)  # and warms it up
    solve, reactions = cube_in_torch_fem(cube, NODES, DEVICE), []
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    figure = measure(f"{name}: torch-fem", lambda: reactions.append(solve()), rounds=2, warmup=0)
    figure |= {"unknowns": 3 * NODES**3, "peak_bytes": cuda.max_memory_allocated()}
    assert reactions == pytest.approx([cube.reactions[NODES]] * len(reactions), rel=1e-6)
