"""The names of files, and writing one so that readers see the old one or the new one, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from numba_fem.runtime.errors import InputError

FileName = str | os.PathLike[str]


def as_path(path: FileName) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not {type(path).__name__}")
    return Path(os.path.expanduser(path))


def require_place_for(target: Path) -> None:
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {target}: the folder {target.parent} is read-only")
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a staging folder, and moves what is written there into place on success.

    Formats that write companions (XDMF and its .h5) keep working, since the names do not change.
    """
    path = path.resolve()  # through a link, to the file system that the file is on
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        staged = Path(folder) / path.name
        yield staged
        for written in sorted(Path(folder).iterdir(), key=lambda file: file == staged):
            with suppress(FileNotFoundError):
                shutil.copymode(path.parent / written.name, written)
            os.replace(written, path.parent / written.name)
