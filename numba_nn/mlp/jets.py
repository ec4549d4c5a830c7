"""A network's output with its derivatives by a few inputs, for one sample, in float64 and in one thread.

Each unit carries a jet: its value, its first derivatives and, if they are needed, the second ones. The weights are in
a law's row, so the code depends only on the network's outline.

A GPU's threads have little room for jets. So a few units at a time gather theirs in registers, the last hidden layer
goes straight into the output, and of a dense layer on the input only f, f' and f'' are kept.
"""

import itertools
from collections.abc import Callable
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
from numba_fem.runtime.recording.scalars import Value, apply, inputs
from numba_nn.mlp.network import Network
from numba_nn.mlp.recorded_activations import recorded_activation

_PADDING = 8  # the widths of hidden dense layers are multiples of it
_REGISTERS = 48  # that the jets of the units at hand may take, as reals

_Fill = Callable[[Vec, Array, Array], None]  # of (x, weights, room): puts into the room what later steps read


class StepOutline(NamedTuple):
    """All of a `NetworkStep` that its code depends on."""

    is_dense: bool
    inputs: int
    width: int
    activation: str
    source: int
    skip: int | None
    norm: str | None
    start: int  # of its weights
    slot: int


class _Units(NamedTuple):
    """jets(k, weights, room) gives those of a layer's units k block, ..., (k + 1) block - 1."""

    jets: Callable[[int, Array, Array], Vec]
    block: int


def packed(network: Network) -> tuple[Floats, tuple[StepOutline, ...]]:
    """The weights and the outline of a network whose last step is dense, up to its last activation.

    A dense step has its weights as [input, output], then its bias, padded with zeros. Another has weight, bias and eps.
    """
    widths = [network.widths[0]]
    parts: list[Floats] = []
    outlines = []
    for step, slot in zip(network.steps, network.slots[1:], strict=True):
        is_last = step is network.steps[-1]
        width = count = len(step.bias)
        if step.is_dense:
            width += 0 if is_last else -count % _PADDING
            rows = np.zeros((widths[step.source] + 1, width))
            rows[: step.weight.shape[1], :count] = step.weight.T
            rows[-1, :count] = step.bias
        else:
            rows = np.concatenate([step.weight, step.bias, [step.eps]], dtype=np.float64)
        outline = StepOutline(
            is_dense=step.is_dense,
            inputs=widths[step.source],
            width=width,
            activation="identity" if is_last else step.activation,
            source=step.source,
            skip=step.skip,
            norm=step.norm,
            start=sum(map(len, parts)),
            slot=slot,
        )
        outlines.append(outline)
        widths.append(width)
        parts.append(rows.ravel())
    return np.concatenate(parts), tuple(outlines)


def pairs_of(count: int) -> list[tuple[int, int]]:
    """The order of a jet's second derivatives."""
    return list(itertools.combinations_with_replacement(range(count), 2))


@cache
def jets_routine(count: int, steps: tuple[StepOutline, ...]) -> Routine:
    """From `count` inputs and the weights' start in the row, the last step's jets: [entry, unit]."""
    sizes = 1 + count, 1 + count + len(pairs_of(count))
    return Routine({size * steps[-1].width: _forward(count, steps, size) for size in sizes})


def slopes_at(f: Callable[[Value], Value], z: Value) -> list[Value]:
    """f, f' and f''."""
    return plain_values([f(z), gradient(f, z), gradient(lambda at: gradient(f, at), z)])


def _chained(slopes: Any, first: Any, second: Any) -> list[Value]:
    """The jet of f(z), from the first and second derivatives of z."""
    value, slope, curvature = slopes
    pairs = zip(pairs_of(len(first)), second, strict=False)
    return [value, *(slope * first), *(slope * z_ij + curvature * first[i] * first[j] for (i, j), z_ij in pairs)]


def _applied(f: Callable[[Value], Value], z: Any, count: int) -> list[Value]:
    """The jet of f(z), from that of z."""
    return _chained(slopes_at(f, z[0]), z[1 : 1 + count], z[1 + count :])


def _times(a: Any, b: Any, count: int) -> list[Value]:
    """The jet of a product, by Leibniz's rule."""
    jet = [a[0] * b[0], *(a[0] * b[1:] + b[0] * a[1:])]
    for place, (i, j) in zip(range(1 + count, len(jet)), pairs_of(count), strict=False):
        jet[place] += a[1 + i] * b[1 + j] + a[1 + j] * b[1 + i]
    return jet


def _input(count: int, size: int) -> tuple[_Fill, _Units]:
    """What puts x at the start of the room, and its units."""

    @jitable
    def fill(x: Vec, weights: Array, room: Array) -> None:
        for k in range(count):
            room[k] = x[k]

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        return unit(room[k], size, 0) + unit(1.0, size, 1 + k)

    return fill, _Units(jets=jets, block=1)


def _first_layer(step: StepOutline, size: int, place: int, earlier: _Fill) -> tuple[_Fill, _Units]:
    """What also puts each unit's f, f' and f'' at `place` in the room, and the units that are then read from there."""
    count, width, start = step.inputs, step.width, step.start
    x = inputs("x", count)
    kept = inputs("slopes", 3)
    column = Row()[0 : (count + 1) * width : width]
    slopes_of = Listing([x], [slopes_at(recorded_activation(step.activation), column[:-1] @ x + column[-1])]).formula()
    jet_of = Listing([kept], [_chained(kept, column[:-1], [0.0] * (size - 1 - count))]).formula()

    @jitable
    def fill(x: Vec, weights: Array, room: Array) -> None:
        earlier(x, weights, room)
        for k in range(width):
            store(tail(room, place), k, slopes_of(tail(weights, start + k), x)[0])

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        return jet_of(tail(weights, start + k), load(tail(room, place), k, 3))[0]

    return fill, _Units(jets=jets, block=1)


