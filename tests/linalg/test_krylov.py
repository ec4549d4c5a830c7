import numpy as np
import pytest

import numba_fem as fem
from numba_fem.linalg import krylov
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime import get_device
from samples import assert_close, scrambled


@pytest.mark.parametrize("size", [1, 4096, 4097, 5_000_001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dot_products_sum_in_float64(device, size, dtype):
    on, x = get_device(device), np.random.default_rng(0).standard_normal(size).astype(dtype)
    norm = VectorSpace(on, size, np.dtype(dtype)).norm(on.upload(x))
    assert norm == pytest.approx(np.linalg.norm(x.astype(float)), rel=1e-13)


@pytest.mark.parametrize(
    ("limit", "status"), [(5, krylov.REACHED_LIMIT), (17, krylov.REACHED_LIMIT), (500, krylov.REACHED_TARGET)]
)
@pytest.mark.parametrize("method", [krylov.ConjugateGradients, krylov.BiCgStab])
def test_stopping_inside_a_batch_changes_nothing(device, method, limit, status):
    rng, mesh = np.random.default_rng(0), scrambled((5, 4, 3))
    root, b = rng.standard_normal((8, 8)), rng.standard_normal(mesh.node_count)
    material = fem.ElementMatrix(root @ root.T + np.eye(8))
    on, outcomes = get_device(device), []
    operator = fem.assemble(mesh, material, device=on).on_device
    jacobi = Jacobi.from_diagonal(on, operator.device_diagonal(), b.dtype)
    for batch in 1, 16:
        solver = method(VectorSpace(on, len(b), b.dtype), operator.program, jacobi.apply, batch)
        for _ in range(2):  # the second solve must not see the first
            x, stopped, steps = solver.solve(on.upload(b), 1 / np.linalg.norm(b), 1e-10, limit)
        residual = np.linalg.norm(b / np.linalg.norm(b) - operator @ on.download(x))
        assert (stopped, residual) == (status, pytest.approx(steps[-1, 0], rel=1e-3))
        outcomes.append(np.log(steps[:, 0]))
    assert_close(*outcomes, 1e-6)


def test_iterations_are_queued_ahead_only_while_they_are_needed():
    """As on a GPU. The same steps come of fewer readings, and no product is wasted."""
    diagonal, products, readings = np.linspace(1, 100, 500), [], []

    def operator(x, out):
        products.append(np.multiply(diagonal, x, out=out))

    def solved(longest_batch):
        space = VectorSpace(get_device("cpu"), 500, diagonal.dtype)
        solver = krylov.ConjugateGradients(space, operator, lambda r, z: np.copyto(z, r), batch=longest_batch)
        solver._batch = 1
        products.clear()
        readings.clear()
        return solver.solve(np.ones(500), 500**-0.5, 1e-10, 1000, lambda count, _: readings.append(count))[2]

    one_by_one = solved(1)
    assert np.array_equal(solved(8), one_by_one)
    assert len(products) == len(one_by_one) > 4 * len(readings)
