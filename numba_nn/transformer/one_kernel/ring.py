"""The ring of weights in shared memory.

The warp that fills the slots and those that empty them go through the same slots in the same order. A slot comes in
pieces of a few rows. Each piece has two barriers: `full` ends a phase when its bytes have come, and `empty` when every
warp has read them. Only a few pieces are under way at once, since the polls would queue behind more.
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
from numba_nn.ops.warps import LANES
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.stages import WARPS, Projection, Room, words

PIECES = LANES  # that may be in use at once
TABLE_BARRIER = 2 * PIECES  # after the `full` and the `empty` ones
BARRIER_CHUNKS = (TABLE_BARRIER + 2) * BARRIER_BYTES // CHUNK_BYTES


class Slot(NamedTuple):
    """A slot or a piece. Its place counts chunks."""

    serial: int  # of its first piece
    next_serial: int
    start: int
    end: int


@jitable
def start_barriers(shared: Array, thread: int) -> None:
    if thread <= TABLE_BARRIER:
        start_barrier(shared, uint32(thread), WARPS if PIECES <= thread < TABLE_BARRIER else 1)


@jitable
def no_slot(ring: int) -> Slot:
    """What comes before the first slot."""
    return Slot(serial=int32(-1), next_serial=int32(0), start=int32(ring), end=int32(ring))


def make_next_slot(room: Room, projection: Projection) -> Callable[[Slot], Slot]:
    size = projection.tiling.band * projection.tiling.pitch
    pieces = projection.tiling.band // projection.tiling.piece
    ring, last_start = room.ring, room.end - size

    @jitable
    def next_slot(slot: Slot) -> Slot:
        start = slot.end if slot.end <= last_start else int32(ring)
        serial = slot.next_serial
        return Slot(serial=serial, next_serial=int32(serial + pieces), start=start, end=int32(start + size))

    return next_slot


@jitable
def _full(serial: int) -> int:
    return uint32(serial & PIECES - 1)


@jitable
def _empty(serial: int) -> int:
    return uint32(PIECES + _full(serial))


@jitable
def _parity(serial: int) -> int:
    return uint32(serial & PIECES != 0)


@jitable
def _count_arrived(index: int, count: int, args: tuple[Array, int]) -> int:
    shared, first = args
    return int32(count + has_ended(shared, _full(first + index), _parity(first + index)))


def make_await_weights(projection: Projection) -> Callable[[Array, Slot], None]:
    pieces = projection.tiling.band // projection.tiling.piece
    count_arrived = unrolled_fold(_count_arrived, pieces)

    @jitable
    def await_weights(shared: Array, slot: Slot) -> None:
        while count_arrived(0, int32(0), (shared, slot.serial)) < pieces:
            pass

    return await_weights


@jitable
def release(shared: Array, slot: Slot, lane: int) -> None:
    cuda.syncwarp()
    if int32(slot.serial + lane) < slot.next_serial:
        arrive(shared, _empty(slot.serial + lane))


@jitable
def _claim(shared: Array, slot: Slot, watched: Slot, lane: int) -> Slot:
    """Waits until a slot's memory and barriers are free. Lane i watches the latest piece that had the i-th barriers."""
    serial = int32(slot.serial + (lane - slot.serial & PIECES - 1))
    is_mine = serial < slot.next_serial
    if watched.serial >= 0 and (is_mine or (watched.start < slot.end and slot.start < watched.end)):
        await_phase(shared, _empty(watched.serial), _parity(watched.serial))
        watched = no_slot(0)
    cuda.syncwarp()
    show_to_copy_engine()  # or a copy may overtake the last reads of what it replaces
    return Slot(serial=serial, next_serial=int32(serial + 1), start=slot.start, end=slot.end) if is_mine else watched


def make_fill(room: Room, projection: Projection) -> Callable[[Array, Array, Slot, Slot, int], tuple[Slot, Slot]]:
    """Builds fill(shared, stage, slot, watched, lane), which streams a block's weights. It returns those two slots."""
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
    def fill(shared: Array, stage: Array, slot: Slot, watched: Slot, lane: int) -> tuple[Slot, Slot]:
        weights = words(stage, stages.WEIGHT)
        first = int32(cuda.blockIdx.x * share)
        end = min(int32(first + share), int32(all_rows))
        while first < end:
            chunk = int32(0)
            while chunk < spans * span_chunks:
                slot = next_slot(slot)
                watched = _claim(shared, slot, watched, lane)
                chunks = min(int32(row_chunks - chunk), int32(span_chunks))
                serial = slot.serial
                while serial < slot.next_serial:
                    row = int32((serial - slot.serial) * piece)
                    rows = max(min(int32(end - first - row), int32(piece)), int32(0))
                    source = tail(weights, (int64(first + row) * row_chunks + chunk) * WORDS)
                    copy_piece(shared, serial, int32(slot.start + row * pitch), source, rows, chunks, lane)
                    serial = int32(serial + 1)
                chunk = int32(chunk + span_chunks)
            first = int32(first + band)
        return slot, watched

    return fill
