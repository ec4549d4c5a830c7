"""Activation functions and their derivatives, as scalar formulas for the CPU and the GPU. All propagate NaN."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Real, jitable
from numba_fem.runtime.lang.vec import reciprocal
from numba_nn.ops.elementary import exponentials, normal_tail, quick_exponential, sinusoids, small_log1p

NAMES = (
    "identity",
    "relu",
    "leaky_relu",
    "tanh",
    "hardtanh",
    "sigmoid",
    "elu",
    "gelu",
    "gelu_tanh",
    "silu",
    "softplus",
    "exp",
    "sin",
    "cos",
)
_DEFAULTS = {"leaky_relu": (0.01,), "elu": (1.0,), "hardtanh": (-1.0, 1.0), "sin": (1.0,), "cos": (1.0,)}  # parameters
_LARGEST = float(np.finfo(np.float32).max)


class Activation(NamedTuple):
    """f(z) and f'(z)."""

    value: Callable[[Real], Real]
    derivative: Callable[[Real], Real]


def activation_name(name: object, argument: str = "activation", *others: str) -> str:
    """Returns the canonical spelling of an activation. `others` are further names for the error message.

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
        parameters = parameters_of(match[0])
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


def parameters_of(name: str) -> tuple[float, ...]:
    """The numbers in an activation's brackets, or its defaults."""
    kind, bracket, listed = name.removesuffix(")").partition("(")
    return tuple(map(float, listed.split(","))) if bracket else _DEFAULTS.get(kind, ())


@cache
def activation_of(name: str, dtype: np.dtype[Any]) -> Activation:
    """Returns the formulas for a name from `activation_name`, in float32 or float64. Parameters are compiled in."""
    kind = name.partition("(")[0]
    if kind not in _DEFAULTS:
        return _without_parameters(dtype)[kind]
    return _FAMILIES[kind](dtype, *map(dtype.type, parameters_of(name)))


def _leaky_relu(dtype: np.dtype[Any], alpha: Real) -> Activation:
    """f(z) = z if z >= 0, else alpha z."""
    zero = dtype.type(0)
    one = dtype.type(1)

    def leaky_relu(z: Real) -> Real:
        return alpha * z if z < zero else z

    def leaky_relu_derivative(z: Real) -> Real:
        return one if z > zero else alpha if z <= zero else z

    return Activation(value=jitable(leaky_relu), derivative=jitable(leaky_relu_derivative))


def _elu(dtype: np.dtype[Any], alpha: Real) -> Activation:
    """f(z) = z if z > 0, else alpha (exp(z) - 1)."""
    zero = dtype.type(0)
    one = dtype.type(1)
    exp, expm1 = exponentials(dtype)

    def elu(z: Real) -> Real:
        below = alpha * expm1(z)
        return z if z > zero else below

    def elu_derivative(z: Real) -> Real:
        below = alpha * exp(z)
        return one if z > zero else below

    return Activation(value=jitable(elu), derivative=jitable(elu_derivative))


def _hardtanh(dtype: np.dtype[Any], low: Real, high: Real) -> Activation:
    """f(z) = min(max(z, low), high)."""
    zero = dtype.type(0)
    one = dtype.type(1)

    def hardtanh(z: Real) -> Real:
        return low if z < low else high if z > high else z

    def hardtanh_derivative(z: Real) -> Real:
        return zero if z <= low else zero if z >= high else one if z == z else z

    return Activation(value=jitable(hardtanh), derivative=jitable(hardtanh_derivative))


def _sin(dtype: np.dtype[Any], omega: Real) -> Activation:
    """f(z) = sin(omega z)."""
    sin, cos = sinusoids(dtype)

    def sine(z: Real) -> Real:
        return sin(omega * z)

    def sine_derivative(z: Real) -> Real:
        return omega * cos(omega * z)

    return Activation(value=jitable(sine), derivative=jitable(sine_derivative))


