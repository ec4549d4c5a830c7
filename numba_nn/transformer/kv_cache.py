"""The KV caches of a batch of sequences. Their capacity follows the length of the texts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.matrix import Matrix, absent, copy_launch, padded, stored_in, uploaded, zero_matrix
from numba_nn.transformer.config import Config
from numba_nn.transformer.rotary import rotation_table
from numba_nn.transformer.weights import head_size

_LEAST_CAPACITY = 256


class KVCache(NamedTuple):
    """One layer's keys and values, in row sequence * capacity + position, with the key heads side by side.

    A row past a sequence's length may hold anything.
    """

    keys: Matrix
    values: Matrix
    capacity: int
    rotations: Matrix  # cos, sin, cos, sin... for each position, in float32. All layers share it; it may be `absent`.


def capacity_for(config: Config, length: int) -> int:
    return min(next_power_of_two(max(length, _LEAST_CAPACITY)), config.context)


def cache_bytes(device: Device, config: Config, dtype: np.dtype[Any], length: int) -> int:
    """Returns the size of all layers' caches for one sequence of this length."""
    entries = 2 * config.layers * capacity_for(config, length) * config.kv_heads * head_size(config)
    return entries * stored_in(device, dtype).itemsize


def empty_caches(device: Device, config: Config, dtype: np.dtype[Any], sequences: int, length: int) -> list[KVCache]:
    """Allocates a cache per layer, with room for `length` tokens in each sequence."""
    device.require(sequences * cache_bytes(device, config, dtype, length), "the cache of keys and values")
    capacity = capacity_for(config, length)
    rows = sequences * capacity
    columns = config.kv_heads * head_size(config)
    if config.rope:
        rotations = uploaded(device, rotation_table(config.rope, config.head_size, head_size(config), range(capacity)))
    else:
        rotations = absent(zero_matrix(device, 1, 1, np.dtype(np.float32)))

    def matrix() -> Matrix:
        return padded(device, device.empty(rows * columns, stored_in(device, dtype)), rows, columns)

    return [
        KVCache(keys=matrix(), values=matrix(), capacity=capacity, rotations=rotations) for _ in range(config.layers)
    ]


def copy_caches(device: Device, sources: Sequence[KVCache], targets: Sequence[KVCache]) -> None:
    """Copies each sequence's keys and values to caches of a larger capacity."""
    for source, target in zip(sources, targets, strict=True):
        for old, new in (source.keys, target.keys), (source.values, target.values):
            entries = source.capacity * old.stride
            by_sequence = old._replace(rows=old.rows // source.capacity, columns=entries, stride=entries)
            widened = by_sequence._replace(values=new.values, stride=target.capacity * new.stride)
            copy_launch(device, by_sequence, widened)()
