"""The operands of attention, as the kernels see them."""

from typing import NamedTuple

from numba_fem.runtime.lang.jit import Real, divide, int32, jitable
from numba_nn.ops.matrix import Matrix


class AttentionOperands(NamedTuple):
    """Each matrix has the rows of all sequences, one after another, and the heads side by side in its columns."""

    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix
    heads: int
    head_size: int
    queries: int  # per sequence
    keys: int  # per sequence
    visible: int  # keys that the first query attends to. Each later query sees one more, up to `keys`.
    scale: Real

    @property
    def sequences(self) -> int:
        return self.q.rows // self.queries


@jitable
def query_tile(operands: AttentionOperands, block: int, height: int) -> tuple[int, int, int]:
    """Returns a block's sequence, head and first query. Late queries have the most keys, so they run first."""
    band, pair = divide(block, divide(operands.q.rows, operands.queries)[0] * operands.heads)
    sequence, head = divide(pair, operands.heads)
    return sequence, head, int32((divide(operands.queries - 1, height)[0] - band) * height)


@jitable
def head_offset(matrix: Matrix, operands: AttentionOperands, sequence: int, head: int, rows: int) -> int:
    """Returns where one head of one sequence starts, in a matrix with `rows` rows per sequence."""
    return sequence * rows * matrix.stride + head * operands.head_size


@jitable
def visible_keys(operands: AttentionOperands, query: int) -> int:
    """Returns how many keys the causal mask leaves to a query."""
    return int32(min(operands.visible + query, operands.keys))
