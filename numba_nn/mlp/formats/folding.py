"""Affine maps composed in float64, so that scaling, shifting and selecting features end up in a network's weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_nn.mlp.centring import is_centred
from numba_nn.mlp.network import Network, checked_network
from numba_nn.mlp.softmax import SOFTMAXES

Vector = NDArray[np.float64]

# Limits on `_cancellation`. Rounding to float32 costs the first activation about 1e-7 times that figure.
_MAX_FOLDED = 16
_MAX_ROUNDED = 256


@dataclass(frozen=True, eq=False, repr=False)
class FoldedLayer:
    """h = activation(z), for the pre-activation z."""

    preactivation: Affine
    activation: str


@dataclass(frozen=True, eq=False, repr=False)
class Affine:
    """weight @ h + bias, where h is the output of `source`, or else the network's input.

    The weight is a sparse array until a dense layer is part of it.
    """

    name: str
    source: FoldedLayer | None
    weight: Any
    bias: Vector
    mean: Vector | None = None  # what was subtracted from the input before a dense layer

    @staticmethod
    def of_input(width: int) -> Affine:
        return Affine(name="input", source=None, weight=_diagonal(np.ones(width)), bias=np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.weight, np.ndarray)

    def is_output_of(self, activation: str) -> bool:
        """Tells whether it is the unchanged output of a layer with this activation."""
        if not self.source or self.source.activation != activation or self.is_dense:
            return False
        return _is_identity(self.weight) and not self.bias.any()

    def layers(self) -> list[FoldedLayer]:
        """Returns the layers that lead to it, in order."""
        found = []
        layer = self.source
        while layer:
            found.append(layer)
            layer = layer.preactivation.source
        return found[::-1]

    def shifted(self, shift: ArrayLike) -> Affine:
        return replace(self, bias=self.bias + np.asarray(shift, np.float64))

    def scaled(self, scale: ArrayLike) -> Affine:
        factors = np.broadcast_to(np.asarray(scale, np.float64), self.width)
        return self if (factors == 1).all() else self._mixed(_diagonal(factors))

    def picked(self, indices: ArrayLike) -> Affine:
        rows = np.ravel(indices)
        if np.array_equal(rows, np.arange(self.width)):
            return self
        self._require_memory(len(rows))
        return replace(self, weight=self.weight[rows], bias=self.bias[rows])

    def summed(self) -> Affine:
        from scipy import sparse

        return self._mixed(sparse.csr_array(np.ones((1, self.width))))

    def plus(self, other: Affine) -> Affine:
        mean = _common_mean([self, other])
        return replace(self, weight=self.weight + other.weight, bias=self.bias + other.bias, mean=mean)

    def through(self, name: str, weight: NDArray[Any]) -> Affine:
        """Applies a dense layer whose weight is (out, in). Two dense layers in a row are not merged."""
        before = self.activated("identity") if self.is_dense else self
        _require_memory(len(weight), max(before.weight.shape))
        bias = weight @ before.bias if before.bias.any() else np.zeros(len(weight))
        if not _is_identity(before.weight):  # a large weight is slow to copy
            weight = weight @ before.weight
        return Affine(name=name, source=before.source, weight=weight, bias=bias, mean=_mean(before))

    def activated(self, activation: str) -> Affine:
        identity = _diagonal(np.ones(self.width))
        layer = FoldedLayer(preactivation=self, activation=activation)
        return Affine(name=f"after {self.name}", source=layer, weight=identity, bias=np.zeros(self.width))

    def _mixed(self, matrix: Any) -> Affine:
        self._require_memory(matrix.shape[0])
        return replace(self, weight=matrix @ self.weight, bias=matrix @ self.bias)

    def _require_memory(self, rows: int) -> None:
        _require_memory(rows, self.weight.shape[1] if self.is_dense else 4)


def stacked(parts: Sequence[Affine]) -> Affine:
    """Concatenates the features of the parts."""
    from scipy import sparse

    mean = _common_mean(parts)
    bias = np.concatenate([part.bias for part in parts])
    if any(part.is_dense for part in parts):
        _require_memory(len(bias), parts[0].weight.shape[1])
        weight = np.vstack([_matrix(part) for part in parts])
    else:
        weight = sparse.csr_array(sparse.vstack([part.weight for part in parts]))
    return replace(parts[0], weight=weight, bias=bias, mean=mean)


def folded_network(result: Affine) -> Network:
    """Returns the network that computes `result` from the input."""
    layers = [*result.layers(), FoldedLayer(preactivation=result, activation="identity")]
    last = _selected(result.source, result) if result.source else None
    if last:
        layers[-2:] = [last]
    if any(layer.activation in SOFTMAXES for layer in layers[:-1]):
        raise InputError(
            "Softmax must come last, but its result is scaled, sliced or passed on: "
            "export the model up to the Softmax, and do the rest to the MLP's result"
        )
    names = [layer.preactivation.name for layer in layers]
    weights = [_matrix(layer.preactivation) for layer in layers]
    biases = [layer.preactivation.bias for layer in layers]
    activations = [layer.activation for layer in layers]
    network = checked_network(weights, biases, activations[:-1], activations[-1], names)
    mean = _mean(layers[0].preactivation)
    if mean is not None and _cancellation(network.weights, network.activations, mean) > _MAX_FOLDED:
        return _centred(network, mean)
    return network


def needs_float64(network: Network) -> bool:
    """Tells whether the input lies so close to a large mean that rounding it to float32 would show."""
    if not is_centred(network):
        return False
    return _cancellation(network.weights[1:], network.activations[1:], network.biases[0]) > _MAX_ROUNDED


def _selected(layer: FoldedLayer, result: Affine) -> FoldedLayer | None:
    """Merges `result` into the layer, if it only selects among the layer's outputs."""
    weight = result.weight
    if result.is_dense or result.bias.any() or (np.diff(weight.indptr) != 1).any() or (weight.data != 1).any():
        return None
    picks = weight.indices
    z = layer.preactivation
    if layer.activation not in SOFTMAXES or np.array_equal(np.sort(picks), np.arange(z.width)):
        return replace(layer, preactivation=z.picked(picks))
    if layer.activation == "softmax" and z.width == 2:  # softmax(z)_0 = sigmoid(z_0 - z_1)
        return FoldedLayer(preactivation=z.picked(picks).plus(z.picked(1 - picks).scaled(-1)), activation="sigmoid")
    return None


