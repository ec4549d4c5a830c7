"""How a replay's result differs from the recorded one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ENTRIES_AT_ONCE = 1 << 20


class Difference(NamedTuple):
    """The file `name` has so many `differing` entries. At entry `first`, `found` stands in place of `expected`.

    Entry `worst` has the largest `error`, which is infinite where only one side is finite.
    """

    name: str
    differing: int
    first: int
    found: Any
    expected: Any
    worst: int
    error: float

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.differing:,} {self.found.dtype} entries differ. "
            f"The first is entry {self.first}: {self.found!s}, not {self.expected!s}. "
            f"The largest error is {self.error:.3g}, at entry {self.worst}."
        )


def difference(name: str, found: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float) -> Difference | None:
    """Entries differ if their bits do, except reals within a tolerance that is not 0."""
    count = 0
    first = 0
    worst = 0
    largest = -1.0
    bits = f"u{found.itemsize}"
    for start in range(0, found.size, _ENTRIES_AT_ONCE):
        part = slice(start, start + _ENTRIES_AT_ONCE)
        places = start + np.flatnonzero(found[part].view(bits) != expected[part].view(bits))
        places, errors = _errors_at(places, found[places], expected[places], rtol, atol)
        if not places.size:
            continue
        if not count:
            first = int(places[0])
        count += places.size
        if errors.max() > largest:
            worst = int(places[errors.argmax()])
            largest = float(errors.max())

    if not count:
        return None
    return Difference(
        name=name,
        differing=count,
        first=first,
        found=found[first],
        expected=expected[first],
        worst=worst,
        error=largest,
    )


@np.errstate(all="ignore")
def _errors_at(
    places: NDArray[Any], a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of entries whose bits differ, the places of those outside the tolerance, and |a - b| at each."""
    if a.dtype.kind != "f":
        unsigned = f"u{a.itemsize}"
        return places, np.maximum(a, b).view(unsigned) - np.minimum(a, b).view(unsigned)

    a = a.astype(np.float64)
    b = b.astype(np.float64)
    errors = abs(a - b)
    errors[np.isnan(errors)] = np.inf
    errors[np.isnan(a) & np.isnan(b)] = 0
    if not (rtol or atol):
        return places, errors
    is_outside = ~np.isclose(a, b, rtol, atol, equal_nan=True)
    return places[is_outside], errors[is_outside]
