"""The kernel that goes through a step's stages, and the small one before it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.bulk_copies import (
    arrive_expecting,
    await_phase,
    prefetch_chunks,
    show_to_copy_engine,
    stream_chunks,
)
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS, store_chunks, to_words
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.jit import Array, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.polling import MISSING, in_a_register, publish
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.vec import tiled, vec
from numba_nn.ops.matrix import Matrix, items_per_chunk
from numba_nn.ops.warps import LANES
from numba_nn.ops.weights import EntryReader
from numba_nn.transformer.one_kernel import ring, stages
from numba_nn.transformer.one_kernel.attention import StepBatch, make_attention, make_cache_prefetch
from numba_nn.transformer.one_kernel.norms import make_norm_stage
from numba_nn.transformer.one_kernel.projection import make_projection
from numba_nn.transformer.one_kernel.ring import FillState, Slot
from numba_nn.transformer.one_kernel.stages import FIELDS, THREADS, Attention, Norm, Stage, StepForm, words

Role = Callable[[Array, Any, tuple[Any, ...]], Any]  # the next state, from (stage, state, args)

BEGIN_THREADS = 256

_WORD = np.dtype(np.uint32)


@cache
def begin_kernel(entry: EntryReader) -> Blocks:
    @cuda.jit
    def begin_step(tokens: Array, positions: Array, table: Any, by_position: Matrix, h: Matrix, results: Array) -> None:
        """Embeds each sequence's token in h, and marks the results of all stages as missing."""
        let_next_start()
        await_earlier()
        item = int32(cuda.grid(1))
        if item < h.rows * h.stride:
            sequence, column = divide(item, h.stride)
            value = np.float32(0)
            if column < h.columns:
                value = entry(table, load(tokens, sequence, 1)[0], column)
            if column < by_position.columns:
                value += load_real(by_position.values, load(positions, sequence, 1)[0] * by_position.stride + column)
            publish(h.values, item, to_words(vec(value), value)[0])
        while item * WORDS < results.size:
            store_chunks(results, item, tiled(vec(uint32(MISSING)), WORDS))
            item = int32(item + cuda.gridsize(1))

    return Blocks(begin_step, (BEGIN_THREADS,))


