"""Which files a command may replace: those that the user named, and those that it wrote itself.

While a command runs, each writer puts its `signature` where the format has room for a comment, near either end of the
file. A call from Python has no signature, and names every file that it saves.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from numba_fem.runtime.errors import InputError

_BYTES_AT_AN_END = 1 << 16


# The name of the running command, or "", and the real paths of the outputs that its user named.
_command: ContextVar[str] = ContextVar("command", default="")
_named_files: ContextVar[set[str]] = ContextVar("named_files")


@contextmanager
def as_command(name: str) -> Iterator[None]:
    command_token = _command.set(name)
    files_token = _named_files.set(set())
    try:
        yield
    finally:
        _named_files.reset(files_token)
        _command.reset(command_token)


def named_by_user(path: Path) -> None:
    """Notes that the user named this file as an output, so whatever is there may be replaced."""
    if _command.get():
        _named_files.get().add(os.path.realpath(os.path.expanduser(path)))


def signature() -> str:
    """The running command's mark, or "" outside one. Later releases must know it, to replace what this one wrote."""
    command = _command.get()
    return f"Written by the command {command}." if command else ""


def xml_signature() -> str:
    return f"<!-- {signature()} -->\n" if signature() else ""


def may_replace(path: Path) -> bool:
    if not _command.get() or not os.path.exists(path):
        return True
    return os.path.realpath(path) in _named_files.get() or bears(path, signature())


def require_replaceable(path: Path) -> None:
    if not may_replace(path):
        raise InputError(
            f"cannot write {path}: a file is there that you did not name as an output, and that {_command.get()} "
            "did not write. Move or delete it, or choose another output"
        )


def bears(path: Path, mark: str) -> bool:
    """Whether a regular file has this text near its start or its end."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_BYTES_AT_AN_END)
                file.seek(max(path.stat().st_size - _BYTES_AT_AN_END, 0))
                return mark.encode() in start or mark.encode() in file.read()
    return False
