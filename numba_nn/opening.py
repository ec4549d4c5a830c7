"""Opens files and imports the libraries that read them, so that each failure is an InputError with its cause."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

from numba_fem.runtime.errors import InputError, first_line, how_to_install, is_lack_of_memory
from numba_fem.runtime.files.limits import read_all
from numba_fem.runtime.files.saving import FileName, as_path


def raise_if_out_of_memory(error: Exception) -> None:
    """Raises MemoryError if that is the cause, for handlers that would otherwise blame the file or the install."""
    if isinstance(error, MemoryError):
        raise error
    if is_lack_of_memory(error):
        raise MemoryError(first_line(error)) from error


def library(module: str) -> Any:
    """Imports a module of the `nn` extra, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise_if_out_of_memory(error)
        raise InputError(
            f"this needs {module.partition('.')[0]} ({first_line(error)}); {how_to_install('nn')}"
        ) from error


@contextmanager
def opened(path: FileName) -> Iterator[BufferedReader]:
    """Opens a file to read, and puts its name before the message of any InputError from the block."""
    path = as_path(path)
    try:
        with path.open("rb") as file:
            if not file.peek():
                raise InputError("the file is empty")
            if file.peek().startswith(b"version https://git-lfs"):
                raise InputError("it is a Git LFS pointer, not the file itself; run git lfs pull")
            yield file
    except FileNotFoundError:
        raise InputError(f"cannot read {path}: there is no such file") from None
    except IsADirectoryError:
        raise InputError(f"cannot read {path}: it is a folder") from None
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and not is_lack_of_memory(error):
            raise InputError(f"cannot read {path}: {error.strerror or error}") from error
        raise InputError(f"cannot read {path}: the process ran out of memory") from error
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from error.__cause__


def listing(names: list[str], most: int = 12) -> str:
    """Joins names for a message, and counts those past the first `most`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def settings_in(file: BufferedReader) -> bytes:
    """Reads a config, an index or a tokenizer's tables, up to the size limit for those."""
    return read_all(file, most=1 << 28, copies=8)


def json_object(path: FileName) -> dict[str, Any]:
    with opened(path) as file:
        text = settings_in(file)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not JSON ({first_line(error)})") from None
        if not isinstance(content, dict):
            raise InputError("it must hold a JSON object")
    return content
