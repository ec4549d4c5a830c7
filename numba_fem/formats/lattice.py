"""The points and cells of structured grids, which files give only by their shape."""

import math
from collections.abc import Sequence

import numpy as np

from numba_fem.formats.contents import FileBlock
from numba_fem.formats.counts import require_numberable
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

_BYTES_PER_NODE = 400  # at the peak of reading


def lattice_block(node_shape: Sequence[int]) -> FileBlock:
    """The hexahedra of a grid, or the quadrilaterals of a flat one, numbered x fastest.

    Call this first: it refuses a grid that has neither, or is too large.
    """
    lengths = [length for length in node_shape if length > 1]
    if len(lengths) not in (2, 3) or min(node_shape) < 1:
        raise InputError(f"it has no solid or plane cells: its grid has {' x '.join(map(str, node_shape))} nodes")
    count = math.prod(node_shape)
    require_numberable(count, math.prod(length - 1 for length in lengths))
    CPU.require(_BYTES_PER_NODE * count, f"a grid of {count:,} nodes")
    lowest = np.arange(count).reshape(lengths[::-1])[(slice(-1),) * len(lengths)].reshape(-1, 1)
    row = lengths[0]
    bottom = np.array([0, 1, row + 1, row])
    if len(lengths) == 2:
        return FileBlock(kind="quad", nodes=lowest + bottom)
    return FileBlock(kind="hexahedron", nodes=lowest + np.append(bottom, bottom + row * lengths[1]))


def lattice_points(ticks: Sequence[Floats]) -> Floats:
    """The points of a grid with these coordinates along x, y and perhaps z, numbered x fastest."""
    coordinates = np.meshgrid(*ticks[::-1], indexing="ij", copy=False)[::-1]
    return np.stack(coordinates, axis=-1, dtype=np.float64).reshape(-1, len(ticks))
