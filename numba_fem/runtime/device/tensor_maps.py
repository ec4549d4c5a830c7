"""Tensor maps, which describe matrices to the copy engine of a Hopper card. See `lang/box_copies.py`."""

from array import array
from typing import Any, NamedTuple

from numba_fem.runtime.device.packing import AddressOf
from numba_fem.runtime.lang.box_copies import LINE_BYTES, MAPS_START
from numba_fem.runtime.lang.jit import Array

MOST_ROWS = 1 << 30  # and columns, since coordinates have 32 bits


class BoxedMatrix(NamedTuple):
    """A row-major matrix whose rows are aligned, and the height of the boxes in which it is copied."""

    values: Array
    rows: int
    columns: int
    stride: int
    height: int


def tensor_maps(device: Any, *matrices: BoxedMatrix) -> tuple[int, ...]:
    """A kernel's first argument, with a map for each matrix.

    An array may come late, since its address is just the map's first word: that is all that `tensormap.replace` stores.
    """
    words: list[int] = [*array("q", bytes(MAPS_START))]
    for matrix in matrices:
        itemsize = matrix.values.dtype.itemsize
        shape = matrix.rows, matrix.columns
        code = device.tensor_map(shape, itemsize, matrix.stride * itemsize, (matrix.height, LINE_BYTES // itemsize))
        words += AddressOf(matrix.values), *array("q", code)[1:]
    return tuple(words)
