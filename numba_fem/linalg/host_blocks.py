"""Small block matrices on the host, as SciPy's BSR arrays, and their way to a device."""

from typing import Any

import numpy as np

from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats, Ints

Bsr = Any


def of_blocks(blocks: Floats, rows: Ints, columns: Ints, height: int, width: int | None = None) -> Bsr:
    """The blocks at these places, whose `rows` must not decrease. The size counts blocks, and by default is square."""
    from scipy import sparse

    starts = np.searchsorted(rows, np.arange(height + 1))
    shape = height * blocks.shape[1], (height if width is None else width) * blocks.shape[2]
    return sparse.bsr_array((blocks, columns, starts), shape=shape, blocksize=blocks.shape[1:])


def block_diagonal(blocks: Floats) -> Bsr:
    nodes = np.arange(len(blocks))
    return of_blocks(blocks, nodes, nodes, len(blocks))


def rows_of(matrix: Bsr) -> Ints:
    """The block row of each block."""
    return np.arange(len(matrix.indptr) - 1).repeat(np.diff(matrix.indptr))


def diagonal_blocks(matrix: Bsr) -> Floats:
    rows = rows_of(matrix)
    is_diagonal = rows == matrix.indices
    blocks = np.zeros((len(matrix.indptr) - 1, *matrix.blocksize))
    blocks[rows[is_diagonal]] = matrix.data[is_diagonal]
    return blocks


def submatrix(matrix: Bsr, has_row: Any, has_column: Any) -> Bsr:
    """The block rows and block columns that two masks mark."""
    rows = rows_of(matrix)
    is_kept = has_row[rows] & has_column[matrix.indices]
    new_rows = (np.cumsum(has_row) - 1)[rows[is_kept]]
    new_columns = (np.cumsum(has_column) - 1)[matrix.indices[is_kept]]
    return of_blocks(matrix.data[is_kept], new_rows, new_columns, int(has_row.sum()), int(has_column.sum()))


def on_device(device: Device, matrix: Bsr) -> BlockMatrix:
    matrix.sort_indices()
    height, width = matrix.blocksize
    starts = device.upload(matrix.indptr.astype(np.int64))
    columns = device.upload(matrix.indices.astype(np.uint32))
    return BlockMatrix(
        device=device,
        pattern=Pattern(starts=starts, columns=columns),
        values=device.upload(matrix.data),
        height=height,
        width=width,
        columns=matrix.shape[1] // width,
    )
