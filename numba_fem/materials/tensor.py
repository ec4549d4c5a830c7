"""Functions of 3 x 3 tensors, recorded or plain. Users have them as `fem.tensor`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.recording import roots, scalars, spectral
from numba_fem.runtime.recording.context import current, is_recording
from numba_fem.runtime.recording.scalars import apply, is_recorded

_ASYMMETRY = 1e-6  # that rounding can explain, relative to the tensor


def _tensor(A: Any) -> Any:
    array = np.asarray(A)
    if array.shape[-2:] != (3, 3):
        raise InputError(f"a 3 x 3 tensor is needed here, not {f'shape {array.shape}' if array.ndim else 'a number'}")
    return array


def _entry(A: Any, i: int, j: int) -> Any:
    return A[..., i % 3, j % 3][()]


def _cofactor(A: Any, i: int, j: int) -> Any:
    return _entry(A, i + 1, j + 1) * _entry(A, i + 2, j + 2) - _entry(A, i + 1, j + 2) * _entry(A, i + 2, j + 1)


def eye(size: int = 3) -> Any:
    """The identity."""
    return np.eye(size, dtype=object if current().is_users else float)


def trace(A: Any) -> Any:
    """A_ii."""
    return np.trace(_tensor(A), axis1=-2, axis2=-1)


def det(A: Any) -> Any:
    """The determinant."""
    A = _tensor(A)
    return sum(_entry(A, 0, j) * _cofactor(A, 0, j) for j in range(3))


def inv(A: Any) -> Any:
    """The inverse."""
    A = _tensor(A)
    if not is_recorded(A):
        return np.linalg.inv(A.astype(float))
    return np.array([[_cofactor(A, j, i) for j in range(3)] for i in range(3)]) / det(A)


def sym(A: Any) -> Any:
    """(A + A^T) / 2."""
    A = _tensor(A)
    return (A + A.swapaxes(-1, -2)) / 2


def dev(A: Any) -> Any:
    """The deviator, A - tr(A) I / 3."""
    return _tensor(A) - np.multiply.outer(trace(A) / 3, np.eye(3))


def ddot(A: Any, B: Any) -> Any:
    """A_ij B_ij."""
    return (_tensor(A) * _tensor(B)).sum(axis=(-2, -1))


def norm(A: Any) -> Any:
    """The root of the sum of the squares, of a tensor or a vector. Its derivative at zero is taken as zero."""
    squares = np.dot(A, A) if np.ndim(A) == 1 else ddot(A, A)
    return _of_numbers(lambda x: apply("sqrt", x), np.sqrt, squares)


def outer(a: Any, b: Any) -> Any:
    """The tensor a_i b_j."""
    return np.asarray(a)[..., :, None] * np.asarray(b)[..., None, :]


def eigenvalues(A: Any) -> Any:
    """Those of a symmetric tensor, in ascending order. Where they repeat, treat all three alike, as an energy does."""
    A = _symmetric(A)
    return spectral.eigenvalues(A) if is_recorded(A) else np.linalg.eigvalsh(A)


def log(A: Any) -> Any:
    """The natural logarithm of a number, or of a symmetric tensor."""
    return _of_number_or_tensor(lambda x: apply("log", x), np.log, A)


def exp(A: Any) -> Any:
    """The exponential of a number, or of a symmetric tensor."""
    return _of_number_or_tensor(lambda x: apply("exp", x), np.exp, A, scale=lambda x: 1.0)


def sqrt(A: Any) -> Any:
    """The square root of a number, or of a symmetric tensor."""
    return _of_number_or_tensor(lambda x: apply("sqrt", x), np.sqrt, A)


def power(A: Any, exponent: Any) -> Any:
    """A power of a number, or of a positive definite tensor. `A ** exponent` would raise each entry."""
    if is_recorded(exponent):
        return exp(log(A) * exponent) if np.shape(A) == (3, 3) else A**exponent
    return _of_number_or_tensor(lambda x: x**exponent, lambda x: x**exponent, A)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and `b` elsewhere. A NaN in the other does no harm."""
    if is_recorded((condition, a, b)):
        return np.frompyfunc(scalars.where, 3, 1)(condition, a, b)
    return np.where(condition, a, b)[()]


def root(residual: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The x between `low` and `high` for which residual(x) = 0. It is NaN if the residual has one sign at both."""
    if is_recording():
        return roots.root(residual, low, high)
    from scipy.optimize import brentq

    if low == high:
        return low
    return brentq(residual, low, high, xtol=1e-300) if residual(low) * residual(high) <= 0 else math.nan


def _of_numbers(recorded: spectral.Function, plain: spectral.Function, x: Any) -> Any:
    return np.frompyfunc(recorded, 1, 1)(x) if is_recorded(x) else plain(np.asarray(x, float))


def _of_number_or_tensor(
    recorded: spectral.Function, plain: spectral.Function, A: Any, scale: spectral.Function = abs
) -> Any:
    if np.shape(A)[-2:] != (3, 3):
        return _of_numbers(recorded, plain, A)
    A = _symmetric(A)
    if is_recorded(A):
        return spectral.isotropic(recorded, A, scale)
    values, vectors = np.linalg.eigh(A)
    return (vectors * plain(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def _symmetric(A: Any) -> Any:
    """A recorded tensor is NaN where it is not symmetric."""
    A = _tensor(A)
    skew = A - A.swapaxes(-1, -2)
    is_unsymmetric = ddot(skew, skew) > _ASYMMETRY**2 * (ddot(A, A) + _ASYMMETRY**2)
    if is_recorded(is_unsymmetric):
        return A + scalars.with_line(scalars.where(is_unsymmetric, math.nan, 0.0))
    if np.any(is_unsymmetric):
        raise InputError("a symmetric tensor is needed here, such as F.T @ F")
    return A if is_recorded(A) else A.astype(float)
