"""The equations that couple nodes to a reference point, which moves by r and turns by theta.

    rigid       u_i = r + (R - I) (X_i - X_r)
    flexible    r and theta are the rigid motion that fits the u_i best, so the nodes are free to deform

The unknown for theta is L theta, where L is the coupling's radius. So all unknowns are lengths.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.dofs.finite import Curvature, FiniteRows, Linearised
from numba_fem.dofs.rotation import lever_stiffness, skew, spin_map, turned_by
from numba_fem.runtime.host.arrays import Floats, Ints

_ON_A_LINE = 1e-10  # the least moment of inertia over the largest


class Cloud(NamedTuple):
    """The coupled nodes, in whole numbers and with three coordinates."""

    nodes: Ints
    places: Floats
    weights: Floats  # the integral of each shape function N_i, over the area. They add up to 1.
    moments: Floats  # the same of N_i (X - centroid)

    @classmethod
    def weighted(cls, nodes: Ints, places: Floats, weights: Floats) -> "Cloud":
        shares = weights / weights.sum()
        return cls(nodes=nodes, places=places, weights=shares, moments=shares[:, None] * (places - shares @ places))

    @property
    def centroid(self) -> Floats:
        return np.asarray(self.places[0] + self.weights @ (self.places - self.places[0]))

    def inertia(self, moments: Floats, places: Floats) -> Floats:
        """The tensor of the second moments of area, for the nodes as they lie."""
        dyad = (places - places[0]).T @ moments
        return np.asarray(np.trace(dyad) * np.eye(3) - (dyad + dyad.T) / 2)


class Freedoms(NamedTuple):
    """The axes along which a reference point can move, and those about which it can turn."""

    along: Ints
    about: Ints
    components: int  # of a node

    @property
    def rotation_components(self) -> Ints:
        """Of the node that holds the rotation."""
        return self.about if self.components == 3 else np.zeros_like(self.about)


class Reference(NamedTuple):
    """A reference point with its nodes, by their whole numbers."""

    place: Floats
    radius: float
    freedoms: Freedoms
    node: int
    rotation_node: int

    @property
    def translation_dofs(self) -> Ints:
        return self.freedoms.components * self.node + self.freedoms.along

    @property
    def rotation_dofs(self) -> Ints:
        return self.freedoms.components * self.rotation_node + self.freedoms.rotation_components

    @property
    def dofs(self) -> Ints:
        return np.append(self.translation_dofs, self.rotation_dofs)

    def theta(self, at_rotation_dofs: Floats) -> Floats:
        theta = np.zeros(3)
        theta[self.freedoms.about] = at_rotation_dofs / self.radius
        return theta

    def curvature(self, stiffness: Floats) -> Curvature:
        """From a stiffness (3, 3) against theta."""
        freedoms = self.freedoms
        matrix = np.zeros((freedoms.components, freedoms.components))
        places = np.ix_(freedoms.rotation_components, freedoms.rotation_components)
        matrix[places] = stiffness[np.ix_(freedoms.about, freedoms.about)] / self.radius**2
        return Curvature(node=self.rotation_node, matrix=matrix)


class RigidRows(FiniteRows):
    """d . (u_i - r - (R - I) a_i) = 0, for each node's `directions` d: (nodes, count, 3)."""

    has_all_curvatures = True

    def __init__(self, cloud: Cloud, reference: Reference, directions: Floats) -> None:
        self.curved_nodes = (reference.rotation_node,)
        self._reference = reference
        self._nodes = cloud.nodes.repeat(directions.shape[1])
        self._arms = (cloud.places - reference.place).repeat(directions.shape[1], axis=0)
        self._directions = directions.reshape(-1, 3)

        components = reference.freedoms.components
        row, axis = np.nonzero(self._directions[:, :components])
        along = self._directions[row, axis]
        moves = np.isin(axis, reference.freedoms.along)
        self._row = np.append(row, row[moves])  # of the terms in translations, which those in the rotation follow
        self._unknowns = np.append(components * self._nodes[row] + axis, components * reference.node + axis[moves])
        self._coefficients = np.append(along, -along[moves])

    def rows(self, describe: Callable[[int], str]) -> ConstraintRows:
        """`describe` names the coupling of a node."""
        reference = self._reference
        count = len(self._nodes)
        unknowns = np.append(self._unknowns, np.tile(reference.rotation_dofs, count))
        return ConstraintRows(
            row=np.append(self._row, np.arange(count).repeat(len(reference.rotation_dofs))),
            unknowns=unknowns,
            coefficients=self.at(np.zeros(len(unknowns))).coefficients,
            values=np.zeros(count),
            describe=lambda row: describe(self._nodes[row]),
            pivots=reference.freedoms.components * self._nodes + np.abs(self._directions).argmax(axis=1),
            finite=self,
        )

    def at(self, u: Floats) -> Linearised:
        reference = self._reference
        theta = self._theta(u)
        moves = self._arms @ turned_by(theta).T
        slides = np.bincount(self._row, self._coefficients * u[: len(self._row)], len(moves))
        slopes = np.cross(self._directions, self._arms + moves) @ spin_map(theta) / reference.radius
        return Linearised(
            values=slides - np.einsum("ij,ij->i", self._directions, moves),
            coefficients=np.append(self._coefficients, slopes[:, reference.freedoms.about]),
        )

    def curvatures(self, u: Floats, multipliers: Floats) -> list[Curvature]:
        forces = multipliers[:, None] * self._directions
        return [self._reference.curvature(lever_stiffness(self._theta(u), self._arms, forces))]

    def _theta(self, u: Floats) -> Floats:
        return self._reference.theta(u[len(self._row) :][: len(self._reference.rotation_dofs)])


