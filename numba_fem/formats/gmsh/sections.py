"""What the versions of MSH share: element types, and sections of numbers in text or binary."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.numbers import Cursor, cut_short, parsed, whole
from numba_fem.formats.solids import SUPPORTED
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_LINEAR = {15: ("vertex", 1), 1: ("line", 2), 2: ("triangle", 3), 3: ("quad", 4), 4: ("tetra", 4)}
_LINEAR |= {5: ("hexahedron", 8), 6: ("wedge", 6), 7: ("pyramid", 5)}
_CURVED = {
    "line": {8: 3, 26: 4, 27: 5, 28: 6},
    "triangle": {9: 6, 20: 9, 21: 10, 22: 12, 23: 15, 25: 21},
    "quad": {10: 9, 16: 8, 36: 16, 37: 25, 38: 36, 39: 12},
    "tetra": {11: 10, 29: 20, 30: 35, 31: 56},
    "hexahedron": {12: 27, 17: 20, 92: 64, 93: 125, 94: 216, 99: 32},
    "wedge": {13: 18, 18: 15, 90: 40},
    "pyramid": {14: 14, 19: 13},
}
_TYPES = _LINEAR | {
    code: (f"{shape}{width}", width) for shape, widths in _CURVED.items() for code, width in widths.items()
}
CODES = {kind: code for code, (kind, _) in _TYPES.items()}


def element_type(code: int) -> tuple[str, int]:
    """The name of a Gmsh element type, and its number of nodes."""
    if code not in _TYPES:
        raise InputError(f"it has elements of Gmsh type {code}; {SUPPORTED}")
    return _TYPES[code]


class MshEncoding(NamedTuple):
    """What the $MeshFormat section declares."""

    version: float
    order: str | None  # of the bytes; None for text
    size_bytes: int


class MshSection:
    """The numbers up to the next $End."""

    def __init__(self, cursor: Cursor, name: str, encoding: MshEncoding) -> None:
        self.name = name
        self.version = encoding.version
        self.is_binary = encoding.order is not None
        self._cursor = cursor
        self._encoding = encoding
        self._taken = 0
        if not self.is_binary:
            self._values = parsed(cursor.until(b"$End", name), int if name == "$Elements" else float, name)

    def integers(self, count: int) -> Ints:
        return whole(self._take(count, "i4"), self.name)

    def sizes(self, count: int) -> Ints:
        return whole(self._take(count, f"i{self._encoding.size_bytes}"), self.name)

    def reals(self, count: int) -> Floats:
        return self._take(count, "f8")

    def size(self) -> int:
        return int(self.sizes(1)[0])

    def leading_count(self) -> int:
        """The count that starts a section of version 2, which is text even in a binary file."""
        return int(self._cursor.line()) if self.is_binary else self.size()

    def labelled_reals(self, count: int, width: int) -> tuple[Ints, Floats]:
        """Rows of an integer and `width` reals."""
        if self.is_binary:
            order = self._encoding.order
            rows = self._cursor.binary(count, [("label", f"{order}i4"), ("reals", f"{order}f8", (width,))], self.name)
            return rows["label"].astype(np.int64), rows["reals"]
        rows = self.reals(count * (1 + width)).reshape(count, 1 + width)
        return whole(rows[:, 0], self.name), rows[:, 1:]

    def integers_ahead(self) -> Ints:
        """The remaining integers, without consuming them. In a binary file they run on past the section's end."""
        if not self.is_binary:
            return self._values[self._taken :]
        data = self._cursor.data
        start = self._cursor.position
        return np.frombuffer(data, f"{self._encoding.order}i4", (len(data) - start) // 4, start)

    def require_all_taken(self) -> None:
        if not self.is_binary and self._taken < len(self._values):
            raise InputError(f"{self.name} holds more than its counts say")

    def _take(self, count: int, code: str) -> NDArray[Any]:
        if self.is_binary:
            return self._cursor.binary(count, f"{self._encoding.order}{code}", self.name)
        if not 0 <= count <= len(self._values) - self._taken:
            raise cut_short(self.name)
        self._taken += count
        return self._values[self._taken - count : self._taken]
