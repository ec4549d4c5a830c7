"""Reading an image: a NumPy array, a PNG, or a stack of TIFF slices in one file or in a folder."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.failures import naming_the_damage, naming_what_is_lacking
from numba_fem.formats.png import read_png
from numba_fem.formats.tiff import Slices, read_tiff, stacked, without_palettes
from numba_fem.formats.tiff_spacing import Spacing
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.saving import FileName, as_path, why_not_a_file

_TIFF = ".tif", ".tiff"
# What comes before the number of a channel or a time, in the names that microscopes and ImageJ give.
_NOT_A_SLICE = re.compile(r"(?<![^\W\d_])(?:(?P<channel>c|(?:ch|channel)[-_ ]?)|t|(?:tp|time|timepoint)[-_ ]?)$", re.I)


class Image(NamedTuple):
    """`values` is indexed [x, y, z] or [x, y]. `spacing` is a voxel's edges in the file's unit, if it has them all."""

    values: NDArray[Any]
    spacing: tuple[float, ...] | None

    def __repr__(self) -> str:
        spacing = f"spacing {self.spacing}" if self.spacing else "no spacing"
        return f"<Image: {' x '.join(map(str, self.values.shape))} {self.values.dtype}, {spacing}>"


def read_image(path: FileName, *, plane: bool = False) -> Image:
    """`(values, spacing)` for `voxels`, from a .npy array indexed [x, y, z], a PNG, a TIFF, or a folder of TIFF slices.

    A slice's columns run along x and its rows along y. `spacing` is ImageJ's or OME's, in their unit, or None.
    The values are those that ImageJ measures, if it calibrated them.

    A single slice is one layer of voxels or, with `plane=True`, an image [x, y] for a plane mesh. The top row of a PNG
    or a TIFF is then the highest y, so that the mesh looks like the picture.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", np.ones((4, 3, 2), np.uint8))
    ...     read_image(f"{folder}/scan.npy").values.shape
    (4, 3, 2)
    """
    values, spacing = read_values_and_spacing(path, plane)
    return Image(values=values, spacing=spacing.edges)


def read_values_and_spacing(path: FileName, plane: bool) -> tuple[NDArray[Any], Spacing]:
    source = as_path(path)
    with naming_what_is_lacking("read", source):
        try:
            with naming_the_damage():
                values, spacing = _read(source, 2 if plane else 3)
            return _in_plane(values, source) if plane else values, spacing
        except InputError as error:
            raise InputError(f"cannot read {source}: {error}") from error


def _in_plane(values: NDArray[Any], source: Path) -> NDArray[Any]:
    """A picture's rows run down, and a plane mesh's y runs up."""
    if values.shape[2] > 1:
        raise InputError(f"it has {values.shape[2]} slices, and a plane image has one")
    return values[:, :, 0] if source.suffix.lower() == ".npy" else values[:, ::-1, 0]


def _read(source: Path, dimension: int) -> tuple[NDArray[Any], Spacing]:
    """The values are indexed [x, y, z], whatever the `dimension` of the spacing."""
    if os.path.isdir(source):
        slices, spacing = _read_folder(source)
        return without_palettes(slices).T, spacing
    problem = why_not_a_file(source)
    if problem or not source.stat().st_size:
        raise InputError(problem or "it is empty")
    if source.suffix.lower() in _TIFF:
        slices, spacing = read_tiff(source, dimension)
        return without_palettes(slices).T, spacing
    if source.suffix.lower() == ".png":
        return np.atleast_3d(read_png(source).T), Spacing()
    if source.suffix.lower() != ".npy":
        raise InputError("an image must be a .npy, .tif or .tiff file, a .png, or a folder of TIFF slices")
    mapped = np.lib.format.open_memmap(source, mode="r")  # which checks the size that the header declares
    if mapped.ndim not in (2, 3) or not mapped.size or mapped.dtype.kind not in "biuf":
        raise InputError(f"it must hold real numbers indexed [x, y, z], not {mapped.dtype} of shape {mapped.shape}")
    require_size(mapped.nbytes, "the image", copies=1)
    return np.atleast_3d(np.array(mapped, mapped.dtype.newbyteorder("="))), Spacing()


def _read_folder(folder: Path) -> tuple[Slices, Spacing]:
    files = _slices_in(folder)
    parts: dict[str, Slices] = {}
    for file in files:
        slices, spacing = read_tiff(file)
        if len(slices.values) > 1:
            raise InputError(f"{file.name} is a stack of {len(slices.values)} slices itself")
        if not parts:
            require_size(slices.values.nbytes * len(files), "the image")
        parts[file.name] = slices
    is_calibrated = spacing != Spacing()
    doubt = "its slices state a scale, but not how far apart the files are" if is_calibrated else ""
    return stacked(parts), Spacing(doubt=doubt)


def _slices_in(folder: Path) -> list[Path]:
    """The TIFF files, ordered by the last number that differs between their names. It must increase evenly."""
    files = [file for file in folder.iterdir() if file.suffix.lower() in _TIFF and not file.name.startswith(".")]
    if not files:
        raise InputError("the folder has no .tif or .tiff file")
    shared = os.path.commonprefix([file.stem[::-1] for file in files])  # noqa: RUF071
    ending = shared.rstrip("0123456789")[::-1]  # such as _ch00
    named = sorted((*_numbered(file.stem.removesuffix(ending)), file) for file in files)
    for (pattern, number, file), (other, following, beside) in pairwise(named):
        if pattern != other or number < 0 or number == following:
            raise InputError(f"{file.name} and {beside.name} are not numbered as slices of one stack: move one away")
    (before_number, _), _, first = named[0]
    found = _NOT_A_SLICE.search(before_number)
    if found and len(named) > 1:
        raise InputError(
            f"{first.name} and the others are numbered as {'channels' if found['channel'] else 'times'}. "
            "If they are slices, name them so, with z before the number"
        )
    gaps = np.diff([number for _, number, _ in named])
    is_too_wide = gaps > gaps.min(initial=1 << 62)
    if is_too_wide.any():
        at = is_too_wide.argmax()
        raise InputError(f"a slice is missing between {named[at][2].name} and {named[at + 1][2].name}")
    return [file for *_, file in named]


def _numbered(name: str) -> tuple[tuple[str, str], int]:
    """The name around its last number, and that number or -1."""
    found = re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", name)
    return ((found[1], found[3]), int(found[2])) if found else ((name, ""), -1)
