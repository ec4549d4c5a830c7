"""Nine incompatible modes, with the gradients that they have at the centre (Taylor, Beresford and Wilson, 1976).

A bubble is 1 - t^2 along one reference coordinate t. Solving for their amplitudes at every product is cheaper than
reading a stored factor.
"""

from typing import Any

from numba_fem.elements.formulations import full, hooke_tensor
from numba_fem.elements.gauss import Strained, cofactors, corner_forces, plus_identity, stacked, strained, sum_of
from numba_fem.elements.hex8 import NEAR, SLOPE, Eight, at_corners, blend_all, swapped
from numba_fem.elements.pressure import pointwise_ratio, projection
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.vec import filled, part, reciprocal, total, vec

Condensation = tuple[Vec, Vec, Any]  # the bubbles' matrix, their directions, and 1 / det J at each point

# From an amplitude as it is solved for, to the bubble's value at the Gauss points on the scale of `blend_all`.
_RISE = 2 / 3 * 8 * 3**0.5 * SLOPE / NEAR**3


@jitable
def _moments(v: Any) -> tuple[Any, Any, Any]:
    """Sums with the sign of each point's x, y and z."""
    a = v[0] + v[1]
    b = v[2] + v[3]
    c = v[4] + v[5]
    d = v[6] + v[7]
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


_weights = at_corners(_weight)
_all_relieved = at_corners(_relieved)


@jitable
def _condensation(cell: Strained, ratio: Real, own_ratio: Real) -> Condensation:
    """`own_ratio` is for the stiffness of a bubble against itself."""
    a, b, c = cell[0]
    w = _weights(cell)
    centre = cofactors(a[0] + a[3] + (a[1] + a[2]), b[0] + b[3] + (b[1] + b[2]), c[0] + c[3] + (c[1] + c[2]))
    p = part(centre, 0, 3)
    q = part(centre, 1, 3)
    r = part(centre, 2, 3)
    whole = sum_of(w)
    by_xy = (w[0] - w[1] + (w[3] - w[2])) + (w[4] - w[5] + (w[7] - w[6]))
    by_xz = (w[0] - w[1] + (w[2] - w[3])) + (w[5] - w[4] + (w[7] - w[6]))
    by_yz = (w[0] + w[1] - (w[2] + w[3])) + (w[6] + w[7] - (w[4] + w[5]))
    xy = _coupling(p, q, by_xy, ratio)
    xz = _coupling(p, r, by_xz, ratio)
    yz = _coupling(q, r, by_yz, ratio)
    matrix = stacked(  # the blocks under the diagonal are not read
        _abreast(_coupling(p, p, whole, own_ratio), xy, xz),
        _abreast(xy, _coupling(q, q, whole, own_ratio), yz),
        _abreast(xz, yz, _coupling(r, r, whole, own_ratio)),
    )
    return matrix, centre, w


@jitable
def _amplitudes(bubbles: Condensation, stresses: Eight) -> Vec:
    """Those that balance these stresses, times the shear modulus."""
    matrix, centre, _ = bubbles
    x, y, z = _moments(stresses)
    p = part(centre, 0, 3)
    q = part(centre, 1, 3)
    r = part(centre, 2, 3)
    return solved(matrix, stacked(product(x, p, 3), product(y, q, 3), product(z, r, 3)))


@jitable
def _with_bubbles(stresses: Eight, bubbles: Condensation, amplitudes: Vec, ratio: Real) -> Eight:
    _, centre, w = bubbles
    one = filled(amplitudes, 1)[0]
    x = hooke_tensor(product(part(centre, 0, 3), part(amplitudes, 0, 3), 1), one, ratio)
    y = hooke_tensor(product(part(centre, 1, 3), part(amplitudes, 1, 3), 1), one, ratio)
    z = hooke_tensor(product(part(centre, 2, 3), part(amplitudes, 2, 3), 1), one, ratio)
    return _all_relieved((stresses, w, x, y, z))


