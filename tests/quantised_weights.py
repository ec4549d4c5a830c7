"""Reads quantised weights back in NumPy, by the layout that numba_nn/ops/quantised.py states."""

import numpy as np

from numba_fem.runtime import get_device
from numba_nn.ops.quantised import quantised

FIRST_BITS = {8: [0, 8, 16, 24], 4: [0, 16, 4, 20, 8, 24, 12, 28]}


def rounded(array, bits):
    """The float64 weights that stand for `array` once it is quantised."""
    weights = quantised(get_device("cpu"), array, bits)
    assert weights.stride % 4 == 0
    groups = -(-weights.columns // 32)
    records = weights.values.reshape(weights.rows, -1)[:, : groups * (1 + bits)].reshape(-1, 1 + bits)
    step, least = ((records[:, :1] >> shift << 16).view("f4").astype(float) for shift in (0, 16))
    codes = (records[:, 1:, None] >> np.array(FIRST_BITS[bits]) & 2**bits - 1).reshape(-1, 32)
    return (least + step * codes).reshape(weights.rows, -1)[:, : weights.columns]
