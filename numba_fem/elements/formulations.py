"""The stress at a hex8's Gauss points in the plain and the B-bar formulation, from a `Strained` cell."""

from collections.abc import Callable
from functools import cache

from numba_fem.elements.flux import DEVIATORIC, hooke
from numba_fem.elements.gauss import (
    Strained,
    Stresses,
    corner_forces,
    plus_identity,
    stacked,
    strained,
    sum_of,
)
from numba_fem.elements.hex8 import Eight, at_corners
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.vec import filled, part, reciprocal, vec


@jitable
def hooke_tensor(gradient: Vec, shear: Real, ratio: Real) -> Vec:
    return stacked(*hooke(part(gradient, 0, 3), part(gradient, 1, 3), part(gradient, 2, 3), shear, ratio))


@jitable
def _plain_stress(point: int, source: tuple[Strained, Real, Real]) -> Vec:
    cell, shear, ratio = source
    return hooke_tensor(cell[1][point], shear * reciprocal(cell[2][point]), ratio)


_plain_stresses = at_corners(_plain_stress)


@jitable
def full(cell: Strained, shear: Real, ratio: Real) -> Eight:
    return _plain_stresses((cell, shear, ratio))


@jitable
def _pressed(point: int, source: tuple[Eight, Real]) -> Vec:
    return plus_identity(source[0][point], source[1])


_all_pressed = at_corners(_pressed)


@jitable
def bbar(cell: Strained, shear: Real, ratio: Real) -> Eight:
    """Hughes (1980): the change of volume is the cell's mean."""
    summed = sum_of(cell[1])
    deviatoric = filled(vec(ratio), DEVIATORIC)[0]
    dilatation = (summed[0] + summed[4] + summed[8]) * reciprocal(sum_of(cell[2]))
    return _all_pressed((full(cell, shear, deviatoric), shear * (ratio - deviatoric) * dilatation))


@cache
def action_of(stresses: Stresses) -> Callable[..., Eight]:
    @jitable
    def action(corners: Eight, values: Eight, shear: Real, ratio: Real, table: Array) -> Eight:
        cell = strained(corners, values)
        return corner_forces(cell[0], stresses(cell, shear, ratio))

    return action
