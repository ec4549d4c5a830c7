"""A matrix as the kernels see it, and their vectorised loads and stores of its rows, in chunks of 16 bytes."""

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
    """A row-major matrix. Row r starts at values[r * stride], and is padded with zeros from `columns` to `stride`."""

    values: Array  # or a Placeholder
    rows: int
    columns: int
    stride: int
    aligned: int  # 1 if every row starts on a 16-byte boundary

    def part(self, first: int, columns: int) -> "Matrix":
        """Returns a range of columns, for a kernel that does not rely on zero padding after them."""
        return self._replace(values=self.values[first:], columns=columns)

    def on_host(self) -> Callable[[tuple[Array, ...]], NDArray[Any]]:
        """Returns a function from a call's arrays to this matrix as a NumPy view. The CPU has no padding."""
        values = self.values
        size = self.rows * self.columns
        shape = self.rows, self.columns
        if isinstance(values, Placeholder):
            which = values.which or 0
            entries = slice(values.start, values.start + size)
            return lambda late: late[which][entries].reshape(shape)
        view = np.ndarray(shape, values.dtype, values, 0, (self.stride * values.itemsize, values.itemsize))
        return lambda late: view


def items_per_chunk(dtype: np.dtype[Any]) -> int:
    return CHUNK_BYTES // dtype.itemsize


def unpadded(values: Array, rows: int, columns: int, on_boundary: bool) -> Matrix:
    """Wraps a user's contiguous array, which has no padding."""
    aligned = on_boundary and columns % items_per_chunk(values.dtype) == 0
    return Matrix(values=values, rows=rows, columns=columns, stride=columns, aligned=int(aligned))


@jitable
def as_row(values: Array, columns: int, aligned: int) -> Matrix:
    """Views the start of an array as a matrix of one row."""
    return Matrix(values=values, rows=1, columns=columns, stride=columns, aligned=aligned)


def absent(like: Matrix) -> Matrix:
    """Stands for an optional row that was left out, such as a bias. It has no columns, so it reads as zeros."""
    return Matrix(values=like.values, rows=1, columns=0, stride=0, aligned=1)


def no_entries(dtype: np.dtype[Any]) -> Placeholder:
    """Stands for an optional array that a call has left out. It is empty, and needs no memory of its own."""
    return Placeholder(size=0, dtype=dtype, which=0)


