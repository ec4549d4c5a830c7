"""Finding the arrays with one number per cell in a .vtk file.

They are found by their headings, so that the fields between them need not be parsed, nor even be sound.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from numba_fem.runtime.files.text import text_of

COLOUR = "colour"  # how VTK writes its active scalars if they are bytes: in text, as fractions of 255
_LONGEST_NAME = 1024


class Heading(NamedTuple):
    """The line that introduces an array. Its values start at the offset `end`."""

    name: str
    type_name: str
    length: int
    end: int


def cell_headings(data: bytes, start: int, type_names: Collection[str]) -> list[Heading]:
    """The headings of the cell arrays after `start`, in the file's order."""
    lowered = data[start:].lower()
    found = []
    for section in re.finditer(rb"cell_data\s+(\d+)\s", lowered):
        following = re.compile(rb"point_data\s+\d+\s").search(lowered, section.end())
        stop = following.start() if following else len(lowered)
        for first, last, type_name, end in _places(lowered, section.end(), stop, int(section[1])):
            if type_name in type_names:
                name = text_of(unquote_to_bytes(data[start + first : start + last]))
                found.append(Heading(name=name, type_name=type_name, length=int(section[1]), end=start + end))
        if not following:
            break
    return sorted(found, key=lambda heading: heading.end)


def _places(lowered: bytes, start: int, stop: int, count: int) -> Iterator[tuple[int, int, str, int]]:
    """Where each name starts and stops, the type, and where the heading stops."""
    scalars = re.compile(rb"scalars[ \t]+(\S+)[ \t]+([a-z]\w+)(?:[ \t]+1)?(?:\s+lookup_table[ \t]+\S+|(?=[ \t\r]*\n))")
    for found in scalars.finditer(lowered, start, stop):
        yield *found.span(1), text_of(found[2]), found.end()
    for found in re.compile(rb"color_scalars[ \t]+(\S+)[ \t]+1(?=\s)").finditer(lowered, start, stop):
        yield *found.span(1), COLOUR, found.end()
    for found in re.compile(rb"%d[ \t]+([a-z]\w+)" % count).finditer(lowered, start, stop):
        line_start = lowered.rfind(b"\n", max(found.start() - _LONGEST_NAME, 0), found.start()) + 1
        before = re.compile(rb"[ \t]*(\S+)[ \t]+1[ \t]+").fullmatch(lowered, line_start, found.start())
        if line_start and before:  # an array of a FIELD: its name, its components, its count and its type
            yield *before.span(1), text_of(found[1]), found.end()
