"""Vectors on a device. Scalars are float64 arrays of one entry that stay there, so an iteration never waits."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Placeholder

_THREADS = 256
_MOST_PARTS = 1024  # of a dot product; they are summed in a fixed order, so the result repeats bit for bit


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
        vector = Placeholder(size, dtype)
        scalar = Placeholder(1, np.dtype(np.float64))
        count = min(max(-(-size // (16 * _THREADS)), 1), _MOST_PARTS)
        self._sum_ranks = communicator.summing(device, 1, scalar.dtype)
        partial_dots: Any = device.pick(cpu=_dots_on_cpu, gpu=_dots_on_gpu)
        self._dot_in_parts = device.bind(partial_dots, count, vector, vector, Placeholder(count, scalar.dtype))
        self._parts = None
        if count > 1:
            self._parts = device.empty(count, np.float64)
            self._sum_parts = device.bind(partial_dots, 1, self._parts, device.upload(np.ones(count)), scalar)
        self._add_scaled = device.bind(_add_scaled, size, vector, scalar, vector)
        self._scale_and_add = device.bind(_scale_and_add, size, vector, scalar, vector)

    def empty(self) -> Array:
        return self.device.empty(self.size, self.dtype)

    def zeros(self) -> Array:
        return self.device.zeros(self.size, self.dtype)

    def dot(self, x: Array, y: Array, out: Array) -> None:
        """Sums in float64, whatever the precision of the vectors."""
        self._dot_in_parts((x, y, out if self._parts is None else self._parts))
        if self._parts is not None:
            self._sum_parts((out,))
        self._sum_ranks(out)

    def inner(self, x: Array, y: Array) -> float:
        """The dot product on the host, which waits for the device."""
        result = self.device.empty(1, np.float64)
        self.dot(x, y, result)
        return float(self.device.download(result)[0])

    def norm(self, x: Array) -> float:
        return float(np.sqrt(self.inner(x, x)))

    def add_scaled(self, y: Array, factor: Array, x: Array) -> None:
        """y += factor * x"""
        self._add_scaled((y, factor, x))

    def scale_and_add(self, y: Array, factor: Array, x: Array) -> None:
        """y = factor * y + x"""
        self._scale_and_add((y, factor, x))


def copying(device: Device, source: Array | Placeholder, target: Array | Placeholder, factor: float = 1) -> Launch:
    """A launch that sets target = factor * source, for any two precisions."""
    return device.bind(_copy, source.size, np.float64(factor), source, target)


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


def take_rows(device: Device, vector: Array, rows: Array, width: int) -> Array:
    """As `take`, for a vector of rows that have `width` entries."""
    values = device.empty(rows.size * width, vector.dtype)
    device.run(_take_rows, rows.size, vector, rows, width, values)
    return values


@CpuForEach
def _dots_on_cpu(part: int, x: Array, y: Array, out: Array) -> None:
    length = -(-x.size // out.size)
    total = 0.0
    for index in range(part * length, min((part + 1) * length, x.size)):
        total += np.float64(x[np.uint64(index)]) * y[np.uint64(index)]
    out[part] = total


@cuda.jit
def _dots(x: Array, y: Array, out: Array) -> None:
    """A thread strides over the vectors, and the block sums its threads as a tree."""
    sums = cuda.shared.array(_THREADS, np.float64)
    thread = cuda.threadIdx.x
    total = 0.0
    for index in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += np.float64(x[np.uint64(index)]) * y[np.uint64(index)]
    sums[thread] = total
    half = _THREADS // 2
    while half:
        cuda.syncthreads()
        if thread < half:
            sums[thread] += sums[thread + half]
        half //= 2
    if thread == 0:
        out[cuda.blockIdx.x] = sums[0]


_dots_on_gpu = Blocks(_dots, (_THREADS,))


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
