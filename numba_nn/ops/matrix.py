"""A matrix as kernels see it, and how they read and write its rows in chunks of 16 bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import (
    CHUNK_BYTES,
    WORDS,
    load_chunks,
    load_ragged,
    store_chunks,
    store_ragged,
)
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable, uint32, wide_divide
from numba_fem.runtime.lang.kernel import ForEach, Placeholder
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, unit, vec


class Matrix(NamedTuple):
    """Row r starts at values[r * stride], and has zeros from `columns` up to the next row."""

    values: Array  # or a Placeholder
    rows: int
    columns: int
    stride: int
    aligned: int  # 1 if every row starts on a chunk's boundary

    def part(self, first: int, columns: int) -> "Matrix":
        """Some columns of one of ours, for a kernel that reads no further than those."""
        return self._replace(values=self.values[first:], columns=columns)

    def on_host(self) -> Callable[[tuple[Array, ...]], NDArray[Any]]:
        """On the CPU, where there is no padding: a function from a call's late arrays to this as a NumPy matrix."""
        values = self.values
        size = self.rows * self.columns
        shape = self.rows, self.columns
        if isinstance(values, Placeholder):
            which = values.which or 0
            entries = slice(values.start, values.start + size)
            return lambda late: late[which][entries].reshape(shape)
        view = np.ndarray(shape, values.dtype, values, 0, (self.stride * values.itemsize, values.itemsize))
        return lambda late: view


def items_a_chunk(dtype: np.dtype[Any]) -> int:
    return CHUNK_BYTES // dtype.itemsize


def tight(values: Array, rows: int, columns: int, on_boundary: bool) -> Matrix:
    """A user's contiguous array."""
    return Matrix(values, rows, columns, columns, int(on_boundary and not columns % items_a_chunk(values.dtype)))


def absent(like: Matrix) -> Matrix:
    """In place of a row that was left out, such as a bias. It has no columns, so it reads as zeros."""
    return Matrix(like.values, 1, 0, 0, 1)


