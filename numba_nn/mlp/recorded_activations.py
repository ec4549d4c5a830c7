"""The activation functions, for recorded values. Their derivatives are found from these formulas."""

import math
from collections.abc import Callable

from numba_fem.runtime.recording.scalars import Value, apply, maximum, minimum, where
from numba_nn.ops.activations import parameters_of


def _sigmoid(z: Value) -> Value:
    small = apply("exp", -abs(z))
    return where(z < 0, small, 1.0) / (1 + small)


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "identity": lambda z: z,
    "relu": lambda z: maximum(z, 0.0),
    "leaky_relu": lambda z, alpha: where(z < 0, alpha * z, z),
    "tanh": lambda z: apply("tanh", z),
    "hardtanh": lambda z, low, high: minimum(maximum(z, low), high),
    "sigmoid": _sigmoid,
    "elu": lambda z, alpha: where(z > 0, z, alpha * apply("expm1", z)),
    "gelu": lambda z: z * (1 + apply("erf", z / math.sqrt(2))) / 2,
    "gelu_tanh": lambda z: z * (1 + apply("tanh", math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2,
    "silu": lambda z: z * _sigmoid(z),
    "softplus": lambda z: maximum(z, 0.0) + apply("log1p", apply("exp", -abs(z))),
    "exp": lambda z: apply("exp", z),
    "sin": lambda z, omega: apply("sin", omega * z),
    "cos": lambda z, omega: apply("cos", omega * z),
}


def recorded_activation(name: str) -> Callable[[Value], Value]:
    kind = name.partition("(")[0]
    return lambda z: _ACTIVATIONS[kind](z, *parameters_of(name))
