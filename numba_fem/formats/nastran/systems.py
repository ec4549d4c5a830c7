"""The coordinate systems of CORD2R, CORD2C and CORD2S cards."""

import numpy as np

from numba_fem.formats.nastran.cards import Cards
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


class NastranSystems:
    """Coordinate systems, which may be defined in terms of each other. System 0 is the basic one."""

    def __init__(self, cards: Cards) -> None:
        self._given: dict[int, tuple[str, int, Floats]] = {}  # its form, its parent, and three points in that
        for name in "CORD2R", "CORD2C", "CORD2S":
            rows = zip(cards.integers(name, 0, 2).tolist(), cards.reals(name, 2, 9), strict=True)
            for (system, parent), points in rows:
                self._given.setdefault(system, (name[-1], parent, points.reshape(3, 3)))
        self._frames: dict[int, tuple[Floats, Floats]] = {}  # its origin and axes, in the basic system

    def to_basic(self, points: Floats, system: int) -> Floats:
        if system == 0:
            return points
        for unplaced in reversed(self._unplaced_chain(system)):
            self._place(unplaced)
        origin, axes = self._frames[system]
        return origin + _cartesian(points, self._given[system][0]) @ axes

    def _unplaced_chain(self, system: int) -> list[int]:
        """This system and its parents, as far as their frames are not yet known."""
        chain: dict[int, None] = {}
        while system and system not in self._frames:
            if system in chain:
                raise InputError(f"coordinate system {system} is defined in terms of itself")
            if system not in self._given:
                raise InputError(f"it uses coordinate system {system}, which no CORD2R, CORD2C or CORD2S card defines")
            chain[system] = None
            system = self._given[system][1]
        return list(chain)

    def _place(self, system: int) -> None:
        _, parent, given = self._given[system]
        origin, on_z, in_xz = self.to_basic(given, parent)
        y = np.cross(on_z - origin, in_xz - origin)
        if not y.any():
            raise InputError(f"the three points of coordinate system {system} are in line")
        axes = np.array([np.cross(y, on_z - origin), y, on_z - origin])
        self._frames[system] = origin, axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _cartesian(points: Floats, form: str) -> Floats:
    if form == "R":
        return points
    radius = points[:, 0]
    theta = np.radians(points[:, 1])
    phi = np.radians(points[:, 2])
    if form == "C":
        return np.column_stack([radius * np.cos(theta), radius * np.sin(theta), points[:, 2]])
    across = radius * np.sin(theta)
    return np.column_stack([across * np.cos(phi), across * np.sin(phi), radius * np.cos(theta)])
