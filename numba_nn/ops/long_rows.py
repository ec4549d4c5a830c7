"""Two passes of a block over a row that is unaligned, or too long for registers.

The row's body consists of whole chunks. As many as fit wait in shared memory, and the others are read twice. The few
entries before and after the body, its edges, go to one thread each.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, items_to_boundary, load_chunks, to_reals
from numba_fem.runtime.lang.jit import Array, int32, jitable, uint32
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, next_power_of_two, words_reader
from numba_nn.ops.matrix import Matrix, as_row, items_per_chunk, shared_writer
from numba_nn.ops.rows import RUNS, SHARED_BYTES
from numba_nn.ops.warps import LANES

_FIRST_KEPT = SHARED_BYTES // CHUNK_BYTES
_TURNS = 3  # about the most fragments that a thread takes
_MIN_COLUMNS = 2049
_MIN_FILL = 0.9


def shared_bytes(kept: int) -> int:
    """What a block needs, if `kept` chunks of its row wait in shared memory."""
    return SHARED_BYTES + kept * CHUNK_BYTES


def bounds_of(layout: FragmentLayout) -> tuple[int, int]:
    """Returns the launch bounds: threads per block, and blocks per multiprocessor."""
    return layout.threads, MAX_THREADS // layout.threads


def is_better_than(layout_in_registers: FragmentLayout, columns: int, dtype: np.dtype[Any]) -> bool:
    """Tells whether two passes beat keeping the row in registers, whose layouts come in powers of two."""
    is_too_long = layout_in_registers.items > RUNS * items_per_chunk(dtype)
    return is_too_long or _MIN_COLUMNS <= columns < _MIN_FILL * layout_in_registers.capacity


def plan_for(device: Device, columns: int, dtype: np.dtype[Any], runs: int = RUNS) -> tuple[FragmentLayout, int]:
    """Returns the layout of a block's fragments, and the number of chunks that wait in shared memory."""
    chunks = columns * dtype.itemsize // CHUNK_BYTES
    fits_twice = is_half(dtype) and 2 * chunks * CHUNK_BYTES < device.shared_bytes
    most = MAX_THREADS // 2 if fits_twice else MAX_THREADS  # two blocks then share a multiprocessor
    threads = min(max(next_power_of_two(-(-chunks // (runs * _TURNS))), LANES), most)
    kept = min(chunks, (device.shared_bytes - SHARED_BYTES) // CHUNK_BYTES)
    layout = FragmentLayout(run=items_per_chunk(dtype), runs=runs, threads=threads)
    return layout, kept - kept % (threads * runs)


@cache
def make_passes(
    layout: FragmentLayout,
    dtype: np.dtype[Any],
    margin: int,
    accumulate: Callable[..., Any],
    finish: Callable[..., None],
) -> tuple[Callable[..., tuple[Matrix, int, int]], Callable[..., Any], Callable[..., None]]:
    """Builds (split, first_pass, second_pass). The body leaves at least `margin` entries on both sides.

    For each fragment, the first pass calls state = accumulate(state, fragment, length, place, args), and the second
    calls finish(fragment, length, place, args).
    """
    run, runs, threads = layout
    turn = layout.runs * layout.threads
    read = words_reader(layout, dtype)
    keep = shared_writer(runs, 1, threads)

    @jitable
    def split(source: Array, columns: int, aligned_with: Array, thread: int) -> tuple[Matrix, int, int]:
        """Returns the row's body, the column where that starts, and the column of this thread's edge entry."""
        lead = items_to_boundary(aligned_with)
        length = int32(columns - lead - 2 * margin & -run)
        is_aligned = int32(items_to_boundary(source) == lead)
        lead = int32(lead + margin)
        edge = int32(thread if thread < lead else thread + length)
        return as_row(tail(source, lead), length, is_aligned), lead, edge

    @jitable
    def first_pass(body: Matrix, thread: int, storage: tuple[Array, int], state: Any, args: Any) -> Any:
        shared, kept = storage
        place = thread
        while place * run < body.columns:
            words = read(body, 0, place)
            if place < kept:
                keep(0, words, (shared, _FIRST_KEPT + place))
            state = accumulate(state, to_reals(words, body.values), body.columns, place, args)
            place = int32(place + turn)
        return state

    @jitable
    def second_pass(body: Matrix, thread: int, storage: tuple[Array, int], args: Any) -> None:
        """Runs backwards, since the cache still holds what was read last."""
        shared, kept = storage
        place = int32(thread + (body.columns // run - 1 - thread & -turn))
        while place >= 0:
            is_kept = place < kept
            words = load_chunks(shared, uint32(_FIRST_KEPT + place), threads, runs) if is_kept else read(body, 0, place)
            finish(to_reals(words, body.values), body.columns, place, args)
            place = int32(place - turn)

    return split, first_pass, second_pass
