"""A layer's keys and values so far, and how those of a prompt get there."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_padded, store_padded
from numba_fem.runtime.lang.jit import Array, divide, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_nn.ops.matrix import Matrix, items_a_chunk


class Cache(NamedTuple):
    values: Array  # (sequences, keys or values, heads, context, size)
    heads: int
    context: int
    size: int  # of a head


def empty_cache(device: Device, sequences: int, heads: int, context: int, size: int, dtype: np.dtype[Any]) -> Cache:
    return Cache(device.empty(sequences * 2 * heads * context * size, dtype), heads, context, size)


@jitable
def start_in(cache: Cache, sequence: int, head: int) -> int:
    """Of a head's keys. Its values are those of head + heads."""
    return (2 * sequence * cache.heads + head) * cache.context * cache.size


def stowing(device: Device, qkv: Matrix, sequence: Array, cache: Cache) -> Launch:
    """A launch that stores a prompt's keys and values. `sequence` has its number."""
    items = items_a_chunk(cache.values.dtype)
    return device.bind(_stowing(items), qkv.rows * 2 * cache.heads * cache.size // items, qkv, sequence, cache)


@cache
def _stowing(items: int) -> ForEach:
    def stow_chunk(item: int, qkv: Matrix, sequence: Array, cache: Cache) -> None:
        chunks = divide(cache.size, items)[0]
        position, column = divide(item, 2 * cache.heads * chunks)
        head, chunk = divide(column, chunks)
        first = start_in(cache, load(sequence, 0, 1)[0], head) + position * cache.size
        words = load_padded(qkv.values, (3 * position + 1) * cache.heads * chunks + column, items)
        store_padded(cache.values, wide_divide(first, items)[0] + chunk, words)

    return ForEach(stow_chunk, threaded=False)
