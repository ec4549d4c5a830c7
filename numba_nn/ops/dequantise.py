"""Dequantises a weight matrix on a GPU, w = minimum + step * code, for a GEMM with many rows of x."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reductions import leading
from numba_nn.ops.fragments import FragmentLayout, fragment_writer
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.quantised import RUN, QuantisedMatrix, run_reader


def launch(device: Device, weights: QuantisedMatrix, out: Matrix) -> Launch:
    runs = -(-weights.columns // RUN)
    return device.bind(_kernel(weights.bits, out.values.dtype), weights.rows * runs, runs, weights, out)


@cache
def _kernel(bits: int, dtype: np.dtype[Any]) -> ForEach:
    fetch, reals_of = run_reader(bits)
    write = fragment_writer(FragmentLayout(run=RUN, runs=1, threads=1), dtype)

    def dequantise_run(item: int, runs: int, weights: QuantisedMatrix, out: Matrix) -> None:
        row, run = divide(item, runs)
        write(out, row, run, leading(reals_of(fetch(weights, row, run), run), weights.columns - run * RUN, 0))

    return ForEach(dequantise_run)