def stored_in(device: Device, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The precision of a kernel's operands. The CPU holds float16 numbers as float32."""
    return device.pick(computed_in(dtype), dtype)


def padded_stride(device: Device, columns: int, dtype: np.dtype[Any]) -> int:
    return device.pick(columns, columns + -columns % items_a_chunk(dtype))


def padded(device: Device, values: Array, rows: int, columns: int) -> Matrix:
    """An aligned matrix at the start of an array of ours. Whatever writes it also zeroes the padding."""
    return Matrix(values, rows, columns, padded_stride(device, columns, values.dtype), 1)


def zero_matrix(device: Device, rows: int, columns: int, dtype: np.dtype[Any]) -> Matrix:
    return padded(device, device.zeros(rows * padded_stride(device, columns, dtype), dtype), rows, columns)


def uploaded(device: Device, array: NDArray[Any]) -> Matrix:
    rows, columns = array.shape
    padding = padded_stride(device, columns, array.dtype) - columns
    return padded(device, device.upload(np.pad(array, [(0, 0), (0, padding)]) if padding else array), rows, columns)


def copying(device: Device, source: Matrix, target: Matrix) -> Launch:
    """A launch that copies a matrix into another precision, or to where its rows are aligned."""
    return device.pick(_copying_on_cpu, _copying_on_gpu)(device, source, target)


def prepared(
    device: Device,
    launches: list[Launch],
    matrix: Matrix,
    dtype: np.dtype[Any],
    must_be_aligned: bool,
    room_for: Callable[[Matrix], Matrix],
) -> Matrix:
    """`matrix` if a layer can read it where it is. Otherwise a copy, whose launch is added to `launches`."""
    if matrix.values.dtype == dtype and (matrix.aligned or not must_be_aligned):
        return matrix
    copy = room_for(matrix)
    launches.append(copying(device, matrix, copy))
    return copy


def _copying_on_cpu(device: Device, source: Matrix, target: Matrix) -> Launch:
    find_source = source.on_host()
    find_target = target.on_host()

    def launch(late: tuple[Array, ...] = ()) -> None:
        np.copyto(find_target(late), find_source(late))

    return launch


def _copying_on_gpu(device: Device, source: Matrix, target: Matrix) -> Launch:
    return device.bind(_copy_column, -(-target.rows // _ROWS_AN_ITEM) * target.stride, source, target)


_ROWS_AN_ITEM = 8  # they share one division, and their loads overlap


@ForEach
def _copy_column(item: int, source: Matrix, target: Matrix) -> None:
    band, column = wide_divide(item, target.stride)
    entries = _column_piece(band * _ROWS_AN_ITEM, (source, min(column, source.columns - 1)))
    entries = entries if column < source.columns else filled(entries, 0)
    for offset in range(_ROWS_AN_ITEM):
        row = band * _ROWS_AN_ITEM + offset
        if row < target.rows:
            store_real(target.values, row * target.stride + column, entries[offset])


@jitable
def _entry(row: int, place: tuple[Matrix, int]) -> Vec:
    matrix, column = place
    return vec(load_real(matrix.values, min(row, matrix.rows - 1) * matrix.stride + column))


_column_piece = unrolled_map(_entry, _ROWS_AN_ITEM)


@cache
def chunk_reader(
    dtype: np.dtype[Any], count: int, row_step: int, chunk_step: int, adjacent: int = 1
) -> Callable[[Matrix, int, int], Vec]:
    """A function of (matrix, row, chunk) that reads `count` times so many `adjacent` chunks, these steps apart.

    Past the end of a row it gives zeros, and past the last row that one again.
    """
    items = items_a_chunk(dtype)

    @jitable
    def located(index: int, place: tuple[Matrix, int, int]) -> tuple[int, int]:
        matrix, row, chunk = place
        start = min(row + index // adjacent * row_step, matrix.rows - 1) * matrix.stride + chunk * items
        further = index // adjacent * chunk_step + index % adjacent
        return start + further * items, int32(matrix.columns - (chunk + further) * items)

    @jitable
    def whole(index: int, place: tuple[Matrix, int, int]) -> Vec:
        first, left = located(index, place)
        return load_chunks(tail(place[0].values, first), 0, 1, 1) if left > 0 else unit(uint32(0), WORDS, -1)

    @jitable
    def ragged(index: int, place: tuple[Matrix, int, int]) -> Vec:
        first, left = located(index, place)
        return load_ragged(place[0].values, first, 1, left)

    all_whole = unrolled_map(whole, count * adjacent)
    all_ragged = unrolled_map(ragged, count * adjacent)

    @jitable
    def read(matrix: Matrix, row: int, chunk: int) -> Vec:
        return all_whole(0, (matrix, row, chunk)) if matrix.aligned else all_ragged(0, (matrix, row, chunk))

    return read


@cache
def rows_writer(dtype: np.dtype[Any], height: int, row_step: int, width: int) -> Callable[..., None]:
    """A function of (matrix, row, column, words) that stores `height` rows of `width` items, where they are inside."""
    items = items_a_chunk(dtype)
    across = width // items

    def writer(store: Callable[[Array, int, Vec], None]) -> Callable[..., Vec]:
        @jitable
        def write_chunk(index: int, words: Vec, args: tuple[Any, ...]) -> Vec:
            values, stride, rows_left, columns_left = args
            row = index // across * row_step
            column = index % across * items
            if row < rows_left and column < columns_left:
                store(tail(values, row * stride + column), int32(columns_left - column), part(words, index, WORDS))
            return words

        return unrolled_fold(write_chunk, height * across)

    write_whole = writer(_store_whole)
    write_ragged = writer(_store_ragged)

    @jitable
    def write(matrix: Matrix, row: int, column: int, words: Vec) -> None:
        values = tail(matrix.values, row * matrix.stride + column)
        rows_left = min(matrix.rows - row, height * row_step)
        args = values, matrix.stride, int32(rows_left), int32(matrix.stride - column)
        if matrix.aligned:
            write_whole(0, words, args)
        else:
            write_ragged(0, words, args)

    return write


@jitable
def _store_whole(values: Array, count: int, chunk: Vec) -> None:
    store_chunks(values, 0, chunk)


@jitable
def _store_ragged(values: Array, count: int, chunk: Vec) -> None:
    store_ragged(values, 0, 1, count, chunk)


@cache
def shared_writer(count: int, chunks: int, step: int) -> Callable[[int, Vec, tuple[Array, int]], Vec]:
    """A function of (0, words, (shared memory, place)) that stores `count` runs of chunks, `step` apart."""
    run_words = chunks * WORDS

    @jitable
    def keep(index: int, words: Vec, args: tuple[Array, int]) -> Vec:
        store_chunks(args[0], uint32(args[1] + index * step), part(words, index, run_words))
        return words

    return unrolled_fold(keep, count)
