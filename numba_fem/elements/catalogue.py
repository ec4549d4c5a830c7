"""The elements as data: a type of cell, a formulation, and the points at which it is integrated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numba_fem.elements.basis import tabulate
from numba_fem.elements.cell_types import CELL_TYPES, HEX8, HEX20, TET4, TET10, WEDGE6, WEDGE15, CellType
from numba_fem.elements.quadrature import Rule, gauss
from numba_fem.elements.shapes import Shape, complete, tensor
from numba_fem.runtime.host.arrays import Floats

FORMULATIONS = "full", "incompatible", "bbar", "reduced", "auto"
FULL, INCOMPATIBLE, BBAR, REDUCED, AUTO = range(len(FORMULATIONS))
MIXED = AUTO  # a nearly incompressible cell keeps that number, and any other becomes FULL or INCOMPATIBLE


@dataclass(frozen=True, eq=False, kw_only=True)
class Element:
    kind: CellType
    formulation: int = FULL
    # The polynomials through which values at the points are extrapolated to the nodes. There is one for each point.
    recovery: Shape
    # From the nodes' thermal strains to those at the points, if not by the shape functions. A strain that the
    # displacements cannot follow would show false stresses, so some elements smooth it.
    thermal: Floats | None = None
    reduced_rule: Rule | None = None
    has_incompatible_modes: bool = False
    # Of a projected pressure: the reference coordinates along which it is linear. It is constant along the others.
    pressure_axes: tuple[int, ...] | None = None

    @property
    def rule(self) -> Rule:
        return self.reduced_rule or self.kind.rule

    @cached_property
    def extrapolation(self) -> Floats:
        """(nodes, points)."""
        return _through(self.recovery, self.rule.points, self.kind.shape.nodes)

    @cached_property
    def stiffness_table(self) -> Floats:
        return tabulate(self.kind.shape, self.rule, self.thermal)

    @cached_property
    def mass_table(self) -> Floats:
        return tabulate(self.kind.shape, self.reduced_rule or self.kind.mass_rule)


def _through(polynomials: Shape, points: Floats, targets: Floats) -> Floats:
    """The matrix from values at as many points as there are polynomials, to the values at `targets`."""
    return polynomials.values(targets) @ np.linalg.inv(polynomials.values(points))


_EIGHT_POINTS = gauss(2, 3)
_CONSTANT = Shape([[0, 0, 0]], complete(3, 0))
_TRIQUADRATIC = Shape(np.array(tensor(3, 2)) / 2, tensor(3, 2))
_WEDGE9_POWERS = np.array([(*flat, z) for z in (0, 1, 2) for flat in complete(2, 1)])
_WEDGE9 = Shape(_WEDGE9_POWERS / [1, 1, 2], _WEDGE9_POWERS)

_CELL_MEAN = np.full((8, 8), 1 / 8)
_ON_THE_AXIS = WEDGE6.shape.values(WEDGE6.rule.points * [0, 0, 1] + [1 / 3, 1 / 3, 0])
_TRILINEAR_PART = _through(HEX8.shape, _EIGHT_POINTS.points, HEX20.rule.points) @ HEX20.shape.values(
    _EIGHT_POINTS.points
)

_ALL = (
    Element(kind=TET4, recovery=_CONSTANT),
    Element(kind=WEDGE6, recovery=WEDGE6.shape, thermal=_ON_THE_AXIS),
    Element(kind=HEX8, recovery=HEX8.shape, thermal=_CELL_MEAN),
    Element(kind=TET10, recovery=TET4.shape),
    Element(kind=WEDGE15, recovery=_WEDGE9),
    Element(kind=HEX20, recovery=_TRIQUADRATIC, thermal=_TRILINEAR_PART),
    Element(kind=HEX20, formulation=REDUCED, recovery=HEX8.shape, reduced_rule=_EIGHT_POINTS),
    Element(kind=HEX8, formulation=INCOMPATIBLE, recovery=HEX8.shape, has_incompatible_modes=True),
    Element(kind=HEX8, formulation=BBAR, recovery=HEX8.shape, thermal=_CELL_MEAN, pressure_axes=()),
    Element(kind=HEX8, formulation=MIXED, recovery=HEX8.shape, has_incompatible_modes=True, pressure_axes=(0, 1, 2)),
    Element(kind=HEX20, formulation=MIXED, recovery=_TRIQUADRATIC, thermal=_TRILINEAR_PART, pressure_axes=(0, 1, 2)),
    # A pressure that is linear over a triangle or a tetrahedron would lock.
    Element(kind=TET10, formulation=MIXED, recovery=TET4.shape, pressure_axes=()),
    Element(kind=WEDGE15, formulation=MIXED, recovery=_WEDGE9, pressure_axes=(2,)),
)
ELEMENTS = {(element.kind, element.formulation): element for element in _ALL}

# [type number, formulation]: the formulation itself where that type has it, and otherwise FULL.
APPLIED = np.array(
    [[n if (kind, n) in ELEMENTS else FULL for n in range(len(FORMULATIONS))] for kind in CELL_TYPES], np.uint8
)
