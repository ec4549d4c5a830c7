"""What a hex8 kernel needs of a material at compile time: how one cell turns corner values into corner forces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.brick import (
    brick_action,
    brick_bubble_mass,
    brick_mass,
    with_bubble,
    with_pointwise_bulk,
    without_bulk,
)
from numba_fem.elements.bubbles import bubble_mass, incompatible, mixed
from numba_fem.elements.catalogue import BBAR, INCOMPATIBLE, MIXED
from numba_fem.elements.flux import fourier, hooke
from numba_fem.elements.formulations import action_of, bbar, full
from numba_fem.elements.hex8 import Eight, at_corners, isoparametric_action, mass_action
from numba_fem.elements.recovery import heat_flux, stress_of
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.vec import filled, unit, vec


@dataclass(frozen=True)
class Physics:
    """Every operator, stored or not, is built from these functions."""

    components: int
    on_cell: Callable[..., Eight]  # (corners, values, modulus, ratio, table)
    on_brick: Callable[..., Eight]  # (modes, modulus, ratio, table)
    column: Callable[..., Eight]  # of the element matrix: (corners, (corner, component), modulus, ratio, table)
    at_points: Callable[..., Eight] | None = None  # stress or flux: (corners, values, swelling, modulus, ratio)
    shares: int = 2  # a brick's matrix is linear in this many of: 1, the ratio, and the ratio in plane stress
    live_reals: int = 128  # about how many `on_cell` holds at once


@cache
def unit_values(components: int) -> Callable[..., Eight]:
    """A function of ((corner, component), like) that gives corner values of 0, with 1 there, typed as `like` is."""

    @jitable
    def value(corner: int, source: tuple[tuple[int, int], Real]) -> Vec:
        chosen, like = source
        return unit(filled(vec(like), 1)[0], components, chosen[1] if corner == chosen[0] else -1)

    return at_corners(value)


def _from_actions(
    components: int, on_cell: Callable[..., Eight], on_brick: Callable[..., Eight], **more: Any
) -> Physics:
    one_at = unit_values(components)

    @jitable
    def column(corners: Eight, chosen: tuple[int, int], modulus: Real, ratio: Real, table: Array) -> Eight:
        """The product with a unit vector, so that the physics is not written a second time."""
        return on_cell(corners, one_at((chosen, modulus)), modulus, ratio, table)

    return Physics(components, on_cell, on_brick, column, **more)


CONDUCTION = _from_actions(
    1, isoparametric_action(fourier), brick_action(fourier, fourier, fourier), at_points=heat_flux
)
ELASTICITY = _from_actions(3, isoparametric_action(hooke), brick_action(hooke, hooke, hooke), at_points=stress_of(full))
VARIANTS = {
    INCOMPATIBLE: _from_actions(
        3,
        action_of(incompatible),
        brick_action(hooke, with_bubble, hooke),
        at_points=stress_of(incompatible),
        shares=3,
        live_reals=256,
    ),
    BBAR: _from_actions(
        3, action_of(bbar), brick_action(hooke, without_bulk, without_bulk), at_points=stress_of(bbar), live_reals=168
    ),
    MIXED: _from_actions(
        3,
        action_of(mixed),
        brick_action(hooke, with_bubble, with_pointwise_bulk),
        at_points=stress_of(mixed),
        shares=3,
        live_reals=256,
    ),
}
MASS = {components: _from_actions(components, mass_action, brick_mass) for components in (1, 3)}
BUBBLE_MASS = _from_actions(3, bubble_mass, brick_bubble_mass, live_reals=256)  # for products only


@cache
def given_matrix(components: int) -> Physics:
    """A matrix that `table` holds, as `as_table` lays it out."""

    @jitable
    def block_times(b: int, source: tuple[Array, Eight]) -> Vec:
        blocks = source[0]
        value = source[1][b]
        result = load(blocks, b * components, components) * value[0]
        for c in range(1, components):
            result = result + load(blocks, b * components + c, components) * value[c]
        return result

    terms_of_row = at_corners(block_times)

    @jitable
    def force(a: int, source: tuple[Array, Eight, Real]) -> Vec:
        t = terms_of_row((tail(source[0], a * 8 * components * components), source[1]))
        return ((t[0] + t[1] + (t[2] + t[3])) + (t[4] + t[5] + (t[6] + t[7]))) * source[2]

    forces = at_corners(force)

    @jitable
    def on_brick(values: Eight, scale: Real, ratio: Real, table: Array) -> Eight:
        return forces((table, values, scale))

    @jitable
    def on_cell(corners: Eight, values: Eight, scale: Real, ratio: Real, table: Array) -> Eight:
        return on_brick(values, scale, ratio, table)

    @jitable
    def entries(a: int, source: tuple[Array, tuple[int, int], Real]) -> Vec:
        table, (b, c), scale = source
        return load(table, (a * 8 + b) * components + c, components) * scale

    all_entries = at_corners(entries)

    @jitable
    def column(corners: Eight, chosen: tuple[int, int], scale: Real, ratio: Real, table: Array) -> Eight:
        return all_entries((table, chosen, scale))

    return Physics(components, on_cell, on_brick, column)


def as_table(matrix: NDArray[Any]) -> NDArray[Any]:
    """Block after block, each a column at a time."""
    components = len(matrix) // 8
    return np.ravel(matrix.reshape(8, components, 8, components).transpose(0, 2, 3, 1))
