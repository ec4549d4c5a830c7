"""The multigrid cycle, as a preconditioner for CG.

A V-cycle stays symmetric and positive definite however its level operators are rounded, so they may be float32. The
chain of Galerkin products that leads to the dense inverse must be float64: rounding there would swamp the softest
modes. A cycle that repeats levels takes far fewer iterations on thin struts, but has no such guarantee.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.linalg.cg import ConjugateGradients
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array, Real
from numba_fem.runtime.lang.kernel import ForEach, Placeholder


class Level(NamedTuple):
    """A level and the way down from it."""

    smoother: Smoother
    restrict: Launch  # of (fine, coarse)
    prolong: Launch  # of (coarse, fine), which it adds to
    description: str
    is_repeated: bool = False  # whether the level above visits it twice


Hierarchy = tuple[list[Level], DenseInverse]

# Of each of two corrections. Above 1, it speeds up what one visit hardly touches, such as the bending of thin struts.
# From 2 on, the cycle would not be positive definite.
_REPEAT_WEIGHT = 1.4
_DEEPEST_REPEATED, _FEWEST_REPEATED = 4, 2000  # a depth, and unknowns. Each repeat doubles the launches below it.


def with_repeats(levels: list[Level], first: int) -> list[Level]:
    """From the depth `first` on."""
    return [
        level._replace(is_repeated=first <= depth <= _DEEPEST_REPEATED and level.smoother.unknowns >= _FEWEST_REPEATED)
        for depth, level in enumerate(levels)
    ]


class Cycle:
    """Works in `dtype`, on vectors of type `outer`. They must be zero where an unknown is held or in no cell."""

    def __init__(
        self, device: Device, levels: list[Level], last: DenseInverse, dtype: np.dtype[Any], outer: np.dtype[Any]
    ) -> None:
        self._device = device
        self._dtype = dtype
        self._outer = outer
        self._vectors: list[list[Array]] = []
        self._bind(levels, last)

    def use(self, levels: list[Level], last: DenseInverse) -> bool:
        """Changes to other levels for the same unknowns. If True, what has captured the cycle must do so again."""
        if levels == self._levels and len(self._repeats) == sum(level.is_repeated for level in levels):
            self._last.take_values(last)
            return False
        self._bind(levels, last)
        return True

    def _bind(self, levels: list[Level], last: DenseInverse) -> None:
        device = self._device
        dtype = self._dtype
        outer = self._outer
        self._levels = levels
        self._last = last
        sizes = [level.smoother.jacobi.size for level in levels] + [last.size]
        kept = self._vectors[:1]
        self._vectors = kept + [[device.empty(size, dtype) for _ in range(3)] for size in sizes[len(kept) :]]
        self._repeats = {
            depth: _repeating(device, *self._vectors[depth]) for depth, level in enumerate(levels) if level.is_repeated
        }
        self._residuals = [
            device.bind(_residual, b.size, level.smoother.jacobi.inverse, b, work)
            for level, (b, work, _) in zip(levels, self._vectors, strict=False)
        ]
        b, _, x = self._vectors[0]
        vector = Placeholder(sizes[0], outer)
        self._enter = copying(device, vector, Placeholder(b.size, dtype))
        self._leave = copying(device, x, vector)

    def stop_repeating(self) -> bool:
        """Whether it did repeat a level. What has captured the cycle must do so again."""
        repeats = self._repeats
        self._repeats = {}
        return bool(repeats)

    def apply(self, x: Array, out: Array) -> None:
        self._enter((x, self._vectors[0][0]))
        self._descend(0)
        self._leave((out,))

    def _descend(self, depth: int) -> None:
        b, work, x = self._vectors[depth]
        if depth == len(self._levels):
            self._last.apply(b, x)
            return
        smoother, restrict, prolong, *_ = self._levels[depth]
        coarse_b, _, coarse_x = self._vectors[depth + 1]
        smoother.start(b, work, x)
        smoother.operator(x, work)
        self._residuals[depth]()
        restrict((work, coarse_b))
        self._correct(depth + 1)
        prolong((coarse_x, x))
        smoother.improve(b, work, x)

    def _correct(self, depth: int) -> None:
        self._descend(depth)
        if depth in self._repeats:
            _, work, x = self._vectors[depth]
            keep_first, add_first = self._repeats[depth]
            self._levels[depth].smoother.operator(x, work)
            keep_first()
            self._descend(depth)
            add_first()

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


def falling_back(cycle: Cycle, solver: ConjugateGradients) -> Callable[[], bool]:
    """For `Equations.fall_back`: from a cycle that repeats levels to the V-cycle."""

    def fall_back() -> bool:
        if did_repeat := cycle.stop_repeating():
            solver.capture()
        return did_repeat

    return fall_back


def _repeating(device: Device, b: Array, work: Array, x: Array) -> tuple[Launch, Launch]:
    first = device.empty(x.size, x.dtype)
    factor = x.dtype.type(_REPEAT_WEIGHT)
    return device.bind(_keep_first, x.size, factor, x, work, b, first), device.bind(
        _add_first, x.size, factor, first, x
    )


@ForEach
def _keep_first(item: int, weight: Real, x: Array, applied: Array, b: Array, first: Array) -> None:
    index = np.uint64(item)
    first[index] = x[index]
    b[index] -= weight * applied[index]


@ForEach
def _add_first(item: int, weight: Real, first: Array, x: Array) -> None:
    index = np.uint64(item)
    x[index] = weight * (first[index] + x[index])


@ForEach
def _residual(item: int, inverse: Array, b: Array, applied: Array) -> None:
    """A matrix-free operator gives forces at held unknowns too, which must not reach the next level."""
    index = np.uint64(item)
    is_free = inverse.size > b.size or inverse[index] != 0
    applied[index] = b[index] - applied[index] if is_free else b.dtype.type(0)
