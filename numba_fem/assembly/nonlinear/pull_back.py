"""The kernels of a nonlinear solid in reverse: from weights on its forces or its stresses, to its law's values.

For a sum L of weighted results, `PointWeights` has dL/dP and dL/dH at each point, as the law sees those.

    weighing_work       L = v . f. The forces are linear in P, and its weight is w dH along v.
    weighing_stress     L = the sum of g : sigma
    law_in_reverse      dL/dvalues = dL/dP : dP/dvalues, and dL/dH gains dL/dP : A
    gathering_weights   from dL/dH to dL/du

The incompatible modes stay in balance. So a weight l on their amplitudes acts as a v on their forces, -K_aa^-T l.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba_fem.assembly.kernels.block import BlockArrays, gathering
from numba_fem.assembly.nonlinear.arrays import DILATATIONS, Batch, CellResults, NonlinearElement, embedding, tangent_at
from numba_fem.assembly.nonlinear.dilatation import MixedPoint, adding_pressure, mixed_formulas
from numba_fem.assembly.nonlinear.forces import adding_point, mode_part, nodal_part
from numba_fem.assembly.nonlinear.kinematics import padded_field
from numba_fem.assembly.nonlinear.points import PointInputs, across_sheet, point_reader
from numba_fem.materials.finite_strain import inverse_transpose
from numba_fem.materials.nonlinear import NonlinearLaw
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import from_voigt, outer, plus_identity, trace
from numba_fem.runtime.lang.vec import joined, tiled, total, unit, vec


class PointWeights(NamedTuple):
    """Work arrays, with a row for each point of a batch."""

    on_P: Array
    on_H: Array
    on_rest: Array  # on v - theta, in a mixed cell


class BlockWeights(NamedTuple):
    """Of all cells of a block. The kernels add to the first three."""

    on_values: Array  # [cell, point, value]
    samples: Array  # [cell, point]: a network's arguments, and the weights on its slopes by them
    on_modulus: Array  # on the pointwise bulk modulus, or on the logarithm of the hourglass modulus
    on_nodes: Array
    on_modes: Array


class StressRows(NamedTuple):
    """Where an array [cell, point, 6] of the whole solid has a block. A cell with one point fills all its own rows."""

    cells: Array
    per_cell: int
    own: int


@cache
def _motion_at_point(element: NonlinearElement) -> Callable[[Batch, int, int, Vec, Vec], tuple[Vec, Real]]:
    """A function of (batch, place, point, du, dalpha) that gives dH and, in a mixed cell, dv."""
    nodes = element.nodes
    nodal_entries = 3 * nodes
    entries = 3 * element.functions
    per_cell = element.reals_per_cell
    has_modes = element.has_modes
    is_transposed = element.has_transposed_modes
    is_mixed = bool(element.pressures)
    mixed = mixed_formulas(element.is_finite)
    as_gradient, _ = embedding(element.is_plane)

    @jitable
    def by_nodes(gradients: Array, point: int, du: Vec) -> Vec:
        return as_gradient(product(transposed(du, 3), load(tail(gradients, point * entries), 0, nodal_entries), nodes))

    @jitable
    def motion(batch: Batch, place: int, point: int, du: Vec, dalpha: Vec) -> tuple[Vec, Real]:
        dH_m = unit(0.0, 9, -1)
        if has_modes:
            dMdX = load(tail(batch.gradients, point * entries + nodal_entries), 0, 9)
            dH_m = as_gradient(product(transposed(dalpha, 3), dMdX, 3))
        dv = 0.0
        if is_mixed:
            dv = mixed.volume_rate(batch, point, by_nodes(batch.nodal_gradients, point, du))[0] + trace(dH_m)
        if is_transposed:
            dH_m = product(load(tail(batch.of_cells, place * per_cell + nodal_entries), 0, 9), transposed(dH_m, 3), 3)
        return by_nodes(batch.gradients, point, du) + dH_m, dv

    return motion


@cache
def weighing_work(element: NonlinearElement) -> ForEach:
    """The weights `on_modes` count too."""
    nodes = element.nodes
    size = nodes * element.components
    coupling_entries = 9 * size
    has_modes = element.has_modes
    is_one_point = element.is_one_point
    is_mixed = bool(element.pressures)
    count = max(element.pressures, 1)
    along_z = float(not element.is_plane)
    hourglass_entries = element.hourglass_modes * nodes
    field = padded_field(nodes, element.components)
    unpadded_field = gathering(nodes, element.components)
    motion = _motion_at_point(element)
    mixed = mixed_formulas(element.is_finite)

    def weigh_work(
        place: int, block: BlockArrays, u: Array, v: Array, batch: Batch, weights: PointWeights, sums: BlockWeights
    ) -> None:
        index = int64(batch.cells[place])
        du = field(block, index, v)
        dalpha = unit(0.0, 9, -1)
        if has_modes:
            coupling = tail(batch.mode_columns, (coupling_entries + 81) * place)
            on_modes = product(unpadded_field(block, index, v), load(coupling, 0, coupling_entries), size)
            inverse = load(tail(coupling, coupling_entries), 0, 81)
            dalpha = -product(on_modes + load(sums.on_modes, index, 9), inverse, 9)

        points = range(place * batch.points, (place + 1) * batch.points)
        of_theta = unit(0.0, count, -1)
        if is_mixed:
            for point in points:
                _, dv = motion(batch, place, point, du, dalpha)
                of_theta = of_theta + load(batch.projectors, 2 * point + 1, count) * dv
        for point in points:
            dH, dv = motion(batch, place, point, du, dalpha)
            if is_mixed:
                at = mixed.point(batch, point)
                dtheta = total(of_theta * load(batch.projectors, 2 * point, count))
                dH = dH * at.s + at.Fbar * ((dtheta - total(dH * at.cofactors) * at.s) / (3 * at.theta))
                sums.on_modulus[index] += batch.weights[point] * batch.dilatations[DILATATIONS * point] * (dv - dtheta)
            store(weights.on_P, point, dH * batch.weights[point])
            store(weights.on_H, point, unit(0.0, 9, -1))

        if is_one_point:
            gamma = load(batch.of_cells, place, hourglass_entries)
            in_plane = field(block, index, u) * tiled(vec(1.0, 1.0, along_z), nodes)
            sums.on_modulus[index] += total(product(gamma, in_plane, nodes) * product(gamma, du, nodes))

    return ForEach(weigh_work)


@jitable
def _stress_weight(g: Array, rows: StressRows, index: int, q: int, points: int) -> Vec:
    """The symmetric tensor whose product with a point's stress is its share of L."""
    first = int64(rows.cells[index]) * rows.per_cell
    weight = unit(0.0, 6, -1)
    for row in range(q, rows.own, points):
        weight = weight + load(g, first + row, 6)
    return from_voigt(weight * vec(1.0, 1.0, 1.0, 0.5, 0.5, 0.5))


