"""The steps of a network, from the affine maps and layers that a reader has composed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.centring import starts_with_a_shift
from numba_nn.mlp.formats.folding import Affine, FoldedLayer, Vector, require_memory
from numba_nn.mlp.network import Network, NetworkStep, dense_step, merged, parameter, renumbered
from numba_nn.mlp.softmax import SOFTMAXES

# Limits on `_cancellation`. Rounding to float32 costs the first activation about 1e-7 times that figure.
_MAX_FOLDED = 16
_MAX_ROUNDED = 256


def folded_network(result: Affine) -> Network:
    """Returns the network that computes `result` from the input."""
    last = _selected(result.source, result) if result.source else None
    nodes = (last.output() if last else result).nodes()
    steps = merged(_steps(nodes))
    if any(step.activation in SOFTMAXES for step in steps[:-1]):
        raise InputError(
            "Softmax must come last, but its result is scaled, sliced or passed on: "
            "export the model up to the Softmax, and do the rest to the MLP's result"
        )
    means = (node.input_mean() for node in nodes if isinstance(node, Affine) and not node.source)
    mean = max((mean for mean in means if mean is not None), key=np.linalg.norm, default=None)
    if mean is not None and _cancellation(steps, 0, mean) > _MAX_FOLDED:
        steps = _centred(steps, mean)
    if not any(step.norm or step.skip is not None for step in steps):
        steps = list(map(_as_dense, steps))
    return Network(tuple(steps))


def needs_float64(network: Network) -> bool:
    """Tells whether the input lies so close to a large mean that rounding it to float32 would show."""
    return starts_with_a_shift(network) and _cancellation(network.steps, 1, network.biases[0]) > _MAX_ROUNDED


def _steps(nodes: list[Affine | FoldedLayer]) -> list[NetworkStep]:
    """Returns a step for each node that does something."""
    steps: list[NetworkStep] = []
    values: dict[Affine | FoldedLayer | None, int] = {None: 0}
    for node in nodes:
        if isinstance(node, FoldedLayer):
            z = node.preactivation
            if node.activation == "identity" and not node.norm and not node.skip:
                values[node] = values[z]
                continue
            step = NetworkStep(
                name=z.name,
                weight=np.ones(z.width),
                bias=np.zeros(z.width),
                activation=node.activation,
                source=values[z],
                skip=values[node.skip] if node.skip else None,
                norm=node.norm,
                eps=node.eps,
            )
        elif node.is_identity:
            values[node] = values[node.source]
            continue
        elif node.is_diagonal:
            weight = parameter(node.weight.diagonal(), f"layer {node.name}: weight")
            bias = parameter(node.bias, f"layer {node.name}: bias")
            step = NetworkStep(name=node.name, weight=weight, bias=bias, source=values[node.source])
        else:
            step = dense_step(node.name, node.matrix(), node.bias, values[node.source])
        steps.append(step)
        values[node] = len(steps)
    return steps


def _as_dense(step: NetworkStep) -> NetworkStep:
    """A chain of dense layers alone can run as one kernel."""
    if step.is_dense:
        return step
    require_memory(len(step.weight), len(step.weight))
    return replace(step, weight=np.diag(step.weight))


def _selected(layer: FoldedLayer, result: Affine) -> FoldedLayer | None:
    """Merges `result` into the layer, if it only selects among the outputs of an activation."""
    weight = result.weight
    if layer.norm or layer.skip or result.is_dense or result.bias.any():
        return None
    if (np.diff(weight.indptr) != 1).any() or (weight.data != 1).any():
        return None
    picks = weight.indices
    z = layer.preactivation
    if layer.activation not in SOFTMAXES or np.array_equal(np.sort(picks), np.arange(z.width)):
        return replace(layer, preactivation=z.picked(picks))
    if layer.activation == "softmax" and z.width == 2:  # softmax(z)_0 = sigmoid(z_0 - z_1)
        return FoldedLayer(preactivation=z.picked(picks).plus(z.picked(1 - picks).scaled(-1)), activation="sigmoid")
    return None


def _cancellation(steps: Sequence[NetworkStep], value: int, mean: NDArray[Any]) -> float:
    """Returns the size of the terms W_ij mean_j that cancel in the first pre-activations, which are about 1."""
    largest = 0.0
    for index, step in enumerate(steps):
        if step.source != value or step.norm:
            continue
        terms = (step.weight * mean).reshape(len(step.weight), -1)
        for source, later in enumerate(steps[index + 1 :], index + 1):
            if not (step.is_dense and later.is_dense and later.source == source and step.activation == "identity"):
                break
            terms = later.weight @ terms
            step = later
        largest = max(largest, float(np.linalg.norm(terms, axis=1).max()))
    return largest


def _centred(steps: list[NetworkStep], mean: Vector) -> list[NetworkStep]:
    """W x + b = W (x - mean) + (b + W mean), with a mean that float32 holds exactly."""
    fraction, exponent = np.frexp(mean)
    mean = np.ldexp(fraction.astype(np.float32).astype(np.float64), exponent)
    numbers = {0: 0} | {value: value + 1 for value in range(1, len(steps))}
    centred = [NetworkStep(name="centring", weight=np.ones(len(mean)), bias=-mean, source=0)]
    for step in steps:
        step = renumbered(step, numbers)
        if step.source == 0 and not step.norm:
            step = replace(
                step, source=1, bias=step.bias + (step.weight @ mean if step.is_dense else step.weight * mean)
            )
        centred.append(step)
    return centred
