"""Bulk data as a table of fields, from lines in small, large and free format."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.numbers import parsed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints

MESH_CARD = re.compile(rb"GRID|GRDSET|CORD2[RCS]|CTETRA|CPENTA|CHEXA|CPYRAM|CQUAD[48]|CTRIA[36]")  # those that are read
_LONGEST_FIELD = 40


def with_exponents(reals: bytes) -> bytes:
    """Write out the exponents: 1.5-3 stands for 1.5E-3."""
    return re.sub(rb"\+(?<=[\d.]\+)", b"E+", re.sub(rb"-(?<=[\d.]-)", b"E-", reals))


class Cards:
    """The fields of all cards. `names` has one entry per card.

    Fields count from 0 after the name, and run on through continuation lines.
    """

    def __init__(self, lines: list[bytes]) -> None:
        table = np.array(lines, "S80").view([("head", "S8"), ("data", "S64"), ("tail", "S8")])
        free = {number: _free_line(line) for number, line in enumerate(lines) if b"," in line[:72]}
        heads = np.strings.strip(table["head"])
        tails = np.strings.strip(table["tail"])
        rows = list(free)
        heads[rows] = [line[0] for line in free.values()]
        tails[rows] = [line[2] for line in free.values()]
        counts = np.where(np.strings.find(heads, b"*") >= 0, 4, 8)
        is_fixed = np.ones(len(lines), np.bool_)
        is_fixed[rows] = False
        free_fields = np.array([field for line in free.values() for field in line[1]], "S")
        parts = [(is_fixed & (counts == count), f"S{64 // count}") for count in (8, 4)]
        counts[rows] = [len(line[1]) for line in free.values()]
        width = max(free_fields.itemsize, 16 if parts[1][0].any() else 8)
        self._fields = np.zeros(counts.sum(), f"S{width}")
        self._fields[np.repeat(~is_fixed, counts)] = free_fields
        for chosen, dtype in parts:
            self._fields[np.repeat(chosen, counts)] = np.strings.strip(table["data"][chosen].view(dtype))
        continues = (heads == b"") | np.strings.startswith(heads, b"+") | np.strings.startswith(heads, b"*")
        firsts = np.flatnonzero(~continues)
        self.names = np.strings.rstrip(heads[firsts], b"* _")  # meshio writes CTETRA_ for ten nodes
        self._bounds = np.append(np.cumsum(counts) - counts, len(self._fields))[np.append(firsts, len(lines))]
        is_read = np.isin(self.names, [name for name in set(self.names.tolist()) if MESH_CARD.fullmatch(name)])
        _require_in_order(heads, tails, continues, np.append(False, is_read)[np.cumsum(~continues)])

    def fields(self, name: str, first: int, count: int) -> NDArray[Any]:
        """`count` fields from `first` on, for each card of this name. A blank field is empty."""
        cards = np.flatnonzero(self.names == name.encode())
        places = self._bounds[cards, None] + np.arange(first, first + count)
        return np.where(places < self._bounds[cards + 1, None], self._fields.take(places, mode="clip"), b"")

    def every_field(self, name: str) -> NDArray[Any]:
        """The fields of all the cards of this name, however long each is."""
        is_named = np.repeat(self.names == name.encode(), np.diff(self._bounds))
        return self._fields[self._bounds[0] :][is_named]

    def last_fields(self) -> list[bytes]:
        """The fields of the last card, to the end of its last line."""
        return self._fields[self._bounds[-2] :].tolist()

    def integers(self, name: str, first: int, count: int = 1, blank: int = 0) -> Ints:
        return self._numbers(name, self.fields(name, first, count), b"%d" % blank, int)

    def reals(self, name: str, first: int, count: int) -> Floats:
        return self._numbers(name, self.fields(name, first, count), b"0", float)

    def _numbers(self, name: str, fields: NDArray[Any], blank: bytes, dtype: type) -> NDArray[Any]:
        text = np.strings.add(np.where(fields == b"", blank, fields), b" ").tobytes().replace(b"\0", b"")
        values = parsed(with_exponents(text) if dtype is float else text, dtype, f"a {name} card")
        if len(values) != fields.size:
            stray = text_of(fields[np.strings.find(fields, b" ") >= 0][0])
            raise InputError(f"a {name} card has {stray!r} in one field, so its columns are out of line")
        return values.reshape(fields.shape)


def _free_line(line: bytes) -> tuple[bytes, list[bytes], bytes]:
    """Split a line in free format into its name, its fields and its continuation mark."""
    head, *fields = map(bytes.strip, line.rstrip(b", ").split(b","))
    count = 4 if b"*" in head else 8
    tail = b""
    if len(fields) == count + 1 and not fields[-1][:1].isdigit():
        tail = fields.pop()
    if len(line) > _LONGEST_FIELD and max(map(len, fields), default=0) > _LONGEST_FIELD:  # it would widen every field
        fields = [field if len(field) <= _LONGEST_FIELD else field[:20] + b"..." for field in fields]
    return head, fields + [b""] * (-len(fields) % count if fields else count), tail


def _require_in_order(
    heads: NDArray[Any], tails: NDArray[Any], continues: NDArray[np.bool_], is_read: NDArray[np.bool_]
) -> None:
    """Nastran lets a marked continuation stand anywhere, and it would then be taken for another card's.

    That matters only if either card is read, which `is_read` says for each line.
    """
    lines = np.flatnonzero(continues[1:]) + 1
    given, wanted = (np.strings.lstrip(marks, b"+* ") for marks in (heads[lines], tails[lines - 1]))
    matters = is_read[lines] | np.isin(given, np.strings.lstrip(tails[is_read], b"+* "))
    strays = lines[matters & (given != wanted) & (given != b"") & (wanted != b"")]
    if len(strays):
        mark = text_of(heads[strays[0]])
        expected = text_of(tails[strays[0] - 1])
        raise InputError(f"continuation {mark} stands where {expected} should; put each after its own card")
