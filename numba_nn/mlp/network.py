"""An MLP apart from any device: its checked weights, biases and activations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.interop import finite_on_host
from numba_fem.runtime.errors import InputError
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.activations import activation_name

Activations = str | Sequence[str | None] | None


@dataclass(frozen=True, eq=False)
class Network:
    """Layer i computes activations[i](x @ weights[i].T + biases[i]). `names` are the layers' names in messages."""

    weights: tuple[NDArray[Any], ...]
    biases: tuple[NDArray[Any], ...]
    activations: tuple[str, ...]
    names: tuple[str, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        return self.weights[0].shape[1], *(len(bias) for bias in self.biases)

    def astype(self, dtype: np.dtype[Any]) -> "Network":
        """Returns a network of read-only copies, so that its arrays cannot come to differ from those on a device."""

        def rounded(arrays: tuple[NDArray[Any], ...], kind: str) -> tuple[NDArray[Any], ...]:
            named = zip(arrays, self.names, strict=True)
            return tuple(_rounded(array, dtype, f"layer {name}: {kind}") for array, name in named)

        return replace(self, weights=rounded(self.weights, "weight"), biases=rounded(self.biases, "bias"))


def checked_network(
    weights: Sequence[Any],
    biases: Sequence[Any] | None,
    activation: Activations,
    output: str | None,
    names: Sequence[str] | None = None,
) -> Network:
    """Checks a user's layers. `activation` is one name, or one for each layer but the last. A bias of None is zero."""
    matrices = _listed(weights, "weights")
    if not matrices:
        raise InputError("an MLP needs at least one layer, but there are no weights")
    vectors: list[Any] = [None] * len(matrices) if biases is None else _listed(biases, "biases")
    if len(vectors) != len(matrices):
        raise InputError(f"there are {len(matrices)} weights but {len(vectors)} biases; None stands for no bias")
    names = tuple(map(str, range(len(matrices)) if names is None else names))
    for index, name in enumerate(names):
        matrices[index] = weight = finite_on_host(matrices[index], f"layer {name}: weight")
        if weight.ndim != 2 or not weight.size:
            raise InputError(f"layer {name}: weight must be a matrix (out, in), but its shape is {weight.shape}")
        if index and weight.shape[1] != len(matrices[index - 1]):
            raise InputError(
                f"layer {name}: weight has shape {weight.shape}, so it takes {weight.shape[1]} inputs, but layer "
                f"{names[index - 1]} gives {len(matrices[index - 1])}; weights are (out, in)"
            )
        given = np.zeros(len(weight), weight.dtype) if vectors[index] is None else vectors[index]
        vectors[index] = bias = finite_on_host(given, f"layer {name}: bias")
        if bias.shape != weight.shape[:1]:
            raise InputError(
                f"layer {name}: bias has shape {bias.shape}, but weight has shape {weight.shape}, so it must be "
                f"{weight.shape[:1]}; weights are (out, in)"
            )
    last = output if isinstance(output, str) and output in SOFTMAXES else activation_name(output, "output", *SOFTMAXES)
    hidden = _hidden(activation, len(names) - 1)
    return Network(weights=tuple(matrices), biases=tuple(vectors), activations=(*hidden, last), names=names)


def _listed(arrays: Any, name: str) -> list[Any]:
    if hasattr(arrays, "state_dict"):
        raise InputError(f"{name} must be a list of arrays: pass those of the model's layers, or export and load it")
    if hasattr(arrays, "keys") or isinstance(arrays, str) or not hasattr(arrays, "__iter__"):
        raise InputError(f"{name} must be a list with an array for each layer, not {type(arrays).__name__}")
    return [array.detach() if getattr(array, "requires_grad", False) else array for array in arrays]


def _hidden(activation: Activations, count: int) -> list[str]:
    if not isinstance(activation, list | tuple):
        return [activation_name(activation)] * count
    if len(activation) != count:
        raise InputError(
            f"activation lists {len(activation)} names, but {count} layers come before the last, which `output` is for"
        )
    return [activation_name(name) for name in activation]


def _rounded(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        copy = np.array(array, dtype, order="C")
    if not np.isfinite(copy).all():
        raise InputError(f"{name} reaches {np.abs(array).max():.3g}, which is too large for {dtype}")
    copy.flags.writeable = False
    return copy
