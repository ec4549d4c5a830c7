"""The elements as data: a type of cell, and the points at which it is integrated."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from numba_fem.elements.cell_types import CELL_TYPES, HEX8, HEX20, TET4, TET10, WEDGE6, WEDGE15, CellType
from numba_fem.elements.quadrature import Rule, gauss
from numba_fem.elements.shapes import Shape, complete, tensor
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array

FORMULATIONS = "full", "incompatible", "bbar", "reduced", "auto"
FULL, INCOMPATIBLE, BBAR, REDUCED, AUTO = range(len(FORMULATIONS))
MIXED = AUTO  # a nearly incompressible cell keeps that number, and any other becomes FULL or INCOMPATIBLE


class Points(NamedTuple):
    """A rule as kernels take it, with a row for each point."""

    weights: Array
    shapes: Array  # a value a node
    slopes: Array  # three rows of a value a node; those at the cell's centre follow the last point's
    thermal: Array  # as `shapes`, for the thermal strain
    offsets: Array  # from the centre, in reference coordinates
    pressure: Array  # the four functions of `pressure.projection`


class Element:
    """`fit` takes values at the points to the nodes. `thermal` takes the thermal strain from the nodes to the points.

    A strain that the displacements cannot follow would show false stresses, so some elements smooth it. The pressure
    of a mixed element is linear along the reference coordinates `pressure_axes`, and constant along the others.
    """

    def __init__(
        self,
        kind: CellType,
        fit: Floats,
        thermal: Floats | None = None,
        rule: Rule | None = None,
        bubbles: bool = False,
        pressure_axes: tuple[int, ...] | None = None,
    ) -> None:
        self.pressure_axes = pressure_axes
        self.kind = kind
        self.fit = fit
        self.has_bubbles = bubbles
        self.rule = rule or kind.rule
        self._mass_rule = rule or kind.mass_rule
        self._thermal = thermal

    @cached_property
    def for_stiffness(self) -> Points:
        points = self._tabulated(self.rule)
        return points if self._thermal is None else points._replace(thermal=self._thermal)

    @cached_property
    def for_mass(self) -> Points:
        return self._tabulated(self._mass_rule)

    def _tabulated(self, rule: Rule) -> Points:
        shape = self.kind.shape
        centre = rule.points.mean(axis=0)
        values = shape.values(rule.points)
        slopes = shape.slopes(np.vstack([rule.points, centre]))
        offsets = rule.points - centre
        is_linear = np.isin(range(3), self.pressure_axes or ())
        pressure = np.column_stack([np.ones(len(offsets)), offsets * is_linear * 12**0.5])
        return Points(rule.weights, values, slopes, thermal=values, offsets=offsets, pressure=pressure)


def _through(basis: Shape, points: Floats, targets: Floats) -> Floats:
    """From values at as many points as `basis` has functions, those at `targets`."""
    return basis.values(targets) @ np.linalg.inv(basis.values(points))


def _fit(kind: CellType, basis: Shape, rule: Rule | None = None) -> Floats:
    return _through(basis, (rule or kind.rule).points, kind.shape.nodes)


_EIGHT = gauss(2, 3)
_TRIQUADRATIC = Shape(np.array(tensor(3, 2)) / 2, tensor(3, 2))
_TRILINEAR_PART = _through(HEX8.shape, _EIGHT.points, HEX20.rule.points) @ HEX20.shape.values(_EIGHT.points)
_WEDGE9_POWERS = np.array([(*flat, z) for z in (0, 1, 2) for flat in complete(2, 1)])
_WEDGE9 = Shape(_WEDGE9_POWERS / [1, 1, 2], _WEDGE9_POWERS)
_ON_THE_AXIS = WEDGE6.shape.values(WEDGE6.rule.points * [0, 0, 1] + [1 / 3, 1 / 3, 0])

ELEMENTS = {
    (TET4, FULL): Element(TET4, np.ones((4, 1))),
    (WEDGE6, FULL): Element(WEDGE6, _fit(WEDGE6, WEDGE6.shape), _ON_THE_AXIS),
    (HEX8, FULL): Element(HEX8, _fit(HEX8, HEX8.shape), np.full((8, 8), 1 / 8)),
    (HEX8, INCOMPATIBLE): Element(HEX8, _fit(HEX8, HEX8.shape), bubbles=True),
    (TET10, FULL): Element(TET10, _fit(TET10, TET4.shape)),
    (WEDGE15, FULL): Element(WEDGE15, _fit(WEDGE15, _WEDGE9)),
    (HEX20, FULL): Element(HEX20, _fit(HEX20, _TRIQUADRATIC), _TRILINEAR_PART),
    (HEX20, REDUCED): Element(HEX20, _fit(HEX20, HEX8.shape, _EIGHT), rule=_EIGHT),
    # A pressure that is linear over a triangle or a tetrahedron would lock.
    (TET10, MIXED): Element(TET10, _fit(TET10, TET4.shape), pressure_axes=()),
    (WEDGE15, MIXED): Element(WEDGE15, _fit(WEDGE15, _WEDGE9), pressure_axes=(2,)),
    (HEX20, MIXED): Element(HEX20, _fit(HEX20, _TRIQUADRATIC), _TRILINEAR_PART, pressure_axes=(0, 1, 2)),
}

_TUNED_ONLY = (HEX8, BBAR), (HEX8, MIXED)

# [type number, formulation]: the formulation itself where that type has it, and otherwise FULL.
APPLIED = np.array(
    [[n * ((kind, n) in (*ELEMENTS, *_TUNED_ONLY)) for n in range(len(FORMULATIONS))] for kind in CELL_TYPES], np.uint8
)
