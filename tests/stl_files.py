"""Reads a binary STL file as a slicer does: it joins the triangles at equal corners."""

from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


class Solid:
    """Reading asserts that the file is watertight."""

    def __init__(self, path):
        content = Path(path).read_bytes()
        count = int.from_bytes(content[80:84], "little")
        assert not content.startswith(b"solid") and count and len(content) == 84 + 50 * count
        rows = np.frombuffer(content[84:], np.uint8).reshape(count, 50)[:, :48].copy().view("<f4").astype(float)
        self.corners = rows[:, 3:].reshape(count, 3, 3)
        self.points, numbers = np.unique(self.corners.reshape(-1, 3) + 0.0, axis=0, return_inverse=True)
        self.triangles = numbers.reshape(count, 3)
        self.centres = self.corners.mean(axis=1)

        doubled = np.cross(self.corners[:, 1] - self.corners[:, 0], self.corners[:, 2] - self.corners[:, 0])
        self.areas = np.linalg.norm(doubled, axis=1) / 2
        assert self.areas.min() > 0
        self.normals = doubled / (2 * self.areas[:, None])
        np.testing.assert_allclose(rows[:, :3], self.normals, atol=1e-6)
        self.volume = np.vecdot(self.centres - self.points[0], doubled).sum() / 6
        assert self.volume > 0

        starts, ends = self.triangles.ravel(), np.roll(self.triangles, -1, axis=1).ravel()
        forwards, backwards = np.sort(starts * 3 * count + ends), np.sort(ends * 3 * count + starts)
        assert (np.diff(forwards) > 0).all() and np.array_equal(forwards, backwards)
        links = coo_array((np.ones(len(starts)), (starts, ends)))
        self.shells = connected_components(links, directed=False)[0]
        self.euler_number = len(self.points) - count // 2
        self.bounds = np.array([self.points.min(axis=0), self.points.max(axis=0)])

    def area_at(self, axis, position):
        """Of the triangles that lie in this plane."""
        return self.areas[(self.corners[:, :, axis] == np.float32(position)).all(axis=1)].sum()

    def misalignment(self, chosen, directions):
        """The root mean square angle, in degrees, between the chosen triangles' normals and the true ones."""
        cosines = np.vecdot(self.normals, directions) / np.linalg.norm(directions, axis=-1)
        return np.degrees(np.average(np.arccos(cosines.clip(-1, 1))[chosen] ** 2, weights=self.areas[chosen]) ** 0.5)
