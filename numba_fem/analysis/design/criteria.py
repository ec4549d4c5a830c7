"""The optimality-criteria update (Bendsoe and Sigmund, 2003).

x <- x ((-dc/dx) / (lambda dV/dx))^power, within a move limit. The multiplier lambda is found so that the volume V of
the densities meets its target.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from numba_fem.analysis.design.filtering import Densities, Filter
from numba_fem.analysis.design.options import Options
from numba_fem.analysis.design.regions import FREE
from numba_fem.analysis.design.responses import DesignResponse
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach

_MOVE = 0.2  # the most that a variable changes in a step
_WIDEST = 100  # the search for the logarithm of the multiplier; beyond it, every variable is at a bound
_SEED = 1e-9  # from which an empty cell can grow again


class Criteria:
    """Makes each design from the one before, for an objective that any material improves, and the options' volume."""

    def __init__(self, filtering: Filter, options: Options) -> None:
        assert options.volume is not None
        self._device = filtering.device
        self._filter = filtering
        self._options = options
        self._volume = options.volume
        self._space = filtering.space
        self._log_factor = 0.0

    def scaled(self, variables: Array, sharpness: float) -> Densities:
        """The design whose free variables are these, times the one factor that gives the volume."""
        density = self._space.empty()
        found = self._search(variables, variables, 1.0, lambda new: self._filter.apply(new, sharpness, density))
        return self._filter.design(found, sharpness)

    def updated(self, old: Densities, responses: list[DesignResponse], sharpness: float) -> Densities:
        """The next design. `old` must be the last one made, and the first response its objective."""
        space = self._space
        slope = responses[0].slope
        growth = space.empty()
        by_volume = space.empty()
        self._filter.pull_back(slope, growth)
        self._filter.pull_back(self._filter.volumes, by_volume)
        factor = np.float64(1 / (space.inner(slope, old.density) or -1))  # which makes the growth about 1
        power = np.float64(self._options.power(sharpness))
        self._device.run(_choose_growth, space.size, old.variables, by_volume, factor, power, growth)

        if sharpness:
            found = self._search(
                old.variables, growth, _MOVE, lambda new: self._filter.apply(new, sharpness, by_volume)
            )
        else:  # the volume is linear in the variables, which saves filtering each trial
            rest = old.volume - space.inner(by_volume, old.variables)
            found = self._search(old.variables, growth, _MOVE, lambda new: rest + space.inner(by_volume, new))
        del growth
        return self._filter.design(found, sharpness, old.variables)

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
def _choose_growth(item: int, variables: Array, by_volume: Array, factor: float, power: float, growth: Array) -> None:
    cell = np.uint64(item)
    ratio = max(factor * growth[cell] / by_volume[cell], 0.0) if by_volume[cell] > 0 else 0.0
    growth[cell] = max(variables[cell], _SEED) * ratio**power


@ForEach
def _move(item: int, kinds: Array, old: Array, growth: Array, factor: float, move: float, new: Array) -> None:
    cell = np.uint64(item)
    value = min(max(factor * growth[cell], old[cell] - move), old[cell] + move, 1.0)
    new[cell] = (value if value > 1e-30 else 0.0) if kinds[cell] == FREE else old[cell]  # subnormals stall a CPU
