"""Prefix sums, small sorts and binary searches on a device, for building CSR patterns there."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import atomic_add, load, tail
from numba_fem.runtime.lang.jit import Array, int32, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach

_LEAST_CHUNK = 64
_AT_ONCE = 8  # counts that a thread reads before it writes, since on a GPU a read after a write misses the cache
_CHUNKS_PER_ENTRY = 2  # of a chunk: a long chunk delays a GPU more than many short ones do


def without_repeats(values: NDArray[Any]) -> NDArray[Any]:
    """The first occurrence of each value, in the original order."""
    is_rising = (values[1:] > values[:-1]).all()
    if is_rising:
        return values
    _, firsts = np.unique(values, return_index=True)
    return values[np.sort(firsts)]


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """`np.unique` by sorting, which takes a tenth of the time of its hashing."""
    ordered = np.sort(values, axis=None)
    is_new = np.ones(ordered.size, np.bool_)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]


def counts_to_offsets(device: Device, counts: Array) -> int:
    """Replaces each int64 count by the sum of those before it, and returns the last result."""
    _exclusive_sums(device, counts)
    return int(device.download(counts[-1:])[0])


def _exclusive_sums(device: Device, counts: Array) -> None:
    """In at most two launches. Each chunk adds up the sums of all before it, so there are about sqrt(size) chunks."""
    length = max(math.isqrt(counts.size) // _CHUNKS_PER_ENTRY, _LEAST_CHUNK)
    chunks = -(-counts.size // length)
    sums = device.empty(chunks, np.int64)
    if chunks > 1:
        device.run(_sum_chunk, chunks - 1, length, counts, sums)
    device.run(_offsets_in_chunk, chunks, length, counts, sums)


@ForEach
def _sum_chunk(chunk: int, length: int, counts: Array, sums: Array) -> None:
    total = 0
    for index in range(chunk * length, (chunk + 1) * length):
        total += counts[np.uint64(index)]
    sums[chunk] = total


@ForEach
def _offsets_in_chunk(chunk: int, length: int, counts: Array, sums: Array) -> None:
    total = 0
    for earlier in range(chunk):
        total += sums[np.uint64(earlier)]
    index = chunk * length
    stop = min(index + length, counts.size)
    while index + _AT_ONCE <= stop:
        some = load(tail(counts, index), 0, _AT_ONCE)
        for step in range(_AT_ONCE):
            counts[np.uint64(index + step)] = total
            total += some[step]
        index += _AT_ONCE
    for last in range(index, stop):
        count = counts[last]
        counts[last] = total
        total += count


def sorted_in_segments(device: Device, keys: Array, length: int) -> Array:
    """Sorts each `length` consecutive keys, which must be distinct. It takes `keys` over."""
    return device.pick(cpu=_sorted_on_cpu, gpu=_sorted_on_gpu)(device, keys, length)


def _sorted_on_cpu(device: Device, keys: Array, length: int) -> Array:
    whole = keys.size - keys.size % length
    keys[:whole].reshape(-1, length).sort()
    keys[whole:].sort()
    return keys


def _sorted_on_gpu(device: Device, keys: Array, length: int) -> Array:
    other = device.empty(keys.size, keys.dtype)
    for bits in range((length - 1).bit_length()):
        device.run(_merge_key, keys.size, length, bits, keys, other)
        keys, other = other, keys
    return keys


@ForEach
def _merge_key(item: int, length: int, bits: int, keys: Array, out: Array) -> None:
    """Sorted runs of 2^bits keys merge in pairs. A key moves up by as many as are lower in the other run."""
    key = load(keys, item, 1)[0]
    place = wide_divide(item, length)[1]
    start = item - place
    mine = start + (place >> bits << bits)
    theirs = start + ((place >> bits ^ 1) << bits)
    stop = min(theirs + (1 << bits), start + length, keys.size)
    lower = first_at_least(keys, theirs, stop, key) - theirs
    out[min(mine, theirs) + item - mine + lower] = key


def places_by_value(device: Device, values: Array, value_count: int) -> tuple[Array, Array]:
    """A counting sort. places[starts[v]:starts[v + 1]] lists where `values` holds v, in increasing order."""
    starts = device.zeros(value_count + 1, np.int64)
    device.run(_count_value, values.size, values, starts)
    _exclusive_sums(device, starts)
    places = device.empty(values.size, np.uint32)
    device.run(_list_place, values.size, values, starts, device.zeros(value_count, np.int32), places)
    return starts, device.pick(cpu=_ordered_on_cpu, gpu=_ordered_on_gpu)(device, values, starts, places)


def _ordered_on_cpu(device: Device, values: Array, starts: Array, places: Array) -> Array:
    """Atomics list the places in any order. Sorting makes every sum over them the same from run to run."""
    device.run(_sort_places, starts.size - 1, starts, places)
    return places


def _ordered_on_gpu(device: Device, values: Array, starts: Array, places: Array) -> Array:
    ordered = device.empty(places.size, places.dtype)
    device.run(_rank_place, places.size, values, starts, places, ordered)
    return ordered


@ForEach
def _count_value(place: int, values: Array, counts: Array) -> None:
    atomic_add(counts, values[place], 1)


@ForEach
def _list_place(place: int, values: Array, starts: Array, listed: Array, places: Array) -> None:
    value = values[place]
    places[starts[value] + atomic_add(listed, value, 1)] = place


@CpuForEach
def _sort_places(value: int, starts: Array, places: Array) -> None:
    sort_range(places, starts[value], starts[value + 1])


@ForEach
def _rank_place(item: int, values: Array, starts: Array, places: Array, ordered: Array) -> None:
    """A place follows the lower ones with its value. Counting them is more work than a sort, but parallel."""
    place = places[item]
    value = int64(values[place])
    rank = starts[value]
    for other in range(starts[value], starts[value + 1]):
        rank += places[np.uint64(other)] < place
    ordered[rank] = place


@jitable
def find(values: Array, start: int, stop: int, wanted: int) -> int:
    """Where the sorted values[start:stop] holds `wanted`, or -1."""
    length = int32(stop - start)  # a GPU takes twice as long in 64 bits
    row = tail(values, start)
    place = int32(0)
    while length > 1:
        half = int32(length >> 1)
        further = int32(place + half)
        place = further if load(row, further, 1)[0] <= wanted else place
        length = int32(length - half)
    return start + place if length > 0 and load(row, place, 1)[0] == wanted else -1


@jitable
def first_at_least(values: Array, start: int, stop: int, wanted: int) -> int:
    """The first place in the sorted values[start:stop] that holds `wanted` or more, or `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if load(values, middle, 1)[0] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start


@jitable
def keep_lowest(found: Array, count: int, room: int, value: int) -> int:
    """Adds `value` to the sorted and distinct found[:count], which keeps its lowest `room`. Returns the new count."""
    place = count
    while place > 0 and found[place - 1] > value:
        place -= 1
    if place < room and (place == 0 or found[place - 1] != value):
        count = min(count + 1, room)
        for later in range(count - 1, place, -1):
            found[later] = found[later - 1]
        found[place] = value
    return count


@jitable
def sort_range(values: Array, start: int, stop: int) -> None:
    """Sorts values[start:stop] within one thread. Shellsort: an insertion sort if short, and never quadratic."""
    gap = 1
    while 9 * gap < stop - start:
        gap = 3 * gap + 1
    while gap > 0:
        for index in range(start + gap, stop):
            value = values[index]
            hole = index
            while hole - gap >= start and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3
