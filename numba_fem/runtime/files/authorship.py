"""Which files a command may replace: those that the user named, and those that it wrote itself.

While a command runs, each writer puts its `signature` where the format has room for a comment, near either end of the
file. A call from Python has no signature, and names every file that it saves.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from numba_fem.runtime.errors import InputError

_BYTES_AT_AN_END = 1 << 16


@dataclass
class _Command:
    name: str
    named_files: set[str] = field(default_factory=set)


_running: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def as_command(name: str) -> Iterator[None]:
    token = _running.set(_Command(name))
    try:
        yield
    finally:
        _running.reset(token)


def named_by_user(path: Path) -> None:
    """As an output, so whatever is there may be replaced."""
    if command := _running.get():
        command.named_files.add(os.path.realpath(os.path.expanduser(path)))


def signature() -> str:
    """Empty outside a command. Later releases must know it, to replace what this one wrote."""
    command = _running.get()
    return f"Written by the command {command.name}." if command else ""


def xml_signature() -> str:
    return f"<!-- {signature()} -->\n" if signature() else ""


def may_replace(path: Path) -> bool:
    command = _running.get()
    if command is None or not os.path.exists(path):
        return True
    return os.path.realpath(path) in command.named_files or bears(path, signature())


def require_replaceable(path: Path) -> None:
    command = _running.get()
    if command and not may_replace(path):
        raise InputError(
            f"cannot write {path}: a file is there that you did not name as an output, and that {command.name} did "
            "not write. Move or delete it, or choose another output"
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
