"""A narrow float32 or float64 network as one GPU kernel. A block keeps its samples' activations in shared memory."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.access import load
from numba_fem.runtime.chunks import CHUNK_BYTES, WORDS, load_chunks, store_chunks, to_reals, to_words
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.kernel import Blocks
from numba_fem.runtime.unrolling import repeated
from numba_fem.runtime.vec import part, unit
from numba_nn.ops.matrix import Matrix, chunk_reader, items_a_chunk
from numba_nn.ops.warps import LANES, WEIGHT_STEP, activating, finishing, plain

WARP = plain(4)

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
    lanes_down, own, _, place_of, _, multiply = WARP
    items, rows, across, warp_columns = items_a_chunk(dtype), _rows(width, height), width // WARP.columns, WARP.columns
    row_chunks, own_chunks, sum_count, zero = width // items, own // items, height * own, dtype.type(0)
    pitch, at_once = row_chunks + 1, _THREADS // row_chunks  # the extra chunk keeps a warp's rows in different banks
    row_step, read = lanes_down * pitch, chunk_reader(dtype, rows // at_once, at_once, 0)
    activate_hidden = activating(hidden, dtype, own)

    @jitable
    def keep_input(index: int, words: Vec, args: tuple[Array, int]) -> Vec:
        store_chunks(args[0], uint32(args[1] + index * at_once * pitch), part(words, index, WORDS))
        return words

    @jitable
    def keep_row(index: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, place, bias, count = args
        values = activate_hidden(part(sums, index, own) + bias, count)
        store_chunks(shared, uint32(place + index * row_step), to_words(values, zero))
        return sums

    keep_inputs = repeated(keep_input, rows // at_once)
    keep_rows, write_rows = repeated(keep_row, height), finishing(WARP, last, dtype, height)

    @cuda.jit
    def plain_network(weights: Array, biases: Array, widths: Array, x: Matrix, out: Matrix) -> None:
        """A thread computes a few columns of a few samples in each layer. The weights come through the cache."""
        shared, thread, first = cuda.shared.array(0, _WORD), uint32(cuda.threadIdx.x), cuda.blockIdx.x * rows
        line, chunk = thread // row_chunks, thread % row_chunks
        keep_inputs(0, read(x, first + line, chunk), (shared, line * pitch + chunk))

        lane_row, lane_column, weight_row, _ = place_of(int32(thread % LANES))
        row = int32(thread // LANES // across * lanes_down * height + lane_row)
        warp_column = int32(thread // LANES % across * warp_columns)
        column = int32(warp_column + lane_column)
        for layer in range(widths.size - 1):
            inputs, outputs = load(widths, layer, 1)[0], load(widths, layer + 1, 1)[0]
            bias = to_reals(load_chunks(biases, layer * row_chunks + column // items, 1, own_chunks), biases)
            sums, start = unit(zero, sum_count, -1), layer * row_chunks * width + warp_column + weight_row
            cuda.syncthreads()
            for step in range((inputs + items - 1) // items if warp_column < outputs else 0):
                activations = load_chunks(shared, uint32(row * pitch + step), row_step, height)
                sums = multiply(sums, activations, load_chunks(weights, start + step * width, WEIGHT_STEP, own), biases)
            if layer < widths.size - 2:
                cuda.syncthreads()
                keep_rows(0, sums, (shared, row * pitch + column // items, bias, outputs - column))
            else:
                write_rows(0, sums, (out, first + row, column, bias))

    return Blocks(plain_network, (_THREADS, 4))
