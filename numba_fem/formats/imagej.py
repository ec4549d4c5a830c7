"""ImageJ's value calibration: the function, named in a TIFF's description, from stored to measured values."""

from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.host.arrays import Floats

_LINE = 0
_NONE = 20
_OPTICAL_DENSITY = 21
_SIGNED_16_BITS = [-32768, 1]
_WAY_OUT = "in ImageJ, convert it to 32 bits, which stores the calibrated values, or remove the calibration"


def _polynomial(x: Floats, *coefficients: float) -> Floats:
    return np.asarray(polyval(x, coefficients))


# By ImageJ's number: how many coefficients a function has, and its formula.
# Outside its domain, a function has the value that ImageJ gives it.
_FUNCTIONS: dict[int, tuple[int, Callable[..., Floats]]] = {
    **{degree - 1: (degree + 1, _polynomial) for degree in (1, 2, 3, 4)},
    4: (2, lambda x, a, b: a * np.exp(b * x)),
    5: (2, lambda x, a, b: a * x**b),
    6: (2, lambda x, a, b: a * np.where(x > 0, np.log(b * x), -1000)),
    7: (4, lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b)),  # Rodbard
    8: (4, lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0)),  # gamma variate
    9: (3, lambda x, a, b, c: a + b * np.log(x - c)),
    10: (4, lambda x, a, b, c, d: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0)),
    11: (3, lambda x, a, b, c: a * np.exp(-b * x) + c),
    12: (4, lambda x, a, b, c, d: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2))),
    13: (3, lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c),
}


def calibrated(stored: NDArray[Any], description: Mapping[str, Any], is_inverted: bool) -> NDArray[Any]:
    """The values that ImageJ measures. `is_inverted` says that it shows 0 as white."""
    number = description.get("cf", _NONE)
    if number == _NONE or stored.dtype.kind == "f":  # ImageJ calibrates only integers
        return stored
    keys = takewhile(description.__contains__, (f"c{index}" for index in count()))
    coefficients = [float(description[key]) for key in keys]
    if stored.dtype == np.int16 and number == _LINE and coefficients[:2] == _SIGNED_16_BITS:
        return stored
    if stored.dtype not in (np.uint8, np.uint16):
        raise InputError(f"it has ImageJ's calibration, which is for unsigned values, on {stored.dtype}: {_WAY_OUT}")

    levels = np.arange(np.iinfo(stored.dtype).max + 1, dtype=np.float64)
    with np.errstate(all="ignore"):
        table = _table(number, coefficients, levels, is_inverted)
        if description.get("zeroclip") is True:
            table = np.maximum(table, 0)
        table = table.astype(_narrowest_type(table))
    require_size(stored.size * table.itemsize, "the calibrated image")
    values = table[stored]
    if not np.isfinite(table).all() and not np.isfinite(values).all():
        undefined = stored[~np.isfinite(values)][0]
        raise InputError(f"its ImageJ calibration has no finite value for the stored value {undefined}: {_WAY_OUT}")
    return values


def _table(number: Any, coefficients: list[float], levels: Floats, is_inverted: bool) -> Floats:
    if number == _OPTICAL_DENSITY and len(levels) == 256:
        brightness = 255 - levels if is_inverted else levels
        return np.log10(255 / np.maximum(brightness, 0.5))
    if number not in _FUNCTIONS:
        raise InputError(f"its ImageJ calibration is function {number}, which the file does not define: {_WAY_OUT}")
    needed, formula = _FUNCTIONS[number]
    if len(coefficients) < needed:
        raise InputError(f"its ImageJ calibration lacks the coefficient c{len(coefficients)}: {_WAY_OUT}")
    return formula(levels, *np.array(coefficients[:needed]))


def _narrowest_type(table: Floats) -> type:
    """Whole numbers, such as those of signed CT, stay integers."""
    if (table % 1 == 0).all():
        for dtype in np.uint8, np.int16, np.uint16, np.int32:
            if np.iinfo(dtype).min <= table.min() and table.max() <= np.iinfo(dtype).max:
                return dtype
    return np.float32
