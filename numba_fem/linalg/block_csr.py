"""A stored sparse matrix of small dense blocks, and its product with a vector."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.operator import Operator
from numba_fem.runtime import cuda
from numba_fem.runtime.access import load, tail
from numba_fem.runtime.cpu import CPU
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, int32, uint32
from numba_fem.runtime.kernel import Blocks, ForEach, Late
from numba_fem.runtime.vec import filled, total


class Pattern(NamedTuple):
    """columns[starts[row]:starts[row + 1]] holds the block columns of a block row, in increasing order."""

    starts: Array  # int64: a matrix that fits on one card can pass 2^31 entries
    columns: Array  # uint32


class BlockCsr(Operator):
    """`values` holds one `components` x `components` block after another, each row by row."""

    kind = "block CSR"

    def __init__(self, device: Device, pattern: Pattern, values: Array, components: int) -> None:
        self.pattern, self.values = pattern, values
        rows = pattern.starts.size - 1
        vector = Late(rows * components, values.dtype)
        product = device.pick(cpu=_product_on_cpu, gpu=_product_on_gpu)(device, pattern, values, components, vector)
        super().__init__(device, values.dtype, rows, components, device.program([product]))

    def device_diagonal(self) -> Array:
        diagonal = self.device.empty(self.shape[0], self.dtype)
        self.device.run(_diagonal_entry, diagonal.size, *self.pattern, self.values, self.components, diagonal)
        return diagonal

    def to_scipy(self) -> Any:
        """A copy on the host, as a `scipy.sparse.csr_array`."""
        from scipy import sparse

        CPU.require(self.values.size * (2 * self.dtype.itemsize + 8), "a SciPy copy of the matrix")
        starts, columns, values = (self.device.download(array) for array in (*self.pattern, self.values))
        index = np.int32 if max(values.size, self.shape[0]) < 2**31 else np.int64
        blocks = values.reshape(-1, self.components, self.components)
        return sparse.bsr_array((blocks, columns.astype(index), starts.astype(index)), shape=self.shape).tocsr()


@ForEach
def _diagonal_entry(index: int, starts: Array, columns: Array, values: Array, components: int, out: Array) -> None:
    row, component = index // components, index % components
    out[index] = 0
    for block in range(starts[row], starts[row + 1]):
        if columns[block] == row:
            out[index] = values[(block * components + component) * components + component]


def _product_on_cpu(device: Device, pattern: Pattern, values: Array, components: int, vector: Late) -> Launch:
    return device.bind(_row_product(components), pattern.starts.size - 1, *pattern, values, vector, vector)


@cache
def _row_product(components: int) -> ForEach:
    def row_product(row: int, starts: Array, columns: Array, values: Array, x: Array, out: Array) -> None:
        for component in range(components):
            sums = filled(load(x, row, components), 0)
            for block in range(starts[row], starts[row + 1]):
                entries = load(values, block * components + component, components)
                sums = sums + entries * load(x, load(columns, block, 1)[0], components)
            out[row * components + component] = total(sums)

    return ForEach(row_product)


_THREADS = 256
_TEAM = 9  # the most threads that share a row


def _product_on_gpu(device: Device, pattern: Pattern, values: Array, components: int, vector: Late) -> Launch:
    rows_a_block = _THREADS // (_TEAM - _TEAM % components**2)
    blocks = -(-(pattern.starts.size - 1) // rows_a_block)
    kernel = _rows_product(components, values.dtype.type)
    return device.bind(kernel, blocks, *pattern, values, vector, vector)


@cache
def _rows_product(components: int, real: Any) -> Blocks:
    entries = components**2
    abreast = _TEAM // entries  # blocks of a row that its threads read side by side
    in_flight = min(27 // abreast, 9)  # loads that a thread starts before it needs one; a usual row has 27 blocks
    team = abreast * entries
    rows = _THREADS // team

    @cuda.jit
    def rows_product(starts: Array, columns: Array, values: Array, x: Array, out: Array) -> None:
        """A thread takes the same entry of each of its blocks in a row, so neighbours read neighbouring values."""
        partial = cuda.shared.array(_THREADS, real)
        thread, first_row = cuda.threadIdx.x & 1023, cuda.blockIdx.x * rows  # the mask tells the compiler its range
        row, entry = first_row + thread // team, thread % entries
        result = real(0)
        if thread < rows * team and row < starts.size - 1:
            start = load(starts, row, 1)[0]
            last = int32(load(starts, row + 1, 1)[0] - start - 1)
            columns, values, x = (
                tail(columns, start),
                tail(values, start * entries + entry),
                tail(x, entry % components),
            )
            wanted = int32(thread % team // entries)
            while wanted <= last:
                for _ in range(in_flight):
                    block = uint32(min(wanted, last))  # a branch here would make each load wait for the last
                    factor = load(x, load(columns, block, 1)[0] * components, 1)[0]
                    result += load(values, block * entries, 1)[0] * (factor if wanted <= last else real(0))
                    wanted = int32(wanted + abreast)
        partial[thread] = result
        cuda.syncthreads()
        if thread < rows * components and first_row * components + thread < out.size:
            mine = tail(partial, thread // components * team + thread % components * components)
            result = real(0)
            for block in range(abreast):
                result += total(load(mine, block * components, components))
            out[first_row * components + thread] = result

    return Blocks(rows_product, (_THREADS,))
