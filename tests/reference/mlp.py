"""Dense networks in float64, with SciPy's special functions. Derivatives are taken with a complex step."""

import numpy as np
from scipy import special


def _sigmoid(z):
    return (1 + np.tanh(z / 2)) / 2 if np.iscomplexobj(z) else special.expit(z)


def _softmax(z):
    powers = np.exp(z - z.real.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _log_softmax(z):
    lowered = z - z.real.max(axis=-1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(axis=-1, keepdims=True))


def _softplus(z):
    return np.log(1 + np.exp(z)) if np.iscomplexobj(z) else np.logaddexp(0, z)


ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.where(z.real <= 0, 0, z),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "leaky_relu": lambda z, alpha=0.01: np.where(z.real > 0, z, alpha * z),
    "hardtanh": lambda z, low=-1, high=1: np.where(z.real <= low, low, np.where(z.real >= high, high, z)),
    "softplus": _softplus,
    "elu": lambda z, alpha=1: np.where(z.real > 0, z, alpha * np.expm1(np.where(z.real > 0, 0, z))),
    "gelu": lambda z: z * special.erfc(-z / np.sqrt(2)) / 2,
    "gelu_tanh": lambda z: z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2,
    "silu": lambda z: z * _sigmoid(z),
    "exp": np.exp,
    "sin": lambda z, omega=1: np.sin(omega * z),
    "cos": lambda z, omega=1: np.cos(omega * z),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}


def activated(name, z):
    """The name may have parameters, as in "hardtanh(0, 6)"."""
    kind, *parameters = name.replace("(", ",").rstrip(")").split(",")
    return ACTIVATIONS[kind](z, *map(float, parameters))


def forward(weights, biases, activations, x):
    """One activation's name for each layer."""
    x = np.asarray(x, np.result_type(x, np.float64))
    for weight, bias, name in zip(weights, biases, activations, strict=True):
        x = activated(name, np.inner(x, np.asarray(weight, np.float64)) + np.asarray(bias, np.float64))
    return x


def through(layers, x):
    """`layers` are names of activations, and records that are told apart by the names of their classes."""
    x = np.asarray(x, np.result_type(x, np.float64))
    for layer in layers:
        kind = type(layer).__name__
        if kind == "str":
            x = activated(layer, x)
        elif kind == "Residual":
            shortcut = through(layer.shortcut, x) if isinstance(layer.shortcut, list) else layer.shortcut * x
            x = shortcut + layer.scale * through(layer.branch, x)
        elif kind == "Linear":
            x = np.inner(x, layer.weight)
        else:
            u = x - x.mean(axis=-1, keepdims=True) if kind == "LayerNorm" else x
            x = u * ((u * u).mean(axis=-1, keepdims=True) + layer.eps) ** -0.5
            x = x if layer.weight is None else x * layer.weight
        if getattr(layer, "bias", None) is not None:
            x = x + layer.bias
    return x


def jacobian_of(function, x):
    """(..., out, in)."""
    step = 1e-30
    moved = np.asarray(x, np.float64)[..., None, :] + 1j * step * np.eye(np.shape(x)[-1])
    return function(moved).imag.swapaxes(-1, -2) / step


def jacobian(weights, biases, activations, x):
    return jacobian_of(lambda moved: forward(weights, biases, activations, moved), x)
