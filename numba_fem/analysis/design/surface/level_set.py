"""A smooth function phi at the nodes, which is positive where the density is at least a threshold.

A plain average of the densities would keep some of the staircase, and lose members that are one cell thick. Here each
round smooths phi, puts each cell's centre back on its own side, and shifts phi until each region has its volume.
"""

import numpy as np
from scipy.optimize import brentq

from numba_fem.analysis.design.surface.averages import Averages, Field, centre_matrix, corners_of
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.copies import first_copies
from numba_fem.mesh.faces import Faces, Mask, mask_of, sides_within
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats, Ints

_LAYERS = 3  # of cells on either side of the surface, in which phi is computed
_ROUNDS = 3
_SWEEPS = 3  # over the centres, in a round
_PASSES = 6  # of smoothing, over which the volume is matched. Fewer would bring the staircase back
# Across a surface, phi goes from -1/2 to 1/2 in about four cells. These are values of it:
_LEAST_CONTRAST = 0.03
_INSIDE = 0.01
_BARELY = 1e-4


def level_set(mesh: Mesh, density: Floats, threshold: float, boundary: Faces, pinned: Ints) -> Floats:
    """The `pinned` nodes are inside, and so are the faces that solid cells have on the `boundary`, but for rims."""
    is_solid = density >= threshold
    whole = centre_matrix(mesh.typed_cells, mesh.node_count)
    has_solid = whole.T @ is_solid > 0
    has_void = whole.T @ ~is_solid > 0
    phi = np.where(has_solid, 0.5, -0.5)
    is_near = has_solid & has_void
    if not is_near.any():
        return phi
    for _ in range(_LAYERS):
        in_band = whole @ is_near > 0
        is_near = whole.T @ in_band > 0
    del whole

    on_skin = _within_solid_faces(boundary[(has_solid & has_void)[boundary.corners].any(axis=1)], is_solid)
    is_inside = has_solid & (~has_void | mask_of(np.append(pinned, on_skin), mesh.node_count))
    band = _Band(mesh, np.flatnonzero(in_band), is_near, is_solid[in_band])
    lowest = np.where(is_inside[is_near], _INSIDE, -1).astype(np.float32)
    highest = np.where(has_solid[is_near], 1, -_INSIDE).astype(np.float32)
    phi[is_near] = band.fitted(band.shares(density[in_band] - threshold), lowest, highest)
    return phi


def _within_solid_faces(faces: Faces, is_solid: Mask) -> Ints:
    """The corners of solid cells' faces, at which a void cell's face adjoins only across a sharp edge, if at all."""
    if not len(faces):
        return np.empty(0, np.int64)
    nodes, corners = np.unique(faces.corners, return_inverse=True)
    is_theirs = is_solid[faces.cells]
    projections = faces.normals[:, :, None] * faces.normals[:, None]
    of_voids = np.zeros((len(nodes), *projections.shape[1:]))
    np.add.at(of_voids, corners[~is_theirs], projections[~is_theirs, None])
    cosines_squared = np.einsum("fcij,fij->fc", of_voids[corners[is_theirs]], projections[is_theirs])
    return nodes[corners[is_theirs][cosines_squared < 0.5]]


