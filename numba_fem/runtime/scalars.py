"""Checks on numbers that users pass."""

import math
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)


def number(value: Any, name: str, least: float, most: float = math.inf, above: bool = False) -> float:
    """A finite real number from `least` on, or `above` it."""
    value = value.item() if isinstance(value, np.generic) else value
    is_real = isinstance(value, int | float | np.floating) and not isinstance(value, bool)
    if not (is_real and least <= value <= min(most, _LARGEST) and not (above and value == least)):
        bounds = f"{'above' if above else 'at least'} {least:g}" + (f" and at most {most:g}" if most < math.inf else "")
        raise InputError(f"{name} must be a finite number, {bounds}, not {value!r}")
    return float(value)


def whole_number(value: Any, name: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)
