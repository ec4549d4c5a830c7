"""The arrays of a VTK XML file: text or base64 in place, or appended, and compressed or not."""

import binascii
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.markup import root_of
from numba_fem.formats.numbers import cut_short, parsed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import bytes_in, require_size

_INFLATERS: dict[str, Callable[[], Any]] = {
    "vtkZLibDataCompressor": zlib.decompressobj,
    "vtkLZMADataCompressor": lzma.LZMADecompressor,
}


class VtkDocument:
    """A parsed VTK XML file, whose arrays are decoded when they are asked for."""

    def __init__(self, source: Path) -> None:
        content = bytes_in(source)
        raw = re.search(rb"<AppendedData[^<>]*raw[^<>]*>\s*_", content)  # what follows is not XML
        self.root = root_of(content[: raw.start()] + b"</VTKFile>" if raw else content)
        self._is_raw = bool(raw)
        if raw:
            self._appended = memoryview(content)[raw.end() :]
        else:
            self._appended = memoryview(self.root.findtext("AppendedData", "").partition("_")[2].encode())
        if self.root.tag != "VTKFile":
            raise InputError("it is not a VTK file: it does not start with <VTKFile>")
        self._order = ">" if self.root.get("byte_order") == "BigEndian" else "<"

    def array(self, element: Element | None, count: int, what: str, text_as: type | None = None) -> NDArray[Any]:
        if element is None:
            raise InputError(f"it has no {what}")
        dtype = self._dtype(element.get("type", ""), what)
        form = element.get("format", "ascii").lower()
        text = "".join([element.text or "", *(child.tail or "" for child in element)]).encode()
        if form == "ascii":
            values = parsed(text, text_as or dtype, what)
        elif form == "appended":
            stream = _ArrayBytes(self._appended[int(element.attrib["offset"]) :], self._is_raw, what)
            values = self._unpacked(stream, count, dtype)
        else:
            values = self._unpacked(
                _ArrayBytes(memoryview(text.translate(None, b" \t\r\n")), False, what), count, dtype
            )
        if len(values) != count:
            raise InputError(f"{what} has {len(values):,} values where {count:,} are declared")
        return values

    def _dtype(self, name: str, what: str) -> np.dtype[Any]:
        if not re.fullmatch(r"U?Int(8|16|32|64)|Float(32|64)", name):
            raise InputError(f"{what} has the unknown type {name!r}")
        return np.dtype(name.lower()).newbyteorder(">" if self._order == ">" else "<")

    def _unpacked(self, stream: "_ArrayBytes", count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        word = self._dtype(self.root.get("header_type", "UInt32"), "header_type")
        size = count * dtype.itemsize

        def words(number: int) -> list[int]:
            return np.frombuffer(stream.read(number * word.itemsize), word).tolist()

        compressor = self.root.get("compressor")
        if not compressor:
            return np.frombuffer(stream.read(words(1)[0]), dtype)
        if compressor not in _INFLATERS:
            raise InputError(f"{compressor} is not supported; save it with zlib, LZMA or no compression")
        blocks, full, last = words(3)
        if (blocks and (blocks - 1) * full + (last or full)) != size or (blocks and not full):
            raise cut_short(stream.what)
        require_size(size, stream.what)
        most = min(full, size) + 1
        parts = [_INFLATERS[compressor]().decompress(stream.read(length), most) for length in words(blocks)]
        return np.frombuffer(b"".join(parts), dtype)


class _ArrayBytes:
    """The bytes of one array, raw or in base64. Programs encode its header and data as one base64 text, or as two."""

    def __init__(self, data: memoryview, is_raw: bool, what: str) -> None:
        self._data = data
        self._is_raw = is_raw
        self._spare = b""
        self.what = what

    def read(self, size: int) -> bytes:
        length = size if self._is_raw else (size - len(self._spare) + 2) // 3 * 4
        taken = self._data[:length]
        self._data = self._data[length:]
        if len(taken) < length:
            raise cut_short(self.what)
        ready = bytes(taken) if self._is_raw else self._spare + binascii.a2b_base64(taken)
        if len(ready) < size:
            raise cut_short(self.what)
        self._spare = ready[size:]
        return ready[:size]
