"""The lines of a manifest, and the fields of a line."""

import re

from numba_fem.runtime.errors import InputError, shown
from numba_fem.runtime.files.text import text_of

_SPACE = " \t\v\f"
_FIELD = re.compile(rf"""(?:"([^"]*)"|'([^']*)'|([^"'{_SPACE}][^{_SPACE}]*))(?:[{_SPACE}]+|$)""")
_COMMENT = re.compile(rf"(?:#|//)(?:[{_SPACE}]|$)")


def lines_of(content: bytes) -> list[str]:
    text = text_of(content)
    if "\0" in text:
        raise InputError("it is not text")
    return text.split("\n")


class LineFields:
    """Reads the fields of one line in turn.

    A comment starts where a field would. Where a field is required, `#name` is a name, and only `# ` is a comment.
    """

    def __init__(self, line: str) -> None:
        self._rest = line.lstrip(_SPACE)

    def has_more(self) -> bool:
        return bool(self._rest) and not (self._rest.startswith("#") or _COMMENT.match(self._rest))

    def word(self, name: str) -> str:
        if not self._rest or _COMMENT.match(self._rest):
            raise InputError(f"{name} is missing")
        field = _FIELD.match(self._rest)
        if not field:
            raise InputError(f"{name} has a quotation mark that does not close at the field's end")
        text = field[1] or field[2] or field[3]
        if not text:
            raise InputError(f"{name} is empty")
        self._rest = self._rest[field.end() :]
        return text

    def optional(self, name: str) -> str | None:
        return self.word(name) if self.has_more() else None

    def number(self, name: str, least: int, most: int) -> int:
        text = self.word(name)
        if not re.fullmatch("[+-]?[0-9]{1,40}", text):
            raise InputError(f"{name} must be a whole decimal number, not {shown(text)}")
        if not least <= int(text) <= most:
            raise InputError(f"{name} must be from {least:,} to {most:,}, not {text}")
        return int(text)

    def end(self) -> None:
        if self.has_more():
            raise InputError(f"{shown(self._rest)} is left over (a path with spaces needs quotation marks)")
