"""Layer normalisation of rows that a cluster of blocks holds in its registers. All arrays have one precision.

Such a row's weights and biases outgrow a multiprocessor's cache, and reading them again for each row would triple the
traffic. So a cluster takes several rows, and each block keeps its part of them in shared memory, beside its part of the
next row. A thread reads there only what it has put there.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import load_chunks, to_reals
from numba_fem.runtime.lang.fetching import await_copies, close_copies, copy_chunk
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import part, reciprocal, total
from numba_nn.ops import long_rows
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, fragment_writer, next_power_of_two, words_reader
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, make_rescaling
from numba_nn.ops.matrix import Matrix, as_row, items_per_chunk, shared_writer
from numba_nn.ops.reductions import plus
from numba_nn.ops.rows import RUNS
from numba_nn.ops.teams import Team, make_gathering, most_blocks, team_reduce
from numba_nn.ops.warps import LANES

_FEW_COLUMNS = 1 << 14  # up to which the cache holds the weights and biases
_THREADS = 256  # per block, unless even the largest cluster needs more
_MOST_ROWS = 8  # per cluster
_FEW_BLOCKS = 8  # per multiprocessor: with fewer, a cluster takes fewer rows


def team_for(device: Device, columns: int, dtype: np.dtype[Any]) -> Team | None:
    """Returns the cluster for rows of this length, or None if another kernel is to take them."""
    run = items_per_chunk(dtype)
    warps = -(-columns // (run * RUNS * LANES))
    blocks = min(next_power_of_two(-(-warps * LANES // _THREADS)), most_blocks(device))
    team = Team(layout=FragmentLayout(run=run, runs=RUNS, threads=-(-warps // blocks) * LANES), blocks=blocks)
    fits = team.layout.threads <= MAX_THREADS and _shared_bytes(team) <= device.shared_bytes
    return team if columns > _FEW_COLUMNS and blocks > 1 and fits else None


def _shared_bytes(team: Team) -> int:
    return long_rows.shared_bytes(team, 3 * team.layout.runs * team.layout.threads)


def launch(device: Device, team: Team, x: Matrix, norm: LayerNormWeights, out: Matrix) -> Launch:
    count = min(-(-x.rows * team.blocks // (_FEW_BLOCKS * device.multiprocessors)), _MOST_ROWS)
    run = team.layout.run
    blocks = -(-x.rows // (run * count)) * run * team.blocks
    return device.bind(_kernel(team, x.values.dtype), blocks, x, norm, out, count, shared_bytes=_shared_bytes(team))


@cache
def _kernel(team: Team, dtype: np.dtype[Any]) -> Blocks:
    layout, blocks = team
    run, runs, threads = layout
    real = computed_in(dtype).type
    zero = real(0)
    one = real(1)
    scale_for, inverse_deviation = make_rescaling(computed_in(dtype))
    small = scale_for(real(math.inf))
    may_overflow = dtype != np.float16
    next_row, weights, biases = (team.first_free + index * runs * threads for index in range(3))
    split = long_rows.make_split(team, run)
    read = words_reader(layout, dtype)
    read_shifted = long_rows.shifted_reader(layout)
    keep = shared_writer(runs, 1, threads)
    write = fragment_writer(layout, dtype)
    gather = make_gathering(blocks)
    reduce_sum = team_reduce(team, plus, computed_in(dtype))
    fetch = _make_fetch(layout)
    add_runs = _make_sum(layout)

    @jitable
    def kept(shared: Array, start: int, thread: int) -> Vec:
        return load_chunks(shared, uint32(start + thread), threads, runs)

    @cuda.jit
    def normalise_rows(x: Matrix, norm: LayerNormWeights, out: Matrix, count: int) -> None:
        """A cluster's `count` rows are `run` apart, so they start at the same place in a chunk."""
        shared = cuda.shared.array(0, real)
        thread = int32(cuda.threadIdx.x & 1023)
        band, row = divide(divide(cuda.blockIdx.x, blocks)[0], run)
        row = int32(row + band * run * count)
        end = int32(min(row + run * count, x.rows))
        if row >= end:
            return
        body, lead, edge = split(tail(x.values, row * x.stride), x.columns, tail(out.values, row * out.stride), thread)
        length = int32(body.columns)
        left = int32(length - thread * run)
        has_edge = edge < x.columns
        edge = int32(edge if has_edge else 0)
        if body.aligned:
            fetch(shared, next_row, body.values, length, thread)

        edge_weight = one
        edge_bias = zero
        if norm.weight.columns:
            edge_weight = load_real(norm.weight.values, edge)
            keep(0, read_shifted(0, (tail(norm.weight.values, lead), length, thread)), (shared, weights + thread))
        if norm.bias.columns:
            edge_bias = load_real(norm.bias.values, edge)
            keep(0, read_shifted(0, (tail(norm.bias.values, lead), length, thread)), (shared, biases + thread))
        gather(shared)

        share = reciprocal(real(int32(x.columns)))
        turn = int32(0)
        while row < end:
            source = tail(x.values, row * x.stride)
            unaligned = as_row(tail(source, lead), length, 0)
            origin = load_real(source, 0) if norm.centred else zero
            at_edge = load_real(source, edge) - origin
            await_copies(0)
            fragment = to_reals(kept(shared, next_row, thread) if body.aligned else read(unaligned, 0, thread), source)
            if body.aligned and row + run < end:
                fetch(shared, next_row, tail(source, run * x.stride + lead), length, thread)

            # The mean and the variance. If a square overflows, they are found again for a scaled row.
            fragment = fragment - origin
            scale = one
            while True:
                own = add_runs(0, at_edge if has_edge else zero, (fragment, left))
                mean = reduce_sum(own, zero, shared, turn) * share
                mean = mean if norm.centred else zero
                fragment = fragment - mean
                at_edge -= mean
                own = add_runs(0, at_edge * at_edge if has_edge else zero, (fragment * fragment, left))
                variance = reduce_sum(own, zero, shared, turn + 1) * share
                turn = int32(turn + 2)
                if not may_overflow or math.isfinite(variance) or scale != one:
                    break
                scale = small
                fragment = to_reals(read(unaligned, 0, thread), source) * scale - origin * scale
                at_edge = load_real(source, edge) * scale - origin * scale

            factor = inverse_deviation(variance, norm.eps, scale)
            result = fragment * factor
            if norm.weight.columns:
                result = result * to_reals(kept(shared, weights, thread), source)
            if norm.bias.columns:
                result = result + to_reals(kept(shared, biases, thread), source)
            target = tail(out.values, row * out.stride)
            write(as_row(tail(target, lead), length, 1), 0, thread, result)
            if has_edge:
                store_real(target, edge, at_edge * factor * edge_weight + edge_bias)
            row = int32(row + run)

    return Blocks(normalise_rows, team.bounds)


