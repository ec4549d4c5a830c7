"""Vectors on a device. Scalars are float64 arrays of one entry that stay there, so an iteration never waits."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.lang.access import atomic_add
from numba_fem.runtime.lang.jit import Array, int32, is_on_gpu, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Placeholder

_THREADS = 256
_MOST_PARTS = 1024  # of a dot product; they are summed in a fixed order, so the result repeats bit for bit
_SCALAR = Placeholder(1, np.dtype(np.float64))


class SparseVector(NamedTuple):
    """A vector that is zero except at distinct `indices`. Both arrays are on the device."""

    indices: Array
    values: Array


class VectorSpace:
    """Owns the allocation and the dot product of vectors of one size and precision. Each rank has its own entries."""

    def __init__(self, device: Device, size: int, dtype: np.dtype[Any], communicator: Communicator = ALONE) -> None:
        self.device = device
        self.size = size
        self.dtype = dtype
        self.communicator = communicator
        self.runs = -(-size // device.pick(cpu=4096, gpu=4))  # the items of a kernel that loops over `entries_of`
        self._vector = Placeholder(size, dtype)
        self._adding: dict[int, Launch] = {}
        self._sum_ranks = communicator.summing(device, 1, _SCALAR.dtype)
        self._dot = device.pick(cpu=_dot_on_cpu, gpu=_dot_on_gpu)(device, self._vector)

    def empty(self) -> Array:
        return self.device.empty(self.size, self.dtype)

    def zeros(self) -> Array:
        return self.device.zeros(self.size, self.dtype)

    def dot(self, x: Array, y: Array, out: Array) -> None:
        """Sums in float64, whatever the precision of the vectors."""
        self._dot((x, y, out))
        self._sum_ranks(out)

    def inner(self, x: Array, y: Array) -> float:
        """The dot product on the host, which waits for the device."""
        result = self.device.empty(1, np.float64)
        self.dot(x, y, result)
        return float(self.device.download(result)[0])

    def norm(self, x: Array) -> float:
        return float(np.sqrt(self.inner(x, x)))

    def add(self, y: Array, sign: int, x: Array) -> None:
        """y += x, or y -= x. Unlike `add_multiple`, it binds its kernel once."""
        if sign not in self._adding:
            self._adding[sign] = self.device.bind(
                _add_multiple, self.size, self._vector, np.float64(sign), self._vector
            )
        self._adding[sign]((y, x))

    def add_scaled(self, y: Array, factor: Array, x: Array) -> None:
        """y += factor * x"""
        self._add_scaled((y, factor, x))

    def scale_and_add(self, y: Array, factor: Array, x: Array) -> None:
        """y = factor * y + x"""
        self._scale_and_add((y, factor, x))

    @cached_property
    def _add_scaled(self) -> Launch:
        return self.device.bind(_add_scaled, self.size, self._vector, _SCALAR, self._vector)

    @cached_property
    def _scale_and_add(self) -> Launch:
        return self.device.bind(_scale_and_add, self.size, self._vector, _SCALAR, self._vector)


class Tally:
    """Dot products that are queued one by one, and come to the host together. So a GPU is waited for only once."""

    _MOST = 8

    def __init__(self, space: VectorSpace) -> None:
        self._space = space
        self._values = space.device.empty(self._MOST, np.float64)
        self._count = 0

    def add(self, x: Array, y: Array) -> None:
        self._space.dot(x, y, self._values[self._count : self._count + 1])
        self._count += 1

    def read(self) -> list[float]:
        """Those since the last reading, in order."""
        count, self._count = self._count, 0
        return list(self._space.device.download(self._values[:count]).tolist())


@jitable
def entries_of(run: int, runs: int, size: int) -> range:
    """An item's share of a vector: consecutive entries on the CPU, and on a GPU those beside the next thread's."""
    if is_on_gpu():
        return range(run, size, runs)
    length = (size + runs - 1) // runs
    return range(run * length, min((run + 1) * length, size))


def copying(device: Device, source: Array | Placeholder, target: Array | Placeholder, factor: float = 1) -> Launch:
    """A launch that sets target = factor * source, for any two precisions."""
    return device.bind(_copy, source.size, np.float64(factor), source, target)


def duplicate(device: Device, array: Array) -> Array:
    result = device.empty(array.size, array.dtype)
    copying(device, array, result)()
    return result


def joined(device: Device, first: Array, second: Array) -> Array:
    result = device.empty(first.size + second.size, first.dtype)
    copying(device, first, result[: first.size])()
    copying(device, second, result[first.size :])()
    return result


def converted(device: Device, array: Array, dtype: np.dtype[Any]) -> Array:
    """A copy in another precision, or `array` itself if it has that one."""
    if array.dtype == dtype:
        return array
    result = device.empty(array.size, dtype)
    copying(device, array, result)()
    return result


def add_multiple(device: Device, y: Array, factor: float, x: Array) -> None:
    """y += factor * x, for any two precisions. Not for hot loops: it binds a kernel each time."""
    device.run(_add_multiple, y.size, y, np.float64(factor), x)


def summed(device: Device, arrays: Iterable[Array]) -> Array:
    """Adds the other arrays to the first, and returns that."""
    others = iter(arrays)
    first = next(others)
    for other in others:
        add_multiple(device, first, 1, other)
        del other  # before a generator makes the next
    return first


def add_at(device: Device, vector: Array, indices: Array, factor: float, values: Array) -> None:
    """vector[indices] += factor * values, for distinct indices."""
    device.run(_add_at, indices.size, vector, indices, np.float64(factor), values)


def take(device: Device, vector: Array, indices: Array) -> Array:
    values = device.empty(indices.size, vector.dtype)
    device.run(_take, indices.size, vector, indices, values)
    return values


def taking(device: Device, vector: Placeholder, indices: Array) -> Launch:
    """A launch of (vector, values) that does as `take` does."""
    return device.bind(_take, indices.size, vector, indices, Placeholder(indices.size, vector.dtype))


def take_rows(device: Device, vector: Array, rows: Array, width: int) -> Array:
    """As `take`, for a vector of rows that have `width` entries."""
    values = device.empty(rows.size * width, vector.dtype)
    device.run(_take_rows, rows.size, vector, rows, width, values)
    return values


def _dot_on_cpu(device: Device, vector: Placeholder) -> Launch:
    count = min(vector.size // 4096 + 1, _MOST_PARTS)
    if count == 1:
        return device.bind(_dot_of_part, 1, vector, vector, _SCALAR)
    parts = device.empty(count, np.float64)
    find_parts = device.bind(_dot_of_part, count, vector, vector, Placeholder(count, _SCALAR.dtype))
    sum_parts = device.bind(_dot_of_part, 1, parts, device.upload(np.ones(count)), _SCALAR)

    def dot(late: tuple[Array, ...] = ()) -> None:
        x, y, out = late
        find_parts((x, y, parts))
        sum_parts((out,))

    return dot


@CpuForEach
def _dot_of_part(part: int, x: Array, y: Array, out: Array) -> None:
    total = 0.0
    for index in entries_of(part, out.size, x.size):
        total += np.float64(x[np.uint64(index)]) * y[np.uint64(index)]
    out[part] = total


def _dot_on_gpu(device: Device, vector: Placeholder) -> Launch:
    count = min(vector.size // (4 * _THREADS) + 1, _MOST_PARTS)
    parts = device.empty(count, np.float64)
    return device.bind(_dot_in_blocks, count, parts, device.zeros(1, np.int32), vector, vector, _SCALAR)


@cuda.jit
def _dot(parts: Array, finished: Array, x: Array, y: Array, out: Array) -> None:
    """A thread strides over the vectors, and a block sums its threads as a tree. The last to finish sums the blocks."""
    sums = cuda.shared.array(_THREADS, np.float64)
    earlier = cuda.shared.array(1, np.int32)
    thread = cuda.threadIdx.x
    total = 0.0
    for index in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += np.float64(x[np.uint64(index)]) * y[np.uint64(index)]
    for is_of_blocks in range(2):
        sums[thread] = total
        half = _THREADS // 2
        while half:
            cuda.syncthreads()
            if thread < half:
                sums[thread] += sums[thread + half]
            half //= 2
        if is_of_blocks:
            break
        if thread == 0:
            parts[cuda.blockIdx.x] = sums[0]
            cuda.threadfence()
            earlier[0] = atomic_add(finished, 0, int32(1))
        cuda.syncthreads()
        if earlier[0] < parts.size - 1:
            return
        cuda.threadfence()
        total = 0.0
        for part in range(thread, parts.size, _THREADS):
            total += parts[np.uint64(part)]
    if thread == 0:
        out[0] = sums[0]
        finished[0] = 0


_dot_in_blocks = Blocks(_dot, (_THREADS,))


@ForEach
def _add_scaled(item: int, y: Array, factor: Array, x: Array) -> None:
    index = np.uint64(item)
    y[index] += y.dtype.type(factor[0]) * x[index]


@ForEach
def _scale_and_add(item: int, y: Array, factor: Array, x: Array) -> None:
    index = np.uint64(item)
    y[index] = y.dtype.type(factor[0]) * y[index] + x[index]


@ForEach
def _copy(item: int, factor: float, source: Array, target: Array) -> None:
    target[np.uint64(item)] = factor * source[np.uint64(item)]


@ForEach
def _add_multiple(item: int, y: Array, factor: float, x: Array) -> None:
    y[np.uint64(item)] += factor * x[np.uint64(item)]


@ForEach
def _add_at(item: int, vector: Array, indices: Array, factor: float, values: Array) -> None:
    vector[indices[item]] += factor * values[item]


@ForEach
def _take(item: int, vector: Array, indices: Array, values: Array) -> None:
    values[item] = vector[indices[item]]


@ForEach
def _take_rows(item: int, vector: Array, rows: Array, width: int, values: Array) -> None:
    for entry in range(width):
        values[item * width + entry] = vector[rows[item] * width + entry]
