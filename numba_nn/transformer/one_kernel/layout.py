"""How a block's shared memory is divided, and how the blocks tile a weight matrix."""

from itertools import accumulate
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.bulk_copies import BULK_COPIES
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.matrix import items_per_chunk
from numba_nn.ops.online_softmax import head_layout
from numba_nn.ops.quantised import GROUP, bits_of
from numba_nn.ops.warps import LANES
from numba_nn.transformer.config import Config
from numba_nn.transformer.head_attention import merge_words
from numba_nn.transformer.one_kernel.norms import STATISTICS_WORDS
from numba_nn.transformer.one_kernel.projection import partial_sum_pitch
from numba_nn.transformer.one_kernel.ring import BARRIER_CHUNKS, PIECES
from numba_nn.transformer.one_kernel.stages import (
    FIELDS,
    MAX_SEQUENCES,
    SWEEP,
    THREADS,
    TILE,
    Projection,
    Room,
    StepForm,
    Tiling,
)
from numba_nn.transformer.weights import LinearWeights, TransformerWeights, head_size

_STAGES_PER_LAYER = 7  # at most
_MAX_HEAD_SIZE = 256  # a warp holds a head
_MAX_WIDTH = 8192  # the warps hold a row of the residual stream
_WEIGHT_CHUNKS = 12  # that a thread holds at once
_QUANTISED_RUNS = 16  # likewise
_LEAST_RING = 2048  # chunks
_PIECE_CHUNKS = 700
_CHUNKS_IN_FLIGHT = 1536  # per block: enough to fill the memory bus
_LARGE = 2048  # rows and columns, from which on the weights take longer than the polls
_LARGE_CHUNKS_IN_FLIGHT = 2048
_BANK_CHUNKS = 8


def rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _pitch(chunks: int, is_read_in_order: bool) -> int:
    """Pads a row in shared memory, so that the rows that a warp reads at once lie in different banks."""
    return chunks + (4 - chunks) % _BANK_CHUNKS if is_read_in_order else chunks | 1


