"""The KV cache of one layer, and the kernel that writes a prompt's keys and values to it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_padded, store_padded
from numba_fem.runtime.lang.jit import Array, divide, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_nn.ops.matrix import Matrix, items_per_chunk, stored_in
from numba_nn.transformer.config import Config
from numba_nn.transformer.weights import head_size


class KVCache(NamedTuple):
    """The keys and values of the tokens so far."""

    values: Array  # (sequences, keys or values, heads, context, head_size)
    heads: int
    context: int
    head_size: int


def empty_cache(device: Device, config: Config, dtype: np.dtype[Any], sequences: int) -> KVCache:
    values = device.empty(sequences * _entries_per_sequence(config), stored_in(device, dtype))
    return KVCache(values=values, heads=config.heads, context=config.context, head_size=head_size(config))


def cache_bytes(device: Device, config: Config, dtype: np.dtype[Any]) -> int:
    """Returns the size of all layers' caches for one sequence."""
    return config.layers * _entries_per_sequence(config) * stored_in(device, dtype).itemsize


def _entries_per_sequence(config: Config) -> int:
    return 2 * config.heads * config.context * head_size(config)


@jitable
def cache_offset(cache: KVCache, sequence: int, head: int) -> int:
    """Returns where a head's keys start. Its values start at the offset of head + heads."""
    return (2 * sequence * cache.heads + head) * cache.context * cache.head_size


def write_launch(device: Device, qkv: Matrix, sequence: Array, cache: KVCache) -> Launch:
    """Binds the KV-cache write for a prompt. `sequence[0]` is the prompt's index in the batch."""
    items = items_per_chunk(cache.values.dtype)
    chunks = qkv.rows * 2 * cache.heads * cache.head_size // items
    return device.bind(_write_kernel(items), chunks, qkv, sequence, cache)


@cache
def _write_kernel(items: int) -> ForEach:
    def write_kv_cache(item: int, qkv: Matrix, sequence: Array, cache: KVCache) -> None:
        chunks = divide(cache.head_size, items)[0]
        position, column = divide(item, 2 * cache.heads * chunks)
        head, chunk = divide(column, chunks)
        first = cache_offset(cache, load(sequence, 0, 1)[0], head) + position * cache.head_size
        words = load_padded(qkv.values, (3 * position + 1) * cache.heads * chunks + column, items)
        store_padded(cache.values, wide_divide(first, items)[0] + chunk, words)

    return ForEach(write_kv_cache, threaded=False)
