"""The pressure in the mixed cells, which do not lock as Poisson's ratio nears 0.5.

A cell cannot keep its volume at every Gauss point. So Lamé's lambda is split in two. A bounded part acts on the
volumetric strain theta at each point, and the rest on its projection P theta onto a few linear functions phi:

    sigma = 2 mu eps + (lambda_point theta + (lambda - lambda_point) P theta) I.

As everywhere, a `ratio` is lambda / mu.
"""

from typing import Any

from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.vec import filled, reciprocal, total, vec

# Poisson's ratio 0.45. Up to here all of lambda acts at the points, and the cells are the plain ones.
MOST_COMPRESSIBLE_RATIO = 9.0
# What acts at the points in an incompressible material. More stiffens bending; less softens a confined layer.
_LAST_RATIO = 2.0
_DECAY = (MOST_COMPRESSIBLE_RATIO - _LAST_RATIO) * (MOST_COMPRESSIBLE_RATIO + 2)


@jitable
def pointwise_ratio(ratio: Real) -> Real:
    """lambda_point / mu, which falls from 9 to 2 as `ratio` rises from 9. So no answer jumps there.

    It is linear in `in_plane_stress(ratio)`, as the `Physics.shares` of a brick need.
    """
    return (vec(reciprocal((vec(ratio) + 2)[0])) * _DECAY + _LAST_RATIO)[0]


def projected_share(ratio: Any) -> Any:
    """(lambda - lambda_point) over the bulk modulus: 0 where cells become mixed, and 1 in the limit."""
    return (ratio - _LAST_RATIO - _DECAY / (ratio + 2)) / (ratio + 2 / 3)


@jitable
def projection(moments: Vec, volumes: Vec) -> Vec:
    """The coefficients of P theta, from the integrals of phi theta and of phi over the cell.

    phi is 1 and three functions of the reference coordinates, each of unit variance or zero. Their Gram matrix is
    taken as diagonal about the centroid: that keeps a constant theta, and the constraints, on any cell.
    """
    per_volume = reciprocal(volumes[0])
    centroid = volumes * per_volume
    slopes = (moments - centroid * moments[0]) * per_volume
    zero = filled(moments, 0)[0]
    return slopes + vec(moments[0] * per_volume - total(slopes * centroid), zero, zero, zero)
