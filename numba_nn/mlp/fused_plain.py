"""A narrow float32 or float64 network as one GPU kernel. A block keeps its samples' activations in shared memory."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, load_chunks, to_reals
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import tiled, unit
from numba_nn.ops.matrix import Matrix, chunk_reader, items_a_chunk, shared_writer
from numba_nn.ops.warps import LANES, activating, finishing, plain

WARP = plain(4)
STEP_CHUNKS = 1  # of a row, that a warp reads at once

_THREADS = 128
_HEIGHTS = {4: 8, 8: 4}  # rows of a lane in a large batch, by the size of a real
_WORD = np.dtype(np.uint32)


def launch(
    device: Device, width: int, names: tuple[str, str], parameters: tuple[Array, ...], x: Matrix, out: Matrix
) -> Launch:
    """`names` are the hidden layers' activation and the last one's."""
    dtype = x.values.dtype
    tall = _HEIGHTS[dtype.itemsize]
    height = tall if x.rows >= _rows(width, tall) * device.multiprocessors else 1
    rows = _rows(width, height)
    shared_bytes = rows * (width * dtype.itemsize + CHUNK_BYTES)
    kernel = _kernel(dtype, width, height, *names)
    return device.bind(kernel, -(-x.rows // rows), *parameters, x, out, shared_bytes=shared_bytes)


def _rows(width: int, height: int) -> int:
    return _THREADS * WARP.width // width * height


@cache
def _kernel(dtype: np.dtype[Any], width: int, height: int, hidden: str, last: str) -> Blocks:
    lanes_down = WARP.down
    own = WARP.width
    corner_of = WARP.corner
    multiply = WARP.multiply
    items = items_a_chunk(dtype)
    rows = _rows(width, height)
    across = width // WARP.columns
    warp_columns = WARP.columns
    row_chunks = width // items
    own_chunks = own // items
    sum_count = height * own
    zero = dtype.type(0)
    pitch, at_once = row_chunks + 1, _THREADS // row_chunks  # the extra chunk keeps a warp's rows in different banks
    row_step = lanes_down * pitch
    read = chunk_reader(dtype, rows // at_once, at_once, 0)
    weight_place, weight_step = WARP.weights
    together = 4 if height == 1 else 2  # steps whose reads are under way at once

    @jitable
    def add_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, place, weights = args
        activations = load_chunks(shared, uint32(place + step), row_step, height)
        return multiply(sums, activations, load_chunks(weights, step * width, weight_step, own), weights)

    add_steps = unrolled_fold(add_step, together)
    keep_inputs = shared_writer(rows // at_once, 1, at_once * pitch)
    keep_rows = shared_writer(height, own_chunks, row_step)
    activate = activating(WARP, hidden, dtype, height)
    finish = finishing(WARP, last, dtype, height)

    @cuda.jit
    def plain_network(weights: Array, biases: Array, widths: Array, x: Matrix, out: Matrix) -> None:
        """A thread computes a few columns of a few samples in each layer. The weights come through the cache."""
        shared = cuda.shared.array(0, _WORD)
        thread = cuda.threadIdx.x
        first = cuda.blockIdx.x * rows
        line, chunk = divide(thread, row_chunks)
        keep_inputs(0, read(x, first + line, chunk), (shared, line * pitch + chunk))

        warp, lane = divide(thread, LANES)
        warp_row, warp_column = divide(warp, across)
        lane_row, lane_column = corner_of(lane)
        row = int32(warp_row * lanes_down * height + lane_row)
        column = int32(warp_column * warp_columns + lane_column)
        weights = tail(weights, (warp_column * warp_columns + weight_place(lane)[0]) * items)
        for layer in range(widths.size - 1):
            inputs = load(widths, layer, 1)[0]
            outputs = load(widths, layer + 1, 1)[0]
            bias = to_reals(load_chunks(tail(biases, layer * width + column), 0, 1, own_chunks), biases)
            sums = unit(zero, sum_count, -1)
            step = int32(0)
            steps = divide(inputs + items - 1, items)[0] if warp_column * warp_columns < outputs else int32(0)
            cuda.syncthreads()
            while step < steps:
                own_weights = tail(weights, (layer * width + step * items) * width)
                sums = add_steps(0, sums, (shared, row * pitch + step, own_weights))
                step = int32(step + together)
            sums = sums + tiled(bias, height)
            if layer < widths.size - 2:
                cuda.syncthreads()
                keep_rows(0, activate(sums, outputs - column, biases), (shared, row * pitch + divide(column, items)[0]))
            else:
                finish(sums, out, first + row, column)

    return Blocks(plain_network, (_THREADS, 4))
