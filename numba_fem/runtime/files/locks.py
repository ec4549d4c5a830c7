"""Locks between processes. Each is a file that exists while it is held, and that a killed process leaves unlocked."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Where anyone may write, a link or a pipe could be waiting under the lock's name.
_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock. It raises BlockingIOError if the lock is taken, and another OSError if locking is impossible."""
    import portalocker

    needs_removal = False
    try:
        with open(os.open(path, _FLAGS, stat.S_IRUSR | stat.S_IWUSR), "rb", buffering=0) as file:
            try:
                portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            except portalocker.AlreadyLocked as error:
                raise BlockingIOError(path) from error
            except portalocker.LockException as error:
                needs_removal = True
                raise OSError(f"{path} cannot be locked") from error
            if not _is_named(file.fileno(), path):  # its last holder has removed it since we opened it
                raise BlockingIOError(path)
            try:
                yield
            finally:
                needs_removal = not _removed(path)  # Windows removes a file only when nobody has it open
    finally:
        if needs_removal:
            _removed(path)


def _is_named(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    return False


def _removed(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
