"""A network that is called inside a recorded function, such as a strain energy."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.recording.context import current
from numba_fem.runtime.recording.derivatives import gradient, plain_values
from numba_fem.runtime.recording.listing import Listing, Row
from numba_fem.runtime.recording.scalars import Value, apply, as_values, is_recorded, maximum, variation
from numba_nn.mlp.jets import jets_routine, packed, pairs_of
from numba_nn.mlp.network import Network, dense_step
from numba_nn.mlp.recorded_activations import recorded_activation
from numba_nn.mlp.softmax import SOFTMAXES


def recorded_call(network: Network, x: Any, is_jacobian: bool) -> Any:
    """The network's output or its Jacobian, for the samples x[..., input]."""
    samples = as_values(x)
    count = network.widths[0]
    if samples.shape[-1:] != (count,):
        raise InputError(f"this network takes a list of {count} inputs, not shape {samples.shape}")
    function = _jacobian if is_jacobian else _output
    results = np.array([function(network, sample) for sample in samples.reshape(-1, count)], object)
    flat = list(results.flat) if is_recorded(samples) else _computed_now(list(results.flat))
    return np.array(flat, object).reshape(samples.shape[:-1] + results.shape[1:])


def _computed_now(values: list[Value]) -> Any:
    """What is the same at every point goes into the row."""
    (numbers,) = Listing([], [plain_values(values)]).evaluate(current().row())
    start = current().store(numbers)
    return Row()[start : start + len(numbers)]


def _jacobian(network: Network, x: Any) -> list[Any]:
    def entry(k: int, at: Any) -> Value:
        return _output(network, at)[k]

    return [gradient(partial(entry, k), x) for k in range(network.widths[-1])]


def _output(network: Network, x: Any) -> list[Value]:
    z = _last_layer(network, x)
    activation = network.activations[-1]
    if activation not in SOFTMAXES:
        return list(map(recorded_activation(activation), z))
    shifted = z - reduce(maximum, z)
    logarithms = shifted - apply("log", sum(apply("exp", value) for value in shifted))
    return [apply("exp", value) if activation == "softmax" else value for value in logarithms]


def _last_layer(network: Network, x: Any) -> Any:
    """Before its activation, as a Taylor polynomial of the second order about x."""
    outputs = network.widths[-1]
    *hidden, last = network.steps
    if not last.is_dense:
        identity = dense_step("output", np.eye(outputs), None, len(network.steps))
        network = Network((*hidden, replace(last, activation="identity"), identity))
    weights, outline = packed(network)
    jets = jets_routine(len(x), outline)(*x, current().store(weights)).reshape(-1, outputs)
    dx = [variation(value) for value in x]
    terms = [1.0, *dx, *(dx[i] * dx[j] * (0.5 if i == j else 1.0) for i, j in pairs_of(len(x)))]
    return np.array(terms, object) @ jets
