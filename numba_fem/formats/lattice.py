"""The points and cells of structured grids, which files give only by their shape."""

import math
from collections.abc import Sequence

import numpy as np

from numba_fem.formats.counts import require_numberable
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_BYTES_PER_NODE = 400  # at the peak of reading


def lattice_cells(node_shape: Sequence[int]) -> Ints:
    """The hexahedra of a grid, numbered x fastest. Call this first: it refuses a grid that is flat or too large."""
    if len(node_shape) != 3 or min(node_shape) < 2:
        raise InputError(f"it has no solid cells: its grid has {' x '.join(map(str, node_shape))} nodes")
    count = math.prod(node_shape)
    require_numberable(count, math.prod(length - 1 for length in node_shape))
    CPU.require(_BYTES_PER_NODE * count, f"a grid of {count:,} nodes")
    lowest = np.arange(count).reshape(node_shape[::-1])[:-1, :-1, :-1]
    row = node_shape[0]
    layer = row * node_shape[1]
    bottom = np.array([0, 1, row + 1, row])
    return lowest.reshape(-1, 1) + np.append(bottom, bottom + layer)


def lattice_points(ticks: Sequence[Floats]) -> Floats:
    """The points of a grid with these coordinates along x, y and z, numbered x fastest."""
    z, y, x = np.meshgrid(*ticks[::-1], indexing="ij", copy=False)
    return np.stack([x, y, z], axis=-1, dtype=np.float64).reshape(-1, 3)
