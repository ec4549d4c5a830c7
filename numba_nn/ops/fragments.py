"""How a team of a GPU's threads holds a row in registers. A thread's piece is a few runs of neighbouring items."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import load_ragged, store_ragged, to_reals, to_words
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.reductions import leading
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import part
from numba_nn.ops.matrix import Matrix, chunk_reader, items_a_chunk, rows_writer

MOST_THREADS = 1024


class Spread(NamedTuple):
    """The piece at place p has the runs p, p + threads, and so on."""

    run: int  # items: one, or a whole number of chunks in any precision that is read or written
    runs: int  # of a piece
    threads: int

    @property
    def items(self) -> int:
        return self.run * self.runs

    @property
    def reach(self) -> int:
        """The columns that a team holds at once."""
        return self.items * self.threads


def power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


@cache
def words_reader(spread: Spread, dtype: np.dtype[Any], height: int = 1) -> Callable[[Matrix, int, int], Vec]:
    """A function of (matrix, row, place) that reads a piece of each of `height` rows, as `chunk_reader` does."""
    if spread.run == 1:
        assert height == 1
        return _items_reader(spread, dtype)
    adjacent = spread.run // items_a_chunk(dtype)
    down, along = (height, 1) if spread.runs == 1 else (1, spread.runs)  # one branch, so that the loads overlap
    read = chunk_reader(dtype, down * along, int(along == 1), (along > 1) * adjacent * spread.threads, adjacent)

    @jitable
    def from_row(row: int, args: tuple[Matrix, int]) -> Vec:
        return read(args[0], row, args[1] * adjacent)

    from_rows = unrolled_map(from_row, height // down)

    @jitable
    def read_words(matrix: Matrix, row: int, place: int) -> Vec:
        return from_rows(row, (matrix, place))

    return read_words


def _items_reader(spread: Spread, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int], Vec]:
    threads = spread.threads
    span = spread.threads * items_a_chunk(dtype)

    @jitable
    def read_chunk(index: int, args: tuple[Array, int]) -> Vec:
        return load_ragged(args[0], index * span, threads, int32(args[1] - index * span))

    read_chunks = unrolled_map(read_chunk, spread.reach // span)

    @jitable
    def read_items(matrix: Matrix, row: int, place: int) -> Vec:
        values = tail(matrix.values, min(row, matrix.rows - 1) * matrix.stride + place)
        return read_chunks(0, (values, int32(matrix.columns - place)))

    return read_items


@cache
def piece_reader(spread: Spread, dtype: np.dtype[Any], height: int = 1) -> Callable[[Matrix, int, int], Vec]:
    """A `words_reader` that gives reals."""
    read_words = words_reader(spread, dtype, height)

    @jitable
    def read_piece(matrix: Matrix, row: int, place: int) -> Vec:
        return to_reals(read_words(matrix, row, place), matrix.values)

    return read_piece


@cache
def piece_writer(spread: Spread, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int, Vec], None]:
    """A function of (matrix, row, place, reals) that stores what lies inside the matrix, its padding included."""
    run, runs, threads = spread
    if run == 1:
        return _items_writer(spread, dtype)
    write = rows_writer(dtype, 1, 1, run)

    @jitable
    def write_run(index: int, reals: Vec, args: tuple[Matrix, int, int]) -> Vec:
        matrix, row, place = args
        write(matrix, row, (place + index * threads) * run, to_words(part(reals, index, run), matrix.values))
        return reals

    write_runs = unrolled_fold(write_run, runs)

    @jitable
    def write_piece(matrix: Matrix, row: int, place: int, reals: Vec) -> None:
        write_runs(0, reals, (matrix, row, place))

    return write_piece


def _items_writer(spread: Spread, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int, Vec], None]:
    threads = spread.threads
    items = items_a_chunk(dtype)
    span = spread.threads * items_a_chunk(dtype)

    @jitable
    def write_chunk(index: int, reals: Vec, args: tuple[Array, int]) -> Vec:
        words = to_words(part(reals, index, items), args[0])
        store_ragged(args[0], index * span, threads, int32(args[1] - index * span), words)
        return reals

    write_chunks = unrolled_fold(write_chunk, spread.reach // span)

    @jitable
    def write_items(matrix: Matrix, row: int, place: int, reals: Vec) -> None:
        left = int32(matrix.stride - place if row < matrix.rows else 0)
        write_chunks(0, reals, (tail(matrix.values, row * matrix.stride + place), left))

    return write_items


@cache
def trimming(spread: Spread) -> Callable[[Vec, int, int, Real], Vec]:
    """A function of (piece, columns, place, filler) that puts the filler where the piece lies past the row's end."""
    run, runs, threads = spread

    @jitable
    def trim_run(index: int, args: tuple[Vec, int, Real]) -> Vec:
        reals, left, filler = args
        return leading(part(reals, index, run), int32(left - index * threads * run), filler)

    trim_runs = unrolled_map(trim_run, runs)

    @jitable
    def trim(reals: Vec, columns: int, place: int, filler: Real) -> Vec:
        return trim_runs(0, (reals, int32(columns - place * run), filler))

    return trim
