"""The options of `optimize`, and the continuation of the projection's sharpness."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

from numba_fem.runtime.errors import InputError

Projection = float | Callable[[int], float] | None

_SHARPEST = 512
_STEPS_TO_DOUBLE = 5


class Settings(NamedTuple):
    """The options that are saved with a design, so that the command can continue from it."""

    volume: float
    radius: float
    penalty: float
    projection: float


@dataclass(frozen=True)
class Options:
    volume: float
    radius: float
    penalty: float
    void_modulus: float
    projection: Projection
    steps: int
    tolerance: float

    def __post_init__(self) -> None:
        _require("volume", self.volume, lambda share: 0 < share < 1, "a share of the mesh between 0 and 1")
        _require("radius", self.radius, lambda cells: cells >= 1, "a number of cells, at least 1")
        _require("penalty", self.penalty, lambda power: 1 <= power <= 20, "from 1 to 20")
        _require("void_modulus", self.void_modulus, lambda share: 1e-12 <= share < 1, "at least 1e-12 and below 1")
        _require(
            "steps", self.steps, lambda count: isinstance(self.steps, Integral) and count > 0, "a positive integer"
        )
        _require("tolerance", self.tolerance, lambda change: change >= 0, "0 or more")
        if not (self.projection is None or callable(self.projection)):
            _checked_sharpness(self.projection)

    def sharpness(self, step: int) -> float:
        """The sharpness at a step, from 1. It grows slowly, or it would fix the layout before that has formed."""
        if callable(self.projection):
            return _checked_sharpness(self.projection(step))
        return min(float(self.projection or 0), 2 ** min((step - 1) / _STEPS_TO_DOUBLE, 10))

    def final_sharpness(self, last_step: int) -> float:
        return self.sharpness(last_step) if callable(self.projection) else float(self.projection or 0)

    def power(self, sharpness: float) -> float:
        """The update's exponent. Sensitivity falls as density ^ -(penalty + 1), so a larger one would oscillate."""
        return min(0.5, 2 / (self.penalty + 1)) / magnification(sharpness)

    def settings(self, sharpness: float) -> Settings:
        """The settings to save at a step with that sharpness."""
        projection = sharpness if callable(self.projection) else self.projection or 0
        return Settings(
            volume=float(self.volume),
            radius=float(self.radius),
            penalty=float(self.penalty),
            projection=float(projection),
        )


def magnification(sharpness: float) -> float:
    """The projection's slope at 0.5."""
    return sharpness / 2 / math.tanh(sharpness / 2) if sharpness else 1.0


def _checked_sharpness(value: object) -> float:
    return _require("projection", value, lambda beta: 0 <= beta <= _SHARPEST, f"a sharpness from 0 to {_SHARPEST}")


def _require(name: str, value: object, holds: Callable[[float], bool], rule: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value) and holds(float(value))):
        raise InputError(f"{name} must be {rule}, not {value!r}")
    return float(value)
