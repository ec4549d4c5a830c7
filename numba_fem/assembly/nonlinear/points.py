"""The kernel that runs a law, with a thread for each point. It stores the stress, the tangent and the new state."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.kernels.per_cell import Parameters, PerCell, parameter_reader, value_of
from numba_fem.assembly.nonlinear.arrays import SURROUNDINGS, Batch, store_tangent
from numba_fem.materials.nonlinear import IntegrationPoint, NonlinearLaw
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.functions import maximum
from numba_fem.runtime.lang.jit import Array, Vec, divide, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, stacked, with_part
from numba_fem.runtime.lang.vec import filled, joined, part, total, unit, vec

_MOST_THINNINGS = 40


class PointInputs(NamedTuple):
    values: Parameters  # if the law has values for each point, one more array holds those
    constants: Array
    rows: PerCell  # each cell's row of the constants
    row_width: int
    clock: Array  # the time, and dt
    state: Array
    new_state: Array


@jitable
def across_sheet(A: Vec) -> tuple[Vec, Vec, Vec]:
    """With t = P e_z and h = H e_z: dt/dH, dP/dh, and the inverse of dt/dh."""
    of_traction = stacked(part(A, 2, 9), part(A, 5, 9), part(A, 8, 9))
    by_thinning = part(transposed(A, 3), 2, 27)
    stiffness = part(transposed(of_traction, 3), 2, 9)
    cofactors = cofactors_of(stiffness)
    return of_traction, by_thinning, transposed(cofactors, 3) / total(part(stiffness, 0, 3) * part(cofactors, 0, 3))


@cache
def _in_plane_stress(law: NonlinearLaw) -> Callable[..., tuple[Vec, ...]]:
    @jitable
    def thinned(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, ...]:
        """Newton's method finds the H e_z for which P e_z = 0. It gives H, dH_zz/dH, P, A and the new state."""
        passes = 0
        while True:
            P, A, new_state = law.update(H, state, values, row, point)
            of_traction, by_thinning, compliance = across_sheet(A)
            step = product(compliance, vec(P[2], P[5], P[8]), 3)
            passes += 1
            if not total(step * step) > 1e-22 * total(H * H) + 1e-32 or passes == _MOST_THINNINGS:
                break
            across = vec(H[2], H[5], H[8]) - step / maximum(2 * step[2] / (1 + H[8]), 1.0)  # at most half the sheet
            H = transposed(with_part(transposed(H, 3), 2, across), 3)

        P = P - product(by_thinning, step, 3) if passes < _MOST_THINNINGS else filled(P, math.nan)
        rates = product(compliance, of_traction, 3) * -1
        return H, part(rates, 2, 9), P, A + product(by_thinning, rates, 3), new_state

    return thinned


@cache
def _value_reader(value_count: int, point_value_count: int) -> Callable[[Parameters, int, int], Vec]:
    """A function of (values, cell, point), where both count within the block."""
    of_cell = parameter_reader(value_count)

    @jitable
    def same_at_all_points(values: Parameters, cell: int, point: int) -> Vec:
        return of_cell(values, cell)

    @jitable
    def with_those_of_point(values: Parameters, cell: int, point: int) -> Vec:
        return joined(of_cell(values, cell), load(values[value_count].values, point, point_value_count))

    return with_those_of_point if point_value_count else same_at_all_points


@cache
def point_reader(value_count: int, point_value_count: int) -> Callable[..., tuple[int, Vec, Array, IntegrationPoint]]:
    """A function of (point, batch, inputs): the point's number in its block, and the law's values, row and point."""
    read_values = _value_reader(value_count, point_value_count)

    @jitable
    def read_point(point: int, batch: Batch, inputs: PointInputs) -> tuple[int, Vec, Array, IntegrationPoint]:
        place, q = divide(point, batch.points)
        index = int64(batch.cells[place])
        number = index * batch.points + q
        around = load(batch.surroundings, point, SURROUNDINGS)
        at = IntegrationPoint(
            X=part(around, 0, 3),
            temperature=around[3],
            reference_temperature=around[4],
            thermal_strain=around[5],
            time=inputs.clock[0],
            dt=inputs.clock[1],
        )
        row = tail(inputs.constants, int64(value_of(inputs.rows, index)[0]) * inputs.row_width)
        return number, read_values(inputs.values, index, number), row, at

    return read_point


@cache
def law_at_points(law: NonlinearLaw, value_count: int, is_plane_stress: bool) -> ForEach:
    read_point = point_reader(value_count, law.point_value_count)
    state_size = law.state_size
    own_width = max(state_size, 1)
    width = state_size + 3 * is_plane_stress
    thinned = _in_plane_stress(law)

    def update_point(point: int, batch: Batch, inputs: PointInputs) -> None:
        number, values, row, at = read_point(point, batch, inputs)
        start = number * width
        state = load(tail(inputs.state, start), 0, own_width) if state_size else unit(0.0, own_width, -1)
        H = load(batch.H, point, 9)

        if is_plane_stress:
            across = load(tail(inputs.state, start + state_size), 0, 3)
            H = transposed(with_part(transposed(H, 3), 2, across), 3)
            H, rates, P, A, new_state = thinned(H, state, values, row, at)
            store(batch.thinning_rates, point, rates)
            store(batch.H, point, H)
            store(tail(inputs.new_state, start + state_size), 0, vec(H[2], H[5], H[8]))
        else:
            P, A, new_state = law.update(H, state, values, row, at)
        store(batch.P, point, P)
        store_tangent(batch, point, A)
        if state_size:
            store(tail(inputs.new_state, start), 0, new_state)

    return ForEach(update_point)
