"""The options of `optimize`, and the continuation of the projection's sharpness."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.runtime.errors import InputError

Projection = float | Callable[[int], float] | None

RADIUS = 2.0
PENALTY = 3.0
VOID_MODULUS = 1e-9

_OBJECTIVES = "compliance", "volume"
_SHARPEST = 512
_STEPS_TO_DOUBLE = 5


class Settings(NamedTuple):
    """The options that are saved with a design, by which it is opened again. 0 stands for None."""

    volume: float
    radius: float
    penalty: float
    projection: float
    filter_length: float = 0.0
    stress_limit: float = 0.0  # if all cells have the same
    void_modulus: float = VOID_MODULUS

    @property
    def of_filter(self) -> tuple[float, float, float]:
        """Those that make densities of variables."""
        return self.radius, self.filter_length, self.projection


@dataclass(frozen=True)
class Options:
    volume: float | None
    objective: Any
    stress_limit: Any
    constraints: Sequence[Any]
    has_cases: bool
    radius: float
    filter_length: float | None
    penalty: float
    void_modulus: float
    projection: Projection
    steps: int
    tolerance: float

    def __post_init__(self) -> None:
        if self.volume is not None:
            _require("volume", self.volume, lambda share: 0 < share < 1, "a share of the mesh between 0 and 1")
        _require(
            "radius",
            self.radius,
            lambda cells: cells >= 1,
            "a number of cells, at least 1 (for a length, give filter_length)",
        )
        if self.filter_length is not None:
            _require("filter_length", self.filter_length, lambda length: length > 0, "a positive length")
        _require("penalty", self.penalty, lambda power: 1 <= power <= 20, "from 1 to 20")
        _require("void_modulus", self.void_modulus, lambda share: 1e-12 <= share < 1, "at least 1e-12 and below 1")
        _require(
            "steps", self.steps, lambda count: isinstance(self.steps, Integral) and count >= 0, "a positive integer"
        )
        self._require_an_aim()
        _require("tolerance", self.tolerance, lambda change: change >= 0, "0 or more")
        if not (self.projection is None or callable(self.projection)):
            _checked_sharpness(self.projection)

    def _require_an_aim(self) -> None:
        objective = self.objective
        if not (objective is None or callable(objective) or (isinstance(objective, str) and objective in _OBJECTIVES)):
            raise InputError(f"objective must be 'compliance', 'volume' or a function, not {objective!r}")
        if callable(self.constraints):
            raise InputError("constraints must be a list of functions, even of one: put it in brackets")
        if not (isinstance(self.constraints, list | tuple) and all(map(callable, self.constraints))):
            given = self.constraints if isinstance(self.constraints, list | tuple) else [self.constraints]
            stray = next((one for one in given if not callable(one)), None)
            hint = ", which belongs in conditions" if isinstance(stray, Condition) else ""
            raise InputError(f"constraints must be a list of functions, but has a {type(stray).__name__}{hint}")
        if self.steps and self.minimises_volume and not self._has_limits:
            raise InputError("give a volume to fill, or a stress_limit or constraints under which to find the least")

    @property
    def _has_limits(self) -> bool:
        return self.stress_limit is not None or bool(self.constraints)

    @property
    def minimises_volume(self) -> bool:
        return self.volume is None if self.objective is None else self.objective == "volume"

    @property
    def is_classical(self) -> bool:
        """Whether it asks for the least compliance with a volume, and nothing else."""
        return self.volume is not None and self.objective in (None, "compliance") and not self._has_limits

    def sharpness(self, step: int) -> float:
        """The sharpness at a step, from 1. It grows slowly, or it would fix the layout before that has formed."""
        if callable(self.projection):
            return _checked_sharpness(self.projection(step))
        return min(float(self.projection or 0), 2 ** min((step - 1) / _STEPS_TO_DOUBLE, 10))

    def final_sharpness(self, last_step: int) -> float:
        return self.sharpness(last_step) if callable(self.projection) else float(self.projection or 0)

    def power(self, sharpness: float) -> float:
        """Of the optimality criteria. Sensitivity falls as density ^ -(penalty + 1), so more would oscillate."""
        return min(0.5, 2 / (self.penalty + 1)) / magnification(sharpness)

    def settings(self, sharpness: float) -> Settings:
        """The settings to save at a step with that sharpness."""
        projection = sharpness if callable(self.projection) else self.projection or 0
        return Settings(
            volume=float(self.volume or 0),
            radius=float(self.radius),
            penalty=float(self.penalty),
            projection=float(projection),
            filter_length=float(self.filter_length or 0),
            stress_limit=0.0 if np.ndim(self.stress_limit) else float(self.stress_limit or 0),
            void_modulus=float(self.void_modulus),
        )

    def recalling(self, saved: Settings) -> "Options":
        """With the saved value of each option that is at its default."""
        return replace(
            self,
            volume=self.volume or saved.volume or None,
            stress_limit=(saved.stress_limit or None) if self.stress_limit is None else self.stress_limit,
            radius=saved.radius if self.radius == RADIUS else self.radius,
            filter_length=self.filter_length or saved.filter_length or None,
            penalty=saved.penalty if self.penalty == PENALTY else self.penalty,
            void_modulus=saved.void_modulus if self.void_modulus == VOID_MODULUS else self.void_modulus,
            projection=saved.projection if self.projection is None else self.projection,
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
