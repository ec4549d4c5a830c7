"""One pass over the cells, for the sign of det J in each, their volume and the shortest edge."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements import hex8
from numba_fem.elements.cell_types import (
    CELL_TYPES,
    HEX8,
    CellType,
    type_numbers,
    types_among,
)
from numba_fem.mesh.corners import corner_points, gathering
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import cross, part, tiled, total

SOUND, BAD_CORNER, MIRRORED, TANGLED = range(4)
_FLAT = 1e-13  # det J over the product of the edge lengths, below which it is rounding noise
_CHUNK = 1024


class Survey(NamedTuple):
    states: NDArray[np.uint8]  # of each cell
    volume: float
    shortest_edge: float
    types: tuple[CellType, ...]


def survey(points: Floats, cells: NDArray[np.int32]) -> Survey:
    numbers = type_numbers(cells)
    states = np.empty(len(cells), np.uint8)
    volume = 0.0
    shortest = math.inf
    types = types_among(numbers)
    for kind in types:
        rows = slice(None) if len(types) == 1 else numbers == CELL_TYPES.index(kind)
        states[rows], its_volume, its_shortest = _survey_of(kind, points, cells[rows, : kind.node_count])
        volume = volume + its_volume
        shortest = min(shortest, its_shortest)
    return Survey(states, volume, shortest, types)


def _survey_of(kind: CellType, points: Floats, cells: NDArray[np.int32]) -> tuple[NDArray[np.uint8], float, float]:
    chunks = -(-len(cells) // _CHUNK)
    mesh = points.reshape(-1), CPU.upload(cells).view(np.uint32)
    found = states, volumes, shortest = np.empty(len(cells), np.uint8), np.empty(chunks), np.empty(chunks)
    if kind is HEX8:
        CPU.run(_survey_hexahedra, chunks, *mesh, *found)
    else:
        rule = kind.rule
        for_volume = kind.mass_rule
        places = [rule.points, kind.shape.nodes] + ([] if rule is for_volume else [for_volume.points])
        weights = np.zeros(sum(map(len, places)))
        weights[slice(len(rule.points)) if rule is for_volume else slice(-len(for_volume.points), None)] = for_volume[1]
        tables = kind.shape.slopes(np.concatenate(places)).ravel(), weights, len(rule.points), kind.edges.ravel()
        CPU.run(_surveying(kind.node_count), chunks, *mesh, tables, *found)
    return states, math.fsum(volumes) * (hex8.DERIVATIVE_SCALE**3 if kind is HEX8 else 1), math.sqrt(shortest.min())


@ForEach
def _survey_hexahedra(chunk: int, points: Array, cells: Array, states: Array, volumes: Array, shortest: Array) -> None:
    volume = 0.0
    least = math.inf
    for cell in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, states.size)):
        corners = corner_points((points, cells, cell))
        edges = hex8.edges(corners)
        noise = _FLAT
        for parallel in edges:
            longest = 0.0
            for edge in parallel:
                squared = total(edge * edge)
                longest = max(longest, squared)
                if squared > 0:
                    least = min(least, squared)
            noise *= math.sqrt(longest)
        positive = negative = good_corners = 0
        for determinant in hex8.determinants(hex8.derivatives(corners)):
            volume += determinant
            positive += determinant > noise
            negative += determinant < -noise
        for determinant in hex8.determinants(edges):
            good_corners += determinant > noise
        if positive == 8:
            states[cell] = SOUND if good_corners == 8 else BAD_CORNER
        else:
            states[cell] = MIRRORED if negative == 8 else TANGLED
    volumes[chunk] = volume
    shortest[chunk] = least


@cache
def _surveying(nodes: int) -> ForEach:
    gather = gathering(nodes, 3)
    entries = 3 * nodes

    def survey_cells(
        chunk: int, points: Array, cells: Array, tables: tuple[Any, ...], states: Array, volumes: Array, shortest: Array
    ) -> None:
        """The tables' first `count` points are those of the stiffness."""
        slopes, weights, count, edges = tables
        volume = 0.0
        least = math.inf
        for cell in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, states.size)):
            mine = tail(cells, cell * nodes)
            places = gather(points, mine) - tiled(load(points, mine[0], 3), nodes)
            for edge in range(edges.size // 2):
                step = load(points, mine[edges[2 * edge]], 3) - load(points, mine[edges[2 * edge + 1]], 3)
                if total(step * step) > 0:
                    least = min(least, total(step * step))
            positive = negative = good = 0
            for point in range(weights.size):
                tangents = product(load(slopes, point, entries), places, nodes)
                a = part(tangents, 0, 3)
                b = part(tangents, 1, 3)
                c = part(tangents, 2, 3)
                determinant = total(a * cross(b, c))
                noise = _FLAT * math.sqrt(total(a * a)) * math.sqrt(total(b * b)) * math.sqrt(total(c * c))
                volume += weights[point] * determinant
                positive += point < count and determinant > noise
                negative += point < count and determinant < -noise
                good += determinant > noise
            if positive == count:
                states[cell] = SOUND if good == weights.size else BAD_CORNER
            else:
                states[cell] = MIRRORED if negative == count else TANGLED
        volumes[chunk] = volume
        shortest[chunk] = least

    return ForEach(survey_cells)
