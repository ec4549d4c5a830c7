"""Two sweeps of a block over a row that starts anywhere, or is too long for registers. It waits in shared memory.

The row's body is whole chunks, of which so many are kept and the others read twice. The few items before and after the
body go to a thread each.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, items_to_boundary, load_chunks, to_reals
from numba_fem.runtime.lang.jit import Array, int32, jitable, uint32
from numba_nn.ops.fragments import MOST_THREADS, Spread, power_of_two_from, words_reader
from numba_nn.ops.matrix import Matrix, items_a_chunk, shared_writer
from numba_nn.ops.rows import RUNS, SHARED_BYTES
from numba_nn.ops.warps import LANES

_FIRST_KEPT = SHARED_BYTES // CHUNK_BYTES
_TURNS = 3  # a thread takes up to about so many pieces
_LEAST_COLUMNS = 2049
_LEAST_FILL = 0.9


class Plan(NamedTuple):
    spread: Spread
    kept: int  # chunks

    @property
    def shared_bytes(self) -> int:
        return SHARED_BYTES + self.kept * CHUNK_BYTES


def bounds_of(spread: Spread) -> tuple[int, int]:
    return spread.threads, MOST_THREADS // spread.threads


def is_better_than(team: Spread, columns: int, dtype: np.dtype[Any]) -> bool:
    """Than keeping a row in a team's registers, which come in powers of two."""
    is_too_long = team.items > RUNS * items_a_chunk(dtype)
    return is_too_long or _LEAST_COLUMNS <= columns < _LEAST_FILL * team.reach


def plan_for(device: Device, columns: int, dtype: np.dtype[Any], runs: int = RUNS) -> Plan:
    chunks = columns * dtype.itemsize // CHUNK_BYTES
    fits_twice = dtype == np.float16 and 2 * chunks * CHUNK_BYTES < device.shared_bytes
    most = MOST_THREADS // 2 if fits_twice else MOST_THREADS  # two blocks then share a multiprocessor
    threads = min(max(power_of_two_from(-(-chunks // (runs * _TURNS))), LANES), most)
    kept = min(chunks, (device.shared_bytes - SHARED_BYTES) // CHUNK_BYTES)
    return Plan(Spread(items_a_chunk(dtype), runs, threads), kept - kept % (threads * runs))


class Sweeps(NamedTuple):
    split: Callable[..., tuple[Matrix, int, int]]  # (row, columns, array to align with, thread): body, lead, edge
    forwards: Callable[..., Any]  # (body, thread, (shared memory, kept), state, args): the last state
    backwards: Callable[..., None]  # (body, thread, (shared memory, kept), args)


@cache
def sweeps(
    spread: Spread, dtype: np.dtype[Any], margin: int, absorb: Callable[..., Any], finish: Callable[..., None]
) -> Sweeps:
    """For each piece, state = absorb(state, piece, length, place, args), and then finish(piece, length, place, args).

    The body leaves at least `margin` items on both sides.
    """
    run, runs, threads = spread
    turn = spread.runs * spread.threads
    read = words_reader(spread, dtype)
    keep = shared_writer(runs, 1, threads)

    @jitable
    def split(source: Array, columns: int, aligned_with: Array, thread: int) -> tuple[Matrix, int, int]:
        lead = items_to_boundary(aligned_with)
        length = int32(columns - lead - 2 * margin & -run)
        is_aligned = int32(items_to_boundary(source) == lead)
        lead = int32(lead + margin)
        edge = int32(thread if thread < lead else thread + length)
        return Matrix(tail(source, lead), 1, length, length, is_aligned), lead, edge

    @jitable
    def forwards(body: Matrix, thread: int, room: tuple[Array, int], state: Any, args: Any) -> Any:
        place = thread
        while place * run < body.columns:
            words = read(body, 0, place)
            if place < room[1]:
                keep(0, words, (room[0], _FIRST_KEPT + place))
            state = absorb(state, to_reals(words, body.values), body.columns, place, args)
            place = int32(place + turn)
        return state

    @jitable
    def backwards(body: Matrix, thread: int, room: tuple[Array, int], args: Any) -> None:
        """The cache has what was read last."""
        shared, kept = room
        place = int32(thread + (body.columns // run - 1 - thread & -turn))
        while place >= 0:
            is_kept = place < kept
            words = load_chunks(shared, uint32(_FIRST_KEPT + place), threads, runs) if is_kept else read(body, 0, place)
            finish(to_reals(words, body.values), body.columns, place, args)
            place = int32(place - turn)

    return Sweeps(split, forwards, backwards)
