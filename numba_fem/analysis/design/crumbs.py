"""The crumbs that a threshold leaves on a mesh that is no grid: small pieces that share no face with the rest."""

import numpy as np

from numba_fem.mesh.excerpt import excerpt
from numba_fem.mesh.faces import Mask, mask_of
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Ints

_CRUMB = 1 / 20  # of the volume of the largest piece that is cut from the same body


def without_crumbs(mesh: Mesh, cells: Ints, is_solid: Mask, loaded: Ints) -> Mesh:
    """The mesh of these cells, less the crumbs, which could move freely and so would keep it from being solved.

    One stays if it has a cell that `is_solid`, or a `loaded` node that would be lost, or if it braces others.
    """
    part = excerpt(mesh, cells)
    pieces = part.bodies(CPU)
    if pieces is None:
        return part
    volumes = np.bincount(pieces, part.cell_volumes)[pieces]
    bodies = mesh.bodies(CPU)
    bodies = np.zeros_like(cells) if bodies is None else bodies[cells]
    largest = np.zeros(bodies.max() + 1)
    np.maximum.at(largest, bodies, volumes)
    is_large = volumes >= _CRUMB * largest[bodies]

    nodes = mesh.cells[cells]
    is_lost = mask_of(loaded, mesh.node_count)
    is_lost[nodes[is_large]] = False
    stays = np.isin(pieces, pieces[is_large | is_solid[cells] | is_lost[nodes].any(axis=1)])
    stays |= np.isin(pieces, _braces(mesh, nodes, pieces, stays))
    return part if stays.all() else excerpt(mesh, cells[stays])


def _braces(mesh: Mesh, nodes: Ints, pieces: Ints, stays: Mask) -> list[int]:
    """The crumbs that join two pieces which stay, and are pinned to them at enough nodes not to turn."""
    piece_at = np.full(mesh.node_count, -1)
    piece_at[nodes[stays]] = pieces[stays, None]
    nodes = nodes[~stays]
    pieces = pieces[~stays]
    braces = []
    for crumb in np.unique(pieces):
        pins = np.unique(nodes[pieces == crumb])
        pins = pins[piece_at[pins] >= 0]
        if len(np.unique(piece_at[pins])) > 1:
            points = mesh.coordinates(pins)
            if np.linalg.matrix_rank(points - points[0], tol=1e-6 * np.ptp(points, axis=0).max()) >= mesh.dimension - 1:
                braces.append(crumb)
    return braces