@cache
def weighing_stress(element: NonlinearElement) -> ForEach:
    """sigma = P F' / J. In a mixed cell, its mean is pi plus the projection of (that mean - pi)."""
    is_finite = element.is_finite
    is_mixed = bool(element.pressures)
    count = max(element.pressures, 1)

    def weigh_stress(
        place: int, g: Array, rows: StressRows, batch: Batch, weights: PointWeights, sums: BlockWeights
    ) -> None:
        index = int64(batch.cells[place])
        on_projection = unit(0.0, count, -1)
        if is_mixed:
            for q in range(batch.points):
                phi = load(batch.projectors, 2 * (place * batch.points + q), count)
                on_projection = on_projection + phi * trace(_stress_weight(g, rows, index, q, batch.points))

        for q in range(batch.points):
            point = place * batch.points + q
            G = _stress_weight(g, rows, index, q, batch.points)
            if is_mixed:
                on_pi = trace(G) - total(on_projection * load(batch.projectors, 2 * point + 1, count))
                G = plus_identity(G, -on_pi / 3)
                weights.on_rest[point] = on_pi * batch.pressures[2 * point + 1]
                sums.on_modulus[index] += on_pi * batch.dilatations[DILATATIONS * point]
            on_H = unit(0.0, 9, -1)
            if is_finite:
                F = plus_identity(load(batch.H, point, 9), 1.0)
                P = load(batch.P, point, 9)
                inverse, J = inverse_transpose(F)
                on_H = product(G, P, 3) / J
                G = product(G, F, 3) / J
                on_H = on_H - inverse * total(G * P)
            store(weights.on_P, point, G)
            store(weights.on_H, point, on_H)

    return ForEach(weigh_stress)