def stored_in(device: Device, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the precision of a kernel's operands. The CPU holds halves as float32."""
    return device.pick(computed_in(dtype), dtype)


def padded_stride(device: Device, columns: int, dtype: np.dtype[Any]) -> int:
    return device.pick(columns, columns + -columns % items_per_chunk(dtype))


def padded(device: Device, values: Array, rows: int, columns: int) -> Matrix:
    """Lays out an aligned matrix at the start of an array. Whatever writes it must also zero the padding."""
    stride = padded_stride(device, columns, values.dtype)
    return Matrix(values=values, rows=rows, columns=columns, stride=stride, aligned=1)


def zero_matrix(device: Device, rows: int, columns: int, dtype: np.dtype[Any]) -> Matrix:
    return padded(device, device.zeros(rows * padded_stride(device, columns, dtype), dtype), rows, columns)


def uploaded(device: Device, array: NDArray[Any]) -> Matrix:
    rows, columns = array.shape
    padding = padded_stride(device, columns, array.dtype) - columns
    if padding:
        array = np.pad(array, [(0, 0), (0, padding)])
    return padded(device, device.upload(array), rows, columns)


def copy_launch(device: Device, source: Matrix, target: Matrix) -> Launch:
    """Binds a copy of a matrix into another precision, or to where its rows are aligned."""
    return device.pick(_copy_launch_on_cpu, _copy_launch_on_gpu)(device, source, target)


def prepared(
    device: Device,
    launches: list[Launch],
    matrix: Matrix,
    dtype: np.dtype[Any],
    must_be_aligned: bool,
    allocate_like: Callable[[Matrix], Matrix],
) -> Matrix:
    """Returns `matrix` if a kernel can read it as it is. Otherwise returns a copy, and appends the copy's launch."""
    if matrix.values.dtype == dtype and (matrix.aligned or not must_be_aligned):
        return matrix
    copy = allocate_like(matrix)
    launches.append(copy_launch(device, matrix, copy))
    return copy


def _copy_launch_on_cpu(device: Device, source: Matrix, target: Matrix) -> Launch:
    view_source = source.on_host()
    view_target = target.on_host()

    def launch(late: tuple[Array, ...] = ()) -> None:
        np.copyto(view_target(late), view_source(late))

    return launch


def _copy_launch_on_gpu(device: Device, source: Matrix, target: Matrix) -> Launch:
    return device.bind(_copy_column, -(-target.rows // _ROWS_PER_THREAD) * target.stride, source, target)


_ROWS_PER_THREAD = 8  # they share one division, and their loads overlap


@ForEach
def _copy_column(item: int, source: Matrix, target: Matrix) -> None:
    band, column = wide_divide(item, target.stride)
    entries = _load_column(band * _ROWS_PER_THREAD, (source, min(column, source.columns - 1)))
    entries = entries if column < source.columns else filled(entries, 0)
    for offset in range(_ROWS_PER_THREAD):
        row = band * _ROWS_PER_THREAD + offset
        if row < target.rows:
            store_real(target.values, row * target.stride + column, entries[offset])


@jitable
def _entry(row: int, place: tuple[Matrix, int]) -> Vec:
    matrix, column = place
    return vec(load_real(matrix.values, min(row, matrix.rows - 1) * matrix.stride + column))


_load_column = unrolled_map(_entry, _ROWS_PER_THREAD)


@cache
def chunk_reader(
    dtype: np.dtype[Any], count: int, row_step: int, chunk_step: int, adjacent: int = 1
) -> Callable[[Matrix, int, int], Vec]:
    """Builds read(matrix, row, chunk), which loads `count` times `adjacent` chunks, the given steps apart.

    Past the end of a row it gives zeros, and past the last row it repeats that row.
    """
    items = items_per_chunk(dtype)

    @jitable
    def locate(index: int, place: tuple[Matrix, int, int]) -> tuple[int, int]:
        matrix, row, chunk = place
        start = min(row + index // adjacent * row_step, matrix.rows - 1) * matrix.stride + chunk * items
        offset = index // adjacent * chunk_step + index % adjacent
        return start + offset * items, int32(matrix.columns - (chunk + offset) * items)

    @jitable
    def load_aligned(index: int, place: tuple[Matrix, int, int]) -> Vec:
        first, left = locate(index, place)
        return load_chunks(tail(place[0].values, first), 0, 1, 1) if left > 0 else unit(uint32(0), WORDS, -1)

    @jitable
    def load_unaligned(index: int, place: tuple[Matrix, int, int]) -> Vec:
        first, left = locate(index, place)
        return load_ragged(place[0].values, first, 1, left)

    load_all_aligned = unrolled_map(load_aligned, count * adjacent)
    load_all_unaligned = unrolled_map(load_unaligned, count * adjacent)

    @jitable
    def read(matrix: Matrix, row: int, chunk: int) -> Vec:
        return (
            load_all_aligned(0, (matrix, row, chunk)) if matrix.aligned else load_all_unaligned(0, (matrix, row, chunk))
        )

    return read


@cache
def rows_writer(dtype: np.dtype[Any], height: int, row_step: int, width: int) -> Callable[..., None]:
    """Builds write(matrix, row, column, words), which stores `height` rows of `width` entries, within bounds."""
    items = items_per_chunk(dtype)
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

    write_aligned = writer(_store_aligned)
    write_unaligned = writer(_store_unaligned)

    @jitable
    def write(matrix: Matrix, row: int, column: int, words: Vec) -> None:
        values = tail(matrix.values, row * matrix.stride + column)
        rows_left = min(matrix.rows - row, height * row_step)
        args = values, matrix.stride, int32(rows_left), int32(matrix.stride - column)
        if matrix.aligned:
            write_aligned(0, words, args)
        else:
            write_unaligned(0, words, args)

    return write


@jitable
def _store_aligned(values: Array, count: int, chunk: Vec) -> None:
    store_chunks(values, 0, chunk)


@jitable
def _store_unaligned(values: Array, count: int, chunk: Vec) -> None:
    store_ragged(values, 0, 1, count, chunk)


@cache
def shared_writer(count: int, chunks: int, step: int) -> Callable[[int, Vec, tuple[Array, int]], Vec]:
    """Builds store(0, words, (shared, place)), which stores `count` runs of `chunks` chunks, `step` apart."""
    run_words = chunks * WORDS

    @jitable
    def store_run(index: int, words: Vec, args: tuple[Array, int]) -> Vec:
        shared, place = args
        store_chunks(shared, uint32(place + index * step), part(words, index, run_words))
        return words

    return unrolled_fold(store_run, count)
