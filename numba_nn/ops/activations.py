"""Activation functions and their derivatives, as scalar formulas for the CPU and the GPU. NaN stays NaN in all."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Real, jitable
from numba_fem.runtime.lang.vec import reciprocal
from numba_nn.ops.elementary import exponentials, normal_tail, quick_exponential, small_log1p

NAMES = (
    *("identity", "relu", "leaky_relu", "tanh", "hardtanh", "sigmoid"),
    *("elu", "gelu", "gelu_tanh", "silu", "softplus", "exp"),
)
_DEFAULTS = {"leaky_relu": (0.01,), "elu": (1.0,), "hardtanh": (-1.0, 1.0)}  # of their parameters, as in PyTorch
_LARGEST = float(np.finfo(np.float32).max)


class Activation(NamedTuple):
    value: Callable[[Real], Real]
    slope: Callable[[Real], Real]


def activation_name(name: object, argument: str = "activation", *others: str) -> str:
    """The one spelling of the activation that a user means. `others` are further names for the message.

    >>> activation_name("Leaky_ReLU(.20)"), activation_name("elu(1)")
    ('leaky_relu(0.2)', 'elu')
    """
    if name is None:
        return "identity"
    match = re.fullmatch(r"(\w+)(\(.*\))?", name.lower()) if isinstance(name, str) else None
    if not match or match[1] not in (_DEFAULTS if match[2] else NAMES):
        raise InputError(f"{argument} must be None or one of {', '.join(NAMES + others)}, not {name!r}")
    kind = match[1]
    if not match[2]:
        return kind
    try:
        parameters = _parameters(match[0])
    except ValueError:
        parameters = ()
    if kind == "hardtanh":
        if len(parameters) != 2 or not parameters[0] <= parameters[1]:
            raise InputError(f"{argument} {name!r} needs a lower and an upper bound, as in 'hardtanh(0, 6)'")
        parameters = tuple(bound if abs(bound) < _LARGEST else bound * math.inf for bound in parameters)
    elif len(parameters) != 1 or not abs(parameters[0]) <= _LARGEST:
        raise InputError(f"{argument} {name!r} needs one finite number, as in '{kind}(0.2)'")
    if parameters == _DEFAULTS[kind]:
        return kind
    return f"{kind}({', '.join(repr(number).removesuffix('.0') for number in parameters)})"


def _parameters(name: str) -> tuple[float, ...]:
    kind, bracket, listed = name.removesuffix(")").partition("(")
    return tuple(map(float, listed.split(","))) if bracket else _DEFAULTS[kind]


@cache
def activation_of(name: str, dtype: np.dtype[Any]) -> Activation:
    """For a name from `activation_name`, in float32 or float64. Parameters are compiled in."""
    kind = name.partition("(")[0]
    if kind not in _DEFAULTS:
        return _without_parameters(dtype)[kind]
    return _FAMILIES[kind](dtype, *map(dtype.type, _parameters(name)))


def _leaky_relu(dtype: np.dtype[Any], alpha: Real) -> Activation:
    zero = dtype.type(0)
    one = dtype.type(1)

    def leaky_relu(z: Real) -> Real:
        return alpha * z if z < zero else z

    def leaky_relu_slope(z: Real) -> Real:
        return one if z > zero else alpha if z <= zero else z

    return Activation(jitable(leaky_relu), jitable(leaky_relu_slope))


def _elu(dtype: np.dtype[Any], alpha: Real) -> Activation:
    zero = dtype.type(0)
    one = dtype.type(1)
    exp, expm1 = exponentials(dtype)

    def elu(z: Real) -> Real:
        below = alpha * expm1(z)
        return z if z > zero else below

    def elu_slope(z: Real) -> Real:
        below = alpha * exp(z)
        return one if z > zero else below

    return Activation(jitable(elu), jitable(elu_slope))


def _hardtanh(dtype: np.dtype[Any], low: Real, high: Real) -> Activation:
    zero = dtype.type(0)
    one = dtype.type(1)

    def hardtanh(z: Real) -> Real:
        return low if z < low else high if z > high else z

    def hardtanh_slope(z: Real) -> Real:
        return zero if z <= low else zero if z >= high else one if z == z else z

    return Activation(jitable(hardtanh), jitable(hardtanh_slope))


_FAMILIES: dict[str, Callable[..., Activation]] = {"leaky_relu": _leaky_relu, "elu": _elu, "hardtanh": _hardtanh}


@cache
def _without_parameters(dtype: np.dtype[Any]) -> dict[str, Activation]:
    real = dtype.type
    exp, expm1 = exponentials(dtype)
    tail = normal_tail(dtype)
    quick_exp = quick_exponential(dtype)
    is_single = dtype == np.float32
    log1p = small_log1p(dtype)
    zero = real(0)
    one = real(1)
    two = real(2)
    saturated = real(20)  # past this, tanh is 1 in any precision
    normal_peak = real(1 / math.sqrt(2 * math.pi))
    linear = real(2 * math.sqrt(2 / math.pi))
    cubic = real(2 * math.sqrt(2 / math.pi) * 0.044715)

    def identity(z: Real) -> Real:
        return real(z)

    def identity_slope(z: Real) -> Real:
        return one if z == z else z

    def relu(z: Real) -> Real:
        return zero if z < zero else z

    def relu_slope(z: Real) -> Real:
        return one if z > zero else zero if z <= zero else z

    def tanh(z: Real) -> Real:
        grown = expm1(two * (saturated if abs(z) > saturated else abs(z)))
        size = grown / (grown + two)
        return -size if z < zero else size

    def tanh_slope(z: Real) -> Real:
        return real(4) * sigmoid_slope(two * z)

    def sigmoid(z: Real) -> Real:
        return one / (one + exp(-z))

    def sigmoid_slope(z: Real) -> Real:
        small = exp(-abs(z))
        return small / ((one + small) * (one + small))

    def gelu(z: Real) -> Real:
        beyond = tail(abs(z))
        return z * (beyond if z < zero else one - beyond)

    def gelu_slope(z: Real) -> Real:
        beyond = tail(abs(z))
        return (beyond if z < zero else one - beyond) + z * normal_peak * exp(-z * z / two)

    def gelu_tanh(z: Real) -> Real:
        inner = z * (linear + cubic * z * z)
        return z * (reciprocal(one + quick_exp(-inner)) if is_single else sigmoid(inner))

    def gelu_tanh_slope(z: Real) -> Real:
        near = saturated if z > saturated else -saturated if z < -saturated else z  # or infinity would meet zero
        inner = near * (linear + cubic * near * near)
        return sigmoid(inner) + near * sigmoid_slope(inner) * (linear + real(3) * cubic * near * near)

    def silu(z: Real) -> Real:
        return z * sigmoid(z)

    def silu_slope(z: Real) -> Real:
        return sigmoid(z) + z * sigmoid_slope(z)

    def softplus(z: Real) -> Real:
        return (zero if z < zero else z) + log1p(exp(-abs(z)))

    jitable(sigmoid), jitable(sigmoid_slope)  # first, since the names of others come from theirs
    return {
        "identity": Activation(jitable(identity), jitable(identity_slope)),
        "relu": Activation(jitable(relu), jitable(relu_slope)),
        "tanh": Activation(jitable(tanh), jitable(tanh_slope)),
        "sigmoid": Activation(sigmoid, sigmoid_slope),
        "gelu": Activation(jitable(gelu), jitable(gelu_slope)),
        "gelu_tanh": Activation(jitable(gelu_tanh), jitable(gelu_tanh_slope)),
        "silu": Activation(jitable(silu), jitable(silu_slope)),
        "softplus": Activation(jitable(softplus), sigmoid),
        "exp": Activation(exp, exp),
    }
