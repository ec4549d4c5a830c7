"""The surface of the region where a level set is positive: marching cubes, for cells of any shape.

Each side of a cell is clipped to the region. On the mesh's boundary those polygons are the caps. Their new edges join
into loops, which span the cell. A side's polygon depends only on its own corners, so neighbours leave no cracks.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.design.surface.triangles import edge_numbers, has_three_corners
from numba_fem.elements.cell_types import CellType
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats, Ints

# A vertex lies between two corners of a cell: the one inside and the one outside, or twice the same.
Polygon = list[tuple[int, int]]


class Contour(NamedTuple):
    """Triangles, each of which lies in one of the mesh's cells."""

    triangles: Ints
    cells: Ints
    xi: Floats  # [triangle, corner, reference coordinate]

    def vertices(self) -> tuple[Ints, Floats]:
        """A cell for each vertex, and its reference coordinates there."""
        places = np.empty(self.triangles.max() + 1, np.int64)
        places[self.triangles.ravel()] = np.arange(self.triangles.size)
        return self.cells[places // 3], self.xi[places // 3, places % 3]


def contour(mesh: Mesh, phi: Floats, boundary: Faces, margin: float) -> Contour:
    """Around phi >= 0 or, in a plane mesh, across it. No crossing is nearer to a node than the `margin` of its edge."""
    parts = []
    centre_count = 0
    for kind, cells, polygon, is_loop in _polygons(mesh, phi, boundary):
        inner, outer = np.transpose(polygon)
        nodes = mesh.corner_nodes(cells)
        start, end = phi[nodes[:, inner]], phi[nodes[:, outer]]
        t = np.divide(start, start - end, out=np.zeros(start.shape), where=inner != outer).clip(margin, 1 - margin)
        corners = kind.shape.nodes
        xi = corners[inner] + t[:, :, None] * (corners[outer] - corners[inner])
        names = edge_numbers(nodes[:, inner], nodes[:, outer])

        count = len(polygon)
        fan = [[0, i, i + 1] for i in range(1, count - 1)]
        if is_loop and count > 4:  # a diagonal might lie in a side of the cell, so the fan is about a new centre
            fan = [[count, i, (i + 1) % count] for i in range(count)]
            xi = np.hstack([xi, xi.mean(axis=1, keepdims=True)])
            names = np.column_stack([names, -1 - centre_count - np.arange(len(cells))])
            centre_count += len(cells)
        parts.append((names[:, fan].reshape(-1, 3), cells.repeat(len(fan)), xi[:, fan].reshape(-1, 3, kind.dimension)))

    names, cells, xi = map(np.concatenate, zip(*parts, strict=True))
    is_proper = has_three_corners(names)  # unlike some in a collapsed cell
    triangles = np.unique(names[is_proper], return_inverse=True)[1]
    return Contour(triangles=triangles, cells=cells[is_proper], xi=xi[is_proper])


def _polygons(mesh: Mesh, phi: Floats, boundary: Faces) -> Iterator[tuple[CellType, Ints, Polygon, bool]]:
    """Each polygon, with the type and the cells that have it, and whether it is a loop."""
    is_inside = phi >= 0
    for kind, rows in mesh.typed_cells.by_type():
        cells = np.arange(mesh.cell_count)[rows]
        corner_bits = np.packbits(is_inside[mesh.cells[rows, : kind.corner_count]], axis=1, bitorder="little")[:, 0]
        if kind.dimension == 2:
            for bits, alike in _grouped(cells, corner_bits):
                yield kind, alike, _clipped(list(range(kind.corner_count)), bits), False
            continue

        is_cut = corner_bits < 2**kind.corner_count - 1
        for bits, alike in _grouped(cells[is_cut], corner_bits[is_cut]):
            for loop in _loops(kind, bits):
                yield kind, alike, loop, True
        for number, side in enumerate(_corners_of_sides(kind)):
            owners = boundary.cells[boundary.sides == number]
            owners = owners[mesh.type_indices_of(owners) == mesh.types.index(kind)]
            for bits, alike in _grouped(owners, corner_bits[np.searchsorted(cells, owners)]):
                if cap := _clipped(side, bits):
                    yield kind, alike, cap, False


def _grouped(cells: Ints, corner_bits: Ints) -> Iterator[tuple[int, Ints]]:
    """The cells that have the same corners inside, unless they have none."""
    cells, corner_bits = cells[corner_bits > 0], corner_bits[corner_bits > 0]
    order = np.argsort(corner_bits, kind="stable")
    patterns, starts = np.unique(corner_bits[order], return_index=True)
    return zip(patterns.tolist(), np.split(cells[order], starts[1:]), strict=False)


def _corners_of_sides(kind: CellType) -> list[list[int]]:
    return [list(dict.fromkeys(side)) for side in kind.sides[: kind.side_count, :4].tolist()]


def _clipped(corners: list[int], bits: int) -> Polygon:
    """The part of a side that is inside. Two corners across a diagonal are joined, as cells that share a node are."""
    polygon = []
    for start, end in zip(corners, [*corners[1:], corners[0]], strict=True):
        if bits >> start & 1:
            polygon.append((start, start))
            if not bits >> end & 1:
                polygon.append((start, end))
        elif bits >> end & 1:
            polygon.append((end, start))
    return polygon


@cache
def _loops(kind: CellType, bits: int) -> list[Polygon]:
    """They run against the clipped sides' new edges, so that the two make a closed surface."""
    following = {}
    for side in _corners_of_sides(kind):
        polygon = _clipped(side, bits)
        for place, vertex in enumerate(polygon):
            before = polygon[place - 1]
            if vertex[0] != vertex[1] and before[0] != before[1]:
                following[vertex] = before
    loops = []
    while following:
        loop = [next(iter(following))]
        while (vertex := following.pop(loop[-1])) != loop[0]:
            loop.append(vertex)
        loops.append(loop)
    return loops
