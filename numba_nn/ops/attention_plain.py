"""FlashAttention on a GPU without tensor cores, for any precision, head size and alignment."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Vec, divide, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, vec
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer
from numba_nn.ops.heads import AttentionOperands, head_offset, query_tile, visible_keys
from numba_nn.ops.matrix import Matrix, as_row
from numba_nn.ops.online_softmax import head_layout, make_attention_tile, make_initial_state

_THREADS = 128
_TILE_BYTES = 128  # of a lane's queries, and of its keys: more would not fit in its registers


def launch(device: Device, operands: AttentionOperands) -> Launch:
    layout = head_layout(operands.head_size)
    dtype = operands.q.values.dtype
    height = max(_TILE_BYTES // (layout.items * computed_in(dtype).itemsize), 1)
    bands = -(-operands.queries // (_THREADS // layout.threads * height))
    return device.bind(_kernel(layout, dtype, height), operands.sequences * operands.heads * bands, operands)


@jitable
def _head_matrix(matrix: Matrix, operands: AttentionOperands, sequence: int, head: int, rows: int) -> Matrix:
    """Returns one head of one sequence, (rows, head_size)."""
    values = tail(matrix.values, head_offset(matrix, operands, sequence, head, rows))
    return Matrix(values=values, rows=rows, columns=operands.head_size, stride=matrix.stride, aligned=matrix.aligned)


@cache
def _kernel(layout: FragmentLayout, dtype: np.dtype[Any], height: int) -> Blocks:
    lanes = layout.threads
    items = layout.items
    real = computed_in(dtype)
    rows = _THREADS // lanes * height
    one = real.type(1)
    read = fragment_reader(layout, dtype, height)
    write = fragment_writer(layout, dtype)
    initial_state = make_initial_state(real, height, items)
    attend_tile = make_attention_tile(layout, dtype, height, height)

    @jitable
    def visible_to(query: int, args: tuple[AttentionOperands, int]) -> Vec:
        operands, done = args
        return vec(int32(visible_keys(operands, query) - done))

    visible_to_each = unrolled_map(visible_to, height)

    @cuda.jit
    def attend(operands: AttentionOperands) -> None:
        """A group of lanes takes a square tile of queries by keys at a time. The block shares keys through L1."""
        q, k, v, out, _, size, queries, keys, _, scale = operands
        sequence, head, first = query_tile(operands, cuda.blockIdx.x, rows)
        group, place = divide(cuda.threadIdx.x & 1023, lanes)
        query = int32(first + group * height)
        done = int32(0)
        end = visible_keys(operands, first + rows - 1)
        await_earlier()
        q = _head_matrix(q, operands, sequence, head, queries)
        k = _head_matrix(k, operands, sequence, head, keys)
        v = _head_matrix(v, operands, sequence, head, keys)
        q_fragment = read(q, query, place)
        state = initial_state()
        while done < end:
            visible = visible_to_each(query, (operands, done))
            state = attend_tile(state, q_fragment, read(k, done, place), read(v, done, place), visible, scale)
            done = int32(done + height)
        for row in range(min(height, queries - query)):
            result = tail(out.values, head_offset(out, operands, sequence, head, queries) + (query + row) * out.stride)
            write(as_row(result, size, out.aligned), 0, place, part(state[2], row, items) * (one / state[1][row]))

    return Blocks(attend, (_THREADS,))
