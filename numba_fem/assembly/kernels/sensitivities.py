"""Derivatives of a number per cell, by the cell's parameters, by its nodes' places and by its nodal values.

They come from the cell's own formulas by the complex step, so every element, formulation and linear law has them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly.formulas.element import Cell, ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellReader, gathering
from numba_fem.assembly.kernels.internal_forces import Heating, SolvedCell, thermal_strain_reader
from numba_fem.elements.basis import Basis
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.complex_step import STEP
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import total, unit

# (block, index, cell, nodal values, source) -> a number. The source has whatever else it reads.
Functional = Callable[[BlockArrays, int, Cell, Vec, Any], Real]

_IMAGINARY_STEP = STEP * 1j


@cache
def virtual_work(formulas: SolvedCell, reader: CellReader) -> Functional:
    """v' R_e(u), over the square of the length unit. Its source is (v, heating)."""
    thermal_strains = thermal_strain_reader(reader.nodes)

    @jitable
    def work(block: BlockArrays, index: int, cell: Cell, u: Vec, source: tuple[Array, Heating]) -> Real:
        v, thermal = source
        solved = formulas.of(cell, u * block.per_unit, thermal_strains(block, index, thermal))
        return total(formulas.forces(solved) * reader.field(block, index, v))

    return work


@cache
def bilinear_form(formulas: ElementFormulas, reader: CellReader) -> Functional:
    """v' K_e u, for a matrix that has no law. Its source is v."""

    @jitable
    def product(block: BlockArrays, index: int, cell: Cell, u: Vec, v: Array) -> Real:
        return total(formulas.action(cell, u) * reader.field(block, index, v))

    return product


@cache
def weighted_stress(formulas: SolvedCell, basis: Basis, reader: CellReader, width: int) -> Functional:
    """The sum of weights * stress over the points. Its source is (weights, places, rows, heating).

    The weights lie as `point_stresses` stores the stress.
    """
    thermal_strains = thermal_strain_reader(reader.nodes)

    @jitable
    def add_point(q: int, sums: Real, args: tuple[Any, Array, int]) -> Real:
        solved, weights, first = args
        return sums + total(formulas.shown_stress(solved, q) * load(weights, first + q, width))

    over_points = basis.over_points(add_point)

    @jitable
    def weighted(block: BlockArrays, index: int, cell: Cell, u: Vec, source: tuple[Array, Array, int, Heating]) -> Real:
        weights, places, rows, thermal = source
        place = int64(load(places, index, 1)[0] if places.size else index)
        solved = formulas.of(cell, u * block.per_unit, thermal_strains(block, index, thermal))
        return over_points(0j, (solved, weights, place * rows), block.table)

    return weighted


@cache
def derivatives_of(functional: Functional, reader: CellReader) -> ForEach:
    """It stores `factor` times the derivatives [cell, direction], with an item for each.

    A direction counts through the cell's parameters, then its nodes' three coordinates in length units, and then its
    nodal values.
    """
    gather_points = gathering(reader.nodes, 3)
    parameter_count = reader.parameter_count
    coordinate_count = 3 * reader.nodes
    value_count = reader.components * reader.nodes

    def store_derivative(
        item: int, block: BlockArrays, solution: Array, source: Any, directions: Array, factor: float, out: Array
    ) -> None:
        index, place = wide_divide(item, directions.size)
        k = load(directions, place, 1)[0]
        parameters = reader.parameters(block.parameters, index) + unit(_IMAGINARY_STEP, parameter_count, k)

        k -= parameter_count
        X = reader.relative(gather_points(block, index, block.points)) * block.per_unit
        cell = reader.with_inputs(block, index, X + unit(_IMAGINARY_STEP, coordinate_count, k), parameters)

        k -= coordinate_count
        u = reader.field(block, index, solution) + unit(_IMAGINARY_STEP, value_count, k)
        out[np.uint64(item)] = functional(block, index, cell, u, source).imag / STEP * factor

    return ForEach(store_derivative)
