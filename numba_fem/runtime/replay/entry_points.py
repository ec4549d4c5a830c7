"""The kernels in PTX or in a cubin, and what each asks of a launch. Needs no GPU and no compiler."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from numba_fem.runtime.errors import InputError

ELF = b"\x7fELF"

_CUDA_MACHINE = 190
_SYMBOLS = 2
_NO_BYTES = 8
_IS_ENTRY = 0x10

# In a kernel's .nv.info section: the form of an attribute that has a length, and three keys.
_SIZED = 4
_MOST_THREADS = 0x05
_EXACT_THREADS = 0x10
_PARAMETER_BYTES = 0x19

_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?([^{;]*)")
_PARAMETER = re.compile(r"\.param\s*(?:\.align\s+(\d{1,6})\s*)?\.[bsuf](8|16|32|64|128)\b[^\[]*(?:\[(\d{1,6})\])?")


class Entry(NamedTuple):
    parameter_bytes: int | None  # None where we cannot tell
    most_threads: int | None = None
    block: tuple[int, ...] | None = None  # the only size of block that it takes


def entries_of(code: bytes) -> dict[str, Entry]:
    if not code.startswith(ELF):
        return _in_ptx(code.decode())
    try:
        return _in_cubin(code)
    except (struct.error, IndexError, ValueError, OverflowError):
        raise InputError("it is cut short, or is not a cubin") from None


def _in_ptx(text: str) -> dict[str, Entry]:
    text = re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', " ", text, flags=re.DOTALL)
    entries = {}
    for name, parameters, directives in _ENTRY.findall(text):
        most = _sizes_after("maxntid", directives)
        entries[name] = Entry(
            parameter_bytes=_bytes_of(parameters),
            most_threads=math.prod(most) if most else None,
            block=_sizes_after("reqntid", directives),
        )
    return entries


def _bytes_of(parameters: str) -> int | None:
    end = 0
    for declaration in filter(None, map(str.strip, parameters.split(","))):
        parameter = _PARAMETER.fullmatch(declaration)
        if not parameter or int(parameter[1] or 1) > 16:  # the padding before such a one depends on the card
            return None
        size = int(parameter[2]) // 8
        alignment = max(int(parameter[1] or 1), size)
        count = int(parameter[3] or 1)
        end += -end % alignment + size * count
    return end


def _sizes_after(directive: str, text: str) -> tuple[int, ...] | None:
    found = re.search(rf"\.{directive}\s+([1-9]\d{{0,5}}(?:\s*,\s*\d{{1,6}}){{0,2}})", text)
    return (*map(int, found[1].split(",")), 1, 1)[:3] if found else None


def _in_cubin(code: bytes) -> dict[str, Entry]:
    """The driver is not told a module's length, so this also makes sure that all of it is there."""
    machine, segments_at, sections_at, segments, count, of_names = struct.unpack_from("<18xH12xQQ8xH2xHH", code)
    headers = [struct.unpack_from("<II16xQQI", code, sections_at + 64 * index) for index in range(count)]
    ends = [start + size for _, kind, start, size, _ in headers if kind < _NO_BYTES]
    if machine != _CUDA_MACHINE or max(*ends, segments_at + 56 * segments, sections_at + 64 * count) > len(code):
        raise ValueError

    def content(section: int) -> bytes:
        _, _, start, size, _ = headers[section]
        return code[start : start + size]

    def text(section: int, place: int) -> str:
        start = headers[section][2] + place
        return code[start : code.index(b"\0", start)].decode()

    sections = {text(of_names, header[0]): index for index, header in enumerate(headers)}
    entries = {}
    for index, (_, kind, _, _, link) in enumerate(headers):
        if kind != _SYMBOLS:
            continue
        for place, flags in struct.iter_unpack("<IxB18x", content(index)):
            if flags & _IS_ENTRY:
                name = text(link, place)
                info = sections.get(f".nv.info.{name}")
                if info:
                    entries[name] = _described_by(content(info))
    return entries


def _described_by(info: bytes) -> Entry:
    """A kernel from the content of its .nv.info section."""
    facts = dict(_attributes(info))
    most = facts.get(_MOST_THREADS)
    exact = facts.get(_EXACT_THREADS)
    return Entry(
        parameter_bytes=int.from_bytes(facts.get(_PARAMETER_BYTES, b""), "little"),
        most_threads=math.prod(struct.unpack("<3I", most)) if most else None,
        block=struct.unpack("<3I", exact) if exact else None,
    )


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    """Each has a form, a key and two bytes, which are its value or the length of the value that follows."""
    at = 0
    while at < len(info):
        form, key, length = struct.unpack_from("<BBH", info, at)
        start = at + 4 if form == _SIZED else at + 2
        at = start + length if form == _SIZED else start + 2
        yield key, info[start:at]
