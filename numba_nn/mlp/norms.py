"""A norm of one sample in one thread, n = (x - mean) / sigma, and its derivative.

sigma = sqrt(mean((x - mean)^2) + eps). A norm that is not `centred`, RMSNorm, takes the mean to be 0.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.jit import Array, Real, divide, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added, larger
from numba_fem.runtime.lang.vec import reciprocal
from numba_nn.mlp.network import NetworkStep
from numba_nn.ops.layer_norm_kernels import make_rescaling
from numba_nn.ops.matrix import Matrix


def is_centred(step: NetworkStep) -> int:
    return int(step.norm == "layer_norm")


@cache
def make_standardise(dtype: np.dtype[Any]) -> Callable[[Array, int, Real, int, Array], Real]:
    """Builds standardise(x, count, eps, centred, n), which writes n and returns 1 / sigma.

    As for a batch, it measures from the first entry, and scales down a sample whose squares would overflow.
    """
    scale_for, inverse_deviation = make_rescaling(dtype)
    real = dtype.type
    zero = real(0)

    @jitable
    def standardise(x: Array, count: int, eps: Real, centred: int, n: Array) -> Real:
        share = reciprocal(real(count))
        magnitude = origin = mean = squares = zero
        for index in range(count):
            magnitude = larger(magnitude, abs(load_real(x, index)))
        scale = scale_for(magnitude)
        if centred:
            origin = load_real(x, 0) * scale
            for index in range(count):
                mean = added(mean, load_real(x, index) * scale - origin)
            mean *= share
        for index in range(count):
            deviation = load_real(x, index) * scale - origin - mean
            squares = added(squares, deviation * deviation)
        factor = inverse_deviation(squares * share, eps, scale)
        for index in range(count):
            store_real(n, index, (load_real(x, index) * scale - origin - mean) * factor)
        return factor * scale

    return standardise


def standardise_launch(device: Device, step: NetworkStep, x: Matrix, n: Matrix, inverse_sigmas: Matrix) -> Launch:
    """Binds what keeps each sample's n and 1 / sigma for `derivative_launch`."""
    dtype = n.values.dtype
    return device.bind(_standardise_kernel(dtype), x.rows, x, dtype.type(step.eps), is_centred(step), n, inverse_sigmas)


def derivative_launch(
    device: Device, step: NetworkStep, n: Matrix, inverse_sigmas: Matrix, dx: Matrix, dn: Matrix
) -> Launch:
    """Binds dn = (dx - mean(dx) - n mean(n dx)) / sigma. Its matrix is symmetric, so it also serves in reverse mode.

    Each sample has several consecutive rows of dn. If dx has those of only one, they serve for all.
    """
    return device.bind(_derivative_kernel(n.values.dtype), dn.rows, n, inverse_sigmas, is_centred(step), dx, dn)


@cache
def _standardise_kernel(dtype: np.dtype[Any]) -> ForEach:
    standardise = make_standardise(dtype)

    def standardise_sample(sample: int, x: Matrix, eps: Real, centred: int, n: Matrix, inverse_sigmas: Matrix) -> None:
        given = tail(x.values, sample * x.stride)
        inverse_sigma = standardise(given, x.columns, eps, centred, tail(n.values, sample * n.stride))
        store_real(inverse_sigmas.values, sample * inverse_sigmas.stride, inverse_sigma)

    return ForEach(standardise_sample, threaded=False)


@cache
def _derivative_kernel(dtype: np.dtype[Any]) -> ForEach:
    real = dtype.type
    zero = real(0)

    def norm_derivative(row: int, n: Matrix, inverse_sigmas: Matrix, centred: int, dx: Matrix, dn: Matrix) -> None:
        sample = divide(row, divide(dn.rows, n.rows)[0])[0]
        normal = tail(n.values, sample * n.stride)
        given = tail(dx.values, divide(row, dx.rows)[1] * dx.stride)
        result = tail(dn.values, row * dn.stride)
        total = along_n = zero
        for index in range(n.columns):
            total = added(total, load_real(given, index))
            along_n = added(along_n, load_real(given, index) * load_real(normal, index))
        share = reciprocal(real(n.columns))
        mean = total * share if centred else zero
        along_n *= share
        inverse_sigma = load_real(inverse_sigmas.values, sample * inverse_sigmas.stride)
        for index in range(n.columns):
            across = load_real(given, index) - mean - load_real(normal, index) * along_n
            store_real(result, index, across * inverse_sigma)
        for index in range(n.columns, dn.stride):
            store_real(result, index, zero)

    return ForEach(norm_derivative, threaded=False)
