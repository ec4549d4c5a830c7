"""From the stress at a cell's points to its nodal forces: f_a is the integral of P dN_a/dX."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.kernels.block import BlockArrays
from numba_fem.assembly.kernels.per_cell import PerCell, value_of
from numba_fem.assembly.nonlinear.arrays import (
    DILATATIONS,
    NOT_FINITE,
    Batch,
    CellResults,
    NonlinearElement,
    PointHistory,
    embedding,
)
from numba_fem.assembly.nonlinear.dilatation import adding_pressure, dilatation_of, mixed_formulas
from numba_fem.assembly.nonlinear.kinematics import padded_field
from numba_fem.materials.nonlinear import EQUIVALENT_PLASTIC_STRAIN
from numba_fem.runtime.lang.access import atomic_max, load, store, tail
from numba_fem.runtime.lang.functions import maximum, minimum, sqrt
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import plus_identity, to_voigt, trace
from numba_fem.runtime.lang.vec import joined, part, tiled, total, unit, vec


class PointwisePressure(NamedTuple):
    """What pi of `dilatation.py` depends on."""

    bulk_modulus: PerCell
    yield_stress: PerCell
    flow_width: int  # that of the law's state if it flows, and otherwise 0
    old: PointHistory
    new: PointHistory


@jitable
def _von_mises(stress: Vec) -> Real:
    deviator = plus_identity(stress, trace(stress) * (-1 / 3))
    return sqrt(1.5 * total(deviator * deviator))


@jitable
def _has_flowed(pressure: PointwisePressure, point: int) -> bool:
    start = point * pressure.flow_width + EQUIVALENT_PLASTIC_STRAIN
    return total(load(tail(pressure.new.state, start), 0, 2) - load(tail(pressure.old.state, start), 0, 2)) > 0


@jitable
def _no_pressures(place: int, batch: Batch, pressure: PointwisePressure) -> None:
    pass


@cache
def _storing_pressures(element: NonlinearElement) -> Callable[[int, Batch, PointwisePressure], None]:
    if not element.pressures:
        return _no_pressures
    count = element.pressures
    mixed = mixed_formulas(element.is_finite)

    @jitable
    def store_pressures(place: int, batch: Batch, pressure: PointwisePressure) -> None:
        """The limit of pi is the flow stress of the last increment in which the cell flowed."""
        index = int64(batch.cells[place])
        k = value_of(pressure.bulk_modulus, index)[0]
        limit = math.inf
        if pressure.flow_width:
            limit = load(pressure.old.relief, index * batch.points, 2)[1] or value_of(pressure.yield_stress, index)[0]

        moments = unit(0.0, count, -1)
        flow_stress = 0.0
        for q in range(batch.points):
            point = place * batch.points + q
            kept = index * batch.points + q
            at = mixed.point(batch, point)
            relief = load(pressure.old.relief, kept, 2)[0] if pressure.flow_width else 0.0
            trial = k * (batch.dilatations[DILATATIONS * point] - relief)
            pi = minimum(maximum(trial, -limit), limit)
            if pressure.flow_width:
                pressure.new.relief[2 * kept] = relief if pi == trial else relief + (trial - pi) / k
                if _has_flowed(pressure, kept):
                    flow_stress = max(flow_stress, _von_mises(product(at.Pbar, transposed(at.Fbar, 3), 3)))
            is_elastic = abs(trial) <= limit * (1 + 1e-8)
            store(batch.pressures, point, vec(pi, k if is_elastic else 0.0))
            moments = moments + load(batch.projectors, 2 * point + 1, count) * (at.pbar - pi)

        for point in range(place * batch.points, (place + 1) * batch.points):
            batch.pressures[2 * point] += total(load(batch.projectors, 2 * point, count) * moments)
        if pressure.flow_width:
            first = 2 * index * batch.points + 1
            pressure.new.relief[first] = flow_stress or pressure.old.relief[first]

    return store_pressures


@cache
def working_stress(element: NonlinearElement) -> Callable[[Batch, int], Vec]:
    """A function that gives the P which works on dF. In a mixed cell, that leaves out the pressure."""
    mixed = mixed_formulas(element.is_finite)

    @jitable
    def of_law(batch: Batch, point: int) -> Vec:
        return load(batch.P, point, 9)

    @jitable
    def with_projection(batch: Batch, point: int) -> Vec:
        return mixed.shape_stress(mixed.point(batch, point))

    return with_projection if element.pressures else of_law


@cache
def _outputs(element: NonlinearElement) -> Callable[[Batch, int], tuple[Vec, Vec]]:
    is_finite = element.is_finite
    is_mixed = bool(element.pressures)
    dilatation = dilatation_of(is_finite)

    @jitable
    def outputs(batch: Batch, point: int) -> tuple[Vec, Vec]:
        """In a mixed cell, the stress has the law's deviator and the mean p + pi."""
        H = load(batch.H, point, 9)
        stress = load(batch.P, point, 9)
        if is_finite:
            stress = product(stress, transposed(plus_identity(H, 1.0), 3), 3) / (1 + dilatation(H))
        if is_mixed:
            dilatations = load(batch.dilatations, point, DILATATIONS)
            stress = plus_identity(stress, batch.pressures[2 * point] - trace(stress) / 3)
            if is_finite:
                H = plus_identity(H, 1 - dilatations[2]) / dilatations[2]
            else:
                H = plus_identity(H, dilatations[0] / 3)
        twice_strain = H + transposed(H, 3)
        if is_finite:
            twice_strain = twice_strain + product(H, transposed(H, 3), 3)
        return to_voigt(stress + transposed(stress, 3)) * 0.5, to_voigt(twice_strain) * 0.5

    return outputs


