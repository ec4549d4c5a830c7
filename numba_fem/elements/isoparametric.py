"""What any element does in one cell, from its table of points. Values at its nodes are one Vec, node after node."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba_fem.elements.catalogue import Points
from numba_fem.elements.gauss import cofactors, plus_identity
from numba_fem.elements.laws import Law, Matter
from numba_fem.elements.pressure import pointwise_ratio, projection
from numba_fem.runtime.lang.access import load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, tiled, total, unit, vec

# Its nodes' positions from the first one, that node's position from its law's origin, and what it is made of.
Cell = tuple[Vec, Vec, Matter]
FRAME = 13  # the reals that `framing` gives


class Product(NamedTuple):
    action: Callable[..., Vec]  # (cell, values, points): the element matrix times the values
    at_point: Callable[..., Vec] | None  # (cell, values, points, point): a point's share, if it needs no others


class Formulas(NamedTuple):
    product: Product
    condensed: Callable[..., Any]  # (cell, values, swellings, points): the bubbles or the pressure, for `flux_at`
    flux_at: Callable[..., Vec]  # (cell, values, swellings, points, condensed, point)


@cache
def _geometry(nodes: int) -> Callable[..., tuple[Vec, Vec, Real]]:
    entries = 3 * nodes

    @jitable
    def geometry(places: Vec, points: Points, point: int) -> tuple[Vec, Vec, Real]:
        """The shape functions' slopes, the cofactors of J, and det J."""
        slopes = load(points.slopes, point, entries)
        tangents = product(slopes, places, nodes)
        planes = cofactors(part(tangents, 0, 3), part(tangents, 1, 3), part(tangents, 2, 3))
        return slopes, planes, total(part(tangents, 0, 3) * part(planes, 0, 3))

    return geometry


@cache
def forces_of_flux(nodes: int) -> Callable[..., Vec]:
    geometry = _geometry(nodes)

    @jitable
    def forces_at(places: Vec, points: Points, point: int, flux: Vec) -> Vec:
        slopes, planes, _ = geometry(places, points, point)
        return product(transposed(slopes, nodes), product(planes, flux * load(points.weights, point, 1)[0], 3), 3)

    return forces_at


@cache
def stiffness_formulas(nodes: int, law: Law, has_bubbles: bool, is_mixed: bool) -> Formulas:
    geometry = _geometry(nodes)
    forces_at = forces_of_flux(nodes)

    @jitable
    def respond(cell: Cell, gradient: Vec, swellings: Vec, points: Points, point: int) -> Vec:
        position = cell[1] + product(load(points.shapes, point, nodes), cell[0], nodes)
        return law(gradient, total(load(points.thermal, point, nodes) * swellings), cell[2], position)

    @jitable
    def plain_flux(cell: Cell, values: Vec, swellings: Vec, points: Points, bubbles: Any, point: int) -> Vec:
        slopes, planes, determinant = geometry(cell[0], points, point)
        gradient = product(transposed(planes, 3), product(slopes, values, nodes), 3)
        return respond(cell, gradient * reciprocal(determinant), swellings, points, point)

    @jitable
    def no_bubbles(cell: Cell, values: Vec, swellings: Vec, points: Points) -> Any:
        return 0

    @jitable
    def directions(cell: Cell, points: Points, point: int) -> tuple[Vec, Real]:
        """A column for each bubble of `bubbles.py`: det J times its gradient. Also 1 / det J."""
        centre = transposed(geometry(cell[0], points, points.weights.size)[1], 3)
        return centre * tiled(load(points.offsets, point, 3), 3), reciprocal(geometry(cell[0], points, point)[2])

    @jitable
    def amplitudes(cell: Cell, values: Vec, swellings: Vec, points: Points) -> Any:
        matrix = scratch(81, points.weights)
        forces = unit(values[0], 9, -1)
        store(matrix, 0, tiled(forces, 9))
        for point in range(points.weights.size):
            columns, inverse = directions(cell, points, point)
            rows = transposed(columns, 3)
            forces = forces - product(rows, plain_flux(cell, values, swellings, points, 0, point), 3)
            for k in range(9):
                flux = respond(cell, product(columns, unit(inverse, 9, k), 3), filled(swellings, 0), points, point)
                store(matrix, k, load(matrix, k, 9) + product(rows, flux, 3))
        return solved(load(matrix, 0, 81), forces)

    @jitable
    def relieved_flux(cell: Cell, values: Vec, swellings: Vec, points: Points, bubbles: Any, point: int) -> Vec:
        columns, inverse = directions(cell, points, point)
        relief = respond(cell, product(columns, bubbles, 3) * inverse, filled(swellings, 0), points, point)
        return plain_flux(cell, values, swellings, points, 0, point) + relief

    @jitable
    def mean_stress(cell: Cell, values: Vec, swellings: Vec, points: Points) -> Any:
        """The coefficients of (lambda - lambda_point) P theta, as in `pressure.py`."""
        shear, ratio, _ = cell[2]
        moments = unit(values[0], 4, -1)
        volumes = moments
        for point in range(points.weights.size):
            slopes, planes, determinant = geometry(cell[0], points, point)
            weighted = load(points.pressure, point, 4) * load(points.weights, point, 1)[0]
            thermal = total(load(points.thermal, point, nodes) * swellings * 3)
            dilatation = total(planes * product(slopes, values, nodes)) - thermal * determinant
            moments = moments + weighted * dilatation
            volumes = volumes + weighted * determinant
        return projection(moments, volumes) * (shear * (ratio - pointwise_ratio(ratio)))

    @jitable
    def mixed_flux(cell: Cell, values: Vec, swellings: Vec, points: Points, pressure: Any, point: int) -> Vec:
        shear, ratio, row = cell[2]
        compressible = cell[0], cell[1], (shear, pointwise_ratio(ratio), row)
        stress = plain_flux(compressible, values, swellings, points, 0, point)
        return plus_identity(stress, total(load(points.pressure, point, 4) * pressure))

    condensed: Callable[..., Any] = no_bubbles
    flux_at: Callable[..., Vec] = plain_flux
    if has_bubbles:
        condensed = amplitudes
        flux_at = relieved_flux
    if is_mixed:
        condensed = mean_stress
        flux_at = mixed_flux

    @jitable
    def action(cell: Cell, values: Vec, points: Points) -> Vec:
        forces = filled(values, 0)
        cold = unit(values[0], nodes, -1)
        bubbles = condensed(cell, values, cold, points)
        for point in range(points.weights.size):
            forces = forces + forces_at(cell[0], points, point, flux_at(cell, values, cold, points, bubbles, point))
        return forces

    @jitable
    def at_point(cell: Cell, values: Vec, points: Points, point: int) -> Vec:
        return forces_at(cell[0], points, point, plain_flux(cell, values, unit(values[0], nodes, -1), points, 0, point))

    return Formulas(Product(action, None if has_bubbles or is_mixed else at_point), condensed, flux_at)


