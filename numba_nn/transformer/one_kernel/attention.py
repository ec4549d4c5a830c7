"""An attention stage. A block takes one head of one sequence at a time, as the separate kernel does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.bulk_copies import prefetch_chunks, sync_first
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS, to_reals
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.polling import viewed
from numba_fem.runtime.lang.vec import part, unit
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.ops.matrix import Matrix, as_row, items_per_chunk
from numba_nn.ops.online_softmax import head_layout, make_initial_state
from numba_nn.ops.warps import LANES
from numba_nn.transformer.cache_append import NewTokens
from numba_nn.transformer.head_attention import Exchange, HeadPart, make_head_attention
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.inputs import make_await, polled_or_zero
from numba_nn.transformer.one_kernel.projection import make_publish_factor
from numba_nn.transformer.one_kernel.split_keys import STATISTICS, make_merge_of_parts, parts_for, publish_part
from numba_nn.transformer.one_kernel.stages import RUN, THREADS, Attention, StepForm, array, last_first, real, words

_RUN_CHUNKS = RUN // WORDS
_PREFETCHED_BYTES = 1 << 22  # of a layer's keys, and of its values. More would leave the cache before their turn.
_ZERO = np.float32(0)


class StepBatch(NamedTuple):
    """The sequences of a step."""

    sequences: int
    capacity: int  # of each one's caches
    most_parts: int  # of a head, at that capacity
    positions: Array  # of each one's new token
    rotations: Array


def make_cache_prefetch(form: StepForm, attention: Attention) -> Callable[[Array, StepBatch, int], None]:
    """Builds prefetch(stage, batch, lane). Each head asks for an equal part of its sequence's cache."""
    heads = attention.heads
    row_chunks = attention.kv_heads * attention.head_size // items_per_chunk(form.dtype)

    @jitable
    def prefetch_cache(stage: Array, batch: StepBatch, lane: int) -> None:
        sequence, head = divide(last_first() + lane * cuda.gridDim.x, heads)
        if sequence < batch.sequences:
            cached = load(batch.positions, sequence, 1)[0] * row_chunks
            chunks = divide(min(cached, divide(_PREFETCHED_BYTES // CHUNK_BYTES, batch.sequences)[0]), heads)[0]
            first = sequence * batch.capacity * row_chunks + head * chunks
            if chunks:
                prefetch_chunks(words(stage, stages.KEYS), first, chunks * CHUNK_BYTES)
                prefetch_chunks(words(stage, stages.VALUES), first, chunks * CHUNK_BYTES)

    return prefetch_cache


def _make_exchange(form: StepForm, size: int) -> Exchange:
    publish_factor = make_publish_factor(form.dtype, 1)

    @jitable
    def poll_head_chunk(index: int, args: tuple[Array, Vec, int, int]) -> Vec:
        row, qkv_heads, wanted, place = args
        run = tail(row, uint32(qkv_heads[index // _RUN_CHUNKS] * size + place * RUN))
        return polled_or_zero(run, index % _RUN_CHUNKS, index // _RUN_CHUNKS < wanted and place * RUN < size)

    await_chunks = make_await(poll_head_chunk, 3 * _RUN_CHUNKS)

    @jitable
    def receive(qkv: Matrix, sequence: int, qkv_heads: Vec, wanted: int, _: int, place: int) -> tuple[Vec, Vec, Vec]:
        row = tail(qkv.values, uint32(sequence * qkv.stride))
        found = to_reals(await_chunks((row, qkv_heads, wanted, place)), _ZERO)
        return part(found, 0, RUN), part(found, 1, RUN), part(found, 2, RUN)

    @jitable
    def synchronise() -> None:
        sync_first(THREADS)

    @jitable
    def send(target: tuple[Any, ...], column: int, value: Real, maximum: Real, denominator: Real) -> None:
        out, record, parts, like = target
        if parts == 1:
            publish_factor(out, column, value, column < size, like)
        elif column < size:
            publish_part(record, column, value, maximum, denominator)

    return Exchange(receive=receive, synchronise=synchronise, send=send)


def make_attention(form: StepForm, attention: Attention) -> Callable[[Array, Array, StepBatch, int, Array], None]:
    """Builds attend(shared, stage, batch, sequences, like)."""
    heads, kv_heads, size, normed_size, rotates, most_parts, x_stride, out_stride = attention
    head_words = size * form.dtype.itemsize // 4
    first_word = form.room.inputs * WORDS
    layout = head_layout(size)
    fetch, scan, merge, fetched_words = make_head_attention(layout, form.dtype, THREADS, _make_exchange(form, size))
    initial_state = make_initial_state(np.dtype(np.float32), 1, layout.items)
    merge_parts = make_merge_of_parts(size, most_parts)
    publish_factor = make_publish_factor(form.dtype, 1)

    @jitable
    def work_of(batch: StepBatch, sequences: int, item: int) -> HeadPart:
        """Its `number` may exceed its parts, and then there is nothing to do."""
        turn, head = divide(item, heads)
        number, sequence = divide(turn, sequences) if batch.most_parts > 1 else (int32(0), turn)
        position = int32(load(batch.positions, sequence, 1)[0])
        parts = parts_for(uint32(position), batch.most_parts)
        return HeadPart(sequence=sequence, head=head, number=number, parts=parts, position=position)

    @jitable
    def target_of(stage: Array, batch: StepBatch, work: HeadPart, like: Array) -> tuple[Array, Array, int, Array]:
        """The head's place in out, and the record of this part."""
        out = tail(words(stage, stages.OUT), uint32(work.sequence * out_stride + work.head * head_words))
        record = (work.sequence * heads + work.head) * batch.most_parts + work.number
        return out, tail(words(stage, stages.PARTS), uint32(record * (STATISTICS + size))), work.parts, like

    @jitable
    def merge_heads(stage: Array, batch: StepBatch, sequences: int, like: Array) -> None:
        """A block waits for other parts only after all of its own, so none waits for ever."""
        column = int32(cuda.threadIdx.x)
        item = last_first()
        while item < sequences * heads and column & -LANES < size:
            out, records, parts, _ = target_of(stage, batch, work_of(batch, sequences, item), like)
            if parts > 1:
                value = merge_parts(records, parts, min(column, size - 1), real(stage, stages.SCALE))
                publish_factor(out, column, value, column < size, like)
            item = int32(item + cuda.gridDim.x)

    @jitable
    def norm_of(stage: Array, field: int, like: Array) -> LayerNormWeights:
        weight = as_row(array(stage, field, like), normed_size, 1)
        return LayerNormWeights(weight=weight, bias=weight, eps=real(stage, stages.EPS), centred=0)

    @jitable
    def attend(shared: Array, stage: Array, batch: StepBatch, sequences: int, like: Array) -> None:
        new = NewTokens(
            qkv=as_row(words(stage, stages.X), x_stride, 1),
            sequences=batch.positions,
            positions=batch.positions,
            heads=heads,
            kv_heads=kv_heads,
            head_size=size,
            query_norm=norm_of(stage, stages.QUERY_NORM, batch.rotations),
            key_norm=norm_of(stage, stages.KEY_NORM, batch.rotations),
        )
        columns = size if rotates else 0
        cache = KVCache(
            keys=as_row(array(stage, stages.KEYS, like), kv_heads * size, 1),
            values=as_row(array(stage, stages.VALUES, like), kv_heads * size, 1),
            capacity=batch.capacity,
            rotations=Matrix(values=batch.rotations, rows=batch.capacity, columns=columns, stride=size, aligned=1),
        )
        merged = tail(viewed(shared, _ZERO), first_word)
        scale = real(stage, stages.SCALE)
        items = int32(batch.most_parts * sequences * heads)
        item = last_first()
        idle = HeadPart(sequence=int32(0), head=int32(0), number=int32(0), parts=int32(0), position=int32(0))
        scanned, state = idle, initial_state()
        while item < items or scanned.number < scanned.parts:  # a head's keys come while the one before is merged
            work = work_of(batch, sequences, item) if item < items else idle
            fetched = fetch(new, cache, work) if work.number < work.parts else unit(uint32(0), fetched_words, -1)
            if scanned.number < scanned.parts:
                merge(state, scale, merged, target_of(stage, batch, scanned, like))
                sync_first(THREADS)  # before that shared memory is written again
            if work.number < work.parts:
                state = scan(new, cache, scale, work, fetched)
            scanned = work
            item = int32(item + cuda.gridDim.x)
        if batch.most_parts > 1:
            merge_heads(stage, batch, sequences, like)

    return attend
