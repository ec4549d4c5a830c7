"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a staging folder, and moves what is written there into place on success.

    Formats that write companions (XDMF and its .h5) keep working, since the names do not change.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        staged = Path(folder) / path.name
        yield staged
        for written in sorted(Path(folder).iterdir(), key=lambda file: file == staged):
            os.replace(written, (path.parent / written.name).resolve())
