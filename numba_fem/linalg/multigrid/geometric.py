"""Geometric multigrid on a lattice, with Galerkin coarse matrices P'A P and trilinear interpolation P.

Where a lattice is too flat to coarsen further, smoothed aggregation takes over.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.algebraic import CoarseningPlan, algebraic_levels
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, interpolation, transfers
from numba_fem.linalg.multigrid.nullspace import NearNullspace
from numba_fem.linalg.multigrid.shapes import Sites
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.multigrid.stencil_matrix import StencilMatrix
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array

# Takes a range of a lattice's layers, and returns the float64 blocks in the rows of their nodes.
Rows = Callable[[tuple[int, int]], Array]
# Takes the second lattice and the interpolation from it, and returns the rows of the first Galerkin product.
FirstGalerkinProduct = Callable[[Lattice, Axes], Rows]

SMOOTHER_DEGREE = 2


class LatticePair(NamedTuple):
    """A lattice, the next coarser one, and the interpolation between them."""

    fine: Lattice
    coarse: Lattice
    axes: Axes
    kept_layers: Ints  # `axes[2].kept`, on the host

    @classmethod
    def of(cls, device: Device, fine: Lattice, kept_planes: list[NDArray[np.int64]]) -> "LatticePair":
        axes = interpolation(device, fine, kept_planes)
        return cls(fine=fine, coarse=fine.keeping(kept_planes), axes=axes, kept_layers=kept_planes[2])


class StoredLevels:
    """The levels from `lattice` down. When filled again, those on lattices keep their arrays and launches."""

    def __init__(
        self, device: Device, lattice: Lattice, nullspace: NearNullspace, dtype: np.dtype[Any], dense_limit: int
    ) -> None:
        self._device = device
        self._nullspace = nullspace
        self._dtype = dtype
        self._dense_limit = dense_limit
        self._pairs: list[LatticePair] = []
        self._levels: list[Level] = []
        self._kept_inverse: DenseInverse | None = None
        while lattice.nodes * nullspace.block_size > dense_limit and (kept := lattice.kept_planes()):
            self._pairs.append(LatticePair.of(device, lattice, kept))
            lattice = self._pairs[-1].coarse
        self._last_lattice = lattice

    @property
    def has_algebraic_levels(self) -> bool:
        """Those are made anew by each `filled`."""
        return self._last_lattice.nodes * self._nullspace.block_size > self._dense_limit

    def filled(self, rows: Rows, plans: list[CoarseningPlan], slab_nodes: int, is_frequent: bool = False) -> Hierarchy:
        """The levels for the matrix that has these `rows`. If it `is_frequent`, the dense inverse is kept."""
        device = self._device
        width = self._nullspace.block_size
        dtype = self._dtype
        for depth, pair in enumerate(self._pairs):
            if depth < len(self._levels):
                level = self._levels[depth]
                matrix = level.matrix
                assert isinstance(matrix, StencilMatrix)
                rows = store_and_coarsen(rows, matrix, pair, slab_nodes)
                level.smoother.jacobi.invert(matrix.l1_diagonal())
            else:
                matrix = StencilMatrix(device, pair.fine, width, dtype)
                rows = store_and_coarsen(rows, matrix, pair, slab_nodes)
                jacobi = Jacobi.from_diagonal(device, matrix.l1_diagonal(), dtype)
                smoother = Smoother(matrix.program(), jacobi, SMOOTHER_DEGREE, bound=1.0)
                level = lattice_level(smoother, pair.axes, width, f"{pair.fine}, stored")
                self._levels.append(level._replace(matrix=matrix, coarse_lattice=pair.coarse))

        lattice = self._last_lattice
        last = block_csr(device, lattice, rows((0, lattice.shape[2])), width)
        if self._kept_inverse:
            self._kept_inverse.refill(last)
            return Hierarchy(levels=list(self._levels), coarsest=self._kept_inverse)
        sites = Sites.at(device, device.upload(lattice.points()))
        hierarchy = algebraic_levels(last, sites, self._nullspace, dtype, self._dense_limit, plans)
        if is_frequent and not self.has_algebraic_levels:
            self._kept_inverse = hierarchy.coarsest
        return hierarchy.below(self._levels)


def lattice_level(smoother: Smoother, axes: Axes, width: int, description: str) -> Level:
    restrict, prolong = transfers(smoother.jacobi.device, axes, width, smoother.jacobi.inverse)
    return Level(smoother=smoother, restrict=restrict, prolong=prolong, description=description)


def block_csr(device: Device, lattice: Lattice, values: Array, width: int) -> BlockMatrix:
    pattern = stencil.stencil_pattern(device, lattice)
    return BlockMatrix(device=device, pattern=pattern, values=values, height=width, width=width, columns=lattice.nodes)


def rows_in(values: Array, lattice: Lattice, width: int) -> Rows:
    """The rows of a stencil matrix that is stored in `values`."""

    def rows(layers: tuple[int, int]) -> Array:
        start, stop = (stencil.blocks_before(lattice, layer) * width**2 for layer in layers)
        return values[start:stop]

    return rows


def store_and_coarsen(rows: Rows, matrix: StencilMatrix, pair: LatticePair, slab_nodes: int) -> Rows:
    """Rounds the rows of A into `matrix`, and returns those of P'A P. A passes in slabs of layers."""
    device = matrix.device
    width = matrix.width
    fine = pair.fine
    coarse = pair.coarse
    layers = fine.shape[2]
    coarse_layers = coarse.shape[2]
    coarse_values = device.empty(stencil.blocks_before(coarse, coarse_layers) * width**2, np.float64)

    step = max(slab_nodes * coarse_layers // fine.nodes, 1)
    kept = np.clip(pair.kept_layers, -1, layers)
    for low in range(0, coarse_layers, step):
        high = min(low + step, coarse_layers)
        first = min(int(kept[low - 1]) + 1, layers) if low else 0
        stop = max(int(kept[high]), first) if high < coarse_layers else layers
        slab = rows((first, stop))
        matrix.set_rows((first, stop), slab)
        first_block = stencil.blocks_before(fine, first)
        stencil.coarsen(device, pair.axes, coarse, (low, high), (slab, first_block), width, coarse_values)
        del slab  # before the next one is allocated
    return rows_in(coarse_values, coarse, width)
