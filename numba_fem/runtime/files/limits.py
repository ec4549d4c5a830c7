"""How much a reader takes on. It asks before it reads or unpacks, so that too much is refused at once."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError

MOST_BYTES = 1 << 35
MOST_INCLUDES = 10_000
DEEPEST_INCLUDE = 32
MOST_PIPED = 1 << 30  # for a pipe or a device, which has no size to ask for


def require_size(size: int, what: str = "it", *, most: int = MOST_BYTES, copies: int = 2) -> None:
    """Refuses a size over the limit, or one of which `copies` copies do not fit in memory."""
    if size > most:
        raise InputError(f"{what} has {size:,} bytes, and the limit is {most:,}")
    CPU.require(copies * size, f"reading {what}")


def read_all(file: BinaryIO, *, most: int = MOST_BYTES, copies: int = 2) -> bytes:
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode):
        require_size(status.st_size, most=most, copies=copies)
        return file.read()
    most = min(most, MOST_PIPED)
    content = file.read(most + 1)
    if len(content) > most:
        raise InputError(f"it goes on beyond the limit of {most:,} bytes")
    return content


def bytes_in(path: Path, *, most: int = MOST_BYTES) -> bytes:
    with path.open("rb") as file:
        return read_all(file, most=most)


class Includes:
    """Counts a text file and those that it includes, each time that one is read."""

    def __init__(self) -> None:
        self._count = 0
        self._size = 0

    def enter(self, path: Path, open_files: tuple[str, ...]) -> tuple[str, ...]:
        """Counts a file, and returns `open_files` with its real path added."""
        real = os.path.realpath(path)
        self._size += path.stat().st_size
        self._count += 1
        if real in open_files:
            raise InputError(f"{path} includes itself")
        if len(open_files) >= DEEPEST_INCLUDE or self._count > MOST_INCLUDES:
            limits = f"{MOST_INCLUDES:,} in all and {DEEPEST_INCLUDE} deep"
            raise InputError(f"too many included files: the limits are {limits}")
        require_size(self._size, f"the text up to the end of {path.name}", copies=4)
        return (*open_files, real)
