"""How thick each cell of a sheet in plane stress has become, for a pressure on its edge."""

from functools import cache

from numba_fem.assembly.nonlinear.arrays import Batch, NonlinearElement
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import joined, unit, vec

THINNING = 28  # reals in a cell's row: the mean of H_zz, and its derivative by the three components of up to nine nodes


@cache
def mean_thinning(element: NonlinearElement) -> ForEach:
    """The derivative leaves out the incompatible modes, whose strain has no mean."""
    nodal_entries = 3 * element.nodes
    entries = 3 * element.functions

    def find_thinning(place: int, batch: Batch, cells: Array, thinning: Array) -> None:
        """`cells` has the place of each of the block's cells in the whole solid."""
        mean = 0.0
        by_nodes = unit(0.0, nodal_entries, -1)
        for point in range(place * batch.points, (place + 1) * batch.points):
            dNdX = load(tail(batch.gradients, point * entries), 0, nodal_entries)
            mean += batch.H[9 * point + 8]
            by_nodes = by_nodes + product(dNdX, transposed(load(batch.thinning_rates, point, 9), 3), 3)
        row = tail(thinning, THINNING * int64(cells[batch.cells[place]]))
        store(row, 0, joined(vec(mean), by_nodes) / batch.points)

    return ForEach(find_thinning)
