"""The linear layer on the CPU: BLAS for many rows of x, and a SIMD GEMV for a few."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.compiler.for_cpu import on_this_thread
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import pointer_to, tail
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.lanes import lane_count, lanes_total, load_run
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_nn.ops.activations import activation_of
from numba_nn.ops.matrix import Matrix

FEW_ROWS = 5  # BLAS first copies the weights into its own order, which costs about as much as this many rows
MANY_WEIGHTS = 1 << 22  # more come from main memory, which takes the threads of BLAS to read at full speed
_COLUMNS_AT_ONCE = 4


def launch(device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str, tf32: bool) -> Launch:
    view_x = x.on_host()
    view_weights = weight.on_host()
    view_biases = bias.on_host()
    view_out = out.on_host()
    dtype = weight.values.dtype
    is_small = x.rows <= FEW_ROWS and weight.rows * weight.columns <= MANY_WEIGHTS
    multiply = _make_gemv(dtype) if is_small else _blas_gemm
    epilogue = _make_epilogue(dtype, activation)

    def run(late: tuple[Array, ...] = ()) -> None:
        result = view_out(late)
        multiply(view_x(late), view_weights(late), result)
        if bias.columns or activation != "identity":
            epilogue(view_biases(late)[0], result)

    return run


def _blas_gemm(x: Array, weights: Array, out: Array) -> None:
    with np.errstate(all="ignore"):  # as on a GPU, infinity and NaN raise no warning
        np.matmul(x, weights.T, out=out)


@cache
def _make_gemv(dtype: np.dtype[Any]) -> Callable[[Array, Array, Array], None]:
    lanes = lane_count(dtype)

    @jitable
    def load_weights(column: int, args: tuple[Array, int, int]) -> Vec:
        weights, start, count = args
        return load_run(weights, min(column, len(weights) - 1) * weights.shape[1] + start, count, 1, lanes)

    load_columns = unrolled_map(load_weights, _COLUMNS_AT_ONCE)

    def gemv(x: Array, weights: Array, out: Array) -> None:
        columns, depth = weights.shape
        whole = depth - depth % lanes
        for first in range(0, columns, _COLUMNS_AT_ONCE):
            for row in range(len(x)):
                inputs = tail(x, row * depth)
                rest = depth - whole
                sums = load_columns(first, (weights, whole, rest)) * load_run(inputs, whole, rest, 1, lanes)[0]
                for start in range(0, whole, lanes):
                    sums = (
                        sums
                        + load_columns(first, (weights, start, lanes)) * load_run(inputs, start, lanes, 1, lanes)[0]
                    )
                for offset in range(min(_COLUMNS_AT_ONCE, columns - first)):
                    out[row, first + offset] = lanes_total(sums[offset])

    return on_this_thread(gemv)


@cache
def _make_epilogue(dtype: np.dtype[Any], activation: str) -> Callable[[Array, Array], None]:
    """Builds the epilogue, out = activation(out + b)."""
    function = activation_of(activation, dtype).value

    def epilogue(biases: Array, out: Array) -> None:
        if len(biases):
            for row in range(len(out)):
                for column in range(len(biases)):
                    out[row, column] = function(out[row, column] + biases[column])
        else:
            entries = pointer_to(out)
            for index in range(out.size):
                entries[index] = function(entries[index])

    return on_this_thread(epilogue)
