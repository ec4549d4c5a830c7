"""The stiffness or conductivity of a cell: K_e u is the integral of B^T C B u."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.formulas.displacement import StressField, displacement_based
from numba_fem.assembly.formulas.element import (
    FACTORS,
    Cell,
    ElementFormulas,
    SharedGeometry,
    condensed_integral,
    integral,
    share_of_point,
)
from numba_fem.assembly.formulas.incompatible import with_incompatible_modes, with_modes_and_pressure
from numba_fem.assembly.formulas.one_point import hourglass_forces, with_mean_gradient
from numba_fem.assembly.formulas.pressure import bbar_pointwise, mixed_pointwise, with_projected_pressure
from numba_fem.assembly.formulas.response import Response, linearized
from numba_fem.elements.basis import Basis, table_reader, tabulated_basis
from numba_fem.elements.catalogue import BBAR, Element
from numba_fem.elements.cell_types import HEX8, TET10
from numba_fem.elements.hex8_basis import hex8_basis
from numba_fem.elements.plane_basis import plane_basis
from numba_fem.elements.tet10_basis import tet10_basis
from numba_fem.materials.law import Law
from numba_fem.runtime.lang.access import load, load_padded, store_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.tensors import outer
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, tiled, vec


def basis_for(element: Element, components: int, may_unroll: bool = True, is_ring: bool = False) -> Basis:
    """hex8 has a basis of its own. It inlines the law eight times, which suits only a short one."""
    if element.kind.dimension == 2:
        return plane_basis(element.kind.node_count, components, is_ring)
    if element.kind is HEX8 and may_unroll:
        return hex8_basis(components)
    return tabulated_basis(element.kind.node_count, components)


def stress_field(element: Element, law: Law, basis: Basis, response: Response) -> StressField:
    """The element's formulation."""
    if element.is_one_point:
        return with_mean_gradient(basis, response)
    if element.pressure_axes is None:
        field = displacement_based(basis, response)
        return with_incompatible_modes(basis, law, field) if element.has_incompatible_modes else field

    pointwise = bbar_pointwise if element.formulation == BBAR else mixed_pointwise
    field = with_projected_pressure(basis, response, element.pressure_axes, pointwise)
    return with_modes_and_pressure(basis, field) if element.has_incompatible_modes else field


@cache
def stiffness(element: Element, law: Law, basis: Basis) -> ElementFormulas:
    own_basis = tet10_basis(basis.components) if element.kind is TET10 and law.is_uniform else basis
    field = stress_field(element, law, own_basis, linearized(law, own_basis))
    add_point = adding_point(own_basis, field)
    passes = condensed_integral(own_basis, add_point, field.condense) if element.is_condensed else None
    action = passes.action if passes else integral(own_basis, own_basis.derivatives, add_point)
    if element.is_one_point and basis.dimension == 3:
        action = hourglass_forces(basis, law, with_stress=True)
    elif element.is_one_point:
        action = _sum_of(action, hourglass_forces(basis, law))

    is_pointwise = basis.dimension == 3 and not (element.is_condensed or basis.is_unrolled)
    factors_at_point, column_from_factors = _columns(basis, linearized(law, basis)) if is_pointwise else (None, None)

    shared_geometry = None
    if own_basis.is_unrolled and basis.dimension == 3 and not (element.is_condensed or element.is_one_point):
        shared_geometry = _shared_geometry(own_basis, linearized(law, own_basis), len(element.rule.weights))

    live_reals = 168 if element.is_condensed else 128
    if not own_basis.is_unrolled:
        live_reals = 256
    if basis.dimension == 2 and law.is_uniform:
        live_reals = 64 if basis.nodes <= 4 else 128

    return ElementFormulas(
        nodes=basis.nodes,
        components=basis.components,
        action=action,
        action_at_point=share_of_point(add_point) if is_pointwise and own_basis is basis else None,
        passes=passes if element.has_incompatible_modes else None,
        factors_at_point=factors_at_point,
        column_from_factors=column_from_factors,
        shared_geometry=shared_geometry,
        is_uniform=law.is_uniform,
        is_unrolled=basis.is_unrolled,
        live_reals=live_reals,
    )


