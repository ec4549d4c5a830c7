"""The numbers that steer an optimisation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

from numba_fem.runtime.errors import InputError

Projection = float | Callable[[int], float] | None

_SHARPEST = 512
_STEPS_TO_DOUBLE = 5
_SHARPEST_AT_FULL_MOVE = 4


@dataclass(frozen=True)
class Options:
    volume: float
    radius: float
    penalty: float
    void_modulus: float
    projection: Projection
    move: float
    steps: int
    tolerance: float

    def __post_init__(self) -> None:
        _require("volume", self.volume, lambda share: 0 < share < 1, "a share of the mesh between 0 and 1")
        _require("radius", self.radius, lambda cells: cells >= 1, "a number of cells, at least 1")
        _require("penalty", self.penalty, lambda power: 1 <= power <= 20, "from 1 to 20")
        _require("void_modulus", self.void_modulus, lambda share: 1e-12 <= share < 1, "at least 1e-12 and below 1")
        _require("move", self.move, lambda most: 0 < most <= 1, "above 0 and at most 1")
        _require(
            "steps", self.steps, lambda count: isinstance(self.steps, Integral) and count > 0, "a positive integer"
        )
        _require("tolerance", self.tolerance, lambda change: change >= 0, "0 or more")
        if not (self.projection is None or callable(self.projection)):
            _checked_sharpness(self.projection)

    def sharpness(self, step: int) -> float:
        """Steps count from 1. A sharp step from the start would fix the layout before it has formed."""
        if callable(self.projection):
            return _checked_sharpness(self.projection(step))
        return min(float(self.projection or 0), 2 ** min((step - 1) / _STEPS_TO_DOUBLE, 10))

    def final_sharpness(self, last_step: int) -> float:
        return self.sharpness(last_step) if callable(self.projection) else float(self.projection or 0)

    def move_at(self, sharpness: float) -> float:
        """A projection magnifies a move, and the updates would then swing."""
        return float(self.move) * min(1, _SHARPEST_AT_FULL_MOVE / (sharpness or 1))


def _checked_sharpness(value: object) -> float:
    return _require("projection", value, lambda beta: 0 <= beta <= _SHARPEST, f"a sharpness from 0 to {_SHARPEST}")


def _require(name: str, value: object, holds: Callable[[float], bool], rule: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value) and holds(float(value))):
        raise InputError(f"{name} must be {rule}, not {value!r}")
    return float(value)
