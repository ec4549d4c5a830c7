"""Kernels that take one cell each, from a solution to its stresses, its internal forces or its work."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.element import Cell, ElementFormulas, forces_of_stresses
from numba_fem.assembly.formulas.one_point import hourglass_forces
from numba_fem.assembly.formulas.response import with_thermal_strain
from numba_fem.assembly.formulas.stiffness import stress_field
from numba_fem.assembly.kernels.block import BlockArrays, CellReader, gathering
from numba_fem.assembly.kernels.per_cell import value_of
from numba_fem.elements.basis import Basis
from numba_fem.elements.catalogue import Element
from numba_fem.materials.fields import DISPLACEMENT
from numba_fem.materials.law import Law
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.tensors import to_voigt
from numba_fem.runtime.lang.vec import filled, total, unit


class Heating(NamedTuple):
    """The thermal strain is the product of these two. In a kernel, they are an array and a `PerCell`."""

    temperature_change: Any  # at each node; empty if there is none
    expansion: Any  # a number, or one per cell


@cache
def thermal_strain_reader(nodes: int) -> Callable[[BlockArrays, int, Heating], Vec]:
    gather_temperatures = gathering(nodes, 1)

    @jitable
    def at_nodes(block: BlockArrays, index: int, thermal: Heating) -> Vec:
        if thermal.temperature_change.size:
            return gather_temperatures(block, index, thermal.temperature_change) * value_of(thermal.expansion, index)[0]
        return unit(0.0, nodes, -1)

    return at_nodes


class SolvedCell(Formulas):
    """A cell with its solution. Its moduli must be true, and its values in length units."""

    of: Callable[..., Any]  # (cell, nodal values, thermal strains) -> solved
    shown_stress: Callable[..., Vec]  # (solved, q) -> six stresses or three heat fluxes
    forces: Callable[..., Vec]  # (solved) -> the integral of B^T sigma, with any hourglass forces


@jitable
def _heat_flux(minus_flux: Vec) -> Vec:
    return minus_flux * -1


@jitable
def _no_forces(cell: Cell, u: Vec) -> Vec:
    return filled(u, -0.0)


@cache
def solved_cell(element: Element, law: Law, basis: Basis) -> SolvedCell:
    field = stress_field(element, law, basis, with_thermal_strain(law, basis))
    shown = to_voigt if law.field == DISPLACEMENT else _heat_flux
    hourglass = hourglass_forces(basis, law) if element.is_one_point else _no_forces

    @jitable
    def of(cell: Cell, nodal: Vec, strains: Vec) -> Any:
        X = basis.geometry.prepare(cell.X)
        u = basis.derivatives.prepare(nodal)
        return cell, nodal, X, u, strains, field.condense(cell, X, u, strains)

    @jitable
    def stress(solved: Any, q: int) -> Vec:
        cell, _, X, u, strains, internal = solved
        return field.stress(cell, X, u, strains, internal, q)

    @jitable
    def shown_stress(solved: Any, q: int) -> Vec:
        return shown(stress(solved, q))

    integrated = forces_of_stresses(basis, stress)

    @jitable
    def forces(solved: Any) -> Vec:
        cell, nodal, X, u, _, _ = solved
        return integrated(X, cell.table, solved, u) + hourglass(cell, nodal)

    return SolvedCell(of=of, shown_stress=shown_stress, forces=forces)


@cache
def _solution_reader(formulas: SolvedCell, reader: CellReader) -> Callable[[BlockArrays, int, Array, Heating], Any]:
    thermal_strains = thermal_strain_reader(reader.nodes)

    @jitable
    def read(block: BlockArrays, index: int, solution: Array, thermal: Heating) -> Any:
        u = reader.field(block, index, solution) * block.per_unit
        return formulas.of(reader.cell(block, index), u, thermal_strains(block, index, thermal))

    return read


@cache
def point_stresses(element: Element, law: Law, basis: Basis, reader: CellReader) -> ForEach:
    """It stores six stresses or three heat fluxes per point, and has `rows` for each cell.

    Cell i has the place places[i], or i if that is empty.
    """
    formulas = solved_cell(element, law, basis)
    read_solved = _solution_reader(formulas, reader)

    @jitable
    def store_point(q: int, first: int, args: tuple[Any, Array]) -> int:
        solved, out = args
        store(out, first + q, formulas.shown_stress(solved, q))
        return first

    over_points = basis.over_points(store_point)

    def store_stresses(
        index: int, block: BlockArrays, u: Array, thermal: Heating, places: Array, rows: int, out: Array
    ) -> None:
        place = int64(load(places, index, 1)[0] if places.size else index)
        over_points(place * rows, (read_solved(block, index, u, thermal), out), block.table)

    return ForEach(store_stresses)


@cache
def cell_forces(element: Element, law: Law, basis: Basis, reader: CellReader) -> ForEach:
    """It stores `factor` times the integral of B^T sigma, at each node of each cell."""
    formulas = solved_cell(element, law, basis)
    read_solved = _solution_reader(formulas, reader)

    def store_forces(index: int, block: BlockArrays, u: Array, thermal: Heating, factor: float, out: Array) -> None:
        store(out, index, formulas.forces(read_solved(block, index, u, thermal)) * factor)

    return ForEach(store_forces)


@cache
def adding_to_nodes(width: int) -> ForEach:
    def add_to_node(node: int, adjacency: Adjacency, forces: Array, out: Array) -> None:
        """`forces` has a row for each node of each cell."""
        sums = load(out, node, width)
        for place in range(adjacency.starts[node], adjacency.starts[node + 1]):
            sums = sums + load(forces, load(adjacency.uses, place, 1)[0], width)
        store(out, node, sums)

    return ForEach(add_to_node)


@cache
def work_of_forces(reader: CellReader, size: int) -> ForEach:
    def store_work_of_forces(index: int, block: BlockArrays, forces: Array, v: Array, out: Array) -> None:
        out[np.uint64(index)] = total(load(forces, index, size) * reader.field(block, index, v))

    return ForEach(store_work_of_forces)


@cache
def work_of_matrix(element: ElementFormulas, reader: CellReader) -> ForEach:
    def store_work(index: int, block: BlockArrays, u: Array, v: Array, out: Array) -> None:
        """v^T K_e u."""
        forces = element.action(reader.cell(block, index), reader.field(block, index, u))
        out[np.uint64(index)] = total(forces * reader.field(block, index, v))

    return ForEach(store_work)