def _round_rows(sequences: int) -> int:
    return max(THREADS // sequences, LANES)


def head_terms(weights: TransformerWeights, dtype: np.dtype[Any]) -> int:
    """GPT-2's last layer norm gives entries of some hundreds. One half alone would shift the logits by a tenth."""
    return 2 if weights.final_norm.centred and is_half(dtype) else 1


def _room(device: Device, config: Config, dtype: np.dtype[Any], terms: int, sequences: int) -> Room:
    """The inputs get room for the widest x that takes less than half of all."""
    widths = [rounded_up(one, SWEEP) for one in (config.width, config.heads * head_size(config), config.mlp_width)]
    fitting = [
        one for one in (*widths, terms * widths[0]) if 2 * sequences * one * dtype.itemsize < device.shared_bytes
    ]
    input_columns = max(fitting, default=2 * SWEEP)
    input_pitch = _pitch(input_columns // items_per_chunk(dtype), is_half(dtype))
    sizes = [
        BARRIER_CHUNKS,
        STATISTICS_WORDS // WORDS,
        max(sequences * input_pitch, merge_words(head_layout(head_size(config)), THREADS) // WORDS),
        sequences * partial_sum_pitch(_round_rows(sequences)) // WORDS,
        (_STAGES_PER_LAYER * config.layers + 2) * FIELDS // WORDS,
    ]
    statistics, inputs, partial_sums, table, ring = accumulate(rounded_up(size, _BANK_CHUNKS) for size in sizes)
    return Room(
        statistics=statistics,
        inputs=inputs,
        input_columns=input_columns,
        input_pitch=input_pitch,
        partial_sums=partial_sums,
        table=table,
        ring=ring,
        end=device.shared_bytes // CHUNK_BYTES,
    )


def form_for(device: Device, config: Config, dtype: np.dtype[Any], terms: int, sequences: int) -> StepForm | None:
    """Returns the form for a batch, or for as large a part as fits. With None, a step is separate launches."""
    if device.capability < BULK_COPIES or head_size(config) > _MAX_HEAD_SIZE or config.width > _MAX_WIDTH:
        return None
    rooms = {most: _room(device, config, dtype, terms, most) for most in (1, 4, MAX_SEQUENCES)}
    whole_x = terms * rounded_up(config.width, SWEEP)
    fitting = [
        most
        for most, room in rooms.items()
        if room.end - room.ring >= _LEAST_RING and (room.input_columns >= whole_x or (most > 1 and terms == 1))
    ]
    if 1 not in fitting:
        return None
    most = next((most for most in fitting if most >= sequences), fitting[-1])
    return StepForm(dtype=dtype, sequences=most, room=rooms[most])


def tiling_of(form: StepForm, blocks: int, layer: LinearWeights, row_chunks: int, terms: int) -> Tiling:
    """A slot is as large as the registers and half of the ring allow, with long rows, so that it takes few copies."""
    weight, room = layer.weight, form.room
    bits = bits_of(weight)
    sweep_chunks = SWEEP // GROUP * (1 + bits) // WORDS if bits else SWEEP // items_per_chunk(form.dtype)
    in_registers = _QUANTISED_RUNS if bits else _WEIGHT_CHUNKS * 2 // form.dtype.itemsize
    if bits == 4 and form.sequences == 1 and is_half(form.dtype):  # whose runs and sums take the fewest registers
        in_registers *= 2
    most_runs = min(in_registers, ((room.end - room.ring) // 2 - LANES * _BANK_CHUNKS) // (TILE * sweep_chunks))

    share = rounded_up(-(-weight.rows // blocks), 2 * TILE if layer.gated else TILE)  # so that outputs are whole runs
    if share > 4 * LANES:
        share = rounded_up(share, LANES)
    choices = [tiles for tiles in (4, 3, 2, 1) if share == tiles * TILE or (tiles != 3 and share % (tiles * TILE) == 0)]

    row_sweeps = -(-weight.columns // SWEEP)
    spans = -(-row_sweeps // most_runs)
    sweeps = -(-row_sweeps // spans)
    keeps_x = spans * sweeps * SWEEP <= room.input_columns and (terms == 1 or spans * sweeps == row_sweeps)
    if not keeps_x and weight.columns <= room.input_columns:
        sweeps = max(count for count in range(1, most_runs + 1) if row_sweeps % count == 0)
        keeps_x = True
    elif not keeps_x:  # each band gathers x again, so bands are tall
        sweeps = max(min(most_runs // choices[0], room.input_columns // SWEEP), 1)
    span_chunks = row_chunks if sweeps >= row_sweeps else sweeps * sweep_chunks
    band = TILE * next(tiles for tiles in choices if tiles * sweeps <= most_runs)
    piece = next(rows for rows in (8, 4, 2, 1) if rows == 1 or rows * span_chunks <= _PIECE_CHUNKS)
    is_large = not bits and min(weight.rows, weight.columns) >= _LARGE
    chunks_in_flight = _LARGE_CHUNKS_IN_FLIGHT if is_large else _CHUNKS_IN_FLIGHT
    is_one_copy = span_chunks == row_chunks
    return Tiling(
        share=share,
        round=min(next_power_of_two(max(share, LANES // form.sequences)), _round_rows(form.sequences)),
        band=band,
        piece=piece,
        span=sweeps * SWEEP,
        spans=-(-row_sweeps // sweeps),
        span_chunks=span_chunks,
        pitch=span_chunks if is_one_copy else _pitch(span_chunks, not bits and is_half(form.dtype)),
        keeps_x=keeps_x,
        in_flight=min(max(round(chunks_in_flight / (piece * span_chunks)), 2), PIECES // 4),
        dropped=1.0,
    )


def head_tiling(device: Device, head: Projection) -> Tiling:
    """Nothing polls after the LM head, and memory alone sets its time. So what fills half of the cache stays there."""
    kept = device.cache_bytes / 2 / (head.rows * head.row_chunks * CHUNK_BYTES)
    return head.tiling._replace(in_flight=2 * head.tiling.in_flight, dropped=max(round(1 - kept, 1), 0.1))
