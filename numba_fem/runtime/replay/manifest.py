"""A manifest describes one kernel launch. This reads its text, and docs/formats.md has the format."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from numba_fem.runtime.errors import InputError, shown
from numba_fem.runtime.replay.entries import ELF
from numba_fem.runtime.replay.fields import Fields, lines_of
from numba_fem.runtime.replay.texels import Image, texel_bytes
from numba_fem.runtime.replay.watching import Sizes

MANIFEST, CAPTURE_FORMAT = "manifest.txt", 1  # in a capture's folder
COMPARABLE = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float16", "float32", "float64")

_MOST_BYTES = 1 << 22
_MOST_ERRORS = 10
_MOST_BLOCKS = 2**31 - 1, 65535, 65535
_MOST_THREADS = 1024, 1024, 64
_MOST_TEXELS = 131072, 65536
_MOST_SHARED_BYTES = 1 << 20  # more than any card has


class Buffer(NamedTuple):
    line: int
    offset: int
    file: str
    delta: int
    out: str | None


class Texture(NamedTuple):
    line: int
    offset: int
    file: str
    image: Image
    is_linear: bool


class Surface(NamedTuple):
    line: int
    offset: int
    image: Image
    out: str | None


class Expectation(NamedTuple):
    line: int
    name: str  # a buffer's FILE, or a surface's OUTFILE
    file: str
    dtype: str


@dataclass
class Manifest:
    path: Path
    lines: dict[str, int] = field(default_factory=dict)  # where each key last stood
    modules: list[str] = field(default_factory=list)
    kernel: str | None = None
    args: str | None = None
    grid: Sizes = (1, 1, 1)
    block: Sizes = (1, 1, 1)
    shared_bytes: int = 0
    resources: list[Buffer | Texture | Surface] = field(default_factory=list)
    expectations: list[Expectation] = field(default_factory=list)

    def place(self, where: int | str) -> str:
        """Of a line, or of a key."""
        line = self.lines.get(where) if isinstance(where, str) else where
        return f"{self.path}, line {line}" if line else str(self.path)

    def error(self, where: int | str, message: object) -> InputError:
        return InputError(f"{self.place(where)}: {message}")


def read_manifest(path: Path) -> Manifest:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the manifest {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None
    return parse_manifest(content, path)


def parse_manifest(content: bytes, path: Path) -> Manifest:
    manifest = Manifest(path)
    errors = []
    try:
        if len(content) > _MOST_BYTES:
            raise InputError(f"it is longer than {_MOST_BYTES:,} bytes")
        if content.startswith(ELF) or re.search(rb"^\.target\s", content, re.MULTILINE):
            raise InputError("it is a module. The order is MODULE KERNEL MANIFEST")
        lines = lines_of(content)
    except InputError as error:
        raise InputError(f"{path} is not a manifest: {error}") from None
    for number, line in enumerate(lines, 1):
        fields = Fields(line)
        key = ""
        if not fields.has_more() or line.lstrip().startswith("//"):
            continue
        try:
            key = fields.word("the key")
            if key not in _READERS:
                raise InputError(f"unknown key {shown(key)}. The keys are {', '.join(_READERS)}")
            _READERS[key](manifest, fields, number)
            fields.end()
            manifest.lines[key] = number
        except InputError as error:
            errors.append(f"{manifest.place(number)}: {key + ': ' if key in _READERS else ''}{error}")
            if len(errors) == _MOST_ERRORS or key == "capture":
                break
    if errors:
        raise InputError("\n".join(errors))
    return manifest


def _args(manifest: Manifest, fields: Fields, line: int) -> None:
    if manifest.args and manifest.resources:
        raise InputError(f"it would drop the pointers put into the block of line {manifest.lines['args']}")
    manifest.args = fields.word("FILE")


def _sizes(fields: Fields, most: Sizes) -> Sizes:
    x, y, z = (fields.number(n, 1, m) if n == "X" or fields.has_more() else 1 for n, m in zip("XYZ", most, strict=True))
    return x, y, z


def _grid(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.grid = _sizes(fields, _MOST_BLOCKS)


def _block(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.block = _sizes(fields, _MOST_THREADS)
    if (threads := math.prod(manifest.block)) > _MOST_THREADS[0]:
        raise InputError(f"a block may have {_MOST_THREADS[0]:,} threads, not {threads:,}")


def _shared(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.shared_bytes = fields.number("BYTES", 0, _MOST_SHARED_BYTES)


def _offset(fields: Fields) -> int:
    return fields.number("OFFSET", 0, 2**31)


def _buf(manifest: Manifest, fields: Fields, line: int) -> None:
    offset = _offset(fields)
    file = fields.word("FILE")
    delta = fields.number("DELTA", -(2**63), 2**63 - 1)
    manifest.resources.append(Buffer(line, offset, file, delta, fields.optional("OUTFILE")))


def _image(fields: Fields) -> Image:
    width = fields.number("W", 1, _MOST_TEXELS[0])
    height = fields.number("H", 1, _MOST_TEXELS[1])
    channels = fields.number("CHANNELS", 1, 4)
    number = fields.number("FORMAT", 0, 2**31)
    return Image(width, height, channels, number, texel_bytes(number, channels))


def _tex(manifest: Manifest, fields: Fields, line: int) -> None:
    offset = _offset(fields)
    file = fields.word("FILE")
    image = _image(fields)
    mode = fields.optional("the filter")
    if mode not in ("linear", "nearest", "point", None):
        raise InputError(f"the filter must be linear or nearest, not {shown(mode or '')}")
    if mode == "linear" and not image.can_be_filtered:
        raise InputError("32-bit integers are not read as reals, so their filter must be nearest")
    manifest.resources.append(Texture(line, offset, file, image, mode == "linear"))


def _surf(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.resources.append(Surface(line, _offset(fields), _image(fields), fields.optional("OUTFILE")))


def _expect(manifest: Manifest, fields: Fields, line: int) -> None:
    name = fields.word("NAME")
    file = fields.word("FILE")
    dtype = fields.optional("DTYPE") or "uint8"
    if dtype not in COMPARABLE:
        raise InputError(f"DTYPE must be one of {', '.join(COMPARABLE)}, not {shown(dtype)}")
    manifest.expectations.append(Expectation(line, name, file, dtype))


def _module(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.modules = list(filter(None, [fields.word("FILE"), fields.optional("FALLBACK")]))


def _kernel(manifest: Manifest, fields: Fields, line: int) -> None:
    manifest.kernel = fields.word("NAME")


def _capture(manifest: Manifest, fields: Fields, line: int) -> None:
    if (version := fields.number("VERSION", 1, 2**31)) > CAPTURE_FORMAT:
        raise InputError(f"format {version} is from a later numba-fem. This one reads up to {CAPTURE_FORMAT}")


_READERS: dict[str, Callable[[Manifest, Fields, int], None]] = {
    "args": _args,
    "grid": _grid,
    "block": _block,
    "shared": _shared,
    "cooperative": lambda *_: None,
    "buf": _buf,
    "tex": _tex,
    "surf": _surf,
    "expect": _expect,
    "module": _module,
    "kernel": _kernel,
    "capture": _capture,
}
