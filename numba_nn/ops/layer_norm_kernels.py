"""The kernels of layer normalisation, which can first add a layer's result to their input.

Without that they are `careful`: they measure from a row's first entry, so that a large mean costs no digits, and
shrink a row whose squares would overflow.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks, ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.reductions import larger, largest
from numba_fem.runtime.lang.vec import reciprocal, total
from numba_nn.ops.fragments import MOST_THREADS, Spread, piece_reader, piece_writer, trimming
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import across_team, maximum, plus
from numba_nn.ops.rows import SHARED_BYTES, Teams, locating, rows_an_item, summing, teams_for


class Norm(NamedTuple):
    weight: Matrix  # one row, which may be `absent`
    bias: Matrix
    eps: Real


def norm_of(weight: Matrix, bias: Matrix, eps: float) -> Norm:
    return Norm(weight, bias, computed_in(weight.values.dtype).type(eps))


def launch(device: Device, x: Matrix, norm: Norm, out: Matrix, addend: Matrix | None = None) -> Launch:
    """With `addend`, which has the precision of `out`, the sum replaces x."""
    args = x, out if addend is None else addend, norm, out
    adds = addend is not None
    return device.pick(_launch_on_cpu, _launch_on_gpu)(device, args, adds)


def _launch_on_cpu(device: Device, args: tuple[Matrix, Matrix, Norm, Matrix], adds: bool) -> Launch:
    share = rows_an_item(args[0].rows, args[0].columns)
    return device.bind(_cpu_kernel(args[0].values.dtype, adds), -(-args[0].rows // share), share, *args)


def _launch_on_gpu(device: Device, args: tuple[Matrix, Matrix, Norm, Matrix], adds: bool) -> Launch:
    x, _, norm, out = args
    dtypes = x.values.dtype, norm.weight.values.dtype, out.values.dtype
    teams = teams_for(x.columns, bool(x.aligned and out.aligned), *dtypes)
    return device.bind(_gpu_kernel(teams, *dtypes, adds), teams.blocks(x.rows), *args, shared_bytes=SHARED_BYTES)


@cache
def scaling(real: np.dtype[Any]) -> tuple[Callable[[Real], Real], Callable[[Real, Real, Real], Real]]:
    """Functions that give the factor that keeps squares finite, and 1 / sqrt(variance + eps) after that factor."""
    info = np.finfo(real)
    one = real.type(1)
    huge = real.type(2.0 ** (info.maxexp // 2 - 18))
    small = real.type(2.0 ** -(info.maxexp // 2 + 18))
    tiny = info.tiny

    @jitable
    def scale_for(peak: Real) -> Real:
        return small if peak > huge else one

    @jitable
    def inverse_deviation(variance: Real, eps: Real, scale: Real) -> Real:
        return reciprocal(math.sqrt(variance + (eps if scale == one else larger(eps * scale * scale, tiny))))

    return scale_for, inverse_deviation


@jitable
def _deviation(index: int, args: tuple[Array, Real, Real, Real]) -> Real:
    values, scale, origin, mean = args
    return load_real(values, index) * scale - origin - mean


@jitable
def _squared_deviation(index: int, args: tuple[Array, Real, Real, Real]) -> Real:
    deviation = _deviation(index, args)
    return deviation * deviation


_sum_of_deviations = summing(_deviation)
_sum_of_squares = summing(_squared_deviation)


@cache
def _cpu_kernel(dtype: np.dtype[Any], adds: bool) -> ForEach:
    scale_for, inverse_deviation = scaling(dtype)
    real = dtype.type
    zero = dtype.type(0)

    def normalise_rows(item: int, share: int, x: Matrix, addend: Matrix, norm: Norm, out: Matrix) -> None:
        for row in range(item * share, min((item + 1) * share, x.rows)):
            values = tail(x.values, row * x.stride)
            peak = zero
            for index in range(x.columns * adds):
                store_real(values, index, load_real(values, index) + load_real(addend.values, row * x.columns + index))
            for index in range(x.columns):
                peak = larger(peak, abs(load_real(values, index)))
            scale = scale_for(peak)
            origin = load_real(values, 0) * scale
            mean = real(_sum_of_deviations(x.columns, (values, scale, origin, zero)) / x.columns)
            centred = values, scale, origin, mean
            factor = inverse_deviation(real(_sum_of_squares(x.columns, centred) / x.columns), norm.eps, scale)
            for index in range(x.columns):
                result = _deviation(index, centred) * factor
                result = result * load_real(norm.weight.values, index) if norm.weight.columns else result
                result = result + load_real(norm.bias.values, index) if norm.bias.columns else result
                store_real(out.values, row * out.stride + index, result)

    return ForEach(normalise_rows)


@cache
def measuring(spread: Spread, dtype: np.dtype[Any], careful: bool) -> Callable[..., tuple[Real, Real, Real, Real]]:
    """A function that gives a row's figures for `standardised`. It uses the first three slots of shared memory."""
    real = computed_in(dtype).type
    trim = trimming(spread)
    scale_for, inverse_deviation = scaling(computed_in(dtype))
    zero = real(0)
    one = real(1)
    highest = across_team(maximum, spread.threads)
    summed = across_team(plus, spread.threads)
    may_overflow = careful and dtype != np.float16

    @jitable
    def measure(piece: Vec, x: Matrix, row: int, place: int, eps: Real, shared: Array) -> tuple[Real, Real, Real, Real]:
        origin = load_real(x.values, min(row, x.rows - 1) * x.stride) if careful else zero
        scale = one
        if may_overflow:
            scale = scale_for(highest(larger(largest(piece), largest(zero - piece)), zero, shared, 2))
        origin = origin * scale
        share = reciprocal(real(int32(x.columns)))
        mean = summed(total(trim(piece * scale - origin, x.columns, place, zero)), zero, shared, 0) * share
        deviations = trim(piece * scale - origin - mean, x.columns, place, zero)
        variance = summed(total(deviations * deviations), zero, shared, 1) * share
        return scale, origin, mean, inverse_deviation(variance, eps, scale)

    return measure


