"""Reading .vtk files: unstructured, structured and rectilinear grids and images, as text or binary."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import Contents, FileBlock
from numba_fem.formats.lattice import lattice_block, lattice_points
from numba_fem.formats.numbers import Cursor, cut_short, like_records, plain_text, whole
from numba_fem.formats.vtk.cells import marked_block, typed_blocks
from numba_fem.formats.vtk.legacy_fields import COLOUR, Heading, cell_headings
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.files.limits import bytes_in
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints

_TYPES = {"float": "f4", "double": "f8", "char": "i1", "short": "i2", "int": "i4", "long": "i8", "vtkidtype": "i4"}
_TYPES |= {"signed_char": "i1", "unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4"}
_TYPES |= {f"vtktype{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_TYPES |= {"unsigned_long": "u8", "vtktypefloat32": "f4", "vtktypefloat64": "f8"}
_INTEGER_TYPES = [COLOUR, *(name for name, code in _TYPES.items() if code[0] != "f")]
_FIELDS = "POINT_DATA", "CELL_DATA"
_GRIDS = ("UNSTRUCTURED_GRID", "STRUCTURED_POINTS", "STRUCTURED_GRID", "RECTILINEAR_GRID")


def read_legacy(source: Path) -> Contents:
    file = _LegacyFile(bytes_in(source))
    dataset, parts = file.grid()
    points, lattice = _points_and_lattice(dataset, parts)
    count = len(parts["CELL_TYPES"] if lattice is None else lattice.nodes)
    arrays = {}
    for heading in cell_headings(file.data, file.start_of_fields, _INTEGER_TYPES):
        if heading.length == count:
            arrays[heading.name] = file.cell_array(heading)
        else:
            warn(
                f"{source}: array {heading.name!r} gives no sets: it has {heading.length:,} values for {count:,} cells"
            )
    if lattice is None:
        blocks = typed_blocks(points, parts["CELL_TYPES"], parts["OFFSETS"], parts["CELLS"], arrays)
    else:
        blocks = [marked_block(lattice.kind, lattice.nodes, arrays)]
    return Contents(points=points, blocks=[replace(block, ids=None) for block in blocks])  # only XML files hold labels


def read_legacy_field(source: Path, names: Sequence[str]) -> tuple[Floats, NDArray[Any]] | None:
    """The points, and the first of `names` that is an array with one number per cell."""
    file = _LegacyFile(bytes_in(source))
    dataset, parts = file.grid()
    points, _ = _points_and_lattice(dataset, parts)
    headings = {heading.name: heading for heading in cell_headings(file.data, file.start_of_fields, _TYPES)}
    for name in names:
        if name in headings:
            return points, file.cell_array(headings[name])
    return None


def _points_and_lattice(dataset: str, parts: "_GridArrays") -> tuple[Floats, FileBlock | None]:
    """The points and, for a grid that gives its cells only by its shape, those cells."""
    if dataset == "UNSTRUCTURED_GRID":
        return parts["POINTS"], None
    declared = {keyword: int(parts[keyword][0]) for keyword in _FIELDS if keyword in parts}
    shape = parts["DIMENSIONS"].tolist()
    counts = {"POINT_DATA": math.prod(shape), "CELL_DATA": math.prod(max(length - 1, 1) for length in shape)}
    if dataset == "STRUCTURED_GRID":
        declared["POINT_DATA"] = len(parts["POINTS"])
    ticks = [parts[f"{axis}_COORDINATES"] for axis in "XYZ" if dataset == "RECTILINEAR_GRID"]
    if not declared.items() <= counts.items() or (ticks and list(map(len, ticks)) != shape):
        raise InputError(f"its DIMENSIONS {shape} do not agree with its arrays")
    cells = lattice_block(shape)
    if dataset == "STRUCTURED_POINTS":
        axes = zip(parts["ORIGIN"], parts["SPACING"], shape, parts.get("EXTENT", np.zeros(6))[::2], strict=True)
        ticks = [origin + step * (first + np.arange(length)) for origin, step, length, first in axes]
    points = lattice_points(ticks) if ticks else parts["POINTS"]
    if "DIRECTION" in parts:
        points = parts["ORIGIN"] + (points - parts["ORIGIN"]) @ parts["DIRECTION"].reshape(3, 3).T
    return points, cells


class _GridArrays(dict[str, NDArray[Any]]):
    """The arrays of a grid, by keyword. Asking for one that the file lacks refuses the file."""

    def __missing__(self, keyword: str) -> NDArray[Any]:
        raise InputError(f"it has no {'CELLS' if keyword == 'OFFSETS' else keyword}")


class _LegacyFile(Cursor):
    """A cursor in a .vtk file, which starts after the header."""

    def __init__(self, content: bytes) -> None:
        self.start_of_fields = 0
        self._is_binary = bool(re.match(rb"(?i)\s*+.*\n.*\n\s*BINARY\s", content))
        super().__init__((content if self._is_binary else plain_text(content)).lstrip())
        if not re.match(rb"(?i)#\s*vtk", self.line()):
            raise InputError("it is not a VTK file: it does not start with '# vtk DataFile'")
        self.line()
        if self.keyword() != ("BINARY" if self._is_binary else "ASCII"):
            raise InputError("its third line must be ASCII or BINARY")

    def keyword(self) -> str:
        return text_of(self.word()).upper()

    def grid(self) -> tuple[str, _GridArrays]:
        """Read the kind of dataset, and all the arrays that come before the fields."""
        dataset = self.keyword() if self.keyword() == "DATASET" else "none"
        if dataset not in _GRIDS:
            raise InputError(f"its DATASET is {dataset[:30]}, which is not a grid; save it as an UNSTRUCTURED_GRID")
        parts = _GridArrays(ORIGIN=np.zeros(3))
        while (keyword := self.keyword()) not in ("", *_FIELDS):
            parts |= self._part(keyword)
        self.start_of_fields = self.position - len(keyword)
        if keyword:
            parts[keyword] = self.text(1, int, keyword)
        return dataset, parts

    def _part(self, keyword: str) -> dict[str, NDArray[Any]]:
        match keyword:
            case "POINTS":
                return {keyword: self._array(3 * self.integer(keyword), keyword).reshape(-1, 3)}
            case "X_COORDINATES" | "Y_COORDINATES" | "Z_COORDINATES":
                return {keyword: self._array(self.integer(keyword), keyword)}
            case "CELL_TYPES":
                return {keyword: whole(self._array(self.integer(keyword), keyword, "int"), keyword)}
            case "CELLS":
                offsets, connectivity = self._cells()
                return {"OFFSETS": offsets, "CELLS": connectivity}
            case "DIMENSIONS":
                return {keyword: self.text(3, int, keyword)}
            case "EXTENT":
                extent = self.text(6, int, keyword)
                return {keyword: extent, "DIMENSIONS": extent[1::2] - extent[::2] + 1}
            case "ORIGIN" | "SPACING" | "ASPECT_RATIO" | "DIRECTION":
                values = self.text(9 if keyword == "DIRECTION" else 3, float, keyword)
                return {keyword.replace("ASPECT_RATIO", "SPACING"): values}
            case "FIELD":
                self.word()
                for _ in range(self.integer(keyword)):
                    if self.word() != b"NULL_ARRAY":
                        self._skip_field(self.integer(keyword) * self.integer(keyword))
                return {}
        raise InputError(f"{keyword[:30]!r} is where a keyword should be: a count is wrong, or it is not supported")

    def cell_array(self, heading: Heading) -> NDArray[Any]:
        self.position = heading.end
        is_colour = heading.type_name == COLOUR
        if self._is_binary:
            return self._array(heading.length, heading.name, "unsigned_char" if is_colour else heading.type_name)
        values = self.text(heading.length, float, heading.name)  # some programs print integers as 1.0
        return np.round(255 * values) if is_colour else values

    def _cells(self) -> tuple[Ints, Ints]:
        """Read the offsets and the connectivity, in the layout of version 5 or in the older one."""
        count = self.integer("CELLS")
        size = self.integer("CELLS")
        if self.peek().upper() == b"OFFSETS":
            return whole(self._array(count, self.keyword()), "CELLS"), whole(self._array(size, self.keyword()), "CELLS")
        values = whole(self._array(size, "CELLS", "int"), "CELLS")
        start = 0
        widths: list[Ints] = [np.zeros(1, np.int64)]
        nodes = [values[:0]]
        while start < size:
            records = like_records(values, start, 1 + int(values[start]), [0], size, "CELLS")
            widths.append(records[:, 0])
            nodes.append(records[:, 1:].reshape(-1))
            start += records.size
        return np.cumsum(np.concatenate(widths)), np.concatenate(nodes)

    def _array(self, count: int, what: str, type_name: str | None = None) -> NDArray[Any]:
        type_name = type_name or self.keyword().lower()
        if type_name not in _TYPES:
            raise InputError(f"{what} has the unknown type {type_name[:30]!r}")
        if self._is_binary:
            self.line()
        read = self.binary if self._is_binary else self.text
        values = read(count, ">" + _TYPES[type_name], what)
        self._skip_metadata()
        return values

    def _skip_field(self, count: int) -> None:
        if self.peek().lower() != b"string":
            self._array(count, "FIELD")
            return
        self.line()
        for _ in range(min(count, len(self.data))):
            if self._is_binary:  # the top two bits of a string's length say how many bytes that length takes
                size = (8, 4, 2, 1)[self.data[self.position] >> 6]
                length = int.from_bytes(self.binary(size, "u1", "FIELD").tobytes()) % (1 << 8 * size - 2)
                self.binary(length, "u1", "FIELD")
            else:
                self.line()
        self._skip_metadata()

    def _skip_metadata(self) -> None:
        if self.peek().upper() == b"METADATA":
            self.word()
            self.line()
            while self.line():
                pass
            if self.position >= len(self.data) and not self.data.endswith(b"\n"):
                raise cut_short("METADATA")