class _Band:
    """The cells near the surface, with their corners numbered anew."""

    def __init__(self, mesh: Mesh, cells: Ints, is_near: Mask, is_solid: Mask) -> None:
        typed = mesh.typed_cells[cells]
        self.cells = typed.with_nodes((np.cumsum(is_near, dtype=np.int32) - 1).clip(0)[typed.nodes])
        self.is_solid = is_solid
        self.signs = np.where(is_solid, 1, -1).astype(np.float32)
        nodes = np.flatnonzero(is_near)
        if mesh.image_shape:
            self.volumes = np.ones(len(cells), np.float32)
            points = None
        else:
            self.volumes = (mesh.cell_volumes[cells] / mesh.length_unit**mesh.dimension).astype(np.float32)
            points = mesh.coordinates(nodes) / mesh.length_unit
        self.averages = Averages(self.cells, len(nodes), self.volumes, points)
        # The width over which a linear phi fills a cell, in standard deviations of its values at the corners.
        self._widths = typed.per_cell(lambda kind: np.float32(1.5 if kind.corner_count == kind.dimension + 1 else 2))

    def shares(self, excess: Floats) -> Field:
        """How much of each cell is solid, from its density's `excess` over the threshold.

        The density is linear in a cell, with a slope that is limited as in finite volumes. So grey cells say where the
        surface crosses them, and a design of 0s and 1s has whole cells at any threshold.
        """
        own = excess.astype(np.float32)
        at_nodes = self.averages.at_nodes(own)
        lowest = np.full(len(own), np.inf, np.float32)
        highest = -lowest
        for corner in corners_of(self.cells).T:
            values = at_nodes.take(corner)
            np.minimum(lowest, values, out=lowest)
            np.maximum(highest, values, out=highest)
        spans = 2 * np.minimum(highest - own, own - lowest)
        is_graded = spans > 1e-5 * (highest - lowest) + 1e-6 * np.abs(own)
        return np.asarray((0.5 + np.divide(own, spans, out=self.signs.copy(), where=is_graded)).clip(0, 1))

    def fitted(self, shares: Field, lowest: Field, highest: Field) -> Field:
        averages = self.averages
        phi = averages.at_nodes(shares - 0.5, passes=2)
        for _ in range(_ROUNDS):
            for _ in range(2):  # 2 S - S^2, which shrinks a curved surface less than S does
                smooth = averages.smoothed(phi)
                phi = smooth + averages.smoothed(phi - smooth)
            phi = self._with_centres_kept(phi).clip(lowest, highest)
            phi += self._local_shift(phi, shares)
        phi = self._with_centres_kept(phi).clip(lowest, highest)
        phi = (phi + self._overall_shift(phi)).clip(lowest, highest)
        _keep_members(phi, self.cells[self.is_solid & (averages.at_cells(phi < 0) > 0)])
        return phi

    def _in_cells(self, phi: Field) -> tuple[Field, Field]:
        """Its mean in each cell, and its span: a share 1/2 + mean / span of the cell is inside."""
        means = self.averages.at_cells(phi)
        variances = self.averages.at_cells(phi * phi) - means * means
        return means, self._widths * np.sqrt(variances.clip(_BARELY**2))

    def _with_centres_kept(self, phi: Field) -> Field:
        """Where phi is flat, as inside a thin member or gap, the centres need a margin to stay on their sides."""
        means, spans = self._in_cells(phi)
        margins = (_LEAST_CONTRAST - spans / 2).clip(0)
        for _ in range(_SWEEPS):
            lacking = (margins - self.signs * means).clip(0)
            phi = phi + self.averages.at_nodes(self.signs * lacking) / self.averages.at_nodes(lacking > 0).clip(0.3)
            means = self.averages.at_cells(phi)
        return phi

    def _local_shift(self, phi: Field, shares: Field) -> Field:
        """A step of Newton's method: the volume that a neighbourhood lacks, over its derivative by phi."""
        means, spans = self._in_cells(phi)
        filled = _filled(means, spans)
        lacking = shares - filled
        responds = ((filled > 0) & (filled < 1)) | (np.abs(lacking) > 0.5)
        slopes = responds / spans.clip(0.05)
        return self.averages.at_nodes(lacking, _PASSES) / (self.averages.at_nodes(slopes, _PASSES) + 0.05)

    def _overall_shift(self, phi: Field) -> float:
        """The constant that gives the volume of the solid cells."""
        means, spans = self._in_cells(phi)

        def surplus(shift: float) -> float:
            return float(np.sum(self.volumes * (_filled(means + shift, spans) - self.is_solid), dtype=float))

        return float(brentq(surplus, -4, 4, xtol=_BARELY))


def _filled(means: Field, spans: Field) -> Field:
    return np.asarray((0.5 + means / spans).clip(0, 1))


def _keep_members(phi: Field, solid: TypedCells) -> None:
    """Raises phi until each solid cell has a part inside, and those of two cells that share a side are joined."""
    sides = sides_within(solid, phi < 0).corners
    is_shared = first_copies(sides, np.full(len(sides), 4)) != np.arange(len(sides))
    _raise(phi, sides[is_shared], 1)
    for kind, rows in solid.by_type():
        # Two opposite corners of a hexahedron would not be joined.
        _raise(phi, solid.nodes[rows, : kind.corner_count], 3 if kind.corner_count == 8 else 1)


def _raise(phi: Field, rows: Ints, needed: int) -> None:
    """Where a row has fewer than `needed` nodes inside, it gets so many, and its centre too."""
    rows = rows[np.count_nonzero(phi[rows] >= 0, axis=1) < needed]
    values = np.sort(phi[rows], axis=1)
    lacking = _BARELY - np.minimum(values[:, -needed], values.mean(axis=1))
    np.maximum.at(phi, rows, phi[rows] + lacking[:, None])
