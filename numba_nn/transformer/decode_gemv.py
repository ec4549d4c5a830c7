"""The decode GEMV of a GPU: out = [out +] f([norm](x) W^T + b), for one token per sequence.

The norm, the activation, the gate and the residual are fused into it. x and out are float32. A sequence's arithmetic
does not depend on the size of the batch.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.jit import Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, unit, vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, fragment_reader, next_power_of_two, words_reader
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, layer_norm_weights, make_row_statistics, standardised
from numba_nn.ops.matrix import Matrix, absent
from numba_nn.ops.quantised import RUN, bits_of, run_reader
from numba_nn.ops.reductions import warp_reduce_scatter
from numba_nn.ops.warps import LANES
from numba_nn.transformer.weights import LinearWeights

_FLOAT32 = np.dtype(np.float32)
_FIRST_SUM = 2 * LANES  # index in shared memory, after the layer norm's slots
_HEIGHT = 4  # rows of weights per block; doubled for narrow dtypes, if there are still enough blocks to fill the GPU


def launch(
    device: Device, x: Matrix, norm: LayerNormWeights | None, layer: LinearWeights, out: Matrix, adds: bool
) -> Launch:
    """Binds the GEMV. With `adds`, the result is added to `out`, as a residual connection."""
    weight = layer.weight
    runs = next_power_of_two(-(-x.columns // (RUN * MAX_THREADS)))
    warps = -(-x.columns // (RUN * runs * LANES))
    layout = FragmentLayout(run=RUN, runs=runs, threads=warps * LANES)
    dtype = weight.values.dtype
    is_tall = dtype != _FLOAT32 and weight.rows >= 4 * _HEIGHT * device.multiprocessors
    height = max((2 * _HEIGHT if is_tall else _HEIGHT) // runs, 2)
    kernel = _kernel(layout, height, dtype, bits_of(weight), norm is not None, layer.activation, layer.gated, adds)

    if norm is None:
        norm = layer_norm_weights(absent(x), absent(x), 0)
    blocks = -(-weight.rows // height) * x.rows
    shared_bytes = (_FIRST_SUM + warps * height) * _FLOAT32.itemsize
    return device.bind(kernel, blocks, x, norm, weight, layer.bias, out, shared_bytes=shared_bytes)


def _make_weight_readers(
    layout: FragmentLayout, height: int, dtype: np.dtype[Any], bits: int
) -> tuple[Callable[..., Vec], Callable[..., Vec]]:
    """Builds two functions: one fetches a thread's weights as raw words, and one converts those to reals."""
    if not bits:
        return words_reader(layout, dtype, height), _reals_of_matrix
    fetch_run, reals_of_run = run_reader(bits)
    _, runs, threads = layout

    @jitable
    def fetch_one(index: int, args: tuple[Any, int, int]) -> Vec:
        weight, row, place = args
        return fetch_run(weight, row + index // runs, place + index % runs * threads)

    @jitable
    def convert_one(index: int, args: tuple[Vec, int]) -> Vec:
        words, place = args
        return reals_of_run(part(words, index, 3), place)

    fetch_all = unrolled_map(fetch_one, height * runs)
    convert_all = unrolled_map(convert_one, height * runs)

    @jitable
    def fetch(weight: Any, row: int, place: int) -> Vec:
        return fetch_all(0, (weight, row, place))

    @jitable
    def convert(words: Vec, weight: Any, place: int) -> Vec:
        return convert_all(0, (words, place))

    return fetch, convert


@jitable
def _reals_of_matrix(words: Vec, weight: Matrix, place: int) -> Vec:
    return to_reals(words, weight.values)


@cache
def _kernel(
    layout: FragmentLayout,
    height: int,
    dtype: np.dtype[Any],
    bits: int,
    normalises: bool,
    activation: str,
    gated: bool,
    adds: bool,
) -> Blocks:
    fetch, convert = _make_weight_readers(layout, height, dtype, bits)
    read = fragment_reader(layout, _FLOAT32)
    measure = make_row_statistics(layout, _FLOAT32, False)
    reduce_scatter = warp_reduce_scatter(height)
    function = activation_of(activation, _FLOAT32).value
    zero = np.float32(0)
    warps = layout.threads // LANES
    lanes_per_row = LANES // height
    rows_per_result = 2 if gated else 1
    results = height // rows_per_result

    @cuda.jit
    def decode_gemv(x: Matrix, norm: LayerNormWeights, weight: Any, bias: Matrix, out: Matrix) -> None:
        """Each thread takes a few columns of its block's weight rows, and fetches them while earlier kernels run."""
        shared = cuda.shared.array(0, _FLOAT32)
        place = int32(cuda.threadIdx.x & 1023)
        band, row = divide(cuda.blockIdx.x, x.rows)
        column = int32(band * results + place)
        has_result = place < results and column < out.columns
        let_next_start()
        words = fetch(weight, band * height, place)
        gamma = read(norm.weight, 0, place)
        beta = read(norm.bias, 0, place)
        has_bias = has_result and bias.columns > 0
        y = load_real(bias.values, column * rows_per_result) if has_bias else zero
        up = load_real(bias.values, 2 * column + 1) if gated and has_bias else zero
        await_earlier()

        inputs = read(x, row, place)
        residual = load_real(out.values, row * out.stride + column) if adds and has_result else zero
        if normalises:
            inputs = standardised(inputs, measure(inputs, x, row, place, norm, shared)) * gamma + beta
        own_warp, lane = divide(place, LANES)
        partial_sums = add_dots(unit(zero, height, -1), convert(words, weight, place), inputs)
        warp_sum = reduce_scatter(partial_sums, lane)
        if lane & lanes_per_row - 1 == 0:
            store(shared, uint32(_FIRST_SUM + own_warp * height + divide(lane, lanes_per_row)[0]), vec(warp_sum))
        cuda.syncthreads()
        if has_result:
            for warp in range(warps):
                first = _FIRST_SUM + warp * height + place * rows_per_result
                y += load(shared, uint32(first), 1)[0]
                if gated:
                    up += load(shared, uint32(first + 1), 1)[0]
            result = function(y) * up if gated else function(y)
            store_real(out.values, row * out.stride + column, residual + result)

    return Blocks(decode_gemv, (layout.threads,))
