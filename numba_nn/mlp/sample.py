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
from numba_nn.mlp.network import NORMS, Network, NetworkStep
from numba_nn.mlp.norms import make_standardise
from numba_nn.mlp.softmax import SOFTMAXES, softmax_of_row
from numba_nn.ops.activations import activation_of

STACK_BYTES = 1 << 20  # the most that a sample's activations take of a thread's stack

_LINE_BYTES = 64
_GROUP = 4  # rows of weights that the CPU adds in one pass over the sums
_LISTED = 256  # inputs that it scans for zeros at a time
_AHEAD = 2 * _GROUP  # rows between those that it adds and those that it prefetches
_LIST_SIZE = _LISTED + _AHEAD + _GROUP
_FIELDS = 9
_FORMS = "dense", None, *NORMS
_DENSE, _SCALING, _LAYER_NORM, _RMS_NORM = range(len(_FORMS))

LayerFunction = Callable[
    [Array, Array, int, int, Array], None
]  # (the layer's parameters, x, its length, the stride, sums)
ForwardFunction = Callable[[Array, Array, Array, Array, Array], None]  # (parameters, layout, x, out, the workspace)


class PackedNetwork(NamedTuple):
    """All parameters in one array: per step its bias, then a row of weights per input. Rows fill whole cache lines.

    A step that is not dense has its bias, one row of weights, and a row of its eps.
    """

    parameters: NDArray[Any]
    layout: NDArray[np.int64]  # the number of steps; then the fields of each, as `forward_pass` reads them
    kinds: tuple[str, ...]  # the activations, each once
    is_plain: bool
    workspace: int  # the entries of all values that are needed at once


def pack_network(network: Network) -> PackedNetwork:
    dtype = computed_in(network.weights[0].dtype)
    steps = network.steps
    kinds = tuple(sorted(set(network.activations)))
    line = _LINE_BYTES // dtype.itemsize
    widths = network.widths
    strides = [width + -width % line for width in widths]
    slot_size = max(strides[1:] if network.is_plain else strides)  # a plain network reads x where it is
    places = [slot * slot_size for slot in network.slots]
    heights = [widths[step.source] + 1 if step.is_dense else 3 for step in steps]
    starts = np.cumsum([0, *np.multiply(heights, strides[1:])])

    spare = np.zeros(starts[-1] + line, dtype)
    first_aligned = -spare.ctypes.data % _LINE_BYTES // dtype.itemsize
    parameters = spare[first_aligned : first_aligned + starts[-1]]
    layout = [len(steps)]
    for index, step in enumerate(steps):
        outputs = widths[index + 1]
        stride = strides[index + 1]
        parameters[starts[index] : starts[index + 1]].reshape(-1, stride)[:, :outputs] = _rows(step)
        layout += widths[step.source], outputs, stride, starts[index]
        layout += kinds.index(step.activation), _FORMS.index("dense" if step.is_dense else step.norm)
        layout += places[step.source], -1 if step.skip is None else places[step.skip], places[index + 1]
    return PackedNetwork(
        parameters=parameters,
        layout=np.array(layout, np.int64),
        kinds=kinds,
        is_plain=network.is_plain,
        workspace=max(places) + slot_size,
    )


def _rows(step: NetworkStep) -> NDArray[Any]:
    if step.is_dense:
        return np.vstack([step.bias, step.weight.T])
    return np.vstack([step.bias, step.weight, np.full(len(step.bias), step.eps)])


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
def _make_entrywise_step(dtype: np.dtype[Any]) -> Callable[[Array, Array, int, int, int, Array], None]:
    """Builds z = weight * norm(x) + bias."""
    standardise = make_standardise(dtype)

    @jitable
    def entrywise_step(parameters: Array, x: Array, count: int, stride: int, form: int, z: Array) -> None:
        if form != _SCALING:
            standardise(x, count, parameters[2 * stride], form == _LAYER_NORM, z)
            x = z
        for index in range(count):
            z[index] = parameters[stride + index] * x[index] + parameters[index]

    return entrywise_step


@cache
def forward_pass(layer: LayerFunction, dtype: np.dtype[Any], kinds: tuple[str, ...], is_plain: bool) -> ForwardFunction:
    """Builds the forward pass of one sample. It reads all of x before it writes `out`."""
    activate = _make_activation_switch(dtype, kinds)
    entrywise_step = _make_entrywise_step(dtype)

    @jitable
    def forward(parameters: Array, layout: Array, x: Array, out: Array, workspace: Array) -> None:
        values = pointer_to(workspace)
        if not is_plain:
            for index in range(len(x)):
                values[index] = x[index]
        for index in range(layout[0]):
            fields = load(tail(layout, 1), index, _FIELDS)
            inputs = fields[0]
            outputs = fields[1]
            stride = fields[2]
            weights = tail(pointer_to(parameters), fields[3])
            activation = fields[4]
            form = fields[5]
            source = tail(pointer_to(workspace), fields[6])
            skip = fields[7]
            values = tail(pointer_to(workspace), fields[8])
            if is_plain and index == 0:
                layer(weights, x, inputs, stride, values)
            elif is_plain or form == _DENSE:
                layer(weights, source, inputs, stride, values)
            else:
                entrywise_step(weights, source, outputs, stride, form, values)
                for column in range(outputs if skip >= 0 else 0):
                    values[column] += pointer_to(workspace)[skip + column]
            activate(activation, values, outputs)
        for index in range(len(out)):
            out[index] = values[index]

    return forward


@cache
def cpu_batch(
    dtype: np.dtype[Any], kinds: tuple[str, ...], is_plain: bool, workspace_size: int
) -> Callable[[Array, Array, Array, Array], None]:
    """Builds the function of (parameters, layout, x, out), where x and `out` have a row per sample."""
    forward = forward_pass(cpu_layer(dtype), dtype, kinds, is_plain)

    def each_sample(parameters: Array, layout: Array, x: Array, out: Array) -> None:
        stack = scratch(workspace_size, parameters)
        for row in range(len(x)):
            forward(parameters, layout, x[row], out[row], stack)

    return on_this_thread(each_sample)
