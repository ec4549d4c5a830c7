"""Softmax on a GPU. A row waits for its sum in registers or, if it is long, in shared memory."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.reductions import larger, largest
from numba_fem.runtime.lang.unrolling import each, unrolled_fold
from numba_fem.runtime.lang.vec import part, total
from numba_nn.ops import long_rows
from numba_nn.ops.elementary import quick_exponential
from numba_nn.ops.fragments import MOST_THREADS, Spread, piece_reader, piece_writer, trimming
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import across_team, maximum, plus
from numba_nn.ops.rows import SHARED_BYTES, Teams, locating, start_of_column, teams_for

_BYTES_TOGETHER = 64  # of a transposed result, which neighbouring threads write


def launch(device: Device, x: Matrix, out: Matrix, transpose: bool) -> Launch:
    dtype = x.values.dtype
    teams = teams_for(x.columns, bool(x.aligned and (out.aligned or transpose)), dtype)
    if teams.threads < MOST_THREADS and transpose:
        spread = teams.spread
        size = computed_in(dtype).itemsize
        rows = max(min(_BYTES_TOGETHER // dtype.itemsize, MOST_THREADS // 2 // spread.threads), teams.rows)
        while (room := SHARED_BYTES + rows * _pitch(spread) * size) > device.shared_bytes and rows > 1:
            rows //= 2
        if room <= device.shared_bytes:
            return device.bind(_transposing(spread, dtype, rows), -(-x.rows // rows), x, out, shared_bytes=room)
    elif teams.threads < MOST_THREADS and not long_rows.is_better_than(teams.spread, x.columns, dtype):
        return device.bind(_in_registers(teams, dtype), teams.blocks(x.rows), x, out, shared_bytes=SHARED_BYTES)
    plan = long_rows.plan_for(device, x.columns, dtype)
    kernel = _in_shared_memory(plan.spread, dtype, transpose)
    return device.bind(kernel, x.rows, x, out, plan.kept, shared_bytes=plan.shared_bytes)


def _weighing(spread: Spread, dtype: np.dtype[Any], shares_block: bool) -> Callable[[Matrix, int, int, Array], Vec]:
    """A function of (x, row, place, shared memory) that gives a thread its piece of the result."""
    real = computed_in(dtype)
    read = piece_reader(spread, dtype)
    trim = trimming(spread)
    zero = real.type(0)
    one = real.type(1)
    lowest = real.type(-math.inf)
    exp = each(quick_exponential(real), spread.items)
    highest, summed = (across_team(combine, spread.threads, shares_block) for combine in (maximum, plus))

    @jitable
    def weigh(x: Matrix, row: int, place: int, shared: Array) -> Vec:
        piece = trim(read(x, row, place), x.columns, place, lowest)
        weights = exp(piece - highest(largest(piece), lowest, shared, 0))
        return weights * (one / summed(total(weights), zero, shared, 1))

    return weigh


@cache
def _in_registers(teams: Teams, dtype: np.dtype[Any]) -> Blocks:
    real = computed_in(dtype)
    locate = locating(teams)
    weigh = _weighing(teams.spread, dtype, False)
    write = piece_writer(teams.spread, dtype)

    @cuda.jit
    def softmax_row(x: Matrix, out: Matrix) -> None:
        row, place = locate()
        write(out, row, place, weigh(x, row, place, cuda.shared.array(0, real)))

    return Blocks(softmax_row, (teams.threads,))


def _pitch(spread: Spread) -> int:
    """Of rows in shared memory. The extra chunks put neighbouring rows in different banks."""
    return spread.reach + 4


@cache
def _transposing(spread: Spread, dtype: np.dtype[Any], rows: int) -> Blocks:
    run, runs, team = spread
    real = computed_in(dtype)
    weigh = _weighing(spread, dtype, True)
    pitch = _pitch(spread)
    first = SHARED_BYTES // real.itemsize
    items = spread.items

    @jitable
    def keep_run(index: int, piece: Vec, room: Array) -> Vec:
        store(room, uint32(index * team), part(piece, index, run))
        return piece

    keep = unrolled_fold(keep_run, runs)

    @cuda.jit
    def softmax_columns(x: Matrix, out: Matrix) -> None:
        """A block's rows meet in shared memory, from where neighbouring threads take those of one column."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        top = cuda.blockIdx.x * rows
        row, place = divide(thread, team)
        keep(0, weigh(x, top + row, place, shared), tail(shared, first + row * pitch + place * run))
        cuda.syncthreads()
        column, row = divide(thread, rows)
        if top + row < x.rows:
            source = tail(shared, first + row * pitch + column)
            left = int32(x.columns - column)
            target = tail(out.values, start_of_column(out, top + row, x.columns) + column * out.columns)
            for index in range(items):
                if index * team < left:
                    store_real(target, index * team * out.columns, load(source, uint32(index * team), 1)[0])

    return Blocks(softmax_columns, (rows * team,))


