"""The optimality-criteria update (Bendsoe and Sigmund, 2003).

x <- x ((-dc/dx) / (lambda dV/dx))^power, within a move limit. The multiplier lambda is found so that the volume V of
the densities meets its target.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.design.filtering import FREE, Filter
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import atomic_max
from numba_fem.runtime.lang.jit import Array, int64
from numba_fem.runtime.lang.kernel import ForEach

_WIDEST = 100  # the search for the logarithm of the multiplier; beyond it, every variable is at a bound
_SEED = 1e-9  # from which an empty cell can grow again
_CHANGE_UNITS = 2.0**60  # a change is kept as an integer, whose maximum threads can take safely


class Densities(NamedTuple):
    """One design on the device. Its arrays are never written again."""

    variables: Array
    density: Array
    volume: float
    change: float


class Criteria:
    """Makes each design from the one before. `volume` is the target mean density over the `cells` of the mesh."""

    def __init__(self, device: Device, filtering: Filter, cells: int, volume: float) -> None:
        self._device = device
        self._filter = filtering
        self._cells = cells
        self._volume = volume
        self._space = space = VectorSpace(device, filtering.kinds.size, np.dtype(np.float64))
        self._growth = space.empty()
        self._by_volume = space.empty()
        self._log_factor = 0.0

    def given(self, variables: Array, sharpness: float, change: float = 0.0) -> Densities:
        """The design with exactly these variables."""
        density = self._space.empty()
        volume = self._volume_of(variables, sharpness, density)
        return Densities(variables=variables, density=density, volume=volume, change=change)

    def scaled(self, variables: Array, sharpness: float) -> Densities:
        """The design whose free variables are these, times the one factor that gives the volume."""
        density = self._space.empty()
        found = self._search(variables, variables, 1.0, lambda new: self._volume_of(new, sharpness, density))
        return self.given(found, sharpness)

    def updated(self, old: Densities, sensitivity: Array, sharpness: float, power: float, move: float) -> Densities:
        """The next design. `old` must be the last one made, and `sensitivity` is its -d log(compliance) / d density."""
        device = self._device
        space = self._space
        growth = self._growth
        by_volume = self._by_volume
        self._filter.pull_back(sensitivity, growth)
        self._filter.pull_back(self._filter.inside, by_volume)
        cells = np.float64(self._cells)
        device.run(_choose_growth, space.size, old.variables, by_volume, cells, np.float64(power), growth)

        if sharpness:
            found = self._search(old.variables, growth, move, lambda new: self._volume_of(new, sharpness, by_volume))
        else:  # the volume is linear in the variables, which saves filtering each trial
            rest = old.volume - space.inner(by_volume, old.variables) / self._cells
            found = self._search(
                old.variables, growth, move, lambda new: rest + space.inner(by_volume, new) / self._cells
            )
        largest = device.zeros(1, np.int64)
        device.run(_note_change, space.size, old.variables, found, largest)
        return self.given(found, sharpness, float(device.download(largest)[0] / _CHANGE_UNITS))

    def _volume_of(self, variables: Array, sharpness: float, density: Array) -> float:
        self._filter.apply(variables, sharpness, density)
        return self._space.inner(density, self._filter.inside) / self._cells

    def _search(self, old: Array, growth: Array, move: float, volume_of: Callable[[Array], float]) -> Array:
        new = self._space.empty()

        def fill(log_factor: float) -> Array:
            factor = np.float64(math.exp(log_factor))
            self._device.run(_move, new.size, self._filter.kinds, old, growth, factor, np.float64(move), new)
            return new

        self._log_factor = _root(cache(lambda log_factor: volume_of(fill(log_factor)) - self._volume), self._log_factor)
        return fill(self._log_factor)


def _root(excess: Callable[[float], float], guess: float) -> float:
    """The root of a non-decreasing function. If it has none, the end of the range where it is nearest to zero."""
    from scipy.optimize import brentq

    near = guess
    step = -0.02 if excess(guess) > 0 else 0.02
    while True:
        far = min(max(near + step, -_WIDEST), _WIDEST)
        if not excess(near) * excess(far) > 0:
            break
        if abs(far) == _WIDEST:
            return far
        near = far
        step = 4 * step
    # SciPy keeps the function in a reference cycle, which would hold each step's arrays until Python next collects.
    return float(brentq(lambda log_factor, function: function(log_factor), near, far, args=(excess,), xtol=1e-11))


@ForEach
def _choose_growth(item: int, variables: Array, by_volume: Array, cells: float, power: float, growth: Array) -> None:
    cell = np.uint64(item)
    ratio = cells * growth[cell] / by_volume[cell] if growth[cell] > 0 and by_volume[cell] > 0 else 0.0
    growth[cell] = max(variables[cell], _SEED) * ratio**power


@ForEach
def _move(item: int, kinds: Array, old: Array, growth: Array, factor: float, move: float, new: Array) -> None:
    cell = np.uint64(item)
    value = min(max(factor * growth[cell], old[cell] - move), old[cell] + move, 1.0)
    new[cell] = (value if value > 1e-30 else 0.0) if kinds[cell] == FREE else old[cell]  # subnormals stall a CPU


@ForEach
def _note_change(item: int, old: Array, new: Array, largest: Array) -> None:
    change = int64(abs(new[np.uint64(item)] - old[np.uint64(item)]) * _CHANGE_UNITS)
    if change > largest[0]:
        atomic_max(largest, 0, change)
