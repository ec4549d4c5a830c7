"""Finding the sides under many lists of faces, with one pass over the mesh for all of them."""

import numpy as np

from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import Faces, mask_of, matching, sides_within
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Ints


class SideLookup:
    """The candidate sides of a mesh, sorted by their lowest node."""

    def __init__(self, cells: TypedCells, node_count: int, corners: Ints) -> None:
        """`corners` has the corners of every face that will be asked for."""
        self._sides = sides_within(cells, mask_of(corners, node_count))
        lowest = self._sides.corners.min(axis=1).astype(np.int64)
        self._order = np.argsort(lowest)
        self._lowest = lowest[self._order]

    def matching(self, listed: Ints) -> tuple[Faces, Ints]:
        """The side under each distinct face in `listed`, and the rows that have none. See `faces.matching`."""
        near = self._order[places_among(self._lowest, listed[:, :4].min(axis=1))]
        return matching(self._sides[np.sort(near)], listed)


def places_among(rising: Ints, wanted: Ints) -> Ints:
    """The positions of the entries of `rising` that are in `wanted`. The time hardly depends on the others."""
    wanted = distinct(wanted)
    starts = np.searchsorted(rising, wanted)
    counts = np.searchsorted(rising, wanted, "right") - starts
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
