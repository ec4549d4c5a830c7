import numpy as np
import pytest

from numba_fem.analysis.results.invariants import principal


@pytest.mark.parametrize("scale", [1, -1, 1e-200, 1e200])
@pytest.mark.parametrize(
    "values",
    [
        *([3, 1, -2], [1, 0, -1], [1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0]),
        *([2, 1 + 1e-9, 1], [1, 1 - 1e-9, -5], [1 + 1e-9, 1, 1 - 3e-9], [1 + 4e-16, 1, 1], [1, 1e-12, 0]),
    ],
)
def test_all_digits_are_right_however_close_the_eigenvalues_are(values, scale):
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((5000, 3, 3))).Q
    turns[0] = np.eye(3)
    tensors = turns * np.multiply(values, scale) @ turns.mT
    found = principal(tensors[:, [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]])
    assert np.abs(found - np.sort(np.multiply(values, scale))[::-1]).max() <= 1e-14 * abs(scale)
    assert (np.diff(found) <= 0).all()


def test_a_rank_may_have_no_nodes():
    assert principal(np.empty((0, 6))).shape == (0, 3)