@jitable
def incompatible(cell: Strained, shear: Real, ratio: Real) -> Eight:
    bubbles = _condensation(cell, ratio, ratio)
    stresses = full(cell, shear, ratio)
    return _with_bubbles(stresses, bubbles, _amplitudes(bubbles, stresses), ratio)


@jitable
def _dilatation(point: int, gradients: Eight) -> Real:
    gradient = gradients[point]
    return gradient[0] + gradient[4] + gradient[8]


@jitable
def _integrals(values: Any) -> Vec:
    """Of phi times the values, for phi = 1 and the sign of each point's x, y and z."""
    x, y, z = _moments(values)
    return vec(sum_of(values), x, y, z)


@jitable
def _with_mean_stress(point: int, source: tuple[Eight, Vec]) -> Vec:
    stresses, plus = source
    minus = plus * -1
    x = plus[1] if point & 1 else minus[1]
    y = plus[2] if point & 2 else minus[2]
    z = plus[3] if point & 4 else minus[3]
    return plus_identity(stresses[point], plus[0] + x + y + z)


_dilatations = at_corners(_dilatation)
_all_with_mean_stress = at_corners(_with_mean_stress)


@jitable
def mixed(cell: Strained, shear: Real, ratio: Real) -> Eight:
    """Incompatible modes with the linear pressure of `pressure.py`. They leave it one constraint, as B-bar has."""
    pointwise = pointwise_ratio(ratio)
    projected = ratio - pointwise
    volumes = _integrals(cell[2])
    mean_stress = projection(_integrals(_dilatations(cell[1])), volumes) * (shear * projected)
    stresses = _all_with_mean_stress((full(cell, shear, pointwise), mean_stress))

    # A bubble's dilatation has one moment, 8 (direction . amplitude), which is along its own coordinate.
    share = (vec(reciprocal(volumes[0] * sum_of(_weights(cell)))) * 64)[0]
    bubbles = _condensation(cell, pointwise, pointwise + projected * share)
    amplitudes = _amplitudes(bubbles, stresses)
    terms = bubbles[1] * amplitudes
    moments = vec(filled(terms, 0)[0], total(part(terms, 0, 3)), total(part(terms, 1, 3)), total(part(terms, 2, 3)))
    relief = projection(moments * -8, volumes) * projected
    return _all_with_mean_stress((_with_bubbles(stresses, bubbles, amplitudes, pointwise), relief))


@jitable
def _momentum(point: int, source: tuple[Eight, Vec, Any, Real]) -> Vec:
    values, rise, determinants, density = source
    return (values[point] + rise) * (determinants[point] * density)


@jitable
def _added(corner: int, source: tuple[Eight, Eight]) -> Vec:
    return source[0][corner] + source[1][corner]


_momenta = at_corners(_momentum)
_all_added = at_corners(_added)


@jitable
def bubble_mass(corners: Eight, values: Eight, density: Real, ratio: Real, table: Array) -> Eight:
    """As `mass_action`, for the motion that the stiffness assumes: the corners', and the bubbles that it causes."""
    cell = strained(corners, values)
    one = filled(values[0], 1)[0]
    bubbles = _condensation(cell, ratio, ratio)
    amplitudes = _amplitudes(bubbles, full(cell, one, ratio))
    rise = (part(amplitudes, 0, 3) + part(amplitudes, 1, 3) + part(amplitudes, 2, 3)) * _RISE
    momenta = _momenta((blend_all(swapped(values)), rise, cell[2], density))
    pull = sum_of(momenta) * -_RISE
    z = filled(amplitudes, 0)
    stresses = _with_bubbles((z, z, z, z, z, z, z, z), bubbles, solved(bubbles[0], stacked(pull, pull, pull)), ratio)
    return _all_added((swapped(blend_all(momenta)), corner_forces(cell[0], stresses)))
