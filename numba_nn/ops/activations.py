"""Activation functions and their derivatives, as scalar formulas for the CPU and the GPU. NaN stays NaN in all."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Real, jitable
from numba_fem.runtime.vec import reciprocal
from numba_nn.ops.elementary import exponentials, normal_tail, quick_exponential

NAMES = ("identity", "relu", "tanh", "sigmoid", "elu", "gelu", "gelu_tanh", "silu", "exp")


class Activation(NamedTuple):
    value: Callable[[Real], Real]
    slope: Callable[[Real], Real]


def activation_name(name: object, argument: str = "activation", *others: str) -> str:
    """The name in NAMES that a user's means. `others` are further names for the message."""
    if name is None:
        return "identity"
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise InputError(f"{argument} must be None or one of {', '.join(NAMES + others)}, not {name!r}")
    return name.lower()


@cache
def activations(dtype: np.dtype[Any]) -> dict[str, Activation]:
    """For float32 or float64."""
    real, (exp, expm1), tail = dtype.type, exponentials(dtype), normal_tail(dtype)
    quick_exp, is_single = quick_exponential(dtype), dtype == np.float32
    zero, one, two = real(0), real(1), real(2)
    saturated = real(20)  # past this, tanh is 1 in any precision
    normal_peak = real(1 / math.sqrt(2 * math.pi))
    linear, cubic = real(2 * math.sqrt(2 / math.pi)), real(2 * math.sqrt(2 / math.pi) * 0.044715)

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

    def elu(z: Real) -> Real:
        below = expm1(z)
        return z if z > zero else below

    def elu_slope(z: Real) -> Real:
        return exp(zero if z > zero else z)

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

    jitable(sigmoid), jitable(sigmoid_slope)  # first, since the names of others come from theirs
    return {
        "identity": Activation(jitable(identity), jitable(identity_slope)),
        "relu": Activation(jitable(relu), jitable(relu_slope)),
        "tanh": Activation(jitable(tanh), jitable(tanh_slope)),
        "sigmoid": Activation(sigmoid, sigmoid_slope),
        "elu": Activation(jitable(elu), jitable(elu_slope)),
        "gelu": Activation(jitable(gelu), jitable(gelu_slope)),
        "gelu_tanh": Activation(jitable(gelu_tanh), jitable(gelu_tanh_slope)),
        "silu": Activation(jitable(silu), jitable(silu_slope)),
        "exp": Activation(exp, exp),
    }
