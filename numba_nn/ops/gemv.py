"""The GEMV on a GPU: out = activation(x W^T + b) for a few rows of x, with any alignment.

A warp computes a few entries of one column of out.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Vec, divide, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import unit
from numba_nn.ops.activations import activation_of
from numba_nn.ops.matrix import Matrix, chunk_reader, items_per_chunk
from numba_nn.ops.reductions import plus, warp_reduce
from numba_nn.ops.warps import LANES

_WARPS = 4  # per block
_AT_ONCE = 4  # chunks of each operand that a lane has in flight
# Past this many entries a warp takes several rows, so that all warps are resident at once.
_MANY_ENTRIES = 2048
_HEIGHT = 4
# Up to these sizes, GEMM tiles would be mostly empty, or too few to fill a GPU.
_FEW_ROWS = 8
_FEW_ENTRIES = 8192


def is_best(rows: int, columns: int) -> bool:
    """Tells whether the GEMV beats the tiled GEMM for a result of this shape."""
    return rows <= _FEW_ROWS or rows * columns <= _FEW_ENTRIES


def launch(device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str) -> Launch:
    height = _HEIGHT if out.rows >= _HEIGHT and out.rows * out.columns > _MANY_ENTRIES else 1
    kernel = _kernel(weight.values.dtype, activation, height)
    bands = -(-out.rows // height)
    return device.bind(kernel, -(-bands * out.stride // _WARPS), bands, x, weight, bias, out)


@cache
def _kernel(dtype: np.dtype[Any], activation: str, height: int) -> Blocks:
    function = activation_of(activation, computed_in(dtype)).value
    zero = computed_in(dtype).type(0)
    read = chunk_reader(dtype, _AT_ONCE, 0, LANES)
    items = items_per_chunk(dtype)

    @jitable
    def read_row(row: int, args: tuple[Matrix, int]) -> Vec:
        matrix, chunk = args
        return read(matrix, row, chunk)

    read_rows = unrolled_map(read_row, height)
    warp_sums = each(warp_reduce(plus, LANES), height)

    @cuda.jit
    def gemv(bands: int, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
        """Neighbouring warps take the same row of W, so that it is read from global memory once."""
        lane = int32(cuda.threadIdx.x & 31)
        column, band = divide(cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5), bands)
        await_earlier()
        if column >= out.stride:
            return
        column_bias = load_real(bias.values, column) if column < bias.columns else zero
        sums = unit(zero, height, -1)
        first = int32(0)
        while first * items < x.columns:
            inputs = read_rows(band * height, (x, first + lane))
            weights = read(weight, column, first + lane)
            sums = add_dots(sums, to_reals(inputs, x.values), to_reals(weights, weight.values))
            first = int32(first + _AT_ONCE * LANES)
        result = warp_sums(sums)[lane] + column_bias
        row = band * height + lane
        if lane < height and row < out.rows:
            store_real(out.values, row * out.stride + column, function(result) if column < out.columns else zero)

    return Blocks(gemv, (LANES * _WARPS,))
