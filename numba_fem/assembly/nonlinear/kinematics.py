"""From the displacements of a cell's nodes to the gradient H that the law sees at each point.

    plain               H = sum of u_a (x) dN_a/dX
    one point           the same, with the cell's mean of dN_a/dX
    Wilson's modes      H + H_m, where H_m = sum of alpha_b (x) dM_b/dX, as in `formulas/incompatible.py`
    transposed modes    H + F_0 H_m', where F_0 is F at the centre (Glaser and Armero, 1997)

At small strain the two kinds of modes are the same. Wilson's hourglass under compression, and the transposed do not.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.formulas.one_point import HOURGLASS_SHARE, hourglass_patterns
from numba_fem.assembly.kernels.block import BlockArrays, CellReader, gathering
from numba_fem.assembly.kernels.per_cell import PerCell, value_of
from numba_fem.assembly.nonlinear.arrays import DILATATIONS, INVERTED, Batch, NonlinearElement, embedding
from numba_fem.assembly.nonlinear.dilatation import dilatation_of, projecting
from numba_fem.elements.basis import Basis, table_reader, tabulated_basis
from numba_fem.elements.plane_basis import TURN, plane_basis
from numba_fem.runtime.lang.access import atomic_max, load, store, tail
from numba_fem.runtime.lang.functions import sqrt
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, plus_identity, trace
from numba_fem.runtime.lang.vec import filled, joined, tiled, total, unit, vec


class Situation(NamedTuple):
    """What acts on the cells of a block."""

    u: Array
    modes: Array
    step: Array  # of u, that has led there
    step_weight: Array  # one real: a factor on that step's square
    temperature_change: Array  # at each node, or empty
    reference_temperature: Array
    origins: Array  # of the materials
    rows: PerCell  # each cell's material


@cache
def _basis_of(element: NonlinearElement) -> Basis:
    if element.is_plane:
        return plane_basis(element.nodes, element.components, element.is_ring)
    return tabulated_basis(element.nodes, element.components)


@cache
def _shape_gradients(element: NonlinearElement) -> Callable[[BlockArrays, Vec, int], tuple[Vec, Real]]:
    nodes = element.nodes
    basis = _basis_of(element)
    table = table_reader(nodes)
    third = TURN * element.is_ring if element.is_plane else 1.0

    @jitable
    def shape_gradients(block: BlockArrays, X: Vec, q: int) -> tuple[Vec, Real]:
        """dN/dX and w det J, in the user's units."""
        cofactors, detJ = basis.jacobian(X, block.table, q)
        dxidX = cofactors * tiled(vec(1.0, 1.0, third), 3) * (block.per_unit / detJ)
        dNdX = product(transposed(table.shape_gradients(block.table, q), nodes), dxidX, 3)
        return dNdX, table.weight(block.table, q) * detJ / block.per_unit**3

    return shape_gradients


@cache
def _storing_surroundings(nodes: int) -> Callable[..., None]:
    table = table_reader(nodes)
    at_nodes = gathering(nodes, 1)
    positions = gathering(nodes, 3)

    @jitable
    def store_surroundings(place: int, block: BlockArrays, situation: Situation, batch: Batch, alpha: Real) -> None:
        index = int64(batch.cells[place])
        origin = load(situation.origins, value_of(situation.rows, index)[0], 3)
        X = positions(block, index, block.points)
        changes = references = unit(0.0, nodes, -1)
        if situation.temperature_change.size:
            changes = at_nodes(block, index, situation.temperature_change)
            references = at_nodes(block, index, situation.reference_temperature)
        for q in range(batch.points):
            weights = table.thermal_weights(block.table, q)
            change = total(weights * changes)
            reference = total(weights * references)
            position = product(table.shapes(block.table, q), X, nodes) - origin
            thermal = vec(reference + change, reference, alpha * change)
            store(batch.surroundings, place * batch.points + q, joined(position, thermal))

    return store_surroundings


