"""Layer normalisation on a GPU for long rows, in the two passes of `long_rows`. All arrays have one precision."""

import math
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.jit import Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.vec import reciprocal, total, vec
from numba_nn.ops import layer_norm_clusters, layer_norm_kernels, long_rows
from numba_nn.ops.fragments import fragment_writer, make_trim
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, make_rescaling, standardised
from numba_nn.ops.matrix import Matrix, as_row
from numba_nn.ops.reductions import group_reduce, plus
from numba_nn.ops.rows import RUNS, row_layout
from numba_nn.ops.teams import Team

_CROWDED = 1 << 15  # columns, past which halves are faster in smaller fragments


def launch(device: Device, x: Matrix, norm: LayerNormWeights, out: Matrix) -> Launch:
    dtype = x.values.dtype
    if not long_rows.is_better_than(row_layout(x.columns, True, dtype), x.columns, dtype):
        return layer_norm_kernels.launch(device, x, norm, out)
    if cluster := layer_norm_clusters.team_for(device, x.columns, dtype):
        return layer_norm_clusters.launch(device, cluster, x, norm, out)
    is_crowded = is_half(dtype) and x.columns > _CROWDED
    team, kept = long_rows.plan_for(device, x.columns, dtype, RUNS // 2 if is_crowded else RUNS, blocks=1)
    kernel = _kernel(team, dtype)
    return device.bind(kernel, x.rows, x, norm, out, kept, shared_bytes=long_rows.shared_bytes(team, kept))


@cache
def _kernel(team: Team, dtype: np.dtype[Any]) -> Blocks:
    layout = team.layout
    run, runs, threads = layout
    real = computed_in(dtype).type
    trim = make_trim(layout)
    scale_for, inverse_deviation = make_rescaling(computed_in(dtype))
    zero = real(0)
    one = real(1)
    reduce_sum = group_reduce(plus, threads)
    items = real(layout.items)
    may_overflow = dtype != np.float16
    small = scale_for(real(math.inf))

    @jitable
    def accumulate(state: Vec, fragment: Vec, length: int, place: int, statistics: tuple[Real, Real]) -> Vec:
        """Merges a fragment into the running (count, mean, M2), by the parallel form of Welford's algorithm."""
        fragment = fragment * statistics[0] - statistics[1]
        if (place + (runs - 1) * threads) * run < length:
            count = items
            mean = total(fragment) * (one / items)
            fragment = fragment - mean
        else:
            count = real(int32((uint32(length - 1 - place * run) // (threads * run) + 1) * run))
            mean = total(trim(fragment, length, place, zero)) / count
            fragment = trim(fragment - mean, length, place, zero)
        delta = mean - state[1]
        share = count * reciprocal(state[0] + count)
        squares = total(fragment * fragment) + delta * delta * (state[0] * share)
        return state + vec(count, delta * share, squares)

    runs_of = long_rows.shifted_reader(layout)
    write = fragment_writer(layout, dtype)

    @jitable
    def finish(fragment: Vec, length: int, place: int, args: tuple[Any, ...]) -> None:
        target, lead, norm, statistics = args
        result = standardised(fragment, statistics)
        if norm.weight.columns:
            result = result * to_reals(runs_of(0, (tail(norm.weight.values, lead), length, place)), target)
        if norm.bias.columns:
            result = result + to_reals(runs_of(0, (tail(norm.bias.values, lead), length, place)), target)
        write(as_row(tail(target, lead), length, 1), 0, place, result)

    split = long_rows.make_split(team, run)
    first_pass, second_pass = long_rows.make_passes(team, dtype, accumulate, finish)

    @cuda.jit
    def normalise_long_row(x: Matrix, norm: LayerNormWeights, out: Matrix, kept: int) -> None:
        """The first pass finds the mean and variance. If a square overflows, it is repeated on a scaled row."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        row = cuda.blockIdx.x
        source = tail(x.values, row * x.stride)
        target = tail(out.values, row * out.stride)
        body, lead, edge = split(source, x.columns, target, thread)
        has_edge = edge < x.columns
        share = reciprocal(real(int32(x.columns)))
        scale = one
        first = load_real(source, 0)
        at_edge = load_real(source, edge if has_edge else 0)
        while True:
            origin = first * scale if norm.centred else zero
            moments = vec(one if has_edge else zero, at_edge * scale - origin, zero)
            moments = first_pass(body, thread, (shared, kept), moments, (scale, origin))
            mean = reduce_sum(moments[0] * moments[1], zero, shared, 0) * share  # its barrier also frees slot 1
            mean = mean if norm.centred else zero
            variance = (
                reduce_sum(moments[2] + moments[0] * (moments[1] - mean) * (moments[1] - mean), zero, shared, 1) * share
            )
            if not may_overflow or math.isfinite(variance) or scale != one:
                break
            scale = small
        statistics = scale, origin, mean, inverse_deviation(variance, norm.eps, scale)
        if has_edge:
            result = standardised(vec(at_edge), statistics)[0]
            result = result * load_real(norm.weight.values, edge) if norm.weight.columns else result
            store_real(target, edge, result + load_real(norm.bias.values, edge) if norm.bias.columns else result)
        second_pass(body, thread, (shared, kept), (target, lead, norm, statistics))

    return Blocks(normalise_long_row, team.bounds)
