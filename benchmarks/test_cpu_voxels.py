"""Topology optimisation on two threads, beside the NumPy and SciPy version that the tests use."""

from itertools import islice

import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg

import numba_fem as fem
from element_meshes import box_of
from numba_fem.analysis.design.surface.saving import save_stl
from numba_fem.cli.optimize import cantilever
from reference import hex8, topology
from stl_files import Solid

STEPS, (MESH, MATERIAL, CONDITIONS) = 20, cantilever((64, 32, 32))
pytestmark = pytest.mark.usefixtures("two_threads")


def optimized():
    return fem.optimize(MESH, MATERIAL, CONDITIONS, volume=0.3, steps=STEPS, tolerance=0, device="cpu")


def test_steps(measure):
    iterations = round(float(np.mean([step.iterations for step in optimized().steps])), 1)
    measure("a step on 64 x 32 x 32, mean of 20", optimized, each=STEPS, rounds=3, warmup=0).update(
        unknowns=3 * MESH.node_count, iterations=iterations
    )


def test_scipy(measure):
    """With Jacobi-CG from the last solution."""
    loads, tip, history, calls = np.zeros((MESH.node_count, 3)), MESH.nodes(x=2, z=0), [], []
    loads[tip, 2], held = -1 / len(tip), np.ravel(3 * MESH.nodes(x=0)[:, None] + np.arange(3))
    element = hex8.elasticity(MESH.points[MESH.cells[0]], np.arange(8)[None], 1, 0.3).toarray()[None]

    def solve(matrix, forces, last):
        jacobi = sparse.diags_array(1 / matrix.diagonal())
        u, failed = cg(matrix, forces[:, 0], last[:, 0], rtol=1e-6, M=jacobi, callback=lambda _: calls.append(1))
        assert not failed
        return u[:, None]

    def run():
        designs = topology.designs(
            MESH.points, MESH.cells, element, held, loads.reshape(-1, 1), 0.3, 2 / 32, solve=solve
        )
        history.extend(compliance for _, compliance in islice(designs, STEPS))

    measure("the same in SciPy", run, each=STEPS, rounds=1, warmup=0).update(
        unknowns=loads.size, iterations=round(len(calls) / STEPS)
    )
    assert optimized().history == pytest.approx(history, rel=1e-4)


@pytest.mark.parametrize("cells", ["256 x 128 x 128", "2M tet4"])
def test_stl(measure, tmp_path, cells):
    size = 2, 1, 1
    mesh = box_of("tet4", (110, 55, 55), size, shift=0.2) if "tet4" in cells else fem.box((256, 128, 128), size)
    density = ndimage.map_coordinates(optimized().image, 32 * mesh.cell_centers.T - 0.5, order=1, mode="nearest")
    measure(f"an STL of {cells} cells", lambda: save_stl(tmp_path / "part.stl", mesh, density, 0.5), rounds=3, warmup=0)
    assert Solid(tmp_path / "part.stl").volume == pytest.approx(mesh.cell_volumes[density >= 0.5].sum(), rel=1e-3)
