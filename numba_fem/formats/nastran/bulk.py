"""The lines of bulk data in a file and in those that it includes."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from numba_fem.formats.includes import included_path
from numba_fem.formats.numbers import plain_text
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import Includes, bytes_in
from numba_fem.runtime.files.text import text_of

_INCLUDE = re.compile(rb"""(?i)\n[ \t]*include\b[ \t,]*(?:'([^']*)'|"([^"]*)"|(\S+))""")
_MISSING = re.compile(rb"\nINCLUDE (\d+)")  # stands for a file that is not at hand, by its place in a list
_CEND = re.compile(rb"\n[ \t]*CEND\b.*")
_BEGIN = re.compile(rb"\n[ \t]*BEGIN(?:\b|BULK).*")
_ENDDATA = re.compile(rb"\n[ \t]*END ?DATA")
_OTHER_END = re.compile(rb"\s*END\s*(?:BULK)?\s*")
_NODE_OR_SOLID = re.compile(rb"\n(?:GRID|CTETRA|CPYRAM?|CPENTA|CHEXA)\*?[ \t,]+\d")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # in UTF-8


class Bulk(NamedTuple):
    """The bulk data of a file, and what shows how it ends."""

    lines: list[bytes]  # in upper case, without comments and blank lines, and with one byte per column
    has_end: bool  # ENDDATA or END BULK
    stops_within_a_line: bool
    skipped_files: list[str]


def read_bulk(source: Path) -> Bulk:
    text, missing_files = _with_includes(source)
    text = text.upper().translate(None, _CONTINUATION_BYTES)
    enddata = _ENDDATA.search(text)
    if enddata:
        text = text[: enddata.start()]
    text = text[_start_of_bulk(text) :]
    if b"\0" in text:
        raise InputError("it is not a text file")
    missing = _MISSING.search(text)
    if missing:
        raise InputError(f"it includes {missing_files[int(missing[1])]}, which is missing")
    lines = [line for line in text.expandtabs(8).split(b"\n") if line and not line.isspace()]
    return Bulk(
        lines=lines,
        has_end=bool(enddata or (lines and _OTHER_END.fullmatch(lines[-1]))),
        stops_within_a_line=bool(text.rpartition(b"\n")[2].strip()),
        skipped_files=missing_files,
    )


def _start_of_bulk(text: bytes) -> int:
    """The offset after BEGIN BULK. If that is missing, or follows part of the mesh, the offset after CEND."""
    cend = _CEND.search(text)
    start = cend.end() if cend else 0
    begins = list(_BEGIN.finditer(text, start))
    for begin in begins:
        if b"".join(begin[0].split()) != b"BEGINBULK":
            raise InputError(f"{text_of(begin[0].strip())} starts a separate part; export one flat mesh")
    if _NODE_OR_SOLID.search(text, 0, start):
        raise InputError("it has nodes or elements before CEND; move them, or their INCLUDE, after BEGIN BULK")
    if begins and not _NODE_OR_SOLID.search(text, start, begins[0].start()):
        return begins[0].end()
    return start


def _with_includes(main: Path) -> tuple[bytes, list[str]]:
    """The text without comments and with each included file in its place, and the names of those that are missing."""
    includes = Includes()
    missing: list[str] = []

    def expanded(source: Path, open_files: tuple[str, ...]) -> bytes:
        open_files = includes.enter(source, open_files)

        def included(found: re.Match[bytes]) -> bytes:
            pieces = text_of(found[1] or found[2] or found[3] or b"").split("\n")
            name = "".join(map(str.strip, pieces)).replace("\\", "/")
            path = included_path(name, main, source)
            if os.path.isfile(path):
                return expanded(path, open_files)
            missing.append(name)
            return b"\nINCLUDE %d" % (len(missing) - 1)

        text = re.sub(rb"\$.*", b"", plain_text(bytes_in(source)))
        return _INCLUDE.sub(included, b"\n" + text)

    return expanded(main, ()), missing
