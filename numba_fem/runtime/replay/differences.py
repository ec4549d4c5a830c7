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
        with np.errstate(all="ignore"):
            a = found[places]
            b = expected[places]
            if found.dtype.kind == "f":
                a = a.astype(np.float64)
                b = b.astype(np.float64)
                counts = ~np.isclose(a, b, rtol, atol, equal_nan=True) if rtol or atol else slice(None)
                errors = np.where(np.isnan(a) & np.isnan(b), 0, np.where(np.isnan(a - b), np.inf, abs(a - b)))
                places = places[counts]
                errors = errors[counts]
            else:
                errors = np.maximum(a, b).view(bits) - np.minimum(a, b).view(bits)
        if places.size:
            count, first = count + places.size, first if count else int(places[0])
            if errors.max() > largest:
                worst = int(places[errors.argmax()])
                largest = float(errors.max())
    return Difference(name, count, first, found[first], expected[first], worst, largest) if count else None
