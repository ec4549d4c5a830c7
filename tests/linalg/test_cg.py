import numpy as np
import pytest

import numba_fem as fem
from numba_fem.linalg import cg
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime import get_device
from numba_fem.runtime.cpu import Cpu
from samples import assert_close, scrambled


class BatchingCpu(Cpu):
    """Looks at CG's state as seldom as a GPU does."""

    def pick(self, cpu, gpu):
        return gpu if isinstance(gpu, int) else cpu


@pytest.mark.parametrize("size", [1, 2049, 3_000_001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dot_products_sum_in_float64(device, size, dtype):
    on, x = get_device(device), np.random.default_rng(0).standard_normal(size).astype(dtype)
    norm = VectorSpace(on, size, np.dtype(dtype)).norm(on.upload(x))
    assert norm == pytest.approx(np.linalg.norm(x.astype(float)), rel=1e-13)


@pytest.mark.parametrize(("limit", "status"), [(21, cg.REACHED_LIMIT), (500, cg.REACHED_TARGET)])
def test_stopping_inside_a_batch_changes_nothing(device, limit, status):
    rng, mesh = np.random.default_rng(0), scrambled((5, 4, 3))
    root, b = rng.standard_normal((8, 8)), rng.standard_normal(mesh.node_count)
    material = fem.ElementMatrix(root @ root.T + np.eye(8))
    outcomes = []
    for on in get_device("cpu"), BatchingCpu() if device == "cpu" else get_device(device):
        operator = fem.assemble(mesh, material, device=on)
        solver = cg.ConjugateGradients(VectorSpace(on, len(b), b.dtype), operator, Jacobi(operator))
        for _ in range(2):  # the second solve must not see the first
            x, norms, stopped = solver.solve(on.upload(b), 1 / np.linalg.norm(b), 1e-10, limit)
        residual = np.linalg.norm(b / np.linalg.norm(b) - operator @ on.download(x))
        assert (stopped, residual) == (status, pytest.approx(norms[-1], rel=1e-3))
        outcomes.append(np.log(norms))
    assert_close(*outcomes, 1e-6)
