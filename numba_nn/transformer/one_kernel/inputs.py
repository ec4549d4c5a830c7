"""How a block brings a projection's x to shared memory, as factors in the model's precision, padded with zeros.

Every block needs all of x, and polls for it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import WORDS, store_chunks
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.polling import any_missing, poll_chunk
from numba_fem.runtime.lang.small_matrices import transposed
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import part, unit
from numba_nn.ops.matrix import items_per_chunk
from numba_nn.ops.reductions import ALL_LANES
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.stages import THREADS, StepForm, words

Gather = Callable[[Array, Array, int, int, int, Array], None]  # of (shared, stage, column, sequences, thread, like)

_IN_FLIGHT = 24  # chunks that a thread polls at once


@jitable
def polled_or_zero(array: Array, chunk: int, is_wanted: bool) -> Vec:
    return poll_chunk(array, chunk) if is_wanted else unit(uint32(0), WORDS, -1)


@cache
def make_await(poll: Callable[[int, Any], Vec], count: int) -> Callable[[Any], Vec]:
    """Builds await(args), in which a warp calls poll(index, args) for `count` indices until no word is missing."""
    poll_all = unrolled_map(poll, count)

    @jitable
    def await_all(args: Any) -> Vec:
        while True:
            found = poll_all(0, args)
            if not cuda.any_sync(ALL_LANES, any_missing(found)):
                return found

    return await_all


@cache
def make_spaced_poll(spacing: int) -> Callable[[int, tuple[Array, int]], Vec]:
    """Builds poll(index, (array, chunks left))."""

    @jitable
    def poll(index: int, args: tuple[Array, int]) -> Vec:
        source, left = args
        return polled_or_zero(source, index * spacing, index * spacing < left)

    return poll


@jitable
def keep_inputs(inputs: Array, chunk: int, factors: Vec) -> None:
    """Stores a chunk of x as the products take it, with its even words first."""
    store_chunks(inputs, chunk, transposed(factors, 2))


@cache
def make_gather(form: StepForm, padded_columns: int, stride: int) -> Gather:
    """Each sequence has a team of threads."""
    items = items_per_chunk(form.dtype)
    team = THREADS // form.sequences
    chunks = padded_columns // items
    turns = -(-chunks // (team * _IN_FLIGHT))
    count = -(-chunks // (team * turns))
    inputs, pitch = form.room.inputs, form.room.input_pitch
    await_chunks = make_await(make_spaced_poll(team), count)

    @jitable
    def keep(index: int, found: Vec, args: tuple[Array, int]) -> Vec:
        target, left = args
        if index * team < left:
            keep_inputs(target, index * team, part(found, index, WORDS))
        return found

    keep_all = unrolled_fold(keep, count)

    @jitable
    def gather(shared: Array, stage: Array, column: int, sequences: int, thread: int, like: Array) -> None:
        sequence, place = thread // team, thread % team
        source = tail(words(stage, stages.X), sequence * stride + column // items * WORDS)
        target = tail(shared, (inputs + sequence * pitch) * WORDS)
        stored = min(stride // WORDS - column // items, chunks) if sequence < sequences else 0
        for turn in range(turns):
            chunk = place + turn * count * team
            found = await_chunks((tail(source, chunk * WORDS), int32(stored - chunk)))
            keep_all(0, found, (tail(target, chunk * WORDS), int32(chunks - chunk)))

    return gather
