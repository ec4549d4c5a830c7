"""The elementwise kernel: out = activation(x) or activation(x + y), for arrays of one shape."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import int32
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, Kernel
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.unrolling import each
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer
from numba_nn.ops.matrix import Matrix, as_row, items_per_chunk
from numba_nn.ops.rows import rows_per_task

_THREADS = 256
_RUNS = 2


def launch(device: Device, x: Matrix, y: Matrix | None, out: Matrix, activation: str) -> Launch:
    """Binds the kernel. Each matrix is a single row."""
    dtype = out.values.dtype
    kernel = device.pick(_cpu_kernel, _gpu_kernel)(dtype, activation, y is not None)
    share = device.pick(rows_per_task(out.columns, 1), _THREADS * _RUNS * items_per_chunk(dtype))
    return device.bind(kernel, -(-out.columns // share), share, x, x if y is None else y, out)


@cache
def _cpu_kernel(dtype: np.dtype[Any], activation: str, adds: bool) -> Kernel:
    function = activation_of(activation, dtype).value

    def map_share(item: int, share: int, x: Matrix, y: Matrix, out: Matrix) -> None:
        for index in range(item * share, min((item + 1) * share, out.columns)):
            entry = load(x.values, index, 1)[0]
            store(out.values, index, vec(function(entry + load(y.values, index, 1)[0] if adds else entry)))

    return CpuForEach(map_share)


@cache
def _gpu_kernel(dtype: np.dtype[Any], activation: str, adds: bool) -> Kernel:
    layout = FragmentLayout(run=items_per_chunk(dtype), runs=_RUNS, threads=_THREADS)
    read = fragment_reader(layout, dtype)
    write = fragment_writer(layout, dtype)
    function = each(activation_of(activation, computed_in(dtype)).value, layout.items)

    @cuda.jit
    def map_entries(share: int, x: Matrix, y: Matrix, out: Matrix) -> None:
        """A block treats its share as a short row. Only the last block's may need scalar accesses."""
        start = cuda.blockIdx.x * share
        place = int32(cuda.threadIdx.x & 1023)
        count = min(out.columns - start, share)
        aligned = x.aligned & y.aligned & out.aligned & (count == share)
        fragment = read(as_row(tail(x.values, start), count, aligned), 0, place)
        if adds:
            fragment = fragment + read(as_row(tail(y.values, start), count, aligned), 0, place)
        write(as_row(tail(out.values, start), count, aligned), 0, place, function(fragment))

    return Blocks(map_entries, (_THREADS,))
