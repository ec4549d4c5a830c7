"""Taking words and arrays from a file's bytes. A count is checked against what is there before it is trusted."""

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Ints

_WORD = re.compile(rb"\s*(\S*)")
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")
_WINDOW = 1 << 22


def plain_text(content: bytes) -> bytes:
    """A text file as the parsers take it: in UTF-8, and without the Ctrl-Z with which DOS ends one."""
    return text_of(content).replace("\x1a", "\n").encode()


def cut_short(what: str) -> InputError:
    return InputError(f"it is cut short or damaged in {what}")


def parsed(text: bytes, dtype: DTypeLike, what: str) -> NDArray[Any]:
    """The numbers between white space, as int64 or float64."""
    is_real = np.dtype(dtype).kind == "f"
    if not text or text.isspace():
        return np.empty(0, np.float64 if is_real else np.int64)
    try:
        return np.fromstring(text.translate(_FORTRAN_EXPONENTS), np.float64 if is_real else np.int64, sep=" ")
    except ValueError:
        number = rb"[-+]?(?:(?:\d++\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan|inf)" if is_real else rb"[-+]?\d+"
        stray = re.search(rb"(?i)(?<!\S)(?!" + number + rb"(?!\S))\S{1,30}", text)
        shown = text_of(stray[0]) if stray else "text"
        raise InputError(f"{shown!r} in {what} is not {'a number' if is_real else 'an integer'}") from None


def whole(values: NDArray[Any], what: str) -> Ints:
    """The values as int64. Reals must be whole numbers."""
    if values.dtype.kind == "f":
        is_whole = (np.abs(values) <= 2.0**53) & (values == np.floor(values))
        if not is_whole.all():
            raise InputError(f"{values[~is_whole][0]} in {what} is not an integer")
    return values.astype(np.int64, copy=False)


def like_records(values: Ints, start: int, width: int, columns: list[int], most: int, what: str) -> Ints:
    """The records of `width` values from `start` on, for as long as they agree in `columns`, and at most `most`."""
    available = min((len(values) - start) // width, most) if width > 0 else 0
    if available < 1:
        raise cut_short(what)
    records = values[start : start + available * width].reshape(available, width)
    count = 1
    while count < available:
        differs = (records[count : 16 * count, columns] != records[0, columns]).any(axis=1)
        if differs.any():
            return records[: count + int(differs.argmax())]
        count *= 16
    return records


class Cursor:
    """A position in a file's bytes, which reading moves forward."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def word(self) -> bytes:
        """The next word, which is empty at the end of the file."""
        found = _WORD.match(self.data, self.position)
        assert found
        self.position = found.end()
        return found[1]

    def peek(self) -> bytes:
        position = self.position
        word = self.word()
        self.position = position
        return word

    def line(self) -> bytes:
        """The rest of the line."""
        start = self.position
        end = self.data.find(b"\n", self.position)
        self.position = len(self.data) if end < 0 else end + 1
        return self.data[start : self.position].strip()

    def until(self, marker: bytes, what: str) -> bytes:
        start = self.position
        end = self.data.find(marker, self.position)
        if end < 0:
            raise cut_short(what)
        self.position = end
        return self.data[start:end]

    def integer(self, what: str) -> int:
        return int(self.text(1, np.int64, what)[0])

    def text(self, count: int, dtype: DTypeLike, what: str) -> NDArray[Any]:
        """The next `count` words as numbers."""
        start = self.position
        missing = count
        if count > len(self.data) - start:
            raise cut_short(what)
        while missing > 0 and self.position < len(self.data):
            size = min(32 * missing, _WINDOW)
            window = self.data[self.position : self.position + size + 1].ljust(size + 1)
            is_space = np.frombuffer(window, np.uint8) <= ord(" ")
            ends = np.flatnonzero(is_space[1:] > is_space[:-1])
            self.position += size if len(ends) < missing else int(ends[missing - 1]) + 1
            missing -= len(ends)
        values = parsed(self.data[start : self.position], dtype, what)
        if len(values) != count:
            raise cut_short(what)
        return values

    def binary(self, count: int, dtype: DTypeLike, what: str) -> NDArray[Any]:
        start = self.position
        size = count * np.dtype(dtype).itemsize
        if not 0 <= size <= len(self.data) - start:
            raise cut_short(what)
        self.position += size
        return np.frombuffer(self.data, dtype, count, start)
