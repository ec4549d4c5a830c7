"""A norm of one sample in one thread, n = (x - mean) / sigma, and its derivative. Sums are in float64.

sigma = sqrt(mean((x - mean)^2) + eps). A norm that is not `centred`, RMSNorm, takes the mean to be 0.
"""

import math

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.jit import Array, divide, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added
from numba_fem.runtime.lang.vec import reciprocal
from numba_nn.mlp.network import NetworkStep
from numba_nn.ops.matrix import Matrix


@jitable
def standardise(x: Array, count: int, eps: float, centred: int, n: Array) -> float:
    """Writes n, and returns 1 / sigma. The mean is measured from the first entry, so a large one costs no digits."""
    share = reciprocal(np.float64(count))
    origin = mean = squares = 0.0
    if centred:
        origin = np.float64(load_real(x, 0))
        for index in range(count):
            mean = added(mean, load_real(x, index) - origin)
        mean *= share
    for index in range(count):
        deviation = load_real(x, index) - origin - mean
        squares = added(squares, deviation * deviation)
    inverse_sigma: float = reciprocal(math.sqrt(squares * share + eps))
    for index in range(count):
        store_real(n, index, (load_real(x, index) - origin - mean) * inverse_sigma)
    return inverse_sigma


def standardise_launch(device: Device, step: NetworkStep, x: Matrix, n: Matrix, inverse_sigmas: Matrix) -> Launch:
    """Binds what keeps each sample's n and 1 / sigma for `derivative_launch`."""
    return device.bind(_STANDARDISE, x.rows, x, np.float64(step.eps), is_centred(step), n, inverse_sigmas)


def derivative_launch(
    device: Device, step: NetworkStep, n: Matrix, inverse_sigmas: Matrix, dx: Matrix, dn: Matrix
) -> Launch:
    """Binds dn = (dx - mean(dx) - n mean(n dx)) / sigma. Its matrix is symmetric, so it also serves in reverse mode.

    Each sample has several consecutive rows of dn. If dx has those of only one, they serve for all.
    """
    return device.bind(_DERIVATIVE, dn.rows, n, inverse_sigmas, is_centred(step), dx, dn)


def is_centred(step: NetworkStep) -> int:
    return int(step.norm == "layer_norm")


def standardise_sample(sample: int, x: Matrix, eps: float, centred: int, n: Matrix, inverse_sigmas: Matrix) -> None:
    inverse_sigma = standardise(
        tail(x.values, sample * x.stride), x.columns, eps, centred, tail(n.values, sample * n.stride)
    )
    store_real(inverse_sigmas.values, sample * inverse_sigmas.stride, inverse_sigma)


def norm_derivative(row: int, n: Matrix, inverse_sigmas: Matrix, centred: int, dx: Matrix, dn: Matrix) -> None:
    sample = divide(row, divide(dn.rows, n.rows)[0])[0]
    normal = tail(n.values, sample * n.stride)
    given = tail(dx.values, divide(row, dx.rows)[1] * dx.stride)
    result = tail(dn.values, row * dn.stride)
    total = along_n = 0.0
    for index in range(n.columns):
        entry = np.float64(load_real(given, index))
        total = added(total, entry)
        along_n = added(along_n, entry * load_real(normal, index))
    share = reciprocal(np.float64(n.columns))
    mean = total * share if centred else 0.0
    along_n *= share
    inverse_sigma = load_real(inverse_sigmas.values, sample * inverse_sigmas.stride)
    for index in range(n.columns):
        store_real(result, index, (load_real(given, index) - mean - load_real(normal, index) * along_n) * inverse_sigma)
    for index in range(n.columns, dn.stride):
        store_real(result, index, 0.0)


_STANDARDISE = ForEach(standardise_sample, threaded=False)
_DERIVATIVE = ForEach(norm_derivative, threaded=False)
