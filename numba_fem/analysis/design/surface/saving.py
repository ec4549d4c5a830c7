"""A design's surface, and its STL file."""

from pathlib import Path

import numpy as np

from numba_fem.analysis.design.surface.contour import contour
from numba_fem.analysis.design.surface.curving import at_vertices, refined
from numba_fem.analysis.design.surface.fairing import faired, reaches_of
from numba_fem.analysis.design.surface.level_set import level_set
from numba_fem.analysis.design.surface.separating import rounded, unpinched
from numba_fem.analysis.design.surface.sweeping import swept
from numba_fem.analysis.design.surface.triangles import TriangleMesh, float32_step
from numba_fem.assembly.depths import SOLID, Depths
from numba_fem.formats.stl import write_stl
from numba_fem.formats.writing import naming_the_target
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError, coordinates_text, warn
from numba_fem.runtime.host.arrays import Floats

_MARGINS = 0.01, 0.25  # of an edge, between a node and the surface: the usual one, and the largest
_STEPS_PER_CELL = 16  # of float32. A part that would have fewer is moved to the origin


def save_stl(
    target: Path, mesh: Mesh, density: Floats, threshold: float, depths: Depths = SOLID, kept: Mask | None = None
) -> None:
    """Writes the surface of the cells whose density is at least `threshold`, of which there must be some.

    Plane cells have `depths`. The faces that `kept` cells have on the mesh's boundary stay whole.
    """
    with naming_the_target(target):
        _require_body(mesh, depths)
        cell_size = (mesh.volume() / mesh.cell_count) ** (1 / mesh.dimension)
        origin = _origin_of(mesh, depths, cell_size)
        margin = np.clip(4 * float32_step(mesh.bounds - origin[: mesh.dimension]) / cell_size, *_MARGINS)
        points, triangles = _surface_of(mesh, density, threshold, depths, kept, margin)
        stored = rounded(TriangleMesh(points=points - origin, triangles=triangles))
    write_stl(target, stored.points, stored.triangles)
    if origin.any():
        warn(
            f"{target} has the part moved by {coordinates_text(0 - origin)}: "
            "where it lies, the float32 numbers of an STL file cannot resolve its cells"
        )


def _surface_of(
    mesh: Mesh, density: Floats, threshold: float, depths: Depths, kept: Mask | None, margin: float
) -> TriangleMesh:
    boundary = mesh.faces()
    pinned = boundary.corners[:0] if kept is None else boundary.corners[kept[boundary.cells]]
    phi = level_set(mesh, density, threshold, boundary, pinned)
    found = refined(mesh, contour(mesh, phi, boundary, margin))
    surface = TriangleMesh(points=at_vertices(mesh, found, mesh.coordinates), triangles=found.triangles)
    if mesh.dimension == 2:
        return unpinched(swept(mesh, found, surface, depths))
    return unpinched(faired(surface, reaches_of(mesh, found, surface, boundary)))


def _require_body(mesh: Mesh, depths: Depths) -> None:
    if mesh.has_plane_cells and mesh.dimension == 3:
        raise InputError("the mesh has plane cells among points with three coordinates, which make no one body")
    if np.ndim(depths.is_ring):
        raise InputError("some cells are axisymmetric and others have a thickness, so they make no one body")


def _origin_of(mesh: Mesh, depths: Depths, cell_size: float) -> Floats:
    """The point that becomes the file's origin. It is 0 but along the axes on which the mesh is too far away."""
    origin = np.zeros(3)
    for axis, ends in enumerate(mesh.bounds.T):
        is_radius = depths.is_ring and axis == 0
        if _STEPS_PER_CELL * float32_step(ends) > cell_size and not is_radius:
            origin[axis] = ends[0]
    return origin
