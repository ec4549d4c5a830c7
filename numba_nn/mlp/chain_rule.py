"""The chain rule for a batch: a network's steps as linear maps between derivatives, in forward or reverse mode.

A derivative is a matrix with a row per sample and pass. Until a map depends on the sample, one row per pass serves all.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_nn.mlp import entrywise, norms
from numba_nn.mlp.network import Network
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, absent, uploaded

_Node = tuple[str, int]  # a step's normalised input n, its pre-activation z or the value h, and the number of that


class Linearisation(NamedTuple):
    """What the forward pass keeps of a step."""

    slopes: Matrix  # activation'(z), or for softmax and its logarithm the probabilities
    statistics: tuple[Matrix, Matrix] | None  # of a norm: n and 1 / sigma


class _LinearMap(NamedTuple):
    """It adds its image of the derivative at `start` to that at `end`."""

    kind: Literal["identity", "dense", "scale", "norm", "activation"]
    step: int
    start: _Node
    end: _Node


class ChainRule:
    """Builds the launches for the Jacobian of the last pre-activation. `scratch(slot, rows, columns)` gives room."""

    def __init__(
        self, device: Device, network: Network, weights: list[Matrix], scratch: Callable[..., Matrix], tf32: bool
    ) -> None:
        self._device = device
        self._network = network
        self._weights = weights
        self._scratch = scratch
        self._tf32 = tf32
        self._real = weights[0].values.dtype
        self._transposes: dict[int | None, Matrix] = {}
        inputs, *_, outputs = network.widths
        self.is_reverse = outputs <= inputs
        self.passes = min(inputs, outputs)
        self._maps = list(_linear_maps(network))[:-1]
        if self.is_reverse:
            self._maps = [each._replace(start=each.end, end=each.start) for each in reversed(self._maps)]

    def product(self, launches: list[Launch], linearisations: list[Linearisation]) -> Matrix:
        """Appends the launches. A pass is a row of the Jacobian in reverse mode, and otherwise a column."""
        last_use = {each.start: place for place, each in enumerate(self._maps)}
        derivatives: dict[_Node, Matrix | None] = {self._maps[0].start: None}  # None is the identity
        slots = {self._maps[0].start: 0}
        for place, each in enumerate(self._maps):
            taken = set(slots.values())
            free = (slot for slot in itertools.count() if slot not in taken)
            image, slot = derivatives[each.start], slots[each.start]
            if each.kind != "identity":
                slot = next(free)
                image = self._image(launches, each, image, linearisations[each.step], partial(self._scratch, slot))
            if each.end in derivatives:
                slot = next(free)
                image = self._sum(launches, derivatives[each.end], image, partial(self._scratch, slot))
            derivatives[each.end], slots[each.end] = image, slot
            if last_use[each.start] == place:
                del derivatives[each.start], slots[each.start]
        return derivatives[self._maps[-1].end] or self._transposed(None)

    def _image(
        self,
        launches: list[Launch],
        linear_map: _LinearMap,
        derivative: Matrix | None,
        kept: Linearisation,
        room: Callable[[int, int], Matrix],
    ) -> Matrix:
        device = self._device
        kind, index, *_ = linear_map
        weight = self._weights[index]
        if kind == "dense" and derivative is None:
            return weight if self.is_reverse else self._transposed(index)

        given = derivative or self._transposed(None)
        if kind == "dense":
            factor = self._transposed(index) if self.is_reverse else weight
            out = room(given.rows, factor.rows)
            launches.append(linear_launch(device, given, factor, absent(factor), out, "identity", self._tf32))
            return out
        out = room(given.rows if kind == "scale" else kept.slopes.rows * self.passes, given.columns)
        if kind == "norm" and kept.statistics:
            launches.append(norms.derivative_launch(device, self._network.steps[index], *kept.statistics, given, out))
        else:
            launches.append(entrywise.launch(device, given, out, factors=weight if kind == "scale" else kept.slopes))
        return out

    def _sum(
        self, launches: list[Launch], a: Matrix | None, b: Matrix | None, room: Callable[[int, int], Matrix]
    ) -> Matrix:
        a = a or self._transposed(None)
        b = b or self._transposed(None)
        out = room(max(a.rows, b.rows), a.columns)
        launches.append(entrywise.launch(self._device, a, out, addend=b))
        return out

    def _transposed(self, index: int | None) -> Matrix:
        """Returns the transpose of a step's weight on the device, or for None the identity of the passes."""
        if index not in self._transposes:
            matrix = np.eye(self.passes) if index is None else self._network.steps[index].weight.T
            self._transposes[index] = uploaded(self._device, np.ascontiguousarray(matrix, self._real))
            self._device.synchronize()  # a caller's stream does not wait for the copy
        return self._transposes[index]


def _linear_maps(network: Network) -> Iterator[_LinearMap]:
    """Yields the maps of forward mode, in order."""
    for index, step in enumerate(network.steps):
        source = "h", step.source
        z = "z", index
        if step.norm:
            yield _LinearMap(kind="norm", step=index, start=source, end=("n", index))
            source = "n", index
        if step.is_dense:
            yield _LinearMap(kind="dense", step=index, start=source, end=z)
        else:
            yield _LinearMap(kind="identity" if (step.weight == 1).all() else "scale", step=index, start=source, end=z)
        if step.skip is not None:
            yield _LinearMap(kind="identity", step=index, start=("h", step.skip), end=z)
        is_linear = step.activation == "identity"
        yield _LinearMap(kind="identity" if is_linear else "activation", step=index, start=z, end=("h", index + 1))
