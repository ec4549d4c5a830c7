"""Hidden folders in which files are written before they take their places."""

import platform
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import psutil

from numba_fem.runtime.files.locks import locked
from numba_fem.runtime.system import IS_WINDOWS

PREFIX = ".writing-"
_MODE = 0o777 if IS_WINDOWS else 0o700  # there, a file would take a private folder's permissions with it


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yields an empty folder. It is locked while in use, so the next save can clear one that a killed process left.

    The name holds the host and the user, since another host may not see the lock.
    """
    owner = zlib.crc32(repr((platform.node(), psutil.Process().username())).encode())
    for number in count():
        folder = parent / f"{PREFIX}{owner:08x}-{number}"
        with ExitStack() as held:
            try:
                held.enter_context(locked(parent / f"{folder.name}.lock"))
                shutil.rmtree(folder, ignore_errors=True)
            except BlockingIOError:
                continue
            except OSError:  # a file system without locks, where nobody clears it either
                pass
            try:
                folder.mkdir(_MODE)
            except FileExistsError:
                continue
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder
            return
