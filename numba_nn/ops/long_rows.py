"""Two passes of a team over a row that is unaligned, or too long for registers.

The row's body consists of whole chunks, which the team's blocks divide. As many as fit wait in shared memory, and the
others are read twice. The few entries before and after the body, its edges, go to one thread each.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, items_to_boundary, load_chunks, load_shifted, to_reals
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, next_power_of_two, words_reader
from numba_nn.ops.matrix import Matrix, as_row, items_per_chunk, shared_writer
from numba_nn.ops.rows import RUNS
from numba_nn.ops.teams import Team, most_blocks
from numba_nn.ops.warps import LANES

_TURNS = 3  # about the most fragments that a thread takes
_MIN_COLUMNS = 2049
_MIN_FILL = 0.9
_MIN_KEPT = 0.85  # of a row: the cache still has the rest for the second pass


def shared_bytes(team: Team, kept: int) -> int:
    """What a block needs, if `kept` chunks wait in shared memory."""
    return (team.first_free + kept) * CHUNK_BYTES


def is_better_than(layout_in_registers: FragmentLayout, columns: int, dtype: np.dtype[Any]) -> bool:
    """Tells whether two passes beat keeping the row in registers, whose layouts come in powers of two."""
    is_too_long = layout_in_registers.items > RUNS * items_per_chunk(dtype)
    return is_too_long or _MIN_COLUMNS <= columns < _MIN_FILL * layout_in_registers.capacity


def blocks_for(device: Device, columns: int, dtype: np.dtype[Any]) -> int:
    """Returns how many blocks should share a row, so that little of it is read twice."""
    needed = next_power_of_two(math.ceil(_MIN_KEPT * columns * dtype.itemsize / device.shared_bytes))
    if needed > 1 and is_half(dtype):  # twice the arithmetic per byte hides behind a second block's loads
        needed *= 2
    return min(needed, most_blocks(device))


def plan_for(device: Device, columns: int, dtype: np.dtype[Any], runs: int, blocks: int) -> tuple[Team, int]:
    """Returns the team for a row, and the number of chunks that wait in each block's shared memory."""
    chunks = columns * dtype.itemsize // CHUNK_BYTES // blocks
    fits_twice = is_half(dtype) and 2 * chunks * CHUNK_BYTES < device.shared_bytes
    most = MAX_THREADS // 2 if fits_twice else MAX_THREADS  # two blocks then share a multiprocessor
    threads = min(max(next_power_of_two(-(-chunks // (runs * _TURNS))), LANES), most)
    team = Team(layout=FragmentLayout(run=items_per_chunk(dtype), runs=runs, threads=threads), blocks=blocks)
    kept = min(chunks, device.shared_bytes // CHUNK_BYTES - team.first_free)
    return team, kept - kept % (threads * runs)


@cache
def make_split(team: Team, margin: int) -> Callable[[Array, int, Array, int], tuple[Matrix, int, int]]:
    """Builds the division of a row. Its body leaves at least `margin` entries on both sides."""
    run = team.layout.run
    blocks = team.blocks

    @jitable
    def split(source: Array, columns: int, aligned_with: Array, thread: int) -> tuple[Matrix, int, int]:
        """Returns the block's part of the body, the column where that starts, and that of this thread's edge entry."""
        lead = items_to_boundary(aligned_with)
        length = int32(columns - lead - 2 * margin & -run)
        is_aligned = int32(items_to_boundary(source) == lead)
        lead = int32(lead + margin)
        edge = int32(thread if thread < lead else thread + length)
        if blocks > 1:
            rank = divide(cuda.blockIdx.x, blocks)[1]
            share = int32(divide(length + blocks * run - 1, blocks * run)[0] * run)
            lead = int32(lead + rank * share)
            length = int32(min(length - rank * share, share))
            edge = int32(columns if rank else edge)
        return as_row(tail(source, lead), length, is_aligned), lead, edge

    return split


@cache
def shifted_reader(layout: FragmentLayout) -> Callable[[int, tuple[Array, int, int]], Vec]:
    """Builds read(0, (values, length, place)), for a body that starts anywhere, and has a chunk as its margin."""
    run, runs, threads = layout

    @jitable
    def run_of(index: int, args: tuple[Array, int, int]) -> Vec:
        """Past the body's end it rereads the last run, so that no branch keeps the loads from overlapping."""
        values, length, place = args
        return load_shifted(values, min(int32((place + index * threads) * run), int32(length - run)))

    return unrolled_map(run_of, runs)


@cache
def make_passes(
    team: Team, dtype: np.dtype[Any], accumulate: Callable[..., Any], finish: Callable[..., None]
) -> tuple[Callable[..., Any], Callable[..., None]]:
    """Builds (first_pass, second_pass), over a block's part of the body.

    For each fragment, the first pass calls state = accumulate(state, fragment, length, place, args), and the second
    calls finish(fragment, length, place, args).
    """
    layout = team.layout
    run, runs, threads = layout
    turn = layout.runs * layout.threads
    first_kept = team.first_free
    read = words_reader(layout, dtype)
    keep = shared_writer(runs, 1, threads)

    @jitable
    def first_pass(body: Matrix, thread: int, storage: tuple[Array, int], state: Any, args: Any) -> Any:
        shared, kept = storage
        place = thread
        while place * run < body.columns:
            words = read(body, 0, place)
            if place < kept:
                keep(0, words, (shared, first_kept + place))
            state = accumulate(state, to_reals(words, body.values), body.columns, place, args)
            place = int32(place + turn)
        return state

    @jitable
    def second_pass(body: Matrix, thread: int, storage: tuple[Array, int], args: Any) -> None:
        """Runs backwards, since the cache still holds what was read last."""
        shared, kept = storage
        place = int32(thread + (divide(body.columns // run - 1 - thread + turn, turn)[0] - 1) * turn)
        while place >= 0:
            is_kept = place < kept
            words = load_chunks(shared, uint32(first_kept + place), threads, runs) if is_kept else read(body, 0, place)
            finish(to_reals(words, body.values), body.columns, place, args)
            place = int32(place - turn)

    return first_pass, second_pass
