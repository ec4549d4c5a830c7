"""The gate of a gated MLP, after a GEMM: out_j = f(y_2j) y_2j+1."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Vec, divide, jitable
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer
from numba_nn.ops.matrix import Matrix

_RUN = 8  # results per thread
_THREADS = 128


def launch(device: Device, y: Matrix, out: Matrix, activation: str) -> Launch:
    runs = -(-out.columns // _RUN)
    return device.bind(_kernel(out.values.dtype, activation), -(-out.rows * runs // _THREADS), runs, y, out)


@cache
def _kernel(dtype: np.dtype[Any], activation: str) -> Blocks:
    function = activation_of(activation, np.dtype(np.float32)).value
    read = fragment_reader(FragmentLayout(run=2 * _RUN, runs=1, threads=1), dtype)
    write = fragment_writer(FragmentLayout(run=_RUN, runs=1, threads=1), dtype)

    @jitable
    def gate_pair(pair: int, y: Vec) -> Vec:
        return vec(function(y[2 * pair]) * y[2 * pair + 1])

    gate_pairs = unrolled_map(gate_pair, _RUN)

    @cuda.jit
    def gate_run(runs: int, y: Matrix, out: Matrix) -> None:
        """The padding of y is zero, so that of `out` is too. Rows past the last are not written."""
        row, run = divide(cuda.blockIdx.x * _THREADS + cuda.threadIdx.x, runs)
        await_earlier()
        write(out, row, run, gate_pairs(0, read(y, row, run)))

    return Blocks(gate_run, (_THREADS,))
