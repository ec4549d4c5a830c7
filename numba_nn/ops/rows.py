"""What the operations that normalise each row of a matrix share: who takes which rows, and sums over one."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Real, divide, jitable, wide_divide
from numba_fem.runtime.lang.reductions import added
from numba_nn.ops.fragments import MOST_THREADS, Spread, power_of_two_from
from numba_nn.ops.matrix import Matrix, items_a_chunk
from numba_nn.ops.warps import LANES

SHARED_BYTES = 3 * LANES * 8  # slots for three passes
RUNS = 4  # loads that a thread has under way

_LONGEST_ROW = 1 << 30  # places in a row are 32-bit
_TERMS_A_PART = 256
_BLOCK = 128  # threads, where a team is no more than a warp
_ENTRIES_A_THREAD = 1 << 21  # on the CPU. Less work than this may lie between calls of BLAS, whose threads spin.


class Teams(NamedTuple):
    spread: Spread

    @property
    def threads(self) -> int:
        return self.spread.threads if self.spread.threads > LANES else _BLOCK

    @property
    def rows(self) -> int:
        """Of a block."""
        return self.threads // self.spread.threads

    def blocks(self, rows: int) -> int:
        return -(-rows * self.spread.threads // self.threads)


def teams_for(columns: int, aligned: bool, *dtypes: np.dtype[Any]) -> Teams:
    """Where rows are not `aligned`, neighbouring threads take neighbouring items, so that their accesses join up."""
    if columns > _LONGEST_ROW:
        raise InputError(f"on a GPU a row may have {_LONGEST_ROW:,} entries, not {columns:,}")
    chunk = max(map(items_a_chunk, dtypes))
    reach = power_of_two_from(columns)
    items = max(RUNS * chunk, reach // MOST_THREADS)
    run = chunk if aligned else 1
    return Teams(Spread(run, items // run, max(reach // items, 1)))


def rows_an_item(rows: int, columns: int) -> int:
    """On the CPU."""
    return rows if rows * columns <= _ENTRIES_A_THREAD else -(-_ENTRIES_A_THREAD // (32 * columns))


def summing(term: Callable[[int, Any], Real]) -> Callable[[int, Any], float]:
    """On the CPU: a function of (count, args) that adds term(index, args) in float64, in parts, to keep its digits."""

    @jitable
    def total(count: int, args: Any) -> float:
        whole = part = 0.0
        for first in range(0, count, _TERMS_A_PART):
            for index in range(min(count - first, _TERMS_A_PART)):
                part = added(part, np.float64(term(first + index, args)))
            before = whole
            whole = whole + part
            part -= whole - before  # what was rounded away starts the next part
        return whole

    return total


@jitable
def start_of_column(out: Matrix, row: int, length: int) -> int:
    """Where a row of this length starts in a result whose last two axes are swapped."""
    matrix, column = wide_divide(row, out.columns)
    return matrix * length * out.columns + column


@cache
def locating(teams: Teams) -> Callable[[], tuple[int, int]]:
    """A function that gives a thread its row, which may be past the last, and its place in the team."""
    team = teams.spread.threads
    rows_a_block = teams.rows

    @jitable
    def locate() -> tuple[int, int]:
        row, place = divide(cuda.threadIdx.x & 1023, team)
        return cuda.blockIdx.x * rows_a_block + row, place

    return locate
