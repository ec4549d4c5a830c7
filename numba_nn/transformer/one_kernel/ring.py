"""The ring of weights in shared memory.

The warp that fills the slots and those that empty them go through the same slots in the same order. A slot comes in
pieces of a few rows, of which only a few are under way at once, since the polls would queue behind more. A piece's
`full` barrier ends a phase when its bytes have come, and a slot's `empty` barrier when every thread has read it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.bulk_copies import (
    BARRIER_BYTES,
    arrive,
    arrive_expecting,
    await_phase,
    has_ended,
    show_to_copy_engine,
    start_barrier,
    stream_chunks,
)
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS
from numba_fem.runtime.lang.jit import Array, int32, int64, jitable, uint32
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_nn.ops.reductions import ALL_LANES
from numba_nn.ops.warps import LANES
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.stages import THREADS, Projection, Room, words

PIECES = LANES  # that may be in use at once
TABLE_BARRIER = 2 * PIECES  # after the `full` and the `empty` ones
BARRIER_CHUNKS = (TABLE_BARRIER + 2) * BARRIER_BYTES // CHUNK_BYTES


class Slot(NamedTuple):
    number: int
    first_piece: int
    next_piece: int
    start: int  # in chunks
    end: int


class FillState(NamedTuple):
    """What the filling warp knows."""

    slot: Slot  # the latest
    watched: Slot  # lane i has the latest slot whose number is i modulo 32
    released: int  # how many slots it has seen released


@jitable
def start_barriers(shared: Array, thread: int) -> None:
    if thread <= TABLE_BARRIER:
        start_barrier(shared, uint32(thread), THREADS if PIECES <= thread < TABLE_BARRIER else 1)


@jitable
def no_slot(ring: int) -> Slot:
    """What comes before the first slot."""
    return Slot(number=int32(-1), first_piece=int32(0), next_piece=int32(0), start=int32(ring), end=int32(ring))


def make_next_slot(room: Room, projection: Projection) -> Callable[[Slot], Slot]:
    size = projection.tiling.band * projection.tiling.pitch
    pieces = projection.tiling.band // projection.tiling.piece
    ring, last_start = room.ring, room.end - size

    @jitable
    def next_slot(slot: Slot) -> Slot:
        start = slot.end if slot.end <= last_start else int32(ring)
        return Slot(
            number=int32(slot.number + 1),
            first_piece=slot.next_piece,
            next_piece=int32(slot.next_piece + pieces),
            start=start,
            end=int32(start + size),
        )

    return next_slot


@jitable
def _full(piece: int) -> int:
    return uint32(piece & PIECES - 1)


@jitable
def _empty(slot_number: int) -> int:
    return uint32(PIECES + _full(slot_number))


@jitable
def _parity(piece_or_slot: int) -> int:
    return uint32(piece_or_slot & PIECES != 0)


@jitable
def _count_arrived(index: int, count: int, args: tuple[Array, int]) -> int:
    shared, first = args
    return int32(count + has_ended(shared, _full(first + index), _parity(first + index)))


def make_await_weights(projection: Projection) -> Callable[[Array, Slot], None]:
    pieces = projection.tiling.band // projection.tiling.piece
    count_arrived = unrolled_fold(_count_arrived, pieces)

    @jitable
    def await_weights(shared: Array, slot: Slot) -> None:
        while count_arrived(0, int32(0), (shared, slot.first_piece)) < pieces:
            pass

    return await_weights


@jitable
def release(shared: Array, slot: Slot) -> None:
    arrive(shared, _empty(slot.number))


@jitable
def _claim(shared: Array, filling: FillState, slot: Slot, lane: int) -> FillState:
    """Waits until a slot's memory and barriers are free."""
    _, watched, released = filling
    overlaps = watched.start < slot.end and slot.start < watched.end
    is_in_the_way = overlaps or watched.first_piece + PIECES < slot.next_piece
    while cuda.any_sync(ALL_LANES, is_in_the_way and watched.number >= released):
        await_phase(shared, _empty(released), _parity(released))
        released = int32(released + 1)
    show_to_copy_engine()  # or a copy may overtake the last reads of what it replaces
    return FillState(slot=slot, watched=slot if lane == slot.number & LANES - 1 else watched, released=released)


def make_fill(room: Room, projection: Projection) -> Callable[[Array, Array, FillState, int], FillState]:
    """Builds fill(shared, stage, filling, lane), which streams a block's weights."""
    all_rows, row_chunks = projection.rows, projection.row_chunks
    tiling = projection.tiling
    share, band, piece, spans = tiling.share, tiling.band, tiling.piece, tiling.spans
    span_chunks, pitch, in_flight = tiling.span_chunks, tiling.pitch, tiling.in_flight
    dropped = np.float32(tiling.dropped)
    is_one_copy = pitch == span_chunks == row_chunks
    next_slot = make_next_slot(room, projection)

    @jitable
    def copy_piece(shared: Array, serial: int, place: int, source: Array, rows: int, chunks: int, lane: int) -> None:
        """Past the last row, a piece is empty."""
        earlier = int32(serial - in_flight)
        if earlier >= 0:
            await_phase(shared, _full(earlier), _parity(earlier))
        if lane == 0:
            arrive_expecting(shared, _full(serial), rows * chunks * CHUNK_BYTES)
        if lane < (min(rows, 1) if is_one_copy else rows):
            nbytes = (rows if is_one_copy else 1) * chunks * CHUNK_BYTES
            row = tail(source, lane * row_chunks * WORDS)
            stream_chunks(shared, uint32(place + lane * pitch), row, nbytes, _full(serial), dropped)

    @jitable
    def fill(shared: Array, stage: Array, filling: FillState, lane: int) -> FillState:
        weights = words(stage, stages.WEIGHT)
        first = int32(cuda.blockIdx.x * share)
        end = min(int32(first + share), int32(all_rows))
        while first < end:
            chunk = int32(0)
            while chunk < spans * span_chunks:
                slot = next_slot(filling.slot)
                filling = _claim(shared, filling, slot, lane)
                chunks = min(int32(row_chunks - chunk), int32(span_chunks))
                serial = slot.first_piece
                while serial < slot.next_piece:
                    row = int32((serial - slot.first_piece) * piece)
                    rows = max(min(int32(end - first - row), int32(piece)), int32(0))
                    source = tail(weights, (int64(first + row) * row_chunks + chunk) * WORDS)
                    copy_piece(shared, serial, int32(slot.start + row * pitch), source, rows, chunks, lane)
                    serial = int32(serial + 1)
                chunk = int32(chunk + span_chunks)
            first = int32(first + band)
        return filling

    return fill
