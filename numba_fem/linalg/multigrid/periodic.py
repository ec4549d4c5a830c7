"""Geometric multigrid on a lattice whose last plane along each axis is its first one again.

Every level keeps both planes, so its matrix is the Galerkin product of a free box, and `Links` join them around each
product. The matrices are singular, since a periodic field can translate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.constrained import Constrained, Links
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.listed_rows import ListedRows
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.geometric import DEGREE, Rows, round_and_coarsen, stencil_matrix
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, Triple, interpolation, position, transfers
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.operator import Product
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach


def periodic_links(shape: tuple[int, ...], width: int) -> Links:
    """For a lattice with so many nodes along each axis. Those on its last planes are the dependent ones."""
    from scipy import sparse

    def unknowns(places: NDArray[np.int64]) -> NDArray[np.int64]:
        nodes = np.ravel_multi_index(tuple(places), shape, order="F")
        return np.ravel(np.asarray(nodes)[:, None] * width + np.arange(width))

    last = np.array(shape)[:, None] - 1
    sides = []
    for axis in range(3):  # each leaves out the edges that an earlier one has
        counts = [1 if other == axis else count - (other < axis) for other, count in enumerate(shape)]
        sides.append(np.indices(counts[::-1]).reshape(3, -1)[::-1] + last * (np.arange(3) == axis)[:, None])
    places = np.hstack(sides)
    copies = unknowns(places)
    originals, columns = np.unique(unknowns(places % last), return_inverse=True)
    matrix = sparse.csr_array((np.ones(len(copies)), columns, np.arange(len(copies) + 1)))
    return Links(ListedRows(copies, originals, matrix), originals[:0])


class Wrapped(NamedTuple):
    """A level's periodic product, and the diagonal of that before it is folded."""

    operator: Constrained
    diagonal: Array


def periodic_levels(
    first: Wrapped, lattice: Lattice, second_level: Callable[[Lattice, Axes], Rows], dense_limit: int
) -> Hierarchy:
    """`first` is matrix-free, and `second_level` knows its Galerkin product."""
    device = first.operator.whole.device
    dtype = first.operator.whole.dtype
    width = first.operator.whole.components
    wrapped = first
    rows = None
    levels = list[Level]()

    def is_small(lattice: Lattice) -> bool:
        """Never down to a single cell, whose matrix would be rounding alone."""
        return lattice.nodes * width <= dense_limit or max(lattice.shape) <= 3

    while rows is None or not is_small(lattice):
        kept = (not is_small(lattice) and lattice.kept_planes(is_periodic=True)) or list(map(np.arange, lattice.shape))
        coarse = lattice.keeping(kept)
        axes = interpolation(device, lattice, kept)
        description = f"{lattice}, periodic, {'stored' if rows else 'matrix-free'}"
        if rows is None:
            rows = second_level(coarse, axes)
        else:
            matrix, rows = round_and_coarsen(device, rows, lattice, coarse, axes, kept[2], width, dtype)
            wrapped = _wrapped(matrix, lattice)
        levels.append(_level(wrapped, axes, _joining(device, coarse, width, dtype), description))
        lattice = coarse
    links = periodic_links(lattice.shape, width)
    matrix = links.reduced(stencil_matrix(device, lattice, rows((0, lattice.shape[2])), width))
    matrix.eliminate(device.upload(links.dependents.rows))
    return levels, DenseInverse(matrix, dtype, is_singular=True)


def _joining(device: Device, lattice: Lattice, width: int, dtype: np.dtype[Any], program: Any = None) -> Constrained:
    """With no `program`, it serves only to expand and to fold."""
    links = periodic_links(lattice.shape, width)
    whole = Product(device, dtype, lattice.nodes, width, program)
    return Constrained(whole, device.upload(links.dependents.rows), links)


def _wrapped(matrix: BlockMatrix, lattice: Lattice) -> Wrapped:
    device = matrix.device
    dtype = matrix.values.dtype
    diagonal = device.empty(matrix.shape[0], dtype)
    device.run(_own_entries, diagonal.size, lattice.shape, matrix.pattern, matrix.values, matrix.width, diagonal)
    return Wrapped(_joining(device, lattice, matrix.width, dtype, matrix.program()), diagonal)


def _level(wrapped: Wrapped, axes: Axes, coarse: Constrained, description: str) -> Level:
    operator, diagonal = wrapped
    whole = wrapped.operator.whole
    operator.restrict(diagonal)
    jacobi = Jacobi.from_diagonal(whole.device, diagonal, whole.dtype)
    restrict, prolong = transfers(whole.device, axes, whole.components, jacobi.inverse)

    def restrict_and_fold(late: tuple[Array, ...] = ()) -> None:
        restrict(late)
        coarse.restrict(late[1])

    def expand_and_prolong(late: tuple[Array, ...] = ()) -> None:
        coarse.expand(late[0])
        prolong(late)

    return Level(Smoother(operator.apply, jacobi, DEGREE), restrict_and_fold, expand_and_prolong, description)


@ForEach
def _own_entries(index: int, shape: Triple, pattern: Pattern, values: Array, width: int, out: Array) -> None:
    """Across an axis of one cell, a node's neighbour is the node itself."""
    row = index // width
    component = index % width
    total = 0.0
    i, j, k = position(row, shape[0], shape[1])
    for block in range(pattern.starts[row], pattern.starts[row + 1]):
        p, q, r = position(pattern.columns[block], shape[0], shape[1])
        if (p == i or shape[0] == 2) and (q == j or shape[1] == 2) and (r == k or shape[2] == 2):
            total += values[(block * width + component) * width + component]
    out[index] = total
