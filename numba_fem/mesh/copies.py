"""Finding the cells that are listed more than once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import CpuForEach

_SCRAMBLE = 0x2545F4914F6CDD1D  # odd, so that multiplying by it modulo 2^64 loses nothing


def first_copies(cells: NDArray[Any], counts: NDArray[Any]) -> Ints:
    """For each row, the first row that has the same set of nodes. Only the first `counts` nodes of each row count."""
    hashes = np.empty(len(cells), np.int64)
    CPU.run(_hash_nodes, len(cells), CPU.upload(cells), cells.shape[1], counts.astype(np.uint8), hashes)
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    firsts = np.arange(len(cells))
    if len(repeated):  # sorting whole rows is slow, so only those with equal hashes are sorted
        suspects = np.flatnonzero(np.isin(hashes, repeated))
        rows = _as_sets(cells[suspects], counts[suspects])
        _, earliest, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        firsts[suspects] = suspects[earliest[groups.reshape(-1)]]
    return firsts


def _as_sets(cells: NDArray[Any], counts: NDArray[Any]) -> Ints:
    """Each row's distinct nodes in increasing order, after as many -1 as it takes to fill the row."""
    counted = np.arange(cells.shape[1]) < counts[:, None]
    rows = np.sort(np.where(counted, cells.astype(np.int64), -1), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    return np.sort(rows, axis=1)


@CpuForEach
def _hash_nodes(cell: int, cells: Array, width: int, counts: Array, hashes: Array) -> None:
    """Hash a cell's set of nodes. The hash is a sum over the distinct nodes, so their order does not matter."""
    start = cell * width
    total = 0
    for place in range(start, start + counts[cell]):
        is_new = True
        for earlier in range(start, place):
            is_new &= cells[earlier] != cells[place]
        if is_new:
            mixed = (int64(cells[place]) + 1) * _SCRAMBLE
            mixed ^= mixed >> 29
            total += mixed * mixed
    hashes[cell] = total
