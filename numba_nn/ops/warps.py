"""How a warp shares a tile of x W^T among its lanes: with plain multiplications, or on tensor cores.

A lane ends with `width` consecutive columns of every `down`-th row, so it stores whole chunks. The rows of the weights
are put in the order of `column_of`, so that neighbouring lanes still read neighbouring rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.lang.chunks import first_items, load_chunks, to_reals, to_words
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.tensor_cores import add_split_dots, add_warp_dots, load_squares, rectified_halves
from numba_fem.runtime.lang.unrolling import each, unrolled_map
from numba_fem.runtime.lang.vec import part
from numba_nn.ops.activations import activation_of
from numba_nn.ops.matrix import Matrix, rows_writer

LANES = 32


class Operand(NamedTuple):
    """How a warp reads one step of x, or of the weights, from shared memory."""

    place: Callable[[int], tuple[int, int]]  # the first row and the chunk that a lane asks for
    rows: int  # that the warp reads at once


class Warp(NamedTuple):
    on_tensor_cores: bool
    down: int  # lanes with different rows
    width: int
    deep: int  # chunks of a row that one step takes
    corner: Callable[[int], tuple[int, int]]  # a lane's first row and column of the result
    column_of: Callable[[int], int]  # it moves bits, so it may be applied to the parts of a sum that share none
    x: Operand
    weights: Operand
    multiply: Callable[[Vec, Vec, Vec, Array], Vec]  # (sums, words of x, words of weights, an array like theirs)

    @property
    def columns(self) -> int:
        return LANES // self.down * self.width

    @property
    def loses_infinities(self) -> bool:
        return self.multiply is _split_dots

    @property
    def load(self) -> Callable[[Array, int, int, int], Vec]:
        return load_squares if self.on_tensor_cores else load_chunks


@cache
def plain(width: int) -> Warp:
    """Lanes that differ in bit 0 share weights and those that differ in bit 1 share x, which halves the reads."""

    @jitable
    def corner(lane: int) -> tuple[int, int]:
        return _plain_x(lane)[0], int32(_plain_weights(lane)[0] * width)

    @jitable
    def column_of(row: int) -> int:
        return int32(row & -8 * width | (row & 7) * width | row >> 3 & width - 1)

    return Warp(False, 4, width, 1, corner, column_of, Operand(_plain_x, 4), Operand(_plain_weights, 8), _plain_dots)


@jitable
def _plain_x(lane: int) -> tuple[int, int]:
    return int32(lane >> 3 & 2 | lane & 1), int32(0)


@jitable
def _plain_weights(lane: int) -> tuple[int, int]:
    return int32(lane >> 1 & 7), int32(0)


@jitable
def _plain_dots(sums: Vec, rows: Vec, weights: Vec, like: Array) -> Vec:
    return add_dots(sums, to_reals(rows, like), to_reals(weights, like))


@jitable
def _tensor_corner(lane: int) -> tuple[int, int]:
    return int32(lane >> 2), int32((lane & 3) * 8)


@jitable
def _tensor_column(row: int) -> int:
    return int32(row & -32 | (row >> 1 & 3) * 8 | row >> 2 & 6 | row & 1)


@jitable
def _tensor_x(lane: int) -> tuple[int, int]:
    return int32(lane & 15), int32(lane >> 4)


@jitable
def _tensor_weights(lane: int) -> tuple[int, int]:
    return int32(lane >> 1 & 8 | lane & 7), int32(lane >> 3 & 1)


@jitable
def _tensor_dots(sums: Vec, rows: Vec, weights: Vec, like: Array) -> Vec:
    return add_warp_dots(sums, rows, weights, like)


@jitable
def _split_dots(sums: Vec, rows: Vec, weights: Vec, like: Array) -> Vec:
    return add_split_dots(sums, rows, weights)


_TENSOR_OPERANDS = Operand(_tensor_x, 16), Operand(_tensor_weights, 16)
TENSOR = Warp(True, 8, 8, 2, _tensor_corner, _tensor_column, *_TENSOR_OPERANDS, _tensor_dots)
SPLIT = TENSOR._replace(multiply=_split_dots)


@cache
def activating(warp: Warp, activation: str, dtype: np.dtype[Any], height: int) -> Callable[[Vec, int, Array], Vec]:
    """A function of (a lane's sums, how many of their columns are real, an array of `dtype`) that gives words for it.

    The other columns become zero, whatever they hold.
    """
    width = warp.width
    activated = each(activation_of(activation, computed_in(dtype)).value, width)

    @jitable
    def any_words(sums: Vec, like: Array) -> Vec:
        return to_words(activated(sums), like)

    words_of = _relu_words if warp.on_tensor_cores and activation == "relu" and dtype == np.float16 else any_words

    @jitable
    def row(index: int, args: tuple[Vec, int, Array]) -> Vec:
        sums, count, like = args
        return first_items(words_of(part(sums, index, width), like), count, like)

    rows = unrolled_map(row, height)

    @jitable
    def activate(sums: Vec, count: int, like: Array) -> Vec:
        return rows(0, (sums, int32(count), like))

    return activate


@jitable
def _relu_words(sums: Vec, like: Array) -> Vec:
    return rectified_halves(sums)


@cache
def finishing(warp: Warp, activation: str, dtype: np.dtype[Any], height: int) -> Callable[..., None]:
    """A function of (a lane's sums, out, its first row, its column) that activates and writes `height` rows."""
    activate = activating(warp, activation, dtype, height)
    write = rows_writer(dtype, height, warp.down, warp.width)

    @jitable
    def finish(sums: Vec, out: Matrix, row: int, column: int) -> None:
        write(out, row, column, activate(sums, out.columns - column, out.values))

    return finish
