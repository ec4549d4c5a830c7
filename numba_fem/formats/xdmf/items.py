"""An XDMF document: the references between its elements, and the arrays that they stand for."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.hdf5 import loaded
from numba_fem.formats.markup import root_of
from numba_fem.formats.numbers import cut_short, parsed
from numba_fem.formats.xdmf.paths import Paths
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.file_sets import part_of
from numba_fem.runtime.files.limits import bytes_in, require_size

_KINDS = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}
_LONGEST_CHAIN = 16


def setting(element: Element, *names: str, default: str = "") -> str:
    """The value of an XML attribute, in lower case. Most settings have an older name too."""
    given = {name.lower(): value for name, value in element.attrib.items()}
    return next((given[name.lower()] for name in names if name.lower() in given), default).strip().lower()


def shape_of(element: Element, *names: str) -> list[int]:
    return [int(length) for length in setting(element, *names).split()]


class Unavailable(InputError):
    """An array is in a form that is not supported, or in a file that is not there."""


class XdmfDocument:
    """A parsed XDMF file, whose arrays are read when they are asked for."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._top = Element("top")
        self.root = root_of(bytes_in(source))
        self._top.append(self.root)
        self._paths = Paths(self._top)
        self._read: dict[object, NDArray[Any]] = {}
        if self.root.tag != "Xdmf":
            raise InputError("it is not an XDMF file: it does not start with <Xdmf>")

    def children(self, parent: Element, tag: str) -> list[Element]:
        """The children with this tag, with references and inclusions followed."""
        found = []
        for child in parent:
            candidates = self._included(child) if child.tag.endswith("}include") else [child]
            found += [self._followed(candidate) for candidate in candidates if candidate.tag == tag]
        return found

    def items(self, parent: Element) -> list[Element]:
        return self.children(parent, "DataItem") or self.children(parent, "DataStructure")

    def arrays(self, parent: Element) -> list[NDArray[Any]]:
        """The arrays of an element's data items. Equal items give the same object, which is read once."""
        items = self.items(parent)
        if not items:
            raise InputError(f"its {parent.tag} has no DataItem")
        return [self._once(item, parent.tag) for item in items]

    def holds_integers(self, item: Element) -> bool:
        """Whether an item holds integers. FEniCSx declares no type, so then the data decide."""
        declared = setting(item, "NumberType", "DataType")
        if declared:
            return _KINDS.get(declared, "f") != "f"
        form = setting(item, "Format", default="xml")
        text = (item.text or "").strip()
        if form != "hdf":
            return form == "xml" and bool(re.fullmatch(r"[-\d\s]+", text))
        import h5py

        name, _, path = text.rpartition(":")
        with suppress(Unavailable), h5py.File(self._companion(name), "r") as file:
            return path.strip() in file and file[path.strip()].dtype.kind in "iu"
        return False

    def _once(self, item: Element, what: str) -> NDArray[Any]:
        key = item if setting(item, "Format", default="xml") == "xml" else (item.text, *item.items())
        if key not in self._read:
            self._read[key] = self._array(item, what)
        return self._read[key]

    def _select(self, path: str) -> list[Element]:
        found = self._paths.select(path.strip())
        if not found:
            raise Unavailable(f"it refers to {path.strip()}, which is not in it")
        return found

    def _followed(self, element: Element) -> Element:
        for _ in range(_LONGEST_CHAIN):
            reference = element.get("Reference")
            if reference is None:
                return element
            element = self._select(element.text or "" if reference.upper() == "XML" else reference)[0]
        raise InputError("its references go round in a circle")

    def _included(self, include: Element) -> list[Element]:
        pointer = re.fullmatch(r"(xpointer|element)\((.*)\)", include.get("xpointer", "").strip(), re.DOTALL)
        if include.get("href") or not pointer:
            raise Unavailable(f"it includes {include.get('href', 'a part of itself')} in a way that is not supported")
        if pointer[1] == "element":
            element = self._top
            for step in pointer[2].split("/")[1:]:
                element = element[int(step) - 1]
            return [element]
        path, _, choice = pointer[2].partition("/*[self::")
        if not choice:
            return self._select(path)
        tags = set(re.findall(r"\w+", choice))
        return [child for child in self._select(path)[0] if child.tag in tags]

    def _array(self, item: Element, what: str) -> NDArray[Any]:
        kind = setting(item, "ItemType", "Type", default="uniform")
        form = setting(item, "Format", default="xml")
        if kind != "uniform" and kind not in _KINDS:
            raise Unavailable(f"its {what} is a {kind} DataItem, which is not supported")
        text = (item.text or "").strip()
        shape = shape_of(item, "Dimensions")
        if form == "xml":
            values = parsed(text.encode(), float, what)
        elif form == "hdf":
            import h5py

            name, _, path = text.rpartition(":")
            with h5py.File(self._companion(name), "r") as file:
                if path.strip() not in file:
                    raise Unavailable(f"its data file {name} has no array {path.strip()}")
                values = loaded(file[path.strip()])
        elif form == "binary":
            number = setting(item, "NumberType", "DataType", default="float")
            size = "1" if number.endswith("char") else setting(item, "Precision", default="4")
            order = {"big": ">", "little": "<"}.get(setting(item, "Endian"), "=")
            if setting(item, "Compression", default="raw") != "raw":
                raise Unavailable(f"its {what} is compressed binary data, which is not supported")
            dtype = np.dtype(order + _KINDS[number] + size)
            start = int(setting(item, "Seek", default="0"))
            if not 0 <= math.prod(shape) * dtype.itemsize <= self._companion(text).stat().st_size - start:
                raise cut_short(what)
            require_size(math.prod(shape) * dtype.itemsize, f"its {what}")
            values = np.fromfile(self._companion(text), dtype, math.prod(shape), offset=start)
        else:
            raise InputError(f"its {what} has the unknown format {form!r}")
        if shape and values.size != math.prod(shape):
            raise InputError(f"its {what} has {values.size:,} values where {math.prod(shape):,} are declared")
        return values.reshape(-1)

    def _companion(self, name: str) -> Path:
        path = part_of(self._source, name.strip().replace("\\", "/"))
        if not path.is_file():
            raise Unavailable(f"its data file {name.strip()} is missing")
        return path
