"""The derivatives by a network's weights of its slope c . dN/dx, summed over samples (x, c).

A stress depends on an energy's slope alone, so that is what training through a solve needs. A sweep forwards carries
each unit's value h and its slope h' along c. A sweep backwards then carries the derivatives by z and z', where

    z = W h + b,    z' = W h',        and the next layer has        h = f(z),    h' = f'(z) z'.
"""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import total, vec
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import inputs
from numba_nn.mlp.jets import packed, slopes_at
from numba_nn.mlp.network import Network
from numba_nn.mlp.recorded_activations import recorded_activation

_SAMPLES_AT_ONCE = 1 << 15
_PARTS_ON_GPU = 64  # of a sum over samples


class _DenseLayer(NamedTuple):
    """Arrays of units are [unit, sample, 2]."""

    weights: Array  # W by rows, and then b
    inputs: int
    width: int
    before: Array  # h and h' of its input
    values: Array  # its own
    rates: Array  # the derivatives by z and z': at first of its own h', and after the sweep back of the result


class TrainableNetwork:
    """A chain of dense layers with one output. Its weights are flat: each layer's W by rows, and then its b."""

    def __init__(self, device: Device, network: Network) -> None:
        self._device = device
        self._network = network
        self._ends = np.cumsum([0, *(step.weight.size + step.bias.size for step in network.steps)]).tolist()
        self._weights = device.empty(self._ends[-1], np.float64)

        numbers = np.arange(1.0, self._ends[-1] + 1)
        numbered = [
            replace(
                step,
                weight=numbers[start : start + step.weight.size].reshape(step.weight.shape),
                bias=numbers[start + step.weight.size : end],
            )
            for step, start, end in zip(network.steps, self._ends, self._ends[1:], strict=False)
        ]
        self._numbers_in_row = packed(Network(tuple(numbered)))[0].astype(np.int64)  # 0 where it is padded

    def row(self, weights: Floats) -> Floats:
        """As a law that calls the network reads them."""
        return np.append(0.0, weights)[self._numbers_in_row]

    def slopes(self, weights: Floats, samples: Floats) -> Floats:
        """c . dN/dx for each row (x, c) of a few samples on the host."""
        self._device.overwrite(self._weights, weights)
        last = self._swept_forwards(self._device.upload(samples), len(samples))[-1]
        return self._device.download(last.values)[1::2]

    def derivatives(self, weights: Floats, samples: Array) -> Floats:
        """`samples` is on the device. The sums have a fixed order."""
        device = self._device
        device.overwrite(self._weights, weights)
        parts = device.pick(cpu=1, gpu=_PARTS_ON_GPU)
        sums = device.zeros(self._weights.size * parts, np.float64)
        row = 2 * self._network.widths[0]
        for first in range(0, samples.size, row * _SAMPLES_AT_ONCE):
            some = samples[first : min(first + row * _SAMPLES_AT_ONCE, samples.size)]
            count = some.size // row
            layers = self._swept_forwards(some, count)
            for earlier, later in reversed(list(pairwise(layers))):
                device.run(_sweep_back, later.inputs * count, count, later, earlier.rates)
            for layer, start, end in zip(layers, self._ends, self._ends[1:], strict=False):
                own = sums[start * parts : end * parts]
                device.run(_add_weight_derivative, own.size, count, parts, layer, own)
        return np.asarray(device.download(sums).reshape(-1, parts).sum(axis=1))

    def _swept_forwards(self, samples: Array, count: int) -> list[_DenseLayer]:
        device = self._device
        before = device.empty(samples.size, np.float64)
        device.run(_take_sample, samples.size // 2, count, self._network.widths[0], samples, before)
        layers = []
        for step, start, end in zip(self._network.steps, self._ends, self._ends[1:], strict=False):
            width, sources = step.weight.shape
            layer = _DenseLayer(
                weights=self._weights[start:end],
                inputs=sources,
                width=width,
                before=before,
                values=device.empty(2 * width * count, np.float64),
                rates=device.empty(2 * width * count, np.float64),
            )
            device.run(_sweeping_forwards(step.activation), width * count, count, layer)
            layers.append(layer)
            before = layer.values
        return layers


@ForEach
def _take_sample(item: int, count: int, width: int, samples: Array, out: Array) -> None:
    k, sample = wide_divide(item, count)
    first = 2 * width * sample + k
    store(out, item, vec(samples[first], samples[first + width]))


@cache
def _sweeping_forwards(activation: str) -> ForEach:
    argument = inputs("z", 1)
    slopes_of = Listing([argument], [slopes_at(recorded_activation(activation), argument[0])]).formula()

    def sweep_forwards(item: int, count: int, layer: _DenseLayer) -> None:
        i, sample = wide_divide(item, count)
        z = vec(layer.weights[layer.width * layer.inputs + i], 0.0)
        for k in range(layer.inputs):
            z = z + load(layer.before, k * count + sample, 2) * layer.weights[i * layer.inputs + k]
        f = slopes_of(layer.weights, vec(z[0]))[0]
        store(layer.values, item, vec(f[0], f[1] * z[1]))
        store(layer.rates, item, vec(f[2] * z[1], f[1]))

    return ForEach(sweep_forwards)


@ForEach
def _sweep_back(item: int, count: int, later: _DenseLayer, rates: Array) -> None:
    """The `rates` are those of the layer before."""
    k, sample = wide_divide(item, count)
    by_h = vec(0.0, 0.0)
    for i in range(later.width):
        by_h = by_h + load(later.rates, i * count + sample, 2) * later.weights[i * later.inputs + k]
    own = load(rates, item, 2)
    store(rates, item, vec(by_h[0] * own[1] + by_h[1] * own[0], by_h[1] * own[1]))


@ForEach
def _add_weight_derivative(item: int, count: int, parts: int, layer: _DenseLayer, sums: Array) -> None:
    """An item takes one weight or bias, and every `parts`th sample."""
    entry, first = wide_divide(item, parts)
    i, k = wide_divide(entry, layer.inputs)
    derivative = 0.0
    if i < layer.width:
        for sample in range(first, count, parts):
            derivative += total(load(layer.rates, i * count + sample, 2) * load(layer.before, k * count + sample, 2))
    else:
        for sample in range(first, count, parts):
            derivative += layer.rates[2 * ((entry - layer.width * layer.inputs) * count + sample)]
    sums[item] += derivative