@cache
def _in_shared_memory(spread: Spread, dtype: np.dtype[Any], transpose: bool) -> Blocks:
    run, runs, threads = spread
    real = computed_in(dtype)
    zero = real.type(0)
    one = real.type(1)
    lowest = real.type(-math.inf)
    least = np.finfo(real).min
    exp = quick_exponential(real)
    write = piece_writer(spread, dtype)
    scatter = _scattering(spread)
    exps = each(exp, spread.items)
    highest = across_team(maximum, threads)
    summed = across_team(plus, threads)
    trim = trimming(spread)

    @jitable
    def absorb(state: tuple[Real, Real], piece: Vec, length: int, place: int, _: int) -> tuple[Real, Real]:
        if (place + runs * threads) * run > length:
            piece = trim(piece, length, place, lowest)
        peak = larger(state[0], largest(piece))
        return peak, state[1] * exp(state[0] - peak) + total(exps(piece - peak))

    @jitable
    def finish(piece: Vec, length: int, place: int, args: tuple[Array, int, Real, Real]) -> None:
        target, step, peak, factor = args
        if transpose:
            scatter(0, exps(piece - peak) * factor, (target, step, length, place))
        else:
            write(Matrix(target, 1, length, length, 1), 0, place, exps(piece - peak) * factor)

    split, forwards, backwards = long_rows.sweeps(spread, dtype, 0, absorb, finish)

    @cuda.jit
    def softmax_long_row(x: Matrix, out: Matrix, kept: int) -> None:
        """A thread keeps the peak of what it has read, and the sum of the weights beside that peak."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        row = cuda.blockIdx.x
        source = tail(x.values, row * x.stride)
        step = out.columns if transpose else 1
        target = tail(out.values, start_of_column(out, row, x.columns) if transpose else row * out.stride)
        body, lead, edge = split(source, x.columns, source if transpose else target, thread)
        at_edge = load_real(source, edge) if edge < x.columns else lowest
        mine = larger(at_edge, least)  # finite, so that -inf has weight 0 even if it comes first
        mine, whole = forwards(body, thread, (shared, kept), (mine, exp(at_edge - mine)), 0)
        peak = highest(mine, lowest, shared, 0)
        factor = one / summed(whole * exp(mine - peak), zero, shared, 1)
        if edge < x.columns:
            store_real(target, edge * step, exp(at_edge - peak) * factor)
        backwards(body, thread, (shared, kept), (tail(target, lead * step), step, peak, factor))

    return Blocks(softmax_long_row, long_rows.bounds_of(spread))


def _scattering(spread: Spread) -> Callable[..., Vec]:
    """Teams with neighbouring rows run together, so their single items join up in the cache."""
    run, _, threads = spread

    @jitable
    def scatter_item(index: int, piece: Vec, args: tuple[Array, int, int, int]) -> Vec:
        target, step, length, place = args
        column = (place + index // run * threads) * run + index % run
        if column < length:
            store_real(target, column * step, piece[index])
        return piece

    return unrolled_fold(scatter_item, spread.items)
