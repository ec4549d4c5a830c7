"""The tangent of a cell, a column at a time: the change of its forces when one node or one mode moves.

A GPU's thread takes a column, and adds it to the stored matrix atomically. On the CPU a node's three columns lie in
SIMD lanes, and a thread takes a run of cells that shares no node with the others of its batch.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.nonlinear.arrays import (
    DILATATIONS,
    MODES,
    Batch,
    CellResults,
    NonlinearElement,
    embedding,
    tangent_at,
)
from numba_fem.assembly.nonlinear.dilatation import adding_pressure, mixed_formulas
from numba_fem.assembly.nonlinear.forces import adding_point, mode_part, nodal_part, working_stress
from numba_fem.linalg.sparse import Pattern
from numba_fem.runtime.device.sorting import find
from numba_fem.runtime.lang.access import atomic_add, load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import add_run, load_run, store_run
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import outer, trace
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import filled, joined, part, tiled, total, unit, vec

_LANES = 4
_IDENTITY_ROOM = _LANES**2


@cache
def _gradient_change(element: NonlinearElement, is_mode: bool) -> Callable[[Batch, int, int, int, Vec], Vec]:
    functions = element.functions
    is_turned = is_mode and element.has_transposed_modes
    per_cell = element.reals_per_cell
    as_gradient, _ = embedding(element.is_plane)

    @jitable
    def gradient_change(batch: Batch, place: int, point: int, function: int, direction: Vec) -> Vec:
        dH = as_gradient(outer(direction, load(batch.gradients, point * functions + function, 3)))
        if is_turned:
            return product(load(tail(batch.of_cells, (place + 1) * per_cell - 9), 0, 9), transposed(dH, 3), 3)
        return dH

    return gradient_change


@cache
def _material_column(element: NonlinearElement, is_mode: bool) -> Callable[[Batch, int, int, Vec], Vec]:
    functions = element.functions
    count = max(element.pressures, 1)
    gradient_change = _gradient_change(element, is_mode)
    add_point = adding_point(element)
    add_pressure = adding_pressure(element)
    mixed = mixed_formulas(element.is_finite)
    as_gradient, _ = embedding(element.is_plane)

    @jitable
    def plain(batch: Batch, place: int, function: int, direction: Vec) -> Vec:
        forces = tiled(filled(direction, 0), functions)
        for point in range(place * batch.points, (place + 1) * batch.points):
            dH = gradient_change(batch, place, point, function, direction)
            forces = add_point(forces, batch, place, point, product(tangent_at(batch, point), dH, 9))
        return forces

    @jitable
    def volume_change(batch: Batch, point: int, function: int, direction: Vec) -> tuple[Vec, Vec]:
        """The dH by the nodes, and dv."""
        gradients = batch.gradients if is_mode else batch.nodal_gradients
        dH = as_gradient(outer(direction, load(gradients, point * functions + function, 3)))
        if is_mode:
            return filled(dH, 0), vec(trace(dH))
        return dH, mixed.volume_rate(batch, point, dH)

    @jitable
    def with_projection(batch: Batch, place: int, function: int, direction: Vec) -> Vec:
        """Three passes, since dtheta and then dp depend on all points."""
        points = range(place * batch.points, (place + 1) * batch.points)
        of_theta = of_p = tiled(part(filled(direction, 0), 0, 1), count)
        for point in points:
            _, dv = volume_change(batch, point, function, direction)
            of_theta = of_theta + outer(dv, load(batch.projectors, 2 * point + 1, count))

        forces = tiled(filled(direction, 0), functions)
        for point in points:
            _, dv = volume_change(batch, point, function, direction)
            dtheta = total(of_theta * load(batch.projectors, 2 * point, count))
            dpi = (dv[0] - dtheta) * batch.pressures[2 * point + 1]
            dH = gradient_change(batch, place, point, function, direction)
            dP, dpbar = mixed.linearized(batch, point, dH, dtheta)
            of_p = of_p + outer(vec(dpbar - dpi), load(batch.projectors, 2 * point + 1, count))
            forces = add_point(forces, batch, place, point, dP)

        for point in points:
            dH, dv = volume_change(batch, point, function, direction)
            phi = load(batch.projectors, 2 * point, count)
            dpi = (dv[0] - total(of_theta * phi)) * batch.pressures[2 * point + 1]
            m = batch.pressures[2 * point] - load(batch.dilatations, point, DILATATIONS)[3]
            forces = add_pressure(forces, batch, point, dH, m, total(of_p * phi) + dpi)
        return forces

    return with_projection if element.pressures else plain


@cache
def _column(element: NonlinearElement, is_mode: bool) -> Callable[[Batch, int, int, Vec], Vec]:
    """A function of (batch, place, node or mode, direction), which gives the forces at the nodes and on the modes."""
    nodes = element.nodes
    functions = element.functions
    nodal_entries = 3 * nodes
    per_cell = element.reals_per_cell
    hourglass_modes = element.hourglass_modes
    along_z = float(not element.is_plane)
    of_material = _material_column(element, is_mode)
    stress_at = working_stress(element)
    as_gradient, as_flux = embedding(element.is_plane)

    @jitable
    def with_hourglass(batch: Batch, place: int, node: int, direction: Vec) -> Vec:
        gamma = tail(batch.of_cells, place * per_cell)
        stiffness = unit(0.0, nodes, -1)
        for mode in range(hourglass_modes):
            stiffness = stiffness + load(gamma, mode, nodes) * load(gamma, mode * nodes + node, 1)[0]
        return of_material(batch, place, node, direction) + outer(stiffness, direction * vec(1.0, 1.0, along_z))

    @jitable
    def of_turned_mode(batch: Batch, place: int, function: int, direction: Vec) -> Vec:
        """P works on dF_0 dH_m' too, which couples the nodes with the modes."""
        moment = tiled(filled(direction, 0), 3)
        for point in range(place * batch.points, (place + 1) * batch.points):
            dH_m = as_gradient(outer(direction, load(batch.gradients, point * functions + function, 3)))
            moment = moment + product(stress_at(batch, point) * batch.weights[point], dH_m, 3)
        at_centre = load(tail(batch.of_cells, place * per_cell), 0, nodal_entries)
        geometric = joined(product(at_centre, transposed(as_flux(moment), 3), 3), filled(moment, -0.0))
        return of_material(batch, place, function, direction) + geometric

    @jitable
    def of_turning_node(batch: Batch, place: int, node: int, direction: Vec) -> Vec:
        dF_0 = as_gradient(outer(direction, load(tail(batch.of_cells, place * per_cell), node, 3)))
        on_modes = filled(dF_0, 0)
        for point in range(place * batch.points, (place + 1) * batch.points):
            flux = as_flux(product(transposed(stress_at(batch, point), 3) * batch.weights[point], dF_0, 3))
            dMdX = load(tail(batch.gradients, 3 * (point * functions + nodes)), 0, 9)
            on_modes = on_modes + product(dMdX, transposed(flux, 3), 3)
        return of_material(batch, place, node, direction) + joined(tiled(filled(direction, -0.0), nodes), on_modes)

    if element.has_transposed_modes:
        return of_turned_mode if is_mode else of_turning_node
    return with_hourglass if element.is_one_point else of_material


