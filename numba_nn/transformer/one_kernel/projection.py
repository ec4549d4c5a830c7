"""A projection stage: out = [residual +] f([norm](x) W^T + b), for a block's share of the rows of W.

The warps split the columns. At the end of a round, a thread adds their partial sums for one row and one sequence.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load, load_spaced, store, tail
from numba_fem.runtime.lang.bulk_copies import sync_first
from numba_fem.runtime.lang.chunks import WORDS, to_reals, to_words
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.polling import any_missing, poll_word, publish, viewed
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import joined, part, total, unit, vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.matrix import items_per_chunk
from numba_nn.ops.reductions import ALL_LANES
from numba_nn.ops.warps import LANES
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.inputs import make_gather
from numba_nn.transformer.one_kernel.norms import make_normalised_gather
from numba_nn.transformer.one_kernel.products import GROUP, SUMS, make_products, make_weight_reader, row_total
from numba_nn.transformer.one_kernel.ring import Slot, make_await_weights, make_next_slot, release
from numba_nn.transformer.one_kernel.stages import THREADS, TILE, WARPS, Projection, StepForm, words

_ZERO = np.float32(0)


def partial_sum_pitch(round_rows: int) -> int:
    """From one sequence's sums to the next. The padding spreads a warp's stores over the banks."""
    return WARPS * round_rows + TILE


@cache
def make_publish_factor(dtype: np.dtype[Any], spacing: int) -> Callable[[Array, int, Real, bool, Array], None]:
    """Builds publish(row, column, value, is_wanted, like). A whole warp calls it, `spacing` lanes a column."""
    per_word = 4 // dtype.itemsize

    @jitable
    def publish_factor(row: Array, column: int, value: Real, is_wanted: bool, like: Array) -> None:
        pair = vec(value, cuda.shfl_xor_sync(ALL_LANES, value, spacing) if per_word > 1 else value)
        if cuda.threadIdx.x & spacing * per_word - 1 == 0 and is_wanted:
            publish(row, uint32(column // per_word), to_words(pair, like)[0])

    return publish_factor


def _make_epilogue(form: StepForm, projection: Projection) -> tuple[Callable[..., Vec], Callable[..., Vec]]:
    """Builds fetch(0, args), for the words with a thread's biases and residuals, and finish(0, those words, args)."""
    rows, stride, gated = projection.rows, projection.out_stride, projection.gated
    has_bias, has_residual = projection.has_bias, projection.has_residual
    share, round_rows = projection.tiling.share, projection.tiling.round
    activates = projection.activation != "identity"
    function = activation_of(projection.activation, np.dtype(np.float32)).value
    per_word = 4 // form.dtype.itemsize
    spacing = 2 if gated else 1
    padded_rows = stride * per_word * spacing if activates else stride
    count = -(-form.sequences * round_rows // THREADS)  # results per thread
    pitch = partial_sum_pitch(round_rows)
    publish_factor = make_publish_factor(form.dtype, spacing)

    @jitable
    def locate(index: int, first: int, thread: int) -> tuple[int, int, bool]:
        """Returns the sequence and the row of a thread's result, and whether the block has that row."""
        item = index * THREADS + thread
        row = int32(first + item % round_rows)
        return item // round_rows, row, row < min(int32((cuda.blockIdx.x + 1) * share), int32(padded_rows))

    @jitable
    def fetch(index: int, args: tuple[Any, ...]) -> Vec:
        _, stage, first, sequences, thread, _ = args
        sequence, row, is_own = locate(index, first, thread)
        bias = residual = vec(uint32(0))
        if sequence < sequences and is_own and row < rows:
            if has_bias:
                bias = load(words(stage, stages.BIAS), uint32(row // per_word), 1)
            if has_residual:
                residual = poll_word(words(stage, stages.RESIDUAL), uint32(sequence * stride + row))
        return joined(bias, residual)

    @jitable
    def finish(index: int, addends: Vec, args: tuple[Any, ...]) -> Vec:
        """It also publishes the zeros that pad a row of out."""
        partial_sums, stage, first, sequences, thread, like = args
        sequence, row, is_own = locate(index, first, thread)
        if count == 1 and (thread & -LANES) // round_rows >= sequences:
            return addends
        is_own = is_own and sequence < sequences
        out = tail(words(stage, stages.OUT), sequence * stride)
        y = total(load_spaced(partial_sums, sequence * pitch + thread % round_rows, WARPS, round_rows))
        if has_bias:
            y += to_reals(part(addends, 2 * index, 1), like)[row & per_word - 1]
        if activates:
            activated = function(y) * cuda.shfl_xor_sync(ALL_LANES, y, 1) if gated else function(y)
            publish_factor(out, row // spacing, activated if row < rows else _ZERO, is_own, like)
        elif is_own:
            if has_residual:
                residual = part(addends, 2 * index + 1, 1)
                while any_missing(residual):
                    residual = poll_word(words(stage, stages.RESIDUAL), uint32(sequence * stride + row))
                y += to_reals(residual, _ZERO)[0]
            publish(out, uint32(row), to_words(vec(y if row < rows else _ZERO), _ZERO)[0])
        return addends

    return unrolled_map(fetch, count), unrolled_fold(finish, count)


def make_projection(form: StepForm, projection: Projection) -> Callable[..., Slot]:
    """Builds project(shared, stage, slot, sequences, thread, like), which returns the last slot that it has used.

    The first weights wait in registers for x.
    """
    rows = projection.rows
    tiling = projection.tiling
    share, round_rows, band = tiling.share, tiling.round, tiling.band
    span, spans, keeps_x = tiling.span, tiling.spans, tiling.keeps_x
    rounds = -(-share // round_rows)
    bands = min(share, round_rows) // band
    groups = -(-form.sequences // GROUP)
    sum_count = band // TILE * groups * SUMS
    padded_columns = span * spans if keeps_x else span
    span_words = span // items_per_chunk(form.dtype) * WORDS if keeps_x else 0
    first_input, first_partial_sum = form.room.inputs * WORDS, form.room.partial_sums * WORDS
    pitch = partial_sum_pitch(round_rows)
    await_weights = make_await_weights(projection)
    next_slot = make_next_slot(form.room, projection)
    if projection.norm:
        gather = make_normalised_gather(form, projection.norm, padded_columns)
    else:
        gather = make_gather(form, projection.terms * padded_columns, projection.x_stride)
    read_weights = make_weight_reader(form, projection)
    add_products = make_products(form, projection)
    fetch_addends, finish = _make_epilogue(form, projection)

    @jitable
    def keep_sum(index: int, sums: Vec, args: tuple[Array, int]) -> Vec:
        target, sequences_left = args
        tile, group = index // groups, index % groups
        if group * GROUP < sequences_left:
            store(target, group * GROUP * pitch + tile * TILE, vec(row_total(part(sums, index, SUMS))))
        return sums

    keep_sums = unrolled_fold(keep_sum, sum_count // SUMS)

    @jitable
    def bring_x(shared: Array, stage: Array, column: int, sequences: int, thread: int, like: Array) -> None:
        if not keeps_x:
            sync_first(THREADS)  # other warps may still be reading the span before
        gather(shared, stage, column, sequences, thread, like)
        sync_first(THREADS)

    @jitable
    def project(shared: Array, stage: Array, slot: Slot, sequences: int, thread: int, like: Array) -> Slot:
        partial_sums = tail(viewed(shared, _ZERO), first_partial_sum)
        own_sums = tail(partial_sums, (thread & 3) * pitch + (thread >> 5) * round_rows + (thread >> 2 & TILE - 1))
        first = int32(cuda.blockIdx.x * share)
        end = min(int32(first + share), int32(rows))
        for round_index in range(rounds):
            if first >= end:
                break
            if round_index:
                sync_first(THREADS)  # other warps may still be reading the partial sums
            epilogue = partial_sums, stage, first, sequences, thread ^ THREADS - LANES, like  # the first warps poll
            addends = fetch_addends(0, epilogue)
            for band_index in range(bands):
                if band_index and first + band_index * band >= end:
                    break
                sums = unit(_ZERO, sum_count, -1)
                for index in range(spans):
                    slot = next_slot(slot)
                    await_weights(shared, slot)
                    weights = read_weights(tail(shared, uint32(slot.start * WORDS)), index * span, thread)
                    release(shared, slot)
                    if (round_index == band_index == index == 0) or not keeps_x:
                        bring_x(shared, stage, 0 if keeps_x else index * span, sequences, thread, like)
                    sums = add_products(sums, weights, tail(shared, first_input + index * span_words), thread, like)
                keep_sums(0, sums, (tail(own_sums, band_index * band), sequences - (thread & 3)))
            sync_first(THREADS)
            finish(0, addends, epilogue)
            first = int32(first + round_rows)
        return slot

    return project