def _make_fetch(layout: FragmentLayout) -> Callable[[Array, int, Array, int, int], None]:
    """Builds fetch(shared, start, values, length, thread), which starts to copy a fragment of an aligned body."""
    run, runs, threads = layout

    @jitable
    def copy_run(index: int, start: int, args: tuple[Array, Array, int, int]) -> int:
        shared, values, length, thread = args
        chunk = uint32(thread + index * threads)
        copy_chunk(shared, uint32(start + chunk), values, chunk, int32(chunk * run) < length)
        return start

    copy_runs = unrolled_fold(copy_run, runs)

    @jitable
    def fetch(shared: Array, start: int, values: Array, length: int, thread: int) -> None:
        copy_runs(0, int32(start), (shared, values, length, thread))
        close_copies()

    return fetch


def _make_sum(layout: FragmentLayout) -> Callable[[int, Real, tuple[Vec, int]], Real]:
    """Builds add(0, subtotal, (terms, left)), which adds a fragment's runs that start within `left` of its first."""
    run, runs, threads = layout

    @jitable
    def add_run(index: int, subtotal: Real, args: tuple[Vec, int]) -> Real:
        terms, left = args
        return subtotal + total(part(terms, index, run)) if index * threads * run < left else subtotal

    return unrolled_fold(add_run, runs)
