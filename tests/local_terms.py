"""Conditions that add terms, written as the guide to extending the library says."""

import numpy as np
from scipy.spatial.transform import Rotation

import numba_fem as fem
from numba_fem.analysis.conditions.on_faces import FaceCondition
from numba_fem.assembly.terms.local import DiscreteTerm, SurfaceTerm

TILT = Rotation.from_rotvec([0.3, 0.5, 0.2]).as_matrix()
COUPLED = np.array([[5.0, 1, 0], [1, 4, 2], [0, 2, 6]])


class Bedding(FaceCondition):
    """The traction is -k u, for a 3 x 3 matrix k."""

    def __init__(self, where, k):
        super().__init__(where)
        self.k = k

    def terms(self, model):
        faces, points = self._quadrature(model)
        return [SurfaceTerm.of(model.mesh, faces, points, np.broadcast_to(self.k, (len(faces), points.count, 3, 3)))]


class Sliding(FaceCondition):
    """The traction is -k (u . n) n."""

    def terms(self, model):
        faces, points = self._quadrature(model)
        n = points.unit_normals
        return [SurfaceTerm.of(model.mesh, faces, points, 50 * n[..., :, None] * n[..., None, :])]


class Linked(fem.Condition):
    """Springs between pairs of nodes."""

    def terms(self, model):
        return [springs(model.mesh, self.where, COUPLED)]


def springs(mesh, ends, k):
    matrix = np.einsum("ab,ij->aibj", [[1, -1], [-1, 1]], k)
    return DiscreteTerm(mesh=mesh, node_sets=np.array(ends), matrices=np.array([matrix] * len(ends)))
