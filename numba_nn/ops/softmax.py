"""Softmax along the last axis."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime import cuda
from numba_fem.runtime.access import tail
from numba_fem.runtime.choice import DeviceLike
from numba_fem.runtime.device import Launch
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Array, Real, Vec, int32, jitable, wide_divide
from numba_fem.runtime.kernel import Blocks, ForEach
from numba_fem.runtime.reals import computed_in, load_real, store_real
from numba_fem.runtime.reductions import larger, largest
from numba_fem.runtime.unrolling import each, repeated
from numba_fem.runtime.vec import total
from numba_nn.ops.calls import Operation, Plan, Shape
from numba_nn.ops.elementary import quick_exponential
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.pieces import Spread, piece_reader, piece_writer, trimming
from numba_nn.ops.rows import SHARED_BYTES, Teams, locating, passing, rows_an_item, summing, teams_for
from numba_nn.ops.teams import maximum, plus


def softmax(
    x: Any, *, transpose: bool = False, out: Any = None, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Any:
    """exp(x) over its sum along the last axis. An entry of -inf gets 0, and a row of nothing else is NaN.

    With `transpose`, the result is stored with its last two axes swapped. Without, `out` may be x.

    >>> softmax([[0, 0], [5, -np.inf]], transpose=True).tolist()
    [[0.5, 1.0], [0.5, 0.0]]
    """
    return (_TRANSPOSED if transpose else _SOFTMAX)({"x": x}, out, dtype, device, bool(transpose))


def _result_shape(shapes: dict[str, Shape], transpose: bool) -> Shape:
    shape = shapes["x"]
    if len(shape) <= transpose:
        raise InputError(
            f"x must have at least {'two axes to transpose' if transpose else 'one axis'}, but its shape is {shape}"
        )
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


def _launch(plan: Plan, transpose: bool) -> Launch:
    return plan.device.pick(_launch_on_cpu, _launch_on_gpu)(plan, plan.operand("x"), plan.given("out"), transpose)


_SOFTMAX, _TRANSPOSED = Operation(_result_shape, _launch, in_place=("x",)), Operation(_result_shape, _launch)


@jitable
def _start_of_column(out: Matrix, row: int, length: int) -> int:
    """Where a row of x, of this length, starts in the transposed result."""
    matrix, column = wide_divide(row, out.columns)
    return matrix * length * out.columns + column


def _launch_on_cpu(plan: Plan, x: Matrix, out: Matrix, transpose: bool) -> Launch:
    share = rows_an_item(x.rows, x.columns)
    return plan.device.bind(_cpu_kernel(plan.dtype, transpose), -(-x.rows // share), share, x, out)


@cache
def exponentiating(dtype: np.dtype[Any]) -> Callable[[Array, int, Real, Array, int], Real]:
    """On the CPU: a function of (row, count, scale, out, step) that stores exp(scale (row - peak)).

    It gives their sum, in float64.
    """
    exp = quick_exponential(dtype)

    @jitable
    def store_weight(index: int, args: tuple[Array, Real, Real, Array, int]) -> Real:
        row, peak, scale, out, step = args
        weight = exp((load_real(row, index) - peak) * scale)
        store_real(out, index * step, weight)
        return weight

    store_weights = summing(store_weight)

    @jitable
    def exponentiate(row: Array, count: int, scale: Real, out: Array, step: int) -> Real:
        peak = load_real(row, 0)
        for index in range(count):
            peak = larger(peak, load_real(row, index))
        return store_weights(count, (row, peak, scale, out, step))

    return exponentiate


@cache
def _cpu_kernel(dtype: np.dtype[Any], transpose: bool) -> ForEach:
    exponentiate, real = exponentiating(dtype), dtype.type

    def softmax_rows(item: int, share: int, x: Matrix, out: Matrix) -> None:
        step = out.columns if transpose else 1
        for row in range(item * share, min((item + 1) * share, x.rows)):
            result = tail(out.values, _start_of_column(out, row, x.columns) if transpose else row * out.stride)
            factor = real(1 / exponentiate(tail(x.values, row * x.stride), x.columns, real(1), result, step))
            for index in range(x.columns):
                store_real(result, index * step, load_real(result, index * step) * factor)

    return ForEach(softmax_rows)


def _launch_on_gpu(plan: Plan, x: Matrix, out: Matrix, transpose: bool) -> Launch:
    teams = teams_for(x.columns, plan.dtype)
    kernel = _gpu_kernel(teams, plan.dtype, transpose)
    return plan.device.bind(kernel, teams.blocks(x.rows), x, out, shared_bytes=SHARED_BYTES)


@cache
def _gpu_kernel(teams: Teams, dtype: np.dtype[Any], transpose: bool) -> Blocks:
    (spread, is_long), real = teams, computed_in(dtype)
    run, step, zero, one, lowest = (
        spread.run,
        spread.runs * spread.threads,
        real.type(0),
        real.type(1),
        real.type(-math.inf),
    )
    locate, read, trim = locating(teams), piece_reader(spread, dtype), trimming(spread)
    exp, write = each(quick_exponential(real), spread.items), piece_writer(spread, dtype)
    scatter = _scattering(spread)

    @jitable
    def peak_of(piece: Vec, columns: int, place: int, _: Real) -> Real:
        return largest(trim(piece, columns, place, lowest))

    @jitable
    def weights_of(piece: Vec, columns: int, place: int, peak: Real) -> Vec:
        return exp(trim(piece, columns, place, lowest) - peak)

    @jitable
    def sum_of(piece: Vec, columns: int, place: int, peak: Real) -> Real:
        return total(weights_of(piece, columns, place, peak))

    find_peak, find_sum = passing(teams, dtype, peak_of, maximum), passing(teams, dtype, sum_of, plus)

    @cuda.jit
    def softmax_row(x: Matrix, out: Matrix) -> None:
        """A thread keeps its piece of a row in registers, so memory is read once."""
        shared, (row, place) = cuda.shared.array(0, real), locate()
        piece = read(x, row, place)
        peak = find_peak(piece, x, row, place, zero, lowest, shared, 0)
        factor = one / find_sum(piece, x, row, place, peak, zero, shared, 1)
        while row < x.rows:
            result = weights_of(piece, x.columns, place, peak) * factor
            if transpose:
                scatter(0, result, (out, _start_of_column(out, row, x.columns), x.columns, place))
            else:
                write(out, row, place, result)
            place = int32(place + step)
            if not is_long or place * run >= x.columns:
                break
            piece = read(x, row, place)

    return Blocks(softmax_row, (teams.threads,))


def _scattering(spread: Spread) -> Callable[..., Vec]:
    """Teams with neighbouring rows run together, so their single items join up in the cache."""
    run, _, threads = spread

    @jitable
    def scatter_item(index: int, piece: Vec, args: tuple[Matrix, int, int, int]) -> Vec:
        out, start, length, place = args
        column = (place + index // run * threads) * run + index % run
        if column < length:
            store_real(out.values, start + column * out.columns, piece[index])
        return piece

    return repeated(scatter_item, spread.items)
