"""From design variables x to densities: a density filter, then a Heaviside projection (Wang et al., 2011).

y_i = sum_j W_ij x_j / sum_j W_ij,  density = 1/2 + tanh(sharpness (y - 1/2)) / (2 tanh(sharpness / 2))
"""

import math
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.design.regions import FREE, OUTSIDE, SOLID, Kinds
from numba_fem.analysis.design.smoothing import Smoothing
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import atomic_max
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach


class Densities(NamedTuple):
    """One design on the device. Its arrays are never written again."""

    variables: Array
    density: Array
    volume: float
    change: float
    asymptotes: Array | None = None  # the state of `MovingAsymptotes`, if that has made it


class Filter:
    """The filter and the projection. Arrays have a float64 per cell of the design. Variables are 0 outside the mesh."""

    def __init__(self, device: Device, smoothing: Smoothing, kinds: Kinds, volumes: Floats) -> None:
        self.device = device
        self.space = space = VectorSpace(device, kinds.size, np.dtype(np.float64))
        self.kinds = device.upload(kinds)
        self.volumes = device.upload(volumes)
        self._smoothing = smoothing
        self._blurred = space.empty()
        self._sums = space.empty()
        self._work = device.upload((kinds != OUTSIDE).astype(np.float64))
        smoothing.apply(self._work, self._sums)
        self._sharpness = 0.0

    def design(self, variables: Array, sharpness: float, old: Array | None = None) -> Densities:
        """The design with exactly these variables, which were `old` a step ago."""
        change = 0.0
        if old is not None:
            self.device.run(_distance, old.size, old, variables, self._work)
            change = largest(self.device, self._work)
        density = self.space.empty()
        volume = self.apply(variables, sharpness, density)
        return Densities(variables=variables, density=density, volume=volume, change=change)

    def apply(self, variables: Array, sharpness: float, density: Array) -> float:
        """Writes the `density` for these variables, and returns its volume. A `sharpness` of 0 means no projection."""
        self._smoothing.apply(variables, self._blurred)
        self._sharpness = np.float64(sharpness)
        self.device.run(_project, density.size, self.kinds, self._blurred, self._sums, self._sharpness, density)
        return self.space.inner(density, self.volumes)

    def pull_back(self, by_density: Array, out: Array) -> None:
        """The chain rule: from a derivative by the densities of the last `apply` to that by the variables."""
        self.device.run(
            _slope, out.size, self.kinds, self._blurred, self._sums, self._sharpness, by_density, self._work
        )
        self._smoothing.apply_transpose(self._work, out)


@ForEach
def _project(item: int, kinds: Array, blurred: Array, sums: Array, sharpness: float, density: Array) -> None:
    cell = np.uint64(item)
    value = 1.0 if kinds[cell] == SOLID else 0.0
    if kinds[cell] == FREE:
        value = blurred[cell] / sums[cell]
        if sharpness:
            value = 0.5 + 0.5 * math.tanh(sharpness * (value - 0.5)) / math.tanh(0.5 * sharpness)
    density[cell] = min(max(value, 0.0), 1.0)


@ForEach
def _slope(item: int, kinds: Array, blurred: Array, sums: Array, sharpness: float, given: Array, out: Array) -> None:
    cell = np.uint64(item)
    slope = 0.0
    if kinds[cell] == FREE:
        slope = given[cell] / sums[cell]
        if sharpness:  # 1 - tanh^2 would round to zero
            decay = math.exp(-2 * sharpness * abs(blurred[cell] / sums[cell] - 0.5))
            slope *= 2 * sharpness * decay / ((1 + decay) * (1 + decay) * math.tanh(0.5 * sharpness))
    out[cell] = slope


@ForEach
def _distance(item: int, old: Array, new: Array, out: Array) -> None:
    out[np.uint64(item)] = abs(new[np.uint64(item)] - old[np.uint64(item)])


def largest(device: Device, values: Array) -> float:
    """Of float64 values that are not negative. Their bits have the same order, and threads can take those safely."""
    bits = device.zeros(1, np.int64)
    device.run(_note_largest, values.size, values.view(np.dtype(np.int64)), bits)
    return float(device.download(bits).view(np.float64)[0])


@ForEach
def _note_largest(item: int, values: Array, out: Array) -> None:
    if values[np.uint64(item)] > out[0]:
        atomic_max(out, 0, values[np.uint64(item)])
