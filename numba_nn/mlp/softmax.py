"""Softmax over a network's few outputs: in place, and by one thread a sample, as `inline` needs it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.access import tail
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, jitable
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.reals import computed_in, load_real, store_real
from numba_nn.ops.elementary import exponentials
from numba_nn.ops.matrix import Matrix


def launch(device: Device, matrix: Matrix) -> Launch:
    return device.bind(_kernel(computed_in(matrix.values.dtype)), matrix.rows, matrix)


@cache
def softmax_of_row(dtype: np.dtype[Any]) -> Callable[[Array, int], None]:
    """A function of (values, count), which computes in `dtype`."""
    exp, zero = exponentials(dtype)[0], dtype.type(0)

    @jitable
    def normalise(values: Array, count: int) -> None:
        peak, total = load_real(values, 0), zero
        for index in range(1, count):
            peak = max(peak, load_real(values, index))
        for index in range(count):
            total += exp(load_real(values, index) - peak)
        for index in range(count):
            store_real(values, index, exp(load_real(values, index) - peak) / total)

    return normalise


@cache
def _kernel(dtype: np.dtype[Any]) -> ForEach:
    normalise = softmax_of_row(dtype)

    def softmax_of_sample(row: int, matrix: Matrix) -> None:
        normalise(tail(matrix.values, row * matrix.stride), matrix.columns)

    return ForEach(softmax_of_sample, threaded=False)
