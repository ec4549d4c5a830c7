"""A design's own file, and reading the variables to start from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from numba_fem.mesh.grid import Floats
from numba_fem.mesh.writing import require_field_path
from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files import FileName, as_path, replacing

FORMAT = 1
_FORMAT_NAME = "numba_fem_design"
_STEP_COLUMNS = 6


def require_target(path: FileName) -> Path:
    return require_field_path(path, also=(".npz",))


def write(path: FileName, variables: Floats, density: Floats, steps: Sequence[Sequence[float]]) -> None:
    with replacing(require_target(path)) as staged, staged.open("wb") as file:
        np.savez(file, numba_fem_design=FORMAT, variables=variables, density=density, steps=np.array(steps, float))


def read(path: FileName) -> tuple[Floats, Floats]:
    """The variables, and a row for each step that led to them, if the file has those."""
    source = as_path(path)
    reader = {".npz": _read_own, ".npy": _read_array, ".vtu": _read_field, ".vtk": _read_field}.get(
        source.suffix.lower()
    )
    if reader is None:
        raise InputError(f"cannot start from {source}: the suffix must be one of .npz, .npy, .vtu, .vtk")
    if not source.is_file():
        raise InputError(f"cannot start from {source}: there is no such file")
    try:
        return reader(source)
    except InputError as error:
        raise InputError(f"cannot start from {source}: {error}") from error
    except Exception as error:  # zip, XML and NumPy's header each fail in their own ways
        raise InputError(f"cannot start from {source}: it is cut short or damaged ({first_line(error)})") from error


def _read_own(source: Path) -> tuple[Floats, Floats]:
    with source.open("rb") as file, np.load(file) as arrays:
        if _FORMAT_NAME not in arrays:
            raise InputError("it was not written by a design's save; give an array of your own as .npy")
        if arrays[_FORMAT_NAME] != FORMAT:
            raise InputError(
                f"it has format {arrays[_FORMAT_NAME]}, and this release reads {FORMAT}: upgrade numba-fem"
            )
        return arrays["variables"], arrays["steps"].reshape(-1, _STEP_COLUMNS)


def _read_array(source: Path) -> tuple[Floats, Floats]:
    with source.open("rb") as file:
        return np.lib.format.read_array(file), np.empty((0, _STEP_COLUMNS))


def _read_field(source: Path) -> tuple[Floats, Floats]:
    import meshio

    fields = getattr(meshio, source.suffix[1:].lower()).read(source).cell_data
    for name in "variables", "density":
        if name in fields:
            return np.concatenate(fields[name]).reshape(-1), np.empty((0, _STEP_COLUMNS))
    raise InputError('it has no cell field "variables" or "density"')
