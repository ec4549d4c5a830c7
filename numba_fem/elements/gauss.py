"""From a hex8's corners to the gradients at its Gauss points, and from the stresses there back to corner forces.

Tensors are Vecs of nine, row by row. A `Strained` cell's gradients are det J times the true ones, and row i holds the
derivatives by coordinate i. Gauss points count x fastest.
"""

from collections.abc import Callable
from typing import Any

from numba_fem.elements.hex8 import Eight, Four, at_corners, slopes, slopes_transposed
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.vec import cross, joined, part, total, vec

Slopes = tuple[Four, Four, Four]
Strained = tuple[Slopes, Eight, tuple[Real, ...]]  # the corners' slopes; the gradient and det J at each point
Stresses = Callable[[Strained, Real, Real], Eight]


@jitable
def stacked(a: Vec, b: Vec, c: Vec) -> Vec:
    return joined(joined(a, b), c)


@jitable
def _at(point: int, along: Slopes) -> tuple[Vec, Vec, Vec]:
    return along[0][point >> 1], along[1][(point & 1) + 2 * (point >> 2)], along[2][point & 3]


@jitable
def cofactors(a: Vec, b: Vec, c: Vec) -> Vec:
    return stacked(cross(b, c), cross(c, a), cross(a, b))


@jitable
def _determinant(point: int, tangents: Slopes) -> Real:
    a, b, c = _at(point, tangents)
    return total(a * cross(b, c))


@jitable
def _gradient(point: int, source: tuple[Slopes, Slopes]) -> Vec:
    return product(transposed(cofactors(*_at(point, source[0])), 3), stacked(*_at(point, source[1])), 3)


_determinants = at_corners(_determinant)
_gradients = at_corners(_gradient)


@jitable
def strained(corners: Eight, values: Eight) -> Strained:
    tangents = slopes(corners)
    return tangents, _gradients((tangents, slopes(values))), _determinants(tangents)


@jitable
def plus_identity(t: Vec, size: Real) -> Vec:
    return vec(t[0] + size, t[1], t[2], t[3], t[4] + size, t[5], t[6], t[7], t[8] + size)


@jitable
def sum_of(v: Any) -> Any:
    return (v[0] + v[1] + (v[2] + v[3])) + (v[4] + v[5] + (v[6] + v[7]))


@jitable
def _through_planes(point: int, source: tuple[Slopes, Eight]) -> Vec:
    return product(cofactors(*_at(point, source[0])), source[1][point], 3)


_all_through_planes = at_corners(_through_planes)


@jitable
def _pair(f: Eight, first: int, second: int, plane: int) -> Vec:
    return part(f[first], plane, 3) + part(f[second], plane, 3)


@jitable
def corner_forces(tangents: Slopes, stresses: Eight) -> Eight:
    """Over SLOPE^3. It is the same for all formulations, since their stresses do no work on what they add."""
    f = _all_through_planes((tangents, stresses))
    return slopes_transposed(
        (_pair(f, 0, 1, 0), _pair(f, 2, 3, 0), _pair(f, 4, 5, 0), _pair(f, 6, 7, 0)),
        (_pair(f, 0, 2, 1), _pair(f, 1, 3, 1), _pair(f, 4, 6, 1), _pair(f, 5, 7, 1)),
        (_pair(f, 0, 4, 2), _pair(f, 1, 5, 2), _pair(f, 2, 6, 2), _pair(f, 3, 7, 2)),
    )
