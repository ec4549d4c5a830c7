"""An element matrix that the user gives. It is the cell's row of constants, and its one parameter is a factor."""

from collections.abc import Callable
from functools import cache

import numpy as np

from numba_fem.assembly.formulas.element import Cell, ElementFormulas
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import total, vec


def normalised(matrix: Floats) -> tuple[float, Floats]:
    """A power of two, and the matrix over that. The range of a precision is then checked on the factor alone."""
    factor = 2.0 ** int(np.frexp(np.abs(matrix).max())[1])
    return factor, np.ravel(matrix / factor)


@cache
def matrix_times(components: int) -> Callable[[int, tuple[Array, Vec]], Vec]:
    """A function of (0, (matrix, u)), for a matrix on eight nodes that is stored row by row."""
    size = 8 * components

    @jitable
    def entry(row: int, args: tuple[Array, Vec]) -> Vec:
        matrix, u = args
        return vec(total(u * load(matrix, row, size)))

    return unrolled_map(entry, size)


@cache
def given_matrix(components: int) -> ElementFormulas:
    times = matrix_times(components)
    size = 8 * components

    @jitable
    def action(cell: Cell, u: Vec) -> Vec:
        return times(0, (cell.constants, u)) * cell.parameters[0]

    @jitable
    def entry(row: int, args: tuple[Array, int]) -> Vec:
        matrix, column = args
        return load(matrix, row * size + column, 1)

    entries = unrolled_map(entry, size)

    @jitable
    def column(cell: Cell, node: int, component: int) -> Vec:
        return entries(0, (cell.constants, node * components + component)) * cell.parameters[0]

    return ElementFormulas(nodes=8, components=components, action=action, column=column, is_unrolled=True)
