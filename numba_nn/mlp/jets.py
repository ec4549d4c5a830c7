"""A network's output with its derivatives by a few inputs, for one sample, in float64 and in one thread.

Each unit carries a jet: its value, its first derivatives and, if they are needed, the second ones. The weights are in
a law's row, so the code depends only on the widths and the activations.

A GPU's threads have little room for jets. So a few units at a time gather theirs in registers, the last hidden layer
goes straight into the output, and of the first only f, f' and f'' are kept.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import unit
from numba_fem.runtime.recording.derivatives import gradient, plain_values
from numba_fem.runtime.recording.listing import Listing, Routine, Row
from numba_fem.runtime.recording.scalars import Value, inputs
from numba_nn.mlp.recorded_activations import recorded_activation

PADDING = 8  # the widths of hidden layers are multiples of it
_REGISTERS = 48  # that the jets of the units at hand may take, as reals


class _Units(NamedTuple):
    """jets(k, weights, room) gives those of a layer's units k block, ..., (k + 1) block - 1."""

    jets: Callable[[int, Array, Array], Vec]
    block: int


def packed(layers: Sequence[tuple[Any, Any]], widths: tuple[int, ...]) -> Floats:
    """Each layer's weights as [input, output], then its bias. Zeros pad them to the widths."""
    parts = []
    for (weight, bias), (before, width) in zip(layers, itertools.pairwise(widths), strict=True):
        padded = np.zeros((before + 1, width))
        padded[: weight.shape[1], : len(bias)] = weight.T
        padded[-1, : len(bias)] = bias
        parts.append(padded.ravel())
    return np.concatenate(parts)


def pairs_of(count: int) -> list[tuple[int, int]]:
    """The order of a jet's second derivatives."""
    return list(itertools.combinations_with_replacement(range(count), 2))


@cache
def jets_routine(widths: tuple[int, ...], hidden: tuple[str, ...]) -> Routine:
    """From the inputs and the weights' start in the row, the last layer's jets before its activation: [entry, unit]."""
    first_order = 1 + widths[0]
    sizes = first_order, first_order + len(pairs_of(widths[0]))
    return Routine({size * widths[-1]: _forward(widths, hidden, size) for size in sizes})


def _slopes(activation: str, z: Value) -> list[Value]:
    """f, f' and f''."""
    f = recorded_activation(activation)
    return plain_values([f(z), gradient(f, z), gradient(lambda at: gradient(f, at), z)])


def _chained(slopes: Any, first: Any, second: Any) -> list[Value]:
    """The jet of f(z), from the first and second derivatives of z."""
    value, slope, curvature = slopes
    pairs = zip(pairs_of(len(first)), second, strict=False)
    return [value, *(slope * first), *(slope * z_ij + curvature * first[i] * first[j] for (i, j), z_ij in pairs)]


def _first_layer(count: int, width: int, activation: str, size: int) -> tuple[Callable[..., None], _Units]:
    """What puts each unit's f, f' and f'' at the start of the room, and the units that are then read from there."""
    x = inputs("x", count)
    kept = inputs("slopes", 3)
    column = Row()[0 : (count + 1) * width : width]
    slopes_of = Listing([x], [_slopes(activation, column[:-1] @ x + column[-1])]).formula()
    jet_of = Listing([kept], [_chained(kept, column[:-1], [0.0] * (size - 1 - count))]).formula()

    @jitable
    def fill(x: Vec, weights: Array, room: Array) -> None:
        for k in range(width):
            store(room, k, slopes_of(tail(weights, k), x)[0])

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        return jet_of(tail(weights, k), load(room, k, 3))[0]

    return fill, _Units(jets=jets, block=1)


def _next_layer(before: _Units, start: int, shape: tuple[int, int], activation: str, count: int, size: int) -> _Units:
    """`start` is that of its weights. `before` gives one unit at a time."""
    source = before.jets
    sources, width = shape
    block = max(block for block in (1, 2, 4, PADDING) if block == 1 or block * size <= _REGISTERS)
    z = inputs("z", block * size).reshape(block, size)
    chained = [_chained(_slopes(activation, jet[0]), jet[1 : 1 + count], jet[1 + count :]) for jet in z]
    activated = Listing([z.ravel()], [list(itertools.chain(*chained))]).formula()

    @jitable
    def jets(j: int, weights: Array, room: Array) -> Vec:
        columns = tail(weights, start + j * block)
        sums = product(load(tail(columns, sources * width), 0, block), unit(1.0, size, 0), 1)
        for k in range(sources):
            sums += product(load(tail(columns, k * width), 0, block), source(k, weights, room), 1)
        return activated(weights, sums)[0]

    return _Units(jets=jets, block=block)


def _kept(
    units: _Units, width: int, size: int, place: int, earlier: Callable[..., None]
) -> tuple[Callable[..., None], _Units]:
    """What also puts a layer's jets at `place` in the room, and the units that are then read from there."""
    source = units.jets
    blocks = width // units.block

    @jitable
    def fill(x: Vec, weights: Array, room: Array) -> None:
        earlier(x, weights, room)
        for j in range(blocks):
            store(tail(room, place), j, source(j, weights, room))

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        return load(tail(room, place), k, size)

    return fill, _Units(jets=jets, block=1)


def _forward(widths: tuple[int, ...], hidden: tuple[str, ...], size: int) -> Callable[[Vec, Array], Vec]:
    count, *_, last, outputs = widths
    shapes = list(itertools.pairwise(widths))
    starts = [0, *itertools.accumulate((before + 1) * width for before, width in shapes)]

    fill, units = _first_layer(count, widths[1], hidden[0], size)
    room_size = 3 * widths[1]
    places = room_size, room_size + size * max(widths[2:-2], default=0)  # the layers take turns
    for layer in range(1, len(hidden)):
        if layer > 1:
            fill, units = _kept(units, widths[layer], size, places[layer % 2], fill)
            room_size = max(room_size, places[layer % 2] + size * widths[layer])
        units = _next_layer(units, starts[layer], shapes[layer], hidden[layer], count, size)

    jets, block = units
    start = starts[-2]
    weights_of_block = block * outputs

    @jitable
    def forward(arguments: Vec, row: Array) -> Vec:
        weights = tail(row, int64(arguments[count]))
        room = scratch(room_size, 0.0)
        fill(arguments, weights, room)
        final = tail(weights, start)
        sums = product(unit(1.0, size, 0), load(final, last, outputs), 1)
        for j in range(last // block):
            sums += product(transposed(jets(j, weights, room), size), load(final, j, weights_of_block), block)
        return sums

    return forward
