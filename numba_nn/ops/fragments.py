"""How a group of GPU threads holds a row of a matrix in registers.

Each thread has a fragment: a few runs of consecutive entries. A thread's `place` is its index in the group, and the
runs are dealt out in turn, so that the group's accesses coalesce.
"""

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
from numba_nn.ops.matrix import Matrix, chunk_reader, items_per_chunk, rows_writer
from numba_nn.ops.warps import LANES

MAX_THREADS = 1024

_SHARED_BLOCK_THREADS = 128  # of a block that has several groups, each no larger than a warp


class FragmentLayout(NamedTuple):
    """The fragment at place p consists of the runs p, p + threads, p + 2 threads, and so on."""

    run: int  # consecutive entries: one, or a whole number of chunks in any precision that is read or written
    runs: int  # per fragment
    threads: int  # per group

    @property
    def items(self) -> int:
        """The entries per fragment."""
        return self.run * self.runs

    @property
    def capacity(self) -> int:
        """The columns that a group holds at once."""
        return self.items * self.threads

    @property
    def block_threads(self) -> int:
        """The threads per block, in a kernel that gives each row to one group."""
        return self.threads if self.threads > LANES else _SHARED_BLOCK_THREADS

    @property
    def block_rows(self) -> int:
        return self.block_threads // self.threads

    def blocks(self, rows: int) -> int:
        return -(-rows // self.block_rows)


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@cache
def words_reader(layout: FragmentLayout, dtype: np.dtype[Any], height: int = 1) -> Callable[[Matrix, int, int], Vec]:
    """Builds read(matrix, row, place), which loads a fragment of each of `height` rows as raw words.

    Outside the matrix it behaves as `chunk_reader` does.
    """
    if layout.run == 1:
        assert height == 1
        return _scalar_reader(layout, dtype)
    adjacent = layout.run // items_per_chunk(dtype)
    # One call reads as much as it can behind one branch on the alignment, so that the loads overlap.
    if layout.runs == 1:
        rows_per_read = height
        read = chunk_reader(dtype, height, 1, 0, adjacent)
    else:
        rows_per_read = 1
        read = chunk_reader(dtype, layout.runs, 0, adjacent * layout.threads, adjacent)

    @jitable
    def from_row(row: int, args: tuple[Matrix, int]) -> Vec:
        matrix, place = args
        return read(matrix, row, place * adjacent)

    from_rows = unrolled_map(from_row, height // rows_per_read)

    @jitable
    def read_words(matrix: Matrix, row: int, place: int) -> Vec:
        return from_rows(row, (matrix, place))

    return read_words


def _scalar_reader(layout: FragmentLayout, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int], Vec]:
    threads = layout.threads
    span = layout.threads * items_per_chunk(dtype)

    @jitable
    def read_chunk(index: int, args: tuple[Array, int]) -> Vec:
        values, left = args
        return load_ragged(values, index * span, threads, int32(left - index * span))

    read_chunks = unrolled_map(read_chunk, layout.capacity // span)

    @jitable
    def read_items(matrix: Matrix, row: int, place: int) -> Vec:
        values = tail(matrix.values, min(row, matrix.rows - 1) * matrix.stride + place)
        return read_chunks(0, (values, int32(matrix.columns - place)))

    return read_items


@cache
def fragment_reader(layout: FragmentLayout, dtype: np.dtype[Any], height: int = 1) -> Callable[[Matrix, int, int], Vec]:
    """Builds a `words_reader` that converts to reals."""
    read_words = words_reader(layout, dtype, height)

    @jitable
    def read_fragment(matrix: Matrix, row: int, place: int) -> Vec:
        return to_reals(read_words(matrix, row, place), matrix.values)

    return read_fragment


@cache
def fragment_writer(layout: FragmentLayout, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int, Vec], None]:
    """Builds write(matrix, row, place, reals), which stores what lies inside the matrix or its padding."""
    run, runs, threads = layout
    if run == 1:
        return _scalar_writer(layout, dtype)
    write = rows_writer(dtype, 1, 1, run)

    @jitable
    def write_run(index: int, reals: Vec, args: tuple[Matrix, int, int]) -> Vec:
        matrix, row, place = args
        write(matrix, row, (place + index * threads) * run, to_words(part(reals, index, run), matrix.values))
        return reals

    write_runs = unrolled_fold(write_run, runs)

    @jitable
    def write_fragment(matrix: Matrix, row: int, place: int, reals: Vec) -> None:
        write_runs(0, reals, (matrix, row, place))

    return write_fragment


def _scalar_writer(layout: FragmentLayout, dtype: np.dtype[Any]) -> Callable[[Matrix, int, int, Vec], None]:
    threads = layout.threads
    items = items_per_chunk(dtype)
    span = layout.threads * items_per_chunk(dtype)

    @jitable
    def write_chunk(index: int, reals: Vec, args: tuple[Array, int]) -> Vec:
        values, left = args
        words = to_words(part(reals, index, items), values)
        store_ragged(values, index * span, threads, int32(left - index * span), words)
        return reals

    write_chunks = unrolled_fold(write_chunk, layout.capacity // span)

    @jitable
    def write_items(matrix: Matrix, row: int, place: int, reals: Vec) -> None:
        left = int32(matrix.stride - place if row < matrix.rows else 0)
        write_chunks(0, reals, (tail(matrix.values, row * matrix.stride + place), left))

    return write_items


@cache
def make_trim(layout: FragmentLayout) -> Callable[[Vec, int, int, Real], Vec]:
    """Builds trim(fragment, columns, place, filler), which puts `filler` in the entries past the row's end."""
    run, runs, threads = layout

    @jitable
    def trim_run(index: int, args: tuple[Vec, int, Real]) -> Vec:
        reals, left, filler = args
        return leading(part(reals, index, run), int32(left - index * threads * run), filler)

    trim_runs = unrolled_map(trim_run, runs)

    @jitable
    def trim(reals: Vec, columns: int, place: int, filler: Real) -> Vec:
        return trim_runs(0, (reals, int32(columns - place * run), filler))

    return trim
