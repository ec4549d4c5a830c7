"""A manifest describes one kernel launch. This reads its text, and docs/formats.md has the format."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from numba_fem.runtime.errors import InputError, shown
from numba_fem.runtime.replay.entry_points import ELF
from numba_fem.runtime.replay.launch_hook import Sizes
from numba_fem.runtime.replay.manifest_lexer import LineFields, lines_of
from numba_fem.runtime.replay.texture_formats import TexelLayout, texel_bytes

MANIFEST = "manifest.txt"  # in a capture's folder
CAPTURE_FORMAT = 1
COMPARABLE = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64")

_MOST_BYTES = 1 << 22
_MOST_ERRORS = 10
_MOST_BLOCKS = 2**31 - 1, 65535, 65535
_MOST_THREADS = 1024, 1024, 64
_MOST_TEXELS = 131072, 65536
_MOST_SHARED_BYTES = 1 << 20  # more than any card has


class BufferArgument(NamedTuple):
    line: int
    offset: int
    file: str
    delta: int
    out: str | None


class TextureArgument(NamedTuple):
    line: int
    offset: int
    file: str
    image: TexelLayout
    is_linear: bool


class SurfaceArgument(NamedTuple):
    line: int
    offset: int
    image: TexelLayout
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
    resources: list[BufferArgument | TextureArgument | SurfaceArgument] = field(default_factory=list)
    expectations: list[Expectation] = field(default_factory=list)

    def place(self, where: int | str) -> str:
        """Names a line for a message, by its number or by its key."""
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
        fields = LineFields(line)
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
            prefix = f"{key}: " if key in _READERS else ""
            errors.append(f"{manifest.place(number)}: {prefix}{error}")
            if len(errors) == _MOST_ERRORS or key == "capture":
                break
    if errors:
        raise InputError("\n".join(errors))
    return manifest


def _args(manifest: Manifest, fields: LineFields, line: int) -> None:
    if manifest.args and manifest.resources:
        raise InputError(f"it would drop the pointers put into the block of line {manifest.lines['args']}")
    manifest.args = fields.word("FILE")


def _sizes(fields: LineFields, most: Sizes) -> Sizes:
    x = fields.number("X", 1, most[0])
    y = fields.number("Y", 1, most[1]) if fields.has_more() else 1
    z = fields.number("Z", 1, most[2]) if fields.has_more() else 1
    return x, y, z


def _grid(manifest: Manifest, fields: LineFields, line: int) -> None:
    manifest.grid = _sizes(fields, _MOST_BLOCKS)


def _block(manifest: Manifest, fields: LineFields, line: int) -> None:
    manifest.block = _sizes(fields, _MOST_THREADS)
    threads = math.prod(manifest.block)
    if threads > _MOST_THREADS[0]:
        raise InputError(f"a block may have {_MOST_THREADS[0]:,} threads, not {threads:,}")


def _shared(manifest: Manifest, fields: LineFields, line: int) -> None:
    manifest.shared_bytes = fields.number("BYTES", 0, _MOST_SHARED_BYTES)


def _offset(fields: LineFields) -> int:
    return fields.number("OFFSET", 0, 2**31)


def _buf(manifest: Manifest, fields: LineFields, line: int) -> None:
    offset = _offset(fields)
    file = fields.word("FILE")
    delta = fields.number("DELTA", -(2**63), 2**63 - 1)
    out = fields.optional("OUTFILE")
    manifest.resources.append(BufferArgument(line=line, offset=offset, file=file, delta=delta, out=out))


def _image(fields: LineFields) -> TexelLayout:
    width = fields.number("W", 1, _MOST_TEXELS[0])
    height = fields.number("H", 1, _MOST_TEXELS[1])
    channels = fields.number("CHANNELS", 1, 4)
    number = fields.number("FORMAT", 0, 2**31)
    return TexelLayout(
        width=width, height=height, channels=channels, format=number, texel_bytes=texel_bytes(number, channels)
    )


def _tex(manifest: Manifest, fields: LineFields, line: int) -> None:
    offset = _offset(fields)
    file = fields.word("FILE")
    image = _image(fields)
    mode = fields.optional("the filter")
    if mode not in ("linear", "nearest", "point", None):
        raise InputError(f"the filter must be linear or nearest, not {shown(mode or '')}")
    if mode == "linear" and not image.can_be_filtered:
        raise InputError("32-bit integers are not read as reals, so their filter must be nearest")
    manifest.resources.append(
        TextureArgument(line=line, offset=offset, file=file, image=image, is_linear=mode == "linear")
    )


def _surf(manifest: Manifest, fields: LineFields, line: int) -> None:
    offset = _offset(fields)
    image = _image(fields)
    out = fields.optional("OUTFILE")
    manifest.resources.append(SurfaceArgument(line=line, offset=offset, image=image, out=out))


def _expect(manifest: Manifest, fields: LineFields, line: int) -> None:
    name = fields.word("NAME")
    file = fields.word("FILE")
    dtype = fields.optional("DTYPE") or "uint8"
    if dtype not in COMPARABLE:
        raise InputError(f"DTYPE must be one of {', '.join(COMPARABLE)}, not {shown(dtype)}")
    manifest.expectations.append(Expectation(line=line, name=name, file=file, dtype=dtype))


def _module(manifest: Manifest, fields: LineFields, line: int) -> None:
    module = fields.word("FILE")
    fallback = fields.optional("FALLBACK")
    manifest.modules = [module, fallback] if fallback else [module]


def _kernel(manifest: Manifest, fields: LineFields, line: int) -> None:
    manifest.kernel = fields.word("NAME")


def _capture(manifest: Manifest, fields: LineFields, line: int) -> None:
    version = fields.number("VERSION", 1, 2**31)
    if version > CAPTURE_FORMAT:
        raise InputError(f"format {version} is from a later numba-fem. This one reads up to {CAPTURE_FORMAT}")


_READERS: dict[str, Callable[[Manifest, LineFields, int], None]] = {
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
