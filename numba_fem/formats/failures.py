"""Telling a damaged file from a lack of memory, or of an optional library."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numba_fem.runtime.errors import InputError, first_line, how_to_install, is_lack_of_memory

_ROOM_FOR_A_LIBRARY = 128 << 20


def out_of_memory(error: BaseException) -> InputError | None:
    """The error to raise if memory ran out, and otherwise None. Call it while the failed work holds its arrays.

    Some libraries hide the cause behind "not installed" or "HDF error", so the system is asked too.
    """
    is_explained = isinstance(error, InputError | Warning | ModuleNotFoundError)
    if is_lack_of_memory(error) or not (is_explained or _has_room()):
        return InputError("not enough memory: it ran out. Free some, or raise the limit of this process or job")
    return None


def _has_room() -> bool:
    try:
        mmap.mmap(-1, _ROOM_FOR_A_LIBRARY, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        return False
    return True


@contextmanager
def naming_what_is_lacking(action: str, path: Path) -> Iterator[None]:
    """A context that explains a lack of memory, or of a format's optional library. `action` is a verb."""
    try:
        yield
    except (MemoryError, ImportError) as error:
        lack = out_of_memory(error)
        if lack:
            raise InputError(f"cannot {action} {path}: {lack}") from error
        assert isinstance(error, ImportError)
        if isinstance(error, ModuleNotFoundError):
            raise InputError(f"{path}: this format needs {error.name}; {how_to_install('io')}") from error
        raise InputError(f"cannot {action} {path}: a library for it does not load: {first_line(error)}") from error


@contextmanager
def naming_the_damage() -> Iterator[None]:
    """A context that turns a parser's errors into ours. XML, HDF5, netCDF, TIFF and zlib each fail in their own way."""
    try:
        yield
    except Exception as error:
        lack = out_of_memory(error)
        if lack:
            raise lack from error
        if isinstance(error, InputError | ImportError | Warning):
            raise
        if isinstance(error, PermissionError):
            raise InputError(first_line(error)) from error
        raise InputError(f"it is cut short or damaged ({type(error).__name__}: {first_line(error)[:200]})") from error
