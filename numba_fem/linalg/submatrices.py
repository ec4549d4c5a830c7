"""Small parts of a matrix that is stored row by row, as Vecs."""

from collections.abc import Callable
from functools import cache

from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.unrolling import unrolled_map


def side_for(size: int) -> int:
    """The side of the submatrices that a block with so many rows or columns is cut into."""
    return 3 if size % 3 == 0 else size


def strips_in(height: int) -> int:
    """A strip is a row of submatrices."""
    return height // side_for(height)


@cache
def loading(height: int, width: int) -> Callable[[Array, int, int], Vec]:
    """A function of (values, the place of the first entry, the length of the whole matrix's rows)."""

    @jitable
    def row_of(row: int, matrix: tuple[Array, int]) -> Vec:
        values, stride = matrix
        return load(tail(values, row * stride), 0, width)

    rows_of = unrolled_map(row_of, height)

    @jitable
    def submatrix(values: Array, first: int, stride: int) -> Vec:
        return rows_of(0, (tail(values, first), stride))

    return submatrix
