"""Eigenvalues and functions of a recorded symmetric tensor X, with derivatives that hold at repeated eigenvalues.

Jacobi's method gives the eigenvalues x_i, and the eigenvectors as the rows of Q. They get no derivatives, since those
of Q are infinite where eigenvalues meet. Instead, each function is its Taylor polynomial in D = Q dX Q^T, whose
coefficients are divided differences (Daleckii and Krein; see Higham, Functions of Matrices, 2008, chapter 3).
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.vec import joined, vec
from numba_fem.runtime.recording.derivatives import gradient, offset
from numba_fem.runtime.recording.listing import Routine
from numba_fem.runtime.recording.scalars import Value, as_values, frozen, maximum, variation, where

Function = Callable[[Value], Value]

_MOST_ROTATIONS = 30
_CLOSE = 1e-3, 1e-4  # eigenvalues count as repeated within this, in divided differences of the first and second order
_GAP = 1e-7  # that `eigenvalues` keeps between them, relative to the largest
_LEAST_GAP = 1e-10


@jitable
def _ascending(a: Real, u: Vec, b: Real, v: Vec) -> tuple[Real, Vec, Real, Vec]:
    return (b, v, a, u) if b < a else (a, u, b, v)


@jitable
def jacobi(X: Vec, row: Array) -> Vec:
    """From xx, yy, zz, xy, yz and xz: the ascending eigenvalues, then the eigenvectors."""
    a, b, c = X[0], X[1], X[2]
    ab, bc, ca = X[3], X[4], X[5]
    u = vec(1.0, 0.0, 0.0)
    v = vec(0.0, 1.0, 0.0)
    w = vec(0.0, 0.0, 1.0)
    size = abs(a) + abs(b) + abs(c) + abs(ab) + abs(bc) + abs(ca)
    for _ in range(_MOST_ROTATIONS):
        if not abs(ab) + abs(bc) + abs(ca) > 1e-17 * size:
            break
        # The rotation about w that makes ab zero. Then the axes move on by one.
        d = b - a
        tangent = 2 * ab / (d + math.copysign(math.sqrt(d * d + 4 * ab * ab) + 1e-150, d))
        cosine = 1 / math.sqrt(1 + tangent * tangent)
        sine = tangent * cosine
        a, b, c = b + tangent * ab, c, a - tangent * ab
        ab, bc, ca = sine * ca + cosine * bc, cosine * ca - sine * bc, 0.0
        u, v, w = u * sine + v * cosine, w, u * cosine - v * sine
    a, u, b, v = _ascending(a, u, b, v)
    b, v, c, w = _ascending(b, v, c, w)
    a, u, b, v = _ascending(a, u, b, v)
    return joined(joined(vec(a, b, c) + 0 * size, u), joined(v, w))  # a NaN in X spreads


def _decomposed(tensor: Any) -> tuple[Any, Any, Any]:
    """x, Q and D, of the tensor's symmetric part."""
    X = as_values(tensor)
    X = (X + X.T) / 2
    results = Routine({12: jacobi})(X[0, 0], X[1, 1], X[2, 2], X[0, 1], X[1, 2], X[0, 2])
    Q = results[3:].reshape(3, 3)
    return results[:3], Q, _mirrored(Q @ np.frompyfunc(variation, 1, 1)(X) @ Q.T)


def _mirrored(X: Any) -> Any:
    return np.where(np.tri(3, dtype=bool), X.T, X)


def _derivative(f: Function) -> Function:
    return lambda x: gradient(f, x)


def _divided_differences(f: Function, x: Any, scale: Function) -> Callable[..., Value]:
    """f[x_i], f[x_i, x_j] and f[x_i, x_j, x_k], as a function of ascending indices."""
    slope = cache(lambda i: _derivative(f)(x[i]))
    curvature = cache(lambda i: _derivative(_derivative(f))(x[i]))

    @cache
    def difference(*indices: int) -> Value:
        first, last = indices[0], indices[-1]
        width = x[last] - x[first]
        if len(indices) == 1:
            return frozen(f(x[first]))
        if len(indices) == 2:
            limit = (slope(first) + slope(last)) / 2 - width * (curvature(last) - curvature(first)) / 12
        else:
            limit = sum(map(curvature, indices)) / 6
        if first == last:
            return frozen(limit)
        quotient = (difference(*indices[1:]) - difference(*indices[:-1])) / width
        return frozen(where(width <= _CLOSE[len(indices) - 2] * scale(x[first]), limit, quotient))

    return difference


def isotropic(f: Function, X: Any, scale: Function = abs) -> Any:
    """The tensor with X's eigenvectors and the eigenvalues f(x). Near x, f changes over the length scale(x).

    f may read other recorded values, but gets no derivatives by them.
    """
    x, Q, D = _decomposed(X)
    difference = _divided_differences(f, x, scale)
    Y = np.zeros((3, 3), object)
    for i, j in itertools.combinations_with_replacement(range(3), 2):
        second_order = sum(difference(*sorted((i, k, j))) * (D[i, k] * D[k, j]) for k in range(3))
        Y[i, j] = (difference(i) if i == j else 0.0) + difference(i, j) * D[i, j] + second_order
    return _mirrored(Q.T @ _mirrored(Y) @ Q)


def isotropic_trace(f: Function, X: Any, scale: Function = abs) -> Value:
    """The trace of `isotropic(f, X)`, for a fraction of the work."""
    x, _, D = _decomposed(X)
    difference = _divided_differences(_derivative(f), x, scale)
    first_order = sum(frozen(f(x[i])) + difference(i) * D[i, i] for i in range(3))
    pairs = itertools.combinations_with_replacement(range(3), 2)
    return first_order + sum(difference(i, j) * (0.5 if i == j else 1.0) * D[i, j] ** 2 for i, j in pairs)


def eigenvalues(X: Any) -> Any:
    """In ascending order. Repeated ones are moved apart, so that a symmetric function of them has derivatives."""
    x, _, D = _decomposed(X)
    gap = _GAP * maximum(abs(x[0]), abs(x[2])) + _LEAST_GAP
    below = offset(maximum(gap - (x[1] - x[0]), 0.0), name=0)
    above = offset(maximum(gap - (x[2] - x[1]), 0.0), name=2)
    apart = x[0] - below, x[1], x[2] + above
    result = np.array([apart[i] + D[i, i] for i in range(3)], object)
    for i, j in itertools.combinations(range(3), 2):
        repulsion = D[i, j] ** 2 * frozen(1 / (apart[j] - apart[i]))
        result[i] -= repulsion
        result[j] += repulsion
    return result
