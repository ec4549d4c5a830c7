"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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