def _cancellation(weights: Sequence[NDArray[Any]], activations: Sequence[str], mean: NDArray[Any]) -> float:
    """Returns the size of the terms W_ij mean_j that cancel in the first pre-activation, which is about 1."""
    terms = weights[0] * mean
    for weight, before in zip(weights[1:], activations, strict=False):
        if before != "identity":
            break
        terms = weight @ terms
    return float(np.linalg.norm(terms, axis=1).max())


def _centred(network: Network, mean: Vector) -> Network:
    """W x + b = W (x - mean) + (b + W mean), with a mean that float32 holds exactly."""
    fraction, exponent = np.frexp(mean)
    mean = np.ldexp(fraction.astype(np.float32).astype(np.float64), exponent)
    _require_memory(len(mean), len(mean))
    return Network(
        weights=(np.eye(len(mean)), *network.weights),
        biases=(-mean, network.biases[0] + network.weights[0] @ mean, *network.biases[1:]),
        activations=("identity", *network.activations),
        names=("centring", *network.names),
    )


def _mean(affine: Affine) -> Vector | None:
    """Returns the input that the scaling before the first layer sends to zero."""
    if affine.source or affine.is_dense or not affine.bias.any():
        return affine.mean
    squares = affine.weight.power(2).sum(axis=0)
    return -(affine.bias @ affine.weight) / np.where(squares, squares, 1)


def _common_mean(parts: Sequence[Affine]) -> Vector | None:
    if any(part.source is not parts[0].source for part in parts):
        raise InputError("it joins two paths; branches and skip connections are not supported")
    means = [mean for mean in map(_mean, parts) if mean is not None]
    if not means or not any(part.is_dense for part in parts):
        return None
    return np.sum(means, axis=0) / np.maximum(np.count_nonzero(means, axis=0), 1)


def _diagonal(entries: Vector) -> Any:
    from scipy import sparse

    places = np.arange(len(entries) + 1)
    return sparse.csr_array((np.array(entries), places[:-1], places), shape=(len(entries), len(entries)))


def _is_identity(weight: Any) -> bool:
    return bool(weight.shape[0] == weight.shape[1] == weight.nnz and (weight.diagonal() == 1).all())


def _matrix(affine: Affine) -> NDArray[Any]:
    if affine.is_dense:
        return affine.weight
    _require_memory(*affine.weight.shape)
    return affine.weight.toarray()


def _require_memory(rows: int, columns: int) -> None:
    CPU.require(16 * rows * columns, f"a layer of {rows:,} x {columns:,} weights")
