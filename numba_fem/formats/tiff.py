"""The slices of a TIFF file, with the values that its writer meant."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.failures import out_of_memory
from numba_fem.formats.imagej import calibrated
from numba_fem.formats.tiff_spacing import Spacing, spacing_of
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import require_size

# Values of the tag PhotometricInterpretation.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_PALETTE = 3
_YCBCR = 6

_WITHOUT_IMAGECODECS = 1, 8, 32773, 32946, 34925  # values of the tag Compression: none, zlib, PackBits and LZMA
_UNSPECIFIED = 0  # an extra sample that is not alpha
_ALONG_Z = "ZIQ"  # tifffile's letters for depth, a sequence of images, and an unknown axis
_AXIS_NAMES = {"C": "channels", "T": "times"}
_IN_COLOUR = "it is stored in colour: save it as grey values, in tifffile with photometric='minisblack'"


class Slices(NamedTuple):
    """`values` is indexed [z, y, x]. A slice whose values are indices has a palette (3, entries), and others None."""

    values: NDArray[Any]
    palettes: list[NDArray[Any] | None]


def read_tiff(source: Path, dimension: int = 3) -> tuple[Slices, Spacing]:
    """The slices and the voxel spacing of a file. Pages that were appended one by one are each a series."""
    import tifffile

    with _refusing_damage(), tifffile.TiffFile(source) as file:
        series = [one for one in _series(file) if not one.keyframe.is_reduced]
        if not series or (file.is_ome and len(series) > 1):
            raise InputError(f"it holds {len(series)} images, not one")
        require_size(sum(one.nbytes for one in series), "the image")
        parts = {f"series {number}": _slices_of(file, one) for number, one in enumerate(series, 1)}
        _require_one_volume(file, series, [len(part.values) for part in parts.values()])
        slices = stacked(parts)
        description = file.imagej_metadata
        if description:
            is_inverted = file.pages.first.photometric == _WHITE_IS_ZERO
            slices = slices._replace(values=calibrated(slices.values, description, is_inverted))
        return slices, spacing_of(file, dimension)


def _require_one_volume(file: Any, series: list[Any], depths: list[int]) -> None:
    way_out = "save each volume in a file of its own or, if they are pieces of one, save that whole"
    if len(series) > 1 and max(depths) > 1:
        raise InputError(f"it holds {len(series)} images, of up to {max(depths)} slices each: {way_out}")
    if len(series) > 1 and series[0].axes in ("CYX", "TYX"):
        raise _not_slices(len(series), series[0].axes[0])
    if file.is_imagej and len(file.pages) > sum(depths):
        pages = sum(not page.aspage().is_reduced for page in file.pages)
        if pages > sum(depths):
            raise InputError(f"it has {pages} pages, but its ImageJ stack has only {sum(depths)}: {way_out}")


def _not_slices(count: int, axis: str) -> InputError:
    return InputError(
        f"its {count} pages are {_AXIS_NAMES.get(axis, f'along the axis {axis}')}, not slices. If they are slices, "
        "say so: in ImageJ under Image > Properties, or in tifffile with metadata={'axes': 'ZYX'}"
    )


def stacked(parts: dict[str, Slices]) -> Slices:
    (first, model), *others = parts.items()
    for name, part in others:
        if part.values.shape[1:] != model.values.shape[1:] or part.values.dtype != model.values.dtype:
            raise InputError(f"its slices differ: {first} is {_size(model)}, and {name} is {_size(part)}")
    if not others:
        return model
    return Slices(
        values=np.concatenate([part.values for part in parts.values()]),
        palettes=[palette for part in parts.values() for palette in part.palettes],
    )


def _size(slices: Slices) -> str:
    _, rows, columns = slices.values.shape
    return f"{columns} x {rows} of {slices.values.dtype}"


def without_palettes(slices: Slices) -> NDArray[Any]:
    """Indices of greys become those greys. Indices of colours are labels, and stay."""
    values = slices.values
    indexed = {z: palette for z, palette in enumerate(slices.palettes) if palette is not None}
    if not indexed:
        return values
    values = values.astype(np.uint8) if values.dtype == np.bool_ else values
    used = {z: np.flatnonzero(np.bincount(values[z].ravel())) for z in indexed}
    if all((palette[:, used[z]] == palette[0, used[z]]).all() for z, palette in indexed.items()):
        for z, palette in indexed.items():
            greys = palette[0] >> 8 if values.itemsize == 1 and palette.max() > 255 else palette[0]
            values[z] = greys[values[z]]
        return values

    colours = {(int(index), tuple(palette[:, index].tolist())) for z, palette in indexed.items() for index in used[z]}
    way_out = "save the labels themselves as grey values"
    if len(indexed) < len(values) or len(dict(colours)) < len(colours):
        raise InputError(f"it is stored in colour, and its slices have different palettes: {way_out}")
    black = [index for index, colour in colours if not any(colour)]
    if black and 0 not in black:
        raise InputError(f"it is stored in colour, and either black (index {min(black)}) or index 0 is void: {way_out}")
    return values


def _series(file: Any) -> list[Any]:
    """tifffile compares each series with every other, which is slow where each of thousands of pages is one."""
    import tifffile

    first = file.pages.first if file.pages else None
    alone = first and first.ndim == 2 and json.dumps({"shape": first.shape})
    if alone and all(page.description == alone for page in file.pages):
        return [tifffile.TiffPageSeries([page]) for page in file.pages]
    return file.series


def _slices_of(file: Any, series: Any) -> Slices:
    values = _one_sample(series)
    palettes: list[NDArray[Any] | None] = [None] * len(values)
    # To these writers, a palette or WhiteIsZero is only a way to show the values.
    if file.is_imagej or file.is_ome or file.is_shaped or file.pages.first.software.startswith("tifffile"):
        return Slices(values=values, palettes=palettes)
    pages = [page.aspage() for page in series.pages]
    for z, layer in enumerate(values):
        page = pages[z * len(pages) // len(values)]
        photometric = page.tags.valueof("PhotometricInterpretation")
        if photometric == _PALETTE:
            palettes[z] = page.colormap
        elif photometric == _WHITE_IS_ZERO:
            layer[...] = _inverted(layer, page.bitspersample)
    return Slices(values=values, palettes=palettes)


def _inverted(layer: NDArray[Any], bits: int) -> NDArray[Any]:
    if layer.dtype.kind not in "bu":
        raise InputError(f"it says that 0 is white, but {layer.dtype} has no value for black: save it as BlackIsZero")
    return ~layer if layer.dtype == np.bool_ else 2**bits - 1 - layer


def _one_sample(series: Any) -> NDArray[Any]:
    """The grey value of each pixel, indexed [z, y, x]."""
    _require_decoder(series.keyframe)
    values = series.asarray()
    axes = series.axes
    if series.kind == "shaped" and axes == "SYX":  # tifffile stores a stack of 3 or 4 slices as planes of colour
        axes = "ZYX"
    if "S" in axes:
        if series.kind == "shaped" and axes == "YXS":
            raise InputError(_IN_COLOUR)
        values = _grey(np.moveaxis(values, axes.index("S"), 0), series.keyframe)
        axes = axes.replace("S", "")
    if sum(count > 1 for count in values.shape[:-2]) > 1 or not axes.endswith("YX"):
        raise InputError(f"it has the axes {axes}, of shape {values.shape}: save one channel at one time")
    for axis, count in zip(axes[:-2], values.shape, strict=False):
        if count > 1 and axis not in _ALONG_Z:
            raise _not_slices(count, axis)
    return np.reshape(values, (-1, *values.shape[-2:]))


def _require_decoder(page: Any) -> None:
    """tifffile would say that imagecodecs is missing, whatever kept it from loading."""
    if page.compression in _WITHOUT_IMAGECODECS and page.predictor <= 2 and page.bitspersample in (1, 8, 16, 32, 64):
        return
    import imagecodecs  # noqa: F401
    import tifffile

    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise ImportError(f"imagecodecs has no decoder for the compression {name}; save it with LZW, zlib or none")


def _grey(samples: NDArray[Any], page: Any) -> NDArray[Any]:
    """The value that all of a pixel's samples share, alpha aside."""
    if page.photometric in (_RGB, _YCBCR):
        channels = samples[:3]
    elif page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE):
        alphas = sum(extra != _UNSPECIFIED for extra in page.extrasamples)
        channels = samples[: max(len(samples) - alphas, 1)]
    else:
        raise InputError(_IN_COLOUR)
    if (channels[1:] != channels[0]).any():
        raise InputError(_IN_COLOUR)
    return np.asarray(channels[0])


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """A context that raises what tifffile only logs: it gives fewer slices, or zeros, for missing pages."""
    logger = logging.getLogger("tifffile")
    problems = list[str]()

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or re.search("missing|invalid|failed to read|zeroed", record.getMessage()):
            problems.append(record.getMessage())
        return False

    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if problems:
        problem = re.sub("<.*?> ", "", problems[0])
        raise out_of_memory(RuntimeError(problem)) or InputError(f"it is cut short or damaged: {problem}")
