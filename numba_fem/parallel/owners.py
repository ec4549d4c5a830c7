"""Three ways to choose the part that owns each node."""

from collections.abc import Callable

import numpy as np

from numba_fem.linalg.sparse import Pattern
from numba_fem.linalg.sparse_products import product_layout
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.raising import midside_places
from numba_fem.mesh.spans import typical_spans
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError, how_to_install
from numba_fem.runtime.host.arrays import Floats, Ints

# Near ties go to z, along which most meshes are numbered last, so that an interface is a run of nodes.
_PREFERENCE = 1, 1.02, 1.04


def by_ranges(mesh: Mesh, parts: int) -> Ints:
    """Equal ranges of node numbers. The last ones are shorter, or empty."""
    return np.arange(mesh.node_count, dtype=np.int32) // -(-mesh.node_count // parts)


def by_bisection(mesh: Mesh, parts: int) -> Ints:
    """Cuts each piece across the axis along which it has most cells (Berger and Bokhari, 1987)."""
    owners = np.empty(mesh.node_count, np.int32)
    spans = typical_spans(mesh)
    pieces = [(np.arange(mesh.node_count), np.ascontiguousarray(np.clip(mesh.points, *mesh.bounds).T), 0, parts)]
    while pieces:
        nodes, points, first, count = pieces.pop()
        if count == 1 or len(nodes) < 2:
            owners[nodes] = first
            continue
        half = count // 2
        axes = np.argsort(np.ptp(points, axis=1) / spans * _PREFERENCE[: mesh.dimension], kind="stable")
        is_low = _lowest(points, axes, max(round(len(nodes) * half / count), 1))
        pieces.append((nodes[is_low], points.compress(is_low, axis=1), first, half))
        pieces.append((nodes[~is_low], points.compress(~is_low, axis=1), first + half, count - half))
    return owners


def _lowest(points: Floats, axes: Ints, count: int) -> Mask:
    """The `count` lowest along the last of `axes`. The others break ties, so a cut through a plane has one step."""
    along = points[axes[-1]]
    cut = np.partition(along, count)[count]
    is_low = along < cut
    tied = np.flatnonzero(along == cut)
    is_low[tied[np.lexsort(points[:, tied][axes])[: count - np.count_nonzero(is_low)]]] = True
    return is_low


def by_metis(mesh: Mesh, parts: int) -> Ints:
    """Partitions the graph that links the nodes of each cell, with METIS (Karypis and Kumar, 1998)."""
    try:
        import pymetis
    except ImportError as error:
        raise InputError(f'method="metis" needs pymetis; {how_to_install("mpi")}') from error
    if parts == 1 or mesh.node_count < 8 * parts:  # METIS prints complaints when a piece runs out of nodes
        return by_bisection(mesh, parts)
    starts, uses = mesh.adjacency_on(CPU)
    corners = Pattern(mesh.width * np.arange(mesh.cell_count + 1), mesh.cells_on(CPU))
    (starts, columns), rows = product_layout(CPU, Pattern(starts, uses // mesh.width), corners)
    index = pymetis.zero_copy_dtype()
    starts = starts - np.append(0, np.cumsum(mesh.used))  # METIS takes no link from a node to itself
    graph = pymetis.CSRAdjacency(starts.astype(index), columns[columns != rows].astype(index))
    return np.asarray(pymetis.part_graph(parts, graph).vertex_part, np.int32)


def with_midsides_at_their_ends(mesh: Mesh, owners: Ints, first: int = 0) -> Ints:
    """Gives each midside node from `first` on to the owner of its edge's lower end, who has every cell at that edge."""
    places, ends = midside_places(mesh.cells, mesh.type_numbers, mesh.is_quadratic)
    midsides = mesh.cells.reshape(-1)[places]
    moves = midsides >= first
    owners = owners.copy()
    owners[midsides[moves]] = owners[ends[moves].min(axis=1)]
    return owners


METHODS: dict[str, Callable[[Mesh, int], Ints]] = {"rcb": by_bisection, "metis": by_metis, "ranges": by_ranges}
