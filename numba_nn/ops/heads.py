"""The operands of attention, as the kernels see them."""

from typing import NamedTuple

from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Real, divide, int32, jitable
from numba_nn.ops.matrix import Matrix


class AttentionOperands(NamedTuple):
    """Each matrix has the rows of all sequences, one after another, and the heads side by side in its columns.

    `windows` is empty, or has three int64 for each sequence: its first row of k and v, the position of its first query,
    and how many of its queries are not padding. Attention is then causal, and reads no key past the last such query.
    """

    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix
    heads: int
    kv_heads: int  # each serves heads / kv_heads consecutive heads of q
    head_size: int
    queries: int  # per sequence
    keys: int  # per sequence, if there are no windows
    visible: int  # to the first query, if there are no windows. Each later query sees one more, up to `keys`.
    scale: Real
    windows: Array

    @property
    def sequences(self) -> int:
        return self.q.rows // self.queries


class Head(NamedTuple):
    """One head of one sequence."""

    q: Matrix
    k: Matrix
    v: Matrix
    out: Matrix
    visible: int


@jitable
def query_tile(operands: AttentionOperands, block: int, height: int) -> tuple[int, int, int]:
    """Returns a block's sequence, head and first query. Late queries have the most keys, so they run first."""
    band, pair = divide(block, divide(operands.q.rows, operands.queries)[0] * operands.heads)
    sequence, head = divide(pair, operands.heads)
    return sequence, head, int32((divide(operands.queries - 1, height)[0] - band) * height)


@jitable
def key_window(operands: AttentionOperands, sequence: int) -> tuple[int, int, int]:
    """Returns a sequence's first row of k and v, its count of keys, and how many of them its first query sees."""
    if operands.windows.size:
        window = load(operands.windows, sequence, 3)
        return window[0], window[1] + window[2], window[1] + 1
    return sequence * operands.keys, operands.keys, operands.visible


@jitable
def head_of(operands: AttentionOperands, sequence: int, head: int) -> Head:
    first_query = sequence * operands.queries
    first_key, keys, visible = key_window(operands, sequence)
    kv_head = divide(head * operands.kv_heads, operands.heads)[0]
    size = operands.head_size
    return Head(
        q=_submatrix(operands.q, first_query, operands.queries, head * size, size),
        k=_submatrix(operands.k, first_key, keys, kv_head * size, size),
        v=_submatrix(operands.v, first_key, keys, kv_head * size, size),
        out=_submatrix(operands.out, first_query, operands.queries, head * size, size),
        visible=visible,
    )


@jitable
def _submatrix(matrix: Matrix, row: int, rows: int, column: int, columns: int) -> Matrix:
    values = tail(matrix.values, row * matrix.stride + column)
    return Matrix(values=values, rows=rows, columns=columns, stride=matrix.stride, aligned=matrix.aligned)


@jitable
def visible_keys(head: Head, query: int) -> int:
    """Returns how many keys the causal mask leaves to a query."""
    return int32(min(head.visible + query, head.k.rows))
