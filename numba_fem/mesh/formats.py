"""What reading and writing mesh files have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numba_fem.runtime.errors import InputError, how_to_install

# MED lists a hexahedron's corners as the mirror image of VTK's, and meshio does not convert. This swaps either way.
MED_CORNERS = [0, 3, 2, 1, 4, 7, 6, 5]


@contextmanager
def naming_the_extra(path: Path) -> Iterator[None]:
    """meshio imports h5py and netCDF4 only when a format needs them."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{path}: this format needs {error.name}; {how_to_install('io')}") from error
