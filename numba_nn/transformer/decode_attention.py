"""Decode attention: out = softmax(scale q K^T) V for one new token per sequence, with K and V from the KV cache.

On a GPU the same kernel does the work of `cache_append` for the new token.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.jit import Real, Vec, divide, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import store_real
from numba_nn.ops.fragments import FragmentLayout, fragment_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.online_softmax import (
    head_layout,
)
from numba_nn.ops.warps import LANES
from numba_nn.transformer import decode_attention_cpu
from numba_nn.transformer.cache_append import NewTokens, head_in
from numba_nn.transformer.head_attention import Exchange, HeadPart, make_head_attention, merge_words
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)
_THREADS = 512


def launches(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    """Binds decode attention. `new.qkv` and `out` are float32, with a row per sequence."""
    return device.pick(decode_attention_cpu.launches, _launches_on_gpu)(device, new, cache, scale, out)


def _launches_on_gpu(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    layout = head_layout(new.head_size)
    threads = max(_THREADS // layout.runs, 2 * LANES)
    shared_bytes = merge_words(layout, threads) * _FLOAT32.itemsize
    kernel = _gpu_kernel(layout, cache.keys.values.dtype, threads)
    return [device.bind(kernel, out.rows * new.heads, new, cache, scale, out, shared_bytes=shared_bytes)]


@cache
def _gpu_kernel(layout: FragmentLayout, dtype: np.dtype[Any], threads: int) -> Blocks:
    read = fragment_reader(layout, _FLOAT32)

    @jitable
    def receive(qkv: Matrix, sequence: int, heads: Vec, _: int, size: int, place: int) -> tuple[Vec, Vec, Vec]:
        await_earlier()
        query = read(head_in(qkv, sequence, heads[0], size), 0, place)
        key = read(head_in(qkv, sequence, heads[1], size), 0, place)
        return query, key, read(head_in(qkv, sequence, heads[2], size), 0, place)

    @jitable
    def synchronise() -> None:
        cuda.syncthreads()

    @jitable
    def send(head: Matrix, column: int, value: Real, maximum: Real, denominator: Real) -> None:
        if column < head.columns:
            store_real(head.values, column, value)

    exchange = Exchange(receive=receive, synchronise=synchronise, send=send)
    fetch, scan, merge, _ = make_head_attention(layout, dtype, threads, exchange)

    @cuda.jit
    def attend_with_cache(new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> None:
        sequence, head = divide(cuda.blockIdx.x, new.heads)
        let_next_start()
        position = int32(load(new.positions, sequence, 1)[0])
        whole = HeadPart(sequence=sequence, head=head, number=0, parts=1, position=position)
        state = scan(new, cache, scale, whole, fetch(new, cache, whole))
        merge(state, scale, cuda.shared.array(0, _FLOAT32), head_in(out, sequence, head, new.head_size))

    return Blocks(attend_with_cache, (threads,))
