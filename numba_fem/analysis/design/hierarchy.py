"""Multigrid for a grid whose moduli live on the device, and change from one solve to the next.

The first coarse levels are grids too, with the mean moduli of their cells. For filtered densities they serve as well
as Galerkin products, and they need no matrix to be formed or stored.
"""

import math
from typing import Any

import numpy as np

from numba_fem.analysis.method import lattice_of
from numba_fem.analysis.system import DOUBLE
from numba_fem.assembly.unstored import Voxel
from numba_fem.elements.derived import Derived
from numba_fem.linalg.constrained import clear_at
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.coarsest import dense_limit
from numba_fem.linalg.multigrid.cycle import Hierarchy, Level, with_repeats
from numba_fem.linalg.multigrid.geometric import StoredLevels, lattice_level
from numba_fem.linalg.multigrid.lattice import Triple, interpolation, position
from numba_fem.linalg.tiling import Tile
from numba_fem.linalg.vectors import copying
from numba_fem.mesh.box import Box
from numba_fem.mesh.grid import Grid
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach

_MOST_AVERAGED = 2  # levels
_FEWEST_AVERAGED_NODES = 2000


class Tier:
    """One grid's product, in float64 and in the cycle's precision. Write its moduli into `modulus`."""

    def __init__(self, device: Device, grid: Grid, material: Derived, held: Ints, dtype: np.dtype[Any]) -> None:
        box = Box(grid)
        varying = material.changed(modulus=np.ones(box.cell_count))
        self.device = device
        self.grid = grid
        self.material = material
        self.held = device.upload(held)
        self.exact, self.rounded = (Voxel(device, real, box, varying) for real in (DOUBLE, dtype))
        self.modulus = self.exact.bricks[0].moduli.modulus
        self.jacobi = Jacobi(device, device.empty(self.exact.shape[0], dtype))
        self._round = copying(device, self.modulus, self.rounded.bricks[0].moduli.modulus)

    def refresh(self) -> None:
        self._round()
        diagonal = self.rounded.device_diagonal()
        clear_at(self.device, self.held, diagonal)
        self.jacobi.invert(diagonal)


class _Averaged:
    """The tier below another. Along an odd number of cells, it reaches one empty cell further."""

    def __init__(self, fine: Tier, steps: Ints) -> None:
        device = fine.device
        grid = fine.grid
        width = fine.exact.components
        shape = -(-np.array(grid.shape) // steps)
        size = tuple((shape * steps * grid.spacing).tolist())
        coarse, padded = (Grid(tuple(cells.tolist()), size, grid.origin) for cells in (shape, shape * steps))
        planes = [step * np.arange(count) for step, count in zip(steps, coarse.node_shape, strict=True)]
        self.axes = interpolation(device, lattice_of(padded), planes, Tile.of(0, grid.node_shape))
        material = fine.material.changed(modulus=1.0, ratio=np.mean(fine.material.ratio))
        held = _held_around(device.download(fine.held), grid, coarse, steps, width)
        self.tier = Tier(device, coarse, material, held, fine.jacobi.dtype)
        factor = material.brick_scaling(coarse.spacing).factor / material.brick_scaling(grid.spacing).factor
        shapes = grid.shape, tuple(steps.tolist()), coarse.shape
        moduli = fine.modulus, self.tier.modulus
        self._average = device.bind(_mean, math.prod(coarse.shape), *shapes, np.float64(factor / steps.prod()), *moduli)

    def refresh(self) -> None:
        self._average()
        self.tier.refresh()


class ChangingLevels:
    def __init__(self, fine: Tier) -> None:
        self._tiers = [fine]
        self._averaged = list[_Averaged]()
        self._first_levels = list[Level]()
        while True:
            last = self._tiers[-1]
            lattice = lattice_of(self._tiers[-1].grid)
            coarser = lattice.kept_planes()
            kept = coarser or list(map(np.arange, lattice.shape))  # cells too flat to coarsen are stored as they are
            coarse = lattice.keeping(kept)
            if not coarser or len(self._averaged) == _MOST_AVERAGED or coarse.nodes < _FEWEST_AVERAGED_NODES:
                break
            self._averaged.append(_Averaged(last, 1 + np.less(coarse.shape, lattice.shape)))
            self._tiers.append(self._averaged[-1].tier)
        self._axes = [*(averaged.axes for averaged in self._averaged), interpolation(fine.device, lattice, kept)]
        self._rows = last.exact.coarse_rows(1.0, last.held, coarse, self._axes[-1])
        limit = dense_limit(fine.jacobi.size)
        self._stored = StoredLevels(fine.device, coarse, fine.exact.components, fine.jacobi.dtype, limit)

    def refresh(self) -> Hierarchy:
        """For the moduli that the fine tier has now. Only algebraic levels and the last one are made anew."""
        self._tiers[0].refresh()
        for averaged in self._averaged:
            averaged.refresh()
        for level in self._first_levels:
            level.smoother.refit()
        self._first_levels = self._first_levels or [
            lattice_level(tier.rounded.program, tier.jacobi, axes, tier.exact.components, "matrix-free")
            for tier, axes in zip(self._tiers, self._axes, strict=True)
        ]
        below, dense = self._stored.filled(self._rows, [])
        return with_repeats(self._first_levels + below, first=1), dense


def _held_around(held: Ints, fine: Grid, coarse: Grid, steps: Ints, width: int) -> Ints:
    """The coarse unknowns that have weight at a held one."""
    nodes, components = np.divmod(held, width)
    places = np.column_stack(np.unravel_index(nodes, fine.node_shape, order="F"))
    corners = ((places + (steps - 1) * corner) // steps for corner in np.ndindex(2, 2, 2))
    around = np.array([np.ravel_multi_index(tuple(corner.T), coarse.node_shape, order="F") for corner in corners])
    return distinct(np.ravel(around * width + components))


@ForEach
def _mean(cell: int, fine: Triple, steps: Triple, coarse: Triple, factor: float, moduli: Array, out: Array) -> None:
    x, y, z = position(cell, coarse[0], coarse[1])
    total = 0.0
    for k in range(z * steps[2], min((z + 1) * steps[2], fine[2])):
        for j in range(y * steps[1], min((y + 1) * steps[1], fine[1])):
            for i in range(x * steps[0], min((x + 1) * steps[0], fine[0])):
                total += moduli[np.uint64(i + fine[0] * (j + fine[1] * k))]
    out[np.uint64(cell)] = factor * total
