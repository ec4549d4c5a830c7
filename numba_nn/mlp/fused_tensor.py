"""A narrow float16 network as one kernel on tensor cores. A warp keeps its samples' activations in registers.

A lane ends a layer with eight consecutive columns in each group of 32, which is the chunk that it needs for the next.
Tensor cores then pair the entries of a row in another order, but in the same one on both sides.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.chunks import WORDS, load_chunks, to_reals
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.small_matrices import transposed
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, tiled
from numba_nn.ops.matrix import Matrix, chunk_reader, items_per_chunk
from numba_nn.ops.warps import LANES, TENSOR, make_activate, make_epilogue

WARP = TENSOR
STEP_CHUNKS = 4  # of a row, that a warp reads at once

_LINE_ITEMS = 64  # in a line of the cache
_WARPS = 4  # per block
_HEIGHT = 4  # rows per lane
_RESIDENT = {32: 4, 64: 4, 128: 2}  # blocks on a multiprocessor, by the width: registers hold two layers' activations
_HALF = np.dtype(np.float16)
_ITEMS = items_per_chunk(_HALF)
_BAND_WORDS = 2 * WORDS


def launch(
    device: Device, width: int, names: tuple[str, str], parameters: tuple[Array, ...], x: Matrix, out: Matrix
) -> Launch:
    """Binds the kernel. `names` are the activation of the hidden layers and that of the last."""
    rows = _WARPS * WARP.down * _HEIGHT
    resident = _RESIDENT[width]
    ahead = rows * resident * device.multiprocessors // 2  # half of the rows that are in flight at once
    return device.bind(_kernel(width, *names), -(-x.rows // rows), *parameters, ahead, x, out)


@cache
def _kernel(width: int, hidden: str, last: str) -> Blocks:
    lanes_down = WARP.down
    origin_of = WARP.origin
    multiply = WARP.multiply
    span = WARP.columns
    height = _HEIGHT
    resident = _RESIDENT[width]
    groups = width // span
    group_words = height * WORDS
    weight_reads = span // lanes_down
    read = chunk_reader(_HALF, height, lanes_down, 0)
    activate = make_activate(WARP, hidden, _HALF, height)
    epilogue = make_epilogue(WARP, last, _HALF, height)

    @jitable
    def band(index: int, rows: Vec) -> Vec:
        return transposed(part(rows, index, _BAND_WORDS), WORDS)

    as_bands = unrolled_map(band, height // 2)

    @jitable
    def read_group(group: int, args: tuple[Matrix, int, int]) -> Vec:
        x, row, chunk = args
        return as_bands(0, read(x, row, group * STEP_CHUNKS + chunk))

    @jitable
    def add_group(group: int, sums: Vec, args: tuple[Vec, Array]) -> Vec:
        activations, weights = args
        chunks = load_chunks(weights, group * width * STEP_CHUNKS, LANES, weight_reads)
        return multiply(sums, part(activations, group, group_words), chunks, weights)

    add_groups = unrolled_fold(add_group, groups)

    @jitable
    def group_sums(group: int, activations: Vec, weights: Array, biases: Array, layer: int) -> Vec:
        first = layer * width
        bias = to_reals(load_chunks(tail(biases, first + group * span), 0, 1, 2), biases)
        return add_groups(0, tiled(bias, height), (activations, tail(weights, first * width + group * span * span)))

    @jitable
    def hidden_group(group: int, args: tuple[Any, ...]) -> Vec:
        activations, weights, biases, layer, column, outputs = args
        if group > 0 and group * span >= outputs:
            return filled(part(activations, 0, group_words), 0)
        sums = group_sums(group, activations, weights, biases, layer)
        return as_bands(0, activate(sums, outputs - group * span - column, weights))

    read_groups = unrolled_map(read_group, groups)
    hidden_layer = unrolled_map(hidden_group, groups)

    @cuda.jit
    def fused_mlp_on_tensor_cores(
        weights: Array, biases: Array, widths: Array, ahead: int, x: Matrix, out: Matrix
    ) -> None:
        """Warps share only the weights, through the cache. Each prefetches the rows `ahead` for a later warp."""
        lane = int32(cuda.threadIdx.x & 31)
        warp = cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5)
        lane_row, column = origin_of(lane)
        row = warp * lanes_down * height + lane_row
        activations = read_groups(0, (x, row, lane & 3))
        later = warp * lanes_down * height + ahead + lane
        if later < x.rows:
            prefetch(x.values, later * x.stride)
            if width > _LINE_ITEMS:
                prefetch(x.values, later * x.stride + x.stride - 1)
        weights = tail(weights, lane * _ITEMS)
        biases = tail(biases, column)
        layer = int32(0)
        while layer < int32(widths.size - 2):
            outputs = load(widths, layer + 1, 1)[0]
            activations = hidden_layer(0, (activations, weights, biases, layer, column, outputs))
            layer = int32(layer + 1)
        group = int32(0)
        while int32(group * span) < int32(out.columns):
            epilogue(group_sums(group, activations, weights, biases, layer), out, row, group * span + column)
            group = int32(group + 1)

    return Blocks(fused_mlp_on_tensor_cores, (LANES * _WARPS, resident))
