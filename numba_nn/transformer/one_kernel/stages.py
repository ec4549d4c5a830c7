"""The stages of a step. Their sizes are compiled into the kernel, and a table has the arrays of each.

Between two stages the whole GPU waits for one chain of instructions, so no index is left to compute there.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.jit import Array, Real, int32, int64, jitable
from numba_fem.runtime.lang.polling import array_at
from numba_nn.ops.warps import LANES

WARPS = 8  # that compute
THREADS = WARPS * LANES
MAX_SEQUENCES = 16

RUN = 8  # consecutive columns that a lane holds
TILE = 8  # rows of weights in a product on tensor cores
STEP = 4 * RUN  # its columns
SWEEP = WARPS * STEP  # columns in which every warp has one step

FIELDS = 16  # words in a row of the table. An address takes two.
EPS, SCALE = range(2)
X, OUT = 2, 4
WEIGHT, BIAS, RESIDUAL, NORM_WEIGHT, NORM_BIAS = range(6, 16, 2)  # of a projection
KEYS, VALUES, QUERY_NORM, KEY_NORM, PARTS = range(6, 16, 2)  # of an attention


class Tiling(NamedTuple):
    """How the blocks go through a weight matrix. A slot of the ring holds a band of rows, over a span of columns."""

    share: int  # rows per block
    round: int  # rows whose results are finished together
    band: int
    piece: int  # rows of a band that come together
    span: int
    spans: int
    span_chunks: int
    pitch: int  # chunks from one row of a slot to the next
    keeps_x: bool  # whether all of x is in shared memory, or one span at a time
    in_flight: int  # pieces
    dropped: float  # the share of the weights that the cache drops first. The rest may stay there for the next step.


class Norm(NamedTuple):
    """A stage, or the start of a projection. Here and below, strides count words."""

    width: int
    centred: bool
    has_bias: bool
    terms: int  # with 2, a second row of factors follows at the next sweep, and holds what rounding took from the first
    x_stride: int
    out_stride: int


class Projection(NamedTuple):
    """out = [residual +] f([norm](x) W^T [+ b])."""

    rows: int
    columns: int
    bits: int  # or 0, if the weights are not quantised
    row_chunks: int
    tiling: Tiling
    x_stride: int
    out_stride: int
    norm: Norm | None
    terms: int  # of x, as its norm gives them
    has_bias: bool
    activation: str
    gated: bool
    has_residual: bool


class Attention(NamedTuple):
    heads: int
    kv_heads: int
    head_size: int  # with its padding
    normed_size: int  # without, if queries and keys are normalised, or else 0
    rotates: bool
    most_parts: int  # into which a head's keys are split
    x_stride: int
    out_stride: int


Stage = Norm | Projection | Attention


class Room(NamedTuple):
    """Where things start in shared memory, in chunks. The ring's barriers come first."""

    statistics: int  # each warp's sums for a norm
    inputs: int  # x, as factors. Attention merges its warps' results there.
    input_columns: int
    input_pitch: int  # from one sequence's x to the next
    partial_sums: int
    table: int
    ring: int
    end: int


class StepForm(NamedTuple):
    """What all stages have in common."""

    dtype: np.dtype[Any]  # of the factors and the KV cache
    sequences: int  # the most
    room: Room


@jitable
def last_first() -> int:
    """Counts the blocks from the last, which have the least of the projections."""
    return int32(cuda.gridDim.x - 1 - cuda.blockIdx.x)


@jitable
def real(stage: Array, field: int) -> Real:
    return to_reals(load(stage, field, 1), np.float32(0))[0]


@jitable
def array(stage: Array, field: int, like: Array) -> Array:
    low_and_high = load(stage, field >> 1, 2)
    return array_at(int64(low_and_high[0]) | int64(low_and_high[1]) << 32, like)


@jitable
def words(stage: Array, field: int) -> Array:
    return array(stage, field, stage)
