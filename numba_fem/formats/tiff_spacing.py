"""A voxel's edges, as ImageJ and OME state them in a TIFF file."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

_METRES = {
    **dict.fromkeys(["km", "kilometer", "kilometre"], 1e3),
    **dict.fromkeys(["m", "meter", "metre"], 1.0),
    **dict.fromkeys(["dm", "decimeter", "decimetre"], 0.1),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e-2),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e-3),
    **dict.fromkeys(["um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer", "micrometre"], 1e-6),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-9),
    **dict.fromkeys(["a", "å", "angstrom", "ångström"], 1e-10),
    **dict.fromkeys(["pm", "picometer", "picometre"], 1e-12),
    **dict.fromkeys(["in", "inch", "inches"], 0.0254),
    **dict.fromkeys(["ft", "foot", "feet"], 0.3048),
}
_CENTIMETRE = 3  # as a ResolutionUnit


class Spacing(NamedTuple):
    """`edges` are along x, y and any z, in the `unit` of x. Where a file's are of no use, `doubt` says why."""

    edges: tuple[float, ...] | None = None
    doubt: str = ""
    unit: str = ""


def spacing_of(file: Any, dimension: int) -> Spacing:
    if file.is_ome:
        return _of_ome(file, "XYZ"[:dimension])
    if file.is_imagej and {"spacing", "unit"} & file.imagej_metadata.keys():
        return _of_imagej(file, dimension)
    return Spacing()


def _of_ome(file: Any, axes: str) -> Spacing:
    import tifffile

    pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    missing = [axis.lower() for axis in axes if f"PhysicalSize{axis}" not in pixels]
    if len(missing) == len(axes):
        return Spacing()
    if missing:
        return Spacing(doubt=f"it states no edge along {' or '.join(missing)}")
    sizes = [pixels[f"PhysicalSize{axis}"] for axis in axes]
    units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in axes]
    return _in_one_unit(sizes, units)


def _of_imagej(file: Any, dimension: int) -> Spacing:
    """ImageJ writes nothing for an edge of 1, and 1 is also what an edge is until someone sets it."""
    stated = file.imagej_metadata
    page = file.pages.first
    unit = stated.get("unit", "pixel")
    width, height = (1 / (resolution or np.inf) for resolution in page.resolution)
    if unit == "um" and page.resolutionunit == _CENTIMETRE:  # as older versions wrote microns
        width *= 1e4
        height *= 1e4
    if dimension == 2:
        return _in_one_unit([width, height], [unit, stated.get("yunit", unit)])
    depth = abs(stated.get("spacing", 1))
    if stated.get("zunit", unit) == unit:
        if "spacing" not in stated and width != 1:
            return Spacing(doubt=f"it states pixels of {width:g} x {height:g}, but no distance between the slices")
        if width == height == 1 and depth < 1:
            return Spacing(doubt=f"it states {depth:g} between the slices, but no size of a pixel")
    return _in_one_unit([width, height, depth], [unit, stated.get("yunit", unit), stated.get("zunit", unit)])


def _in_one_unit(sizes: list[float], units: list[Any]) -> Spacing:
    names = [_plain_name(str(unit)) for unit in units]
    if len(set(names)) > 1:
        if not all(name in _METRES for name in names):
            return Spacing(doubt=f"its edges are in {', '.join(names)}, which cannot be converted to one unit")
        sizes = [size * (_METRES[name] / _METRES[names[0]]) for size, name in zip(sizes, names, strict=True)]
    if not all(0 < size < np.inf for size in sizes):
        return Spacing(doubt=f"it states the edges {' x '.join(f'{size:g}' for size in sizes)}")
    return Spacing(edges=tuple(map(float, sizes)), unit=names[0])


def _plain_name(unit: str) -> str:
    """The unit in lower case and the singular. ImageJ escapes the micro sign, and Unicode has two of them."""
    unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), unit)
    name = unicodedata.normalize("NFKC", unescaped).strip().lower()
    return name[:-1] if len(name) > 3 and name.removesuffix("s") in _METRES and name not in _METRES else name
