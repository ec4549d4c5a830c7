"""Galerkin levels on a lattice. Where it is too flat to coarsen further, smoothed aggregation takes over."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid import stencil
from numba_fem.linalg.multigrid.algebraic import Plan, algebraic_levels
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level
from numba_fem.linalg.multigrid.lattice import Axes, Lattice, interpolation, transfers
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.lang.jit import Array

# Gives the float64 blocks in the rows of a range of a lattice's layers.
Rows = Callable[[tuple[int, int]], Array]

DEGREE = 2
_SLAB_NODES = 1 << 19  # the second level in float64 would double the memory of a solve, so it passes in slabs


def geometric_levels(
    operator: Program,
    jacobi: Jacobi,
    lattice: Lattice,
    second_level: Callable[[Lattice, Axes], Rows],
    dense_limit: int,
    plans: list[Plan],
) -> Hierarchy:
    """`operator` is matrix-free, on a lattice that can be coarsened. `second_level` knows its Galerkin product."""
    device = jacobi.device
    dtype = jacobi.dtype
    width = jacobi.size // lattice.nodes
    kept = lattice.kept_planes()
    assert kept is not None
    coarse = lattice.keeping(kept)
    axes = interpolation(device, lattice, kept)
    first = lattice_level(operator, jacobi, axes, width, f"{lattice}, matrix-free")
    below, last = StoredLevels(device, coarse, width, dtype, dense_limit).filled(second_level(coarse, axes), plans)
    return [first, *below], last


class StoredLevels:
    """From a lattice down. Filled again, those on lattices stay the same objects, and take the new values."""

    def __init__(self, device: Device, lattice: Lattice, width: int, dtype: np.dtype[Any], dense_limit: int) -> None:
        self._device = device
        self._width = width
        self._dtype = dtype
        self._dense_limit = dense_limit
        self._steps: list[tuple[Lattice, Lattice, Axes, Array]] = []
        self._built: list[tuple[BlockMatrix, Level]] = []
        while lattice.nodes * width > dense_limit and (kept := lattice.kept_planes()):
            self._steps.append((lattice, lattice.keeping(kept), interpolation(device, lattice, kept), kept[2]))
            lattice = self._steps[-1][1]
        self._last = lattice

    def filled(self, rows: Rows, plans: list[Plan]) -> Hierarchy:
        device = self._device
        width = self._width
        dtype = self._dtype
        last = self._last
        for depth, step in enumerate(self._steps):
            if depth < len(self._built):
                matrix, level = self._built[depth]
                _, rows = round_and_coarsen(device, rows, *step, width, dtype, matrix)
                level.smoother.jacobi.invert(matrix.diagonal())
                level.smoother.refit()
            else:
                matrix, rows = round_and_coarsen(device, rows, *step, width, dtype)
                jacobi = Jacobi.from_diagonal(device, matrix.diagonal(), dtype)
                level = lattice_level(matrix.program(), jacobi, step[2], width, f"{step[0]}, stored")
                self._built.append((matrix, level))
        matrix = stencil_matrix(device, last, rows((0, last.shape[2])), width)
        points = device.upload(last.points())
        below, dense = algebraic_levels(matrix, points, dtype, self._dense_limit, plans)
        return [level for _, level in self._built] + below, dense


def lattice_level(operator: Program, jacobi: Jacobi, axes: Axes, width: int, description: str) -> Level:
    restrict, prolong = transfers(jacobi.device, axes, width, jacobi.inverse)
    return Level(Smoother(operator, jacobi, DEGREE), restrict, prolong, description)


def stencil_matrix(device: Device, lattice: Lattice, values: Array, width: int) -> BlockMatrix:
    return BlockMatrix(device, stencil.stencil_pattern(device, lattice), values, width, width, lattice.nodes)


def rows_in(values: Array, lattice: Lattice, width: int) -> Rows:
    return lambda layers: values[slice(*(stencil.blocks_before(lattice, layer) * width**2 for layer in layers))]


def round_and_coarsen(
    device: Device,
    rows: Rows,
    fine: Lattice,
    coarse: Lattice,
    axes: Axes,
    kept: Array,
    width: int,
    dtype: np.dtype[Any],
    out: BlockMatrix | None = None,
) -> tuple[BlockMatrix, Rows]:
    """The fine matrix in `dtype` or in `out`, and the coarse one's rows. `kept` is `axes[2].kept` on the host."""
    layers = fine.shape[2]
    coarse_layers = coarse.shape[2]
    rounded = out.values if out else device.empty(stencil.blocks_before(fine, layers) * width**2, dtype)
    exact = device.empty(stencil.blocks_before(coarse, coarse_layers) * width**2, np.float64)
    step = max(_SLAB_NODES * coarse_layers // fine.nodes, 1)
    kept = np.clip(kept, -1, layers)
    for low in range(0, coarse_layers, step):
        high = min(low + step, coarse_layers)
        first = min(int(kept[low - 1]) + 1, layers) if low else 0
        needed = first, max(int(kept[high]), first) if high < coarse_layers else layers
        window = rows(needed), stencil.blocks_before(fine, first)
        copying(device, window[0], rows_in(rounded, fine, width)(needed))()
        stencil.coarsen(device, axes, coarse, (low, high), window, width, exact)
    del window  # before the pattern is allocated
    return out or stencil_matrix(device, fine, rounded, width), rows_in(exact, coarse, width)
