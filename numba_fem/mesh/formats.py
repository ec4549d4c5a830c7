"""What reading and writing mesh files have in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numba_fem.runtime.errors import InputError

# MED lists a hexahedron's corners as the mirror image of VTK's, and meshio does not convert. This swaps either way.
MED_CORNERS = [0, 3, 2, 1, 4, 7, 6, 5]


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not a {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def naming_the_extra(path: Path) -> Iterator[None]:
    """meshio imports h5py and netCDF4 only when a format needs them."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'{path}: this format needs {error.name}; run pip install ".[io]" in the numba-fem source folder'
        ) from error
