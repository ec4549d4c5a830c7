"""What softmax and layer normalisation share: the mapping of threads to rows, and an accurate sum over a row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Real, divide, jitable, wide_divide
from numba_fem.runtime.lang.reductions import added
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, next_power_of_two
from numba_nn.ops.matrix import Matrix, items_per_chunk
from numba_nn.ops.warps import LANES

SHARED_BYTES = 3 * LANES * 8  # slots for three reductions
RUNS = 4  # loads that a thread has in flight

_LONGEST_ROW = 1 << 30  # column indices are 32-bit
_TERMS_PER_PART = 256
_ENTRIES_PER_THREAD = 1 << 21  # on the CPU, less work stays serial, since the threads of BLAS may still spin


def row_layout(columns: int, aligned: bool, *dtypes: np.dtype[Any]) -> FragmentLayout:
    """Chooses a row's layout. In an unaligned row, consecutive threads take consecutive entries, to coalesce."""
    if columns > _LONGEST_ROW:
        raise InputError(f"on a GPU a row may have {_LONGEST_ROW:,} entries, not {columns:,}")
    chunk = max(map(items_per_chunk, dtypes))
    capacity = next_power_of_two(columns)
    items = max(RUNS * chunk, capacity // MAX_THREADS)
    run = chunk if aligned else 1
    return FragmentLayout(run=run, runs=items // run, threads=max(capacity // items, 1))


def rows_per_task(rows: int, columns: int) -> int:
    """Returns how many rows one parallel task takes on the CPU."""
    return rows if rows * columns <= _ENTRIES_PER_THREAD else -(-_ENTRIES_PER_THREAD // (32 * columns))


def make_compensated_sum(term: Callable[[int, Any], Real]) -> Callable[[int, Any], float]:
    """Builds the CPU's total(count, args): the sum of term(index, args) in float64, compensated between blocks."""

    @jitable
    def total(count: int, args: Any) -> float:
        whole = part = 0.0
        for first in range(0, count, _TERMS_PER_PART):
            for index in range(min(count - first, _TERMS_PER_PART)):
                part = added(part, np.float64(term(first + index, args)))
            before = whole
            whole = whole + part
            part -= whole - before  # what was rounded away starts the next part
        return whole

    return total


@jitable
def start_of_column(out: Matrix, row: int, length: int) -> int:
    """Returns where a row of this length starts in a result whose last two axes are swapped."""
    matrix, column = wide_divide(row, out.columns)
    return matrix * length * out.columns + column


@cache
def make_row_locator(layout: FragmentLayout) -> Callable[[], tuple[int, int]]:
    """Builds locate(), which returns a thread's row, perhaps past the last, and its place in its group."""
    group_size = layout.threads
    rows_per_block = layout.block_rows

    @jitable
    def locate() -> tuple[int, int]:
        row, place = divide(cuda.threadIdx.x & 1023, group_size)
        return cuda.blockIdx.x * rows_per_block + row, place

    return locate
