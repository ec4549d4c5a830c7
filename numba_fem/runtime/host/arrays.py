"""Names for NumPy arrays in annotations, and padding of plane vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]


def in_space(rows: Floats) -> Floats:
    """Points or vectors with three components. Those in a plane get a z of 0."""
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, 1)]) if rows.shape[-1] == 2 else rows
