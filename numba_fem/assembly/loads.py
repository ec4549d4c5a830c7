"""Consistent nodal loads."""

from collections.abc import Callable

from numba_fem.elements import quad4
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.grid import Floats
from numba_fem.mesh.mesh import Mesh


def face_loads(mesh: Mesh, faces: Faces, intensity: Callable[[Floats], Floats]) -> Floats:
    """The load on each corner of each face, (faces, 4, components).

    `intensity` takes the Gauss points (faces, 4, 3) and gives the load per area at each, (faces, 4, components).
    """
    corners = mesh.coordinates(faces.corners)
    return quad4.SHAPE.T @ (intensity(quad4.SHAPE @ corners) * quad4.point_areas(corners)[:, :, None])
