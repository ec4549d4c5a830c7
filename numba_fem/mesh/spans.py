"""The size of a mesh's cells, so that distances can be counted in cells."""

import numpy as np

from numba_fem.elements.cell_types import HEX8
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats

_SAMPLED_CELLS = 2048


def typical_spans(mesh: Mesh) -> Floats:
    """About how far a cell reaches along each axis."""
    sample = mesh.coordinates(mesh.corner_nodes(np.arange(0, mesh.cell_count, -(-mesh.cell_count // _SAMPLED_CELLS))))
    neighbours = [1, 3, 4] if mesh.types == (HEX8,) else slice(None)
    spans = np.abs(sample[:, neighbours] - sample[:, :1]).max(axis=1).mean(axis=0)
    extent = np.ptp(mesh.bounds, axis=0)
    return np.maximum(spans, 1e-9 * np.where(extent > 0, extent, 1))  # plane cells have no extent along z
