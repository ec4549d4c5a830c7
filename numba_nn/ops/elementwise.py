"""function(x), or function(x + y), for each entry of arrays of one shape."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import int32
from numba_fem.runtime.lang.kernel import Blocks, ForEach, Kernel
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.unrolling import each
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.fragments import Spread, piece_reader, piece_writer
from numba_nn.ops.matrix import Matrix, items_a_chunk
from numba_nn.ops.rows import rows_an_item

_THREADS = 256
_RUNS = 2


def launch(device: Device, x: Matrix, y: Matrix | None, out: Matrix, activation: str) -> Launch:
    """Each matrix is one row."""
    dtype = out.values.dtype
    kernel = device.pick(_cpu_kernel, _gpu_kernel)(dtype, activation, y is not None)
    share = device.pick(rows_an_item(out.columns, 1), _THREADS * _RUNS * items_a_chunk(dtype))
    return device.bind(kernel, -(-out.columns // share), share, x, x if y is None else y, out)


@cache
def _cpu_kernel(dtype: np.dtype[Any], activation: str, adds: bool) -> Kernel:
    function = activation_of(activation, dtype).value

    def map_share(item: int, share: int, x: Matrix, y: Matrix, out: Matrix) -> None:
        for index in range(item * share, min((item + 1) * share, out.columns)):
            entry = load(x.values, index, 1)[0]
            store(out.values, index, vec(function(entry + load(y.values, index, 1)[0] if adds else entry)))

    return ForEach(map_share)


@cache
def _gpu_kernel(dtype: np.dtype[Any], activation: str, adds: bool) -> Kernel:
    spread = Spread(items_a_chunk(dtype), _RUNS, _THREADS)
    read = piece_reader(spread, dtype)
    write = piece_writer(spread, dtype)
    function = each(activation_of(activation, computed_in(dtype)).value, spread.items)

    @cuda.jit
    def map_entries(share: int, x: Matrix, y: Matrix, out: Matrix) -> None:
        """A block sees its share as a short row, which only the last block may have to take item by item."""
        start = cuda.blockIdx.x * share
        place = int32(cuda.threadIdx.x & 1023)
        count = min(out.columns - start, share)
        whole = x.aligned & y.aligned & out.aligned & (count == share)
        piece = read(Matrix(tail(x.values, start), 1, count, count, whole), 0, place)
        if adds:
            piece = piece + read(Matrix(tail(y.values, start), 1, count, count, whole), 0, place)
        write(Matrix(tail(out.values, start), 1, count, count, whole), 0, place, function(piece))

    return Blocks(map_entries, (_THREADS,))
