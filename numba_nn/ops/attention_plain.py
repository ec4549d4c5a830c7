"""FlashAttention on a GPU without tensor cores, for any precision, head size and alignment."""

import math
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
from numba_fem.runtime.lang.vec import part, total, vec
from numba_nn.ops.attention_mask import AttentionMask, make_bias_reader
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer
from numba_nn.ops.heads import AttentionOperands, Head, head_of, query_tile, visible_keys
from numba_nn.ops.matrix import as_row
from numba_nn.ops.online_softmax import head_layout, make_attention_tile, make_initial_state, normalised
from numba_nn.ops.reductions import plus, warp_reduce
from numba_nn.ops.warps import LANES

_THREADS = 128
_TILE_BYTES = 128  # of a lane's queries, and of its keys: more would not fit in its registers


def launch(device: Device, operands: AttentionOperands, mask: AttentionMask | None, mends: bool = False) -> Launch:
    """Binds the kernel. One that `mends` computes a masked result again only where it holds NaN."""
    layout = head_layout(operands.head_size)
    dtype = operands.q.values.dtype
    height = max(_TILE_BYTES // (layout.items * computed_in(dtype).itemsize), 1)
    bands = -(-operands.queries // (_THREADS // layout.threads * height))
    kernel = _kernel(layout, dtype, height, mask and mask.values.dtype)
    return device.bind(kernel, operands.sequences * operands.heads * bands, operands, mask or (), int(mends))


@cache
def _kernel(layout: FragmentLayout, dtype: np.dtype[Any], height: int, mask_dtype: np.dtype[Any] | None) -> Blocks:
    lanes = layout.threads
    items = layout.items
    real = computed_in(dtype)
    rows = _THREADS // lanes * height
    zero = real.type(0)
    has_mask = mask_dtype is not None
    read = fragment_reader(layout, dtype, height)
    read_biases = make_bias_reader(mask_dtype, real, height, 1, height, 1, 1)
    write = fragment_writer(layout, dtype)
    initial_state = make_initial_state(real, height, items)
    attend_tile = make_attention_tile(layout, dtype, height, height, has_mask)
    warp_sum = warp_reduce(plus, LANES)

    @jitable
    def visible_to(query: int, args: tuple[Head, int]) -> Vec:
        head, done = args
        return vec(int32(visible_keys(head, query) - done))

    visible_to_each = unrolled_map(visible_to, height)

    @cuda.jit
    def attend(operands: AttentionOperands, mask: Any, mends: int) -> None:
        """A group of lanes takes a square tile of queries by keys at a time. The block shares keys through L1."""
        sequence, index, first = query_tile(operands, cuda.blockIdx.x, rows)
        group, place = divide(cuda.threadIdx.x & 1023, lanes)
        query = int32(first + group * height)
        await_earlier()
        head = head_of(operands, sequence, index)
        q, k, v, out, _ = head
        if has_mask and mends:
            checksum = total(read(out, query, place)) if query < out.rows else zero
            if not math.isnan(warp_sum(checksum)):
                return

        q_fragment = read(q, query, place)
        state = initial_state()
        done = int32(0)
        end = visible_keys(head, first + rows - 1)
        while done < end:
            visible = visible_to_each(query, (head, done))
            biases = read_biases(mask, sequence, index, head, query, done)
            keys = read(k, done, place)
            values = read(v, done, place)
            state = attend_tile(state, q_fragment, keys, values, visible, operands.scale, biases)
            done = int32(done + height)
        for row in range(min(height, out.rows - query)):
            result = as_row(tail(out.values, (query + row) * out.stride), out.columns, out.aligned)
            write(result, 0, place, normalised(part(state[2], row, items), state[1][row]))

    return Blocks(attend, (_THREADS,))
