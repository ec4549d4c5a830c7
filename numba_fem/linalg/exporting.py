"""A stored matrix as the CSR of CuPy or PyTorch. Kernels fill that library's own arrays, on its current stream."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.runtime.device.interop import borrow
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array, int64, wide_divide
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

_MOST_FOR_INT32 = 2**31 - 1


def to_cupy(matrix: BlockMatrix) -> Any:
    if matrix.device == "cpu":
        raise InputError('to_cupy is for a matrix on a GPU, and this one is on the CPU: assemble it with device="cuda"')
    cupy = _library("cupy", "to_cupy", "cupy-cuda13x, or cupy-cuda12x for CUDA 12")
    if matrix.values.size > _MOST_FOR_INT32:
        raise InputError(f"CuPy's CSR has 32-bit indices, too few for {matrix.values.size:,} entries: use to_torch")
    with cupy.cuda.Device(matrix.values.ordinal):
        starts, columns, values = scalar_csr(matrix, cupy.empty)
        csr = importlib.import_module("cupyx.scipy.sparse").csr_matrix((values, columns, starts), shape=matrix.shape)
    csr.has_canonical_format = True
    return csr


def to_torch(matrix: BlockMatrix) -> Any:
    torch = _library("torch", "to_torch", "torch")

    def empty(size: int, dtype: np.dtype[Any]) -> Any:
        return torch.empty(size, dtype=getattr(torch, dtype.name), device=matrix.device.name)

    starts, columns, values = scalar_csr(matrix, empty)
    return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, device=values.device, check_invariants=False)


def _library(name: str, user: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f"{user} needs {name}: pip install {package}") from None


def scalar_csr(matrix: BlockMatrix, empty: Callable[[int, np.dtype[Any]], Any]) -> list[Any]:
    """The rows' starts, the columns and the values. They share no memory with `matrix`, so they outlive it."""
    rows, _ = matrix.shape
    count = matrix.values.size
    index = np.dtype(np.int32 if max(rows, count) <= _MOST_FOR_INT32 else np.int64)
    outputs = Placeholder(rows + 1, index), Placeholder(count, index), Placeholder(count, matrix.values.dtype)
    arrays = [empty(output.size, output.dtype) for output in outputs]
    device = matrix.device
    abreast = device.pick(cpu=1, gpu=32)
    fill = device.bind(_fill_scalar_row, rows * abreast, abreast, matrix.pattern, matrix.values, matrix.width, *outputs)
    device.program([fill])(*map(borrow, arrays))
    return arrays


@ForEach
def _fill_scalar_row(
    item: int, abreast: int, pattern: Pattern, blocks: Array, width: int, starts: Array, columns: Array, values: Array
) -> None:
    row, lane = wide_divide(item, abreast)
    node, i = wide_divide(row, width)
    first_block = pattern.starts[node]
    length = (pattern.starts[node + 1] - first_block) * width
    start = first_block * width * width + i * length
    if lane == 0:
        starts[row + 1] = start + length
    if item == 0:
        starts[0] = 0
    for entry in range(lane, length, abreast):
        block, j = wide_divide(first_block * width + entry, width)
        columns[start + entry] = int64(pattern.columns[block]) * width + j
        values[start + entry] = blocks[(block * width + i) * width + j]
