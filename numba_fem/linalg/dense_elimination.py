"""The inverse W of a dense matrix's Cholesky factor L, by the elimination that takes [A | I] to [L' | W].

A step takes a panel of rows. It multiplies them by the inverse factor of their diagonal block, which gives Y, and
subtracts Y'Y from the rows below. Those share one lower triangle: left of the panel it holds what I has become, and to
the right what A has. A pivot that rounding has taken under a floor gives a row of zeros.

LAPACK is not used: its threads go on spinning after a call, and slow down the host for longer than a whole solve takes.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, scratch, tail
from numba_fem.runtime.lang.jit import Array, divide, int64, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Placeholder
from numba_fem.runtime.lang.lanes import add_run, lane_count, load_run
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import filled, part, unit

_PANEL = 32  # rows
_PANEL_SQUARED = _PANEL**2
_ROWS = 8  # that one item updates
_COLUMNS = 256  # of a panel, that one item of the CPU solves
_FIRST_ROW = Placeholder(1, np.dtype(np.int64))  # of a panel


class DenseElimination:
    """`run()` takes A from the lower triangle of `work`, and leaves W in that of `panels`.

    Both are padded to an `order` that is a whole number of panels.
    """

    def __init__(self, device: Device, size: int, floor: float) -> None:
        self.order = order = -(-size // _PANEL) * _PANEL
        self.work = device.empty(order * order, np.float64)
        self.panels = device.empty(order * order, np.float64)
        firsts = device.upload(np.arange(0, order, _PANEL))
        steps = device.pick(cpu=_steps_on_cpu, gpu=_steps_on_gpu)
        solve, update = steps(device, order, np.float64(floor), self.work, self.panels)

        def run() -> None:
            for index in range(firsts.size):
                first = (firsts[index : index + 1],)
                solve(first)
                update(first)

        self.run: Callable[[], None] = run


@jitable
def folded(item: int, count: int) -> int:
    """0, count - 1, 1, count - 2, and so on: any run of a triangle's rows then has as much work as another."""
    return count - 1 - (item >> 1) if item & 1 else item >> 1


@jitable
def _taken_entry(work: Array, order: int, first: int, i: int, column: int) -> float:
    """Of row i of the panel. Right of its diagonal block, A is read by symmetry, and leaves that place to I."""
    if column < first:
        return load(work, (first + i) * order + column, 1)[0]
    if column < first + _PANEL:
        return 1.0 if column == first + i else 0.0
    place = np.uint64(column * order + first + i)
    entry = work[place]
    work[place] = 0
    return entry


def _steps_on_cpu(device: Device, order: int, floor: float, work: Array, panels: Array) -> tuple[Launch, Launch]:
    solve = device.bind(_solve_columns, -(-order // _COLUMNS), order, floor, work, panels, _FIRST_ROW)
    update = device.bind(_updating_rows(lane_count(work.dtype)), order // _ROWS, order, work, panels, _FIRST_ROW)
    return solve, update


@CpuForEach
def _solve_columns(item: int, order: int, floor: float, work: Array, panels: Array, first_row: Array) -> None:
    first = first_row[0]
    factor = scratch(_PANEL_SQUARED, work)  # L of the diagonal block, with its own diagonal inverted
    for i in range(_PANEL):
        for j in range(i + 1):
            entry = load(work, (first + i) * order + first + j, 1)[0]
            for k in range(j):
                entry -= factor[i * _PANEL + k] * factor[j * _PANEL + k]
            if j < i:
                factor[i * _PANEL + j] = entry * factor[j * _PANEL + j]
            else:
                factor[i * _PANEL + i] = 1 / math.sqrt(entry) if entry > floor else 0.0

    low = item * _COLUMNS
    count = min(_COLUMNS, order - low)
    row = scratch(_COLUMNS, work)
    for i in range(_PANEL):
        for column in range(count):
            row[column] = _taken_entry(work, order, first, i, low + column)
        for k in range(i):
            for column in range(count):
                row[column] -= factor[i * _PANEL + k] * load(panels, (first + k) * order + low + column, 1)[0]
        for column in range(count):
            panels[np.uint64((first + i) * order + low + column)] = row[column] * factor[i * _PANEL + i]


@cache
def _updating_rows(lanes: int) -> ForEach:
    def update_rows(item: int, order: int, work: Array, panels: Array, first_row: Array) -> None:
        row = _ROWS * folded(item, order // _ROWS)
        if row < first_row[0] + _PANEL:
            return
        y = tail(panels, first_row[0] * order)
        for column in range(0, row + _ROWS, lanes):
            change = filled(product(load(y, 0, _ROWS), load_run(y, 0, lanes, 1, lanes), 1), 0)
            for k in range(_PANEL):
                left = load(tail(y, k * order + row), 0, _ROWS)
                change = change - product(left, load_run(y, k * order + column, lanes, 1, lanes), 1)
            for i in range(_ROWS):
                add_run(work, (row + i) * order + column, lanes, part(change, i, 1))

    return CpuForEach(update_rows)


def _steps_on_gpu(device: Device, order: int, floor: float, work: Array, panels: Array) -> tuple[Launch, Launch]:
    solve = device.bind(_solve_in_squares, order // _PANEL, order, floor, work, panels, _FIRST_ROW)
    update = device.bind(_update_column, order // _ROWS * order, order, work, panels, _FIRST_ROW)
    return solve, update


@cuda.jit
def _solve_square(order: int, floor: float, work: Array, panels: Array, first_row: Array) -> None:
    """Gauss's elimination in the diagonal block and a square of the panel. A thread holds entry (i, j) of both."""
    diagonal = cuda.shared.array(_PANEL_SQUARED, np.float64)  # the rows that are done
    square = cuda.shared.array(_PANEL_SQUARED, np.float64)
    inverse_pivots = cuda.shared.array(_PANEL, np.float64)
    first = first_row[0]
    thread = cuda.threadIdx.x & 1023  # the mask tells the compiler its range
    i = thread // _PANEL
    j = thread % _PANEL
    column = cuda.blockIdx.x * _PANEL + j
    a = load(work, (first + max(i, j)) * order + first + min(i, j), 1)[0]
    b = _taken_entry(work, order, first, i, column)
    for k in range(_PANEL):
        if i == k:
            diagonal[thread] = a
            square[thread] = b
            if j == k:
                inverse_pivots[k] = 1 / a if a > floor else 0.0
        cuda.syncthreads()
        if i > k:
            multiplier = diagonal[k * _PANEL + i] * inverse_pivots[k]
            a -= multiplier * diagonal[k * _PANEL + j]
            b -= multiplier * square[k * _PANEL + j]
    panels[np.uint64((first + i) * order + column)] = b * math.sqrt(inverse_pivots[i])


_solve_in_squares = Blocks(_solve_square, (_PANEL_SQUARED,))


@ForEach
def _update_column(item: int, order: int, work: Array, panels: Array, first_row: Array) -> None:
    group, column = divide(item, order)
    row = _ROWS * int64(group)
    if row < first_row[0] + _PANEL or column >= row + _ROWS:
        return
    y = tail(panels, first_row[0] * order)
    change = unit(0.0, _ROWS, 0)
    for k in range(_PANEL):
        change = change + load(tail(y, k * order + row), 0, _ROWS) * load(y, k * order + column, 1)[0]
    for i in range(_ROWS):
        work[np.uint64((row + i) * order + column)] -= change[i]
