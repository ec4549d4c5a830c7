"""How a warp shares a tile of x W^T among its lanes: with plain multiplications, or on tensor cores.

A lane ends with `width` consecutive columns of every `down`-th row, so it stores whole chunks. It reads every eighth
row of the weights, which have been put in the order of `column_of`, so that neighbouring lanes read neighbouring rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.chunks import to_reals
from numba_fem.runtime.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.reals import computed_in
from numba_fem.runtime.small_matrices import add_dots
from numba_fem.runtime.tensor_cores import add_warp_dots
from numba_fem.runtime.unrolling import gathered, repeated
from numba_fem.runtime.vec import part, vec
from numba_nn.ops.activations import activations
from numba_nn.ops.matrix import row_writer

LANES = 32
WEIGHT_STEP = 8  # between the rows of weights that a lane reads


class Warp(NamedTuple):
    down: int  # lanes with different rows
    width: int
    deep: int  # chunks of a row that one step takes
    place: Callable[[int], tuple[int, int, int, int]]  # a lane's first row, column, row of weights, and chunk
    column_of: Callable[[int], int]
    multiply: Callable[[Vec, Vec, Vec, Array], Vec]  # (sums, chunks of x, chunks of weights, an array like theirs)

    @property
    def columns(self) -> int:
        return LANES // self.down * self.width


@cache
def plain(width: int) -> Warp:
    @jitable
    def place(lane: int) -> tuple[int, int, int, int]:
        """Lanes that differ in bit 0 share weights and those that differ in bit 1 share x, which halves the reads."""
        across = lane >> 1 & 7
        return int32(lane >> 3 & 2 | lane & 1), int32(across * width), int32(across), int32(0)

    @jitable
    def column_of(row: int) -> int:
        return int32(row & -8 * width | (row & 7) * width | row >> 3 & width - 1)

    return Warp(4, width, 1, place, column_of, _add_plain_dots)


@jitable
def _add_plain_dots(sums: Vec, rows: Vec, weights: Vec, like: Array) -> Vec:
    return add_dots(sums, to_reals(rows, like), to_reals(weights, like))


@cache
def tensor(width: int) -> Warp:
    @jitable
    def place(lane: int) -> tuple[int, int, int, int]:
        return int32(lane >> 2), int32((lane & 3) * width), int32(lane >> 2), int32(lane & 3)

    @jitable
    def column_of(row: int) -> int:
        return int32(row & -4 * width | (row >> 1 & 3) * width | row >> 2 & width - 2 | row & 1)

    return Warp(8, width, 4, place, column_of, _add_tensor_dots)


@jitable
def _add_tensor_dots(sums: Vec, rows: Vec, weights: Vec, like: Array) -> Vec:
    return add_warp_dots(sums, rows, weights, like)


TENSOR = tensor(8)


@cache
def activating(activation: str, dtype: np.dtype[Any], width: int) -> Callable[[Vec, int], Vec]:
    """A function of (`width` sums, how many of them are real columns). The others become zero, whatever they hold."""
    function, zero = activations(computed_in(dtype))[activation].value, computed_in(dtype).type(0)

    @jitable
    def one(index: int, row: tuple[Vec, int]) -> Vec:
        value: Real = function(row[0][index])
        return vec(value if row[1] > int32(index) else zero)

    each = gathered(one, width)

    @jitable
    def activate(sums: Vec, count: int) -> Vec:
        return each(0, (sums, int32(count)))

    return activate


@cache
def finishing(warp: Warp, activation: str, dtype: np.dtype[Any], height: int) -> Callable[..., Vec]:
    """A function of (0, a lane's sums, (out, its first row, its column, its biases)) that writes `height` rows."""
    down, width = warp.down, warp.width
    activate, write = activating(activation, dtype, width), row_writer(dtype, width)

    @jitable
    def finish(index: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        out, row, column, bias = args
        write(out, row + index * down, column, activate(part(sums, index, width) + bias, out.columns - column))
        return sums

    return repeated(finish, height)
