"""Turning and comparing anisotropic tensors on the host: a 6 x 6 stiffness, or a 3 x 3 conductivity or expansion.

Each function takes one tensor, or an array of them whose last two axes are the tensor's.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from numba_fem.materials.voigt import PAIRS
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

# Handbooks round their constants, so two that should be equal may each be this far from their mean.
_ROUNDED = 0.025
_NEARLY_ISOTROPIC = 0.05  # of a tensor's norm: a smaller anisotropic part has no direction to speak of
_MANDEL = np.sqrt(np.outer([1, 1, 1, 2, 2, 2], [1, 1, 1, 2, 2, 2]))  # makes a stiffness's norm that of C_ijkl


def in_global_axes(tensor: Floats, Q: Floats) -> Floats:
    """T^T C T, where T takes a strain or a gradient to the material's axes. Those are the rows of Q."""
    T = Q
    if tensor.shape[-1] == 6:
        i, j = np.transpose(PAIRS)
        a, b = i[:, None], j[:, None]
        T = (Q[..., a, i] * Q[..., b, j] + Q[..., a, j] * Q[..., b, i]) * np.where(a == b, 0.5, 1)
    return np.asarray(T.swapaxes(-1, -2) @ tensor @ T)


def about_first_axis(tensor: Floats) -> Floats:
    """The mean over all turns about the first axis, which is the nearest transversely isotropic tensor."""
    size = tensor.shape[-1]
    return (tensor.reshape(-1, size * size) @ _mean_of_turns(size)).reshape(tensor.shape)


@cache
def _mean_of_turns(size: int) -> Floats:
    """As a matrix on flattened tensors. Five equal steps are exact, since no entry has a harmonic above the fourth."""
    units = np.eye(size * size).reshape(-1, size, size)
    angles = 2 * np.pi * np.arange(5) / 5
    turns = [np.array([[1, 0, 0], [0, c, s], [0, -s, c]]) for c, s in zip(np.cos(angles), np.sin(angles), strict=True)]
    return np.asarray(np.mean([in_global_axes(units, Q) for Q in turns], axis=0).reshape(size * size, -1).round(12))


def departs_from(tensor: Floats, mean: Floats) -> NDArray[np.bool_]:
    """Whether each entry of a positive definite tensor is further from that of `mean` than rounding explains."""
    roots = np.sqrt(np.diagonal(mean, axis1=-2, axis2=-1))
    return np.asarray(np.abs(tensor - mean) > _ROUNDED * roots[..., :, None] * roots[..., None, :])


def transversely_isotropic(tensor: Floats, name: str) -> Floats:
    """`about_first_axis` of one tensor that is to go with a bare direction, if the two differ only by rounding."""
    mean = about_first_axis(tensor)
    if name == "expansion":  # which may be zero or negative along an axis
        departs = np.abs(tensor - mean) > _ROUNDED * np.abs(mean).max()
    else:
        departs = departs_from(tensor, mean)
    if departs.any():
        rule = "E2 = E3, nu12 = nu13, G12 = G13 and G23 = E2 / (2 + 2 nu23)" if len(tensor) == 6 else "diag(a, b, b)"
        raise InputError(
            f"a direction fixes only the first axis, and the {name} is not transversely isotropic about it ({rule}, "
            f"within {2 * _ROUNDED:.0%}): give axes two vectors, the first axis and one in the plane of the first two. "
            "On a plane mesh, a direction with two components will do"
        )
    return mean


def split(tensor: Floats) -> tuple[Floats, Floats, Floats]:
    """The shear and bulk moduli of the nearest isotropic tensor, and the rest as a unit vector.

    Both moduli of a 3 x 3 tensor are its mean. The vector is shorter where the tensor is all but isotropic.
    """
    size = tensor.shape[-1]
    if size == 6:
        tensor = tensor * _MANDEL
        spherical = np.pad(np.full((3, 3), 1 / 3), (0, 3))
        bulk = np.einsum("...ij,ij", tensor, spherical) / 3
        shear = (np.einsum("...ii", tensor) - 3 * bulk) / 10
        isotropic = np.multiply.outer(3 * bulk, spherical) + np.multiply.outer(2 * shear, np.eye(6) - spherical)
    else:
        shear = bulk = np.einsum("...ii", tensor) / 3
        isotropic = np.multiply.outer(bulk, np.eye(3))
    i, j = np.triu_indices(size)
    rest = (tensor - isotropic)[..., i, j] * np.where(i == j, 1, np.sqrt(2))
    least = _NEARLY_ISOTROPIC * np.sqrt(np.einsum("...ij,...ij", tensor, tensor)) + np.finfo(float).tiny
    length = np.maximum(np.sqrt(np.einsum("...i,...i", rest, rest)), least)
    return shear, bulk, rest / length[..., None]
