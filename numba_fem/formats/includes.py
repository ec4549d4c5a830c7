"""Finding a file that another one includes. It may have been named on a system with other rules for names."""

import os
import unicodedata
from pathlib import Path

from numba_fem.runtime.errors import InputError


def included_path(name: str, main: Path, including: Path) -> Path:
    """The path of an included file, which may not exist. Any letter case matches if the exact one is missing.

    It is sought beside the main file, where CalculiX runs, and then beside the including file, as people also expect.
    """
    written = Path(name.replace("\\", "/"))
    folders = main.parent, including.parent
    for folder in folders:
        if os.path.isfile(folder / written):
            return folder / written
    for folder in folders:
        found = _in_any_case(folder, written)
        if len(found) > 1:
            raise InputError(f"{name} may mean {found[0]} or {found[1]}; write it in the letter case of one")
        if found:
            return found[0]
    return main.parent / written


def _in_any_case(folder: Path, written: Path) -> list[Path]:
    found = [folder]
    for part in written.parts:
        if part in (written.anchor, ".."):
            found = [path / part for path in found]
        else:
            found = [path / entry for path in found for entry in _entries(path) if _folded(entry) == _folded(part)]
        found = list({os.path.realpath(path): path for path in found}.values())
    return [path for path in found if os.path.isfile(path)]


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _folded(name: str) -> str:
    """The name in a form to compare. On macOS an accent may be stored apart from its letter."""
    return unicodedata.normalize("NFD", name).casefold()
