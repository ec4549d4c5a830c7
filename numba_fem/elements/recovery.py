"""What a result shows at a hex8's Gauss points: the stress, or the heat flux."""

from collections.abc import Callable
from functools import cache

from numba_fem.elements.bubbles import incompatible, mixed
from numba_fem.elements.flux import fourier
from numba_fem.elements.gauss import Strained, Stresses, plus_identity, stacked, strained, sum_of
from numba_fem.elements.hex8 import Eight, at_corners, at_gauss_points
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.vec import part, reciprocal, vec


@jitable
def _less_swelling(point: int, source: tuple[Strained, Eight]) -> Vec:
    cell, swelling = source
    return plus_identity(cell[1][point], -swelling[point][0] * cell[2][point])


@jitable
def _six(point: int, tensors: Eight) -> Vec:
    t = tensors[point]
    return vec(t[0], t[4], t[8], t[1], t[5], t[2])


_all_less_swelling = at_corners(_less_swelling)
_all_six = at_corners(_six)


@cache
def stress_of(stresses: Stresses) -> Callable[..., Eight]:
    """A function that gives xx, yy, zz, xy, yz and xz at each point. `swelling` is each corner's thermal strain.

    A cell with no bubbles takes the mean: it cannot follow a strain that varies, and would show false stresses.
    """
    can_bend = stresses in (incompatible, mixed)

    @jitable
    def at_points(corners: Eight, values: Eight, swelling: Eight, shear: Real, ratio: Real) -> Eight:
        cell = strained(corners, values)
        s = sum_of(swelling) * 0.125
        gradients = _all_less_swelling((cell, at_gauss_points(swelling) if can_bend else (s, s, s, s, s, s, s, s)))
        return _all_six(stresses((cell[0], gradients, cell[2]), shear, ratio))

    return at_points


@jitable
def _heat_flux(point: int, source: tuple[Strained, Real]) -> Vec:
    cell, conductivity = source
    dx = part(cell[1][point], 0, 1)
    dy = part(cell[1][point], 1, 1)
    dz = part(cell[1][point], 2, 1)
    return stacked(*fourier(dx, dy, dz, -conductivity * reciprocal(cell[2][point]), 0))


_heat_fluxes = at_corners(_heat_flux)


@jitable
def heat_flux(corners: Eight, values: Eight, swelling: Eight, conductivity: Real, ratio: Real) -> Eight:
    return _heat_fluxes((strained(corners, values), conductivity))
