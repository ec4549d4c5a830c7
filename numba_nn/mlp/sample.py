"""A whole MLP for one sample in one thread: the CPU's kernel for small batches, and both forms of `inline`."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.compiler.for_cpu import on_this_thread
from numba_fem.runtime.lang.access import load, pointer_to, scratch, store, tail
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, load_chunks, to_reals
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.lanes import add_run, load_run
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_nn.mlp.network import Network
from numba_nn.mlp.softmax import SOFTMAXES, softmax_of_row
from numba_nn.ops.activations import activation_of

STACK_BYTES = 1 << 20  # the most that a sample's activations take of a thread's stack

_LINE_BYTES = 64
_GROUP = 4  # rows of weights that the CPU adds in one pass over the sums
_LISTED = 256  # inputs that it scans for zeros at a time
_AHEAD = 2 * _GROUP  # rows between those that it adds and those that it prefetches
_LIST_SIZE = _LISTED + _AHEAD + _GROUP
_FIELDS = 5

LayerFunction = Callable[
    [Array, Array, int, int, Array], None
]  # (the layer's parameters, x, its length, the stride, sums)
ForwardFunction = Callable[
    [Array, Array, Array, Array, Array], None
]  # (parameters, layout, x, out, space for two layers)


class PackedNetwork(NamedTuple):
    """All parameters in one array: per layer its bias, then a row of weights per input. Rows fill whole cache lines."""

    parameters: NDArray[Any]
    layout: NDArray[np.int64]  # layers, max_stride; then for each: inputs, outputs, stride, start, activation
    kinds: tuple[str, ...]  # the activations, each once
    max_stride: int  # the longest row


def pack_network(network: Network) -> PackedNetwork:
    dtype = computed_in(network.weights[0].dtype)
    kinds = tuple(sorted(set(network.activations)))
    inputs = np.array(network.widths[:-1])
    outputs = np.array(network.widths[1:])
    line = _LINE_BYTES // dtype.itemsize
    strides = outputs + -outputs % line
    starts = np.cumsum([0, *(inputs + 1) * strides])
    spare = np.zeros(starts[-1] + line, dtype)
    first_aligned = -spare.ctypes.data % _LINE_BYTES // dtype.itemsize
    parameters = spare[first_aligned : first_aligned + starts[-1]]
    blocks = np.split(parameters, starts[1:-1])
    for weight, bias, stride, rows in zip(network.weights, network.biases, strides, blocks, strict=True):
        rows.reshape(-1, stride)[:, : len(bias)] = np.vstack([bias, weight.T])
    codes = [kinds.index(name) for name in network.activations]
    table = np.column_stack([inputs, outputs, strides, starts[:-1], codes])
    max_stride = int(strides.max())
    return PackedNetwork(
        parameters=parameters, layout=np.append([len(table), max_stride], table), kinds=kinds, max_stride=max_stride
    )


@cache
def cpu_layer(dtype: np.dtype[Any]) -> LayerFunction:
    """Builds z = W x + b, which skips zero inputs, as half are after a ReLU. Weights are finite, so that is exact."""
    lanes = _LINE_BYTES // dtype.itemsize
    real = dtype.type

    @jitable
    def add_row(index: int, sums: Vec, args: tuple[Array, Vec, Vec, Vec]) -> Vec:
        weights, offsets, factors, later = args
        prefetch(weights, later[index])
        return sums + load_run(weights, offsets[index], lanes, 1, lanes) * factors[index]

    add_rows = unrolled_fold(add_row, _GROUP)

    @jitable
    def layer(parameters: Array, x: Array, count: int, stride: int, sums: Array) -> None:
        offsets = scratch(_LIST_SIZE, stride)
        factors = scratch(_LIST_SIZE, parameters)
        for column in range(stride):
            sums[column] = parameters[column]
        for first in range(0, count, _LISTED):
            listed = 0
            for index in range(first, min(first + _LISTED, count)):  # with no branch to mispredict
                factor = real(x[index])
                offsets[listed] = (index + 1) * stride
                factors[listed] = factor
                listed += factor != 0
            for spare in range(listed, listed + _AHEAD + _GROUP):
                offsets[spare] = 0
                factors[spare] = 0
            for start in range(0, listed, _GROUP):
                rows = load(tail(offsets, start), 0, _GROUP)
                scales = load(tail(factors, start), 0, _GROUP)
                later = load(tail(offsets, start + _AHEAD), 0, _GROUP)
                for column in range(0, stride, lanes):
                    zeros = load_run(sums, column, 0, 1, lanes)
                    weights = tail(parameters, column)
                    add_run(sums, column, lanes, add_rows(0, zeros, (weights, rows, scales, later)))

    return layer


@cache
def gpu_layer(dtype: np.dtype[Any]) -> LayerFunction:
    """Builds z = W x + b. A warp's threads read the same weights at the same time, so each read is a broadcast."""
    real = dtype.type
    items = CHUNK_BYTES // dtype.itemsize
    chunks = _LINE_BYTES // CHUNK_BYTES

    @jitable
    def layer(parameters: Array, x: Array, count: int, stride: int, sums: Array) -> None:
        for line in range(stride // (items * chunks)):
            totals = to_reals(load_chunks(parameters, line * chunks, 1, chunks), parameters)
            for index in range(count):
                weights = load_chunks(parameters, (index + 1) * (stride // items) + line * chunks, 1, chunks)
                totals = totals + to_reals(weights, parameters) * real(x[index])
            store(sums, line, totals)

    return layer


@cache
def _make_activation_switch(dtype: np.dtype[Any], kinds: tuple[str, ...]) -> Callable[[int, Array, int], None]:
    """Builds activate(kind, values, count), which applies the activation kinds[kind] in place."""
    name = kinds[0]
    first = softmax_of_row(name, dtype) if name in SOFTMAXES else _on_each(activation_of(name, dtype).value)
    others = _make_activation_switch(dtype, kinds[1:]) if kinds[1:] else _none_left

    @jitable
    def activate(kind: int, values: Array, count: int) -> None:
        if kind:
            others(kind - 1, values, count)
        else:
            first(values, count)

    return activate


@jitable
def _none_left(kind: int, values: Array, count: int) -> None:
    pass


@cache
def _on_each(function: Callable[[Any], Any]) -> Callable[[Array, int], None]:
    @jitable
    def on_each(values: Array, count: int) -> None:
        for index in range(count):
            values[index] = function(values[index])

    return on_each


@cache
def forward_pass(layer: LayerFunction, dtype: np.dtype[Any], kinds: tuple[str, ...]) -> ForwardFunction:
    """Builds the forward pass of one sample. It reads all of x before it writes `out`."""
    activate = _make_activation_switch(dtype, kinds)

    @jitable
    def forward(parameters: Array, layout: Array, x: Array, out: Array, workspace: Array) -> None:
        weights = pointer_to(parameters)
        values = pointer_to(workspace)
        spare = tail(pointer_to(workspace), layout[1])
        for index in range(layout[0]):
            fields = load(tail(layout, 2), index, _FIELDS)
            inputs = fields[0]
            outputs = fields[1]
            stride = fields[2]
            start = fields[3]
            activation = fields[4]
            if index:
                values, spare = spare, values
                layer(tail(weights, start), spare, inputs, stride, values)
            else:
                layer(weights, x, inputs, stride, values)
            activate(activation, values, outputs)
        for index in range(len(out)):
            out[index] = values[index]

    return forward


@cache
def cpu_batch(
    dtype: np.dtype[Any], kinds: tuple[str, ...], max_stride: int
) -> Callable[[Array, Array, Array, Array], None]:
    """Builds the function of (parameters, layout, x, out), where x and `out` have a row per sample."""
    forward = forward_pass(cpu_layer(dtype), dtype, kinds)
    workspace_size = 2 * max_stride

    def each_sample(parameters: Array, layout: Array, x: Array, out: Array) -> None:
        stack = scratch(workspace_size, parameters)
        for row in range(len(x)):
            forward(parameters, layout, x[row], out[row], stack)

    return on_this_thread(each_sample)
