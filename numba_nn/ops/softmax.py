"""Softmax along the last axis: p_i = exp(x_i - max x) / sum_j exp(x_j - max x)."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.jit import Array, Real, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import larger
from numba_nn.ops import softmax_gpu
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.elementary import quick_exponential
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.rows import make_compensated_sum, rows_per_task, start_of_column


def softmax(
    x: Any, *, transpose: bool = False, out: Any = None, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Any:
    """exp(x) over its sum along the last axis. An entry of -inf gets 0, and a row of nothing else is NaN.

    With `transpose`, the result is stored with its last two axes swapped. Without, `out` may be x.

    >>> softmax([[0, 0], [5, -np.inf]], transpose=True).tolist()
    [[0.5, 1.0], [0.5, 0.0]]
    """
    operation = _TRANSPOSED if transpose else _SOFTMAX
    return operation({"x": x}, out, dtype, device, bool(transpose))


def _result_shape(shapes: dict[str, Shape], transpose: bool) -> Shape:
    shape = shapes["x"]
    if len(shape) < (2 if transpose else 1):
        needed = "two axes to transpose" if transpose else "one axis"
        raise InputError(f"x must have at least {needed}, but its shape is {shape}")
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


def _launch(plan: CallPlan, transpose: bool) -> Launch:
    launch = plan.device.pick(_launch_on_cpu, softmax_gpu.launch)
    return launch(plan.device, plan.operand("x"), plan.given("out"), transpose)


_SOFTMAX = Operation(_result_shape, _launch, in_place=("x",))
_TRANSPOSED = Operation(_result_shape, _launch)


def _launch_on_cpu(device: Device, x: Matrix, out: Matrix, transpose: bool) -> Launch:
    share = rows_per_task(x.rows, x.columns)
    return device.bind(_cpu_kernel(x.values.dtype, transpose), -(-x.rows // share), share, x, out)


@cache
def make_row_exp(dtype: np.dtype[Any]) -> Callable[[Array, int, Real, Array, int], Real]:
    """Builds the CPU's function of (row, count, scale, out, step) that stores exp(scale (row - max row)).

    That function returns the sum, in float64.
    """
    exp = quick_exponential(dtype)

    @jitable
    def store_weight(index: int, args: tuple[Array, Real, Real, Array, int]) -> Real:
        row, row_max, scale, out, step = args
        weight = exp((load_real(row, index) - row_max) * scale)
        store_real(out, index * step, weight)
        return weight

    store_weights = make_compensated_sum(store_weight)

    @jitable
    def exponentiate(row: Array, count: int, scale: Real, out: Array, step: int) -> Real:
        row_max = load_real(row, 0)
        for index in range(count):
            row_max = larger(row_max, load_real(row, index))
        return store_weights(count, (row, row_max, scale, out, step))

    return exponentiate


@cache
def _cpu_kernel(dtype: np.dtype[Any], transpose: bool) -> ForEach:
    exponentiate = make_row_exp(dtype)
    real = dtype.type

    def softmax_rows(item: int, share: int, x: Matrix, out: Matrix) -> None:
        step = out.columns if transpose else 1
        for row in range(item * share, min((item + 1) * share, x.rows)):
            result = tail(out.values, start_of_column(out, row, x.columns) if transpose else row * out.stride)
            factor = real(1 / exponentiate(tail(x.values, row * x.stride), x.columns, real(1), result, step))
            for index in range(x.columns):
                store_real(result, index * step, load_real(result, index * step) * factor)

    return CpuForEach(softmax_rows)