@cache
def _at_each_point(element: NonlinearElement) -> Callable[..., None]:
    nodes = element.nodes
    has_modes = element.has_modes
    is_transposed = element.has_transposed_modes
    is_mixed = bool(element.pressures)
    entries = 3 * element.functions
    basis = _basis_of(element)
    table = table_reader(nodes)
    shape_gradients = _shape_gradients(element)
    as_gradient, _ = embedding(element.is_plane)

    @jitable
    def plain(place: int, block: BlockArrays, batch: Batch, X: Vec, u: Vec, modes: Array, modulus: Real) -> None:
        for q in range(batch.points):
            point = place * batch.points + q
            dNdX, weight = shape_gradients(block, X, q)
            batch.weights[point] = weight
            store(batch.gradients, point, dNdX)
            store(batch.H, point, as_gradient(product(transposed(u, 3), dNdX, nodes)))

    @jitable
    def with_modes(place: int, block: BlockArrays, batch: Batch, X: Vec, u: Vec, modes: Array, modulus: Real) -> None:
        """Through F_0, transposed modes change dN/dX."""
        alpha = load(modes, batch.cells[place], 9)
        directions = cofactors_of(basis.centre(X, block.table))
        at_centre, _ = shape_gradients(block, X, table.point_count(block.table))
        if is_transposed:
            F_0 = plus_identity(as_gradient(product(transposed(u, 3), at_centre, nodes)), 1.0)
            store(batch.of_cells, place, joined(at_centre, F_0))
        for q in range(batch.points):
            point = place * batch.points + q
            dNdX, weight = shape_gradients(block, X, q)
            _, detJ = basis.jacobian(X, block.table, q)
            slopes = basis.mode_slopes(detJ, X, block.table, q) * (block.per_unit / detJ)
            dMdX = directions * transposed(tiled(slopes, 3), 3)
            H_m = as_gradient(product(transposed(alpha, 3), dMdX, 3))
            if is_transposed and is_mixed:
                store(tail(batch.nodal_gradients, point * entries), 0, dNdX)
                store(batch.nodal_H, point, as_gradient(product(transposed(u, 3), dNdX, nodes)))
                batch.dilatations[DILATATIONS * point] = trace(H_m)
            if is_transposed:
                H_m = transposed(H_m, 3)
                dNdX = dNdX + product(at_centre, H_m, 3)
            batch.weights[point] = weight
            store(batch.gradients, point, joined(dNdX, dMdX))
            store(batch.H, point, as_gradient(product(transposed(u, 3), dNdX, nodes)) + H_m)

    return with_modes if has_modes else plain


@cache
def _at_one_point(element: NonlinearElement) -> Callable[..., None]:
    nodes = element.nodes
    along_z = float(not element.is_plane)
    table = table_reader(nodes)
    shape_gradients = _shape_gradients(element)
    as_gradient, _ = embedding(element.is_plane)
    patterns = hourglass_patterns(2 if element.is_plane else 3)

    @jitable
    def at_one_point(place: int, block: BlockArrays, batch: Batch, X: Vec, u: Vec, modes: Array, modulus: Real) -> None:
        """It also stores sqrt(k) gamma, as `formulas/one_point.py` defines them. A rotation does not excite those."""
        b = filled(u, 0)
        V = 0.0
        for q in range(table.point_count(block.table)):
            dNdX, weight = shape_gradients(block, X, q)
            b = b + dNdX * weight
            V += weight
        batch.weights[place] = V
        store(batch.gradients, place, b / V)
        store(batch.H, place, as_gradient(product(transposed(u, 3), b / V, nodes)))

        b = b * tiled(vec(1.0, 1.0, along_z), nodes)
        Gamma = patterns(u)
        gamma = Gamma - product(product(Gamma, X, nodes), transposed(b, 3), 3) / (V * block.per_unit)
        store(batch.of_cells, place, gamma * sqrt(HOURGLASS_SHARE * modulus * total(b * b) / V))

    return at_one_point


@cache
def padded_field(nodes: int, components: int) -> Callable[[BlockArrays, int, Array], Vec]:
    """A function that gives a vector's values at the nodes of a cell, with three components each."""
    field = gathering(nodes, components)

    @jitable
    def with_zero_z(block: BlockArrays, index: int, vector: Array) -> Vec:
        return transposed(joined(transposed(field(block, index, vector), 2), unit(0.0, nodes, -1)), nodes)

    return field if components == 3 else with_zero_z


@cache
def kinematics(element: NonlinearElement, reader: CellReader) -> ForEach:
    """A cell's parameters are the modulus of its hourglass modes, its expansion and its bulk modulus."""
    is_finite = element.is_finite
    field = padded_field(element.nodes, element.components)
    store_surroundings = _storing_surroundings(element.nodes)
    store_gradients = (_at_one_point if element.is_one_point else _at_each_point)(element)
    project = projecting(element)
    dilatation = dilatation_of(is_finite)

    def find_gradients(place: int, block: BlockArrays, situation: Situation, batch: Batch, faults: Array) -> None:
        index = int64(batch.cells[place])
        cell = reader.cell(block, index)
        u = field(block, index, situation.u)
        store_surroundings(place, block, situation, batch, cell.parameters[1])
        store_gradients(place, block, batch, cell.X, u, situation.modes, cell.parameters[0])
        if is_finite:
            for q in range(batch.points):
                if dilatation(load(batch.H, place * batch.points + q, 9)) <= -1:
                    atomic_max(faults, INVERTED, index + 1)
        project(
            place,
            block.table,
            batch,
            field(block, index, situation.step),
            situation.step_weight[0] * cell.parameters[2],
        )

    return ForEach(find_gradients)