class FlexibleRows(FiniteRows):
    """r = sum(w_i u_i) + (R - I) (X_r - centroid), where R makes sum(R m_i x x_i) zero.

    The forces on the nodes are then those of a uniform traction, and of one that is linear as in a bent beam.
    """

    def __init__(self, cloud: Cloud, reference: Reference) -> None:
        self.curved_nodes = (reference.rotation_node,)
        self._cloud = cloud
        self._reference = reference
        self._arm = reference.place - cloud.centroid
        self._pivots = reference.dofs

        # A row has a term for each pivot, and for each DoF of each node. Those that are always zero are left out.
        along, about, _ = reference.freedoms
        at_nodes = np.ones((len(self._pivots), len(cloud.nodes), len(along)), np.bool_)
        at_nodes[: len(along)] = np.eye(len(along), dtype=np.bool_)[:, None]
        at_pivots = np.eye(len(self._pivots), dtype=np.bool_)
        at_pivots[: len(along), len(along) :] = len(about)
        self._is_term = np.hstack([at_pivots, at_nodes.reshape(len(self._pivots), -1)])
        self._row, self._columns = np.nonzero(self._is_term)

    def rows(self, name: str) -> ConstraintRows:
        along, _, components = self._reference.freedoms
        dofs = np.append(self._pivots, components * self._cloud.nodes[:, None] + along)
        return ConstraintRows(
            row=self._row,
            unknowns=dofs[self._columns],
            coefficients=self.at(np.zeros(len(self._row))).coefficients,
            values=np.zeros(len(self._pivots)),
            describe=lambda row: name,
            pivots=self._pivots,
            finite=self,
        )

    def at(self, u: Floats) -> Linearised:
        cloud = self._cloud
        radius = self._reference.radius
        along, about, _ = self._reference.freedoms
        r, theta, at_nodes = self._unpacked(u)
        turn = turned_by(theta)
        J = spin_map(theta)
        moments = cloud.moments + cloud.moments @ turn.T
        places = cloud.places - cloud.places[0] + at_nodes

        # The misfit of the rotation is zero at an equilibrium, so its factor need not be differentiated.
        inertia = (cloud.inertia(moments, places) @ J)[np.ix_(about, about)]
        to_rotation = radius * np.linalg.inv(inertia) @ np.eye(3)[about]
        misfit = np.cross(cloud.moments @ turn.T, places).sum(axis=0) + np.cross(cloud.moments, at_nodes).sum(axis=0)
        gap = r - cloud.weights @ at_nodes - turn @ self._arm

        by_pivots = np.eye(len(self._pivots))
        by_pivots[: len(along), len(along) :] = (skew(self._arm + turn @ self._arm) @ J / radius)[np.ix_(along, about)]
        of_translations = cloud.weights[:, None] * np.eye(3)[along, None]
        of_rotations = (to_rotation @ skew(moments)).transpose(1, 0, 2)
        by_nodes = -np.concatenate([of_translations, of_rotations])[:, :, along]
        return Linearised(
            values=np.append(gap[along], -to_rotation @ misfit),
            coefficients=np.hstack([by_pivots, by_nodes.reshape(len(by_pivots), -1)])[self._is_term],
        )

    def curvatures(self, u: Floats, multipliers: Floats) -> list[Curvature]:
        """That of a rigid coupling with the same forces on its nodes. It is exact for their rigid motions."""
        reference = self._reference
        along = reference.freedoms.along
        at_dofs = np.bincount(self._columns, self.at(u).coefficients * multipliers[self._row])
        forces = at_dofs[len(self._pivots) :].reshape(-1, len(along)) @ np.eye(3)[along]
        arms = self._cloud.places - reference.place
        return [reference.curvature(lever_stiffness(self._unpacked(u)[1], arms, forces))]

    def _unpacked(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """r, theta and the nodes' displacements, in space."""
        along = self._reference.freedoms.along
        at_dofs = np.zeros(self._is_term.shape[1])
        at_dofs[self._columns] = u
        r, rotation, at_nodes = np.split(at_dofs, [len(along), len(self._pivots)])
        axes = np.eye(3)[along]
        return r @ axes, self._reference.theta(rotation), at_nodes.reshape(-1, len(along)) @ axes


def tells_rotations(cloud: Cloud, freedoms: Freedoms) -> bool:
    """Whether the nodes' motion gives a rotation about each axis, which it does not if they lie on one line."""
    inertia = cloud.inertia(cloud.moments, cloud.places)
    least = np.linalg.eigvalsh(inertia[np.ix_(freedoms.about, freedoms.about)]).min(initial=np.inf)
    return bool(least > _ON_A_LINE * np.trace(inertia))


def fitted_motion(cloud: Cloud, freedoms: Freedoms, place: Floats, u: Floats) -> tuple[Floats, Floats]:
    """r and theta of a flexible coupling at `place`, for small displacements `u` (nodes, 3)."""
    theta = _by_inertia(cloud, freedoms, np.cross(cloud.moments, u).sum(axis=0))
    r = cloud.weights @ u + np.cross(theta, place - cloud.centroid)
    return r * np.isin(np.arange(3), freedoms.along), theta


def finite_motion(cloud: Cloud, freedoms: Freedoms, place: Floats, u: Floats) -> tuple[Floats, Floats]:
    """The same for any displacements: R is the rotation in the polar decomposition of sum(x_i m_i')."""
    from scipy.spatial.transform import Rotation

    dyad = (cloud.places - cloud.places[0] + u).T @ cloud.moments
    kept_axes = np.eye(3)[freedoms.about if len(freedoms.about) == 1 else []]
    left, _, right = np.linalg.svd(dyad + np.linalg.norm(dyad) * kept_axes.T @ kept_axes)
    R = left * [1, 1, np.linalg.det(left @ right)] @ right
    theta = Rotation.from_matrix(R).as_rotvec() * np.isin(np.arange(3), freedoms.about)
    return cloud.weights @ u + turned_by(theta) @ (place - cloud.centroid), theta


def spread_forces(cloud: Cloud, freedoms: Freedoms, place: Floats, force: Floats, moment: Floats) -> Floats:
    """The forces (nodes, 3) that a flexible coupling makes of a force and a moment at `place`."""
    about_centroid = moment + np.cross(place - cloud.centroid, force)
    return np.asarray(
        np.outer(cloud.weights, force) + np.cross(_by_inertia(cloud, freedoms, about_centroid), cloud.moments)
    )


def _by_inertia(cloud: Cloud, freedoms: Freedoms, vector: Floats) -> Floats:
    axes = np.eye(3)[freedoms.about]
    inertia = axes @ cloud.inertia(cloud.moments, cloud.places) @ axes.T
    return np.asarray(np.linalg.pinv(inertia, _ON_A_LINE) @ (axes @ vector) @ axes)