@cache
def law_in_reverse(
    law: NonlinearLaw, reverse: Callable[..., Any], value_count: int, argument_count: int, is_plane_stress: bool
) -> ForEach:
    """`reverse` is the formula of a `LawSensitivity`. In plane stress, H e_z moves so that P e_z stays zero."""
    read_point = point_reader(value_count, law.point_value_count)
    width = max(argument_count, 1)

    def reverse_point(point: int, batch: Batch, inputs: PointInputs, weights: PointWeights, sums: BlockWeights) -> None:
        number, values, row, at = read_point(point, batch, inputs)
        H = load(batch.H, point, 9)
        on_P = load(weights.on_P, point, 9)
        on_H = load(weights.on_H, point, 9)
        if is_plane_stress:
            _, A, _ = law.update(H, vec(0.0), values, row, at)
            _, by_thinning, compliance = across_sheet(A)
            on_thinning = product(on_P, by_thinning, 9) + vec(on_H[2], on_H[5], on_H[8])
            on_P = on_P - outer(product(on_thinning, compliance, 3), vec(0.0, 0.0, 1.0))
        else:
            A = tangent_at(batch, point)
        store(weights.on_H, point, on_H + product(on_P, A, 9))

        numbers = vec(at.temperature, at.reference_temperature, at.thermal_strain, at.time, at.dt)
        on_values, arguments, on_slopes = reverse(row, H, on_P, values, joined(at.X, numbers))
        store(sums.on_values, number, load(sums.on_values, number, value_count) + on_values)
        if argument_count:
            store(sums.samples, 2 * number, arguments)
            store(sums.samples, 2 * number + 1, load(sums.samples, 2 * number + 1, width) + on_slopes)

    return ForEach(reverse_point)


@cache
def gathering_weights(element: NonlinearElement) -> ForEach:
    """These are a cell's forces, with dL/dH for the law's stress and the weight on v - theta for pi."""
    size = element.nodes * element.components
    entries = 3 * element.functions
    has_modes = element.has_modes
    is_mixed = bool(element.pressures)
    count = max(element.pressures, 1)
    mixed = mixed_formulas(element.is_finite)
    add_point = adding_point(element)
    add_pressure = adding_pressure(element)
    at_nodes = nodal_part(element)
    on_modes = mode_part(element)

    @jitable
    def as_stress(batch: Batch, weights: PointWeights, point: int) -> MixedPoint:
        at = mixed.point(batch, point)
        on_H = load(weights.on_H, point, 9) / batch.weights[point]
        mean = total(on_H * at.Fbar) / (3 * at.theta)
        return MixedPoint(Fbar=at.Fbar, cofactors=at.cofactors, Pbar=on_H, pbar=mean, theta=at.theta, s=at.s)

    def gather_weights(
        place: int, batch: Batch, results: CellResults, weights: PointWeights, sums: BlockWeights
    ) -> None:
        index = int64(batch.cells[place])
        points = range(place * batch.points, (place + 1) * batch.points)
        moments = unit(0.0, count, -1)
        if is_mixed:
            for point in points:
                excess = as_stress(batch, weights, point).pbar - weights.on_rest[point] / batch.weights[point]
                moments = moments + load(batch.projectors, 2 * point + 1, count) * excess

        forces = unit(0.0, entries, -1)
        for point in points:
            stress = load(weights.on_H, point, 9) / batch.weights[point]
            if is_mixed:
                stress = mixed.shape_stress(as_stress(batch, weights, point))
                projected = total(moments * load(batch.projectors, 2 * point, count))
                pressure = weights.on_rest[point] / batch.weights[point] + projected
                forces = add_pressure(forces, batch, point, unit(0.0, 9, -1), 0.0, pressure)
            forces = add_point(forces, batch, place, point, stress)

        on_nodes = at_nodes(forces)
        if has_modes:
            store(sums.on_modes, index, on_modes(forces))
            for mode in range(9):
                on_nodes = (
                    on_nodes - load(results.mode_responses, 9 * index + mode, size) * sums.on_modes[9 * index + mode]
                )
        store(sums.on_nodes, index, on_nodes)

    return ForEach(gather_weights)


@ForEach
def place_stress(item: int, points: int, stresses: Array, rows: StressRows, out: Array) -> None:
    """An item is one of a cell's own rows."""
    index, row = wide_divide(item, rows.own)
    store(out, int64(rows.cells[index]) * rows.per_cell + row, load(stresses, index * points + row % points, 6))


@ForEach
def sum_over_points(item: int, points: int, width: int, at_points: Array, out: Array) -> None:
    """From [cell, point, value] to [cell, value]."""
    index, value = wide_divide(item, width)
    result = 0.0
    for q in range(points):
        result += at_points[(index * points + q) * width + value]
    out[item] = result
