"""The warp tile of x W^T: how the lanes share it, with FMA instructions or on tensor cores, and its epilogue.

A lane ends with `width` consecutive columns of every `down`-th row, so it stores whole chunks. The rows of W are
permuted by `column_of`, so that neighbouring lanes still read neighbouring rows.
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


class WarpOperand(NamedTuple):
    """How a warp reads one step of x, or of the weights, from shared memory."""

    place: Callable[[int], tuple[int, int]]  # the first row and the chunk that a lane asks for
    rows: int  # that the warp reads at once


class WarpTile(NamedTuple):
    """How the 32 lanes of a warp read their operands, multiply them, and hold the accumulators."""

    on_tensor_cores: bool
    down: int  # lanes with different rows
    width: int  # consecutive columns per lane
    deep: int  # chunks of a row that one step takes
    origin: Callable[[int], tuple[int, int]]  # a lane's first row and column of the result
    column_of: Callable[[int], int]  # a permutation of bits, so it is additive over terms that share no bit
    x: WarpOperand
    weights: WarpOperand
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
def plain(width: int) -> WarpTile:
    """Returns the FMA warp tile. Lanes that differ in bit 0 share W, and in bit 1 share x, which halves the reads."""

    @jitable
    def origin(lane: int) -> tuple[int, int]:
        return _plain_x(lane)[0], int32(_plain_weights(lane)[0] * width)

    @jitable
    def column_of(row: int) -> int:
        return int32(row & -8 * width | (row & 7) * width | row >> 3 & width - 1)

    return WarpTile(
        on_tensor_cores=False,
        down=4,
        width=width,
        deep=1,
        origin=origin,
        column_of=column_of,
        x=WarpOperand(place=_plain_x, rows=4),
        weights=WarpOperand(place=_plain_weights, rows=8),
        multiply=_plain_dots,
    )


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
def _tensor_origin(lane: int) -> tuple[int, int]:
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


TENSOR = WarpTile(
    on_tensor_cores=True,
    down=8,
    width=8,
    deep=2,
    origin=_tensor_origin,
    column_of=_tensor_column,
    x=WarpOperand(place=_tensor_x, rows=16),
    weights=WarpOperand(place=_tensor_weights, rows=16),
    multiply=_tensor_dots,
)
SPLIT = TENSOR._replace(multiply=_split_dots)  # float32 accuracy from several TF32 products


@cache
def make_activate(
    warp: WarpTile, activation: str, dtype: np.dtype[Any], height: int
) -> Callable[[Vec, int, Array], Vec]:
    """Builds activate(sums, count, like), which activates a lane's accumulators and packs them as words like `like`.

    Only the first `count` columns are kept. The others are padding, and become zero whatever they hold.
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
def make_epilogue(warp: WarpTile, activation: str, dtype: np.dtype[Any], height: int) -> Callable[..., None]:
    """Builds the epilogue (sums, out, row, column), which activates and stores a lane's `height` rows."""
    activate = make_activate(warp, activation, dtype, height)
    write = rows_writer(dtype, height, warp.down, warp.width)

    @jitable
    def epilogue(sums: Vec, out: Matrix, row: int, column: int) -> None:
        write(out, row, column, activate(sums, out.columns - column, out.values))

    return epilogue