class ColumnWriter(Formulas):
    """Functions of (array, index, which, entry) for the entries of a row that lie in one node's or mode's columns."""

    put: Callable[..., None]
    add: Callable[..., None]


@jitable
def _put_one(array: Array, index: int, component: int, entry: Real) -> None:
    store(array, index + component, vec(entry))


@jitable
def _add_one(array: Array, index: int, component: int, entry: Real) -> None:
    atomic_add(array, index + component, entry)


@jitable
def _add_lanes(array: Array, index: int, count: int, entries: Real) -> None:
    add_run(array, index, count, vec(entries))


@jitable
def _put_lanes(array: Array, index: int, count: int, entries: Real) -> None:
    store_run(array, index, count, entries)


_BY_THREADS = ColumnWriter(put=_put_one, add=_add_one)
_BY_LANES = ColumnWriter(put=_put_lanes, add=_add_lanes)


@cache
def _putting(writer: ColumnWriter, rows: int) -> Callable[[int, Vec, tuple[Array, int, int]], Vec]:
    @jitable
    def put_entry(row: int, column: Vec, args: tuple[Array, int, int]) -> Vec:
        first_row, row_length, which = args
        writer.put(first_row, row * row_length, which, column[row])
        return column

    return unrolled_fold(put_entry, rows)


