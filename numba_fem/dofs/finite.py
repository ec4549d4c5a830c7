"""Constraints that are not linear at large rotations, c(u) = g, of which the rows C u = g are the part at rest."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from numba_fem.runtime.host.arrays import Floats


class Linearised(NamedTuple):
    values: Floats  # c(u), for each row
    coefficients: Floats  # dc/du, for each term


class Curvature(NamedTuple):
    """Minus the second derivative of multipliers . c by the DoFs of one node, which adds to the tangent stiffness."""

    node: int  # its whole number
    matrix: Floats


class FiniteRows(ABC):
    """`u` has the displacement of each term's DoF. A term that may get a coefficient has one at rest, even if zero."""

    curved_nodes: tuple[int, ...] = ()  # those of its `curvatures`
    has_all_curvatures = False  # whether the tangent is exact with them

    @abstractmethod
    def at(self, u: Floats) -> Linearised: ...

    def curvatures(self, u: Floats, multipliers: Floats) -> list[Curvature]:
        """Without them Newton's method still finds the equilibrium, but more slowly."""
        return []
