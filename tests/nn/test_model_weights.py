"""The quantiser, and the CPU's product with a model's weights."""

import numpy as np
import pytest

from quantised_weights import rounded


@pytest.mark.parametrize("bits", [8, 4])
def test_codes_are_within_half_a_step(bits):
    weights = np.random.default_rng(0).standard_normal((21, 4 * 32 + 3)).astype("f4")
    weights[0], weights[1], weights[2], weights[3, 40] = 0, 0.3, weights[2] * 1e-30, 1000
    error = np.abs(rounded(weights, bits) - weights)
    for first in range(0, weights.shape[1], 32):
        group = weights[:, first : first + 32]
        reach = np.ptp(group, 1) + np.abs(group.min(1)) / 128  # the least value is rounded to 8 bits
        assert (error[:, first : first + 32].max(1) <= 0.505 * reach / (2**bits - 1)).all()
