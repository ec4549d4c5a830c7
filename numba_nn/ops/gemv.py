"""activation(x W^T + b) on a GPU for a few rows of x, a warp for each entry of the result. Nothing need be aligned."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.chunks import to_reals
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import divide, int32
from numba_fem.runtime.kernel import Blocks
from numba_fem.runtime.reals import computed_in, load_real, store_real
from numba_fem.runtime.vec import total, unit
from numba_nn.ops.activations import activations
from numba_nn.ops.matrix import Matrix, chunk_reader, items_a_chunk
from numba_nn.ops.warps import LANES

_WARPS = 4  # of a block
_AT_ONCE = 4  # chunks of each operand that a lane has under way
_FEW_ROWS, _FEW_ENTRIES = 8, 8192  # up to these, tiles would be mostly empty, or too few to fill a card


def is_best(rows: int, columns: int) -> bool:
    return rows <= _FEW_ROWS or rows * columns <= _FEW_ENTRIES


def launch(device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str) -> Launch:
    kernel = _kernel(weight.values.dtype, activation)
    return device.bind(kernel, -(-out.rows * out.stride // _WARPS), x, weight, bias, out)


@cache
def _kernel(dtype: np.dtype[Any], activation: str) -> Blocks:
    function, zero = activations(computed_in(dtype))[activation].value, computed_in(dtype).type(0)
    read, items = chunk_reader(dtype, _AT_ONCE, 0, LANES), items_a_chunk(dtype)
    sum_count = _AT_ONCE * items

    @cuda.jit
    def entry_product(x: Matrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
        """Neighbouring warps take the same row of weights, so it comes from memory once."""
        lane = int32(cuda.threadIdx.x & 31)
        column, row = divide(cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5), out.rows)
        if column >= out.stride:
            return
        offset = load_real(bias.values, column) if column < bias.columns else zero
        sums, first = unit(zero, sum_count, -1), int32(0)
        while first * items < x.columns:
            inputs, weights = read(x, row, first + lane), read(weight, column, first + lane)
            sums = sums + to_reals(inputs, x.values) * to_reals(weights, weight.values)
            first = int32(first + _AT_ONCE * LANES)
        result = total(sums)
        for bit in range(5):
            result += cuda.shfl_xor_sync(0xFFFFFFFF, result, 1 << bit)
        if lane == 0:
            store_real(
                out.values, row * out.stride + column, function(result + offset) if column < out.columns else zero
            )

    return Blocks(entry_product, (LANES * _WARPS,))
