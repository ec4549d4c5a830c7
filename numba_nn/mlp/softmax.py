"""Softmax or log-softmax over an MLP's few outputs, in place. One thread takes a sample, so `inline` can use it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.jit import Array, Real, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_nn.ops.elementary import exponentials
from numba_nn.ops.matrix import Matrix

SOFTMAXES = "softmax", "log_softmax"


def launch(device: Device, name: str, matrix: Matrix) -> Launch:
    return device.bind(_kernel(name, computed_in(matrix.values.dtype)), matrix.rows, matrix)


@cache
def softmax_of_row(name: str, dtype: np.dtype[Any]) -> Callable[[Array, int], None]:
    """Builds the function of (values, count), which computes in `dtype`."""
    exp = exponentials(dtype)[0]
    zero = dtype.type(0)

    @jitable
    def max_and_total(values: Array, count: int) -> tuple[Real, Real]:
        row_max = load_real(values, 0)
        total = zero
        for index in range(1, count):
            row_max = max(row_max, load_real(values, index))
        for index in range(count):
            total += exp(load_real(values, index) - row_max)
        return row_max, total

    @jitable
    def softmax(values: Array, count: int) -> None:
        row_max, total = max_and_total(values, count)
        for index in range(count):
            store_real(values, index, exp(load_real(values, index) - row_max) / total)

    @jitable
    def log_softmax(values: Array, count: int) -> None:
        row_max, total = max_and_total(values, count)
        log_total = math.log(total)
        for index in range(count):
            store_real(values, index, (load_real(values, index) - row_max) - log_total)

    return softmax if name == "softmax" else log_softmax


@cache
def _kernel(name: str, dtype: np.dtype[Any]) -> ForEach:
    normalise = softmax_of_row(name, dtype)

    def softmax_of_sample(row: int, matrix: Matrix) -> None:
        normalise(tail(matrix.values, row * matrix.stride), matrix.columns)

    return ForEach(softmax_of_sample, threaded=False)
