"""(x - mean) / sqrt(variance + eps) * gamma + beta, for a row of the residual stream, as factors.

For one sequence, every block of a projection normalises x for itself. In a batch that would take longer than a stage of
its own, in which a block takes one sequence.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.access import load, store_spaced, tail
from numba_fem.runtime.lang.bulk_copies import sync_first
from numba_fem.runtime.lang.chunks import WORDS, load_chunks, to_reals, to_words
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.polling import poll_word, publish, viewed
from numba_fem.runtime.lang.reals import quick_rsqrt
from numba_fem.runtime.lang.reductions import larger, leading
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import joined, part, total, unit, vec
from numba_nn.ops.reductions import plus, warp_reduce
from numba_nn.ops.warps import LANES
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.inputs import Gather, keep_inputs, make_await, make_spaced_poll
from numba_nn.transformer.one_kernel.stages import SWEEP, THREADS, WARPS, Norm, StepForm, last_first, real, words

STATISTICS_WORDS = 2 * WARPS

_ZERO = np.float32(0)

Put = Callable[[Array, int, Vec], None]  # of (target, the index of four columns, their factors)


def _make_normalise(form: StepForm, norm: Norm, padded_width: int, put: Put) -> Callable[..., None]:
    """Builds normalise(shared, stage, x, target, thread, like). One pass sums d and d^2, where d = x - x[0]."""
    width, centred, has_bias, terms = norm.width, norm.centred, norm.has_bias, norm.terms
    chunks = -(-width // WORDS)
    warps = min(-(-width // SWEEP) * SWEEP // (WORDS * LANES), WARPS)
    team = warps * LANES
    count = -(-padded_width // (WORDS * team))  # chunks per thread
    is_ragged = width < count * team * WORDS
    inverse_width = np.float32(1 / width)
    first_statistic = form.room.statistics * WORDS
    factor_words = form.dtype.itemsize
    term_words = padded_width * factor_words // WORDS
    poll_all = unrolled_map(make_spaced_poll(team), count)
    warp_sum = warp_reduce(plus, LANES)

    @jitable
    def read_parameter(index: int, args: tuple[Array, int]) -> Vec:
        array, thread = args
        chunk = thread + index * team
        return to_reals(load_chunks(array, chunk, 1, 1) if chunk < chunks else unit(uint32(0), WORDS, -1), _ZERO)

    read_parameters = unrolled_map(read_parameter, count)

    @jitable
    def poll_row(_: int, args: tuple[Array, int]) -> Vec:
        x, thread = args
        own = poll_all(0, (tail(x, thread * WORDS), int32(chunks - thread)))
        return joined(own, poll_word(x, 0) if centred else vec(uint32(0)))

    await_row = make_await(poll_row, 1)

    @jitable
    def shifted_chunk(index: int, args: tuple[Vec, int]) -> Vec:
        found, thread = args
        d = part(found, index, WORDS) - found[count * WORDS] if centred else part(found, index, WORDS)
        return leading(d, int32(width - (thread + index * team) * WORDS), 0) if centred and is_ragged else d

    shifted = unrolled_map(shifted_chunk, count)

    @jitable
    def put_chunk(index: int, factors: Vec, args: tuple[Array, int]) -> Vec:
        target, thread = args
        if (thread + index * team) * WORDS < padded_width:
            put(target, thread + index * team, part(factors, index, factor_words))
        return factors

    put_all = unrolled_fold(put_chunk, count)

    @jitable
    def normalise(shared: Array, stage: Array, x: Array, target: Array, thread: int, like: Array) -> None:
        if thread >= team:
            sync_first(THREADS)
            return
        gamma = read_parameters(0, (words(stage, stages.NORM_WEIGHT), thread))
        beta = read_parameters(0, (words(stage, stages.NORM_BIAS), thread)) if has_bias else gamma
        eps = real(stage, stages.EPS)
        statistics = tail(viewed(shared, _ZERO), first_statistic)

        d = shifted(0, (to_reals(await_row((x, thread)), _ZERO), thread))
        sums = vec(warp_sum(total(d)) if centred else _ZERO, warp_sum(total(d * d)))
        if thread % LANES == 0:
            store_spaced(statistics, thread // LANES, sums, WARPS)
        sync_first(THREADS)
        mean = total(load(statistics, 0, warps)) * inverse_width if centred else _ZERO
        mean_square = total(load(tail(statistics, WARPS), 0, warps)) * inverse_width
        normalised = (d - mean) * gamma * quick_rsqrt(larger(mean_square - mean * mean, _ZERO) + eps)
        normalised = normalised + beta if has_bias else normalised
        factors = to_words(normalised, like)
        put_all(0, factors, (target, thread))
        if terms == 2:
            put_all(0, to_words(normalised - to_reals(factors, like), like), (tail(target, term_words), thread))

    return normalise


@jitable
def _keep_halves(inputs: Array, index: int, factors: Vec) -> None:
    """As `keep_inputs` does, for half of a chunk."""
    store_spaced(inputs, index // 2 * WORDS + index % 2, factors, 2)


@cache
def make_normalised_gather(form: StepForm, norm: Norm, padded_width: int) -> Gather:
    normalise = _make_normalise(form, norm, padded_width, _keep_halves if is_half(form.dtype) else keep_inputs)
    first_input = form.room.inputs * WORDS

    @jitable
    def gather(shared: Array, stage: Array, column: int, sequences: int, thread: int, like: Array) -> None:
        normalise(shared, stage, words(stage, stages.X), tail(shared, first_input), thread, like)

    return gather


@cache
def make_norm_stage(form: StepForm, norm: Norm) -> Callable[[Array, Array, int, int, Array], None]:
    """Builds normalise(shared, stage, sequences, thread, like)."""
    x_stride, out_stride = norm.x_stride, norm.out_stride
    factor_words = form.dtype.itemsize

    @jitable
    def publish_factors(out: Array, index: int, factors: Vec) -> None:
        for word in range(factor_words):
            publish(out, index * factor_words + word, factors[word])

    normalise = _make_normalise(form, norm, out_stride * WORDS // (factor_words * norm.terms), publish_factors)

    @jitable
    def normalise_rows(shared: Array, stage: Array, sequences: int, thread: int, like: Any) -> None:
        sequence = last_first()
        while sequence < sequences:
            x = tail(words(stage, stages.X), uint32(sequence * x_stride))
            normalise(shared, stage, x, tail(words(stage, stages.OUT), uint32(sequence * out_stride)), thread, like)
            sync_first(THREADS)  # before the statistics are written again
            sequence = int32(sequence + cuda.gridDim.x)

    return normalise_rows