def _make_parameter_prefetch(norm: Norm | None, bias_chunks: int) -> Callable[[Array], None]:
    """Builds prefetch(stage), by which one thread of the grid asks for the norm's weights and the biases."""
    norm_chunks = -(-norm.width // WORDS) if norm else 0
    has_norm_bias = bool(norm and norm.has_bias)

    @jitable
    def prefetch_parameters(stage: Array) -> None:
        if cuda.blockIdx.x == 0 and cuda.threadIdx.x == THREADS:
            if norm_chunks:
                prefetch_chunks(words(stage, stages.NORM_WEIGHT), 0, norm_chunks * CHUNK_BYTES)
            if has_norm_bias:
                prefetch_chunks(words(stage, stages.NORM_BIAS), 0, norm_chunks * CHUNK_BYTES)
            if bias_chunks:
                prefetch_chunks(words(stage, stages.BIAS), 0, bias_chunks * CHUNK_BYTES)

    return prefetch_parameters


def _make_roles(form: StepForm, kind: Stage) -> tuple[Role, Role]:
    """Builds the two parts of a stage: that of the warp which fetches, and that of the warps which compute."""
    if isinstance(kind, Attention):
        prefetch_cache = make_cache_prefetch(form, kind)
        attend = make_attention(form, kind)

        def fetch_cache(stage: Array, filling: FillState, args: tuple[Any, ...]) -> FillState:
            _, batch, lane = args
            prefetch_cache(stage, batch, lane)
            return filling

        def compute_attention(stage: Array, slot: Slot, args: tuple[Any, ...]) -> Slot:
            shared, batch, sequences, _, like = args
            attend(shared, stage, batch, sequences, like)
            return slot

        return jitable(fetch_cache), jitable(compute_attention)

    if isinstance(kind, Norm):
        prefetch_norm = _make_parameter_prefetch(kind, 0)
        normalise = make_norm_stage(form, kind)

        def fetch_norm(stage: Array, filling: FillState, args: tuple[Any, ...]) -> FillState:
            prefetch_norm(stage)
            return filling

        def compute_norm(stage: Array, slot: Slot, args: tuple[Any, ...]) -> Slot:
            shared, _, sequences, thread, like = args
            normalise(shared, stage, sequences, thread, like)
            return slot

        return jitable(fetch_norm), jitable(compute_norm)

    prefetch_parameters = _make_parameter_prefetch(
        kind.norm, kind.has_bias * -(-kind.rows // items_per_chunk(form.dtype))
    )
    fill = ring.make_fill(form.room, kind)
    project = make_projection(form, kind)

    def fetch_weights(stage: Array, filling: FillState, args: tuple[Any, ...]) -> FillState:
        shared, _, lane = args
        prefetch_parameters(stage)
        return fill(shared, stage, filling, lane)

    def compute_projection(stage: Array, slot: Slot, args: tuple[Any, ...]) -> Slot:
        shared, _, sequences, thread, like = args
        return project(shared, stage, slot, sequences, thread, like)

    return jitable(fetch_weights), jitable(compute_projection)


def _in_turn(roles: Sequence[Role]) -> Role:
    """Builds the role in consecutive stages."""
    if len(roles) == 1:
        return roles[0]
    half = len(roles) // 2
    earlier, later = _in_turn(roles[:half]), _in_turn(roles[half:])

    @jitable
    def both(stage: Array, state: Any, args: tuple[Any, ...]) -> Any:
        return later(tail(stage, half * FIELDS), earlier(stage, state, args), args)

    return both


def _make_pass(of_block: Sequence[Role], at_end: Sequence[Role]) -> Callable[[Array, int, Any, Any], None]:
    """Builds go(table, its size, state, args), which takes a role through all blocks and the LM head."""
    through_block, through_end = _in_turn(of_block), _in_turn(at_end)
    block_words, end_words = len(of_block) * FIELDS, len(at_end) * FIELDS

    @jitable
    def go_through(table: Array, size: int, state: Any, args: tuple[Any, ...]) -> None:
        row = uint32(0)
        while row < uint32(size - end_words):
            state = through_block(tail(table, row), state, args)
            row = uint32(row + block_words)
        through_end(tail(table, row), state, args)

    return go_through


@cache
def step_kernel(form: StepForm, of_block: tuple[Stage, ...], at_end: tuple[Stage, ...]) -> Blocks:
    block_roles = zip(*(_make_roles(form, kind) for kind in of_block), strict=True)
    end_roles = zip(*(_make_roles(form, kind) for kind in at_end), strict=True)
    fetch, compute = map(_make_pass, block_roles, end_roles)
    is_batch = form.sequences > 1
    first_row, first_slot = form.room.table, form.room.ring

    @cuda.jit
    def decode_step(table: Array, batch: StepBatch, like: Array) -> None:
        shared = in_a_register(cuda.shared.array(0, _WORD))
        thread = int32(cuda.threadIdx.x & 1023)
        ring.start_barriers(shared, thread)
        show_to_copy_engine()
        cuda.syncthreads()
        if thread == THREADS:
            arrive_expecting(shared, ring.TABLE_BARRIER, table.size * 4)
            stream_chunks(shared, first_row, table, table.size * 4, ring.TABLE_BARRIER, np.float32(1))
        await_phase(shared, ring.TABLE_BARRIER, 0)

        slot = ring.no_slot(first_slot)
        rows = tail(shared, first_row * WORDS)
        if thread >= THREADS:
            filling = FillState(slot=slot, watched=slot, released=int32(0))
            fetch(rows, table.size, filling, (shared, batch, thread & LANES - 1))
            await_earlier()
        else:
            await_earlier()
            sequences = batch.sequences if is_batch else int32(1)
            compute(rows, table.size, slot, (shared, batch, sequences, thread & THREADS - 1, like))

    return Blocks(decode_step, (THREADS + LANES, 1), cooperative=True)
