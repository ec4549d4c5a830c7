"""Softmax on a GPU. Until its sum is known, a row stays in registers or, if it is long, in shared memory."""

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
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, fragment_reader, fragment_writer, make_trim
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import group_reduce, maximum, plus
from numba_nn.ops.rows import RUNS, SHARED_BYTES, make_row_locator, row_layout, start_of_column
from numba_nn.ops.teams import Team, make_gathering, team_reduce

_COALESCED_BYTES = 64  # of a transposed result, which neighbouring threads write


def launch(device: Device, x: Matrix, out: Matrix, transpose: bool) -> Launch:
    dtype = x.values.dtype
    layout = row_layout(x.columns, bool(x.aligned and (out.aligned or transpose)), dtype)
    fits_registers = layout.block_threads < MAX_THREADS
    if fits_registers and transpose:
        row_bytes = _pitch(layout) * computed_in(dtype).itemsize
        rows = max(min(_COALESCED_BYTES // dtype.itemsize, MAX_THREADS // 2 // layout.threads), layout.block_rows)
        while SHARED_BYTES + rows * row_bytes > device.shared_bytes and rows > 1:
            rows //= 2
        shared_bytes = SHARED_BYTES + rows * row_bytes
        if shared_bytes <= device.shared_bytes:
            kernel = _transposing_kernel(layout, dtype, rows)
            return device.bind(kernel, -(-x.rows // rows), x, out, shared_bytes=shared_bytes)
    elif fits_registers and not long_rows.is_better_than(layout, x.columns, dtype):
        return device.bind(_register_kernel(layout, dtype), layout.blocks(x.rows), x, out, shared_bytes=SHARED_BYTES)

    blocks = 1 if transpose else long_rows.blocks_for(device, x.columns, dtype)
    team, kept = long_rows.plan_for(device, x.columns, dtype, RUNS, blocks)
    kernel = _long_row_kernel(team, dtype, transpose)
    return device.bind(kernel, x.rows * blocks, x, out, kept, shared_bytes=long_rows.shared_bytes(team, kept))


def _make_fragment_softmax(
    layout: FragmentLayout, dtype: np.dtype[Any], shares_block: bool
) -> Callable[[Matrix, int, int, Array], Vec]:
    """Builds the function of (x, row, place, shared) that returns a thread's fragment of the softmax."""
    real = computed_in(dtype)
    read = fragment_reader(layout, dtype)
    trim = make_trim(layout)
    zero = real.type(0)
    one = real.type(1)
    lowest = real.type(-math.inf)
    exp = each(quick_exponential(real), layout.items)
    reduce_max = group_reduce(maximum, layout.threads, shares_block)
    reduce_sum = group_reduce(plus, layout.threads, shares_block)

    @jitable
    def fragment_softmax(x: Matrix, row: int, place: int, shared: Array) -> Vec:
        fragment = trim(read(x, row, place), x.columns, place, lowest)
        weights = exp(fragment - reduce_max(largest(fragment), lowest, shared, 0))
        return weights * (one / reduce_sum(total(weights), zero, shared, 1))

    return fragment_softmax


@cache
def _register_kernel(layout: FragmentLayout, dtype: np.dtype[Any]) -> Blocks:
    real = computed_in(dtype)
    locate = make_row_locator(layout)
    fragment_softmax = _make_fragment_softmax(layout, dtype, False)
    write = fragment_writer(layout, dtype)

    @cuda.jit
    def softmax_row(x: Matrix, out: Matrix) -> None:
        row, place = locate()
        write(out, row, place, fragment_softmax(x, row, place, cuda.shared.array(0, real)))

    return Blocks(softmax_row, (layout.block_threads,))


def _pitch(layout: FragmentLayout) -> int:
    """Returns the stride of rows in shared memory. The padding puts neighbouring rows in different banks."""
    return layout.capacity + 4


@cache
def _transposing_kernel(layout: FragmentLayout, dtype: np.dtype[Any], rows: int) -> Blocks:
    run, runs, group_size = layout
    real = computed_in(dtype)
    fragment_softmax = _make_fragment_softmax(layout, dtype, True)
    pitch = _pitch(layout)
    first = SHARED_BYTES // real.itemsize
    items = layout.items

    @jitable
    def keep_run(index: int, fragment: Vec, shared_row: Array) -> Vec:
        store(shared_row, uint32(index * group_size), part(fragment, index, run))
        return fragment

    keep = unrolled_fold(keep_run, runs)

    @cuda.jit
    def softmax_columns(x: Matrix, out: Matrix) -> None:
        """A block's rows are transposed through shared memory, so that the stores coalesce."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        top = cuda.blockIdx.x * rows
        row, place = divide(thread, group_size)
        keep(0, fragment_softmax(x, top + row, place, shared), tail(shared, first + row * pitch + place * run))
        cuda.syncthreads()
        column, row = divide(thread, rows)
        if top + row < x.rows:
            source = tail(shared, first + row * pitch + column)
            left = int32(x.columns - column)
            target = tail(out.values, start_of_column(out, top + row, x.columns) + column * out.columns)
            for index in range(items):
                if index * group_size < left:
                    store_real(target, index * group_size * out.columns, load(source, uint32(index * group_size), 1)[0])

    return Blocks(softmax_columns, (rows * group_size,))


@cache
def _long_row_kernel(team: Team, dtype: np.dtype[Any], transpose: bool) -> Blocks:
    layout, blocks = team
    run, runs, threads = layout
    real = computed_in(dtype)
    zero = real.type(0)
    one = real.type(1)
    lowest = real.type(-math.inf)
    least = np.finfo(real).min
    exp = quick_exponential(real)
    write = fragment_writer(layout, dtype)
    scatter = _make_scatter(layout)
    exps = each(exp, layout.items)
    gather = make_gathering(blocks)
    reduce_max = team_reduce(team, maximum, real)
    reduce_sum = team_reduce(team, plus, real)
    trim = make_trim(layout)

    @jitable
    def accumulate(state: tuple[Real, Real], fragment: Vec, length: int, place: int, _: int) -> tuple[Real, Real]:
        if (place + runs * threads) * run > length:
            fragment = trim(fragment, length, place, lowest)
        row_max = larger(state[0], largest(fragment))
        return row_max, state[1] * exp(state[0] - row_max) + total(exps(fragment - row_max))

    @jitable
    def finish(fragment: Vec, length: int, place: int, args: tuple[Array, int, Real, Real]) -> None:
        target, step, row_max, factor = args
        if transpose:
            scatter(0, exps(fragment - row_max) * factor, (target, step, length, place))
        else:
            result = Matrix(values=target, rows=1, columns=length, stride=length, aligned=1)
            write(result, 0, place, exps(fragment - row_max) * factor)

    split = long_rows.make_split(team, 0)
    first_pass, second_pass = long_rows.make_passes(team, dtype, accumulate, finish)

    @cuda.jit
    def softmax_long_row(x: Matrix, out: Matrix, kept: int) -> None:
        """The online softmax: a thread keeps the maximum of what it has read, and the sum of exp(x - maximum)."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        gather(shared)
        row = divide(cuda.blockIdx.x, blocks)[0]
        source = tail(x.values, row * x.stride)
        step = out.columns if transpose else 1
        target = tail(out.values, start_of_column(out, row, x.columns) if transpose else row * out.stride)
        body, lead, edge = split(source, x.columns, source if transpose else target, thread)
        at_edge = load_real(source, edge) if edge < x.columns else lowest
        own_max = larger(at_edge, least)  # finite, so that -inf has weight 0 even if it comes first
        own_max, own_sum = first_pass(body, thread, (shared, kept), (own_max, exp(at_edge - own_max)), 0)
        row_max = reduce_max(own_max, lowest, shared, 0)
        factor = one / reduce_sum(own_sum * exp(own_max - row_max), zero, shared, 1)
        if edge < x.columns:
            store_real(target, edge * step, exp(at_edge - row_max) * factor)
        second_pass(body, thread, (shared, kept), (tail(target, lead * step), step, row_max, factor))

    return Blocks(softmax_long_row, team.bounds)


def _make_scatter(layout: FragmentLayout) -> Callable[..., Vec]:
    """Builds the transposed store. Blocks with neighbouring rows run together, so their stores merge in the cache."""
    run, _, threads = layout

    @jitable
    def scatter_item(index: int, fragment: Vec, args: tuple[Array, int, int, int]) -> Vec:
        target, step, length, place = args
        column = (place + index // run * threads) * run + index % run
        if column < length:
            store_real(target, column * step, fragment[index])
        return fragment

    return unrolled_fold(scatter_item, layout.items)
