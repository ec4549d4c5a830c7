"""A narrow float32 or float64 MLP as one fused GPU kernel. A block keeps its activations in shared memory."""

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
from numba_nn.ops.matrix import Matrix, chunk_reader, items_per_chunk, shared_writer
from numba_nn.ops.warps import LANES, make_activate, make_epilogue, plain

WARP = plain(4)
STEP_CHUNKS = 1  # of a row, that a warp reads at once

_THREADS = 128
_HEIGHTS = {4: 8, 8: 4}  # rows per lane in a large batch, by the bytes per entry
_WORD = np.dtype(np.uint32)


def launch(
    device: Device, width: int, names: tuple[str, str], parameters: tuple[Array, ...], x: Matrix, out: Matrix
) -> Launch:
    """Binds the kernel. `names` are the activation of the hidden layers and that of the last."""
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
    lane_columns = WARP.width
    origin_of = WARP.origin
    multiply = WARP.multiply
    items = items_per_chunk(dtype)
    rows = _rows(width, height)
    across = width // WARP.columns
    warp_columns = WARP.columns
    row_chunks = width // items
    lane_chunks = lane_columns // items
    sum_count = height * lane_columns
    zero = dtype.type(0)
    pitch = row_chunks + 1  # the extra chunk keeps a warp's rows in different banks
    at_once = _THREADS // row_chunks
    row_step = lanes_down * pitch
    read = chunk_reader(dtype, rows // at_once, at_once, 0)
    weight_place, weight_step = WARP.weights
    unroll = 4 if height == 1 else 2  # steps whose reads are in flight at once

    @jitable
    def add_step(step: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, place, weights = args
        activations = load_chunks(shared, uint32(place + step), row_step, height)
        return multiply(sums, activations, load_chunks(weights, step * width, weight_step, lane_columns), weights)

    add_steps = unrolled_fold(add_step, unroll)
    store_inputs = shared_writer(rows // at_once, 1, at_once * pitch)
    store_activations = shared_writer(height, lane_chunks, row_step)
    activate = make_activate(WARP, hidden, dtype, height)
    epilogue = make_epilogue(WARP, last, dtype, height)

    @cuda.jit
    def fused_mlp(weights: Array, biases: Array, widths: Array, x: Matrix, out: Matrix) -> None:
        """A thread computes a few columns of a few samples in each layer. The weights come through the cache."""
        shared = cuda.shared.array(0, _WORD)
        thread = cuda.threadIdx.x
        first = cuda.blockIdx.x * rows
        line, chunk = divide(thread, row_chunks)
        store_inputs(0, read(x, first + line, chunk), (shared, line * pitch + chunk))

        warp, lane = divide(thread, LANES)
        warp_row, warp_column = divide(warp, across)
        lane_row, lane_column = origin_of(lane)
        row = int32(warp_row * lanes_down * height + lane_row)
        column = int32(warp_column * warp_columns + lane_column)
        weights = tail(weights, (warp_column * warp_columns + weight_place(lane)[0]) * items)
        for layer in range(widths.size - 1):
            inputs = load(widths, layer, 1)[0]
            outputs = load(widths, layer + 1, 1)[0]
            bias = to_reals(load_chunks(tail(biases, layer * width + column), 0, 1, lane_chunks), biases)
            sums = unit(zero, sum_count, -1)
            step = int32(0)
            steps = divide(inputs + items - 1, items)[0] if warp_column * warp_columns < outputs else int32(0)
            cuda.syncthreads()
            while step < steps:
                own_weights = tail(weights, (layer * width + step * items) * width)
                sums = add_steps(0, sums, (shared, row * pitch + step, own_weights))
                step = int32(step + unroll)
            sums = sums + tiled(bias, height)
            if layer < widths.size - 2:
                cuda.syncthreads()
                store_activations(
                    0, activate(sums, outputs - column, biases), (shared, row * pitch + divide(column, items)[0])
                )
            else:
                epilogue(sums, out, first + row, column)

    return Blocks(fused_mlp, (_THREADS, 4))