@jitable
def standardised(piece: Vec, figures: tuple[Real, Real, Real, Real]) -> Vec:
    scale, origin, mean, factor = figures
    return (piece * scale - origin - mean) * factor


@cache
def _gpu_kernel(
    teams: Teams, dtype: np.dtype[Any], of_norm: np.dtype[Any], of_out: np.dtype[Any], adds: bool
) -> Blocks:
    spread = teams.spread
    real = computed_in(dtype)
    locate = locating(teams)
    read, read_norm, read_addend = (piece_reader(spread, kind) for kind in (dtype, of_norm, of_out))
    write_back = piece_writer(spread, dtype)
    write = piece_writer(spread, of_out)
    measure = measuring(spread, dtype, not adds)

    @cuda.jit
    def normalise_row(x: Matrix, addend: Matrix, norm: Norm, out: Matrix) -> None:
        """A thread keeps its piece of a row in registers, so memory is read once. The weight zeroes any padding."""
        shared = cuda.shared.array(0, real)
        row, place = locate()
        await_earlier()
        piece = read(x, row, place)
        if adds:
            piece = piece + read_addend(addend, row, place)
        figures = measure(piece, x, row, place, norm.eps, shared)
        if adds:
            write_back(x, row, place, piece)
        if row < x.rows:
            result = standardised(piece, figures)
            if norm.weight.columns:
                result = result * read_norm(norm.weight, 0, place)
            write(out, row, place, result + read_norm(norm.bias, 0, place))

    # Left alone, a large block takes so many registers that no other can load while it sums.
    return Blocks(
        normalise_row, (teams.threads, MOST_THREADS // teams.threads) if teams.threads >= 256 else (teams.threads,)
    )