@cache
def adding_point(element: NonlinearElement) -> Callable[[Vec, Batch, int, int, Vec], Vec]:
    """A function of (forces, batch, place, point, P) that adds a point's forces, at the nodes and then on the modes."""
    functions = element.functions
    nodal_entries = 3 * element.nodes
    entries = 3 * functions
    per_cell = element.reals_per_cell
    _, as_flux = embedding(element.is_plane)

    @jitable
    def add_point(forces: Vec, batch: Batch, place: int, point: int, P: Vec) -> Vec:
        flux = transposed(as_flux(P * load(batch.weights, point, 1)[0]), 3)
        return forces + product(load(batch.gradients, point, entries), flux, 3)

    @jitable
    def with_transposed_modes(forces: Vec, batch: Batch, place: int, point: int, P: Vec) -> Vec:
        weighted = P * load(batch.weights, point, 1)[0]
        gradients = tail(batch.gradients, point * entries)
        F_0 = load(tail(batch.of_cells, place * per_cell + nodal_entries), 0, 9)
        at_nodes = product(load(gradients, 0, nodal_entries), transposed(as_flux(weighted), 3), 3)
        mode_flux = transposed(as_flux(product(transposed(weighted, 3), F_0, 3)), 3)
        return forces + joined(at_nodes, product(load(tail(gradients, nodal_entries), 0, 9), mode_flux, 3))

    return with_transposed_modes if element.has_transposed_modes else add_point


@cache
def mode_part(element: NonlinearElement) -> Callable[[Vec], Vec]:
    """A function that takes the last nine of a cell's forces."""
    nodes = element.nodes

    @jitable
    def on_modes(forces: Vec) -> Vec:
        return joined(joined(part(forces, nodes, 3), part(forces, nodes + 1, 3)), part(forces, nodes + 2, 3))

    return on_modes


@cache
def nodal_part(element: NonlinearElement) -> Callable[[Vec], Vec]:
    """A function that takes a cell's forces at its nodes, with the mesh's components."""
    nodes = element.nodes
    padded = 3 * nodes
    size = element.components * nodes

    @jitable
    def at_nodes(forces: Vec) -> Vec:
        return transposed(part(transposed(part(forces, 0, padded), 3), 0, size), nodes)

    return at_nodes


@cache
def cell_forces(element: NonlinearElement) -> ForEach:
    nodes = element.nodes
    entries = 3 * element.functions
    has_modes = element.has_modes
    is_one_point = element.is_one_point
    along_z = float(not element.is_plane)
    hourglass_modes = element.hourglass_modes
    hourglass_entries = hourglass_modes * nodes
    field = padded_field(nodes, element.components)
    store_pressures = _storing_pressures(element)
    stress_at = working_stress(element)
    outputs_at = _outputs(element)
    add_point = adding_point(element)
    add_pressure = adding_pressure(element)
    is_mixed = bool(element.pressures)
    at_nodes = nodal_part(element)
    on_modes = mode_part(element)

    def find_forces(
        place: int, block: BlockArrays, u: Array, batch: Batch, pressure: PointwisePressure, results: CellResults
    ) -> None:
        index = int64(batch.cells[place])
        store_pressures(place, batch, pressure)
        forces = unit(0.0, entries, -1)
        for q in range(batch.points):
            point = place * batch.points + q
            forces = add_point(forces, batch, place, point, stress_at(batch, point))
            if is_mixed:
                forces = add_pressure(forces, batch, point, unit(0.0, 9, -1), 0.0, batch.pressures[2 * point])
            if results.stresses.size:
                stress, strain = outputs_at(batch, point)
                store(results.stresses, index * batch.points + q, stress)
                if results.strains.size:
                    store(results.strains, index * batch.points + q, strain)
        if is_one_point:
            gamma = load(batch.of_cells, place, hourglass_entries)
            amplitudes = product(gamma, field(block, index, u) * tiled(vec(1.0, 1.0, along_z), nodes), nodes)
            forces = forces + product(transposed(gamma, nodes), amplitudes, hourglass_modes)

        if not total(abs(forces)) < math.inf:
            atomic_max(results.faults, NOT_FINITE, index + 1)
        store(results.forces, index, at_nodes(forces))
        if has_modes:
            store(results.mode_forces, index, on_modes(forces))

    return ForEach(find_forces)
