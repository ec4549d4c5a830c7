"""Several vectors in one array, as the columns of a matrix X."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.lanes import load_registers, load_run, store_registers
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, vec

_LEAST_BUSY = 0.6
_RUN = 128  # rows that an item of the CPU moves


class ColumnLayout(NamedTuple):
    """X[i, j] is entry i * row_step + j * column_step."""

    width: int
    row_step: int
    column_step: int

    @classmethod
    def interleaved(cls, width: int) -> "ColumnLayout":
        """C order."""
        return cls(width=width, row_step=width, column_step=1)

    @classmethod
    def apart(cls, rows: int, width: int) -> "ColumnLayout":
        """Fortran order."""
        return cls(width=width, row_step=1, column_step=rows)

    @property
    def are_apart(self) -> bool:
        return self.row_step == 1

    def fill(self, lanes: int) -> bool:
        """Whether a kernel that takes so many at a time is busy enough to pay."""
        return self.width >= _LEAST_BUSY * (self.width + -self.width % lanes)


VECTOR = ColumnLayout.interleaved(1)


def one_by_one(program: Program, columns: ColumnLayout) -> Program:
    """For flat arrays of ours whose columns lie apart, from the `program` for a vector."""
    rows = columns.column_step

    def each_column(x: Array, out: Array) -> None:
        for column in range(columns.width):
            span = slice(column * rows, (column + 1) * rows)
            program(x[span], out[span])

    return each_column


def reordering(device: Device, given: ColumnLayout, wanted: ColumnLayout, program: Program) -> Program:
    """For flat arrays of ours in the `given` layout, from a `program` for another."""
    run = device.pick(cpu=_RUN, gpu=1)

    def by_way_of_wanted(x: Array, out: Array) -> None:
        rows = x.size // given.width
        items = -(-rows // run) * given.width
        results = device.empty(x.size, x.dtype)
        device.run(_reorder, items, rows, run, given, x, wanted, out)
        program(out, results)
        device.run(_reorder, items, rows, run, wanted, results, given, out)

    return by_way_of_wanted


class LaneRows(Formulas):
    """How the CPU moves a node's rows of an X in C order. Its lanes take the columns from `first` on."""

    read: Callable[..., Vec]  # (X, node, columns of X, first)
    write: Callable[..., None]  # (X, node, columns of X, first, rows)
    add: Callable[..., None]  # as `write`


@cache
def lane_rows(components: int, lanes: int) -> LaneRows:
    @jitable
    def row(index: int, args: tuple[Array, int, int]) -> Vec:
        x, width, first = args
        if first + lanes <= width:  # some processors take long over a mask
            return load_registers(x, index * width + first, 1, lanes)
        return load_run(x, index * width + first, width - first, 1, lanes)

    rows_from = unrolled_map(row, components)

    @jitable
    def read(x: Array, node: int, width: int, first: int) -> Vec:
        return rows_from(node * components, (x, width, first))

    @jitable
    def write(x: Array, node: int, width: int, first: int, rows: Vec) -> None:
        spare = scratch(lanes, x)
        for component in range(components):
            start = (node * components + component) * width + first
            if first + lanes <= width:
                store_registers(x, start, vec(rows[component]))
            else:
                store_registers(spare, 0, vec(rows[component]))
                for lane in range(lanes - 1):
                    if first + lane < width:
                        store(x, start + lane, load(spare, lane, 1))

    @jitable
    def add(x: Array, node: int, width: int, first: int, rows: Vec) -> None:
        write(x, node, width, first, read(x, node, width, first) + rows)

    return LaneRows(read=read, write=write, add=add)


@cache
def in_lanes(width: int) -> Callable[[Vec, Real], Vec]:
    """A function of (numbers, like) that puts each of `width` numbers in all lanes of a register `like` another."""

    @jitable
    def one(index: int, args: tuple[Vec, Real]) -> Vec:
        numbers, like = args
        return filled(vec(like), numbers[index])

    from_first = unrolled_map(one, width)

    @jitable
    def spread(numbers: Vec, like: Real) -> Vec:
        return from_first(0, (numbers, like))

    return spread


@ForEach
def _reorder(
    item: int, rows: int, run: int, old: ColumnLayout, source: Array, new: ColumnLayout, target: Array
) -> None:
    number, column = wide_divide(item, old.width)
    for row in range(number * run, min((number + 1) * run, rows)):
        value = source[np.uint64(row * old.row_step + column * old.column_step)]
        target[np.uint64(row * new.row_step + column * new.column_step)] = value
