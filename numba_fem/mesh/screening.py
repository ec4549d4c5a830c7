"""Guards against what meshio would lose or misplace without a word."""

import io
import re
from pathlib import Path

from numba_fem.runtime.errors import InputError

_UNSUPPORTED = "moves or adds nodes or cells in a way that is not supported; export one flat mesh in global coordinates"

_ABAQUS_NEVER = (
    r"^[ \t]*\*instance\b[^\n]*\n(?:\s*\*\*[^\n]*\n)*\s*[-+.\d]"
    r"|^[ \t]*\*(?:include|system|ngen|nfill|ncopy|nmap|elgen|elcopy)\b"
    r"|^[ \t]*\*(?:node|element)[ \t]*,[^\n]*(?:system[ \t]*=[ \t]*[cs]|input[ \t]*=)"
)


def screen(format_name: str, source: Path) -> str | io.StringIO:
    """What to give meshio's reader: the path, or the text without what would mislead it."""
    if format_name not in ("abaqus", "nastran", "vtu"):
        return str(source)
    # Latin-1 decodes any comment, and the rest is ASCII.
    text = source.read_text(encoding="latin-1").removeprefix("\xef\xbb\xbf")
    if format_name == "vtu":
        _refuse(text, r"<Piece\b", "starts another of several pieces; merge them into one", allowed=1)
        return str(source)
    if format_name == "nastran":
        _refuse(text, r"^(?:cord[12][rcs]|include)\b", _UNSUPPORTED)
        return io.StringIO("".join(f"{line.rstrip()}\n" for line in text.split("\n")))
    _refuse(text, _ABAQUS_NEVER, _UNSUPPORTED)
    _refuse(text, r"^[ \t]*\*instance\b", _UNSUPPORTED, allowed=1)
    _refuse(text, r"^[ \t]*\*node[ \t]*(?:,|$)", _UNSUPPORTED, allowed=1)
    return io.StringIO(_nodes_and_elements(text))


def _refuse(text: str, pattern: str, why: str, allowed: int = 0) -> None:
    for found in list(re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE))[allowed:]:
        line = text.count("\n", 0, found.start()) + 1
        card = text[found.start() : found.start() + 80].partition("\n")[0].strip()
        raise InputError(f"line {line} ({card}) {why}")


def _nodes_and_elements(deck: str) -> str:
    """meshio ends a block at a comment, and reads a set only in part if it is nested or defined in two places."""
    kept, wanted = [], False
    for line in map(str.strip, deck.split("\n")):
        if line and not line.startswith("**"):
            if line.startswith("*"):
                wanted = line.partition(",")[0].strip().upper() in ("*NODE", "*ELEMENT")
            if wanted:
                kept.append(line + "\n")
    return "".join(kept)
