"""The layers that users list for `MLP.from_layers`, and the steps that they become."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number
from numba_nn.mlp.network import Network, NetworkStep, connected, dense_step, merged, parameter
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.activations import activation_name


@dataclass(frozen=True, eq=False)
class Linear:
    """The layer x @ `weight`.T + `bias` of an MLP. The weight is (out, in), and the bias (out,) or None."""

    weight: Any
    bias: Any = None


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """The layer (x - mean) / sqrt(variance + `eps`) * `weight` + `bias` of an MLP. Either array may be None."""

    weight: Any = None
    bias: Any = None
    eps: float = 1e-5

    def __post_init__(self) -> None:
        _refuse_width(self)


@dataclass(frozen=True, eq=False)
class RMSNorm:
    """The layer x / sqrt(mean(x^2) + `eps`) * `weight` of an MLP. The weight may be None."""

    weight: Any = None
    eps: float = 1e-5

    def __post_init__(self) -> None:
        _refuse_width(self)


def _refuse_width(norm: LayerNorm | RMSNorm) -> None:
    """PyTorch's norms take 32 or (32,) in the weight's place, which would scale every feature by 32."""
    weight = norm.weight
    entry = weight[0] if isinstance(weight, list | tuple) and len(weight) == 1 else weight
    if isinstance(entry, int | np.integer):
        name = type(norm).__name__
        raise InputError(
            f"{name} takes its weight, not the width {weight}: pass the trained array, or write {name}() for no weight"
        )


@dataclass(frozen=True, eq=False)
class Residual:
    """The block `shortcut`(x) + `scale` * `branch`(x) of an MLP, where the branch is a list of layers.

    The scale is a number, or has one for each feature. The shortcut is such a factor too, or else a list of layers.
    """

    branch: Sequence[AnyLayer]
    shortcut: Any = 1.0
    scale: Any = 1.0


AnyLayer = Linear | LayerNorm | RMSNorm | Residual | str


def network_of_layers(layers: Sequence[AnyLayer]) -> Network:
    """Checks a user's layers. In messages, each goes by its place: 2.branch.0 is the first in the third's branch."""
    width = next(_stated_widths(layers, ""), None)
    if width is None:
        raise InputError("an MLP needs at least one layer with a weight")
    builder = _StepBuilder(width)
    builder.chain(layers, "", 0)
    if early := [step for step in builder.steps[:-1] if step.activation in SOFTMAXES]:
        raise InputError(f"layer {early[0].name}: {early[0].activation} must come last")
    return Network(tuple(merged(connected(builder.steps).steps)))


def _named(layers: Any, prefix: str) -> Iterator[tuple[str, AnyLayer]]:
    if not isinstance(layers, list | tuple):
        raise InputError(f"{prefix.rstrip('.') or 'layers'} must be a list of layers, not {type(layers).__name__}")
    for index, layer in enumerate(layers):
        if not isinstance(layer, AnyLayer):
            raise InputError(
                f"layer {prefix}{index} must be an activation's name, or a Linear, LayerNorm, RMSNorm or Residual of "
                f"numba_nn, not {type(layer).__module__}.{type(layer).__name__}"
            )
        yield f"{prefix}{index}", layer


def _stated_widths(layers: Any, prefix: str) -> Iterator[int]:
    """The first is the input's, since layers with no weight keep the width."""
    for name, layer in _named(layers, prefix):
        if isinstance(layer, Residual):
            yield from _stated_widths(layer.branch, f"{name}.branch.")
            if _is_layers(layer.shortcut):
                yield from _stated_widths(layer.shortcut, f"{name}.shortcut.")
        elif isinstance(layer, Linear):
            yield dense_step(name, layer.weight, layer.bias, 0).weight.shape[1]
        elif not isinstance(layer, str) and layer.weight is not None:
            yield from filter(None, parameter(layer.weight, f"layer {name}: weight").shape[-1:])


def _is_layers(shortcut: Any) -> bool:
    if isinstance(shortcut, list | tuple):
        return not shortcut or any(isinstance(each, AnyLayer) for each in shortcut)
    return isinstance(shortcut, AnyLayer)


class _StepBuilder:
    """Each method appends steps that read the value `source`, and returns the number of their result."""

    def __init__(self, width: int) -> None:
        self.steps: list[NetworkStep] = []
        self._widths = [width]

    def chain(self, layers: Any, prefix: str, source: int) -> int:
        for name, layer in _named(layers, prefix):
            source = self._layer(name, layer, source)
        return source

    def _layer(self, name: str, layer: AnyLayer, source: int) -> int:
        if isinstance(layer, Linear):
            return self._append(dense_step(name, layer.weight, layer.bias, source))
        if isinstance(layer, Residual):
            return self._residual(name, layer, source)
        if isinstance(layer, str):
            activation = layer if layer in SOFTMAXES else activation_name(layer, f"layer {name}", *SOFTMAXES)
            return self._append(replace(self._scaling(name, "weight", 1, source), activation=activation))
        step = self._scaling(name, "weight", 1 if layer.weight is None else layer.weight, source)
        step = replace(step, norm="rms_norm", eps=number(layer.eps, f"layer {name}: eps", 0))
        if isinstance(layer, LayerNorm):
            bias = self._per_feature(name, "bias", 0 if layer.bias is None else layer.bias, source)
            step = replace(step, norm="layer_norm", bias=bias)
        return self._append(step)

    def _residual(self, name: str, block: Residual, source: int) -> int:
        branch = self.chain(block.branch, f"{name}.branch.", source)
        if _is_layers(block.shortcut):
            shortcut = self.chain(block.shortcut, f"{name}.shortcut.", source)
        else:
            scaling = self._scaling(name, "shortcut", block.shortcut, source)
            shortcut = source if (scaling.weight == 1).all() else self._append(scaling)
        if self._widths[branch] != self._widths[shortcut]:
            raise InputError(
                f"layer {name}: its branch gives {self._widths[branch]} features, but its shortcut "
                f"{self._widths[shortcut]}; give it a projection, as in shortcut=[Linear(weight)]"
            )
        return self._append(replace(self._scaling(name, "scale", block.scale, branch), skip=shortcut))

    def _scaling(self, name: str, what: str, factors: Any, source: int) -> NetworkStep:
        weight = self._per_feature(name, what, factors, source)
        return NetworkStep(name=name, weight=weight, bias=np.zeros(len(weight)), source=source)

    def _per_feature(self, name: str, what: str, given: Any, source: int) -> NDArray[Any]:
        width = self._widths[source]
        array = parameter(given, f"layer {name}: {what}")
        if array.shape not in ((), (1,), (width,)):
            raise InputError(f"layer {name}: {what} has shape {array.shape}, but there are {width} features")
        return np.broadcast_to(array, width)

    def _append(self, step: NetworkStep) -> int:
        self.steps.append(step)
        self._widths.append(len(step.weight))
        return len(self.steps)