def _next_layer(step: StepOutline, before: _Units, count: int, size: int) -> _Units:
    """`before` gives one unit at a time."""
    source = before.jets
    sources, width, start = step.inputs, step.width, step.start
    block = max(block for block in (1, 2, 4, _PADDING) if block == 1 or block * size <= _REGISTERS)
    z = inputs("z", block * size).reshape(block, size)
    chained = [_applied(recorded_activation(step.activation), jet, count) for jet in z]
    activated = Listing([z.ravel()], [list(itertools.chain(*chained))]).formula()

    @jitable
    def jets(j: int, weights: Array, room: Array) -> Vec:
        columns = tail(weights, start + j * block)
        sums = product(load(tail(columns, sources * width), 0, block), unit(1.0, size, 0), 1)
        for k in range(sources):
            sums += product(load(tail(columns, k * width), 0, block), source(k, weights, room), 1)
        return activated(weights, sums)[0]

    return _Units(jets=jets, block=block)


def _normalised(
    step: StepOutline, before: _Units, count: int, size: int, place: int, earlier: _Fill
) -> tuple[_Fill, _Units]:
    """What also puts the jets of the mean and of 1 / sigma at `place`, and the units (x - mean) / sigma."""
    source = before.jets
    width = step.width
    eps = step.start + 2 * width
    is_centred = step.norm == "layer_norm"
    a = inputs("a", size)
    b = inputs("b", size)
    times = Listing([a, b], [_times(a, b, count)]).formula()
    inverse_root = Listing([a], [_applied(lambda v: 1 / apply("sqrt", v), a, count)]).formula()

    @jitable
    def fill(x: Vec, weights: Array, room: Array) -> None:
        earlier(x, weights, room)
        mean = unit(0.0, size, 0)
        for k in range(width if is_centred else 0):
            mean += source(k, weights, room) * (1 / width)
        variance = unit(weights[eps], size, 0)
        for k in range(width):
            deviation = source(k, weights, room) - mean
            variance += times(weights, deviation, deviation)[0] * (1 / width)
        store(tail(room, place), 0, mean)
        store(tail(room, place), 1, inverse_root(weights, variance)[0])

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        statistics = tail(room, place)
        return times(weights, source(k, weights, room) - load(statistics, 0, size), load(statistics, 1, size))[0]

    return fill, _Units(jets=jets, block=1)


def _scaled(step: StepOutline, before: _Units, skip: _Units | None, count: int, size: int) -> _Units:
    """The units activation(weight * before + bias + skip)."""
    source = before.jets
    has_skip = skip is not None
    shortcut = (skip or before).jets
    width, start = step.width, step.start
    z = inputs("z", size)
    activated = Listing([z], [_applied(recorded_activation(step.activation), z, count)]).formula()

    @jitable
    def jets(k: int, weights: Array, room: Array) -> Vec:
        sums = source(k, weights, room) * weights[start + k] + unit(weights[start + width + k], size, 0)
        if has_skip:
            sums += shortcut(k, weights, room)
        return activated(weights, sums)[0]

    return _Units(jets=jets, block=1)


def _kept(units: _Units, width: int, size: int, place: int, earlier: _Fill) -> tuple[_Fill, _Units]:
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


def _places(count: int, hidden: list[StepOutline], size: int) -> list[int]:
    """Where each slot starts in the room, then where a norm's statistics do, and the room's size."""
    sizes = [count, *[0] * max((step.slot for step in hidden), default=0), 2 * size * any(step.norm for step in hidden)]
    for index, step in enumerate(hidden, 1):
        per_unit = 3 if step.is_dense and step.source == 0 else size if index < len(hidden) else 0
        sizes[step.slot] = max(sizes[step.slot], per_unit * step.width)
    return [0, *itertools.accumulate(sizes)]


def _forward(count: int, steps: tuple[StepOutline, ...], size: int) -> Callable[[Vec, Array], Vec]:
    *hidden, last = steps
    *places, statistics, room_size = _places(count, hidden, size)
    fill, units = _input(count, size)
    values = [units]
    for index, step in enumerate(hidden, 1):
        units = values[step.source]
        if step.is_dense and step.source == 0:
            fill, units = _first_layer(step, size, places[step.slot], fill)
        else:
            if step.norm:
                fill, units = _normalised(step, units, count, size, statistics, fill)
            skip = None if step.skip is None else values[step.skip]
            units = _next_layer(step, units, count, size) if step.is_dense else _scaled(step, units, skip, count, size)
            if index < len(hidden):
                fill, units = _kept(units, step.width, size, places[step.slot], fill)
        values.append(units)

    jets, block = units
    sources, outputs, start = last.inputs, last.width, last.start
    weights_of_block = block * outputs

    @jitable
    def forward(arguments: Vec, row: Array) -> Vec:
        weights = tail(row, int64(arguments[count]))
        room = scratch(room_size, 0.0)
        fill(arguments, weights, room)
        final = tail(weights, start)
        sums = product(unit(1.0, size, 0), load(final, sources, outputs), 1)
        for j in range(sources // block):
            sums += product(transposed(jets(j, weights, room), size), load(final, j, weights_of_block), block)
        return sums

    return forward
