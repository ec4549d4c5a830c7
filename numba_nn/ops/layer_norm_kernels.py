"""The kernels of LayerNorm and RMSNorm, which can first add a residual to their input.

Without a residual they are `careful`: they measure from a row's first entry, so that a large mean costs no digits, and
they scale down a row whose squares would overflow.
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
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.reductions import larger, largest
from numba_fem.runtime.lang.vec import reciprocal, total
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, fragment_reader, fragment_writer, make_trim
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import group_reduce, maximum, plus
from numba_nn.ops.rows import SHARED_BYTES, make_compensated_sum, make_row_locator, row_layout, rows_per_task


class LayerNormWeights(NamedTuple):
    """The parameters of y = (x - mean) / sqrt(variance + eps) * weight + bias. RMSNorm takes the mean to be 0."""

    weight: Matrix  # one row, which may be `absent`
    bias: Matrix
    eps: Real
    centred: int  # 1 if the mean is subtracted, and 0 for RMSNorm


def layer_norm_weights(weight: Matrix, bias: Matrix, eps: float, centred: bool = True) -> LayerNormWeights:
    real = computed_in(weight.values.dtype).type
    return LayerNormWeights(weight=weight, bias=bias, eps=real(eps), centred=int(centred))


def launch(device: Device, x: Matrix, norm: LayerNormWeights, out: Matrix, addend: Matrix | None = None) -> Launch:
    """Binds out = layer_norm(x). With `addend`, which has the precision of `out`, x += addend comes first."""
    adds = addend is not None
    launch_on = device.pick(_launch_on_cpu, _launch_on_gpu)
    return launch_on(device, x, out if addend is None else addend, norm, out, adds)


def _launch_on_cpu(
    device: Device, x: Matrix, addend: Matrix, norm: LayerNormWeights, out: Matrix, adds: bool
) -> Launch:
    share = rows_per_task(x.rows, x.columns)
    return device.bind(_cpu_kernel(x.values.dtype, adds), -(-x.rows // share), share, x, addend, norm, out)


def _launch_on_gpu(
    device: Device, x: Matrix, addend: Matrix, norm: LayerNormWeights, out: Matrix, adds: bool
) -> Launch:
    norm_dtype = norm.weight.values.dtype
    layout = row_layout(x.columns, bool(x.aligned and out.aligned), x.values.dtype, norm_dtype, out.values.dtype)
    kernel = _gpu_kernel(layout, x.values.dtype, norm_dtype, out.values.dtype, adds)
    return device.bind(kernel, layout.blocks(x.rows), x, addend, norm, out, shared_bytes=SHARED_BYTES)


@cache
def make_rescaling(real: np.dtype[Any]) -> tuple[Callable[[Real], Real], Callable[[Real, Real, Real], Real]]:
    """Builds two functions: the scale that keeps a row's squares finite, and 1 / sqrt(variance + eps) after it."""
    info = np.finfo(real)
    one = real.type(1)
    huge = real.type(2.0 ** (info.maxexp // 2 - 18))
    small = real.type(2.0 ** -(info.maxexp // 2 + 18))
    tiny = info.tiny

    @jitable
    def scale_for(magnitude: Real) -> Real:
        return small if magnitude > huge else one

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


_sum_of_deviations = make_compensated_sum(_deviation)
_sum_of_squares = make_compensated_sum(_squared_deviation)


@cache
def _cpu_kernel(dtype: np.dtype[Any], adds: bool) -> ForEach:
    scale_for, inverse_deviation = make_rescaling(dtype)
    real = dtype.type
    zero = dtype.type(0)

    def normalise_rows(item: int, share: int, x: Matrix, addend: Matrix, norm: LayerNormWeights, out: Matrix) -> None:
        for row in range(item * share, min((item + 1) * share, x.rows)):
            values = tail(x.values, row * x.stride)
            magnitude = zero
            for index in range(x.columns * adds):
                store_real(values, index, load_real(values, index) + load_real(addend.values, row * x.columns + index))
            for index in range(x.columns):
                magnitude = larger(magnitude, abs(load_real(values, index)))
            scale = scale_for(magnitude)
            origin = mean = zero
            if norm.centred:
                origin = load_real(values, 0) * scale
                mean = real(_sum_of_deviations(x.columns, (values, scale, origin, zero)) / x.columns)
            centred = values, scale, origin, mean
            factor = inverse_deviation(real(_sum_of_squares(x.columns, centred) / x.columns), norm.eps, scale)
            for index in range(x.columns):
                result = _deviation(index, centred) * factor
                result = result * load_real(norm.weight.values, index) if norm.weight.columns else result
                result = result + load_real(norm.bias.values, index) if norm.bias.columns else result
                store_real(out.values, row * out.stride + index, result)

    return CpuForEach(normalise_rows)


@cache
def make_row_statistics(
    layout: FragmentLayout, dtype: np.dtype[Any], careful: bool
) -> Callable[..., tuple[Real, Real, Real, Real]]:
    """Builds the function that returns a row's (scale, origin, mean, 1 / deviation) for `standardised`.

    It uses the first three slots of shared memory.
    """
    real = computed_in(dtype).type
    trim = make_trim(layout)
    scale_for, inverse_deviation = make_rescaling(computed_in(dtype))
    zero = real(0)
    one = real(1)
    reduce_max = group_reduce(maximum, layout.threads)
    reduce_sum = group_reduce(plus, layout.threads)
    may_overflow = careful and dtype != np.float16

    @jitable
    def measure(
        fragment: Vec, x: Matrix, row: int, place: int, norm: LayerNormWeights, shared: Array
    ) -> tuple[Real, Real, Real, Real]:
        origin = load_real(x.values, min(row, x.rows - 1) * x.stride) if careful and norm.centred else zero
        scale = one
        if may_overflow:
            scale = scale_for(reduce_max(larger(largest(fragment), largest(zero - fragment)), zero, shared, 2))
        origin = origin * scale
        share = reciprocal(real(int32(x.columns)))
        mean = zero
        if norm.centred:
            mean = reduce_sum(total(trim(fragment * scale - origin, x.columns, place, zero)), zero, shared, 0) * share
        deviations = trim(fragment * scale - origin - mean, x.columns, place, zero)
        variance = reduce_sum(total(deviations * deviations), zero, shared, 1) * share
        return scale, origin, mean, inverse_deviation(variance, norm.eps, scale)

    return measure


@jitable
def standardised(fragment: Vec, statistics: tuple[Real, Real, Real, Real]) -> Vec:
    """Returns (x - mean) / sqrt(variance + eps)."""
    scale, origin, mean, factor = statistics
    return (fragment * scale - origin - mean) * factor


@cache
def _gpu_kernel(
    layout: FragmentLayout, dtype: np.dtype[Any], norm_dtype: np.dtype[Any], out_dtype: np.dtype[Any], adds: bool
) -> Blocks:
    real = computed_in(dtype)
    locate = make_row_locator(layout)
    read = fragment_reader(layout, dtype)
    read_norm = fragment_reader(layout, norm_dtype)
    read_addend = fragment_reader(layout, out_dtype)
    write_back = fragment_writer(layout, dtype)
    write = fragment_writer(layout, out_dtype)
    measure = make_row_statistics(layout, dtype, not adds)

    @cuda.jit
    def normalise_row(x: Matrix, addend: Matrix, norm: LayerNormWeights, out: Matrix) -> None:
        """A thread keeps its fragment of a row in registers, so x is read once. The weight zeroes any padding."""
        shared = cuda.shared.array(0, real)
        row, place = locate()
        await_earlier()
        fragment = read(x, row, place)
        if adds:
            fragment = fragment + read_addend(addend, row, place)
        statistics = measure(fragment, x, row, place, norm, shared)
        if adds:
            write_back(x, row, place, fragment)
        if row < x.rows:
            result = standardised(fragment, statistics)
            if norm.weight.columns:
                result = result * read_norm(norm.weight, 0, place)
            write(out, row, place, result + read_norm(norm.bias, 0, place))

    threads = layout.block_threads
    if threads < 256:
        return Blocks(normalise_row, (threads,))
    # Without this bound, a large block takes so many registers that no other block can load while it reduces.
    return Blocks(normalise_row, (threads, MAX_THREADS // threads))
