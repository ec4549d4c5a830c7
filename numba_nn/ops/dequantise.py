"""Dequantises a weight matrix, w = minimum + step * code, for a GEMM with many rows of x."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lane_count, store_run
from numba_fem.runtime.lang.reductions import leading
from numba_nn.ops.fragments import FragmentLayout, fragment_writer
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.quantised import GROUP, RUN, QuantisedMatrix, bits_of, lanes_reader, run_reader


def launch(device: Device, weights: QuantisedMatrix, out: Matrix) -> Launch:
    kernel = device.pick(_cpu_kernel, _gpu_kernel)(bits_of(weights), out.values.dtype)
    return device.bind(kernel, weights.rows * device.pick(1, weights.groups * GROUP // RUN), weights, out)


@cache
def _cpu_kernel(bits: int, dtype: np.dtype[Any]) -> ForEach:
    read = lanes_reader(bits)
    lanes = lane_count(dtype)

    def dequantise_row(row: int, weights: QuantisedMatrix, out: Matrix) -> None:
        for group in range(weights.groups):
            for register in range(GROUP // lanes):
                column = group * GROUP + register * lanes
                reals = read(weights, row, group, register * lanes)
                if column + lanes <= out.columns:  # a store with a mask is slow on some CPUs
                    store_run(out.values, row * out.stride + column, lanes, reals[0])
                else:
                    store_run(out.values, row * out.stride + column, out.columns - column, reals[0])

    return CpuForEach(dequantise_row, threaded=False)


@cache
def _gpu_kernel(bits: int, dtype: np.dtype[Any]) -> ForEach:
    fetch, reals_of = run_reader(bits)
    write = fragment_writer(FragmentLayout(run=RUN, runs=1, threads=1), dtype)

    def dequantise_run(item: int, weights: QuantisedMatrix, out: Matrix) -> None:
        row, run = divide(item, weights.groups * (GROUP // RUN))
        reals = reals_of(fetch(weights, row, run), run)
        write(out, row, run, leading(reals, weights.columns - run * RUN, 0))

    return ForEach(dequantise_run)
