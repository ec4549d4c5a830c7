"""What a kernel needs of a material at compile time: how one cell turns corner values into corner forces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements import flux
from numba_fem.elements.brick import brick_action
from numba_fem.elements.hex8 import Eight, isoparametric_action
from numba_fem.runtime.access import load
from numba_fem.runtime.jit import Array, Real, Vec, jitable
from numba_fem.runtime.vec import filled


@dataclass(frozen=True)
class Physics:
    """Every operator, stored or not, is built from these two functions."""

    components: int
    on_cell: Callable[..., Eight]  # (corners, values, modulus, ratio, table)
    on_brick: Callable[..., Eight]  # (modes, modulus, ratio, table)


ELASTICITY = Physics(3, isoparametric_action(flux.hooke), brick_action(flux.hooke))
CONDUCTION = Physics(1, isoparametric_action(flux.fourier), brick_action(flux.fourier))


@cache
def given_matrix(components: int) -> Physics:
    """A matrix that `table` holds, as `as_table` lays it out."""

    @jitable
    def rows(a: int, values: Eight, table: Array) -> Vec:
        result = filled(values[0], -0.0)
        for b in range(8):
            for c in range(components):
                result = result + load(table, (a * 8 + b) * components + c, components) * values[b][c]
        return result

    @jitable
    def on_brick(v: Eight, scale: Real, ratio: Real, table: Array) -> Eight:
        return (
            rows(0, v, table) * scale,
            rows(1, v, table) * scale,
            rows(2, v, table) * scale,
            rows(3, v, table) * scale,
            rows(4, v, table) * scale,
            rows(5, v, table) * scale,
            rows(6, v, table) * scale,
            rows(7, v, table) * scale,
        )

    @jitable
    def on_cell(corners: Eight, values: Eight, scale: Real, ratio: Real, table: Array) -> Eight:
        return on_brick(values, scale, ratio, table)

    return Physics(components, on_cell, on_brick)


def as_table(matrix: NDArray[Any]) -> NDArray[Any]:
    """Block after block, each a column at a time."""
    components = len(matrix) // 8
    return np.ravel(matrix.reshape(8, components, 8, components).transpose(0, 2, 3, 1))
