"""A narrow float16 network as one kernel on tensor cores. A warp keeps its samples' activations in registers.

A lane ends a layer with eight consecutive columns in each group of 32, which is the chunk that it needs for the next.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.access import load
from numba_fem.runtime.chunks import WORDS, load_chunks, to_reals, to_words
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.kernel import Blocks
from numba_fem.runtime.unrolling import gathered, repeated
from numba_fem.runtime.vec import filled, part, unit
from numba_nn.ops.matrix import Matrix, chunk_reader
from numba_nn.ops.warps import LANES, TENSOR, WEIGHT_STEP, activating, finishing

WARP = TENSOR

_WARPS = 4  # of a block
_HEIGHTS = {32: 4, 64: 4, 128: 2}  # rows of a lane, by the width: two layers' activations must fit its registers
_HALF = np.dtype(np.float16)


def launch(
    device: Device, width: int, names: tuple[str, str], parameters: tuple[Array, ...], x: Matrix, out: Matrix
) -> Launch:
    """`names` are the hidden layers' activation and the last one's."""
    rows = _WARPS * WARP.down * _HEIGHTS[width]
    return device.bind(_kernel(width, *names), -(-x.rows // rows), *parameters, x, out)


@cache
def _kernel(width: int, hidden: str, last: str) -> Blocks:
    lanes_down, own, deep, place_of, _, multiply = WARP
    height, span, zero = _HEIGHTS[width], WARP.columns, np.float32(0)
    groups, group_words, sum_count, weight_rows = width // span, height * WORDS, height * own, span // WEIGHT_STEP
    read, activate_hidden = chunk_reader(_HALF, height, lanes_down, 0), activating(hidden, _HALF, own)

    @jitable
    def read_group(group: int, args: tuple[Matrix, int, int]) -> Vec:
        return read(args[0], args[1], group * deep + args[2])

    @jitable
    def add_group(group: int, sums: Vec, args: tuple[Vec, Array, int]) -> Vec:
        activations, weights, start = args
        chunks = load_chunks(weights, uint32(start + group * width * deep), LANES, weight_rows)
        return multiply(sums, part(activations, group, group_words), chunks, weights)

    add_groups = repeated(add_group, groups)

    @jitable
    def sums_and_bias(group: int, args: tuple[Any, ...]) -> tuple[Vec, Vec]:
        activations, weights, biases, layer, lane, column, _ = args
        bias = to_reals(load_chunks(biases, uint32((layer * width + group * span + column) // 4), 1, 2), biases)
        start = (layer * groups * width + group * span) * deep + lane
        return add_groups(0, unit(zero, sum_count, -1), (activations, weights, start)), bias

    @jitable
    def hidden_row(index: int, args: tuple[Any, ...]) -> Vec:
        sums, bias, count, like = args
        return to_words(activate_hidden(part(sums, index, own) + bias, count), like)

    hidden_rows = gathered(hidden_row, height)

    @jitable
    def hidden_group(group: int, args: tuple[Any, ...]) -> Vec:
        activations, weights, _, _, _, column, outputs = args
        if group * span >= outputs:
            return filled(part(activations, 0, group_words), 0)
        sums, bias = sums_and_bias(group, args)
        return hidden_rows(0, (sums, bias, outputs - group * span - column, weights))

    read_groups, hidden_layer = gathered(read_group, groups), gathered(hidden_group, groups)
    write_rows = finishing(WARP, last, _HALF, height)

    @cuda.jit
    def tensor_network(weights: Array, biases: Array, widths: Array, x: Matrix, out: Matrix) -> None:
        """Warps share nothing but the weights, which come through the cache."""
        lane, warp = int32(cuda.threadIdx.x & 31), cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5)
        lane_row, column, _, chunk = place_of(lane)
        row, last_layer = warp * lanes_down * height + lane_row, widths.size - 2
        activations = read_groups(0, (x, row, chunk))
        for layer in range(last_layer):
            outputs = load(widths, layer + 1, 1)[0]
            activations = hidden_layer(0, (activations, weights, biases, layer, lane, column, outputs))
        for group in range((out.columns + span - 1) // span):
            sums, bias = sums_and_bias(group, (activations, weights, biases, last_layer, lane, column, int32(0)))
            write_rows(0, sums, (out, row, group * span + column, bias))

    return Blocks(tensor_network, (LANES * _WARPS, 3))