@cache
def adding_point(basis: Basis, field: StressField) -> Callable[..., Vec]:
    @jitable
    def add_point(q: int, forces: Vec, args: tuple[Cell, Vec, Vec, Any]) -> Vec:
        """The internal variables add no term here, since the condensed stress does no work on them."""
        cell, X, u, internal = args
        stress = field.stress(cell, X, u, 0, internal, q)
        cofactors, _ = basis.jacobian(X, cell.table, q)
        return basis.gradient_transpose(forces, stress, cofactors, cell.table, q)

    return add_point


@cache
def _sum_of(first: Callable[[Cell, Vec], Vec], second: Callable[[Cell, Vec], Vec]) -> Callable[[Cell, Vec], Vec]:
    @jitable
    def action(cell: Cell, u: Vec) -> Vec:
        return first(cell, u) + second(cell, u)

    return action


@cache
def _columns(basis: Basis, response: Response) -> tuple[Callable[..., Vec], Callable[..., Vec]]:
    """From stored geometric factors, a column takes a third of the arithmetic and the registers of an action."""
    reader = table_reader(basis.nodes)
    nodes = basis.nodes

    @jitable
    def factors_at_point(cell: Cell, q: int) -> Vec:
        cofactors, detJ = basis.jacobian(cell.X, cell.table, q)
        return joined(cofactors, vec(reciprocal(detJ)))

    @jitable
    def column_from_factors(cell: Cell, factors: Array, node: int, direction: Vec) -> Vec:
        forces = tiled(filled(direction, 0), nodes)
        for q in range(reader.point_count(cell.table)):
            stored = load(factors, q, FACTORS)
            cofactors = part(stored, 0, 9)
            shape_gradient = product(reader.node_gradient(cell.table, q, node), cofactors, 3)
            G = outer(direction, shape_gradient)
            stress = response.stress(cell, G, stored[9], 0, q)
            forces = basis.gradient_transpose(forces, stress, cofactors, cell.table, q)
        return forces

    return factors_at_point, column_from_factors


@jitable
def _pair(index: int, factors: Array) -> Vec:
    return load_padded(factors, index, 2)


@cache
def _shared_geometry(basis: Basis, response: Response, points: int) -> SharedGeometry:
    """The factors move in pairs, which halves the accesses to a GPU's shared memory."""
    pairs = FACTORS // 2
    read_pairs = unrolled_map(_pair, pairs)

    @jitable
    def store_point(q: int, X: Vec, args: tuple[Array, Array]) -> Vec:
        table, factors = args
        cofactors, detJ = basis.jacobian(X, table, q)
        at_point = joined(cofactors, vec(reciprocal(detJ)))
        for pair in range(pairs):
            store_padded(factors, q * pairs + pair, part(at_point, pair, 2))
        return X

    @jitable
    def add_point(q: int, forces: Vec, args: tuple[Cell, Array, Vec]) -> Vec:
        cell, factors, u = args
        stored = read_pairs(0, tail(factors, q * FACTORS))
        cofactors = part(stored, 0, 9)
        stress = response.stress(cell, basis.gradient(u, cofactors, cell.table, q), stored[9], 0, q)
        return basis.gradient_transpose(forces, stress, cofactors, cell.table, q)

    store_points = basis.over_points(store_point)
    add_points = basis.over_points(add_point)

    @jitable
    def store(cell: Cell, factors: Array) -> None:
        store_points(basis.geometry.prepare(cell.X), (cell.table, factors), cell.table)

    @jitable
    def action(cell: Cell, factors: Array, nodal: Vec) -> Vec:
        u = basis.derivatives.prepare(nodal)
        return basis.derivatives.finish(add_points(filled(u, -0.0), (cell, factors, u), cell.table))

    return SharedGeometry(points=points, store=store, action=action)
