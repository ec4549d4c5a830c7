"""*TRANSFORM: from supports, forces and equations in the nodes' own axes to global ones."""

import numpy as np

from numba_fem.deck.axes import LocalAxes, transform_axes
from numba_fem.deck.ledger import Values, joined, latest, summed
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.materials.axes import Cylindrical
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.files.inp_geometry import InpGeometry
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Floats, Ints

_ROUNDING = 1e-12  # of a unit vector's components
_ON_AXIS, _NEAR_AXIS = 1e-10, 1e-7  # of the model's size; files round coordinates to about the second


class Transforms:
    """A freedom is 3 * node + axis. Of two cards for one node the later counts, as in CalculiX."""

    def __init__(self, geometry: InpGeometry) -> None:
        self._mesh = mesh = geometry.mesh
        found = [(card, scope) for scope in geometry.scopes for card in scope.cards if card.keyword == "TRANSFORM"]
        self._cards = [card for card, _ in found]
        self._card_of = np.full(mesh.node_count, -1, np.int32)
        count = mesh.node_count if found else 0
        self._frames = np.zeros((count, 3, 3))
        self._is_arbitrary = np.zeros(count, np.bool_)
        for number, (card, scope) in enumerate(found):
            nodes = scope.nodes.named(card, card.required("NSET"), None)
            self._card_of[nodes] = number
            self._frames[nodes], self._is_arbitrary[nodes] = self._frames_at(nodes, transform_axes(card, scope))
        self._frames[np.abs(self._frames) < _ROUNDING] = 0

    def has(self, freedoms: Ints) -> Mask:
        """Whether each is in axes of its own."""
        return np.asarray(self._card_of[freedoms // 3] >= 0)

    def terms(self, freedoms: Ints, factors: Floats) -> tuple[Ints, Values]:
        """Each factor times its freedom as a sum over global freedoms: for each term its entry, and the term."""
        is_local = self.has(freedoms)
        plain = np.flatnonzero(~is_local)
        local = np.flatnonzero(is_local)
        nodes, axes = np.divmod(freedoms[local], 3)
        self._warn_of_arbitrary_axes(nodes[(axes < 2) & (factors[local] != 0)])
        directions = self._frames[nodes, axes]
        entry, axis = np.nonzero(directions)
        turned = Values(3 * nodes[entry] + axis, factors[local[entry]] * directions[entry, axis])
        return np.append(plain, local[entry]), joined([Values(freedoms[plain], factors[plain]), turned])

    def forces(self, given: Values) -> Values:
        if not self._cards:
            return given
        forces = summed([self.terms(*given)[1]])
        return forces.where(forces.values != 0)

    def supports(self, given: Values) -> tuple[Values, ConstraintRows | None]:
        """The held global freedoms, and a row for each inclined support.

        A node needs no rows if its held directions together span global axes, as all three do.
        """
        is_local = self.has(given.places)
        if not is_local.any():
            return given, None
        local = given.where(is_local)
        nodes, slot = np.unique(local.places // 3, return_inverse=True)
        is_held = np.zeros((len(nodes), 3), np.bool_)
        values = np.zeros((len(nodes), 3))
        is_held[slot, local.places % 3], values[slot, local.places % 3] = True, local.values
        self._warn_of_arbitrary_axes(nodes[(is_held[:, 0] != is_held[:, 1]) | values[:, :2].any(axis=1)])
        directions = self._frames[nodes] * is_held[:, :, None]
        is_reached = directions.any(axis=1)
        is_aligned = is_reached.sum(axis=1) == is_held.sum(axis=1)
        entry, axis = np.nonzero(is_reached & is_aligned[:, None])
        aligned = Values(3 * nodes[entry] + axis, np.einsum("ni,nij->nj", values, directions)[entry, axis])
        inclined = local.where(~is_aligned[slot])
        return latest([given.where(~is_local), aligned]), self._rows(inclined) if len(inclined.places) else None

    def _rows(self, held: Values) -> ConstraintRows:
        nodes, axes = np.divmod(held.places, 3)
        labels = self._mesh.node_labels(nodes)
        cards = self._cards
        numbers = self._card_of[nodes]

        def describe(row: int) -> str:
            where = cards[numbers[row]].where()
            return f"the *BOUNDARY on freedom {axes[row] + 1} of node {labels[row]} (*TRANSFORM at {where})"

        unknowns = (3 * nodes[:, None] + np.arange(3)).ravel()
        return ConstraintRows(
            np.arange(len(nodes)).repeat(3), unknowns, self._frames[nodes, axes].ravel(), held.values, describe
        )

    def _frames_at(self, nodes: Ints, axes: LocalAxes) -> tuple[Floats, Mask | bool]:
        """With the axes as rows, and whether the first two are arbitrary."""
        if not isinstance(axes, Cylindrical):
            return axes, False
        along = np.array(axes.axis)
        size = np.ptp(self._mesh.bounds, axis=0).max()
        around = np.cross(along, self._mesh.coordinates(nodes) - axes.origin) / size
        radii = np.linalg.norm(around, axis=1)
        around[radii < _ON_AXIS] = np.cross(along, _radius_on_axis(along))
        around -= np.outer(around @ along, along)  # rounding, near the axis
        around /= np.linalg.norm(around, axis=1, keepdims=True)
        frames = np.stack([np.cross(around, along), around, np.broadcast_to(along, around.shape)], axis=1)
        return frames, radii < _NEAR_AXIS

    def _warn_of_arbitrary_axes(self, nodes: Ints) -> None:
        doubtful = distinct(nodes[self._is_arbitrary[nodes]])
        if len(doubtful):
            card = self._cards[self._card_of[doubtful[0]]]
            label = self._mesh.node_labels(doubtful[:1])[0]
            card.warn(f"node {label} is on the axis, so its directions 1 and 2 are arbitrary; they are CalculiX's")
            self._is_arbitrary[doubtful] = False  # once is enough


def _radius_on_axis(along: Floats) -> Floats:
    """CalculiX's choice: in the plane of the first global axis that `along` has a part of, and the next one."""
    first = int(np.argmax(np.abs(along) > 1e-10))
    radius = np.zeros(3)
    radius[first] = -along[(first + 1) % 3] / along[first]
    radius[(first + 1) % 3] = 1
    return radius