@cache
def _storing_mode_column(element: NonlinearElement, writer: ColumnWriter) -> Callable[..., None]:
    nodes = element.nodes
    rows = element.components * nodes + 9
    column = _column(element, is_mode=True)
    at_nodes = nodal_part(element)
    on_modes = mode_part(element)
    put_all = _putting(writer, rows)

    @jitable
    def store_mode_column(batch: Batch, place: int, mode: int, direction: Vec, which: int, unused: Any) -> None:
        forces = column(batch, place, nodes + mode, direction)
        first_row = tail(batch.mode_columns, 9 * rows * place + 3 * mode)
        put_all(0, joined(at_nodes(forces), on_modes(forces)), (first_row, 9, which))

    return store_mode_column


@cache
def _adding_nodal_column(element: NonlinearElement, writer: ColumnWriter) -> Callable[..., None]:
    nodes = element.nodes
    components = element.components
    size = components * nodes
    coupling_entries = 9 * size
    has_modes = element.has_modes
    column = _column(element, is_mode=False)
    at_nodes = nodal_part(element)
    on_modes = mode_part(element)
    put_all = _putting(writer, 9)

    @jitable
    def add_block(other: int, forces: Vec, args: tuple[Array, Array, int]) -> Vec:
        values, blocks, which = args
        first = int64(load(blocks, other, 1)[0]) * (components * components)
        entries = part(forces, other, components)
        writer.add(values, first, which, entries[0])
        writer.add(values, first + components, which, entries[1])
        if components == 3:
            writer.add(values, first + 2 * components, which, entries[2])
        return forces

    add_blocks = unrolled_fold(add_block, nodes)

    @jitable
    def add_nodal_column(
        batch: Batch, place: int, node: int, direction: Vec, which: int, target: tuple[CellResults, Array, Array]
    ) -> None:
        """The modes are condensed: K_uu - K_u,alpha K_alpha,alpha^-1 K_alpha,u."""
        results, blocks, values = target
        index = int64(batch.cells[place])
        all_forces = column(batch, place, node, direction)
        forces = at_nodes(all_forces)
        if has_modes:
            mode_columns = tail(batch.mode_columns, (coupling_entries + 81) * place)
            response = product(load(tail(mode_columns, coupling_entries), 0, 81), on_modes(all_forces), 9)
            first_row = tail(results.mode_responses, coupling_entries * index + components * node)
            put_all(0, response, (first_row, size, which))
            forces = forces - product(load(mode_columns, 0, coupling_entries), response, 9)
        add_blocks(0, forces, (values, tail(blocks, (index * nodes + node) * nodes), which))

    return add_nodal_column


@cache
def columns_by_threads(element: NonlinearElement, is_mode: bool) -> ForEach:
    """An item is one of `columns_per_cell` of a cell."""
    components = 3 if is_mode else element.components
    per_cell = columns_per_cell(element, is_mode)
    work = (_storing_mode_column if is_mode else _adding_nodal_column)(element, _BY_THREADS)

    def find_column(item: int, batch: Batch, target: Any) -> None:
        place, column = divide(item, per_cell)
        function, component = divide(column, components)
        work(batch, int64(place), int64(function), unit(1.0, 3, component), int64(component), target)

    return ForEach(find_column)


@cache
def columns_by_lanes(element: NonlinearElement, is_mode: bool) -> ForEach:
    """An item is a `run` of cells."""
    components = 3 if is_mode else element.components
    functions = MODES if is_mode else element.nodes
    work = (_storing_mode_column if is_mode else _adding_nodal_column)(element, _BY_LANES)

    def find_columns(item: int, run: int, batch: Batch, target: Any) -> None:
        identity = scratch(_IDENTITY_ROOM, batch.H)
        for component in range(3):
            store(identity, component, unit(1.0, 3, component))
        directions = load_run(identity, 0, 3, 3, _LANES)
        for place in range(item * run, min((item + 1) * run, batch.cells.size)):
            for function in range(functions):
                work(batch, int64(place), function, directions, components, target)

    return CpuForEach(find_columns)


def columns_per_cell(element: NonlinearElement, is_mode: bool) -> int:
    return 3 * MODES if is_mode else element.components * element.nodes


@ForEach
def find_blocks(item: int, cells: Array, nodes: int, pattern: Pattern, blocks: Array) -> None:
    """Where the stored matrix has the blocks of one node's columns of a cell."""
    cell, _ = wide_divide(item, nodes)
    for other in range(nodes):
        row = int64(cells[cell * nodes + other])
        blocks[item * nodes + other] = find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], cells[item])
