"""A design's own file, and reading the variables to start from."""

import math
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np

from numba_fem.analysis.design.options import Settings
from numba_fem.formats.failures import naming_the_damage
from numba_fem.formats.vtk.fields import read_cell_field
from numba_fem.formats.writing import require_field_path
from numba_fem.mesh.faces import Mask
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.authorship import signature
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.saving import FileName, as_path, replacing, why_not_a_file
from numba_fem.runtime.host.arrays import Floats

FORMAT = 2
_FORMAT_NAME = "numba_fem_design"
_STEP_COLUMNS = 6


class Saved(NamedTuple):
    """What a file gives to start from. Only a design's own .npz has more than the variables."""

    variables: Floats
    steps: Floats = np.empty((0, _STEP_COLUMNS))  # a row for each
    settings: Settings | None = None
    objectives: Floats = np.empty(0)  # at each step
    asymptotes: Floats | None = None
    density: Floats | None = None
    solid: Mask | None = None  # the cells that were kept so, if any
    void: Mask | None = None


def require_target(path: FileName) -> Path:
    return require_field_path(path, also=(".npz", ".stl"))


def write(path: FileName, saved: Saved) -> None:
    arrays = {name: values for name, values in saved._asdict().items() if values is not None}
    with replacing(require_target(path)) as staged, staged.open("w+b") as file:
        np.savez(file, numba_fem_design=FORMAT, **arrays)
        with ZipFile(file, "a") as archive:
            archive.comment = signature().encode()


def read(path: FileName) -> Saved:
    source = as_path(path)
    reader = {".npz": _read_own, ".npy": _read_array, ".vtu": _read_field, ".vtk": _read_field}.get(
        source.suffix.lower()
    )
    if reader is None:
        raise InputError(f"cannot start from {source}: the suffix must be one of .npz, .npy, .vtu, .vtk")
    if problem := why_not_a_file(source):
        raise InputError(f"cannot start from {source}: {problem}")
    try:
        require_size(source.stat().st_size)
        with naming_the_damage():
            return reader(source)
    except InputError as error:
        raise InputError(f"cannot start from {source}: {error}") from error


def _read_own(source: Path) -> Saved:
    with source.open("rb") as file, np.load(file) as arrays:
        require_size(sum(member.file_size for member in arrays.zip.infolist()), "its content")
        if _FORMAT_NAME not in arrays:
            raise InputError("it was not written by a design's save; give an array of your own as .npy")
        if arrays[_FORMAT_NAME] not in range(1, FORMAT + 1):
            raise InputError(
                f"it has format {arrays[_FORMAT_NAME]}, and this release reads up to {FORMAT}: upgrade numba-fem"
            )
        steps = arrays["steps"].reshape(-1, _STEP_COLUMNS)
        return Saved(
            variables=arrays["variables"],
            steps=steps,
            settings=Settings(*arrays["settings"].tolist()),
            objectives=arrays.get("objectives", steps[:, 0]).reshape(len(steps)),  # in format 1, the compliances
            asymptotes=arrays.get("asymptotes"),
            density=arrays["density"],
            solid=arrays.get("solid"),
            void=arrays.get("void"),
        )


def _read_array(source: Path) -> Saved:
    with source.open("rb") as file:
        return Saved(np.lib.format.read_array(file))


def _read_field(source: Path) -> Saved:
    points, values = read_cell_field(source, ("variables", "density"))
    shape = tuple(len(np.unique(column)) - 1 for column in points.T if np.ptp(column))
    return Saved(values.reshape(shape, order="F") if math.prod(shape) == values.size else values)
