"""The ONNX operators that are an activation by themselves, perhaps between two scales."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.onnx_constants import compact, real
from numba_nn.mlp.formats.onnx_file import OnnxNode
from numba_nn.mlp.formats.onnx_signal import Signal, require_constants
from numba_nn.ops.activations import activation_name

PLAIN = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Exp": "exp",
    "Sin": "sin",
    "Cos": "cos",
    "Softplus": "softplus",
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
}
ACTIVATIONS = (*PLAIN, "Gelu", "Swish", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Clip", "Max", "Min")
_SELU_ALPHA = 1.6732632
_SELU_GAMMA = 1.050701


def activated(node: OnnxNode, operands: list[Any]) -> Affine:
    if node.operator in ("Max", "Min") and not isinstance(operands[0], Signal):
        operands = operands[::-1]
    signal, *others = operands
    require_constants(*others)
    z: Affine = signal.features
    match node.operator:
        case "Gelu":
            return z.activated({b"none": "gelu", b"tanh": "gelu_tanh"}[node.attributes.get("approximate", b"none")])
        case "Swish":
            alpha = attribute(node, "alpha", 1)
            return z.scaled(alpha).activated("silu").scaled(1 / alpha)
        case "LeakyRelu":
            return z.activated(_named("leaky_relu", attribute(node, "alpha", 0.01)))
        case "PRelu":
            return z.activated(_named("leaky_relu", _scalar(others[0], "slope")))
        case "Elu":
            return z.activated(_named("elu", attribute(node, "alpha", 1)))
        case "Selu":
            elu = _named("elu", attribute(node, "alpha", _SELU_ALPHA))
            return z.activated(elu).scaled(attribute(node, "gamma", _SELU_GAMMA))
        case "Celu":
            alpha = attribute(node, "alpha", 1)
            return z.scaled(1 / alpha).activated("elu").scaled(alpha)
        case "Max":
            return _clipped(z, max(_scalar(other, "bound") for other in others), math.inf)
        case "Min":
            return _clipped(z, -math.inf, min(_scalar(other, "bound") for other in others))
        case "Clip":
            low, high = [*others, None, None][:2]
            low = attribute(node, "min", -math.inf) if low is None else _scalar(low, "bound")
            high = attribute(node, "max", math.inf) if high is None else _scalar(high, "bound")
            return _clipped(z, low, high)
    return z.activated(PLAIN[node.operator])


def uniform(array: NDArray[Any] | None) -> float | None:
    """Returns the value of all entries, or None if they differ."""
    if array is None or not array.size:
        return None
    entries = real(compact(array))
    return float(entries.flat[0]) if (entries == entries.flat[0]).all() else None


def _clipped(z: Affine, low: float, high: float) -> Affine:
    name = _named("hardtanh", min(low, high), high)
    if name == "hardtanh(-inf, inf)":
        return z
    return z.activated("relu" if name == "hardtanh(0, inf)" else name)


def _named(kind: str, *parameters: float) -> str:
    return activation_name(f"{kind}({', '.join(map(repr, parameters))})")


def attribute(node: OnnxNode, name: str, default: float) -> float:
    """Reads a float32 attribute as its shortest decimal, which is the number that the model's author wrote."""
    return float(str(np.float32(node.attributes.get(name, default))))


def _scalar(array: NDArray[Any], what: str) -> float:
    number = uniform(array)
    if number is None:
        raise InputError(f"its {what} differs between features, but an activation has one for all")
    return float(str(np.float32(number))) if array.dtype == np.float32 else number
