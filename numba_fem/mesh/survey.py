"""One pass over the cells, for the sign of det J in each, their volume and the shortest edge."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements import hex8
from numba_fem.elements.cell_types import HEX8, CellType
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.corners import corner_points, gathering
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Floats, in_space
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import cross, part, tiled, total, vec

SOUND = 0  # det J > 0 at the quadrature points and the nodes
BAD_CORNER = 1  # det J > 0 at the quadrature points only
MIRRORED = 2  # det J < 0 at all quadrature points
TANGLED = 3  # any other cell
_FLAT = 1e-13  # det J over the product of the edge lengths, below which it is rounding noise
_CHUNK = 1024


class CellSurvey(NamedTuple):
    """A mesh's points and cells, with what the pass over them found."""

    points: Floats
    cells: TypedCells
    states: NDArray[np.uint8]  # per cell: SOUND, BAD_CORNER, MIRRORED or TANGLED
    volume: float  # of the solids or, if there are none, the area
    shortest_edge: float


def survey(points: Floats, cells: TypedCells) -> CellSurvey:
    states = np.empty(len(cells), np.uint8)
    volume = 0.0
    shortest = math.inf
    dimension = max(kind.dimension for kind in cells.types)
    for kind, rows in cells.by_type():
        states[rows], its_volume, its_shortest = _survey_of(kind, points, cells.nodes[rows, : kind.node_count])
        volume += its_volume if kind.dimension == dimension else 0
        shortest = min(shortest, its_shortest)
    return CellSurvey(points=points, cells=cells, states=states, volume=volume, shortest_edge=shortest)


def _survey_of(kind: CellType, points: Floats, cells: NDArray[np.int32]) -> tuple[NDArray[np.uint8], float, float]:
    """The states, the volume and the shortest edge of cells of one type."""
    chunks = -(-len(cells) // _CHUNK)
    flat_points = in_space(points).reshape(-1)
    flat_cells = CPU.upload(cells).view(np.uint32)
    states = np.empty(len(cells), np.uint8)
    volumes = np.empty(chunks)
    squared_edges = np.empty(chunks)
    if kind is HEX8:
        CPU.run(_survey_hexahedra, chunks, flat_points, flat_cells, states, volumes, squared_edges)
        volume = math.fsum(volumes) * hex8.DERIVATIVE_SCALE**3
    else:
        kernel = _surveying(kind.node_count)
        CPU.run(kernel, chunks, flat_points, flat_cells, _tables_of(kind), states, volumes, squared_edges)
        volume = math.fsum(volumes)
    return states, volume, math.sqrt(squared_edges.min())


def _tables_of(kind: CellType) -> tuple[Any, ...]:
    """Shape gradients and volume weights at the stiffness rule's points, the nodes, and the mass rule's points."""
    count = len(kind.rule.points)
    if kind.rule is kind.mass_rule:
        places = np.concatenate([kind.rule.points, kind.shape.nodes])
        weights = np.append(kind.rule.weights, np.zeros(kind.node_count))
    else:
        places = np.concatenate([kind.rule.points, kind.shape.nodes, kind.mass_rule.points])
        weights = np.append(np.zeros(count + kind.node_count), kind.mass_rule.weights)
    slopes = np.pad(kind.shape.slopes(places), ((0, 0), (0, 3 - kind.dimension), (0, 0)))
    return slopes.ravel(), weights, count, kind.edges.ravel(), np.float64(kind.dimension == 2)


@CpuForEach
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
        """The tables' first `count` points are those of the stiffness. A plane cell has a `depth` of 1 along z."""
        shape_gradients, weights, count, edges, depth = tables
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
                jacobian = product(load(shape_gradients, point, entries), places, nodes)
                a = part(jacobian, 0, 3)
                b = part(jacobian, 1, 3)
                c = part(jacobian, 2, 3) + vec(0.0, 0.0, depth)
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

    return CpuForEach(survey_cells)
