"""The V-cycle, as a preconditioner for CG.

It stays symmetric and positive definite however its level operators are rounded, so they may be float32. The chain of
Galerkin products that leads to the dense inverse must be float64: rounding there would swamp the softest modes.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Late


class Level(NamedTuple):
    """A level and the way down from it."""

    smoother: Smoother
    restrict: Launch  # of (fine, coarse)
    prolong: Launch  # of (coarse, fine), which it adds to
    description: str


Hierarchy = tuple[list[Level], DenseInverse]


class Cycle:
    """Works in `dtype`, on vectors of type `outer`. They must be zero where an unknown is held or in no cell."""

    def __init__(
        self, device: Device, levels: list[Level], last: DenseInverse, dtype: np.dtype[Any], outer: np.dtype[Any]
    ) -> None:
        self._levels, self._last = levels, last
        sizes = [level.smoother.jacobi.size for level in levels] + [last.size]
        self._vectors = [[device.empty(size, dtype) for _ in range(3)] for size in sizes]
        self._residuals = [
            device.bind(_residual, b.size, level.smoother.jacobi.inverse, b, work)
            for level, (b, work, _) in zip(levels, self._vectors, strict=False)
        ]
        (b, _, x), vector = self._vectors[0], Late(sizes[0], outer)
        self._enter, self._leave = copying(device, vector, Late(b.size, dtype)), copying(device, x, vector)

    def apply(self, x: Array, out: Array) -> None:
        self._enter((x, self._vectors[0][0]))
        self._descend(0)
        self._leave((out,))

    def _descend(self, depth: int) -> None:
        b, work, x = self._vectors[depth]
        if depth == len(self._levels):
            self._last.apply(b, x)
            return
        (smoother, restrict, prolong, _), (coarse_b, _, coarse_x) = self._levels[depth], self._vectors[depth + 1]
        smoother.start(b, work, x)
        smoother.operator(x, work)
        self._residuals[depth]()
        restrict((work, coarse_b))
        self._descend(depth + 1)
        prolong((coarse_x, x))
        smoother.improve(b, work, x)

    def table(self) -> list[str]:
        """A line a level."""
        descriptions = [level.description for level in self._levels] + ["dense inverse"]
        sizes = [level.smoother.unknowns for level in self._levels] + [self._last.size]
        width = len(f"{sizes[0]:,}")
        return [
            f"level {depth}: {size:>{width},} unknowns, {description}"
            for depth, (size, description) in enumerate(zip(sizes, descriptions, strict=True))
            if size
        ]


@ForEach
def _residual(item: int, inverse: Array, b: Array, applied: Array) -> None:
    """A matrix-free operator gives forces at held unknowns too, which must not reach the next level."""
    index = np.uint64(item)
    is_free = inverse.size > b.size or inverse[index] != 0
    applied[index] = b[index] - applied[index] if is_free else b.dtype.type(0)
