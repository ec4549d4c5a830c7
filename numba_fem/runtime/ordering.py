"""Prefix sums and small sorts on a device: what it takes to build compressed rows there."""

import numpy as np

from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, jitable
from numba_fem.runtime.kernel import ForEach

_CHUNK = 64


def counts_to_offsets(device: Device, counts: Array) -> int:
    """Replaces each int64 count by the sum of those before it, and returns the last result."""
    _exclusive_sums(device, counts)
    return int(device.download(counts[-1:])[0])


def _exclusive_sums(device: Device, counts: Array) -> None:
    chunks = -(-counts.size // _CHUNK)
    sums = device.zeros(chunks, np.int64)
    if chunks > 1:
        device.run(_sum_chunk, chunks, counts, sums)
        _exclusive_sums(device, sums)
    device.run(_offsets_in_chunk, chunks, counts, sums)


@ForEach
def _sum_chunk(chunk: int, counts: Array, sums: Array) -> None:
    total = 0
    for index in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, counts.size)):
        total += counts[index]
    sums[chunk] = total


@ForEach
def _offsets_in_chunk(chunk: int, counts: Array, sums: Array) -> None:
    total = sums[chunk]
    for index in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, counts.size)):
        counts[index], total = total, total + counts[index]


@jitable
def sort_range(values: Array, start: int, stop: int) -> None:
    """Sorts values[start:stop] within one thread. Shell's method: insertion when short, and never quadratic."""
    gap = 1
    while 9 * gap < stop - start:
        gap = 3 * gap + 1
    while gap > 0:
        for index in range(start + gap, stop):
            value, hole = values[index], index
            while hole - gap >= start and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3
