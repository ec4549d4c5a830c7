"""The inverse of a matrix's diagonal, or of its diagonal blocks: a preconditioner, and the smoother's step."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Placeholder
from numba_fem.runtime.lang.small_matrices import product


class Jacobi:
    """`inverse` holds blocks of `width` x `width`. It is zero at DoFs that are eliminated or in no cell."""

    def __init__(self, device: Device, inverse: Array, width: int = 1) -> None:
        self.device = device
        self.inverse = inverse
        self.width = width
        self.size = inverse.size // width
        self.dtype = inverse.dtype
        self._plain = self.relaxing(device.upload(np.ones(1, self.dtype)), from_zero=True)

    @classmethod
    def from_diagonal(cls, device: Device, diagonal: Array, dtype: np.dtype[Any]) -> "Jacobi":
        jacobi = cls(device, device.empty(diagonal.size, dtype))
        jacobi.invert(diagonal)
        return jacobi

    def invert(self, diagonal: Array) -> None:
        self.device.run(_invert, diagonal.size, diagonal, self.inverse)

    def apply(self, x: Array, out: Array) -> None:
        self._plain((x, x, out))

    def relaxing(self, weight: Array, from_zero: bool) -> Launch:
        """A launch of (b, A x, x) that adds weight[0] * inverse * (b - A x) to x. From zero, it reads only b."""
        vector = Placeholder(self.size, self.dtype)
        kernel = _relax(self.width, from_zero)
        return self.device.bind(kernel, self.size // self.width, self.inverse, weight, *[vector] * 3)


@ForEach
def _invert(index: int, diagonal: Array, inverse: Array) -> None:
    inverse[index] = 1 / diagonal[index] if diagonal[index] else 0


@cache
def _relax(width: int, from_zero: bool) -> ForEach:
    entries = width * width

    def relax(row: int, inverse: Array, weight: Array, b: Array, applied: Array, x: Array) -> None:
        residual = load(b, row, width) if from_zero else load(b, row, width) - load(applied, row, width)
        step = product(load(inverse, row, entries), residual, width) * load(weight, 0, 1)[0]
        store(x, row, step if from_zero else load(x, row, width) + step)

    return ForEach(relax)
