"""Layer normalisation on a GPU of the rows that `long_rows` suits. All arrays have one precision."""

import math
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import load_shifted, to_reals
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import reciprocal, total, vec
from numba_nn.ops import layer_norm_kernels, long_rows
from numba_nn.ops.fragments import Spread, piece_writer, trimming
from numba_nn.ops.layer_norm_kernels import Norm, scaling, standardised
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import across_team, plus
from numba_nn.ops.rows import RUNS, teams_for

_CROWDED = 1 << 15  # columns, past which float16 is faster in smaller pieces


def launch(device: Device, x: Matrix, norm: Norm, out: Matrix) -> Launch:
    dtype = x.values.dtype
    if not long_rows.is_better_than(teams_for(x.columns, True, dtype).spread, x.columns, dtype):
        return layer_norm_kernels.launch(device, x, norm, out)
    is_crowded = dtype == np.float16 and x.columns > _CROWDED
    plan = long_rows.plan_for(device, x.columns, dtype, RUNS // 2 if is_crowded else RUNS)
    kernel = _kernel(plan.spread, dtype)
    return device.bind(kernel, x.rows, x, norm, out, plan.kept, shared_bytes=plan.shared_bytes)


@cache
def _kernel(spread: Spread, dtype: np.dtype[Any]) -> Blocks:
    run, runs, threads = spread
    real = computed_in(dtype).type
    trim = trimming(spread)
    scale_for, inverse_deviation = scaling(computed_in(dtype))
    zero = real(0)
    one = real(1)
    summed = across_team(plus, threads)
    items = real(spread.items)
    may_overflow = dtype != np.float16
    small = scale_for(real(math.inf))

    @jitable
    def absorb(state: Vec, piece: Vec, length: int, place: int, figures: tuple[Real, Real]) -> Vec:
        """Joins the count, mean and sum of squared deviations of a piece to those so far."""
        piece = piece * figures[0] - figures[1]
        if (place + (runs - 1) * threads) * run < length:
            count = items
            mean = total(piece) * (one / items)
            piece = piece - mean
        else:
            count = real(int32((uint32(length - 1 - place * run) // (threads * run) + 1) * run))
            mean = total(trim(piece, length, place, zero)) / count
            piece = trim(piece - mean, length, place, zero)
        gap = mean - state[1]
        share = count * reciprocal(state[0] + count)
        squares = total(piece * piece) + gap * gap * (state[0] * share)
        return state + vec(count, gap * share, squares)

    @jitable
    def run_of(index: int, args: tuple[Array, int, int]) -> Vec:
        """Past the body's end it reads the last run again, so that no branch keeps the loads from overlapping."""
        values, length, place = args
        return load_shifted(values, min(int32((place + index * threads) * run), int32(length - run)))

    runs_of = unrolled_map(run_of, runs)
    write = piece_writer(spread, dtype)

    @jitable
    def finish(piece: Vec, length: int, place: int, args: tuple[Any, ...]) -> None:
        target, lead, norm, figures = args
        result = standardised(piece, figures)
        if norm.weight.columns:
            result = result * to_reals(runs_of(0, (tail(norm.weight.values, lead), length, place)), target)
        if norm.bias.columns:
            result = result + to_reals(runs_of(0, (tail(norm.bias.values, lead), length, place)), target)
        write(Matrix(tail(target, lead), 1, length, length, 1), 0, place, result)

    split, forwards, backwards = long_rows.sweeps(spread, dtype, run, absorb, finish)

    @cuda.jit
    def normalise_long_row(x: Matrix, norm: Norm, out: Matrix, kept: int) -> None:
        """One sweep finds the mean and the variance. If a square overflows, it is made again with the row shrunk."""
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
            origin = first * scale
            mine = vec(one if has_edge else zero, at_edge * scale - origin, zero)
            mine = forwards(body, thread, (shared, kept), mine, (scale, origin))
            mean = summed(mine[0] * mine[1], zero, shared, 0) * share
            variance = summed(mine[2] + mine[0] * (mine[1] - mean) * (mine[1] - mean), zero, shared, 1) * share
            if not may_overflow or math.isfinite(variance) or scale != one:
                break
            scale = small
        figures = scale, origin, mean, inverse_deviation(variance, norm.eps, scale)
        if has_edge:
            result = standardised(vec(at_edge), figures)[0]
            result = result * load_real(norm.weight.values, edge) if norm.weight.columns else result
            store_real(target, edge, result + load_real(norm.bias.values, edge) if norm.bias.columns else result)
        backwards(body, thread, (shared, kept), (target, lead, norm, figures))

    return Blocks(normalise_long_row, long_rows.bounds_of(spread))
