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
    is_in_range = is_real and least <= value <= min(most, _LARGEST)
    if not is_in_range or (above and value == least):
        bounds = f"above {least:g}" if above else f"at least {least:g}"
        if most < math.inf:
            bounds += f" and at most {most:g}"
        raise InputError(f"{name} must be a finite number, {bounds}, not {value!r}")
    return float(value)


def whole_number(value: Any, name: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)
