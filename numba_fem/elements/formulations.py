"""The stress at a hex8's Gauss points in each formulation, from a `Strained` cell."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.elements.flux import DEVIATORIC, hooke
from numba_fem.elements.gauss import (
    Strained,
    Stresses,
    cofactors,
    corner_forces,
    plus_identity,
    stacked,
    strained,
    sum_of,
)
from numba_fem.elements.hex8 import Eight, at_corners
from numba_fem.runtime.jit import Array, Real, Vec, jitable
from numba_fem.runtime.small_matrices import product, solved, transposed
from numba_fem.runtime.vec import filled, part, reciprocal, vec


@jitable
def _hooke(gradient: Vec, shear: Real, ratio: Real) -> Vec:
    return stacked(*hooke(part(gradient, 0, 3), part(gradient, 1, 3), part(gradient, 2, 3), shear, ratio))


@jitable
def _plain_stress(point: int, source: tuple[Strained, Real, Real]) -> Vec:
    cell, shear, ratio = source
    return _hooke(cell[1][point], shear * reciprocal(cell[2][point]), ratio)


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
    summed, deviatoric = sum_of(cell[1]), filled(vec(ratio), DEVIATORIC)[0]
    dilatation = (summed[0] + summed[4] + summed[8]) * reciprocal(sum_of(cell[2]))
    return _all_pressed((full(cell, shear, deviatoric), shear * (ratio - deviatoric) * dilatation))


@jitable
def _moments(v: Any) -> tuple[Any, Any, Any]:
    """Sums with the sign of each point's x, y and z."""
    a, b, c, d = v[0] + v[1], v[2] + v[3], v[4] + v[5], v[6] + v[7]
    return (v[1] - v[0] + (v[3] - v[2])) + (v[5] - v[4] + (v[7] - v[6])), b - a + (d - c), c + d - (a + b)


@jitable
def _coupling(mine: Vec, theirs: Vec, weight: Real, ratio: Real) -> Vec:
    """The block of two bubbles' stiffness, from their directions."""
    outer = product(mine * weight, theirs, 1)
    return plus_identity(outer * ratio + transposed(outer, 3), outer[0] + outer[4] + outer[8])


@jitable
def _abreast(a: Vec, b: Vec, c: Vec) -> Vec:
    """The rows of three blocks that stand side by side."""
    return transposed(stacked(transposed(a, 3), transposed(b, 3), transposed(c, 3)), 3)


@jitable
def _weight(point: int, cell: Strained) -> Real:
    return reciprocal(cell[2][point])


@jitable
def _relieved(point: int, source: tuple[Eight, Any, Vec, Vec, Vec]) -> Vec:
    stresses, weights, x, y, z = source
    along = (x if point & 1 else x * -1) + (y if point & 2 else y * -1) + (z if point & 4 else z * -1)
    return stresses[point] - along * weights[point]


_weights, _all_relieved = at_corners(_weight), at_corners(_relieved)


@jitable
def incompatible(cell: Strained, shear: Real, ratio: Real) -> Eight:
    """Wilson's nine bubbles, with the gradients that they have at the centre (Taylor, Beresford and Wilson, 1976).

    Solving for their amplitudes at every product is cheaper than reading a stored factor.
    """
    (a, b, c), w, stresses = cell[0], _weights(cell), full(cell, shear, ratio)
    centre = cofactors(a[0] + a[3] + (a[1] + a[2]), b[0] + b[3] + (b[1] + b[2]), c[0] + c[3] + (c[1] + c[2]))
    p, q, r = part(centre, 0, 3), part(centre, 1, 3), part(centre, 2, 3)
    whole = sum_of(w)
    by_xy = (w[0] - w[1] + (w[3] - w[2])) + (w[4] - w[5] + (w[7] - w[6]))
    by_xz = (w[0] - w[1] + (w[2] - w[3])) + (w[5] - w[4] + (w[7] - w[6]))
    by_yz = (w[0] + w[1] - (w[2] + w[3])) + (w[6] + w[7] - (w[4] + w[5]))
    xy, xz, yz = _coupling(p, q, by_xy, ratio), _coupling(p, r, by_xz, ratio), _coupling(q, r, by_yz, ratio)
    matrix = stacked(  # the blocks under the diagonal are not read
        _abreast(_coupling(p, p, whole, ratio), xy, xz),
        _abreast(xy, _coupling(q, q, whole, ratio), yz),
        _abreast(xz, yz, _coupling(r, r, whole, ratio)),
    )
    x, y, z = _moments(stresses)
    bubbles, one = solved(matrix, stacked(product(x, p, 3), product(y, q, 3), product(z, r, 3))), filled(p, 1)[0]
    x = _hooke(product(p, part(bubbles, 0, 3), 1), one, ratio)
    y = _hooke(product(q, part(bubbles, 1, 3), 1), one, ratio)
    z = _hooke(product(r, part(bubbles, 2, 3), 1), one, ratio)
    return _all_relieved((stresses, w, x, y, z))


@cache
def action_of(stresses: Stresses) -> Callable[..., Eight]:
    @jitable
    def action(corners: Eight, values: Eight, shear: Real, ratio: Real, table: Array) -> Eight:
        cell = strained(corners, values)
        return corner_forces(cell[0], stresses(cell, shear, ratio))

    return action