def _cos(dtype: np.dtype[Any], omega: Real) -> Activation:
    """f(z) = cos(omega z)."""
    sin, cos = sinusoids(dtype)

    def cosine(z: Real) -> Real:
        return cos(omega * z)

    def cosine_derivative(z: Real) -> Real:
        return -omega * sin(omega * z)

    return Activation(value=jitable(cosine), derivative=jitable(cosine_derivative))


_FAMILIES: dict[str, Callable[..., Activation]] = {
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "hardtanh": _hardtanh,
    "sin": _sin,
    "cos": _cos,
}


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
    density_at_zero = real(1 / math.sqrt(2 * math.pi))
    linear = real(2 * math.sqrt(2 / math.pi))
    cubic = real(2 * math.sqrt(2 / math.pi) * 0.044715)

    def identity(z: Real) -> Real:
        return real(z)

    def identity_derivative(z: Real) -> Real:
        return one if z == z else z

    def relu(z: Real) -> Real:
        return zero if z < zero else z

    def relu_derivative(z: Real) -> Real:
        return one if z > zero else zero if z <= zero else z

    def tanh(z: Real) -> Real:
        """tanh |z| = expm1(2 |z|) / (expm1(2 |z|) + 2)."""
        growth = expm1(two * (saturated if abs(z) > saturated else abs(z)))
        size = growth / (growth + two)
        return -size if z < zero else size

    def tanh_derivative(z: Real) -> Real:
        return real(4) * sigmoid_derivative(two * z)

    def sigmoid(z: Real) -> Real:
        return one / (one + exp(-z))

    def sigmoid_derivative(z: Real) -> Real:
        small = exp(-abs(z))
        return small / ((one + small) * (one + small))

    def gelu(z: Real) -> Real:
        """f(z) = z Phi(z), with Phi the standard normal distribution function."""
        upper_tail = tail(abs(z))
        return z * (upper_tail if z < zero else one - upper_tail)

    def gelu_derivative(z: Real) -> Real:
        upper_tail = tail(abs(z))
        return (upper_tail if z < zero else one - upper_tail) + z * density_at_zero * exp(-z * z / two)

    def gelu_tanh(z: Real) -> Real:
        """f(z) = z (1 + tanh(u)) / 2 = z sigmoid(2 u), with u = sqrt(2 / pi) (z + 0.044715 z^3)."""
        inner = z * (linear + cubic * z * z)
        return z * (reciprocal(one + quick_exp(-inner)) if is_single else sigmoid(inner))

    def gelu_tanh_derivative(z: Real) -> Real:
        clipped = saturated if z > saturated else -saturated if z < -saturated else z  # avoids inf * 0
        inner = clipped * (linear + cubic * clipped * clipped)
        return sigmoid(inner) + clipped * sigmoid_derivative(inner) * (linear + real(3) * cubic * clipped * clipped)

    def silu(z: Real) -> Real:
        return z * sigmoid(z)

    def silu_derivative(z: Real) -> Real:
        return sigmoid(z) + z * sigmoid_derivative(z)

    def softplus(z: Real) -> Real:
        """f(z) = log(1 + exp(z)) = max(z, 0) + log1p(exp(-|z|))."""
        return (zero if z < zero else z) + log1p(exp(-abs(z)))

    # These two come first, since the compiled names of the others are made from theirs.
    jitable(sigmoid)
    jitable(sigmoid_derivative)
    return {
        "identity": Activation(value=jitable(identity), derivative=jitable(identity_derivative)),
        "relu": Activation(value=jitable(relu), derivative=jitable(relu_derivative)),
        "tanh": Activation(value=jitable(tanh), derivative=jitable(tanh_derivative)),
        "sigmoid": Activation(value=sigmoid, derivative=sigmoid_derivative),
        "gelu": Activation(value=jitable(gelu), derivative=jitable(gelu_derivative)),
        "gelu_tanh": Activation(value=jitable(gelu_tanh), derivative=jitable(gelu_tanh_derivative)),
        "silu": Activation(value=jitable(silu), derivative=jitable(silu_derivative)),
        "softplus": Activation(value=jitable(softplus), derivative=sigmoid),
        "exp": Activation(value=exp, derivative=exp),
    }