@cache
def framing(nodes: int) -> Callable[[Cell, Points, int], Vec]:
    geometry = _geometry(nodes)

    @jitable
    def frame_at(cell: Cell, points: Points, point: int) -> Vec:
        """All that a row of the stiffness needs of a cell's shape: the cofactors, the position, and weight / det J."""
        _, planes, determinant = geometry(cell[0], points, point)
        position = cell[1] + product(load(points.shapes, point, nodes), cell[0], nodes)
        return joined(joined(planes, position), load(points.weights, point, 1) * reciprocal(determinant))

    return frame_at


@cache
def stiffness_row(nodes: int, components: int, law: Law) -> Callable[[Array, Matter, int, int, Points], Vec]:
    """For an element that condenses nothing. It takes a third of the arithmetic and the registers of an `action`."""
    entries = 3 * nodes
    size = nodes * components

    @jitable
    def row(frames: Array, matter: Matter, corner: int, component: int, points: Points) -> Vec:
        forces = unit(matter[0], size, -1)
        mine = tail(points.slopes, corner)
        for point in range(points.weights.size):
            frame = load(frames, point, FRAME)
            first = point * entries
            planes = part(frame, 0, 9)
            slope = vec(load(mine, first, 1)[0], load(mine, first + nodes, 1)[0], load(mine, first + 2 * nodes, 1)[0])
            gradient = product(product(slope, planes, 3), unit(frame[12], components, component), 1)
            flux = product(planes, law(gradient, filled(slope, 0)[0], matter, part(frame, 3, 3)), 3)
            forces = forces + product(transposed(load(points.slopes, point, entries), nodes), flux, 3)
        return forces

    return row


@cache
def mass_product(nodes: int) -> Product:
    """The modulus is the density."""
    geometry = _geometry(nodes)

    @jitable
    def at_point(cell: Cell, values: Vec, points: Points, point: int) -> Vec:
        shapes = load(points.shapes, point, nodes)
        volume = geometry(cell[0], points, point)[2]
        mass = load(points.weights, point, 1)[0] * volume * cell[2][0]
        return product(shapes, product(shapes, values, nodes) * mass, 1)

    @jitable
    def action(cell: Cell, values: Vec, points: Points) -> Vec:
        momenta = filled(values, 0)
        for point in range(points.weights.size):
            momenta = momenta + at_point(cell, values, points, point)
        return momenta

    return Product(action, at_point)
