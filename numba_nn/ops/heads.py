"""The operands of attention as kernels see them."""

from typing import NamedTuple

from numba_fem.runtime.lang.jit import Real, divide, int32, jitable
from numba_nn.ops.matrix import Matrix


class Heads(NamedTuple):
    """Each matrix has the rows of all sequences, one after another, with the heads side by side in its columns."""

    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix
    heads: int
    size: int  # of a head
    queries: int  # of a sequence
    keys: int
    seen: int  # keys that a sequence's first query sees. Each later one sees one more, if there is one.
    scale: Real

    @property
    def sequences(self) -> int:
        return self.q.rows // self.queries


@jitable
def tile_of(work: Heads, block: int, height: int) -> tuple[int, int, int]:
    """The sequence, the head and the first query. Late queries have the most keys, so they come first."""
    band, pair = divide(block, divide(work.q.rows, work.queries)[0] * work.heads)
    sequence, head = divide(pair, work.heads)
    return sequence, head, int32((divide(work.queries - 1, height)[0] - band) * height)


@jitable
def start_of(matrix: Matrix, work: Heads, sequence: int, head: int, rows: int) -> int:
    """Of one head of one sequence, which has so many rows."""
    return sequence * rows * matrix.stride + head * work.size


@jitable
def keys_seen(work: Heads, query: int) -> int:
    return int32(min(work.seen + query, work.keys))
